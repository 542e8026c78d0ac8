"""Fitting the SVMs, and calibrating them on images that they have not seen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import eigsh
from scipy.special import log_softmax

from loopclosure.encoding import chi_squared_distances, intersection_kernel
from loopclosure.errors import import_extra
from loopclosure.scenes.recipe import Recipe

NO_CLASS = -1
_RIDGE = 0.1
# A view must be as familiar as all but this share of held-out images; without counter-examples, nearly.
_STRANGEST_SHARE = 0.01
_LEEWAY = 0.9
# Held-out frames of one recording can be near copies, which must not make every other view unknown.
_HALFWAY = 0.5  # Between the classes' images and the counter-examples.
_LEAST_REQUIRED, _MOST_REQUIRED = 0.05, 0.65
_BACKGROUND_COMPONENTS = 16
_COLUMNS_AT_ONCE = 4096


class Fold(NamedTuple):
    """Rows to fit on, and rows to test on."""

    fitted: np.ndarray
    held_out: np.ndarray


def fit_machine(
    vectors: np.ndarray, classes: np.ndarray, folds: Sequence[Fold], recipe: Recipe, with_background: bool = False
) -> tuple[dict[str, np.ndarray], float]:
    """The arrays of a `Machine`, and its cross-validated accuracy.

    `classes` numbers each row's class from 0, or is NO_CLASS for a counter-example. The background is a summary of
    all rows, which can stand for counter-examples when another model is trained with the same encoder.
    """
    lengths = np.array([max(float(np.linalg.norm(row.astype(np.float32))), 1e-12) for row in vectors])
    gram, gamma = _gram(vectors, lengths, recipe.kernel)
    members, others = classes[:, None] == np.arange(classes.max() + 1), np.flatnonzero(classes == NO_CLASS)
    outputs = []
    for fitted, held_out in folds:
        rows = np.concatenate((fitted, others))
        weights, offsets = _fit(gram[np.ix_(rows, rows)], members[rows], recipe.cost)
        outputs.append(gram[np.ix_(held_out, rows)] @ weights.T + offsets)
    margins, familiarities = np.hsplit(np.concatenate(outputs), [members.shape[1]])
    truth = classes[np.concatenate([fold.held_out for fold in folds])]
    weights, offsets = _fit(gram, members, recipe.cost)
    if recipe.kernel == "linear":
        weights, scales = _in_bytes(weights / lengths, vectors)
        arrays = {"weights": weights}
        if with_background:
            components = eigsh(gram, min(_BACKGROUND_COMPONENTS, len(gram) - 1), v0=np.ones(len(gram)))[1]
            arrays["background"] = _in_bytes(components.T / lengths, vectors)[0]
    else:
        scales = np.ones(len(weights))
        arrays = {"weights": weights.astype(np.float32), "examples": vectors}
    values = {
        "scales": scales,
        "offsets": offsets,
        "gamma": gamma,
        "sharpness": _sharpness(margins, truth),
        **_thresholds(familiarities.max(axis=1), has_counter_examples=len(others) > 0),
        # The fewer the images, the likelier that an ordinary one is longer than all of them.
        "most_length": lengths[classes != NO_CLASS].max() * (1.02 + 2 / (len(lengths) - len(others)) ** 0.5),
    }
    arrays |= {name: np.asarray(value, np.float32) for name, value in values.items()}
    return arrays, float((margins.argmax(axis=1) == truth).mean())


def _thresholds(held_out: np.ndarray, has_counter_examples: bool) -> dict[str, float]:
    """When a view is `unknown`, from the familiarities of images that were not fitted on."""
    strangest, usual = np.quantile(held_out, [_STRANGEST_SHARE, 0.5])
    if has_counter_examples:
        least = np.clip(strangest, _LEAST_REQUIRED, _HALFWAY)
        return {"least_familiarity": least, "usual_familiarity": max(usual, least)}
    return {"least_familiarity": np.clip(_LEEWAY * strangest, _LEAST_REQUIRED, _MOST_REQUIRED), "usual_familiarity": 0}


def _in_bytes(weights: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted sums of the vectors as int8, and the scale of each."""
    sums = np.hstack([weights.astype(np.float32) @ block for block in _column_blocks(vectors)])
    scales = np.maximum(np.abs(sums).max(axis=1), 1e-30) / 127
    return np.rint(sums / scales[:, None]).astype(np.int8), scales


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
    """Weights on the rows, and offsets: first of each class's SVM, then of the familiarities."""
    svm = import_extra("sklearn.svm", "scenes")
    in_a_class, count = members.sum(axis=1) > 0, members.shape[1]
    rows, familiar = np.flatnonzero(in_a_class), members if in_a_class.all() else in_a_class[:, None]
    weights, offsets = np.zeros((count + familiar.shape[1], len(gram))), np.zeros(count + familiar.shape[1])
    among_classes = gram[np.ix_(rows, rows)]
    for index, inside in enumerate(members[rows].T):
        machine = svm.SVC(C=cost, kernel="precomputed").fit(among_classes, inside)
        weights[index, rows[machine.support_]], offsets[index] = machine.dual_coef_[0], machine.intercept_[0]
    # Ridge regression without an offset falls to zero away from the training images; an SVM's margin need not.
    weights[count:] = solve(gram + _RIDGE * np.eye(len(gram)), familiar.astype(float), assume_a="pos").T
    return weights, offsets


def _sharpness(margins: np.ndarray, truth: np.ndarray) -> float:
    """The softmax factor that best predicts the truth. As in Platt's method, n right answers are not certainty."""
    doubt = 1 / (len(truth) + 2)
    targets = np.eye(margins.shape[1])[truth] * (1 - doubt) + doubt / margins.shape[1]

    def surprise(log_factor: float) -> float:
        return -float((targets * log_softmax(np.exp(log_factor) * margins, axis=1)).sum())

    return float(np.exp(minimize_scalar(surprise, bounds=(-5, 5), method="bounded").x))
