"""Similarities between histograms."""

import numpy as np

from loopclosure.errors import InputError
from loopclosure.jit import float_kernel

# Rows of the first matrix that stay in cache while the second streams past.
_BLOCK = 16


def histogram_intersection(a: np.ndarray, b: np.ndarray) -> float:
    """sum(min(a, b)): 1 for equal L1-normalised histograms, 0 for disjoint ones."""
    if np.shape(a) != np.shape(b):
        raise InputError(f"histograms must have one shape, not {np.shape(a)} and {np.shape(b)}")
    return float(np.minimum(a, b).sum())


def intersection_kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The histogram intersection of each row of `a` with each row of `b`."""
    return _pairwise(a, b, chi_squared=False)


def chi_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """sum((a - b)^2 / (a + b)) for each row of `a` and each row of `b`. A bin empty in both adds nothing."""
    return _pairwise(a, b, chi_squared=True)


def chi_squared_kernel(a: np.ndarray, b: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """exp(-gamma * chi_squared_distances(a, b))."""
    return np.exp(np.float32(-gamma) * chi_squared_distances(a, b))


def _pairwise(a: np.ndarray, b: np.ndarray, chi_squared: bool) -> np.ndarray:
    a, b = (np.require(np.atleast_2d(rows), np.float32, ["C", "W"]) for rows in (a, b))
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise InputError(f"histograms must be rows of one length, not {a.shape} and {b.shape}")
    sums = np.empty((len(a), len(b)), np.float32)
    if not _sum_bins(a, b, chi_squared, sums):
        raise InputError("histograms must hold no negative value or NaN; compare signed vectors by their dot product")
    return sums


@float_kernel
def _sum_bins(a: np.ndarray, b: np.ndarray, chi_squared: bool, sums: np.ndarray) -> bool:
    """Returns whether all bins were valid; checking here saves a second pass over the support vectors."""
    valid = True
    for start in range(0, len(a), _BLOCK):
        for j in range(len(b)):
            right = b[j]
            for i in range(start, min(start + _BLOCK, len(a))):
                left = a[i]
                total = np.float32(0)
                if chi_squared:
                    for k in range(len(left)):
                        gap = left[k] - right[k]
                        total += gap * gap / (left[k] + right[k] + np.float32(1e-30))
                        valid &= (left[k] >= 0) & (right[k] >= 0)
                else:
                    for k in range(len(left)):
                        total += left[k] if left[k] < right[k] else right[k]
                        valid &= (left[k] >= 0) & (right[k] >= 0)
                sums[i, j] = total
    return valid
