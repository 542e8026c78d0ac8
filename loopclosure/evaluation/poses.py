"""Errors of loop poses."""

import numpy as np

from loopclosure.camera.pose_algebra import distance_between, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.evaluation.detections import Detections
from loopclosure.results import PoseKind

_LEAST_TURN = np.radians(5)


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


def camera_poses(found: Detections, poses: np.ndarray, mount: np.ndarray | None) -> tuple[np.ndarray, str | None]:
    """The camera's true poses, and in words whose `poses` are: the body's or the camera's, as the loops fit better."""
    if mount is None:
        return poses, None
    choices = {"the camera's optical frame": poses, "the calibration's body": poses @ mount}
    if any(max(found.query[index], found.match[index]) >= len(poses) for index in found.poses):
        return poses, None
    errors = {name: pose_errors(found, choice) for name, choice in choices.items()}
    if not all(len(degrees) for degrees, _ in errors.values()):
        return poses, None
    medians = {
        name: (np.median(degrees), np.median(metres) if len(metres) else 0)
        for name, (degrees, metres) in errors.items()
    }
    # A mount that does not turn the camera shows only in the translations.
    is_turned = turn_between(mount, np.eye(4)) > _LEAST_TURN
    best, other = sorted(choices, key=lambda name: medians[name][:: 1 if is_turned else -1])
    return choices[best], f"{best}; as {other} it fits worse ({medians[other][0]:.1f} degrees)"
