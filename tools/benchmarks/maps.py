"""Map files: each `add` with poses, and a long run under the cap."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from loopclosure import LoopDetector, PoseKind, Vocabulary
from loopclosure.camera.pose_algebra import pose_of
from loopclosure.map.indexing import RecordMaker
from loopclosure.retrieval.records import RECORD_VERSION
from loopclosure.store import Keyframe, Link, MapStore, Observation, Odometry, Session
from tools.benchmarks.distractors import distractors
from tools.benchmarks.keyframe import time_adds
from tools.benchmarks.yardstick import Inputs, Rows, resident
from tools.pose_table import recorded

_LAP = 1000  # Keyframes.
_SOAK, _CAP = 200_000, 2000


def latency(inputs: Inputs) -> Rows:
    for case in itertools.islice(recorded(inputs.sequences), 3):
        frames = list(case.frames)
        images = [frame.pop("frame") for frame in frames]
        with (
            tempfile.TemporaryDirectory() as folder,
            LoopDetector(camera=case.camera, map=Path(folder, "m")) as detector,
        ):
            timing = time_adds(detector, images, frames.__getitem__)
        given = [name for name in frames[0] if name != "stamp_ns"]
        result = f"{np.percentile(timing.adds, 99) / timing.orb:.2f} ORB (mean {timing.adds.mean() / timing.orb:.2f})"
        yield f"`add` with a map file and poses, 99th percentile: {case.name} ({', '.join(given)})", result, "1.3"


def on_circle(index: int, drift: float = 0.0) -> np.ndarray:
    angle = 2 * np.pi * index / _LAP * (1 + drift)
    return pose_of(cv2.Rodrigues(np.array([0, 0, angle]))[0], 100 * np.array([np.cos(angle), np.sin(angle), 0]))


def write_laps(path: Path, frames: Iterator[Observation], count: int) -> None:
    """Laps of a circle with a loop at every tenth keyframe, written straight to the store."""
    vocabulary = Vocabulary.default()
    maker, covariance = RecordMaker(vocabulary), np.diag([1e-3] * 3 + [1e-5] * 3)
    with MapStore(path, create=True) as store:
        store.initialise(vocabulary, RECORD_VERSION)
        for key, observation in zip(range(count), frames, strict=False):
            reading = Odometry(on_circle(key, 1e-3), 0, 200 * np.pi * key / _LAP, 2 * np.pi * key / _LAP)
            keyframe = Keyframe(key, 0, key, key, observation.digest, 1, 0.0, (), reading, reading.pose, 0)
            with store.writing():
                if not key:
                    store.add_session(0, Session(None, None))
                store.add_keyframe(keyframe, observation, maker.records(keyframe, observation))
                if key >= _LAP and key % 10 == 0:
                    store.add_link(Link(key, key - _LAP, 1.0, 100, "features", PoseKind.METRIC, np.eye(4), covariance))


def soak(inputs: Inputs) -> Rows:
    frames, tenths = distractors(inputs.photographs), []
    config = {"map": {"max_keyframes": _CAP, "optimise_on_close": False}}
    with tempfile.TemporaryDirectory() as folder, LoopDetector(config=config, map=Path(folder, "m")) as detector:
        for part in np.array_split(np.arange(_SOAK), 10):
            seconds = np.empty(len(part))
            for row, (index, observation) in enumerate(zip(part, frames, strict=False)):
                odometry, start = on_circle(index), time.thread_time()
                detector.add(observation, odometry=odometry)
                seconds[row] = time.thread_time() - start
            disk = sum(path.stat().st_size for path in Path(folder).iterdir())
            tenths.append((seconds.mean() * 1e3, np.percentile(seconds, 99) * 1e3, resident() / 1e6, disk / 1e6))
    for name, values in zip(
        ("mean ms", "99th percentile ms", "memory MB", "disk MB"), np.transpose(tenths), strict=True
    ):
        result = " ".join(f"{value:.3g}" for value in values)
        yield f"each tenth of {_SOAK:,} `add`s under a cap of {_CAP:,}: {name}", result, "flat"
