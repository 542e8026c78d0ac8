"""From what was recognised to loops: the odometry's verdict, and the names that the caller knows."""

import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.detector.closure import Closure, geometry_of, propose
from loopclosure.detector.geometry import Geometry
from loopclosure.detector.memory import Memory, Seen
from loopclosure.detector.recognition import Comparison, Recognition
from loopclosure.graph.anchoring import Placement
from loopclosure.graph.checks import Referee, Verdict
from loopclosure.results import Candidate, Loop, Reason, Result
from loopclosure.store import Link

_HELD_GEOMETRIES = 64


class Hindsight(NamedTuple):
    """What earlier frames leave to later ones: the odometry's referee, and the poses of loops that are held back."""

    referee: Referee
    held: Mapping[Hashable, Geometry] = MappingProxyType({})


class Closing:
    """The decision on one frame's sightings. It changes nothing; `hindsight` is the state to go on with.

    `views` are the frame's own, since the store may not hold them.
    """

    def __init__(self, memory: Memory, config: Config, hindsight: Hindsight, views: Sequence[Seen] = ()) -> None:
        self._memory, self._config, self._views = memory, config, views
        self._referee, self._held = hindsight
        self.closures: list[Closure] = []
        self._verdicts: dict[tuple[int, int], Verdict] = {}
        self._vetoed: list[Closure] = []
        self._seconds = 0.0

    def _seen(self, key: int) -> Seen | None:
        if self._views and key >= self._views[0].keyframe.key:
            return self._views[key - self._views[0].keyframe.key]
        keyframe = self._memory.store.keyframe_of_view(key)
        return None if keyframe is None else self._memory.seen(keyframe, key - keyframe.key)

    def consider(self, sightings: Iterable[Comparison], camera: int = 0) -> None:
        """A sighting without a query key is of this frame's `camera`."""
        start = time.perf_counter()
        proposed = []
        for sighting in sightings:
            query = self._views[camera] if sighting.query_key is None else self._seen(sighting.query_key)
            match = self._seen(sighting.match_key)
            if query is not None and match is not None:  # Either may have been removed while the loop was held.
                geometry = self._held.get(_identity(sighting))
                geometry = geometry or geometry_of(self._memory, self._config, query, match, sighting)
                proposed.append(propose(self._memory, self._config, query, match, sighting, geometry))
        best_known_first = sorted(proposed, key=lambda closure: -closure.claim.strength if closure.claim else 0)
        self._verdicts |= {closure.link.view_keys: self._judge(closure) for closure in best_known_first}
        for closure in proposed:
            accepted = self._verdicts[closure.link.view_keys].reason is Reason.ACCEPTED
            (self.closures if accepted else self._vetoed).append(closure)
        self._seconds += time.perf_counter() - start

    def _anticipate(self, held: Comparison, camera: int) -> None:
        """Held loops are released together, so each one's pose is found in its own keyframe's time."""
        start = time.perf_counter()
        has_camera = self._memory.sessions[self._views[0].keyframe.session].rig is not None
        if has_camera and (match := self._seen(held.match_key)) is not None:
            geometry = geometry_of(self._memory, self._config, self._views[camera], match, held)
            self._held = dict([*self._held.items(), (_identity(held), geometry)][-_HELD_GEOMETRIES:])
        self._seconds += time.perf_counter() - start

    def _judge(self, closure: Closure) -> Verdict:
        query, match = closure.query, closure.match
        if closure.claim is None or query.odometry is None or match.odometry is None:
            return Verdict(Reason.ACCEPTED)
        ours, theirs = (self._memory.sessions[keyframe.session].up for keyframe in (query, match))
        ups = None if ours is None or theirs is None else (np.array(ours), np.array(theirs))
        verdict, self._referee = self._referee.judge(closure.claim, query.odometry, match.odometry, ups)
        return verdict

    @property
    def hindsight(self) -> Hindsight:
        return Hindsight(self._referee, self._held)

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(closure.loop for closure in self.closures)

    @property
    def links(self) -> list[Link]:
        return [closure.link for closure in self.closures]

    def own(self) -> list[Closure]:
        """This frame's loops, the surest first."""
        own = (closure for closure in self.closures if closure.query.key == self._views[0].keyframe.key)
        return sorted(own, key=lambda closure: -closure.loop.score)

    def placement(self) -> Placement | None:
        """Where this frame's surest loop with a translation puts it."""
        return next((closure.placement for closure in self.own() if closure.placement is not None), None)

    def result(self, recognitions: Sequence[Recognition], seconds: dict[str, float]) -> Result:
        """Decide each camera's sightings, and sum up the frame."""
        keyframe, store = self._views[0].keyframe, self._memory.store
        candidates: list[Candidate] = []
        for camera, recognition in enumerate(recognitions):
            self.consider(recognition.sightings, camera)
            if recognition.reason is Reason.HELD and recognition.comparisons:
                self._anticipate(recognition.comparisons[0], camera)
            named = (self._candidate(keyframe.key + camera, each) for each in recognition.comparisons)
            candidates += filter(None, named)
            for stage, spent in recognition.seconds.items():
                seconds[stage] = seconds.get(stage, 0.0) + spent
        seconds["pose"] = self._seconds
        if len(recognitions) > 1:
            candidates.sort(key=lambda candidate: (candidate.reason is not Reason.ACCEPTED, -candidate.score))
        given_up = [store.keyframe_of_view(key) for recognition in recognitions for key in recognition.expired]
        given_up += [closure.query for closure in self._vetoed]
        settled = {keyframe.key, *(closure.query.key for closure in self.closures)}
        expired = {other.id: None for other in given_up if other and other.key not in settled}
        reason = self._reason(recognitions)
        return Result(keyframe.id, reason, self.loops, tuple(candidates), tuple(expired), seconds, keyframe.stamp_ns)

    def _reason(self, recognitions: Sequence[Recognition]) -> Reason:
        if self.own():
            return Reason.ACCEPTED
        for (key, _), verdict in self._verdicts.items():
            if key >= self._views[0].keyframe.key:
                return verdict.reason
        telling = max(
            recognitions,
            key=lambda each: (
                each.reason is Reason.HELD,
                max((comparison.score for comparison in each.comparisons), default=-1.0),
                each.reason is not Reason.FEW_FEATURES,
            ),
        )
        return Reason.NO_CANDIDATE if telling.reason is Reason.ACCEPTED else telling.reason

    def _candidate(self, query_key: int, comparison: Comparison) -> Candidate | None:
        if (match := self._memory.store.name_of_view(comparison.match_key)) is None:
            return None
        session, id, stamp_ns = match
        reason, checks = self._verdicts.get((query_key, comparison.match_key), (comparison.reason, ()))
        figures = comparison.similarity, comparison.score, len(comparison.pairs)
        return Candidate(id, session, *figures, reason, comparison.checks + checks, stamp_ns)


def _identity(sighting: Comparison) -> Hashable:
    return sighting.query_key, sighting.match_key, sighting.pairs.tobytes()
