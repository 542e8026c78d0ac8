"""The stages that every frame passes, whether it is added, localised, queried or merged."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from loopclosure.config import Config
from loopclosure.decision.filter import Decision, LoopFilter
from loopclosure.decision.model import DecisionModel
from loopclosure.decision.reasons import best_first, explained, frame_reason
from loopclosure.decision.revisit import SURE, Revisit
from loopclosure.detector.closing import close_loops
from loopclosure.history import Description, History, Sighting
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.map.attachments import DESCRIPTOR
from loopclosure.poses.closure import Closure
from loopclosure.poses.estimator import PoseEstimator
from loopclosure.poses.gate import Gate
from loopclosure.results import Reason
from loopclosure.retrieval.search import Scope, Search, Trail
from loopclosure.store import Keyframe, Observation
from loopclosure.verification.comparison import PairMatcher
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import Verifier
from loopclosure.verification.view import MIN_FEATURES


class Query(NamedTuple):
    """A frame as the keyframe that it would become. If it `is_alone`, no later frame will bear it out."""

    observation: Observation
    views: Sequence[CameraView]
    descriptions: Sequence[Description]
    scope: Scope = Scope()
    is_alone: bool = False

    @property
    def keyframe(self) -> Keyframe:
        return self.views[0].keyframe


class CameraState(NamedTuple):
    history: History
    trail: Trail = Trail()
    revisits: tuple[Revisit, ...] = ()


class PipelineState(NamedTuple):
    """What the stages carry from one frame to the next. It is immutable, so a failed call has nothing to undo.

    `held` has the views whose matches wait for more evidence, by key.
    """

    poses: PoseEstimator
    gate: Gate
    cameras: Mapping[int, CameraState] = MappingProxyType({})
    held: Mapping[int, CameraView] = MappingProxyType({})


class Outcome(NamedTuple):
    """`matches` are this frame's, best first. `closures` and `expired` may be of keyframes that were held.

    `records` and `redundancy`, from 0 to 1, are what the map keeps if the frame is added.
    """

    state: PipelineState
    closures: Sequence[Closure]
    reason: Reason = Reason.NO_CANDIDATE
    matches: Sequence[Match] = ()
    expired: Sequence[Keyframe] = ()
    records: Sequence[bytes] = ()
    redundancy: float = 1.0


class _Recognition(NamedTuple):
    state: CameraState
    sighting: Sighting
    decision: Decision
    redundancy: float


class Pipeline:
    """It reads the map, and changes nothing."""

    def __init__(self, map: KeyframeMap, config: Config, matcher: PairMatcher | None = None) -> None:
        self._map, self._config, self.matcher = map, config, matcher
        self.filter = LoopFilter(DecisionModel.load(config.recognition.model), config.recognition.strictness)

    def start(self) -> PipelineState:
        return PipelineState(PoseEstimator(self._map, self._config), Gate.start(self._map, self._config.odometry))

    def step(self, state: PipelineState, query: Query) -> Outcome:
        recognised = [self._recognise(state, query, camera) for camera in range(len(query.views))]
        start = time.perf_counter()
        views = {**state.held, **{view.key: view for view in query.views}}
        cameras = {**state.cameras, **{camera: each.state for camera, each in enumerate(recognised)}}
        waiting = (match for each in cameras.values() for revisit in each.revisits for match in revisit.waiting)
        held = {match.query_key: match for match in waiting}
        released = [(views[match.query_key], match) for each in recognised for match in each.decision.released]
        verified = [match for each in recognised for match in each.decision.matches]
        gate, closures, verdicts = close_loops(self._map, state.poses, state.gate, released, verified)
        poses = state.poses
        for view in query.views:
            if view.key in held and held[view.key].support > SURE:
                poses = poses.anticipating(view, held[view.key])
        query.observation.seconds["pose"] = time.perf_counter() - start

        matches = best_first(
            [self._explained(match, each, verdicts) for each in recognised for match in each.decision.matches]
        )
        settled = {
            query.keyframe.key,
            *(closure.query.key for closure in closures),
            *(views[key].keyframe.key for key in held),
        }
        given_up = [*(key for each in recognised for key in each.decision.expired), *(key for key, _ in verdicts)]
        expired = {views[key].keyframe.key: views[key].keyframe for key in given_up}
        return Outcome(
            PipelineState(poses, gate, cameras, {key: views[key] for key in held}),
            closures,
            frame_reason(matches, any(len(view.indexed) >= MIN_FEATURES for view in query.views)),
            matches,
            [keyframe for key, keyframe in expired.items() if key not in settled],
            [each.sighting.record for each in recognised],
            min(each.redundancy for each in recognised),
        )

    def _recognise(self, state: PipelineState, query: Query, camera: int) -> _Recognition:
        map, view, seconds = self._map, query.views[camera], query.observation.seconds
        before = state.cameras.get(camera) or CameraState(map.history())
        descriptor = None if camera else query.observation.attachments.get(DESCRIPTOR)
        start = time.perf_counter()

        history, sighting = before.history.advanced(query.descriptions[camera], descriptor)
        trail, matches, redundancy, retrieved = before.trail, [], float(len(view.indexed) < MIN_FEATURES), start
        if len(view.indexed) >= MIN_FEATURES and map.retrievers.timeline.slot_of:
            search = Search(map.retrievers, sighting.appearance, query.scope, trail)
            redundancy, retrieved = min(search.similarities.max(), 1.0), time.perf_counter()
            verifier = Verifier(view.key, view.indexed, sighting.travelling, map.indexed_features, self.matcher)
            matches = verifier.verify(search, self._config.recognition.places)
            trail = search.trail
        decision = self.filter.step(before.revisits, matches, sighting.appearance.step)
        decision = decision._replace(revisits=()) if query.is_alone else decision

        for stage, spent in (("retrieval", retrieved - start), ("verification", time.perf_counter() - retrieved)):
            seconds[stage] = seconds.get(stage, 0.0) + spent
        return _Recognition(CameraState(history, trail, decision.revisits), sighting, decision, redundancy)

    def _explained(self, match: Match, recognition: _Recognition, verdicts: Mapping) -> Match:
        latest = (waiting[-1] for each in recognition.decision.revisits if (waiting := each.waiting))
        is_held = any(each.agreement is match.agreement for each in latest)
        return explained(
            match,
            self.filter.needed,
            verdicts.get((match.query_key, match.match_key)),
            is_held,
            recognition.sighting.appearance.step,
        )

    def finish(self, state: PipelineState) -> Outcome:
        """Decide what is still held. The revisits go on."""
        released = [match for each in state.cameras.values() for match in self.filter.at_the_end(each.revisits)]
        ends = [(state.held[match.query_key], match) for match in released]
        gate, closures, _ = close_loops(self._map, state.poses, state.gate, ends)
        cameras = {
            camera: each._replace(revisits=tuple(revisit.without(state.held) for revisit in each.revisits))
            for camera, each in state.cameras.items()
        }
        return Outcome(PipelineState(state.poses, gate, cameras), closures)
