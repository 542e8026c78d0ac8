"""Speed and memory of replaying a large bag. The times are wall-clock, so they need two idle cores.

python -m tools.benchmarks.replay IMAGE_FOLDER... [--frames 3000]
The bag holds the folders' pictures as 640x480 bgr8, mirrored and inverted on later passes so that few places repeat.
"""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np

from loopclosure import KeyframeSelector, LoopDetector
from loopclosure.sources import open_source
from loopclosure.sources.images import list_images, read_image
from tools.benchmarks.yardstick import Inputs, Rows

SIZE = (640, 480)
FRAMES, ROUNDS = 3000, 3
SEQUENCES = ("kitti00", "gardens_day", "tum_desk", "lip6_outdoor")
EVERY_FRAME = {"selection": {"every_frame": True}}


def pictures(folders: list[Path]) -> Iterator[np.ndarray]:
    for lap in count():
        for file in (file for folder in folders for file in list_images(folder)):
            image = cv2.resize(read_image(file), SIZE)
            image = 255 - image if lap & 2 else image
            yield image[:, ::-1] if lap & 1 else image


def record(folder: Path, images: Iterator[np.ndarray], others_per_frame: int, container: str) -> Path:
    from tests.sources.bagging import EPOCH, SECOND, messages_for, write_bag

    build = messages_for(container)
    chatter = build.new("std_msgs/String", "x" * 300)

    def entries() -> Iterator[tuple[str, int, Any]]:
        for position, image in enumerate(images):
            stamp = EPOCH + position * SECOND // 30
            yield "/camera/image_raw", stamp, build.encoded(stamp, image, "bgr8")
            yield from [("/chatter", stamp, chatter)] * others_per_frame

    return write_bag(folder, container, entries(), chunk_bytes=768 * 1024)


def alone(bag: Path) -> dict[str, float]:
    """Seconds that decoding, selection and detection take, each by itself on one thread."""
    cv2.setNumThreads(1)
    seconds = dict.fromkeys(("decoding", "selection", "detection"), 0.0)
    selector = KeyframeSelector()
    for _ in range(2):  # Loads its kernel.
        selector.offer(np.zeros(SIZE, np.uint8))
    with LoopDetector() as detector, open_source(bag) as source:
        frames = iter(source)
        while True:
            start = time.perf_counter()
            batch = [frame.image for frame in islice(frames, 100)]
            seconds["decoding"] += time.perf_counter() - start
            for name, step in (("selection", selector.offer), ("detection", detector.add)):
                start = time.perf_counter()
                for image in batch:
                    step(image)
                seconds[name] += time.perf_counter() - start
            if not batch:
                return seconds


def replayed(bag: Path, cores: int) -> dict[str, float]:
    """From a process of its own, which may use that many cores."""
    command = [sys.executable, "-m", __spec__.name, "--child", str(cores), str(bag)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def on_one_and_two_cores(source: Path) -> list[dict[str, float]]:
    """The quickest of a few runs on each, taken in turn."""
    rounds = [(replayed(source, 1), replayed(source, 2)) for _ in range(ROUNDS)]
    return [min(runs, key=lambda run: run["frames"]) for runs in zip(*rounds, strict=True)]


def child(bag: Path, cores: int) -> None:
    from loopclosure.replay import replay

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    add, adding = LoopDetector.add, []

    def timed_add(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        result = add(*arguments, **keywords)
        adding.append(time.perf_counter() - start)
        return result

    with tempfile.TemporaryDirectory() as out, patch.object(LoopDetector, "add", timed_add):
        start = time.perf_counter()
        summary = replay(bag, out, EVERY_FRAME)
        whole = time.perf_counter() - start
    # getrusage would report the parent's peak, if that was higher.
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    print(json.dumps({"frames": summary.seconds, "whole": whole, "adding": sum(adding), "megabytes": megabytes}))


def rows(inputs: Inputs) -> Rows:
    """What is serial bounds the gain: keyframes are added one after another, between the opening and the report."""
    folders = [inputs.sequences / name / "images" for name in SEQUENCES]
    with tempfile.TemporaryDirectory() as folder:
        one, two = on_one_and_two_cores(record(Path(folder), islice(pictures(folders), FRAMES), 10, "ros1"))
    seconds = f"{one['whole']:.1f} s against {two['whole']:.1f} s"
    yield "whole run of a raw bag, two cores against one", f"{one['whole'] / two['whole']:.2f} ({seconds})", "1.7"
    adding, ends = one["adding"] / one["whole"], 1 - one["frames"] / one["whole"]
    bound = 1 / (ends + max(adding, (1 - ends) / 2))
    yield "its serial shares: adding; opening and report", f"{adding:.0%}; {ends:.0%}, which allow {bound:.2f}", ""


def print_speed_up(source: str, one: dict[str, float], two: dict[str, float]) -> None:
    for name, key in (("frames only", "frames"), ("with opening and the report", "whole")):
        print(f"{source}, {name}: {one[key]:.2f} s on one core, {two[key]:.2f} s on two ({one[key] / two[key]:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=FRAMES)
    parser.add_argument("--container", default="ros1", help="ros1, ros1-lz4, sqlite3, mcap, mcap-storage, ...")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.child:
        return child(arguments.folders[0], arguments.child)
    frames = arguments.frames
    with tempfile.TemporaryDirectory() as folder:
        bag = record(Path(folder), islice(pictures(arguments.folders), frames), 10, arguments.container)
        one, two = on_one_and_two_cores(bag)
        parts = alone(bag)
    with tempfile.TemporaryDirectory() as folder:
        busy = replayed(record(Path(folder), islice(pictures(arguments.folders), frames), 100, arguments.container), 2)
    print(
        f"{frames} frames; alone, ms a frame:", ", ".join(f"{name} {1e3 * s / frames:.2f}" for name, s in parts.items())
    )
    print_speed_up("the bag", one, two)
    longer = max(parts["decoding"], parts["detection"])
    print(f"replay on two cores takes {two['frames'] / longer:.2f} times the longer of decoding and detection")
    print(f"peak memory: {two['megabytes']:.0f} MB; with ten times the other messages, {busy['megabytes']:.0f} MB")
    print_speed_up(str(arguments.folders[0]), *on_one_and_two_cores(arguments.folders[0]))


if __name__ == "__main__":
    main()
