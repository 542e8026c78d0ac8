"""From what was recognised to loops: poses, the odometry's verdict, and the names that the caller knows."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.detector.geometry import Geometry, measure
from loopclosure.detector.memory import Memory, Seen
from loopclosure.detector.recognition import Comparison, Recognition
from loopclosure.graph.anchoring import Placement, placed_by
from loopclosure.graph.checks import Claim, Referee, Verdict, claim_of
from loopclosure.results import Candidate, Loop, Reason, Result
from loopclosure.store import Keyframe, Link, Session


class Closure(NamedTuple):
    """An accepted loop, for the caller and for the map. `placement` is where it puts the query."""

    loop: Loop
    link: Link
    query: Keyframe
    placement: Placement | None
    claim: Claim | None


class Closing:
    """The decision on one frame's sightings. It changes nothing; `referee` is the state to go on with.

    `views` are the frame's own, since the store may not hold them.
    """

    def __init__(self, memory: Memory, config: Config, referee: Referee, views: Sequence[Seen] = ()) -> None:
        self._memory, self._config, self._views = memory, config, views
        self.referee = referee
        self.closures: list[Closure] = []
        self._verdicts: dict[tuple[int, int], Verdict] = {}
        self._vetoed: list[Keyframe] = []
        self._seconds = 0.0

    def _seen(self, key: int) -> Seen | None:
        if self._views and key >= self._views[0].keyframe.key:
            return self._views[key - self._views[0].keyframe.key]
        keyframe = self._memory.store.keyframe_of_view(key)
        return None if keyframe is None else self._memory.seen(keyframe, key - keyframe.key)

    def consider(self, sightings: Iterable[Comparison], camera: int = 0) -> None:
        """A sighting without a query key is of this frame's `camera`."""
        start = time.perf_counter()
        for sighting in sightings:
            query = self._views[camera] if sighting.query_key is None else self._seen(sighting.query_key)
            match = self._seen(sighting.match_key)
            if query is not None and match is not None:  # Either may have been removed while the loop was held.
                self._decide(query, match, sighting)
        self._seconds += time.perf_counter() - start

    def _decide(self, query: Seen, match: Seen, sighting: Comparison) -> None:
        pairs = np.stack([query.shot.original(sighting.pairs[:, 0]), match.shot.original(sighting.pairs[:, 1])], 1)
        ours, theirs = (self._memory.sessions[end.keyframe.session] for end in (query, match))
        monocular, geometry = ours.monocular or theirs.monocular, Geometry()
        if ours.rig is not None and theirs.rig is not None and not sighting.learned:
            settings = self._config.pose.model_copy(update={"monocular": monocular})
            geometry = measure(self._memory, query, match, (ours.rig, theirs.rig), pairs, settings)
        verdict, claim = self._judge(geometry, query.keyframe, match.keyframe, ours, theirs)
        self._verdicts[query.keyframe.key + query.camera, sighting.match_key] = verdict
        if verdict.reason is not Reason.ACCEPTED:
            self._vetoed.append(query.keyframe)
            return
        loop, link = _loop_and_link(query, match, sighting, pairs, geometry)
        placement = placed_by(link, match.keyframe)
        if placement is None and monocular and ours.rig and theirs.rig and query.keyframe.reading is None:
            # A lone image has no scale to compare, but the map's points still say where it is.
            settings = self._config.pose.model_copy(update={"monocular": False})
            located = measure(self._memory, query, match, (ours.rig, theirs.rig), pairs, settings)
            placement = placed_by(_loop_and_link(query, match, sighting, pairs, located)[1], match.keyframe)
        self.closures.append(Closure(loop, link, query.keyframe, placement, claim))

    def _judge(
        self, geometry: Geometry, query: Keyframe, match: Keyframe, ours: Session, theirs: Session
    ) -> tuple[Verdict, Claim | None]:
        settings = self._config.odometry
        if not settings.check or query.reading is None or match.reading is None:
            return Verdict(Reason.ACCEPTED, ()), None
        claim = claim_of(
            geometry.kind,
            geometry.body_pose,
            geometry.body_covariance,
            1.0 if geometry.estimate is None else geometry.estimate.scale,
            geometry.scene_distance,
            ours.monocular or theirs.monocular,
            settings,
        )
        ups = None if ours.up is None or theirs.up is None else (np.array(ours.up), np.array(theirs.up))
        verdict, self.referee = self.referee.judge(claim, query.reading, match.reading, ups)
        return verdict, claim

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
        keyframe, store, candidates = self._views[0].keyframe, self._memory.store, []
        for camera, recognition in enumerate(recognitions):
            self.consider(recognition.sightings, camera)
            candidates += filter(
                None, (self._candidate(keyframe.key + camera, each) for each in recognition.comparisons)
            )
            for stage, spent in recognition.seconds.items():
                seconds[stage] = seconds.get(stage, 0.0) + spent
        seconds["pose"] = self._seconds
        if len(recognitions) > 1:
            candidates.sort(key=lambda candidate: (candidate.reason is not Reason.ACCEPTED, -candidate.score))
        given_up = [store.keyframe_of_view(key) for recognition in recognitions for key in recognition.expired]
        settled = {keyframe.key, *(closure.query.key for closure in self.closures)}
        expired = {other.id: None for other in given_up + self._vetoed if other and other.key not in settled}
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


def _loop_and_link(
    query: Seen, match: Seen, sighting: Comparison, pairs: np.ndarray, geometry: Geometry
) -> tuple[Loop, Link]:
    estimate, confirmed_by = geometry.estimate, "learned" if sighting.learned else "features"
    pairs = pairs if estimate is None else pairs[estimate.inliers]
    loop = Loop(
        query.keyframe.id,
        match.keyframe.id,
        match.keyframe.session,
        sighting.score,
        pairs,
        query.keyframe.stamp_ns,
        match.keyframe.stamp_ns,
        query_points=query.shot.features.points[pairs[:, 0]],
        match_points=match.shot.features.points[pairs[:, 1]],
        query_camera=query.camera,
        match_camera=match.camera,
        confirmed_by=confirmed_by,
    )
    link = Link(query.keyframe.key, match.keyframe.key, sighting.score, len(pairs), confirmed_by, geometry.kind)
    link = link._replace(query_camera=query.camera, match_camera=match.camera)
    if estimate is None:
        return loop, link
    loop = replace(loop, pose_kind=estimate.kind, pose=estimate.pose, information=estimate.information)
    if not geometry.has_translation:
        return loop, link
    pose, covariance = geometry.body_pose, geometry.body_covariance
    information = np.linalg.inv(covariance)
    return (
        replace(loop, scale=estimate.scale, body_pose=pose, body_information=(information + information.T) / 2),
        link._replace(pose=pose, covariance=covariance, scale=estimate.scale, scale_sigma=estimate.scale_sigma),
    )
