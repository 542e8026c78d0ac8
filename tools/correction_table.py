"""Print what `optimise()` makes of monocular odometry and of loops without a pose.

python -m tools.correction_table SEQUENCES

SEQUENCES holds kitti00 and tum_desk.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from loopclosure import LoopDetector, synthetic
from loopclosure.sources.trajectory import read_trajectory
from tools.benchmarks.yardstick import load_grey
from tools.pose_table import aligned_rmse

# The odometry's file, and the calibration if there is one.
RECORDED = {
    "kitti00": (
        ("odometry_monocular.txt", "calib.txt"),
        ("odometry_monocular.txt", None),
        ("odometry.txt", None),
        ("groundtruth.txt", None),
    ),
    "tum_desk": (("odometry.txt", None), ("groundtruth.txt", None)),
}


def errors(
    images: list[np.ndarray], odometry: np.ndarray, true: np.ndarray, camera: Path | None, monocular: bool
) -> str:
    with LoopDetector(camera=camera, config={"pose": {"monocular": monocular}}) as detector:
        for image, pose in zip(images, odometry, strict=True):
            detector.add(image, odometry=pose)
        detector.flush()
        corrected = detector.optimise().poses
    return " to ".join(f"{aligned_rmse(poses, true, monocular):.3f}" for poses in (odometry, corrected))


def rows(folder: Path) -> Iterator[tuple[str, str, str, str]]:
    for name, cases in RECORDED.items():
        root = folder / name
        images, true = load_grey(root / "images"), read_trajectory(root / "groundtruth.txt").poses
        for file, calibration in cases:
            odometry, camera = read_trajectory(root / file).poses, root / calibration if calibration else None
            yield name, file, "yes" if camera else "no", errors(images, odometry, true, camera, "monocular" in file)
    walk = synthetic.two_laps()
    images = walk.images()
    for drift in (10, 3, 0):
        yield "rendered", f"drift {drift}", "no", errors(images, walk.odometry(drift), walk.poses, None, False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    cv2.setNumThreads(1)
    print("| sequence | odometry | calibration | RMSE in metres |\n|---|---|---|---|")
    for row in rows(parser.parse_args().sequences):
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
