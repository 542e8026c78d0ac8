"""The detector's side as a map: opening, removing, the graph, corrected poses and closing."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.config import Config, ConfigSource
from loopclosure.detector.arguments import (
    CameraSource,
    VocabularySource,
    checked_ids,
    checked_placement,
    checked_rig,
    int64,
)
from loopclosure.detector.journal import Journal
from loopclosure.detector.memory import Memory
from loopclosure.errors import InputError, MapError
from loopclosure.features import Features
from loopclosure.graph import correction
from loopclosure.graph.anchoring import Placement
from loopclosure.graph.optimisation import optimised
from loopclosure.results import Place, Trajectory
from loopclosure.store import Keyframe

if TYPE_CHECKING:
    import networkx as nx

KeyframeName = int | tuple[int, int]
"""An id, or (session, id)."""


class KeyframeMap:
    """One lock guards the store and the indices. Extraction and optimisation run outside it."""

    def __init__(
        self,
        vocabulary: VocabularySource,
        config: ConfigSource,
        camera: CameraSource,
        map: str | os.PathLike[str] | None,
        read_only: bool,
        recording: str | os.PathLike[str] | None,
    ) -> None:
        if not isinstance(recording, str | os.PathLike | None):
            raise InputError(f"recording must be a name, not {type(recording).__name__}")
        self.config, self.rig, self.read_only = Config.load(config), checked_rig(camera), bool(read_only)
        self._memory = Memory(map, self.read_only, vocabulary, self.config)
        self._store, self.vocabulary = self._memory.store, self._memory.vocabulary
        weakref.finalize(self, self._store.close)  # A forgotten detector must not keep its file locked.
        self._lock = threading.RLock()
        self._closed = False
        self._journal = Journal(
            self._memory, self.config, self.rig, None if recording is None else os.fspath(recording)
        )
        self.session = self._journal.session

    def _require_open(self, to_write: bool = False) -> None:
        if self._closed:
            raise MapError("the detector is closed")
        if to_write and self.read_only:
            raise MapError(f"{self._store.name} is open read-only; use query()")

    def _keyframe(self, id: KeyframeName, session: int | None = None) -> Keyframe:
        self._require_open()
        if isinstance(id, tuple) and len(id) == 2 and session is None:
            session, id = id
        session = self.session if session is None else int64("session", session)
        if (keyframe := self._store.keyframe(session, int64("id", id))) is None:
            hint = "; give session= for an earlier session's" if session == self.session > 0 else ""
            raise InputError(f"there is no keyframe with id {id} in session {session}{hint}")
        return keyframe

    def __len__(self) -> int:
        """The keyframes of all sessions."""
        return self._memory.count

    def __bool__(self) -> bool:
        return True

    def remove(self, id: KeyframeName, session: int | None = None) -> None:
        """Forget a keyframe and its loops. The session is the current one, unless it or (session, id) is given."""
        with self._lock:
            self._require_open(to_write=True)
            keyframe = self._keyframe(id, session)
            with self._store.writing():
                if keyframe.pose is not None and any(
                    link.pose is not None for link in self._store.links_of(keyframe.key)
                ):
                    correction.mark_outdated(self._store)
                records = self._store.remove(keyframe)
            self._memory.forget(keyframe, records)

    def features(self, id: KeyframeName, session: int | None = None, camera: int = 0) -> Features:
        """A stored keyframe's features, which a loop's `inliers` index."""
        with self._lock:
            keyframe = self._keyframe(id, session)
            if not 0 <= int64("camera", camera) < keyframe.cameras:
                raise InputError(f"keyframe {id} has {keyframe.cameras} cameras, so none with index {camera}")
            return self._store.view(keyframe.key + int(camera)).features

    def places(self) -> dict[Place, list[tuple[int, int]]]:
        """Each place with its keyframes, as (session, id). Empty without scene labels or names."""
        with self._lock:
            self._require_open()
            if (places := self._memory.extras.places) is None:
                return {}
            names = self._store.names()
            return {place: [names[key] for key in keys if key in names] for place, keys in places.members().items()}

    def name_place(self, name: str | None, ids: Iterable[int], session: int | None = None) -> None:
        """Name the place of some keyframes, or with None take their name away. Results then carry it."""
        from loopclosure.detector.naming import set_name

        with self._lock:
            self._require_open(to_write=True)
            set_name(self._store, [self._keyframe(id, session).key for id in checked_ids("ids", ids)], name)
            self._memory.extras.restore_places()

    def graph(self) -> nx.MultiDiGraph:
        """A snapshot: nodes (session, id), and edges keyed "sequence", "covisible" and "loop"."""
        from loopclosure.graph.network import keyframe_graph

        with self._lock:
            self._require_open()
            keyframes, links = list(self._store.keyframes()), list(self._store.links())
        return keyframe_graph(keyframes, links)

    @property
    def correction(self) -> np.ndarray | None:
        """map_T_odometry, as the latest loop or optimisation left it. With monocular odometry it carries a scale."""
        anchor = self._journal.anchor
        return None if anchor is None else anchor.correction.copy()

    def trajectory(self, session: int | None = None) -> Trajectory:
        """The stored poses of a session, by default the current one."""
        with self._lock:
            self._require_open()
            return _trajectory(self._store.keyframes_of(self.session if session is None else int64("session", session)))

    def optimise(self) -> Trajectory:
        """Correct and store the poses of all sessions, and return this one's. Other threads may go on adding."""
        with self._lock:
            self._require_open(to_write=True)
            revision = correction.revision(self._store)
            keyframes, links = list(self._store.keyframes()), list(self._store.links())
        placements = optimised(keyframes, links, self._memory.sessions)
        with self._lock:
            self._require_open()
            self._journal.follow(correction.store_optimised(self._store, placements, revision))
            return self.trajectory()

    def set_poses(self, poses: Mapping[Any, Any]) -> None:
        """Store body poses from the caller's own optimiser, by id or by (session, id)."""
        if not isinstance(poses, Mapping):
            raise InputError(f"poses must map ids to 4x4 matrices, and not be a {type(poses).__name__}")
        with self._lock:
            self._require_open(to_write=True)
            placements = {}
            for name, pose in poses.items():
                placements[self._keyframe(name).key] = Placement(checked_placement(pose, f"pose {name}"), 0)
            self._journal.follow(correction.store_given(self._store, placements))

    def _close_map(self) -> None:
        try:
            if self._store.path is not None and not self.read_only and self.config.map.optimise_on_close:
                correction.bring_up_to_date(self._store)
        finally:
            self._closed = True
            self._memory.recogniser.close()
            self._store.close()


def _trajectory(keyframes: Iterable[Keyframe]) -> Trajectory:
    ids, stamps, poses, odometry = [], [], [], []
    for keyframe in keyframes:
        if keyframe.pose is not None:
            ids.append(keyframe.id)
            stamps.append(keyframe.stamp_ns)
            poses.append(unscaled(keyframe.pose)[0])
            odometry.append(np.full((4, 4), np.nan) if keyframe.odometry is None else keyframe.odometry.pose)
    return Trajectory(ids, stamps, np.reshape(poses, (-1, 4, 4)), np.reshape(odometry, (-1, 4, 4)))
