"""Stacks of similarities, each the 4x4 matrix of `scale * R @ point + t`. A rigid pose is one of scale 1.

A twist has seven numbers, in the frame of the pose that it moves: translation, rotation vector, and log of scale.
"""

import numpy as np
from scipy.spatial.transform import Rotation

TRANSLATION, ROTATION, SCALE = slice(0, 3), slice(3, 6), 6
TWIST_SIZE = 7

_HALVINGS = 6


def scales_of(poses: np.ndarray) -> np.ndarray:
    return np.linalg.norm(poses[:, :3, 0], axis=1)


def rotations_of(poses: np.ndarray) -> np.ndarray:
    return poses[:, :3, :3] / scales_of(poses)[:, None, None]


def assembled(linear: np.ndarray, translations: np.ndarray) -> np.ndarray:
    poses = np.zeros((len(linear), 4, 4))
    poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = linear, translations, 1
    return poses


def applied(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nj->ni", matrices, vectors)


def inverses(poses: np.ndarray) -> np.ndarray:
    linear = poses[:, :3, :3].swapaxes(1, 2) / scales_of(poses)[:, None, None] ** 2
    return assembled(linear, -applied(linear, poses[:, :3, 3]))


def skews(vectors: np.ndarray) -> np.ndarray:
    """The matrices that take the cross product with each vector."""
    return np.cross(np.eye(3), vectors[:, None])


def adjoints(poses: np.ndarray) -> np.ndarray:
    """The matrices A for which pose @ Exp(d) = Exp(A d) @ pose."""
    matrices, rotations = np.zeros((len(poses), TWIST_SIZE, TWIST_SIZE)), rotations_of(poses)
    matrices[:, TRANSLATION, TRANSLATION] = poses[:, :3, :3]
    matrices[:, TRANSLATION, ROTATION] = skews(poses[:, :3, 3]) @ rotations
    matrices[:, TRANSLATION, SCALE] = -poses[:, :3, 3]
    matrices[:, ROTATION, ROTATION] = rotations
    matrices[:, SCALE, SCALE] = 1
    return matrices


def exponentials(twists: np.ndarray) -> np.ndarray:
    """By scaling and squaring. Keyframes that swing together follow their arc, and so keep their distances."""
    small = twists / 2**_HALVINGS
    half = Rotation.from_rotvec(small[:, ROTATION] / 2).as_matrix() * np.exp(small[:, SCALE] / 2)[:, None, None]
    poses = assembled(half @ half, applied(half, small[:, TRANSLATION]))
    for _ in range(_HALVINGS):
        poses = poses @ poses
    return poses


def coordinates(poses: np.ndarray) -> np.ndarray:
    """Translation, rotation vector and log of scale. Near the identity, that is the twist."""
    rotations = rotations_of(poses)
    axes = (rotations - rotations.swapaxes(1, 2))[:, (2, 0, 1), (1, 2, 0)] / 2
    cosines = (np.trace(rotations, axis1=1, axis2=2) - 1) / 2
    turns = axes / np.sinc(np.arctan2(np.linalg.norm(axes, axis=1), cosines) / np.pi)[:, None].clip(1e-3)
    # SciPy is many times slower, but also right near half a turn.
    if (wide := cosines < 0).any():
        turns[wide] = Rotation.from_matrix(rotations[wide]).as_rotvec()
    return np.column_stack([poses[:, :3, 3], turns, np.log(scales_of(poses))])


def coordinate_jacobians(poses: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """How the coordinates of pose @ Exp(d) change with d."""
    cross = skews(coordinates[:, ROTATION])
    angles = np.linalg.norm(coordinates[:, ROTATION], axis=1).clip(1e-3)
    curvature = (1 - angles / 2 / np.tan(angles / 2)) / angles**2
    jacobians = np.zeros((len(poses), TWIST_SIZE, TWIST_SIZE))
    jacobians[:, TRANSLATION, TRANSLATION] = poses[:, :3, :3]
    jacobians[:, ROTATION, ROTATION] = np.eye(3) + cross / 2 + curvature[:, None, None] * cross @ cross
    jacobians[:, SCALE, SCALE] = 1
    return jacobians
