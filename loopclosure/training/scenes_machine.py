"""Fitting the SVMs, and calibrating them on images that they have not seen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from loopclosure.encoding import chi_squared_distances, intersection_kernel
from loopclosure.errors import import_extra
from loopclosure.scenes.recipe import Recipe

_RIDGE = 0.1
# The bar of `unknown` lies a little under the familiarity that all but this share of held-out images reach.
_STRANGEST_SHARE = 0.01
_LEEWAY = 0.9
# Held-out frames of one recording can be near copies, which must not make every other view unknown.
_FAMILIARITY_RANGE = (0.05, 0.65)
_COLUMNS_AT_ONCE = 4096


class Fold(NamedTuple):
    """Rows to fit on, and rows to test on."""

    fitted: np.ndarray
    held_out: np.ndarray


def fit_machine(
    vectors: np.ndarray, classes: np.ndarray, folds: Sequence[Fold], recipe: Recipe
) -> tuple[dict[str, np.ndarray], float]:
    """The arrays of a `Machine`, and its cross-validated accuracy. `classes` numbers each row's class from 0."""
    lengths = np.array([max(float(np.linalg.norm(row.astype(np.float32))), 1e-12) for row in vectors])
    gram, gamma = _gram(vectors, lengths, recipe.kernel)
    members = classes[:, None] == np.arange(classes.max() + 1)
    outputs = []
    for fitted, held_out in folds:
        weights, offsets = _fit(gram[np.ix_(fitted, fitted)], members[fitted], recipe.cost)
        outputs.append(gram[np.ix_(held_out, fitted)] @ weights.T + offsets)
    margins, familiarities = np.hsplit(np.concatenate(outputs), 2)
    truth = classes[np.concatenate([fold.held_out for fold in folds])]
    weights, offsets = _fit(gram, members, recipe.cost)
    if recipe.kernel == "linear":
        weights = np.hstack([(weights / lengths).astype(np.float32) @ block for block in _column_blocks(vectors)])
        scales = np.maximum(np.abs(weights).max(axis=1), 1e-30) / 127
        arrays = {"weights": np.rint(weights / scales[:, None]).astype(np.int8)}
    else:
        scales = np.ones(len(weights))
        arrays = {"weights": weights.astype(np.float32), "examples": vectors}
    bar = _LEEWAY * np.quantile(familiarities.max(axis=1), _STRANGEST_SHARE)
    values = {
        "scales": scales,
        "offsets": offsets,
        "gamma": gamma,
        "sharpness": _sharpness(margins, truth),
        "least_familiarity": np.clip(bar, *_FAMILIARITY_RANGE),
        # The fewer the images, the likelier that an ordinary one is longer than all of them.
        "most_length": lengths.max() * (1.02 + 2 / len(lengths) ** 0.5),
    }
    arrays |= {name: np.asarray(value, np.float32) for name, value in values.items()}
    return arrays, float((margins.argmax(axis=1) == truth).mean())


def _column_blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, vectors.shape[1], _COLUMNS_AT_ONCE):
        yield vectors[:, start : start + _COLUMNS_AT_ONCE].astype(np.float32)


def _gram(vectors: np.ndarray, lengths: np.ndarray, kernel: str) -> tuple[np.ndarray, float]:
    """The kernel of all rows with each other, and its gamma: one over the mean distance."""
    if kernel == "intersection":
        return intersection_kernel(vectors, vectors).astype(np.float64), 0.0
    if kernel == "chi2":
        distances = chi_squared_distances(vectors, vectors).astype(np.float64)
        gamma = 1 / max(distances.mean(), 1e-6)
        return np.exp(-gamma * distances), gamma
    gram = np.zeros((len(vectors), len(vectors)))
    for block in _column_blocks(vectors):
        gram += block @ block.T
    return gram / lengths / lengths[:, None], 0.0


def _fit(gram: np.ndarray, members: np.ndarray, cost: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Weights on the rows, and offsets: first of each class's SVM, then of its familiarity."""
    svm = import_extra("sklearn.svm", "scenes")
    count = members.shape[1]
    weights, offsets = np.zeros((2 * count, len(gram))), np.zeros(2 * count)
    for index, inside in enumerate(members.T):
        machine = svm.SVC(C=cost, kernel="precomputed").fit(gram, inside)
        weights[index, machine.support_], offsets[index] = machine.dual_coef_[0], machine.intercept_[0]
    # Ridge regression without an offset falls to zero away from the training images; an SVM's margin need not.
    weights[count:] = solve(gram + _RIDGE * np.eye(len(gram)), members.astype(float), assume_a="pos").T
    return weights, offsets


def _sharpness(margins: np.ndarray, truth: np.ndarray) -> float:
    """The softmax factor that best predicts the truth. As in Platt's method, n right answers are not certainty."""
    doubt = 1 / (len(truth) + 2)
    targets = np.eye(margins.shape[1])[truth] * (1 - doubt) + doubt / margins.shape[1]

    def surprise(log_factor: float) -> float:
        return -float((targets * log_softmax(np.exp(log_factor) * margins, axis=1)).sum())

    return float(np.exp(minimize_scalar(surprise, bounds=(-5, 5), method="bounded").x))
