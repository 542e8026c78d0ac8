"""VLAD and Fisher vectors: how an image's descriptors differ from a vocabulary's."""

from __future__ import annotations

import numpy as np

from loopclosure.encoding.histogram import checked_words
from loopclosure.errors import InputError
from loopclosure.jit import float_kernel
from loopclosure.vocabulary.kmeans import nearest_centres

# A Gaussian this much less likely (in log units) than the best has a posterior under 1e-4, and is left out.
_NEGLIGIBLE = np.float32(9.3)
_CHUNK = 512


def normalised(vectors: np.ndarray, power: float = 0.5) -> np.ndarray:
    """sign(v) * |v|^power, scaled to unit length along the last axis. Zeros stay zeros."""
    vectors = np.copysign(np.abs(vectors) ** power, vectors) if power != 1 else np.asarray(vectors)
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return vectors / np.maximum(lengths, np.float32(1e-30))[..., None]


def as_vectors(descriptors: np.ndarray) -> np.ndarray:
    """Float32 rows. Binary (uint8) descriptors such as ORB become a 0 or 1 for each bit."""
    descriptors = np.asarray(descriptors)
    if descriptors.ndim != 2:
        raise InputError(f"descriptors must have a row each, not shape {descriptors.shape}")
    bits = np.unpackbits(descriptors, axis=1) if descriptors.dtype == np.uint8 else descriptors
    return np.require(bits, np.float32, ["C", "W"])


def vlad(
    descriptors: np.ndarray, centres: np.ndarray, words: np.ndarray | None = None, normalise: bool = True
) -> np.ndarray:
    """For each of K centres, the summed residuals of its descriptors: K * D values.

    `words` assigns the descriptors; by default each goes to its nearest centre.
    """
    centres = as_vectors(centres)
    descriptors = _rows_of(descriptors, centres.shape[1])
    words = nearest_centres(descriptors, centres) if words is None else checked_words(words, len(centres))
    if len(words) != len(descriptors):
        raise InputError(f"{len(descriptors)} descriptors need as many words, not {len(words)}")
    residuals = _sum_residuals(descriptors, centres, words).ravel()
    return normalised(residuals) if normalise else residuals


