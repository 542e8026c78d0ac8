"""Speed and memory of replaying an H.264 bag. The ratio is of wall-clock times, so it needs two idle cores.

python -m tools.benchmarks.video IMAGE_FOLDER... [--frames 1000]
The bag holds the folders' pictures at 640x480, with a key frame every 30. The long bag shows each picture ten
times, so that it has the same keyframes: a map grows with those, whatever they were read from.
"""

import argparse
import logging
import re
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np

from loopclosure.sources import open_source
from tools.benchmarks import replay
from tools.benchmarks.yardstick import Inputs, Rows, in_fresh_process
from tools.decision.tables import print_row

FRAMES = 1000


def encode(images: Iterable[np.ndarray], size: tuple[int, int] = replay.SIZE) -> list[bytes]:
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height = size
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, 30)
    codec.options = {"preset": "veryfast", "tune": "zerolatency", "g": "30", "b": "4M"}
    frames = (av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "gray") for image in images)
    return [b"".join(map(bytes, codec.encode(frame))) for frame in frames]


def record(folder: Path, packets: list[bytes]) -> Path:
    from tests.sources.bagging import EPOCH, SECOND, messages_for, write_bag

    build, stamps = messages_for("mcap"), range(EPOCH, EPOCH + len(packets) * SECOND, SECOND // 30)
    entries = (("/image", at, build.compressed(at, data, "h264")) for at, data in zip(stamps, packets, strict=False))
    return write_bag(folder, "mcap", entries, chunk_bytes=768 * 1024)


def peak_megabytes(bag: Path, detects: bool) -> float:
    from loopclosure import replay as replaying

    logging.disable(logging.WARNING)
    if detects:
        with tempfile.TemporaryDirectory() as out:
            replaying.replay(bag, out)
    else:
        with open_source(bag) as source:
            deque(source, maxlen=0)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def seconds_for_last_frame(bag: Path) -> float:
    start = time.process_time()
    with open_source(bag) as source:
        next(source.fetch([(source.count or 1) - 1]))
    return time.process_time() - start


def measure(folders: list[Path], frames: int) -> Rows:
    packets = encode(islice(replay.pictures(folders), frames))
    slowed = encode(image for image in islice(replay.pictures(folders), frames) for _ in range(10))
    with tempfile.TemporaryDirectory() as folder:
        short, long = record(Path(folder, "short"), packets), record(Path(folder, "long"), slowed)
        rounds = [(replay.alone(short), replay.replayed(short, 2)) for _ in range(replay.ROUNDS)]
        decoding, detection = (min(alone[part] for alone, _ in rounds) for part in ("decoding", "detection"))
        both = min(replayed["frames"] for _, replayed in rounds)
        yield (
            "H.264: decoding alone; detection alone",
            f"{1e3 * decoding / frames:.2f} ms; {1e3 * detection / frames:.2f} ms",
            "",
        )
        yield "H.264: replay on two cores, against the longer of those", f"{both / max(decoding, detection):.2f}", "1.2"
        for name, detects in (("reading", False), ("replay", True)):
            peaks = [in_fresh_process(peak_megabytes, bag, detects) for bag in (short, long)]
            yield f"H.264: peak memory of {name}; ten times as long", "{:.0f} MB; {:.0f} MB".format(*peaks), "flat"
        yield (
            f"H.264: CPU time to reach the last of {10 * frames:,} frames",
            f"{seconds_for_last_frame(long):.2f} s",
            "",
        )


def rows(inputs: Inputs) -> Rows:
    return measure([inputs.sequences / name / "images" for name in replay.SEQUENCES], FRAMES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=FRAMES)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for row in measure(arguments.folders, arguments.frames):
        print_row(*row)
