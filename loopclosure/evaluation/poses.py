"""Errors of loop poses."""

import numpy as np

from loopclosure.camera.pose_algebra import distance_between, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.evaluation.detections import Detections
from loopclosure.results import PoseKind


def pose_errors(found: Detections, true_poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees for every accepted pose, and metres for the metric ones, given each frame's camera-to-world pose."""
    degrees, metres = [], []
    for index, (kind, pose) in found.poses.items():
        expected = inverse(true_poses[found.match[index]]) @ true_poses[found.query[index]]
        if found.accepted[index] and np.isfinite(expected).all():
            degrees.append(np.degrees(turn_between(pose, expected)))
            if kind == PoseKind.METRIC:
                metres.append(distance_between(pose, expected))
    return np.array(degrees), np.array(metres)
