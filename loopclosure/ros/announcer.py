"""Turns the detector's results into what the node publishes."""

from collections import OrderedDict, deque
from threading import Lock

import numpy as np

from loopclosure.camera.rigid import inverse
from loopclosure.results import PoseKind, Result
from loopclosure.ros.correction import Corrector
from loopclosure.ros.outputs import Outputs

_DRAWN = 1000  # The latest keyframes and loops that the markers show.


class Announcer:
    """`on_result` is for the worker's thread, and `send_markers` for the spinning one.

    `constraints` counts the loops that an optimisation can use.
    """

    def __init__(self, outputs: Outputs, corrector: Corrector) -> None:
        self._outputs, self._corrector = outputs, corrector
        self._lock = Lock()
        self._poses: OrderedDict[int, np.ndarray] = OrderedDict()
        self._loop_ends: deque[np.ndarray] = deque(maxlen=2 * _DRAWN)
        self._drawn = 0
        self.place = ""
        self.keyframes = self.loops = self.constraints = 0
        self.milliseconds = 0.0

    def on_result(self, result: Result, session: int) -> None:
        for loop in result.loops:
            self._outputs.loop(loop, session)
        self.loops += len(result.loops)
        self.constraints += sum(loop.body_pose is not None for loop in result.loops)
        if result.correction is not None:
            self._corrector.correction = result.correction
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
            if result.pose is not None:
                self._poses[result.id] = result.pose
                if len(self._poses) > _DRAWN:
                    self._poses.popitem(last=False)
            for loop in result.loops:
                if loop.pose_kind == PoseKind.METRIC and loop.pose is not None and loop.query_id in self._poses:
                    query = self._poses[loop.query_id]
                    self._loop_ends += [query[:3, 3], (query @ inverse(loop.pose))[:3, 3]]

    def send_markers(self) -> None:
        with self._lock:
            if self._drawn == self.keyframes or not self._poses:
                return
            self._drawn = self.keyframes
            route, ends = np.array(list(self._poses.values()))[:, :3, 3], np.reshape(self._loop_ends, (-1, 3))
        self._outputs.markers(route, ends, self.place)
