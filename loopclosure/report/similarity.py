"""The similarity matrix: how alike the visual words of two keyframes are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from loopclosure.report.records import spread
from loopclosure.report.table import KeyframeTable

_SIDE = 400


class SampledMatrix(NamedTuple):
    """`levels[i, j]`, from 0 to 255, is for the table's `rows[i]` and `columns[j]`."""

    rows: list[int]
    columns: list[int]
    levels: np.ndarray


def sampled_matrix(table: KeyframeTable) -> SampledMatrix:
    """The run's keyframes against all that they could match. The usual similarity of different places is 0."""
    count = len(table.own)
    rows = spread(count, _SIDE).tolist()
    earlier = (count + spread(len(table.names) - count, _SIDE)).tolist()
    cosines = similarity_matrix([_words(table, row) for row in rows + earlier])[: len(rows)]
    np.fill_diagonal(cosines, np.nan)
    first = len(rows) if table.detector.read_only else 0
    cosines = cosines[:, first:]
    low, high = np.nanpercentile(cosines, [30, 99.5]) if np.isfinite(cosines).any() else (0, 1)
    levels = np.nan_to_num((cosines - low) / max(high - low, 1e-9), nan=1).clip(0, 1)
    return SampledMatrix(rows, (rows + earlier)[first:], (255 * levels).astype(np.uint8))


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


def _words(table: KeyframeTable, row: int) -> np.ndarray:
    """Where the map does not hold a keyframe, its thumbnail stands in."""
    features = table.features(row)
    if features is None and (thumbnail := table.thumbnail(row)):
        features = table.detector.extract(thumbnail.image())
    return table.detector.vocabulary.words(features.descriptors) if features else np.empty(0, int)
