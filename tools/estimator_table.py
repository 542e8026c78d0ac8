"""Print how well loops close on an estimator's topics: `python -m tools.estimator_table SEQUENCE [--live]`.

SEQUENCE is a folder with depth, odometry and ground truth, such as tum_desk. It is written as the topics of VINS and of
OpenVINS, with 150 tracked corners whose distances are 1% off, and no depth image. `--live` needs ROS 1 and ROS 2.
"""

import argparse
import csv
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from loopclosure.camera import Pinhole
from loopclosure.camera.rigid import inverse
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import load_truth
from loopclosure.evaluation.scoring import score
from loopclosure.replay import replay
from loopclosure.sources import open_source
from loopclosure.sources.trajectory import read_trajectory
from tests.frontend.estimator_topics import IMAGE, IMU_T_CAMERA, entries, without_views
from tests.ros.harness import matrix, play_bag, values
from tests.sources.bagging import messages_for, write_bag
from tools.decision.tables import print_row
from tools.pose_table import aligned_rmse, spread

COLUMNS = (
    "topics",
    "through",
    "keyframes",
    "recall",
    "false",
    "metric loops",
    "metres, median / worst",
    "RMSE in metres",
)
_LIVE_PERIOD = 0.05  # Seconds between images.


class FoundLoop(NamedTuple):
    """`position` is the query's in the match's frame, if the pose is metric."""

    query_ns: int
    match_ns: int
    score: float
    position: np.ndarray | None


Found = tuple[list[FoundLoop], Any, np.ndarray]
"""The loops, and the stamps and the IMU's poses of the corrected trajectory."""


def undistorted(sequence: Path) -> tuple[Pinhole, list[tuple[Any, ...]]]:
    """OpenVINS's lens has only four distortion values, too few for some sequences."""
    with open_source(sequence) as source:
        lens = source.camera[0]
        camera = Pinhole(lens.fx, lens.fy, lens.cx, lens.cy)
        pixels = np.dstack(np.meshgrid(*map(np.arange, source.size)))
        origins = lens.project(camera.bearings(pixels)).reshape(pixels.shape).astype(np.float32)
        return camera, [
            (
                frame.stamp_ns,
                cv2.remap(frame.image, origins, None, cv2.INTER_LINEAR),
                cv2.remap(frame.depth, origins, None, cv2.INTER_NEAREST),
                frame.odometry,
            )
            for frame in source
        ]


def replayed(bag: Path, folder: Path, frontend: str) -> Found:
    replay(bag, folder / "out", {"source": {"frontend": frontend}})
    with (folder / "out/loops.csv").open() as file:
        loops = [
            FoundLoop(
                int(row["query_stamp_ns"]),
                int(row["match_stamp_ns"]),
                float(row["score"]),
                np.array([row["tx"], row["ty"], row["tz"]], float) if row["pose_kind"] == "metric" else None,
            )
            for row in csv.DictReader(file)
        ]
    path = read_trajectory(folder / "out/trajectory.txt")
    return loops, path.stamps_ns, path.poses


def live(version: int, bag: Path, folder: Path, frontend: str, topics: list[str]) -> Found:
    flags = ["--frontend", frontend, "--topic", IMAGE]
    heard = play_bag(version, bag, folder, flags, topics, camera=IMAGE, period=_LIVE_PERIOD)
    loops = [
        FoundLoop(
            int(details["query_stamp_ns"]),
            int(details["match_stamp_ns"]),
            float(details["score"]),
            matrix(loop["pose"]["pose"])[:3, 3] if details["pose_kind"] == "metric" else None,
        )
        for loop, details in zip(heard["loops"], map(values, heard["loop_details"]), strict=True)
    ]
    path = heard["path"][-1]["poses"]
    return loops, [one["header"]["stamp"] for one in path], np.array([matrix(one["pose"]) for one in path])


def figures(sequence: Path, frames: list[tuple[Any, ...]], found: Found) -> list[object]:
    loops, stamps_ns, poses = found
    true, times = read_trajectory(sequence / "groundtruth.txt").poses, np.array([frame[0] for frame in frames])

    def positions(stamps: Any) -> list[int]:
        return [int(np.abs(times - stamp).argmin()) for stamp in stamps]

    queries, matches = positions(loop.query_ns for loop in loops), positions(loop.match_ns for loop in loops)
    detections = Detections(queries, matches, [loop.score for loop in loops], [True] * len(loops))
    scores, path = score(detections, load_truth(sequence / "truth.npz")), positions(stamps_ns)
    errors = [
        float(np.linalg.norm(loop.position - (inverse(true[match]) @ true[query])[:3, 3]))
        for loop, query, match in zip(loops, queries, matches, strict=True)
        if loop.position is not None
    ]
    odometry = np.array([frames[position][3] for position in path])
    rmse = " to ".join(f"{aligned_rmse(cameras, true[path]):.3f}" for cameras in (odometry, poses @ IMU_T_CAMERA))
    return [len(path), f"{scores.recall:.1f}", scores.false, len(errors), spread(errors, 3), rmse]


def rows(sequence: Path, versions: tuple[int, ...]) -> Iterator[list[object]]:
    camera, frames = undistorted(sequence)
    for frontend in ("vins", "openvins"):
        messages = entries(messages_for(), frontend, camera, frames)
        topics = sorted({topic for topic, _, _ in without_views(messages)})
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            case = write_bag(folder, "mcap-lz4", messages), folder, frontend
            yield [frontend, "a bag", *figures(sequence, frames, replayed(*case))]
            for version in versions:
                yield [frontend, f"ROS {version}", *figures(sequence, frames, live(version, *case, topics))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequence", type=Path)
    parser.add_argument("--live", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for row in rows(arguments.sequence, (1, 2) if arguments.live else ()):
        print_row(*row)


if __name__ == "__main__":
    main()
