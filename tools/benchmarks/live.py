"""CPU time a frame in the server and in the ROS node, each a process of its own, after it has started."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from loopclosure.server import codec
from loopclosure.server.channel import Channel
from tools.benchmarks import replay as raw
from tools.benchmarks.interfaces import Recording, table_of
from tools.benchmarks.yardstick import Inputs, Rows

_PIXELS_A_SECOND, _LEAST_PERIOD = 25e6, 0.025  # So that the node drops no frame.


def _server(images: list[np.ndarray]) -> float:
    command = [sys.executable, "-m", "loopclosure", "serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        channel, process = Channel(server.stdout, server.stdin), psutil.Process(server.pid)
        channel.receive()
        start = sum(process.cpu_times()[:2])
        for image in images:
            channel.send({"method": "add", "arguments": {"frame": image}})
            assert "result" in codec.decode(channel.receive())
        return sum(process.cpu_times()[:2]) - start


def _seconds(folder: Path, recording: Recording) -> Iterator[tuple[str, float]]:
    from tests.ros.harness import IMAGE, play_bag, values

    images = recording.images
    yield "`serve`", _server(images)
    bag, period = raw.record(folder, iter(images), 0, "mcap-lz4"), max(images[0].size / _PIXELS_A_SECOND, _LEAST_PERIOD)
    for version in (1, 2):
        heard = play_bag(
            version, bag, folder, ["--every-frame", "--camera", "none", "--topic", IMAGE], [IMAGE], period=period
        )
        keyframes = int(values(heard["diagnostics"][-1]["status"][0])["keyframes"])
        assert keyframes == len(images), f"the node took {keyframes} of {len(images)} frames"
        yield f"`node` of raw `bgr8`, ROS {version}", np.diff(heard["cpu_seconds"]).item()


def rows(_: Inputs) -> Rows:
    return table_of(_seconds)
