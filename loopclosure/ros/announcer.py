"""Turns the detector's results into what the node publishes."""

from collections import OrderedDict, deque
from threading import Lock

import numpy as np

from loopclosure.camera.rigid import inverse
from loopclosure.results import PoseKind, Result
from loopclosure.ros.outputs import Outputs

_DRAWN = 1000  # The latest keyframes and loops that the markers show.


class Announcer:
    """`on_result` is for the worker's thread, and the other methods for the spinning one."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self._lock = Lock()
        self._poses: OrderedDict[int, np.ndarray] = OrderedDict()
        self._loop_ends: deque[np.ndarray] = deque(maxlen=2 * _DRAWN)
        self._correction: np.ndarray | None = None
        self._announced: np.ndarray | None = None
        self._corrected_ns = self._repeats = self._drawn = 0
        self.place = ""
        self.keyframes = self.loops = 0
        self.milliseconds = 0.0

    def on_result(self, result: Result, session: int) -> None:
        for loop in result.loops:
            self._outputs.loop(loop, session)
        self.loops += len(result.loops)
        if result.id is None:  # The loops that were held back until the end.
            return
        if result.pose is not None:
            self._outputs.pose(result.pose, result.stamp_ns or 0)
        if (place := result.place.text if result.place else "") != self.place:
            self.place = place
            self._outputs.place(place)
        with self._lock:
            self.keyframes += 1
            self.milliseconds = 1000 * sum(result.seconds.values())
            if result.correction is not None:
                self._correction = result.correction
            if result.pose is not None:
                self._poses[result.id] = result.pose
                if len(self._poses) > _DRAWN:
                    self._poses.popitem(last=False)
            for loop in result.loops:
                if loop.pose_kind == PoseKind.METRIC and loop.pose is not None and loop.query_id in self._poses:
                    query = self._poses[loop.query_id]
                    self._loop_ends += [query[:3, 3], (query @ inverse(loop.pose))[:3, 3]]

    def send_correction(self, odometry_frame: str, newest_ns: int) -> None:
        """On its own topic when it changes, and on tf also whenever the data has moved on."""
        correction = self._correction
        if correction is None or not odometry_frame:
            return
        has_changed = self._announced is None or not np.allclose(correction, self._announced, 0, 1e-9)
        if has_changed:
            self._announced = correction
            self._outputs.correction(correction, odometry_frame, newest_ns)
        if has_changed or newest_ns != self._corrected_ns:
            self._repeats = self._repeats + 1 if newest_ns == self._corrected_ns else 0  # tf ignores a repeated stamp.
            self._corrected_ns = newest_ns
            self._outputs.tf(correction, odometry_frame, newest_ns + self._repeats)

    def send_markers(self) -> None:
        with self._lock:
            if self._drawn == self.keyframes or not self._poses:
                return
            self._drawn = self.keyframes
            route, ends = np.array(list(self._poses.values()))[:, :3, 3], np.reshape(self._loop_ends, (-1, 3))
        self._outputs.markers(route, ends, self.place)
