"""The similarity matrix: how alike the words of every two keyframes are."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import sparse


def similarity_matrix(words: Sequence[np.ndarray]) -> np.ndarray:
    """Cosines of TF-IDF vectors, with the IDF of these keyframes themselves."""
    rows = np.repeat(np.arange(len(words)), [len(row) for row in words])
    used = np.concatenate(words)
    # With a row for each word, the entries arrive in order and need no sorting.
    vectors = sparse.csr_matrix((np.ones(len(used)), (used, rows)), (used.max(initial=0) + 1, len(words)))
    holders = np.diff(vectors.indptr)
    vectors.data *= np.log(len(words) / np.repeat(holders, holders))
    products = (vectors.T @ vectors).toarray()
    lengths = np.sqrt(products.diagonal()).clip(1e-12)
    return products / lengths / lengths[:, None]


def heat_map(matrix: np.ndarray) -> bytes:
    """A PNG on which the usual similarity of different places is dark."""
    others = matrix[~np.eye(len(matrix), dtype=bool)] if len(matrix) > 1 else matrix
    low, high = np.percentile(others, [20, 99.5])
    levels = (255 * ((matrix - low) / max(high - low, 1e-9)).clip(0, 1)).astype(np.uint8)
    return cv2.imencode(".png", cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS))[1].tobytes()
