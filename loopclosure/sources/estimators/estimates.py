"""Joins an estimator's messages into what it says of each image."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.rigid import inverse
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError
from loopclosure.sources.attachments import NONE
from loopclosure.sources.estimators.lens import fitted_camera, stated_camera
from loopclosure.sources.estimators.topics import EstimatorTopics
from loopclosure.sources.messages import stamp_of
from loopclosure.sources.named import ROUNDING_NS, NamedStamp
from loopclosure.sources.pairing import Nearest, Pairer
from loopclosure.sources.source import Source
from loopclosure.sources.tf import CAMERA, pose_of_message

SAMPLED_CLOUDS = 20
_PATIENCE = 5  # Poses for which one waits for its landmarks.
_CHANNEL = 5  # A point's values: x/z, y/z, u, v and its id.


class Estimates:
    """Takes the messages of `topics` in any order, and gives each pose with its landmarks.

    Estimators refine their mount as they go, but a rig has one: `mount`, the first that was known. Each pose is that of
    the body which, with this mount, puts the camera where the estimator has it.
    """

    def __init__(self, topics: EstimatorTopics, options: SourceConfig) -> None:
        self.topics, self._options = topics, options
        self.mount = self._current_mount = np.eye(4) if options.body_frame == CAMERA else None
        self.info: Any = None
        self.clouds: deque[Any] = deque(maxlen=SAMPLED_CLOUDS)
        self._zoom = 1
        self._waiting_clouds = Nearest(ROUNDING_NS)
        self._pairer = Pairer({"cloud": self._waiting_clouds, "mount": self}, _PATIENCE)

    def rewound(self) -> Estimates:
        """With what has been learnt of the camera, for reading a recording again."""
        fresh = Estimates(self.topics, self._options)
        fresh.fall_back_on(self.mount)
        fresh._zoom = self._zoom
        return fresh

    def fall_back_on(self, mount: np.ndarray | None) -> None:
        """Use this mount, unless one is known."""
        if self.mount is None:
            self.mount = self._current_mount = mount

    @property
    def kinds(self) -> dict[str, str]:
        """The topics that `push` takes, with their types."""
        topics = self.topics
        kinds = {topics.pose: "Odometry", topics.mount: "Odometry", topics.landmarks: "PointCloud"}
        return kinds | ({topics.intrinsics: "CameraInfo"} if topics.intrinsics else {})

    def push(self, topic: str, message: Any) -> None:
        if topic == self.topics.pose:
            self._pairer.push(stamp_of(message), message)
        elif topic == self.topics.landmarks:
            self._waiting_clouds.push(stamp_of(message), message)
            self.clouds.append(message)
        elif topic == self.topics.intrinsics:
            self.info = message
        elif self._options.body_frame != CAMERA and (mount := pose_of_message(message)) is not None:
            self.mount, self._current_mount = mount if self.mount is None else self.mount, mount

    def ready(self, flush: bool = False) -> list[NamedStamp]:
        """Call it after each message; `flush` gives up waiting for landmarks."""
        return [self._named(*paired) for paired in self._pairer.ready(flush)]

    def is_settled(self, stamp_ns: int) -> bool:
        """For the pairer: VINS publishes its first keyframe before its first mount."""
        return self.mount is not None

    def take(self, stamp_ns: int) -> np.ndarray | None:
        return self._current_mount

    def _named(self, stamp_ns: int, message: Any, companions: dict[str, Any]) -> NamedStamp:
        body = pose_of_message(message)
        if body is None or self.mount is None:
            return NamedStamp(stamp_ns)
        camera, cloud = body @ companions["mount"], companions["cloud"]
        odometry = None if self._options.odometry == NONE else camera @ inverse(self.mount)
        return NamedStamp(stamp_ns, odometry, cloud and partial(self._landmarks, cloud, inverse(camera)))

    def _landmarks(self, cloud: Any, camera_T_world: np.ndarray) -> np.ndarray:
        points = np.array([(point.x, point.y, point.z) for point in cloud.points]).reshape(-1, 3)
        pixels = _corners(cloud)[:, 2:]
        with np.errstate(all="ignore"):
            points = points @ camera_T_world[:3, :3].T + camera_T_world[:3, 3]
        # OpenVINS zeroes the pixel of a point that this camera does not see.
        return np.hstack([self._zoom * pixels, points])[pixels.any(axis=1)]

    def stated_rig(self, size: tuple[int, int]) -> Rig | None:
        """From the estimator's intrinsics topic. This also learns the size of the image that its pixels are in."""
        try:
            camera, self._zoom = stated_camera(self.info, size) if self.info else (None, 1)
        except CalibrationError as error:
            raise CalibrationError(f"{self.topics.intrinsics}: {error}; give --camera FILE") from None
        return Rig([camera]) if camera else None

    def fitted_rig(self, size: tuple[int, int]) -> Rig | None:
        """From the latest landmarks."""
        camera = fitted_camera(np.vstack([np.zeros((0, 4)), *map(_corners, list(self.clouds))]), size)
        return Rig([camera]) if camera else None

    def equip(self, source: Source, has_clouds: bool) -> None:
        """Once the source is calibrated: mount its camera, and say what comes with its frames."""
        topics = self.topics
        source.names_keyframes = topics.names_keyframes
        source.description["keyframes"] = topics.pose if topics.names_keyframes else f"chosen among {topics.pose}"
        if self._options.odometry != NONE:
            source.use("odometry", topics.pose)
        if not source.camera:
            if self._options.camera != NONE:
                source.warn("the landmarks are not used: they need a calibration (--camera FILE)")
            return
        source.camera = source.camera.mounted(self.mount)
        if has_clouds:
            source.use("landmarks", topics.landmarks)
        else:
            source.warn(f"there are no landmarks on {topics.landmarks}, so fewer loops will be metric")


def _corners(cloud: Any) -> np.ndarray:
    """x/z, y/z, u, v for each point; NaN if the cloud does not have a channel for each, as some forks' do not."""
    rows = [channel.values for channel in cloud.channels]
    if len(rows) != len(cloud.points) or any(len(row) != _CHANNEL for row in rows):
        return np.full((len(cloud.points), 4), np.nan)
    return np.array(rows, float).reshape(-1, _CHANNEL)[:, :4]
