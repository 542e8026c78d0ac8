"""The pipeline: features, recognition, poses and odometry checks, then one write to the map."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.camera.rigid import inverse
from loopclosure.config import ConfigSource
from loopclosure.detector.arguments import CameraSource, VocabularySource, checked_context, checked_prior
from loopclosure.detector.closing import Closing
from loopclosure.detector.geometry import body_T_camera
from loopclosure.detector.mapping import KeyframeMap
from loopclosure.detector.preparation import Preparer
from loopclosure.detector.recognition import Comparison
from loopclosure.features import Features
from loopclosure.graph.anchoring import Placement
from loopclosure.results import Loop, Place, Result
from loopclosure.store import Observation
from loopclosure.verification.pose.warming import warm_up_poses


class LoopDetector(KeyframeMap):
    """Finds the keyframes that show a place again. Any thread may call any method at any time.

    vocabulary: a `Vocabulary` or a file; by default the map's own, or the shipped one.
    config: a `Config`, a nested mapping, a YAML file or a preset's name.
    camera: a camera model, a `Rig` or a calibration file. Loops have poses only with one.
    map: a file to open or create. Without one, the map is temporary: in memory, and beyond 128 MB on disk.
    read_only: never change the file; only `query` works.
    recording: the name of what is being replayed. Frames that an earlier session holds are then refused.
    """

    def __init__(
        self,
        vocabulary: VocabularySource = None,
        config: ConfigSource = None,
        camera: CameraSource = None,
        map: str | os.PathLike[str] | None = None,
        read_only: bool = False,
        recording: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(vocabulary, config, camera, map, read_only, recording)
        self._preparer = Preparer(self.vocabulary, self.config, self.rig)
        self._flushed: list[Comparison] = []
        self._memory.recogniser.warm_up()
        if self.rig is not None:
            warm_up_poses(self.rig)

    def extract(self, image: np.ndarray, mask: np.ndarray | None = None) -> Features:
        """The features that `add` would find in a grey or BGR image."""
        return self._preparer.extract(image, mask)

    def prepare(
        self,
        frame: Any,
        *,
        depth: Any = None,
        right: Any = None,
        points3d: Any = None,
        mask: Any = None,
        image: np.ndarray | None = None,
    ) -> Observation:
        """All the work on a frame that needs no map, for another thread to do. The result is a `frame` for `add`.

        `image` goes with a frame of ready `Features`, for scene labels and the learned descriptor.
        """
        observation = self._preparer.prepare(frame, depth, right, points3d, mask, image)
        if isinstance(frame, list | tuple):
            frame, mask = frame[0], mask and mask[0]
        image = frame if isinstance(frame, np.ndarray) else image
        return observation if image is None else self._memory.extras.described(observation, image, mask)

    def add(
        self,
        frame: Any,
        id: int | None = None,
        stamp_ns: int | None = None,
        *,
        depth: Any = None,
        right: Any = None,
        points3d: Any = None,
        odometry: Any = None,
        covisible: Collection[int] | None = None,
        mask: Any = None,
        odometry_reset: bool = False,
    ) -> Result:
        """Store a keyframe and return its loops. An error leaves the detector as it was.

        frame: a grey or BGR image or `Features`; or a list of them, one for each camera of the rig.
        id: any int64 that is new in this session; by default one more than the highest so far.
        depth, right, points3d: metres (uint16: millimetres), the second camera's frame, or a point per feature.
        odometry: the body's 4x4 pose. `odometry_reset` says that it does not continue the previous one.
        covisible: ids that the frontend knows to share this view, and that are therefore no loop.
        mask: zero where features are unwanted.
        """
        self._require_open(to_write=True)
        context = checked_context(id, stamp_ns, odometry, odometry_reset, covisible)
        observation = self.prepare(frame, depth=depth, right=right, points3d=points3d, mask=mask)
        descriptions = self._memory.describe(observation)
        with self._lock:
            self._require_open()
            arrival = self._journal.arrival(observation, descriptions, context)
            self._journal.require_new(arrival.keyframe)
            pending = self._memory.observe(arrival.keyframe.key, observation, descriptions, arrival.excluded)
            closing = Closing(self._memory, self.config, self._journal.hindsight, arrival.views)
            result = closing.result(pending.recognitions, observation.seconds)
            placement = self._journal.add(arrival, pending, closing) or closing.placement()
            place = self._memory.extras.place_of(arrival.keyframe.key)
        return self._located(result, placement, place, context.odometry)

    def query(
        self,
        frame: Any,
        id: int | None = None,
        stamp_ns: int | None = None,
        *,
        depth: Any = None,
        right: Any = None,
        points3d: Any = None,
        odometry: Any = None,
        covisible: Collection[int] | None = None,
        mask: Any = None,
        odometry_reset: bool = False,
        near: Any = None,
        radius: float = 10.0,
    ) -> Result:
        """Find a frame in the map, from that frame alone, and change nothing. `result.pose` is where it is.

        The arguments are those of `add`; `id` only labels the result, and may be one that is in use.
        near, radius: look only at keyframes within `radius` of the position `near` in the map.
        """
        context = checked_context(id, stamp_ns, odometry, odometry_reset, covisible)
        prior = None if near is None else checked_prior(near, radius)
        observation = self.prepare(frame, depth=depth, right=right, points3d=points3d, mask=mask)
        descriptions = self._memory.describe(observation)
        with self._lock:
            self._require_open()
            arrival = self._journal.arrival(observation, descriptions, context)
            recognitions = self._memory.recognise(observation, descriptions, arrival.excluded, prior)
            closing = Closing(self._memory, self.config, self._journal.hindsight, arrival.views)
            result = closing.result(recognitions, observation.seconds)
            place = self._memory.extras.locate(next((own.link.match for own in closing.own()), None), observation)
        return self._located(result, closing.placement(), place, context.odometry)

    def _located(
        self, result: Result, placement: Placement | None, place: Place | None, odometry: np.ndarray | None
    ) -> Result:
        if placement is None:
            return result if place is None else replace(result, place=place)
        body = unscaled(placement.pose)[0]
        return replace(
            result,
            place=place,
            pose=body if self.rig is None else body @ body_T_camera(self.rig, 0),
            body_pose=body,
            correction=None if odometry is None else placement.pose @ inverse(odometry),
            origin=placement.origin,
        )

    def flush(self) -> tuple[Loop, ...]:
        """Decide the loops that are still held back, and return those accepted."""
        with self._lock:
            self._require_open()
            closing = Closing(self._memory, self.config, self._journal.hindsight)
            self._flushed += self._memory.flush()  # Kept until stored, so that a failed write loses none.
            closing.consider(self._flushed)
            self._journal.add_loops(closing)
            self._flushed = []
            return closing.loops

    def compare(self, query: Any, match: Any) -> tuple[Comparison, Features, Features]:
        """Verify any two images or `Features`: each stage's value, and the features that its `pairs` index."""
        views = [self._memory.describe(self.prepare(frame))[0].view for frame in (query, match)]
        with self._lock:
            return self._memory.recogniser.compare(*views), views[0].features, views[1].features

    def close(self) -> None:
        """Flush, bring a map file's corrected poses up to date, and release it."""
        with self._lock:
            if not self._closed:
                try:
                    self.flush()
                finally:
                    self._close_map()

    def __enter__(self) -> LoopDetector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
