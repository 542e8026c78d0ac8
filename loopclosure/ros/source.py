"""Live topics as a source of frames."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

from loopclosure.camera import Rig, load_calibration
from loopclosure.camera.ros import camera_from_info, rig_from_infos
from loopclosure.config import Config
from loopclosure.errors import CalibrationError, SourceError
from loopclosure.ros.client import Client
from loopclosure.ros.intake import Intake
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.sources import topics
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.odometry import POSE_KINDS
from loopclosure.sources.frame import Packet
from loopclosure.sources.pixels import MILLIMETRES
from loopclosure.sources.source import Source
from loopclosure.sources.tf import CAMERA, CameraOdometry, TransformTree

IMAGE_KINDS = ("Image", "CompressedImage")
_KEYFRAME_KINDS = ("Header", "TimeReference", "PointStamped", "TransformStamped", *POSE_KINDS)
_GRACE_SECONDS = 1.0  # For publishers that start together to be seen together.
_POLL_SECONDS = 0.05


class StoppedError(Exception):
    """The node was told to stop before it had a frame."""


class LiveSource(Source):
    """`open` returns once the first frame and its calibration have come. Frames then follow until `stop` is set."""

    def __init__(self, client: Client, subscriptions: Subscriptions, config: Config, stop: Event) -> None:
        super().__init__(Path(), config.source, colour=config.learned.enabled)
        self._client, self._subscriptions, self._config, self._stop = client, subscriptions, config, stop
        self._infos: dict[str, Any] = {}
        self._first: list[Packet] = []
        self._from_tf = False
        self._fixed_frame: str | None = None
        self.intake: Intake | None = None
        self.waiting_for: str | None = "the kernels to load"

    @property
    def odometry_frame(self) -> str:
        """Empty until it is known."""
        if not (self.intake and self.intake.odometry):
            return ""
        if not self._from_tf:
            return self.intake.odometry_frame
        edge = self.intake.odometry.tree.odometry_edge(self.intake.image_frame, self._fixed_frame)
        return edge[0] if edge else ""

    def open(self) -> None:
        file = self.options.camera if self.options.camera != NONE else None
        has_mount = bool(file) and load_calibration(Path(str(file))).body_T_camera is not None
        topic = self._client.resolve(self.options.topic) if self.options.topic else self._find_camera()
        if self.options.rectified is None:
            self.options = self.options.model_copy(update={"rectified": topics.is_rectified(topic) or None})
        self.description.update(topic=topic, times="header stamps")
        scale = self._depth_scale() if self.options.camera != NONE else MILLIMETRES
        self.intake = intake = Intake(self._config, topic, scale, self._client.now_ns)
        self._subscribe(intake, has_mount)
        self._wait(f"images on {topic}", lambda: intake.received > 0)
        self._wait(f"a readable frame{' that is named as a keyframe' if intake.named else ''}", self._take_first)
        self._calibrate_from_file()
        if self.options.camera is None:
            self._calibrate_from_info()
        for name in ("depth", "right"):
            self._wants(name, None)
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

    def _wait(self, what: str, has_come: Callable[[], object]) -> None:
        self.waiting_for = what
        while not has_come():
            if self._stop.wait(_POLL_SECONDS):
                raise StoppedError

    def _find_camera(self) -> str:
        samples: dict[str, Any] = {}
        sampled: set[str] = set()
        deadline = None

        def has_settled() -> bool:
            nonlocal deadline
            for topic in set(self._subscriptions.offered(IMAGE_KINDS)) - sampled:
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

    def _subscribe(self, intake: Intake, has_mount: bool) -> None:
        want, resolve = self._subscriptions.want, self._client.resolve
        for name in ("depth", "right"):
            if getattr(self.options, name) not in (None, NONE):
                self.description[name] = resolve(getattr(self.options, name))
                want(name, self.description[name], IMAGE_KINDS, intake.companion(name))
        if self.options.odometry not in (None, NONE):
            self._subscribe_odometry(intake, str(self.options.odometry), has_mount)
        if self._config.ros.keyframes:
            self.description["keyframes"] = resolve(self._config.ros.keyframes)
            want("keyframes", self.description["keyframes"], _KEYFRAME_KINDS, intake.on_keyframe)
        if self.options.camera is None:
            for topic in self._info_topics():
                want(f"camera info {topic}", topic, ["CameraInfo"], partial(self._infos.__setitem__, topic))
        want("the camera", self.description["topic"], IMAGE_KINDS, intake.on_image)

    def _subscribe_odometry(self, intake: Intake, name: str, has_mount: bool) -> None:
        origin, _, fixed_frame = name.partition(":")
        self._from_tf, self._fixed_frame = origin.strip("/") == "tf", fixed_frame.lstrip("/") or None
        # With the calibration's own mount, the body's poses pass as they are.
        as_given = self.options.body_frame == CAMERA or (
            has_mount and not self._from_tf and not self.options.body_frame
        )
        options = self.options.model_copy(update={"body_frame": CAMERA}) if as_given else self.options
        if not as_given:
            self.options = self.options.model_copy(update={"body_frame": CAMERA})  # They arrive as the camera's.
        intake.follow(CameraOdometry(TransformTree(options), "", options, self._from_tf, self._fixed_frame))
        self.description["odometry"] = name if self._from_tf else self._client.resolve(name)
        if not self._from_tf:
            self._subscriptions.want("odometry", self.description["odometry"], POSE_KINDS, intake.on_odometry)
        if self._from_tf or not as_given:
            for topic, static in (("/tf", False), ("/tf_static", True)):
                callback = partial(intake.on_tf, static=static)
                self._subscriptions.want(topic, self._client.resolve(topic), ["TFMessage"], callback)

    def _info_topics(self) -> list[str]:
        """The camera's, then the right one's."""
        images = filter(None, (self.description["topic"], self.description.get("right")))
        beside = [f"/{topics.namespace(topic)}/camera_info".replace("//", "/") for topic in images]
        return [self._client.resolve(topic) for topic in chain([self._config.ros.camera_info or beside[0]], beside[1:])]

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

    def _calibrate_from_info(self) -> None:
        names, deadline = self._info_topics(), time.monotonic() + _GRACE_SECONDS
        is_needed = bool(self._config.ros.camera_info or {"depth", "right"} & set(self.description))

        def has_come() -> bool:
            is_absent = not is_needed and names[0] not in self._subscriptions.offers and time.monotonic() > deadline
            return is_absent or all(name in self._infos for name in names)

        self._wait(f"{' and '.join(names)} (or give --camera FILE)", has_come)
        infos, rectified = [self._infos.get(name) for name in names], bool(self.options.rectified)
        try:
            camera = infos[0] and camera_from_info(infos[0], rectified)
            rig = rig_from_infos(infos[0], infos[1], rectified) if len(infos) > 1 else None
        except CalibrationError as error:
            raise CalibrationError(f"{names[0]}: {error}; give --camera FILE, or --camera none") from None
        if camera:
            self._calibrate(rig or Rig([camera]), names[0])
        else:
            self.warn(f"{names[0]} gives no calibration, so loops will have no pose")
