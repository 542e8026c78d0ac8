"""How odometry errs: noise that is independent from step to step, and biases that stay.

Both are fitted to the differences between the odometry's steps and those that the images show. Whatever the images'
own covariance does not explain is put down to the odometry, so the model errs on the wide side.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.uncertainty import isotropic

BIASES = 13
"""Translation per metre along the body's axes and along the world's; rotation per metre and per radian turned about
the body's axes; and the scale of turns."""

# Before anything is measured, a step's noise is a floor, and shares of its length and of its turn.
_METRES_SIGMA, _LENGTH_SHARE = 1e-3, 0.02
_RADIANS_SIGMA, _TURN_SHARE, _RADIANS_PER_METRE = 5e-4, 0.02, 5e-4
_SIGMAS_TO_BOUND = 3.0
_WORLD_SHARE = 0.25  # Few sensors have a bias that stays with the world's axes.
# Biases wander, and the images have their own. These standard deviations remain however much is measured.
_LEAST_TRANSLATION_BIAS, _LEAST_ROTATION_BIAS = 0.002, 0.001
_UNMEASURED_LENGTH_SHARE = 0.015  # Without depth, the images do not show how long a step was.
_STEPS_ALIKE = (
    8  # An optimiser takes steps for independent, so a bias in rotation counts as noise over so many of them.
)
_LEAST_MOTION = 1e-3
_LEVEL_VARIANCE = 1e-6  # Per radian of motion. Gravity holds the tilt, so its errors do not add up.
_NOISE_GRID = np.geomspace(1e-7, 1.0, 29)
_TAIL = 4.0  # Degrees of freedom of Student's t, since the images have outliers too.
_PLAUSIBLE = 2.0  # The noise is the largest whose log-likelihood is within this of the best.


class StepErrors(NamedTuple):
    """For n steps: the odometry's motion (n, 6), its orientation afterwards (n, 3, 3), and the images' correction
    (n, 6) with its covariance (n, 6, 6). `distance` is the scene's, and `has_lengths` says that depth was known."""

    twists: np.ndarray
    orientations: np.ndarray
    errors: np.ndarray
    covariances: np.ndarray
    distance: float
    has_lengths: bool


