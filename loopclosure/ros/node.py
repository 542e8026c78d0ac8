"""The live node. The calling thread talks to ROS, a second decodes and chooses keyframes, and the worker detects."""

import logging
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from loopclosure.camera import Pinhole
from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError, MissingExtraError
from loopclosure.frontend.keyframes import draw_keyframes
from loopclosure.ros.announcer import Announcer
from loopclosure.ros.client import Client
from loopclosure.ros.health import Health
from loopclosure.ros.outputs import Outputs
from loopclosure.ros.source import LiveSource, StoppedError
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.selection import KeyframeSelector
from loopclosure.sources.attachments import NONE
from loopclosure.vocabulary import Vocabulary
from loopclosure.worker import BackgroundDetector

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_REPORT_SECONDS = 1.0


def run_node(
    config: Config,
    vocabulary: Path | None = None,
    map: Path | None = None,
    localize: bool = False,
    version: int | None = None,
    ros_arguments: Sequence[str] = (),
    **stages: Callable[..., Any],
) -> dict[str, object]:
    """Run until SIGINT or SIGTERM, from the main thread, and return the last diagnostics.

    `stages` are the detector's `extractor` and `matcher`.
    """
    if localize and (map is None or not map.is_file()):
        raise InputError("--localize needs --map with an existing map file")
    with closing(_connect(version, ros_arguments)) as client, ExitStack() as handlers:
        node = Node(client, config, Vocabulary.load(vocabulary) if vocabulary else None, map, localize, stages)
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, lambda *_: node.stop.set()))
        return node.run()


def _connect(version: int | None, arguments: Sequence[str]) -> Client:
    if version != 1 and find_spec("rclpy"):
        from loopclosure.ros.ros2 import Ros2Client

        return Ros2Client(arguments)
    if version != 2 and find_spec("rospy"):
        from loopclosure.ros.ros1 import Ros1Client

        return Ros1Client(arguments)
    library = {1: "rospy", 2: "rclpy", None: "rclpy or rospy"}[version]
    raise MissingExtraError(
        f"the node needs {library}: source your ROS set-up, and use the Python that it was built for"
    )


class Node:
    def __init__(
        self,
        client: Client,
        config: Config,
        vocabulary: Vocabulary | None,
        map: Path | None,
        localize: bool,
        stages: Mapping[str, Any],
    ) -> None:
        self._client, self._config = client, config
        self._new_detector = partial(LoopDetector, vocabulary, config, **stages)
        self._map, self._localize = map, localize
        self.stop = Event()
        self._failure: BaseException | None = None
        self._subscriptions = Subscriptions(client)
        self._source = LiveSource(client, self._subscriptions, config, self.stop)
        self._outputs = Outputs(client, config.ros, config.source.odometry not in (None, NONE))
        self._announcer = Announcer(self._outputs)
        self._health = Health(self._source, self._subscriptions, self._announcer)

    def run(self) -> dict[str, object]:
        with ThreadPoolExecutor(1, "frames") as pool:
            frames = pool.submit(self._process)
            try:
                self._spin_until(frames.done)
            finally:
                self.stop.set()
        frames.result()
        if self._failure:
            raise self._failure
        self._send_correction()
        return self._report()

    def _spin_until(self, is_done: Callable[[], bool]) -> None:
        next_tick = next_report = 0.0
        while not is_done() and self._client.spin_once(_TICK_SECONDS):
            now = time.monotonic()
            if now >= next_tick:
                next_tick = now + _TICK_SECONDS
                if self._source.waiting_for:
                    self._subscriptions.refresh()
                self._send_correction()
            if now >= next_report:
                next_report = now + _REPORT_SECONDS
                self._subscriptions.refresh()
                self._report()

    def _send_correction(self) -> None:
        if (intake := self._source.intake) and intake.odometry:
            self._announcer.send_correction(intake.odometry.fixed_frame, intake.newest_ns)

    def _report(self) -> dict[str, object]:
        problem, values = self._health.check()
        self._announcer.send_markers()
        self._outputs.diagnostics(problem, values)
        return values

    def _process(self) -> None:
        source = self._source
        self._warm_up()
        try:
            source.open()
        except StoppedError:
            return
        logger.info("%s", "; ".join(f"{name}: {text}" for name, text in source.description.items()))
        with (
            self._new_detector(camera=source.camera, map=self._map, read_only=self._localize) as detector,
            BackgroundDetector(
                detector,
                self._config.ros.queue,
                lambda result: self._announcer.on_result(result, detector.session),
                self._on_error,
            ) as worker,
        ):
            self._health.worker = worker
            for position, keyframe in draw_keyframes(source, detector, on_refusal=self._on_error):
                if keyframe:
                    keyframe.hand_to(worker.submit, position)

    def _warm_up(self) -> None:
        """Load the kernels before subscribing, so that the first frames do not wait for them."""
        self._new_detector(camera=Pinhole(1, 1, 0, 0)).close()
        selector = KeyframeSelector(self._config)
        for _ in range(2):
            selector.offer(np.zeros((64, 64), np.uint8))

    def _on_error(self, error: BaseException) -> None:
        """One bad frame is skipped, but a map that cannot be written ends the node."""
        if isinstance(error, InputError):
            self._health.refused += 1
            logger.warning("skipped a keyframe: %s", error)
        else:
            self._failure = self._failure or error
            self.stop.set()
