"""The time of a whole `add`, and of each of its stages, beside OpenCV's ORB on the same frames.

python -m tools.benchmarks.keyframe SEQUENCE...
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import cv2
import numpy as np

from loopclosure import LoopDetector, synthetic
from tools.benchmarks.yardstick import Inputs, Rows, in_fresh_process, load_grey, orb_seconds
from tools.decision.tables import sequences_in

_SEQUENCES = ("kitti00", "tum_desk", "euroc_stereo", "gardens_day")
_INTERLEAVED = 10  # Frames. Alternating on every one would time each side on the other's cache.


class Timing(NamedTuple):
    """Seconds: each `add`, the yardstick's mean, and each stage's mean."""

    adds: np.ndarray
    orb: float
    stages: dict[str, float]


def time_adds(
    detector: LoopDetector, images: list[np.ndarray], extras: Callable[[int], dict[str, Any]] = lambda _: {}
) -> Timing:
    cv2.setNumThreads(1)
    adds, orb, stages = [], 0.0, Counter[str]()
    for start in range(0, len(images), _INTERLEAVED):
        batch = images[start : start + _INTERLEAVED]
        orb += orb_seconds(batch) * len(batch)
        for position, image in enumerate(batch, start):
            arguments = extras(position)
            before = time.thread_time()
            result = detector.add(image, **arguments)
            adds.append(time.thread_time() - before)
            stages.update(result.seconds)
    return Timing(np.array(adds), orb / len(images), {name: spent / len(images) for name, spent in stages.items()})


def time_sequences(sequences: list[Path]) -> Iterator[tuple[str, Timing]]:
    for sequence in sequences:
        with LoopDetector() as detector:
            yield sequence.name, time_adds(detector, load_grey(sequence / "images"))


def _timings(inputs: Inputs) -> list[tuple[str, Timing]]:
    return list(time_sequences([inputs.sequences / name for name in _SEQUENCES]))


def _cells(timings: list[tuple[str, Timing]], value: Callable[[Timing], float]) -> str:
    return ", ".join(f"{value(timing):.2f}" for _, timing in timings)


def rows(inputs: Inputs) -> Rows:
    timings = _timings(inputs)
    yield f"1 ORB on {', '.join(_SEQUENCES)}", _cells(timings, lambda each: each.orb * 1e3) + " ms", ""
    yield "whole `add` on those, mean", _cells(timings, lambda each: each.adds.mean() / each.orb) + " ORB", "0.5"
    for stage in ("features", "structure", "words", "retrieval", "verification", "pose", "store"):
        shares = _cells(timings, lambda each, stage=stage: each.stages[stage] / each.orb)
        yield f"of which {stage}", shares + " ORB", ""


def other_rows(inputs: Inputs) -> Rows:
    """Sequences of 640x360 or more, and a room in which every frame after the first lap is a loop."""
    others = [path for path in sequences_in(inputs.sequences) if path.name not in _SEQUENCES]
    large = [path for path in others if load_grey(path / "images", 1)[0].size >= 640 * 360]
    for name, timing in time_sequences(large):
        yield f"whole `add` on {name}, mean", f"{timing.adds.mean() / timing.orb:.2f} ORB", "0.7"
    images = synthetic.two_laps().images()
    lap = images[len(images) // 2 :]
    with LoopDetector() as detector:
        laps = [time_adds(detector, [np.roll(image, 3 * turn, axis=1) for image in lap]) for turn in range(10)]
    result = ", ".join(f"{each.adds.mean() / each.orb:.2f}" for each in (laps[1], laps[9]))
    yield "the same on the second and the tenth lap of a rendered room", f"{result} ORB", "0.7"


def rows_for_avx2(inputs: Inputs) -> Rows:
    """OpenCV keeps all its instruction sets, so the yardstick stays as hard."""
    with tempfile.TemporaryDirectory() as cache:
        haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": cache}
        with patch.dict(os.environ, haswell):
            timings = in_fresh_process(_timings, inputs)
    yield (
        "whole `add`, compiled for AVX2 alone",
        _cells(timings, lambda each: each.adds.mean() / each.orb) + " ORB",
        "0.8",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, nargs="+", help="folders that hold images/")
    for name, timing in time_sequences(parser.parse_args().sequences):
        mean = timing.adds.mean()
        stages = timing.stages | {"other": mean - sum(timing.stages.values())}
        print(f"{name}: add {mean * 1e3:.2f} ms = {mean / timing.orb:.2f} ORB (1 ORB = {timing.orb * 1e3:.2f} ms)")
        print("   " + ", ".join(f"{stage} {spent * 1e3:.2f}" for stage, spent in stages.items()))


if __name__ == "__main__":
    main()
