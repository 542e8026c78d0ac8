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
from loopclosure.results import Result
from loopclosure.ros.announcer import Announcer
from loopclosure.ros.client import Client, Offer
from loopclosure.ros.correction import Corrector
from loopclosure.ros.estimator import LiveEstimatorSource
from loopclosure.ros.health import Health
from loopclosure.ros.outputs import Outputs
from loopclosure.ros.path import PathKeeper
from loopclosure.ros.prior import Prior
from loopclosure.ros.source import LiveSource, StoppedError
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.selection import KeyframeSelector
from loopclosure.sources.attachments import NONE
from loopclosure.vocabulary import Vocabulary
from loopclosure.worker import BackgroundDetector

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_REPORT_SECONDS = 1.0
_MOST_LOGGED_REFUSALS = 5
_INITIAL_POSE = Offer("geometry_msgs/PoseWithCovarianceStamped")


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
        self._outputs = Outputs(client, config.ros, (config.source.odometry or config.source.frontend or NONE) != NONE)
        self._corrector = Corrector(self._outputs, None if localize else np.eye(4))
        source = LiveEstimatorSource if config.source.frontend else LiveSource
        self._source = source(client, self._subscriptions, config, self.stop, self._corrector.on_odometry)
        self._announcer = Announcer(self._outputs, self._corrector)
        self._health = Health(self._source, self._subscriptions, self._announcer)
        self._prior = Prior(config.ros)
        if localize:  # At once, since a tool may publish one message and leave.
            client.subscribe(client.resolve("/initialpose"), _INITIAL_POSE, self._prior.on_message)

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
        if self._source.intake:
            self._corrector.send(self._source.intake.newest_ns)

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
        with ExitStack() as stack:
            detector = self._new_detector(camera=source.camera, map=self._map, read_only=self._localize)
            stack.enter_context(detector)
            if not self._localize:
                keeper = PathKeeper(
                    detector, self._announcer, self._corrector, self._outputs, self._config.ros.optimise
                )
                stack.enter_context(keeper.running(self._on_error))
            on_result = partial(self._on_result, session=detector.session)
            worker = BackgroundDetector(detector, self._config.ros.queue, on_result, self._on_error, self._localize)
            self._health.worker = stack.enter_context(worker)
            frames = draw_keyframes(source, detector, on_refusal=self._on_error, is_wanted=self._prior.is_new)
            for position, keyframe in frames:
                if keyframe:
                    if self._prior.is_new():
                        self._start_over(worker)
                    keyframe.hand_to(worker.submit, position, **self._prior.arguments(keyframe))

    def _start_over(self, worker: BackgroundDetector) -> None:
        """A prior says that the place found so far, if any, is wrong."""
        worker.wait()
        worker.detector.flush()
        self._corrector.correction = None
        self._prior.begin()

    def _on_result(self, result: Result, session: int) -> None:
        self._prior.on_result(result)
        self._announcer.on_result(result, session)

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
            if self._health.refused <= _MOST_LOGGED_REFUSALS:
                logger.warning("skipped a keyframe: %s", error)
        else:
            self._failure = self._failure or error
            self.stop.set()
