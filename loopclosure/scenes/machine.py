"""From an image's vector to class probabilities."""

from collections.abc import Mapping

import numpy as np

from loopclosure.encoding import chi_squared_kernel, intersection_kernel
from loopclosure.jit import float_kernel

# How far from a bar the chance of `unknown` has gone from a half to a quarter, as a share of the bar.
_FAMILIARITY_WIDTH = 0.1
_LENGTH_WIDTH = 0.01


class Machine:
    """For each class a one-against-rest SVM, and a familiarity: about 1 for its own images and 0 for any others.

    Both are weighted sums: of the unit vector if the kernel is linear, else of its kernel with the `examples`.
    """

    def __init__(self, kernel: str, arrays: Mapping[str, np.ndarray]) -> None:
        self._kernel = kernel
        self._weights = np.require(arrays["weights"], np.int8 if kernel == "linear" else np.float32, ["C", "W"])
        self._scales, self._offsets = arrays["scales"], arrays["offsets"]
        self._examples = None if kernel == "linear" else arrays["examples"].astype(np.float32)
        self._gamma, self._sharpness, self._least_familiarity, self._most_length = (
            float(arrays[name].item()) for name in ("gamma", "sharpness", "least_familiarity", "most_length")
        )

    def probabilities(self, vector: np.ndarray) -> tuple[np.ndarray, float]:
        """Each class's probability given that the view belongs to one, and the chance that it belongs to none."""
        length = float(np.linalg.norm(vector))
        if self._examples is not None:
            sums = self._weights @ kernel_between(self._kernel, vector, self._examples, self._gamma)[0]
        elif self._weights.shape[1:] == vector.shape:
            sums = _products(self._weights, np.require(vector, np.float32, ["C", "W"])) / max(length, 1e-12)
        else:
            raise ValueError("the weights do not fit the encoding")
        margins, familiarities = np.split(sums * self._scales + self._offsets, 2)
        odds = np.exp(self._sharpness * (margins - margins.max()), dtype=np.float64)
        # An overlong vector comes from one pattern repeated, such as stripes or a test card.
        strangeness = max(
            (1 - familiarities.max() / self._least_familiarity) / _FAMILIARITY_WIDTH,
            (length / self._most_length - 1) / _LENGTH_WIDTH,
        )
        return odds / odds.sum(), float(1 + np.tanh(strangeness / 2)) / 2 if length else 1.0


def kernel_between(kernel: str, a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    return chi_squared_kernel(a, b, gamma) if kernel == "chi2" else intersection_kernel(a, b)


@float_kernel
def _products(weights: np.ndarray, vector: np.ndarray) -> np.ndarray:
    sums = np.empty(len(weights), np.float32)
    for row in range(len(weights)):
        total = np.float32(0)
        for k in range(len(vector)):
            total += np.float32(weights[row, k]) * vector[k]
        sums[row] = total
    return sums
