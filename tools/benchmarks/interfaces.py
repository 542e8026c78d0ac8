"""CPU time a frame through each way into the library, from tiny images to 4K and at ten times the length.

The frames are two laps of rendered rooms that nothing was tuned on. A longer run adds pairs of laps of other rooms.
"""

import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure import LoopDetector, synthetic
from loopclosure.camera import Pinhole
from loopclosure.export import export_map
from loopclosure.merging import merge_maps
from loopclosure.replay import replay
from tools.benchmarks import replay as raw
from tools.benchmarks import video
from tools.benchmarks.yardstick import Inputs, Rows, orb_seconds

_CASES = ((160, 120), 1), ((640, 480), 1), ((3840, 2160), 1), ((640, 480), 10)  # A size, and so many walks.
_SEED = 100


class Recording(NamedTuple):
    images: list[np.ndarray]
    odometry: np.ndarray
    camera: Pinhole


def _calls(folder: Path, recording: Recording) -> Iterator[tuple[str, Callable[[], object]]]:
    """Later calls use the maps of earlier ones. What a call reads is written before it is timed."""
    images, odometry, camera = recording

    def add(name: str, frames: slice, **options: object) -> None:
        with LoopDetector(map=folder / name, **options) as detector:
            for image, pose in zip(images[frames], odometry[frames], strict=True):
                detector.add(image, odometry=pose)

    def run(source: Path, settings: dict | None = None, **options: object) -> None:
        replay(source, tempfile.mkdtemp(dir=folder), raw.EVERY_FRAME | (settings or {}), threads=1, **options)

    yield "`add` with odometry and a map file", lambda: add("plain.db", np.s_[:])
    yield "the same with a calibration, and so poses", lambda: add("posed.db", np.s_[:], camera=camera)
    (pictures := folder / "pictures").mkdir()
    for position, image in enumerate(images):
        cv2.imwrite(str(pictures / f"{position}.jpg"), image)
    yield "`run` of a JPEG folder, with its report", lambda: run(pictures)
    yield "the same with `--scenes`", lambda: run(pictures, {"scenes": {"enabled": True}})
    yield "the same with `--localize`", lambda: run(pictures, map=folder / "plain.db", localize=True)
    bag = raw.record(folder / "raw", iter(images), 10, "ros1")
    yield "`run` of a raw `bgr8` bag", lambda: run(bag)
    bag = video.record(folder / "video", video.encode(images, images[0].shape[::-1]))
    yield "`run` of an H.264 bag", lambda: run(bag)
    yield "`run` of a map", lambda: run(folder / "plain.db")
    add("even.db", np.s_[::2])
    add("odd.db", np.s_[1::2])
    yield "`map merge` of two halves", lambda: merge_maps([folder / "even.db", folder / "odd.db"], folder / "both.db")
    for suffix in ("g2o", "mcap"):
        yield f"`map export` as {suffix}", lambda to=f"out.{suffix}": export_map(folder / "posed.db", folder / to, None)


def _recording(size: tuple[int, int], walks: list[synthetic.Walk], frames: list[np.ndarray]) -> Recording:
    odometry, own = np.concatenate([walk.odometry() for walk in walks]), walks[0].camera
    odometry[:, 2, 3] += np.arange(len(frames)) // len(walks[0]) * 50.0  # Each walk on a storey of its own.
    across, down = np.divide(size, frames[0].shape[::-1])
    camera = own.replace(size=size, fx=own.fx * across, fy=own.fy * down, cx=own.cx * across, cy=own.cy * down)
    return Recording([cv2.resize(frame, size) for frame in frames], odometry, camera)


def table_of(seconds_of: Callable[[Path, Recording], Iterator[tuple[str, float]]]) -> Rows:
    """`seconds_of` names each way in, with its CPU time for a whole recording."""
    logging.disable(logging.WARNING)
    walks = [synthetic.two_laps(seed) for seed in range(_SEED, _SEED + max(count for _, count in _CASES))]
    frames, table = [walk.images() for walk in walks], defaultdict(list)
    for size, count in (_CASES[0], *_CASES):  # The first pass loads modules and kernels.
        recording = _recording(size, walks[:count], [*chain(*frames[:count])])
        table["OpenCV's ORB alone"].append(orb_seconds(recording.images[::10]))
        with tempfile.TemporaryDirectory() as folder:
            for name, seconds in seconds_of(Path(folder), recording):
                table[name].append(seconds / len(recording.images))
    cases = (f"{count * len(frames[0]):,} of {width}x{height}" for (width, height), count in _CASES)
    yield "ms a frame, for", "; ".join(cases), ""
    for name, cells in table.items():
        yield name, "; ".join(f"{seconds * 1e3:.1f}" for seconds in cells[1:]), ""


def _seconds(folder: Path, recording: Recording) -> Iterator[tuple[str, float]]:
    for name, call in _calls(folder, recording):
        start = time.process_time()
        call()
        yield name, time.process_time() - start


def rows(_: Inputs) -> Rows:
    return table_of(_seconds)
