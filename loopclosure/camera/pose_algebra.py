"""Distances, uncertainty and scale of 4x4 poses. Six-vectors and 6x6 matrices have translation first."""

import math

import numpy as np


def pose_of(rotation: np.ndarray, translation: np.ndarray | float) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = rotation
    pose[:3, 3] = translation
    return pose


def skew(vector: np.ndarray) -> np.ndarray:
    """The matrix that takes the cross product with `vector`."""
    x, y, z = vector.tolist()
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def adjoint(pose: np.ndarray) -> np.ndarray:
    """The matrix A for which pose @ Exp(d) = Exp(A d) @ pose."""
    matrix = np.zeros((6, 6))
    matrix[:3, :3] = matrix[3:, 3:] = pose[:3, :3]
    matrix[:3, 3:] = skew(pose[:3, 3]) @ pose[:3, :3]
    return matrix


def turn_between(first: np.ndarray, second: np.ndarray) -> float:
    """The angle in radians between two poses or rotations."""
    difference = first[:3, :3] - second[:3, :3]
    return 2 * math.asin(min(math.sqrt(np.vdot(difference, difference) / 8), 1.0))


def distance_between(first: np.ndarray, second: np.ndarray) -> float:
    return math.dist(first[:3, 3].tolist(), second[:3, 3].tolist())


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return left @ right


def largest_sigma(covariance: np.ndarray) -> float:
    """The standard deviation along the least certain axis."""
    return math.sqrt(max(np.linalg.eigvalsh(covariance)[-1], 0.0))


def scaled(pose: np.ndarray, scale: float) -> np.ndarray:
    """The matrix of the similarity `scale * R @ point + t`."""
    return pose_of(scale * pose[:3, :3], pose[:3, 3])


def unscaled(similarity: np.ndarray) -> tuple[np.ndarray, float]:
    """The pose and the scale that `scaled` was given."""
    scale = math.hypot(*similarity[:3, 0].tolist())
    return pose_of(similarity[:3, :3] / scale, similarity[:3, 3]), scale
