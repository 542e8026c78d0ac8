"""Merging many maps, at two sizes. No two keyframes are alike, which is the slow case: every candidate is tried."""

import tempfile
import time
from pathlib import Path

from loopclosure.merging import merge_maps
from tools.benchmarks.distractors import distractors
from tools.benchmarks.maps import write_laps
from tools.benchmarks.yardstick import Inputs, Rows, orb_seconds


def rows(inputs: Inputs, maps: int = 10, sizes: tuple[int, int] = (500, 5000)) -> Rows:
    filler, seconds = distractors(inputs.photographs), []
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.db") for number in range(maps)]
            for path in paths:
                write_laps(path, filler, size)
            start = time.process_time()
            merge_maps(paths, Path(folder, "merged.db"), workers=1)
            seconds.append(time.process_time() - start)
    each = seconds[1] / (maps * sizes[1]) / orb_seconds(inputs.frames()[::20])
    result = f"{seconds[1] / seconds[0]:.1f} times {maps} maps of {sizes[0]:,}; {each:.2f} ORB a keyframe"
    yield f"merging {maps} maps of {sizes[1]:,} keyframes", result, "12 times"
