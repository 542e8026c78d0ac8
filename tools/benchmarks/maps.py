"""The cost of a map file and of poses.

python -m tools.benchmarks.maps SEQUENCES latency    each `add` with a map file and poses
python -m tools.benchmarks.maps SEQUENCES reopen     opening a large map, its memory, and optimising it
python -m tools.benchmarks.maps SEQUENCES soak       latency and memory over a long run under the cap

SEQUENCES holds tum_desk, euroc_stereo and kitti00.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil

from loopclosure import Features, LoopDetector, PoseKind, Vocabulary
from loopclosure.camera.pose_algebra import pose_of
from loopclosure.config import Config
from loopclosure.detector.recognition import RECORD_VERSION, Recogniser
from loopclosure.store import Keyframe, Link, MapStore, Observation, Reading, Session, Shot
from tools.benchmarks.keyframe import time_adds
from tools.benchmarks.yardstick import load_grey, orb_seconds
from tools.pose_table import recorded

_LAP = 1000  # Keyframes.


def resident() -> int:
    return psutil.Process().memory_info().rss


def latency(sequences: Path, folder: Path) -> None:
    for case in itertools.islice(recorded(sequences), 3):
        frames = list(case.frames)
        images = [frame.pop("frame") for frame in frames]
        with LoopDetector(camera=case.camera, map=folder / f"{case.name}.db") as detector:
            timing = time_adds(detector, images, frames.__getitem__)
        mean, high, worst = (
            value / timing.orb for value in (timing.adds.mean(), *np.percentile(timing.adds, [99, 100]))
        )
        print(f"{case.name}: mean {mean:.2f}, 99th {high:.2f}, worst {worst:.2f} ORB of {timing.orb * 1e3:.1f} ms")
        print("   ms: " + ", ".join(f"{stage} {spent * 1e3:.2f}" for stage, spent in timing.stages.items()))


def distractors(images: list[np.ndarray], count: int) -> Iterator[Features]:
    """Real descriptors, drawn anew for each frame and with some bits changed, so that no two are one place."""
    detector, rng = LoopDetector(), np.random.default_rng(0)
    pool = np.concatenate([detector.extract(image).descriptors for image in images])
    noise = np.packbits(rng.random((65_536, 256)) < 0.06, axis=1)
    while True:
        descriptors = pool.take(rng.integers(len(pool), size=count), 0) ^ noise.take(
            rng.integers(len(noise), size=count), 0
        )
        points, angles = rng.random((count, 2), np.float32) * np.float32(479), rng.random(count, np.float32) * 360
        yield Features.trusted(points, descriptors, (640, 480), angles, np.ones(count, np.float32))


def on_circle(index: int, drift: float = 0.0) -> np.ndarray:
    angle = 2 * np.pi * index / _LAP * (1 + drift)
    return pose_of(cv2.Rodrigues(np.array([0, 0, angle]))[0], 100 * np.array([np.cos(angle), np.sin(angle), 0]))


def write_laps(path: Path, frames: Iterator[Features], count: int) -> None:
    """Laps of a circle with a loop at every tenth keyframe, written straight to the store."""
    vocabulary = Vocabulary.default()
    recogniser, covariance = Recogniser(vocabulary, Config(), None), np.diag([1e-3] * 3 + [1e-5] * 3)
    with MapStore(path, create=True) as store:
        store.initialise(vocabulary, RECORD_VERSION)
        for key, features in zip(range(count), frames, strict=False):
            reading = Reading(on_circle(key, 1e-3), 0, 200 * np.pi * key / _LAP, 2 * np.pi * key / _LAP)
            keyframe = Keyframe(key, 0, key, key, key + 1, 1, 0.0, (), reading, reading.pose, 0)
            with store.writing():
                if not key:
                    store.add_session(0, Session(None, None))
                record = recogniser.record(recogniser.describe(features))
                store.add_keyframe(keyframe, Observation((Shot(features),), key + 1), [record])
                if key >= _LAP and key % 10 == 0:
                    store.add_link(Link(key, key - _LAP, 1.0, 100, "features", PoseKind.METRIC, np.eye(4), covariance))


def open_and_optimise(path: Path) -> tuple[float, float, float]:
    LoopDetector()
    before, start = resident(), time.process_time()
    with LoopDetector(map=path) as detector:
        opened, grown = time.process_time(), resident() - before
        detector.optimise()
        return opened - start, grown, time.process_time() - opened


def reopen(frames: Iterator[Features], count: int, orb: float, folder: Path) -> None:
    write_laps(path := folder / "large.db", frames, count)
    start = time.process_time()
    with MapStore(path, read_only=True) as store:
        sum(1 for _ in store.records(range(count)))
    streaming = time.process_time() - start
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        opening, grown, optimising = fresh.submit(open_and_optimise, path).result()
    print(f"{count} keyframes: {path.stat().st_size / count / 1e3:.0f} kB on disk, {grown / count / 1e3:.1f} in memory")
    print(f"reopening {opening:.2f} s = {opening / orb:.0f} ORB, of which reading {streaming:.2f} s")
    print(f"optimising {optimising:.1f} s")


def soak(frames: Iterator[Features], count: int, cap: int, folder: Path) -> None:
    with LoopDetector(config={"map": {"max_keyframes": cap}}, map=folder / "soak.db") as detector:
        for part in np.array_split(np.arange(count), 10):
            cpu, wall = np.empty((2, len(part)))
            for row, (index, features) in enumerate(zip(part, frames, strict=False)):
                odometry, start, began = on_circle(index), time.thread_time(), time.perf_counter()
                detector.add(features, odometry=odometry)
                cpu[row], wall[row] = time.thread_time() - start, time.perf_counter() - began
            disk = sum(path.stat().st_size for path in folder.iterdir())
            print(
                f"{part[-1] + 1:>7} CPU mean {cpu.mean() * 1e3:.2f} ms, 99th {np.percentile(cpu, 99) * 1e3:.2f}; "
                f"wall 99th {np.percentile(wall, 99) * 1e3:.2f}; RAM {resident() >> 20} MiB, disk {disk >> 20}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("topic", choices=("latency", "reopen", "soak"))
    parser.add_argument("--keyframes", type=int, help="100,000 to reopen, and 200,000 to soak")
    parser.add_argument("--features", type=int, default=1000)
    parser.add_argument("--cap", type=int, default=2000)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    images = load_grey(arguments.sequences / "kitti00" / "images")[::2]
    frames = distractors(images, arguments.features)
    with tempfile.TemporaryDirectory() as name:
        if arguments.topic == "latency":
            latency(arguments.sequences, Path(name))
        elif arguments.topic == "reopen":
            reopen(frames, arguments.keyframes or 100_000, orb_seconds(images[:50]), Path(name))
        else:
            soak(frames, arguments.keyframes or 200_000, arguments.cap, Path(name))


if __name__ == "__main__":
    main()
