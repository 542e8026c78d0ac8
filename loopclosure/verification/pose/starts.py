"""Rough poses to start an adjustment from. The pairs have passed RANSAC, so most of them are right."""

import math

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import nearest_rotation, pose_of
from loopclosure.verification.pose.rays import BEARING, NOISE

_ORBIT = math.radians(35)
_LEAST_WIDTH = 16.0


def basis_along(direction: np.ndarray) -> np.ndarray:
    """Orthonormal rows, of which the first is along `direction`."""
    basis = np.linalg.svd(direction[None])[2]
    return basis * math.copysign(1, basis[0] @ direction)


def aligning_rotation(query: np.ndarray, match: np.ndarray) -> np.ndarray:
    """The pure rotation that best explains the bearings."""
    return nearest_rotation(match[:, BEARING].T @ query[:, BEARING])


def robust_rotation(query: np.ndarray, match: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """The same, with less weight on the pairs that `rotation` explains worst."""
    errors = rotation_errors(query, match, rotation)
    return nearest_rotation(match[:, BEARING].T / (errors + _LEAST_WIDTH + errors.mean() / 8) @ query[:, BEARING])


def rotation_errors(query: np.ndarray, match: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Squared, in standard deviations."""
    gaps = query[:, BEARING] @ rotation.T - match[:, BEARING]
    return np.einsum("ij,ij->i", gaps, gaps) / (query[:, NOISE] ** 2 + match[:, NOISE] ** 2)


def orbit_starts(rotation: np.ndarray, match: np.ndarray) -> list[np.ndarray]:
    """In place, and round a scene at distance 1: a small flat target looks alike from either side of its normal."""
    centre, *across = basis_along(match[:, BEARING].sum(axis=0))
    turns = [np.eye(3), *(cv2.Rodrigues(axis * angle)[0] for axis in across for angle in (_ORBIT, -_ORBIT))]
    return [pose_of(turn @ rotation, centre - turn @ centre) for turn in turns]


def direction_starts(rotation: np.ndarray, match: np.ndarray) -> list[np.ndarray]:
    """A unit step towards the scene, away from it, and to each side."""
    axes = basis_along(match[:, BEARING].sum(axis=0))
    return [pose_of(rotation, sign * axis) for axis in axes for sign in (1, -1)]


def planar_starts(query: np.ndarray, match: np.ndarray) -> list[np.ndarray]:
    """Two views of a plane have two explanations. These are both, with unit steps, for the best homography."""
    # Whitening keeps the equations well conditioned for a narrow bundle of rays.
    spreads = [np.linalg.cholesky(rays[:, BEARING].T @ rays[:, BEARING] + 1e-9 * np.eye(3)) for rays in (query, match)]
    whiten = np.linalg.inv(spreads)
    seen, stored = query[:, BEARING] @ whiten[0].T, match[:, BEARING] @ whiten[1].T
    # The least-squares solution of seen x (H stored) = 0, which holds for rays in any direction.
    products = (seen[:, :, None] * stored[:, None, :]).reshape(-1, 9)
    normal_matrix = np.kron(np.eye(3), stored.T * (seen * seen).sum(axis=1) @ stored) - products.T @ products
    solution = np.linalg.eigh(normal_matrix)[1][:, 0]
    homography = spreads[0] @ solution.reshape(3, 3) @ whiten[1] * math.copysign(1, products.sum(axis=0) @ solution)
    return [
        pose_of(rotation.T, -rotation.T @ step.ravel() / np.linalg.norm(step))
        for rotation, step, normal in zip(*cv2.decomposeHomographyMat(homography, np.eye(3))[1:], strict=True)
        if match[:, BEARING].sum(axis=0) @ normal.ravel() > 0 and np.isfinite(step).all() and step.any()
    ]
