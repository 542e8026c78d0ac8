"""Bags of words."""

import numpy as np

from loopclosure.errors import InputError


def checked_words(words: np.ndarray, size: int) -> np.ndarray:
    """`words` as int32, after checking that each is one of `size` words."""
    words = np.asarray(words)
    if size < 1:
        raise InputError(f"a vocabulary has at least one word, not {size}")
    if words.ndim != 1 or (words.size and words.dtype.kind not in "iu"):
        raise InputError(f"words must be a vector of integers, not {words.dtype} of shape {words.shape}")
    if words.size and not 0 <= words.min() <= words.max() < size:
        raise InputError(f"words must lie in 0 to {size - 1}, not {words.min()} to {words.max()}")
    return np.require(words, np.int32, ["C", "W"])


def word_histogram(words: np.ndarray, size: int) -> np.ndarray:
    """The share of each of `size` words; all zeros without words."""
    counts = np.bincount(checked_words(words, size), minlength=size)
    return (counts / max(len(words), 1)).astype(np.float32)


def tf_idf(words: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The word histogram times each word's inverse document frequency, from `idf` or `Vocabulary.weights`."""
    return word_histogram(words, len(weights)) * np.asarray(weights, np.float32)
