"""Print how loops fare among identical aisles and storeys: `python -m tools.twins [SEEDS]`.

Each row sums up the seeds. A loop is judged by the true poses of its two keyframes.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure import LoopDetector, synthetic
from loopclosure.store import Observation
from tools.pose_table import aligned_rmse, pose_error

DRIFT = 2.0  # Of `Walk.odometry`: 0.23 degrees of heading a metre.
SCALE_ERROR = 1.02
_SAME_PLACE_METRES, _RIGHT_POSE_METRES = 3.0, 1.0
COLUMNS = (
    "world",
    "odometry",
    "depth",
    "loops between twins",
    "worst metric loop, m",
    "last pass closed, mean / least",
    "most that optimising adds, m",
)


class Figures(NamedTuple):
    false: int
    worst: float
    closed: float
    added: float


def drifting(walk: synthetic.Walk, seed: int) -> np.ndarray:
    odometry = walk.odometry(DRIFT, seed)
    odometry[:, :3, 3] *= SCALE_ERROR
    return odometry


def worlds(seed: int) -> Iterator[tuple[str, synthetic.Walk, int, np.ndarray]]:
    """Also the axis along which the twins lie, and the keyframes of the last pass through the first."""
    for name, walk, axis in (
        ("aisles", synthetic.warehouse(seed, identical=True), 1),
        ("storeys", synthetic.storeys(seed), 2),
    ):
        positions = walk.poses[:, :3, 3]
        is_inside = np.abs(positions[:, axis] - positions[0, axis]) < 1
        is_inside &= (positions[:, 0] > 0) | (name == "storeys")
        yield name, walk, axis, np.arange(np.flatnonzero(~is_inside)[-1] + 1, len(walk))


def run(walk: synthetic.Walk, frames: list[Observation], odometry: np.ndarray, axis: int, last: np.ndarray) -> Figures:
    with LoopDetector(camera=walk.camera) as detector:
        steps = zip(frames, walk.stamps_ns, odometry, strict=True)
        loops = [loop for frame, at, pose in steps for loop in detector.add(frame, None, at, odometry=pose).loops]
        loops += detector.flush()
        path = detector.optimise()
    errors = {loop: np.linalg.norm(pose_error(loop, walk.poses)[:3]) for loop in loops if loop.pose_kind == "metric"}
    false = [
        loop
        for loop in loops
        if abs(walk.poses[loop.query_id, axis, 3] - walk.poses[loop.match_id, axis, 3]) > _SAME_PLACE_METRES
        and errors.get(loop, np.inf) > _RIGHT_POSE_METRES
    ]
    closed = np.isin(last, [loop.query_id for loop in loops if loop not in false]).mean()
    added = aligned_rmse(path.poses, walk.poses) - aligned_rmse(path.odometry, walk.poses)
    return Figures(len(false), max(errors.values(), default=0.0), closed, added)


def runs(seed: int) -> Iterator[tuple[tuple[str, str, str], Figures]]:
    for name, walk, axis, last in worlds(seed):
        with LoopDetector(camera=walk.camera) as detector:
            ranged = [detector.prepare(view.image, depth=view.depth) for view in map(walk.frame, range(len(walk)))]
        plain = [replace(each, views=(each.views[0]._replace(ranges=None),)) for each in ranged]
        for kind, odometry in (("exact", walk.poses), ("drifting", drifting(walk, seed))):
            for depth, frames in (("yes", ranged), ("no", plain)):
                yield (name, kind, depth), run(walk, frames, odometry, axis, last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=10)
    cv2.setNumThreads(1)
    logging.getLogger("loopclosure").setLevel(logging.ERROR)
    rows = defaultdict(list)
    for seed in range(parser.parse_args().seeds):
        for case, figures in runs(seed):
            rows[case].append(figures)
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for case, all_figures in rows.items():
        false, worst, closed, added = np.transpose(all_figures)
        cells = (
            f"{false.sum():.0f}",
            f"{worst.max():.2f}",
            f"{closed.mean():.0%} / {closed.min():.0%}",
            f"{added.max():.3f}",
        )
        print("| " + " | ".join((*case, *cells)) + " |")


if __name__ == "__main__":
    main()
