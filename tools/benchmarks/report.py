"""What the report costs: python -m tools.benchmarks.report [--keep FILE]"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from loopclosure import LoopDetector, synthetic
from loopclosure.report import RunReport
from tools.benchmarks.yardstick import orb_seconds


def write_long_report(
    path: Path, keyframes: int, walk: synthetic.Walk, images: list[np.ndarray]
) -> tuple[float, float]:
    """Repeat one walk's real results, each time in a new building. Gives CPU seconds to collect, and to write."""
    odometry, period = walk.odometry(), len(walk)
    with LoopDetector() as detector, RunReport() as report:
        results = [detector.add(image) for image in images]
        poses, start = {}, time.thread_time()
        for position in range(keyframes):
            index, base = position % period, position - position % period
            result = replace(
                results[index],
                id=position,
                loops=tuple(
                    replace(loop, query_id=base + loop.query_id, match_id=base + loop.match_id)
                    for loop in results[index].loops
                ),
                candidates=tuple(replace(one, match_id=base + one.match_id) for one in results[index].candidates),
            )
            poses[position] = odometry[index].copy()
            poses[position][:2, 3] += 10 * np.array(divmod(position // period, 8))
            report.add(result, report.thumbnail(images[index]), poses[position], f"{position:06d}.png")
        collected = time.thread_time()
        repeated = SimpleNamespace(
            **{name: getattr(detector, name) for name in ("session", "read_only", "vocabulary", "compare")},
            features=lambda id, session: detector.features(id % period, session),
        )
        places = {position: (position // 20, f"class {position // 20 % 7}") for position in poses}
        report.write(path, repeated, corrected=poses, places=places)
        return collected - start, time.thread_time() - collected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="where to leave the largest report")
    keep = parser.parse_args().keep
    cv2.setNumThreads(1)
    walk = synthetic.two_laps()
    images = walk.images()
    print("keyframes  collecting, ms a keyframe (ORB)  writing, s  size, MB")
    with tempfile.TemporaryDirectory() as folder:
        path = keep or Path(folder, "report.html")
        for keyframes in (100, 1000, 10_000):
            collecting, writing = write_long_report(path, keyframes, walk, images)
            each = collecting / keyframes
            print(
                f"{keyframes:9}  {1000 * each:24.2f} ({each / orb_seconds(images[:30]):.2f})"
                f"  {writing:10.2f}  {path.stat().st_size / 1e6:8.1f}"
            )


if __name__ == "__main__":
    main()
