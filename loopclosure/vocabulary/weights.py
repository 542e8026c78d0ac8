"""How much each word says about an image."""

from collections.abc import Iterable

import numpy as np


def idf(images_with_word: np.ndarray, images: int) -> np.ndarray:
    """`log(N / n_w)`. A word that no image holds counts as seen once, so it is as rare as a word can be."""
    return np.log(max(images, 1) / np.maximum(images_with_word, 1)).astype(np.float32)


def count_images(words_of_images: Iterable[np.ndarray], size: int) -> np.ndarray:
    """For each of `size` words, the number of images that hold it."""
    counts = np.zeros(size, np.int32)
    for words in words_of_images:
        counts[words] += 1  # An index that repeats adds only once.
    return counts


def training_weights(images_with_word: np.ndarray, images: int) -> np.ndarray:
    """The IDF, or equal weights where it would silence every word, as after training on a single image."""
    weights = idf(images_with_word, images)
    return weights if weights.any() else np.ones_like(weights)