class Mixture:
    """Gaussians with diagonal covariances: weights (K), means (K, D) and variances (K, D)."""

    def __init__(self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> None:
        self.weights, self.means, self.variances = (np.array(v, np.float32) for v in (weights, means, variances))
        if (
            self.means.ndim != 2
            or self.means.shape != self.variances.shape
            or self.weights.shape != self.means.shape[:1]
        ):
            raise InputError("a mixture needs weights of shape (K,), and means and variances of shape (K, D)")
        if not (self.weights.size and (self.weights > 0).all() and (self.variances > 0).all()):
            raise InputError("a mixture's weights and variances must be positive")
        # The log density is linear in (x, x^2), so one product gives it for all descriptors and Gaussians.
        self._slopes = np.ascontiguousarray(np.hstack((self.means / self.variances, -0.5 / self.variances)).T)
        self._offsets = np.log(self.weights) - (np.log(self.variances) + self.means**2 / self.variances).sum(axis=1) / 2
        self._first_scale = 1 / np.sqrt(self.variances * self.weights[:, None])
        self._second_scale = 1 / (self.variances * np.sqrt(2 * self.weights[:, None]))

    def moments(self, descriptors: np.ndarray, regions: np.ndarray | None = None, count: int = 1) -> np.ndarray:
        """Posterior-weighted sums of x, x^2 and 1 for each of `count` regions and each Gaussian. They add up."""
        length = self.means.shape[1]
        descriptors = _rows_of(descriptors, length)
        regions = np.zeros(len(descriptors), np.int32) if regions is None else checked_words(regions, count)
        if len(regions) != len(descriptors):
            raise InputError(f"{len(descriptors)} descriptors need as many regions, not {len(regions)}")
        sums = np.zeros((count, len(self.weights), 2 * length + 1), np.float32)
        for start in range(0, len(descriptors), _CHUNK):
            powers = _with_squares(descriptors[start : start + _CHUNK])
            _add_moments(powers, powers @ self._slopes, self._offsets, regions[start : start + _CHUNK], sums)
        return sums

    def gradients(self, moments: np.ndarray) -> np.ndarray:
        """Unnormalised Fisher vectors, as (regions, 2, K, D): by the means, then by the deviations."""
        moments = np.require(moments, np.float32, ["C", "W"])
        if moments.shape[1:] != (len(self.weights), 2 * self.means.shape[1] + 1):
            raise InputError(f"moments of shape {moments.shape} are not from this mixture")
        return _gradients(moments, self.means, self.variances, self._first_scale, self._second_scale)


def fisher_vector(descriptors: np.ndarray, mixture: Mixture, normalise: bool = True) -> np.ndarray:
    """The gradient of the mean log-likelihood by the mixture's means, then by its deviations: 2 * K * D values."""
    gradients = mixture.gradients(mixture.moments(descriptors)).ravel()
    return normalised(gradients) if normalise else gradients


def _rows_of(descriptors: np.ndarray, length: int) -> np.ndarray:
    rows = as_vectors(descriptors)
    if rows.shape[1] != length and len(rows):
        raise InputError(f"descriptors have {rows.shape[1]} values or bits, but the vocabulary's have {length}")
    return rows.reshape(-1, length)


@float_kernel
def _sum_residuals(descriptors: np.ndarray, centres: np.ndarray, words: np.ndarray) -> np.ndarray:
    sums = np.zeros(centres.shape, np.float32)
    for i in range(len(words)):
        descriptor, centre, total = descriptors[i], centres[words[i]], sums[words[i]]
        for k in range(len(total)):
            total[k] += descriptor[k] - centre[k]
    return sums


@float_kernel
def _with_squares(rows: np.ndarray) -> np.ndarray:
    length = rows.shape[1]
    powers = np.empty((len(rows), 2 * length), np.float32)
    for i in range(len(rows)):
        row, first, second = rows[i], powers[i], powers[i, length:]
        for k in range(length):
            first[k], second[k] = row[k], row[k] * row[k]
    return powers


@float_kernel
def _add_moments(
    powers: np.ndarray, logs: np.ndarray, offsets: np.ndarray, regions: np.ndarray, sums: np.ndarray
) -> None:
    count, length = len(offsets), powers.shape[1]
    likely, posteriors = np.empty(count + 1, np.uint32), np.empty(count, np.float32)
    for i in range(len(powers)):
        log, power = logs[i], powers[i]
        for k in range(count):
            log[k] += offsets[k]
        best = np.float32(-np.inf)
        for k in range(count):
            best = log[k] if log[k] > best else best
        found = np.uint32(0)
        for k in range(count):
            likely[found] = k
            found += np.uint32(log[k] >= best - _NEGLIGIBLE)
        total = np.float32(0)
        for j in range(found):
            posteriors[j] = np.exp(log[likely[j]] - best)
            total += posteriors[j]
        for j in range(found):
            posterior, target = posteriors[j] / total, sums[regions[i], likely[j]]
            for k in range(length):
                target[k] += posterior * power[k]
            target[length] += posterior


@float_kernel
def _gradients(
    moments: np.ndarray, means: np.ndarray, variances: np.ndarray, first_scale: np.ndarray, second_scale: np.ndarray
) -> np.ndarray:
    count, length = means.shape
    result = np.zeros((len(moments), 2, count, length), np.float32)
    for region in range(len(moments)):
        total = np.float32(1e-12)
        for j in range(count):
            total += moments[region, j, 2 * length]
        share = np.float32(1) / total
        for j in range(count):
            first, second, mass = moments[region, j], moments[region, j, length:], moments[region, j, 2 * length]
            mean, by_mean, by_deviation = means[j], result[region, 0, j], result[region, 1, j]
            for k in range(length):
                by_mean[k] = (first[k] - mass * mean[k]) * first_scale[j, k] * share
            for k in range(length):
                spread = second[k] - np.float32(2) * mean[k] * first[k] + mass * (mean[k] * mean[k] - variances[j, k])
                by_deviation[k] = spread * second_scale[j, k] * share
    return result
