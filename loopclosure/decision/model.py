"""The fitted model from a pair's measurements to its log-likelihood ratio: a committee of small networks."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Sequence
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


def _with_inliers(value: Callable[[Match], float]) -> Callable[[Match], float]:
    return lambda match: value(match) if match.agreement.strength else math.nan


def _shift_against_structure(match: Match) -> float:
    features, tokens = match.agreement, match.proposal.tokens
    return math.hypot(features.shift_x - tokens.shift_x, features.shift_y - tokens.shift_y)


MEASUREMENTS = (
    Measurement("strength", 1, 16, lambda match: match.agreement.strength),
    Measurement("inlier share", 1, 1, lambda match: match.agreement.inlier_share),
    Measurement("tightness", 1, 1, lambda match: match.agreement.tightness),
    Measurement("density", 1, 0.2, lambda match: match.agreement.density),
    Measurement("layout", 1, 1, lambda match: match.agreement.layout),
    Measurement("coverage", 1, 1, lambda match: match.agreement.coverage),
    Measurement("area", 1, 1, lambda match: match.area),
    Measurement("solidity", 1, 1, lambda match: match.agreement.solidity),
    Measurement("flatness", -1, 1, lambda match: match.agreement.flatness),
    Measurement("descriptor distance", 0, 100, lambda match: match.agreement.distance),
    Measurement("motion", 1, 5, lambda match: min(match.agreement.motion, 20.0)),
    Measurement("zoom", 0, 0.2, lambda match: match.agreement.zoom),
    Measurement("spread", 0, 1, _with_inliers(lambda match: match.spread)),
    Measurement("travelling", 0, 0.2, _with_inliers(lambda match: match.travelling)),
    Measurement("lead over rival", 1, 4, lambda match: math.log((match.agreement.score + 3) / (match.rival + 3))),
    Measurement("usual rival", -1, 3, lambda match: match.usual_rival),
    Measurement("lag", 1, 20, lambda match: min(match.proposal.lag, 50.0)),
    Measurement("words", 1, 4, lambda match: min(match.proposal.word_height, 4.0)),
    Measurement("lead in words", 1, 2, lambda match: min(match.proposal.word_lead, 4.0)),
    Measurement("structure", 0, 0.1, lambda match: match.proposal.tokens.correlation),
    Measurement("weakest structure", 1, 0.1, lambda match: match.proposal.tokens.weakest),
    Measurement("structure height", 1, 4, lambda match: match.proposal.tokens.height),
    Measurement("structure gain", 1, 2, lambda match: match.proposal.token_gain),
    Measurement("lead in structure", 1, 4, lambda match: match.proposal.token_lead),
    Measurement("structure elsewhere", 1, 0.1, lambda match: match.rest),
    Measurement(
        "structure's share elsewhere", 1, 0.5, lambda match: match.rest / max(match.proposal.tokens.correlation, 0.08)
    ),
    Measurement("shift against structure", -1, 0.05, _shift_against_structure),
    Measurement("structure ridge", 1, 20, lambda match: match.proposal.ridge),
    Measurement("light beside structure", 1, 0.2, lambda match: match.proposal.light_change),
    Measurement("shift", 0, 0.05, lambda match: math.hypot(match.agreement.shift_x, match.agreement.shift_y)),
    Measurement("structure along the path", -1, 2, lambda match: match.proposal.tokens.along_path),
    Measurement("structure along the map", -1, 2, lambda match: match.proposal.tokens.along_map),
)
"""What the model reads. Any may be NaN, and the model has a value to stand in for each."""

UNITS = np.array([each.unit for each in MEASUREMENTS], float)


class DecisionModel(NamedTuple):
    """A member's ratio is `output @ [tanh(hidden), 1]`, where `hidden` is a sum over the measurements plus `biases`.

    The members' hidden units lie side by side, and `output` has a row for each member.
    A known measurement adds its row of `weights` times its value, and a NaN adds its row of `missing`.
    `calibration` weighs 1, a match's ratio and support, its revisit's evidence, its tokens' ridge, and whether it has
    inliers, into the log-odds that the match is right.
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
        size, members = self.biases.size, max(len(np.atleast_1d(self.output)), 1)
        shapes = [(len(MEASUREMENTS), size)] * 2 + [(size,), (members, size / members + 1), (6,)]
        return all(array.shape == shape and np.isfinite(array).all() for array, shape in zip(self, shapes, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        np.savez_compressed(path, measurements=[each.name for each in MEASUREMENTS], **self._asdict())

    def ratios(self, measurements: Sequence[float]) -> tuple[float, float]:
        """In nats, how much likelier these measurements are of one place than of two: by the warier half, and by all.

        Members agree on pairs like those that they were fitted to, and differ on others.
        """
        ratios = sorted(
            _ratios(np.divide(measurements, UNITS), self.weights, self.missing, self.biases, self.output).tolist()
        )
        half = (len(ratios) + 1) // 2
        return sum(ratios[:half]) / half, sum(ratios) / len(ratios)

    def probability(self, match: Match, evidence: float) -> float:
        ridge = 0.0 if math.isnan(match.proposal.ridge) else match.proposal.ridge
        figures = 1.0, match.ratio, match.support, evidence, ridge, match.agreement.strength > 0
        return (1 + math.tanh(sum(map(operator.mul, self.calibration.tolist(), figures)) / 2)) / 2


def measurements_of(match: Match) -> list[float]:
    return [each.of(match) for each in MEASUREMENTS]


@cache
def _shipped() -> DecisionModel:
    return DecisionModel.load(SHIPPED)


@brief_kernel
def _ratios(
    values: np.ndarray, weights: np.ndarray, missing: np.ndarray, biases: np.ndarray, output: np.ndarray
) -> np.ndarray:
    hidden, ratios, size = biases.copy(), np.empty(len(output)), output.shape[1] - 1
    for row, value in enumerate(values):
        factor, added = (1.0, missing[row]) if math.isnan(value) else (math.asinh(value), weights[row])
        for unit in range(len(hidden)):
            hidden[unit] += factor * added[unit]
    for member in range(len(output)):
        ratios[member] = output[member, size]
        for unit in range(size):
            ratios[member] += output[member, unit] * math.tanh(hidden[member * size + unit])
    return ratios
