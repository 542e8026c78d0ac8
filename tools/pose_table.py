"""Print the accuracy of loop poses and corrected trajectories: `python -m tools.pose_table [SEQUENCES]`.

SEQUENCES holds tum_desk, euroc_stereo and kitti00. Without it, only the rendered rows are printed.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from evo.core.geometry import umeyama_alignment

from loopclosure import LoopDetector, PoseKind, synthetic
from loopclosure.camera import Fisheye, Rig
from loopclosure.camera.rig import rectified_pair
from loopclosure.camera.rigid import inverse
from loopclosure.config.recording import SourceConfig
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import from_labels, load_truth
from loopclosure.evaluation.scoring import score
from loopclosure.results import Loop
from loopclosure.sources import open_source
from loopclosure.sources.trajectory import read_trajectory

FILES = {"depth": "depth", "right": "right", "odometry": "odometry.txt"}
RECORDED = (
    ("tum_desk", "camera.yaml", ("depth", "odometry")),
    ("euroc_stereo", "camchain.yaml", ("right",)),
    ("kitti00", "calib.txt", ("odometry",)),
    ("tum_desk", "camera.yaml", ("odometry",)),
    ("tum_desk", "camera.yaml", ()),
    ("euroc_stereo", "camchain.yaml", ()),
    ("kitti00", "calib.txt", ()),
)
COLUMNS = (
    "sequence", "given", "recall", "false", "metric / direction / rotation / other", "degrees, median / worst",
    "metres, median / worst", "error over sigma", "trajectory RMSE in metres",
)  # fmt: skip


class Case(NamedTuple):
    name: str
    given: tuple[str, ...]
    camera: Any
    frames: Iterable[dict[str, Any]]
    poses: np.ndarray
    truth: Any
    config: dict[str, Any] | None = None


def recorded(folder: Path) -> Iterator[Case]:
    for name, calibration, given in RECORDED:
        root = folder / name
        paths = {option: str(root / file) if option in given else "none" for option, file in FILES.items()}
        options = SourceConfig(times=str(root / "times.txt"), camera=str(root / calibration), **paths)
        with open_source(root / "images", options) as source:
            frames = (
                {"frame": frame.image, "stamp_ns": frame.stamp_ns}
                | {option: getattr(frame, option) for option in given}
                for frame in source
            )
            poses = read_trajectory(root / "groundtruth.txt").poses
            yield Case(name, given, source.camera, frames, poses, load_truth(root / "truth.npz"))


def rendered() -> Iterator[Case]:
    walk = synthetic.two_laps()
    truth, images, odometry = from_labels(walk.truth()), walk.images(), walk.odometry()
    sensors = {"depth": walk.depth, "right": walk.right, "odometry": odometry.__getitem__}
    rig: Rig = rectified_pair(walk.camera, walk.camera, 0.12)
    for given in (("depth", "odometry"), ("right",), ("odometry",), ()):
        frames = (
            {"frame": image} | {name: sensors[name](index) for name in given} for index, image in enumerate(images)
        )
        yield Case("rendered", given, rig, frames, walk.poses, truth)
    wide = synthetic.two_laps(camera=Fisheye(200, 200, 319.5, 239.5, size=(640, 480)))
    frames = ({"frame": view.image, "depth": view.distance} for view in map(wide.frame, range(len(wide))))
    along_ray = {"pose": {"depth_along_ray": True}}
    yield Case("rendered, fisheye", ("depth",), wide.camera, frames, wide.poses, from_labels(wide.truth()), along_ray)


def pose_error(loop: Loop, poses: np.ndarray) -> np.ndarray:
    """The d in `true = pose @ Exp(d)`."""
    true = inverse(poses[loop.match_id]) @ poses[loop.query_id]
    if loop.pose_kind is PoseKind.DIRECTION:
        true[:3, 3] /= np.linalg.norm(true[:3, 3])
    gap = inverse(loop.pose) @ true
    return np.concatenate([gap[:3, 3], cv2.Rodrigues(gap[:3, :3])[0].ravel()])


def aligned_rmse(estimated: np.ndarray, true: np.ndarray, with_scale: bool = False) -> float:
    ours, theirs = estimated[:, :3, 3].T, true[:, :3, 3].T
    rotation, translation, scale = umeyama_alignment(ours, theirs, with_scale)
    return float(np.sqrt(((scale * rotation @ ours + translation[:, None] - theirs) ** 2).sum(axis=0).mean()))


def spread(values: list[float], digits: int) -> str:
    return f"{np.median(values):.{digits}f} / {max(values):.{digits}f}" if values else ""


def row(case: Case) -> list[str]:
    with LoopDetector(camera=case.camera, config=case.config) as detector:
        loops = [loop for arguments in case.frames for loop in detector.add(**arguments).loops] + [*detector.flush()]
        path = detector.optimise() if "odometry" in case.given else None
    columns = ([getattr(loop, name) for loop in loops] for name in ("query_id", "match_id", "score"))
    figures = score(Detections(*columns, [True] * len(loops)), case.truth)
    errors = [(loop, pose_error(loop, case.poses)) for loop in loops if loop.pose is not None]
    kinds = [sum(loop.pose_kind == kind for loop in loops) for kind in ("metric", "direction", "rotation")]
    squared = [error @ loop.information @ error / np.linalg.matrix_rank(loop.information) for loop, error in errors]
    return [
        case.name,
        ", ".join(("camera", *case.given)),
        f"{figures.recall:.1f}",
        str(figures.false),
        " / ".join(map(str, (*kinds, len(loops) - sum(kinds)))),
        spread([np.degrees(np.linalg.norm(error[3:])) for _, error in errors], 2),
        spread([np.linalg.norm(error[:3]) for loop, error in errors if loop.pose_kind == "metric"], 3),
        f"{np.sqrt(np.mean(squared)):.1f}" if squared and case.name.startswith("rendered") else "",
        " to ".join(f"{aligned_rmse(poses, case.poses):.3f}" for poses in (path.odometry, path.poses)) if path else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, nargs="?")
    folder = parser.parse_args().sequences
    cv2.setNumThreads(1)
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for cases in (recorded(folder) if folder else (), rendered()):
        for case in cases:
            print("| " + " | ".join(row(case)) + " |", flush=True)


if __name__ == "__main__":
    main()
