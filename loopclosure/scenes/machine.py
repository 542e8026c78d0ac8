"""From an image's vector to class probabilities."""

from collections.abc import Mapping

import numpy as np

from loopclosure.encoding import chi_squared_kernel, intersection_kernel
from loopclosure.jit import float_kernel

# How far from a threshold the chance of `unknown` has gone from a half to a quarter, as a share of the threshold.
_FAMILIARITY_WIDTH = 0.1
_LENGTH_WIDTH = 0.01


class Machine:
    """For each class a one-against-rest SVM; and familiarity, which is about 1 for images like the training images.

    There is one familiarity if the model was trained with counter-examples, and else one for each class.
    All are weighted sums: of the unit vector if the kernel is linear, else of its kernel with the `examples`.
    """

    def __init__(self, kernel: str, class_count: int, arrays: Mapping[str, np.ndarray]) -> None:
        self._kernel, self._class_count = kernel, class_count
        self._weights = np.require(arrays["weights"], np.int8 if kernel == "linear" else np.float32, ["C", "W"])
        self._scales, self._offsets = arrays["scales"], arrays["offsets"]
        self._examples = None if kernel == "linear" else arrays["examples"].astype(np.float32)
        self._gamma, self._sharpness, self._least_familiarity, self._most_length = (
            float(arrays[name].item()) for name in ("gamma", "sharpness", "least_familiarity", "most_length")
        )
        self._usual_familiarity = float(arrays["usual_familiarity"].item())
        if len(self._weights) not in (class_count + 1, 2 * class_count):
            raise ValueError("the weights do not fit the classes")

    def probabilities(self, vector: np.ndarray) -> tuple[np.ndarray, float]:
        """Each class's probability unless the view is strange, and the chance that it is.

        The probabilities sum to less than 1 for a view that is less familiar than usual.
        """
        length = float(np.linalg.norm(vector))
        if self._examples is not None:
            sums = self._weights @ kernel_between(self._kernel, vector, self._examples, self._gamma)[0]
        elif self._weights.shape[1:] == vector.shape:
            sums = _products(self._weights, np.require(vector, np.float32, ["C", "W"])) / max(length, 1e-12)
        else:
            raise ValueError("the weights do not fit the encoding")
        margins, familiarities = np.split(sums * self._scales + self._offsets, [self._class_count])
        odds = np.exp(self._sharpness * (margins - margins.max()), dtype=np.float64)
        shares, familiarity = odds / odds.sum(), float(familiarities.max())
        if self._usual_familiarity:  # The SVMs are as sure of an unfamiliar view as of any, but less often right.
            shares *= min(max(familiarity / self._usual_familiarity, 0), 1)
        strangeness = max(
            (1 - familiarity / self._least_familiarity) / _FAMILIARITY_WIDTH,
            # An overlong vector comes from one pattern repeated, such as stripes or a test card.
            (length / self._most_length - 1) / _LENGTH_WIDTH,
        )
        return shares, float(1 + np.tanh(strangeness / 2)) / 2 if length else 1.0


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
