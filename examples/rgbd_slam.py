"""A small RGB-D odometry that feeds the detector and corrects its trajectory.

    python examples/rgbd_slam.py [RECORDING] [--out trajectory.txt]

RECORDING is a bag or a data set's folder with depth and a calibration. Without one, a rendered walk is used.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from loopclosure import Camera, Features, LoopDetector, synthetic
from loopclosure.graph.export import write_tum
from loopclosure.results import Trajectory
from loopclosure.sources import open_source


class Odometry:
    """Frame-to-frame PnP. It stands in for your frontend."""

    def __init__(self, camera: Camera) -> None:
        self.camera, self.pose = camera, np.eye(4)
        self._previous: tuple[np.ndarray, np.ndarray] | None = None

    def track(self, features: Features, depth: np.ndarray) -> tuple[np.ndarray, bool]:
        """Update `pose`. Returns each feature's 3D point (NaN if unknown), and whether tracking was lost."""
        rays = self.camera.bearings(features.points)
        rays /= rays[:, 2:]
        x, y = np.rint(features.points).astype(int).T
        points = rays * np.where(depth[y, x] > 0, depth[y, x], np.nan)[:, None]
        step = None if self._previous is None else self._step(features.descriptors, rays[:, :2])
        lost = self._previous is not None and step is None
        self.pose = self.pose if step is None else self.pose @ step
        known = np.isfinite(points[:, 2])
        self._previous = features.descriptors[known], points[known]
        return points, lost

    def _step(self, descriptors: np.ndarray, pixels: np.ndarray) -> np.ndarray | None:
        old_descriptors, old_points = self._previous
        if min(len(descriptors), len(old_descriptors)) < 20:
            return None
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(old_descriptors, descriptors)
        old, new = [match.queryIdx for match in matches], [match.trainIdx for match in matches]
        if len(matches) < 20:
            return None
        found, turn, shift, inliers = cv2.solvePnPRansac(
            old_points[old], pixels[new], np.eye(3), None, iterationsCount=500, reprojectionError=3 / self.camera.focal
        )
        if not found or len(inliers) < 20:
            return None
        new_T_old = np.eye(4)
        new_T_old[:3, :3], new_T_old[:3, 3] = cv2.Rodrigues(turn)[0], shift.ravel()
        return np.linalg.inv(new_T_old)


def run(camera: Camera, frames: Iterable[tuple[int | None, np.ndarray, np.ndarray]]) -> Trajectory:
    """`frames` gives each keyframe's stamp, image and depth in metres."""
    odometry = Odometry(camera)
    with LoopDetector(camera=camera) as detector:
        for id, (stamp_ns, image, depth) in enumerate(frames):
            features = detector.extract(image)
            points, lost = odometry.track(features, depth)
            result = detector.add(
                features, id=id, stamp_ns=stamp_ns, points3d=points, odometry=odometry.pose, odometry_reset=lost
            )
            for loop in result.loops:
                print(f"keyframe {loop.query_id} closes a loop with {loop.match_id}: {loop.pose_kind} pose")
        detector.flush()
        return detector.optimise()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, help="write the corrected trajectory here, in TUM form")
    arguments = parser.parse_args()
    if arguments.recording is None:
        walk = synthetic.two_laps()
        views = map(walk.frame, range(len(walk)))
        frames = ((stamp, view.image, view.depth) for stamp, view in zip(walk.stamps_ns, views, strict=True))
        trajectory = run(walk.camera, frames)
        true = (np.linalg.inv(walk.poses[0]) @ walk.poses)[:, :3, 3]
        for name, poses in (("odometry", trajectory.odometry), ("corrected", trajectory.poses)):
            print(f"{name}: {np.sqrt(np.mean(np.sum((poses[:, :3, 3] - true) ** 2, axis=1))):.3f} m from the truth")
    else:
        with open_source(arguments.recording) as source:
            if source.camera is None:
                parser.error("the recording has no calibration")
            frames = ((frame.stamp_ns, frame.image, frame.depth) for frame in source if frame.depth is not None)
            trajectory = run(source.camera[0].replace(body_T_camera=None), frames)
    if arguments.out:
        write_tum(trajectory.stamps_ns, trajectory.poses, arguments.out)


if __name__ == "__main__":
    main()
