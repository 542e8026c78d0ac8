"""Live topics as a source of frames."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from loopclosure.camera import Rig, load_calibration
from loopclosure.config import Config
from loopclosure.errors import SourceError
from loopclosure.ros.client import Client
from loopclosure.ros.intake import Intake, OnMotion
from loopclosure.ros.odometry import LiveOdometry
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.sources import topics
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.odometry import POSE_KINDS
from loopclosure.sources.camera_info import InfoTopic, rig_from_topics
from loopclosure.sources.estimators.estimates import SAMPLED_CLOUDS, Estimates
from loopclosure.sources.estimators.topics import EstimatorTopics, find_estimator, wanted_topic
from loopclosure.sources.frame import Packet
from loopclosure.sources.source import Source
from loopclosure.sources.tf import CAMERA

IMAGE_KINDS = ("Image", "CompressedImage")
_KEYFRAME_KINDS = ("Header", "TimeReference", "PointStamped", "TransformStamped", *POSE_KINDS)
_GRACE_SECONDS = 1.0  # For publishers that start together to be seen together.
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
        self.names_keyframes = bool(config.ros.keyframes)
        self.intake: Intake | None = None
        self.waiting_for: str | None = "the kernels to load"

    def open(self) -> None:
        file = self.options.camera if self.options.camera != NONE else None
        mount = load_calibration(Path(file)).body_T_camera if file else None
        topic = self._client.resolve(self.options.topic) if self.options.topic else self._find_camera()
        if self.options.rectified is None:
            self.options = self.options.model_copy(update={"rectified": topics.is_rectified(topic) or None})
        self._topics["image"] = self.description["topic"] = topic
        self.use("times", "header stamps")
        scale = self._depth_scale()
        self.intake = intake = Intake(self._config, topic, scale, self._client.now_ns, self._on_motion)
        if self.options.frontend:
            self._subscribe_estimator(intake, mount)
        self._subscribe(intake, None if self.options.body_frame == CAMERA else mount)
        self._wait(f"images on {topic}", lambda: intake.received > 0)
        if estimates := intake.estimates:
            self._wait(f"{estimates.topics.mount} (or a mount in --camera FILE)", lambda: estimates.mount is not None)
        self._wait(f"a readable frame{' that is named as a keyframe' if intake.named else ''}", self._take_first)
        self._calibrate_from_file()
        if estimates:
            self._calibrate_with_estimator(intake, estimates)
        elif self.options.camera is None:
            self._calibrate_from_info(intake)
            if not self._infos:
                self.warn(f"nothing publishes {self._info_topics()['image']}, so loops will have no pose")
        for name in ("depth", "right"):
            self._wants(name, None)
        self._finish_opening()
        if estimates:
            estimates.equip(self, has_clouds=estimates.topics.landmarks in self._subscriptions.offers)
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
            for topic in set(self._subscriptions.offered(IMAGE_KINDS)) - sampled:
                if not topics.is_estimator_view(topic):
                    sampled.add(topic)
                    self._subscriptions.want(topic, topic, IMAGE_KINDS, partial(samples.setdefault, topic))
            if deadline is None and cameras():
                deadline = time.monotonic() + _GRACE_SECONDS
            return deadline is not None and time.monotonic() > deadline

        def cameras() -> dict[str, Any]:
            return {topic: sample for topic, sample in dict(samples).items() if not topics.is_depth(topic, sample)}

        self._wait("a camera", has_settled)
        for topic in sampled:
            self._subscriptions.forget(topic)
        return topics.choose_camera(cameras())

    def _subscribe(self, intake: Intake, mount: np.ndarray | None) -> None:
        want, resolve = self._subscriptions.want, self._client.resolve
        for name in ("depth", "right"):
            if getattr(self.options, name) not in (None, NONE):
                self._topics[name] = resolve(getattr(self.options, name))
                self.use(name, self._topics[name])
                want(name, self._topics[name], IMAGE_KINDS, intake.companion(name))
        if self.options.odometry not in (None, NONE) and not intake.estimates:
            self._subscribe_odometry(intake, str(self.options.odometry), mount)
        if intake.odometry or "right" in self.streams:
            for topic, static in (("/tf", False), ("/tf_static", True)):
                want(topic, resolve(topic), ["TFMessage"], partial(intake.on_tf, static=static))
        if self._config.ros.keyframes:
            self.description["keyframes"] = topic = resolve(self._config.ros.keyframes)
            want("keyframes", topic, _KEYFRAME_KINDS, intake.on_keyframe)
        if self.options.camera is None:
            for topic in self._info_topics().values():
                want(f"camera info {topic}", topic, ["CameraInfo"], partial(self._infos.__setitem__, topic))
        want("the camera", self._topics["image"], IMAGE_KINDS, intake.on_image)

    def _subscribe_odometry(self, intake: Intake, name: str, mount: np.ndarray | None) -> None:
        intake.follow(odometry := LiveOdometry(intake.tree, self.options, name, mount))
        if not odometry.from_tf:
            name = self._client.resolve(name)
            self._subscriptions.want("odometry", name, POSE_KINDS, intake.on_odometry)
        self.use("odometry", name)

    def _subscribe_estimator(self, intake: Intake, mount: np.ndarray | None) -> None:
        if self._config.ros.keyframes:
            raise SourceError("--frontend names the keyframes, so it takes no --keyframes")

        def found() -> EstimatorTopics | None:
            return find_estimator(self.options, self._subscriptions.offered(["Odometry"]), self._topics["image"])

        self._wait(wanted_topic(self.options), found)
        if ":" not in str(self.options.frontend):
            self._stop.wait(_GRACE_SECONDS)  # Another robot's estimator may have been seen first.
        estimator = self._wait(wanted_topic(self.options), found)
        intake.estimates = estimates = Estimates(estimator, self.options)
        if estimator.mount not in self._subscriptions.offers:
            estimates.fall_back_on(mount)
        for topic, kind in estimates.kinds.items():
            self._subscriptions.want(topic, topic, [kind], partial(intake.on_estimate, topic))
        if self.options.odometry != NONE:
            topic = self._client.resolve(self.options.odometry) if self.options.odometry else estimator.odometry
            self._subscriptions.want("odometry", topic, POSE_KINDS, intake.on_odometry)

    def _calibrate_with_estimator(self, intake: Intake, estimates: Estimates) -> None:
        """The user's file wins, then the estimator's intrinsics, then `CameraInfo`, and last what its corners imply."""
        estimator, offers = estimates.topics, self._subscriptions.offers
        if estimator.intrinsics and estimator.intrinsics in offers:
            self._wait(estimator.intrinsics, lambda: estimates.info)
        rig = estimates.stated_rig(self.size)
        if self.options.camera is not None:
            return
        if rig and "right" not in self.streams:
            self._calibrate(rig, str(estimator.intrinsics))
            return
        self._calibrate_from_info(intake)
        if not self.camera and estimator.landmarks in offers:
            self._wait(
                f"enough corners on {estimator.landmarks} to calibrate (or give --camera FILE)",
                lambda: len(estimates.clouds) == SAMPLED_CLOUDS or estimates.fitted_rig(self.size),
            )
            if rig := estimates.fitted_rig(self.size):
                self._calibrate(rig, estimator.landmarks)

    def _info_topics(self) -> dict[str, str]:
        """The camera's, and the right one's if there is one."""
        images = {name: topic for name, topic in self._topics.items() if name != "depth"}
        beside = {name: f"/{topics.namespace(topic)}/camera_info".replace("//", "/") for name, topic in images.items()}
        beside["image"] = self._config.ros.camera_info or beside["image"]
        return {name: self._client.resolve(topic) for name, topic in beside.items()}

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
        names, deadline = self._info_topics(), time.monotonic() + _GRACE_SECONDS
        is_needed = bool(self._config.ros.camera_info or {"depth", "right"} & self.streams)

        def has_come() -> bool:
            is_absent = names["image"] not in self._subscriptions.offers and time.monotonic() > deadline
            return (is_absent and not is_needed) or all(topic in self._infos for topic in names.values())

        def rig() -> Rig | None:
            frames = intake.image_frames
            infos = {name: InfoTopic(topic, self._infos[topic], frames.get(name, "")) for name, topic in names.items()}
            return rig_from_topics(infos["image"], infos.get("right"), intake.frames_now, bool(self.options.rectified))

        self._wait(f"{' and '.join(names.values())} (or give --camera FILE)", has_come)
        if names["image"] not in self._infos:
            return
        deadline = time.monotonic() + _GRACE_SECONDS
        self._wait("the baseline in tf", lambda: len(rig() or names) == len(names) or time.monotonic() > deadline)
        self._calibrate_from_topics(rig(), names["image"])
