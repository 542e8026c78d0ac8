"""Where a user says that the robot is, as a prior for localising."""

import logging
import math
from threading import Lock
from typing import Any

import numpy as np

from loopclosure.camera.pose_algebra import distance_between
from loopclosure.config.ros import RosConfig
from loopclosure.frontend.keyframes import PreparedKeyframe
from loopclosure.results import Result
from loopclosure.sources.messages import frame_of

logger = logging.getLogger(__name__)

_SIGMAS = 3
_METRES_A_SECOND = 1.0  # How fast the robot is taken to leave, if no odometry says.


class Prior:
    """It holds from the next keyframe until the camera is found, and widens by the way that the robot goes."""

    def __init__(self, config: RosConfig) -> None:
        self._config, self._lock = config, Lock()
        self._given: tuple[np.ndarray, float] | None = None
        self._near: np.ndarray | None = None
        self._radius = 0.0
        self._previous: PreparedKeyframe | None = None

    def on_message(self, message: Any) -> None:
        """Takes a `PoseWithCovarianceStamped`, on any thread."""
        point, covariance = message.pose.pose.position, message.pose.covariance
        near, variances = np.array([point.x, point.y, point.z]), np.array(covariance)[[0, 7, 14]]
        if frame_of(message) not in ("", self._config.map_frame):
            logger.warning(
                "ignored an initial pose in '%s'; give it in '%s'", frame_of(message), self._config.map_frame
            )
        elif not np.isfinite([near, variances]).all():
            logger.warning("ignored an initial pose that is not finite")
        else:
            radius = max(self._config.prior_radius, _SIGMAS * math.sqrt(max(*variances, 0)))
            logger.info("looking within %.1f m of (%.1f, %.1f, %.1f)", radius, *near)
            with self._lock:
                self._given = near, radius

    def is_new(self) -> bool:
        return self._given is not None

    def begin(self) -> None:
        """Put the newest prior in force. Results from before it must have been delivered."""
        with self._lock:
            assert self._given
            (self._near, self._radius), self._given, self._previous = self._given, None, None

    def arguments(self, keyframe: PreparedKeyframe) -> dict[str, Any]:
        """Those of `localize`, for each keyframe in turn."""
        if (near := self._near) is None:
            return {}
        previous, self._previous = self._previous, keyframe
        if previous and previous.odometry is not None and keyframe.odometry is not None:
            self._radius += distance_between(previous.odometry, keyframe.odometry)
        elif previous:
            self._radius += _METRES_A_SECOND * max((keyframe.stamp_ns or 0) - (previous.stamp_ns or 0), 0) / 1e9
        return {"near": near, "radius": self._radius}

    def on_result(self, result: Result) -> None:
        if result.loops:
            self._near = None
