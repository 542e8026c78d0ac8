"""What the C++ client and the server add to a keyframe, beside OpenCV's ORB on the same frames.

python -m tools.benchmarks.server SEQUENCE

SEQUENCE holds images/ of 640x480. It needs a C++ compiler and msgpack's headers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.server import INCLUDE_DIR
from tools.benchmarks.yardstick import Inputs, Rows, load_grey, orb_seconds

_BATCH = 10
_SERVER = "import sys; from tools.benchmarks.server import timed_server; timed_server(sys.argv[1])"


def timed_server(file: str) -> None:
    """`loopclosure serve`, which notes its thread's CPU time as it enters and leaves each `add`."""
    from functools import wraps

    from loopclosure import LoopDetector
    from loopclosure.cli import main

    add, times = LoopDetector.add, []

    @wraps(add)
    def timed_add(*arguments: Any, **keywords: Any) -> Any:
        start, on_clock = time.thread_time(), time.perf_counter()
        result = add(*arguments, **keywords)
        times.append((start, time.thread_time(), time.perf_counter() - on_clock))
        return result

    LoopDetector.add = timed_add
    try:
        main(["serve"])
    finally:
        Path(file).write_text(json.dumps(times))


def measure(images: list[np.ndarray]) -> Rows:
    images = images[: len(images) // _BATCH * _BATCH]
    assert {image.shape for image in images} == {(480, 640)}, "the images must be 640x480"
    with tempfile.TemporaryDirectory() as name:
        client, server, frames, times = (Path(name) / part for part in ("client", "server", "frames", "times"))
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run(["c++", "-std=c++17", "-O2", "-pthread", f"-I{INCLUDE_DIR}", source, "-o", client], check=True)
        server.write_text(f"#!/bin/sh\nexec '{sys.executable}' -c '{_SERVER}' '{times}'\n")
        server.chmod(0o755)
        np.array(images).tofile(frames)
        orb, spent = [], []
        with subprocess.Popen([client, server, frames], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            for start in range(0, len(images), _BATCH):
                orb.append(orb_seconds(images[start : start + _BATCH]))
                process.stdin.write(b"\n")
                process.stdin.flush()
                spent.append([float(word) for word in process.stdout.readline().split()])
        entered, left, adds_on_clock = np.array(json.loads(times.read_text())).T
    unit = np.mean(orb)
    submit, whole_client, on_clock = np.sum(spent, axis=0) / len(images) / unit
    in_server = np.mean(entered[1:] - left[:-1]) / unit
    yield "`submit` from C++, 640x480", f"{submit:.3f} ORB", "0.03"
    parts = f"client {whole_client:.3f}, server {in_server:.3f}"
    yield "the round trip adds, in CPU time", f"{whole_client + in_server:.3f} ORB ({parts})", "0.1"
    yield "the round trip adds, on the clock", f"{on_clock - adds_on_clock.mean() / unit:.3f} ORB", "0.1"


def rows(inputs: Inputs) -> Rows:
    return measure(inputs.frames("tum_desk"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequence", type=Path)
    for row in measure(load_grey(parser.parse_args().sequence / "images")):
        print(*row, sep=" | ")
