"""Which odometry drifts in scale, and how uncertain the scale of an edge is. Sigmas are of the log of scale."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from loopclosure.results import PoseKind
from loopclosure.store import Link, Session

_MONOCULAR_SIGMA, _METRIC_SIGMA = 0.01, 1e-5


def monocular_sessions(sessions: Mapping[int, Session], links: Sequence[Link]) -> set[int]:
    """Those set up as monocular. If none is, but most loops find another scale, all are."""
    declared = {number for number, session in sessions.items() if session.monocular}
    kinds = [link.kind for link in links]
    return declared or (set(sessions) if kinds.count(PoseKind.SIMILARITY) > kinds.count(PoseKind.METRIC) else set())


def step_scale_sigma(monocular: bool) -> float:
    return _MONOCULAR_SIGMA if monocular else _METRIC_SIGMA


def loop_scale_sigma(link: Link) -> float:
    return math.hypot(link.scale_sigma, _MONOCULAR_SIGMA)


def similarity_covariances(covariances: np.ndarray, scales: np.ndarray, scale_sigmas: np.ndarray) -> np.ndarray:
    """(n, 7, 7), of d in `true = similarity @ Exp(d)`, from the (n, 6, 6) of poses in their older end's units."""
    units, padded = np.ones((len(scales), 6)), np.zeros((len(scales), 7, 7))
    units[:, :3] /= scales[:, None]
    padded[:, :6, :6], padded[:, 6, 6] = covariances * units[:, None] * units[:, :, None], scale_sigmas**2
    return padded