class DriftModel(NamedTuple):
    """`spread` is a square root of the biases' second moment.

    `noise` is None until it is measured. It is then three variances per radian of motion: of translation and of
    height, both as a share of the scene's `distance`, and of rotation.
    """

    spread: np.ndarray
    up: np.ndarray | None = None
    noise: tuple[float, float, float] | None = None
    distance: float = 1.0
    has_lengths: bool = False

    @classmethod
    def within(cls, bounds: OdometryConfig) -> DriftModel:
        return cls(np.diag(_prior_sigmas(bounds)), np.array(bounds.up) if bounds.gravity_aligned else None)

    def step(self, step: np.ndarray, orientation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance and the drift (6, BIASES) of one step, which ends in `orientation`."""
        twist = twist_of(step)
        length, turn = math.hypot(*twist[:3]), math.hypot(*twist[3:])
        effects = _bias_effects(twist[None], orientation[None])[0]
        upright = None if self.up is None else np.outer(self.up @ orientation, self.up @ orientation)
        if upright is not None:
            effects[3:] = upright @ effects[3:]
        drift = effects @ self.spread
        if self.noise is None:
            return nominal_covariance(length, turn), drift
        motion, (across, height, turning) = length / self.distance + turn + _LEAST_MOTION, self.noise
        covariance = isotropic(math.sqrt(across * motion) * self.distance, math.sqrt(turning * motion))
        if upright is not None:
            covariance[:3, :3] += (height - across) * motion * self.distance**2 * upright
            covariance[3:, 3:] -= max(turning - _LEVEL_VARIANCE, 0.0) * motion * (np.eye(3) - upright)
        if not self.has_lengths:
            covariance[:3, :3] += _UNMEASURED_LENGTH_SHARE**2 * np.outer(twist[:3], twist[:3])
        covariance[3:, 3:] += _STEPS_ALIKE * drift[3:] @ drift[3:].T
        return covariance, drift

    def fitted(self, steps: StepErrors, bounds: OdometryConfig) -> DriftModel:
        twists, distance, prior = steps.twists, steps.distance, _prior_sigmas(bounds)
        motion = np.linalg.norm(twists[:, :3], axis=1) / distance + np.linalg.norm(twists[:, 3:], axis=1)
        motion, effects = motion + _LEAST_MOTION, _bias_effects(twists, steps.orientations)
        noise, bias = self.noise or (1e-4, 1e-4, 1e-4), np.zeros(BIASES)
        for _ in range(1 if self.noise else 2):
            own = motion[:, None, None] * isotropic(math.sqrt(noise[0]) * distance, math.sqrt(noise[2]))
            bias, covariance = regress(effects, steps.errors, steps.covariances + own, prior)
            noise = self._noise(steps, steps.errors - effects @ bias, motion)
        turning = _LEAST_ROTATION_BIAS
        least = np.array([_LEAST_TRANSLATION_BIAS] * 6 + [turning / distance] * 3 + [turning] * 4)
        # The symmetric root changes smoothly from one fit to the next, so that the steps' drifts can be summed.
        values, axes = np.linalg.eigh((np.outer(bias, bias) + covariance + np.diag(least**2)) / np.outer(prior, prior))
        spread = prior[:, None] * (axes * np.sqrt(np.maximum(values, 0.0))) @ axes.T
        return DriftModel(spread, self.up, noise, distance, steps.has_lengths)

    def _noise(self, steps: StepErrors, residuals: np.ndarray, motion: np.ndarray) -> tuple[float, float, float]:
        shifts, shift_covariances = residuals[:, :3] / steps.distance, steps.covariances[:, :3, :3] / steps.distance**2
        turning = _variance(residuals[:, 3:], np.einsum("nii->ni", steps.covariances)[:, 3:], motion)
        # Along the covariance's own axes, a length that the images cannot see spoils no other component.
        variances, axes = np.linalg.eigh(shift_covariances)
        across = _variance(np.einsum("ni,nij->nj", shifts, axes), variances, motion)
        if self.up is None:
            return across, across, turning
        ups = self.up @ steps.orientations
        variances = np.einsum("ni,nij,nj->n", ups, shift_covariances, ups)
        return across, _variance((shifts * ups).sum(axis=1)[:, None], variances[:, None], motion), turning


def twist_of(step: np.ndarray) -> np.ndarray:
    """A short step's translation, along the axes at its end, and its rotation vector."""
    return np.concatenate([step[:3, 3] @ step[:3, :3], cv2.Rodrigues(step[:3, :3])[0].ravel()])


def nominal_covariance(length: float, turn: float) -> np.ndarray:
    radians = _RADIANS_SIGMA + _TURN_SHARE * turn + _RADIANS_PER_METRE * length
    return isotropic(_METRES_SIGMA + _LENGTH_SHARE * length, radians)


def regress(
    effects: np.ndarray, errors: np.ndarray, covariances: np.ndarray, prior_sigmas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The robust estimate of b in `errors = effects @ b`, and its covariance. Shapes are (n, 6, k) and (n, 6)."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariances), np.dstack([effects * prior_sigmas, errors]))
    solution = np.zeros(len(prior_sigmas))
    for _ in range(3):
        squared = ((whitened[..., -1] - whitened[..., :-1] @ solution) ** 2).sum(axis=1)
        width = _TAIL * max(float(np.median(squared)), 6.0)
        rows = (whitened * np.sqrt(width / (width + squared))[:, None, None]).reshape(-1, len(solution) + 1)
        system = rows.T @ rows
        covariance = np.linalg.inv(system[:-1, :-1] + np.eye(len(solution)))
        solution = covariance @ system[:-1, -1]
    return solution * prior_sigmas, covariance * np.outer(prior_sigmas, prior_sigmas)


def _prior_sigmas(bounds: OdometryConfig) -> np.ndarray:
    per_metre = max(math.radians(bounds.degrees_per_metre), 1e-9)
    return (
        np.array([bounds.drift] * 3 + [bounds.drift * _WORLD_SHARE] * 3 + [per_metre] * 3 + [bounds.turn_drift] * 4)
        / _SIGMAS_TO_BOUND
    )


def _bias_effects(twists: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """(n, 6, BIASES)."""
    sizes = np.sqrt((twists * twists).reshape(-1, 2, 3).sum(axis=2))
    lengths, effects = sizes[:, :1, None], np.zeros((len(twists), 6, BIASES))
    effects[:, :3, :3] = effects[:, 3:, 6:9] = lengths * np.eye(3)
    effects[:, :3, 3:6] = lengths * orientations.transpose(0, 2, 1)
    effects[:, 3:, 9:12] = sizes[:, 1:, None] * np.eye(3)
    effects[:, 3:, 12] = twists[:, 3:]
    return effects


def _variance(residuals: np.ndarray, known: np.ndarray, motion: np.ndarray) -> float:
    """What the residuals (n, k) may have per unit of motion, beyond their `known` variances."""
    variances = (np.maximum(known, 0.0) + _NOISE_GRID[:, None, None] * motion[:, None]).reshape(len(_NOISE_GRID), -1)
    costs = (np.log(variances) + (_TAIL + 1) * np.log1p(residuals.ravel() ** 2 / (_TAIL * variances))).sum(axis=1) / 2
    return float(_NOISE_GRID[costs <= costs.min() + _PLAUSIBLE][-1]) * _TAIL / (_TAIL - 2)
