"""From an image to one vector. Each encoder is defined by a recipe and by the arrays that training found."""

from collections.abc import Callable, Mapping
from pathlib import Path

import cv2
import numpy as np

from loopclosure.encoding import Mixture, normalised, spatial_pyramid, tf_idf, vlad, word_histogram
from loopclosure.errors import ModelError
from loopclosure.features.dense_patterns import count_patterns
from loopclosure.features.learned import Network
from loopclosure.jit import float_kernel
from loopclosure.scenes.patches import group_count, patches_of, with_context
from loopclosure.scenes.recipe import Recipe
from loopclosure.vocabulary.kmeans import nearest_centres

Arrays = Mapping[str, np.ndarray]
Encoder = Callable[[np.ndarray], np.ndarray]

_BANDS = 3


def encoder_for(recipe: Recipe, arrays: Arrays, network: Network | str | Path | None = None) -> Encoder:
    if recipe.encoding == "learned":
        return LearnedEncoder(network if isinstance(network, Network) else Network.load(network), arrays)
    return (FisherEncoder if recipe.encoding == "fisher" else WordEncoder)(recipe, arrays)


class WordEncoder:
    """The encodings on a flat vocabulary: histogram, TF-IDF, spatial pyramid and VLAD."""

    def __init__(self, recipe: Recipe, arrays: Arrays) -> None:
        self._recipe, self._centres = recipe, arrays["centres"]
        self._idf = arrays["idf"] if recipe.encoding == "tfidf" else None

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        scales = list(patches_of(grey, self._recipe.features))
        descriptors = np.concatenate([patches.descriptors for patches in scales])
        if self._recipe.encoding == "vlad":
            return vlad(descriptors, self._centres)
        words, size = nearest_centres(descriptors, self._centres), len(self._centres)
        if self._recipe.encoding == "pyramid":
            points = np.concatenate([patches.points for patches in scales])
            return spatial_pyramid(points, words, (grey.shape[1], grey.shape[0]), size)
        if self._idf is None:
            return word_histogram(words, size)
        weighted = tf_idf(words, self._idf)
        return weighted / max(float(weighted.sum()), 1e-12)


class FisherEncoder:
    """Per group of scales, Fisher vectors of the image and of three horizontal bands; then, if dense, its texture."""

    def __init__(self, recipe: Recipe, arrays: Arrays) -> None:
        self._features, self._axes = recipe.features, arrays["axes"]
        parts = arrays["mixture_weights"], arrays["mixture_means"], arrays["mixture_variances"]
        self._mixtures = [Mixture(*(part[group] for part in parts)) for group in range(group_count(recipe.features))]
        self._texture = (arrays["texture_mean"], arrays["texture_scale"]) if recipe.features == "dense" else None

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        sums: list[list[np.ndarray]] = [[] for _ in self._mixtures]
        for patches, context in with_context(grey, self._features):
            bands = (patches.points[:, 1] * (_BANDS / len(grey))).astype(np.int32)
            rows = np.hstack((patches.descriptors @ self._axes[patches.group], context))
            sums[patches.group].append(self._mixtures[patches.group].moments(rows, bands, _BANDS))
        parts = []
        for mixture, moments in zip(self._mixtures, sums, strict=True):
            gradients = mixture.gradients(_with_whole(sum(moments[1:], moments[0])))
            _even_out(gradients, (len(gradients) * len(self._mixtures)) ** -0.5)
            parts.append(gradients.ravel())
        if self._texture:
            parts.append((texture_of(grey) - self._texture[0]) * self._texture[1])
        return np.concatenate(parts)


class LearnedEncoder:
    """DINOv2's class token, and the mean patch token of the upper and of the lower half."""

    def __init__(self, network: Network, arrays: Arrays) -> None:
        if network.fingerprint != arrays["network"].item():
            raise ModelError("the model was trained with another network; name that one's folder with --network")
        self._network = network

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        tokens = self._network.tokens(grey)
        halves = normalised(tokens[1:].reshape(2, -1, tokens.shape[1]).mean(axis=1), power=1)
        return normalised(
            np.concatenate((normalised(tokens[0], power=1), normalised(halves.ravel(), power=1))), power=1
        )


def texture_of(grey: np.ndarray) -> np.ndarray:
    """Square roots of pattern histograms, for the image and its bands, at three resolutions."""
    half = cv2.pyrDown(grey)
    counts = np.array([_with_whole(count_patterns(level, _BANDS)) for level in (grey, half, cv2.pyrDown(half))])
    return np.sqrt(counts / np.maximum(counts.sum(axis=2, keepdims=True), 1), dtype=np.float32).ravel()


def _with_whole(bands: np.ndarray) -> np.ndarray:
    return np.concatenate((bands.sum(axis=0, keepdims=True), bands))


@float_kernel
def _even_out(gradients: np.ndarray, length: float) -> None:
    """Damp repeated texture, by the square root of each value and of each Gaussian's norm; then set each region's."""
    regions, orders, count, size = gradients.shape
    norms = np.empty(count, np.float32)
    for region in range(regions):
        for j in range(count):
            total = np.float32(1e-12)
            for order in range(orders):
                for k in range(size):
                    total += abs(gradients[region, order, j, k])
            norms[j] = np.sqrt(total)
        whole = norms.sum()
        for j in range(count):
            scale = np.float32(length / np.sqrt(norms[j] * whole))
            for order in range(orders):
                for k in range(size):
                    value = gradients[region, order, j, k]
                    gradients[region, order, j, k] = np.copysign(np.sqrt(abs(value)), value) * scale
