"""The fitted model from a pair's measurements to its log-likelihood ratio: one small hidden layer."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from loopclosure.errors import ModelError
from loopclosure.jit import brief_kernel
from loopclosure.resources import VOCABULARIES
from loopclosure.verification.match import Match

SHIPPED = VOCABULARIES / "decision.npz"


class Measurement(NamedTuple):
    """`trend` is 1 if more of it never speaks against a loop, -1 if never for one, and 0 if that depends.

    The model reads `asinh(value / unit)`, so values far above the unit count by their logarithm.
    """

    name: str
    trend: int
    unit: float
    of: Callable[[Match], float]


MEASUREMENTS = (
    Measurement("strength", 1, 16, lambda match: match.agreement.strength),
    Measurement("inlier share", 1, 1, lambda match: match.agreement.inlier_share),
    Measurement("density", 1, 0.2, lambda match: match.agreement.density),
    Measurement("layout", 1, 1, lambda match: match.agreement.layout),
    Measurement("coverage", 1, 1, lambda match: match.agreement.coverage),
    Measurement("solidity", 1, 1, lambda match: match.agreement.solidity),
    Measurement("flatness", -1, 1, lambda match: match.agreement.flatness),
    Measurement("descriptor distance", 0, 100, lambda match: match.agreement.distance),
    Measurement("stillness", 0, 0.1, lambda match: match.agreement.stillness),
    Measurement("zoom", 0, 0.2, lambda match: match.agreement.zoom),
    Measurement("spread", 0, 1, lambda match: match.spread if match.agreement.strength else math.nan),
    Measurement("travelling", 0, 0.2, lambda match: match.travelling if match.agreement.strength else math.nan),
    Measurement("lead over rival", 1, 4, lambda match: math.log((match.agreement.score + 3) / (match.rival + 3))),
    Measurement("words", 1, 4, lambda match: min(match.proposal.word_height, 4.0)),
    Measurement("lead in words", 1, 2, lambda match: min(match.proposal.word_lead, 4.0)),
    Measurement("structure", 0, 0.1, lambda match: match.proposal.tokens.correlation),
    Measurement("structure height", 1, 4, lambda match: match.proposal.tokens.height),
    Measurement("structure along map", -1, 4, lambda match: match.proposal.tokens.along_map),
    Measurement("structure along path", -1, 4, lambda match: match.proposal.tokens.along_path),
    Measurement("lead in structure", 1, 4, lambda match: match.proposal.token_lead),
    Measurement("structure elsewhere", 1, 0.1, lambda match: match.rest),
    Measurement("structure ridge", 1, 20, lambda match: match.proposal.ridge),
    Measurement("light beside structure", 0, 0.2, lambda match: match.proposal.light_change),
)
"""What the model reads. Any may be NaN, and the model has a value to stand in for each."""

UNITS = np.array([each.unit for each in MEASUREMENTS], float)


class DecisionModel(NamedTuple):
    """A ratio is `output @ [tanh(hidden), 1]`, where `hidden` is a sum over the measurements plus `biases`.

    A known measurement adds its row of `weights` times its value, and a NaN adds its row of `missing`.
    `calibration` weighs 1, a match's ratio and its revisit's evidence into the log-odds that the match is right.
    """

    weights: np.ndarray
    missing: np.ndarray
    biases: np.ndarray
    output: np.ndarray
    calibration: np.ndarray

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> DecisionModel:
        if path is None:
            return _shipped()
        try:
            with np.load(path, allow_pickle=False) as arrays:
                model = cls(*(np.ascontiguousarray(arrays[name], float) for name in cls._fields))
                names = arrays["measurements"].tolist()
        except (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError, BadZipFile) as error:
            raise ModelError(f"cannot read the decision model {path}: {error}") from error
        if names != [each.name for each in MEASUREMENTS] or not model._is_whole():
            raise ModelError(f"{path} is damaged, or a decision model of another release; fit it again")
        return model

    def _is_whole(self) -> bool:
        size = self.biases.size
        shapes = [(len(MEASUREMENTS), size)] * 2 + [(size,), (size + 1,), (3,)]
        return all(array.shape == shape and np.isfinite(array).all() for array, shape in zip(self, shapes, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        np.savez_compressed(path, measurements=[each.name for each in MEASUREMENTS], **self._asdict())

    def ratio(self, measurements: np.ndarray) -> float:
        """In nats: how much likelier these measurements are of one place than of two."""
        return _ratio(measurements / UNITS, self.weights, self.missing, self.biases, self.output)

    def probability(self, ratio: float, evidence: float) -> float:
        offset, by_ratio, by_evidence = self.calibration.tolist()
        return (1 + math.tanh((offset + by_ratio * ratio + by_evidence * evidence) / 2)) / 2


def measurements_of(match: Match) -> np.ndarray:
    return np.array([each.of(match) for each in MEASUREMENTS])


@cache
def _shipped() -> DecisionModel:
    return DecisionModel.load(SHIPPED)


@brief_kernel
def _ratio(
    values: np.ndarray, weights: np.ndarray, missing: np.ndarray, biases: np.ndarray, output: np.ndarray
) -> float:
    hidden, total = biases.copy(), output[-1]
    for row, value in enumerate(values):
        value = math.asinh(value)
        for unit in range(len(hidden)):
            hidden[unit] += missing[row, unit] if math.isnan(value) else value * weights[row, unit]
    for unit in range(len(hidden)):
        total += output[unit] * math.tanh(hidden[unit])
    return total
