"""The detector as its callers see it: arguments in, one lock round the stages, results out."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.config import Config, ConfigSource
from loopclosure.detector.arguments import (
    CameraSource,
    Context,
    VocabularySource,
    checked_context,
    checked_ids,
    checked_placement,
    checked_prior,
    checked_rig,
    checked_vocabulary,
    int64,
)
from loopclosure.detector.comparing import compare_views
from loopclosure.detector.pipeline import Outcome, Pipeline, PipelineState, Query
from loopclosure.detector.preparation import Prepared, Preparer
from loopclosure.detector.seams import Extractor, Matcher, checked_matcher
from loopclosure.detector.session import require_new
from loopclosure.detector.summary import located, located_by_loops, own_closures, result_of
from loopclosure.detector.warming import warm_up
from loopclosure.errors import InputError, MapError, interruptible, interruptible_methods
from loopclosure.features import Features
from loopclosure.graph import correction
from loopclosure.graph.anchoring import Anchor, Placement
from loopclosure.map import UNSTORED, CameraView, KeyframeMap
from loopclosure.map.attachments import DESCRIPTOR, SCENE
from loopclosure.places import PlaceTracker, find_place
from loopclosure.results import Diagnosis, Loop, MappedPlace, Place, Result, Trajectory
from loopclosure.retrieval.search import Scope
from loopclosure.store import Keyframe, Session
from loopclosure.verification.match import Match
from loopclosure.verification.pose.warming import warm_up_poses

if TYPE_CHECKING:
    import networkx as nx

KeyframeName = int | tuple[int, int]
"""An id, or (session, id)."""


@interruptible_methods
class LoopDetector:
    """Finds the keyframes that show a place again. Any thread may call any method at any time.

    vocabulary: a `Vocabulary` or a file; by default the map's own, or the shipped one.
    config: a `Config`, a nested mapping, a YAML file or a preset's name.
    camera: a camera model, a `Rig` or a calibration file. Loops have poses only with one.
    map: a file to open or create. Without one, the map is temporary: in memory, and beyond 128 MB on disk.
    read_only: never change the file; only `localize` and `query` work.
    recording: the name of what is being replayed. Frames that an earlier session holds are then refused.
    extractor: your own function from a grey image to `Features`.
    matcher: your own function from two `Features` to (n, 2) index pairs.
    """

    def __init__(
        self,
        vocabulary: VocabularySource = None,
        config: ConfigSource = None,
        camera: CameraSource = None,
        map: str | os.PathLike[str] | None = None,
        read_only: bool = False,
        recording: str | os.PathLike[str] | None = None,
        *,
        extractor: Extractor | None = None,
        matcher: Matcher | None = None,
    ) -> None:
        if not isinstance(recording, str | os.PathLike | None):
            raise InputError(f"recording must be a name, not {type(recording).__name__}")
        self.config, self.rig, self.read_only = Config.load(config), checked_rig(camera), bool(read_only)
        checked = None if matcher is None else checked_matcher(matcher)
        self._map = KeyframeMap(map, self.read_only, checked_vocabulary(vocabulary), self.config)
        self._store, self.vocabulary = self._map.store, self._map.vocabulary
        # A forgotten detector must not keep its file locked.
        self._finalizer = weakref.finalize(self, self._store.close)
        self._optimises_on_close = map is not None and not self.read_only and self.config.map.optimise_on_close
        try:
            self._preparer = Preparer(self.vocabulary, self.config, self.rig, extractor)
            self._preparer.require_network_of(self._store)
            self._pipeline = Pipeline(self._map, self.config, checked)
        except BaseException:
            self._store.close()
            raise
        self.session = max(self._map.sessions, default=-1) + 1
        up = self.config.odometry.up if self.config.odometry.gravity_aligned else None
        name = None if recording is None else os.fspath(recording)
        self._map.sessions[self.session] = Session(name, self.rig, up, self.config.pose.monocular)
        self._digests = None if recording is None or self.read_only else self._store.digests()
        self._lock, self._closed = threading.RLock(), False
        self._mapping = self._localising = self._unlocalised = self._pipeline.start()
        self._past_diagnoses: tuple[Diagnosis, ...] = ()
        self._localised, self._place_tracker = 0, PlaceTracker()
        self._unstored_key = UNSTORED  # Keys rise as stored ones do, since the gate reads them as time.
        self._highest_id: int | None = None
        self._unsettled: tuple[Callable[[], bool], PipelineState, int | None] | None = None
        warm_up(self.vocabulary)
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
        landmarks: Any = None,
        mask: Any = None,
        image: np.ndarray | None = None,
        descriptor: Any = None,
    ) -> Prepared:
        """All the work on a frame that needs no map, for another thread to do. The result is a `frame` for `add`."""
        return self._preparer.prepare(frame, depth, right, points3d, landmarks, mask, image, descriptor)

    def add(
        self,
        frame: Any,
        id: int | None = None,
        stamp_ns: int | None = None,
        *,
        depth: Any = None,
        right: Any = None,
        points3d: Any = None,
        landmarks: Any = None,
        mask: Any = None,
        image: np.ndarray | None = None,
        descriptor: Any = None,
        odometry: Any = None,
        odometry_reset: bool = False,
        odometry_covariance: Any = None,
        covisible: Collection[int] | None = None,
        candidates: Iterable[KeyframeName] | None = None,
    ) -> Result:
        """Store a keyframe and return its loops. After an error, the keyframe is stored whole or not at all.

        frame: a grey or BGR image or `Features`; or a list of them, one for each camera of the rig.
        id: any int64 that is new in this session; by default one more than the highest so far.
        odometry: the body's 4x4 pose. `odometry_reset` says that it does not continue the previous one.
        odometry_covariance: 6x6, of the step since the previous keyframe, in the order of a loop's `information`.
        covisible: ids that the frontend knows to share this view, and that are therefore no loop.
        candidates: ids, or (session, id), to verify beside those that the detector finds itself.
        depth, right, points3d: metres (uint16: millimetres), the second camera's frame, or a point per feature.
        landmarks: rows of u, v, x, y, z: any pixels, and their points in the optical frame.
        mask: zero where features are unwanted.
        image: the picture that goes with a frame of ready `Features`.
        descriptor: your own global descriptor, a vector of one length in a map.
        """
        context = checked_context(id, stamp_ns, (odometry, odometry_reset, odometry_covariance), covisible, candidates)
        self._require_open(to_write=True)
        observation = self._preparer.prepare(frame, depth, right, points3d, landmarks, mask, image, descriptor)
        with self._lock:
            self._require_ready()
            state, query = self._arrival(self._mapping, observation, context, self._map.next_key)
            require_new(self._map, query.keyframe, self._highest_id, self._digests)
            scope = query.scope._replace(latest=list(self._map.latest.values()))
            outcome = self._pipeline.step(state, query._replace(scope=scope))
            result, placement = result_of(self._map, query, outcome), outcome.state.gate.place(query.keyframe)
            self._commit(query, outcome, placement)
            if self._map.places is not None:
                result = replace(result, place=self._map.places.of(query.keyframe.key))
            if placement is None:
                return located_by_loops(result, self._map, query.keyframe, outcome)
            return located(result, self._map, query.keyframe, placement)

    def _commit(self, query: Query, outcome: Outcome, placement: Placement | None) -> None:
        start, (pose, origin) = time.perf_counter(), placement or (None, None)
        keyframe = query.keyframe._replace(redundancy=float(outcome.redundancy), pose=pose, origin=origin)
        highest_id = keyframe.id if self._highest_id is None else max(self._highest_id, keyframe.id)
        views = [view._replace(keyframe=keyframe) for view in query.views]
        self._unsettled = (lambda: self._store.next_key() > keyframe.key), outcome.state, highest_id
        self._map.add(views, query.observation, outcome.records, [closure.link for closure in outcome.closures])
        self._mapping, self._highest_id, self._unsettled = outcome.state, highest_id, None
        self._mapping = self._mapping._replace(gate=self._mapping.gate.settled(self.session))
        query.observation.seconds["store"] = time.perf_counter() - start

    def localize(
        self,
        frame: Any,
        id: int | None = None,
        stamp_ns: int | None = None,
        *,
        odometry: Any = None,
        odometry_reset: bool = False,
        odometry_covariance: Any = None,
        covisible: Collection[int] | None = None,
        candidates: Iterable[KeyframeName] | None = None,
        near: Any = None,
        radius: float = 10.0,
        **content: Any,
    ) -> Result:
        """Find the next frame of a moving camera in the map, and store nothing. `result.pose` is where it is.

        The arguments are those of `query`. As in `add`, earlier frames count, so a loop may come with a later frame.
        By default `id` counts the calls.
        """
        context = checked_context(id, stamp_ns, (odometry, odometry_reset, odometry_covariance), covisible, candidates)
        prior = None if near is None else checked_prior(near, radius)
        observation = self._prepared(frame, content)
        with self._lock, self._store.snapshot():
            self._require_ready()
            context = context if context.id is not None else context._replace(id=self._localised)
            key, self._unstored_key = self._unstored_key, self._unstored_key + len(observation.views)
            state, query = self._arrival(self._localising, observation, context, key)
            outcome, result = self._find(state, query, prior)
            gate = outcome.state.gate
            if (fix := gate.locate(query.keyframe)) is not None:
                result = located(result, self._map, query.keyframe, fix.placement, fix.covariance)
            if self._map.places is not None:
                matches = [own.link.match for own in own_closures(query.keyframe, outcome)]
                scene = observation.attachments.get(SCENE)
                result = replace(
                    result, place=self._place_tracker.follow(self._map.places, self._store, result, matches, scene)
                )
            self._localised += 1
            self._localising = outcome.state._replace(gate=gate.settled(self.session))
            return result

    def query(
        self,
        frame: Any,
        id: int | None = None,
        stamp_ns: int | None = None,
        *,
        odometry: Any = None,
        odometry_reset: bool = False,
        odometry_covariance: Any = None,
        covisible: Collection[int] | None = None,
        candidates: Iterable[KeyframeName] | None = None,
        near: Any = None,
        radius: float = 10.0,
        **content: Any,
    ) -> Result:
        """Find a frame in the map, from that frame alone, and change nothing. `result.pose` is where it is.

        The arguments are those of `add`; `id` only labels the result, and may be one that is in use.
        near, radius: look only at keyframes within `radius` of the position `near` in the map.
        """
        context = checked_context(id, stamp_ns, (odometry, odometry_reset, odometry_covariance), covisible, candidates)
        prior = None if near is None else checked_prior(near, radius)
        observation = self._prepared(frame, content)
        with self._lock, self._store.snapshot():
            self._require_ready()
            no_past = self._pipeline.start()._replace(gate=self._mapping.gate)
            state, query = self._arrival(no_past, observation, context, self._map.next_key)
            outcome, result = self._find(state, query._replace(is_alone=True), prior)
            if self._map.places is None:
                return result
            match_key = next((own.link.match for own in own_closures(query.keyframe, outcome)), None)
            return replace(result, place=self._map.places.locate(match_key, observation.attachments.get(SCENE)))

    def _find(
        self, state: PipelineState, query: Query, prior: tuple[np.ndarray, float] | None
    ) -> tuple[Outcome, Result]:
        scope = query.scope._replace(allowed=None if prior is None else self._map.keys_near(*prior))
        outcome = self._pipeline.step(state, query._replace(scope=scope))
        return outcome, located_by_loops(result_of(self._map, query, outcome), self._map, query.keyframe, outcome)

    def _prepared(self, frame: Any, content: dict[str, Any]) -> Prepared:
        """Needs no lock."""
        self._require_open()
        return self.prepare(frame, **content)

    def _arrival(
        self, state: PipelineState, observation: Prepared, context: Context, key: int
    ) -> tuple[PipelineState, Query]:
        descriptions = observation.descriptions
        if DESCRIPTOR in observation.attachments:
            self._map.retrievers.descriptors.check(observation.attachments[DESCRIPTOR])
        covisible = self._store.view_keys(self.session, context.covisible)
        id = context.id if context.id is not None else 0 if self._highest_id is None else self._highest_id + 1
        content = observation.digest, len(observation.views)
        keyframe = Keyframe(key, self.session, id, context.stamp_ns, *content)
        keyframe = keyframe._replace(covisible=tuple(keys.start for keys in covisible))
        first = CameraView(keyframe, 0, observation.views[0], descriptions[0].indexed)
        gate, keyframe = state.gate.advanced(first, context.odometry)
        pairs = enumerate(zip(observation.views, descriptions, strict=True))
        views = [CameraView(keyframe, camera, view, description.indexed) for camera, (view, description) in pairs]
        names = [name if isinstance(name, tuple) else (self.session, name) for name in context.candidates]
        proposed = [key for session, id in names for keys in self._store.view_keys(session, [id]) for key in keys]
        excluded = [key for keys in covisible for key in keys]
        return state._replace(gate=gate), Query(observation, views, descriptions, Scope((), excluded, None, proposed))

    def flush(self) -> tuple[Loop, ...]:
        """Decide the loops that are still held back, and return those accepted. `localize` then starts afresh."""
        with self._lock:
            self._require_ready()
            mapped, localised = self._pipeline.finish(self._mapping), self._pipeline.finish(self._localising)
            if links := [closure.link for closure in mapped.closures]:
                is_stored = partial(self._map.has_link, links[0])
                self._unsettled = is_stored, mapped.state, self._highest_id
                self._map.add_links(links)
            self._past_diagnoses = self.diagnoses
            self._mapping, self._localising, self._unsettled = mapped.state, self._unlocalised, None
            return tuple(closure.loop for closure in (*mapped.closures, *localised.closures))

    def compare(self, query: Any, match: Any) -> tuple[Match, Features, Features]:
        """Verify any two images or `Features` by their features: each stage's value, and what its `pairs` index."""
        first, second = (self._prepared(frame, {}).descriptions[0].indexed for frame in (query, match))
        return compare_views(self._pipeline, first, second), first.features, second.features

    def __len__(self) -> int:
        """The keyframes of all sessions."""
        with self._lock:
            if not self._closed:
                self._require_ready()
            return self._map.count

    def __bool__(self) -> bool:
        return True

    def remove(self, id: KeyframeName, session: int | None = None) -> None:
        """Forget a keyframe and its loops. The session is the current one, unless it or (session, id) is given."""
        with self._lock:
            self._require_ready(to_write=True)
            self._map.remove(self._keyframe(id, session))

    def features(self, id: KeyframeName, session: int | None = None, camera: int = 0) -> Features:
        """A stored keyframe's features, which a loop's `inliers` index."""
        with self._lock:
            self._require_ready()
            keyframe = self._keyframe(id, session)
            if not 0 <= int64("camera", camera) < keyframe.cameras:
                raise InputError(f"keyframe {id} has {keyframe.cameras} cameras, so none with index {camera}")
            return self._store.view(keyframe.key + int(camera)).features

    def places(self) -> dict[Place, list[tuple[int, int]]]:
        """Each place with its keyframes, as (session, id). Empty without scene labels or names."""
        with self._lock:
            self._require_ready()
            if (places := self._map.places) is None:
                return {}
            names = self._store.names()
            return {place: [names[key] for key in keys if key in names] for place, keys in places.members().items()}

    def find_place(self, name: str) -> MappedPlace | None:
        """The place with this name, or else this scene label, and a pose to drive to. Case matters only if it must."""
        with self._lock:
            self._require_ready()
            return find_place(self._map.places, self._store, name)

    def name_place(self, name: str | None, ids: Iterable[int], session: int | None = None) -> None:
        """Name the place of some keyframes, or with None take their name away. Results then carry it."""
        with self._lock:
            self._require_ready(to_write=True)
            self._map.name([self._keyframe(id, session).key for id in checked_ids("ids", ids)], name)

    def graph(self) -> nx.MultiDiGraph:
        """A snapshot: nodes (session, id), and edges keyed "sequence", "covisible" and "loop"."""
        from loopclosure.graph.network import keyframe_graph

        with self._lock:
            self._require_ready()
            keyframes, links = list(self._store.keyframes()), list(self._store.links())
        return keyframe_graph(keyframes, links, self._map.sessions)

    @property
    def correction(self) -> np.ndarray | None:
        """map_T_odometry, as the latest loop or optimisation left it. With monocular odometry it carries a scale."""
        anchor = self._mapping.gate.anchor
        return None if anchor is None else anchor.correction.copy()

    @property
    def diagnoses(self) -> tuple[Diagnosis, ...]:
        """The faults that the images have shown in the set-up and the odometry. Each is also logged once."""
        found = (*self._past_diagnoses, *self._localising.gate.diagnoses, *self._mapping.gate.diagnoses)
        return tuple({diagnosis.code: diagnosis for diagnosis in found}.values())

    def trajectory(self, session: int | None = None) -> Trajectory:
        """The stored poses of a session, by default the current one."""
        with self._lock:
            self._require_ready()
            return _trajectory(self._store.keyframes_of(self.session if session is None else int64("session", session)))

    def placements(self) -> dict[tuple[int, int], Placement | None]:
        """Every keyframe as (session, id), oldest first, with where it is. Far quicker than `graph` in a large map."""
        with self._lock:
            self._require_ready()
            keyframes = list(self._store.keyframes())
        return {
            (each.session, each.id): None if each.pose is None else Placement(unscaled(each.pose)[0], each.origin or 0)
            for each in keyframes
        }

    def optimise(self) -> Trajectory:
        """Correct and store the poses of all sessions, and return this one's. Other threads may go on adding."""
        from loopclosure.graph.optimisation import optimised

        with self._lock:
            self._require_ready(to_write=True)
            revision = correction.revision(self._store)
            keyframes, links = list(self._store.keyframes()), list(self._store.links())
        try:
            placements = interruptible(optimised)(keyframes, links, self._map.sessions, self._stored_features)
        except KeyboardInterrupt:
            self._optimises_on_close = False  # Closing must not start again what the user has stopped.
            raise
        with self._lock:
            self._require_ready()
            self._follow(correction.store_optimised(self._store, placements, revision))
            return self.trajectory()

    def _stored_features(self, view_key: int) -> Features | None:
        with self._lock:
            self._require_ready()
            return correction.stored_features(self._store, view_key)

    def set_poses(self, poses: Mapping[Any, Any]) -> None:
        """Store body poses from the caller's own optimiser, by id or by (session, id)."""
        if not isinstance(poses, Mapping):
            raise InputError(f"poses must map ids to 4x4 matrices, and not be a {type(poses).__name__}")
        with self._lock:
            self._require_ready(to_write=True)
            placements = {}
            for name, pose in poses.items():
                placements[self._keyframe(name).key] = Placement(checked_placement(pose, f"pose {name}"), 0)
            self._follow(correction.store_given(self._store, placements))

    def _follow(self, anchor: Anchor | None) -> None:
        self._mapping = self._mapping._replace(gate=self._mapping.gate.following(anchor))

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the map, as of one moment, into a new file. With a map file, other threads may go on adding."""
        self._require_open()
        self._store.backup(path, self.vocabulary, self._lock)

    def close(self) -> None:
        """Flush, bring a map file's corrected poses up to date, and release it. May be repeated."""
        if self._store.belongs_to_parent:
            return
        with self._lock:
            try:
                if not self._closed:
                    try:
                        self.flush()
                    finally:
                        if self._optimises_on_close:
                            correction.bring_up_to_date(self._store)
            finally:
                self._closed = True
                self._map.close()
                self._finalizer.detach()

    def __enter__(self) -> LoopDetector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self, to_write: bool = False) -> None:
        if self._closed:
            raise MapError("the detector is closed")
        self._store.require_usable()
        if to_write and self.read_only:
            raise MapError(f"{self._store.name} is open read-only; use localize() or query()")

    def _require_ready(self, to_write: bool = False) -> None:
        """Under the lock. A change that was cut short counts if the store has it, and else never happened."""
        self._require_open(to_write)
        self._map.recover()
        if self._unsettled is not None:
            is_stored, state, highest_id = self._unsettled
            if is_stored():
                self._mapping, self._highest_id = state, highest_id
            self._unsettled = None

    def _keyframe(self, id: KeyframeName, session: int | None = None) -> Keyframe:
        if isinstance(id, tuple) and len(id) == 2 and session is None:
            session, id = id
        session = self.session if session is None else int64("session", session)
        if (keyframe := self._store.keyframe(session, int64("id", id))) is None:
            hint = "; give session= for an earlier session's" if session == self.session > 0 else ""
            raise InputError(f"there is no keyframe with id {id} in session {session}{hint}")
        return keyframe


def _trajectory(keyframes: Iterable[Keyframe]) -> Trajectory:
    ids, stamps, poses, odometry, scales = [], [], [], [], []
    for keyframe in keyframes:
        if keyframe.pose is not None:
            ids.append(keyframe.id)
            stamps.append(keyframe.stamp_ns)
            pose, scale = unscaled(keyframe.pose)
            poses.append(pose)
            scales.append(scale)
            odometry.append(np.full((4, 4), np.nan) if keyframe.odometry is None else keyframe.odometry.pose)
    return Trajectory(ids, stamps, np.reshape(poses, (-1, 4, 4)), np.reshape(odometry, (-1, 4, 4)), np.array(scales))
