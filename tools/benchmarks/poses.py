"""The time of a whole `add` with a calibration, depth, stereo or odometry, beside OpenCV's ORB on the same frames.

python -m tools.benchmarks.poses SEQUENCES
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from loopclosure import LoopDetector
from loopclosure.features.image import to_grey
from tools.benchmarks.keyframe import Timing, time_adds
from tools.benchmarks.yardstick import Inputs, Rows
from tools.pose_table import Case, recorded

_CASES = 3  # Depth with odometry, stereo, and one camera with odometry.


def _timed(case: Case) -> Timing:
    frames = list(case.frames)
    images = [to_grey(frame.pop("frame")) for frame in frames]
    with LoopDetector(camera=case.camera) as detector:
        return time_adds(detector, images, frames.__getitem__)


def _timings(sequences: Path) -> Iterator[tuple[str, Timing]]:
    for case in islice(recorded(sequences), _CASES):
        yield f"{case.name} with {' and '.join(case.given)}", _timed(case)


def _figures(timing: Timing) -> str:
    return f"{timing.adds.mean() / timing.orb:.2f}, {np.percentile(timing.adds, 99) / timing.orb:.2f} ORB"


def rows(inputs: Inputs) -> Rows:
    for name, timing in _timings(inputs.sequences):
        yield f"whole `add` on {name}: mean, 99th percentile", _figures(timing), "0.5, 1.3"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="the folder that holds tum_desk, euroc_stereo and kitti00")
    for name, timing in _timings(parser.parse_args().sequences):
        print(f"{name}: {_figures(timing)} (1 ORB = {timing.orb * 1e3:.2f} ms)")


if __name__ == "__main__":
    main()
