"""Small made-up inputs, and measures of pose error that do not use the package's own algebra."""

import numpy as np
from scipy.spatial.transform import Rotation

from loopclosure import Features
from loopclosure.store import Keyframe, Odometry

LAP = 60  # Keyframes on one of the `circles`.


def pose(translation=(0, 0, 0), degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    matrix[:3, 3] = translation
    return matrix


def error_vector(estimate, true):
    """The d in `true = estimate @ Exp(d)`."""
    gap = np.linalg.inv(estimate) @ true
    return np.concatenate([gap[:3, 3], Rotation.from_matrix(gap[:3, :3]).as_rotvec()])


def metres_and_degrees(estimate, true):
    error = error_vector(estimate, true)
    return np.linalg.norm(error[:3]), np.degrees(np.linalg.norm(error[3:]))


def between(poses, loop):
    return np.linalg.inv(poses[loop.match_id]) @ poses[loop.query_id]


def rmse(poses, true):
    return np.sqrt(np.mean(np.sum((poses[:, :3, 3] - true[:, :3, 3]) ** 2, axis=1)))


def random_features(seed, count=200):
    """A place that shares nothing with any other seed's."""
    rng = np.random.default_rng(seed)
    points = rng.uniform((0, 0), (639, 479), (count, 2))
    return Features(points, rng.integers(0, 256, (count, 32), np.uint8), (640, 480), rng.uniform(0, 360, count))


def feed(detector, frames, ids=None, **per_frame):
    """Add frames, each with its own element of every other argument. Returns all loops, flushed ones too."""
    ids = range(len(frames)) if ids is None else ids
    loops = []
    for index, (id, frame) in enumerate(zip(ids, frames, strict=True)):
        loops += detector.add(frame, id=id, **{name: values[index] for name, values in per_frame.items()}).loops
    return loops + list(detector.flush())


def outcome(result):
    """All of a result that must repeat exactly."""
    loops = [
        (
            loop.query_id,
            loop.match_id,
            loop.score,
            loop.inliers.tobytes(),
            loop.pose is not None and loop.pose.tobytes(),
        )
        for loop in result.loops
    ]
    return result.id, result.reason, result.candidates, result.expired, loops


def keyframes_along(odometry, resets=(), origins=None):
    keyframes, segment, travelled, turned = [], 0, 0.0, 0.0
    for key, reading in enumerate(odometry):
        if key in resets:
            segment, travelled, turned = key, 0.0, 0.0
        elif key:
            metres, degrees = metres_and_degrees(odometry[key - 1], reading)
            travelled, turned = travelled + metres, turned + np.radians(degrees)
        origin = segment if origins is None else origins
        keyframes.append(
            Keyframe(key, 0, key, None, 0, 1, 0.0, (), Odometry(reading, segment, travelled, turned), reading, origin)
        )
    return keyframes


def circles(laps=2, heading=0.03, growth=1.0, noise=0.0, seed=0):
    """True poses on a circle of 20 m radius, and odometry whose heading is off by some degrees at each step."""
    rng, true, odometry = np.random.default_rng(seed), [np.eye(4)], [np.eye(4)]
    for key in range(laps * LAP - 1):
        true.append(true[-1] @ pose((2.1, 0, 0), (0, 0, 360 / LAP)))
        jitter = pose(rng.normal(0, 0.04 * noise, 3), rng.normal(0, 0.2 * noise, 3))
        odometry.append(odometry[-1] @ pose((2.1 * growth**key, 0, 0), (0, 0, 360 / LAP + heading)) @ jitter)
    return np.array(true), np.array(odometry)
