"""The stages that every frame passes, whether it is added, localised, queried or merged."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from loopclosure.config import Config
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses.closure import Closure
from loopclosure.poses.estimator import PoseEstimator
from loopclosure.poses.gate import Gate
from loopclosure.recognition import Description, Recognition, Step
from loopclosure.results import Reason
from loopclosure.store import Observation
from loopclosure.verification.match import Match


class Query(NamedTuple):
    """A frame as the keyframe that it would become. The collections hold view keys."""

    observation: Observation
    views: Sequence[CameraView]
    descriptions: Sequence[Description]
    excluded: Collection[int] = ()
    proposed: Collection[int] = ()
    allowed: Collection[int] | None = None


class PipelineState(NamedTuple):
    """What the stages carry from one frame to the next. It is immutable, so a failed call has nothing to undo."""

    poses: PoseEstimator
    gate: Gate

    @classmethod
    def start(cls, map: KeyframeMap, config: Config) -> PipelineState:
        return cls(PoseEstimator(map, config), Gate.start(map, config.odometry))


class Outcome(NamedTuple):
    """`matches` are this frame's, best first. `closures` and `expired` keys may be of frames that were held."""

    state: PipelineState
    reason: Reason
    matches: Sequence[Match]
    closures: Sequence[Closure]
    expired: Sequence[int]
    steps: Sequence[Step] = ()
    learned: Any = None


def run_stages(map: KeyframeMap, state: PipelineState, query: Query, in_sequence: bool) -> Outcome:
    """Changes nothing."""
    recognitions, steps, learned = _recognise(map, query, in_sequence)
    start, first_key = time.perf_counter(), query.views[0].key
    matches: list[Match] = []
    closures: list[Closure] = []
    expired = [key for each in recognitions for key in each.expired]
    vetoes = []
    for view, recognition in zip(query.views, recognitions, strict=True):
        released = [
            (view if each.query_key in (None, view.key) else map.view(each.query_key or 0), each)
            for each in recognition.sightings
        ]
        state, passed, verdicts = close_loops(state, [(own, each) for own, each in released if own is not None])
        closures += passed
        for (query_key, _), verdict in verdicts.items():
            if verdict.reason is not Reason.ACCEPTED:
                expired.append(query_key)
                vetoes += [verdict.reason] * (query_key >= first_key)
        if recognition.reason is Reason.HELD and recognition.comparisons:
            state = state._replace(poses=state.poses.anticipating(view, recognition.comparisons[0]))
        for match in recognition.comparisons:
            reason, checks = verdicts.get((view.key, match.match_key), (match.reason, ()))
            matches.append(replace(match, reason=reason, checks=match.checks + checks))
        for stage, spent in recognition.seconds.items():
            query.observation.seconds[stage] = query.observation.seconds.get(stage, 0.0) + spent
    query.observation.seconds["pose"] = time.perf_counter() - start
    if len(recognitions) > 1:
        matches.sort(key=lambda each: (each.reason is not Reason.ACCEPTED, -each.score))
    is_closed = any(each.query.key == first_key for each in closures)
    reason = Reason.ACCEPTED if is_closed else vetoes[0] if vetoes else _reason(recognitions)
    return Outcome(state, reason, matches, closures, expired, steps, learned)


def close_loops(
    state: PipelineState, accepted: Sequence[tuple[CameraView, Match]]
) -> tuple[PipelineState, list[Closure], dict[tuple[int, int], Any]]:
    closures = [closure for view, match in accepted if (closure := state.poses.closure(view, match))]
    gate, closures, verdicts = state.gate.check(closures)
    judged = list(zip(closures, verdicts, strict=True))
    passed = [closure for closure, verdict in judged if verdict.reason is Reason.ACCEPTED]
    return state._replace(gate=gate), passed, {closure.link.view_keys: verdict for closure, verdict in judged}


def _recognise(map: KeyframeMap, query: Query, in_sequence: bool) -> tuple[list[Recognition], list[Step], Any]:
    tokens = None if map.night is None else query.observation.learned
    if not in_sequence:
        found = [map.recogniser.query(each, query.excluded, query.allowed) for each in query.descriptions]
        if tokens is not None:
            found[0] = map.night.query(tokens, found[0], query.excluded, query.allowed)
        return found, [], None
    steps = [
        map.recogniser.observe(
            view.key, each, view.camera, [*query.excluded, *map.beside.get(view.camera, ())], query.proposed
        )
        for view, each in zip(query.views, query.descriptions, strict=True)
    ]
    found, learned = [step.recognition for step in steps], None
    if tokens is not None:
        learned = map.night.observe(query.views[0].key, tokens, steps[0], query.excluded)
        found[0] = learned.recognition
    return found, steps, learned


def _reason(recognitions: Sequence[Recognition]) -> Reason:
    telling = max(
        recognitions,
        key=lambda each: (
            each.reason is Reason.HELD,
            max((comparison.score for comparison in each.comparisons), default=-1.0),
            each.reason is not Reason.FEW_FEATURES,
        ),
    )
    return Reason.NO_CANDIDATE if telling.reason is Reason.ACCEPTED else telling.reason
