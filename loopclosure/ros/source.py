"""Live topics as a source of frames."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.formats import read_calibration
from loopclosure.config import Config
from loopclosure.errors import SourceError
from loopclosure.ros.client import Client
from loopclosure.ros.intake import Intake, OnMotion
from loopclosure.ros.odometry import LiveOdometry
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.sources import topics
from loopclosure.sources.attachments import NONE
from loopclosure.sources.camera_info import Sensor, rig_from_topics
from loopclosure.sources.frame import Packet
from loopclosure.sources.message_types import IMAGE, INFO, POSE_KINDS, TF
from loopclosure.sources.pixels import fitted_depth
from loopclosure.sources.source import Source
from loopclosure.sources.tf import CAMERA

_KEYFRAME_KINDS = ("Header", "TimeReference", "PointStamped", "TransformStamped", *POSE_KINDS)
_COMPANIONS = ("depth", "right")
GRACE_SECONDS = 1.0  # For publishers that start together to be seen together.
_POLL_SECONDS = 0.05


class StoppedError(Exception):
    """The node was told to stop before it had a frame."""


class LiveSource(Source):
    """`open` returns once the first frame and its calibration have come. Frames then follow until `stop` is set."""

    def __init__(
        self, client: Client, subscriptions: Subscriptions, config: Config, stop: Event, on_motion: OnMotion
    ) -> None:
        super().__init__(Path(), config.source, colour=config.learned.enabled)
        self._client, self._subscriptions, self._config, self._stop = client, subscriptions, config, stop
        self._on_motion = on_motion
        self._infos: dict[str, Any] = {}
        self._first: list[Packet] = []
        self._topics: dict[str, str] = {}
        self._info_topics: dict[str, str] = {}
        self.names_keyframes = bool(config.ros.keyframes)
        self.intake: Intake | None = None
        self.waiting_for: str | None = "the kernels to load"

    def open(self) -> None:
        if self.options.camera not in (None, NONE):  # A bad file is told at once, not when a camera has come.
            read_calibration(Path(str(self.options.camera)))
        topic = self._client.resolve(self.options.topic) if self.options.topic else self._find_camera()
        if self.options.rectified is None:
            self.options = self.options.model_copy(update={"rectified": topics.is_rectified(topic) or None})
        self._topics["image"] = self.description["topic"] = topic
        self.use("times", "header stamps")
        scale, mount = self._depth_scale(), None
        if chosen := self._chosen_calibration(topic, None):
            mount = chosen[0].rig.body_T_camera
            self._take_time_offset(chosen[0])
        self.intake = intake = Intake(self._config, topic, scale, self._client.now_ns, self._on_motion)
        self._subscribe(intake, None if self.options.body_frame == CAMERA else mount)
        self._wait(f"images on {topic}", lambda: intake.received > 0)
        self._await_first_frame(intake)
        self._calibrate_from_file(topic)
        self._await_calibration(intake)
        for name in _COMPANIONS:
            self._wants(name, None)
        if "depth" in self.streams:
            self._await_registration(intake)
        self._finish_opening()
        self.waiting_for = None

    def packets(self, is_stopped: Callable[[], bool] = bool) -> Iterator[Packet]:
        """There is only one pass, so what `open` skipped stays counted, and no time window applies."""
        return self._packets()

    def _packets(self) -> Iterator[Packet]:
        assert self.intake
        yield from self._first
        while not self._stop.is_set():
            if packet := self.intake.take(_POLL_SECONDS):
                yield packet
        remaining = (self.intake.take(0, flush=True) for _ in range(self._config.ros.queue))
        yield from filter(None, remaining)

    def _wait(self, what: str, has_come: Callable[[], Any]) -> Any:
        self.waiting_for = what
        while not (found := has_come()):
            if self._stop.wait(_POLL_SECONDS):
                raise StoppedError
        return found

    def _find_camera(self) -> str:
        samples: dict[str, Any] = {}
        sampled: set[str] = set()
        deadline = None

        def has_settled() -> bool:
            nonlocal deadline
            for topic in set(self._subscriptions.offered([IMAGE])) - sampled:
                if not topics.is_estimator_view(topic):
                    sampled.add(topic)
                    self._subscriptions.want(
                        topic, topic, [IMAGE], partial(samples.setdefault, topic), is_optional=True
                    )
            if deadline is None and cameras():
                deadline = time.monotonic() + GRACE_SECONDS
            return deadline is not None and time.monotonic() > deadline

        def cameras() -> dict[str, Any]:
            return topics.split_depths(dict(samples))[0]

        self._wait("a camera", has_settled)
        for topic in sampled:
            self._subscriptions.forget(topic)
        return topics.choose_camera(cameras())

    def _subscribe(self, intake: Intake, mount: np.ndarray | None) -> None:
        want, resolve = self._subscriptions.want, self._client.resolve
        if self.options.odometry not in (None, NONE) and not intake.estimates:
            self._subscribe_odometry(intake, str(self.options.odometry), mount)
        named = {name: getattr(self.options, name) for name in _COMPANIONS}
        if intake.odometry or set(named.values()) - {None, NONE}:
            moving = intake.odometry.tf_topic if intake.odometry else "/tf"
            for topic, static in ((moving, False), (f"{moving}_static", True)):
                want(topic, resolve(topic), [TF], partial(intake.on_tf, static=static), is_optional=not intake.odometry)
        if self._config.ros.keyframes:
            self.description["keyframes"] = topic = resolve(self._config.ros.keyframes)
            want("keyframes", topic, _KEYFRAME_KINDS, intake.on_keyframe)
        camera = self._topics["image"]
        self._wait(f"images on {camera}", lambda: camera in self._subscriptions.offers)
        companions = {name: resolve(topic) for name, topic in named.items() if topic not in (None, NONE)}
        for name, topic in (companions or self._companions_within(camera)).items():
            self._topics[name] = (
                f"{topic}/{name}" if self._subscriptions.is_part_of(f"{topic}/{name}", topic) else topic
            )
            self.use(name, self._topics[name])
            want(name, self._topics[name], [IMAGE], intake.companion(name))
        self._info_topics = self._find_info_topics()
        for name, topic in self._info_topics.items():
            if self.options.camera is None or name == "depth":
                want(f"camera info {topic}", topic, [INFO], partial(self._infos.__setitem__, topic))
        want("the camera", camera, [IMAGE], intake.on_image)

    def _companions_within(self, camera: str) -> dict[str, str]:
        """The depth or the right image that comes in the camera's own messages; the first of them shows which."""
        parts = {name: f"{camera}/{name}" for name in _COMPANIONS}
        if self.options.camera == NONE or not self._subscriptions.is_part_of(parts["depth"], camera):
            return {}
        seen: dict[str, Any] = {}
        for name, topic in (parts | {"image": camera}).items():
            self._subscriptions.want(topic, topic, [IMAGE], partial(seen.setdefault, name))
        self._wait(f"images on {camera}", lambda: "image" in seen)
        for topic in (*parts.values(), camera):
            self._subscriptions.forget(topic)
        return {name: topic for name, topic in parts.items() if name in seen and getattr(self.options, name) != NONE}

    def _subscribe_odometry(self, intake: Intake, name: str, mount: np.ndarray | None) -> None:
        intake.follow(odometry := LiveOdometry(intake.tree, self.options, name, mount), self.time_offset_ns)
        if not odometry.from_tf:
            name = self._client.resolve(name)
            self._subscriptions.want("odometry", name, POSE_KINDS, intake.on_odometry)
        self.use("odometry", name)

    def _find_info_topics(self) -> dict[str, str]:
        """Of the camera and its companions: beside each, unless one is published below it."""
        found = {}
        for name, topic in self._topics.items():
            choices = topics.info_names(topic)
            found[name] = next((one for one in choices if one in self._subscriptions.offers), choices[-1])
        found["image"] = self._config.ros.camera_info or found["image"]
        return {name: self._client.resolve(one) for name, one in found.items()}

    def _sensor(self, intake: Intake, name: str) -> Sensor:
        topic = self._info_topics[name]
        return Sensor(self._topics[name], intake.image_frames.get(name, ""), topic, self._infos.get(topic))

    def _await_registration(self, intake: Intake) -> None:
        """The depth's `CameraInfo` and tf may come late, so each depth image asks again until they tell."""

        def register(depth: np.ndarray) -> np.ndarray:
            own, other = self._sensor(intake, "image"), self._sensor(intake, "depth")
            registration = self._find_registration(own, other, intake.frames_now)
            if registration:
                self._register = registration
            return registration(depth) if registration else fitted_depth(depth, self.size)

        def has_come() -> bool:
            own, other = self._sensor(intake, "image"), self._sensor(intake, "depth")
            is_placed = (
                own.frame == other.frame or intake.frames_now().between_cameras(own.frame, other.frame) is not None
            )
            return is_placed and (other.info is not None or other.info_topic not in self._subscriptions.offers)

        deadline = time.monotonic() + GRACE_SECONDS
        self._wait("the depth's calibration", lambda: has_come() or time.monotonic() > deadline)
        self._register = register

    def _await_first_frame(self, intake: Intake) -> None:
        self._wait(f"a readable frame{' that is named as a keyframe' if intake.named else ''}", self._take_first)

    def _await_calibration(self, intake: Intake) -> None:
        if self.options.camera is None:
            self._calibrate_from_info(intake)
            if self._info_topics["image"] not in self._infos:
                self.warn(f"nothing publishes {self._info_topics['image']}, so loops will have no pose")

    def _take_first(self) -> bool:
        assert self.intake
        while not self._first and (packet := self.intake.take(0)):
            try:
                self.decode(packet)
            except SourceError as error:
                self.skip(packet.position, packet.name, error)
            else:
                self._measure([packet])
                self._first.append(packet)
        return bool(self._first)

    def _calibrate_from_info(self, intake: Intake) -> None:
        names = {name: topic for name, topic in self._info_topics.items() if name != "depth"}
        deadline = time.monotonic() + GRACE_SECONDS
        is_needed = bool(self._config.ros.camera_info or {"depth", "right"} & self.streams)

        def has_come() -> bool:
            is_absent = names["image"] not in self._subscriptions.offers and time.monotonic() > deadline
            return (is_absent and not is_needed) or all(topic in self._infos for topic in names.values())

        def rig() -> Rig | None:
            left, right = (self._sensor(intake, name) if name in names else None for name in ("image", "right"))
            assert left
            return rig_from_topics(left, right, intake.frames_now, bool(self.options.rectified), self.warn)

        def has_baseline() -> bool:
            """tf is worth waiting for if it alone can give the baseline, or if it is there to check it."""
            frames = intake.image_frames.get("image", ""), intake.image_frames.get("right", "")
            is_placed = intake.frames_now().between_cameras(*frames) is not None
            return len(rig() or names) == len(names) and (is_placed or not self._subscriptions.offered([TF]))

        self._wait(f"{' and '.join(names.values())} (or give --camera FILE)", has_come)
        if names["image"] not in self._infos:
            return
        deadline = time.monotonic() + GRACE_SECONDS
        self._wait("the baseline in tf", lambda: len(names) == 1 or has_baseline() or time.monotonic() > deadline)
        self._calibrate_from_topics(rig(), names["image"])
