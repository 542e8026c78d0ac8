"""A frame's outcome in the caller's terms: ids instead of keys, and where the frame is in the map."""

from dataclasses import replace

import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.camera.rigid import inverse
from loopclosure.detector.pipeline import Outcome, Query
from loopclosure.graph.anchoring import Placement
from loopclosure.map import KeyframeMap
from loopclosure.poses.closure import Closure
from loopclosure.results import Candidate, Result
from loopclosure.store import Keyframe


def result_of(map: KeyframeMap, query: Query, outcome: Outcome) -> Result:
    keyframe, candidates = query.views[0].keyframe, []
    for match in outcome.matches:
        if (name := map.store.name_of_view(match.match_key)) is not None:
            session, id, stamp_ns = name
            figures = match.proposal.similarity, match.score, len(match.pairs)
            candidates.append(Candidate(id, session, *figures, match.reason, match.checks, stamp_ns, match.probability))
    expired = tuple(other.id for other in outcome.expired if not map.has_lost(other))
    loops = tuple(closure.loop for closure in outcome.closures)
    seconds = query.observation.seconds
    return Result(keyframe.id, outcome.reason, loops, tuple(candidates), expired, seconds, keyframe.stamp_ns)


def own_closures(keyframe: Keyframe, outcome: Outcome) -> list[Closure]:
    """This frame's loops, the surest first."""
    own = (closure for closure in outcome.closures if closure.query.key == keyframe.key)
    return sorted(own, key=lambda closure: -closure.loop.score)


def located_by_loops(result: Result, map: KeyframeMap, keyframe: Keyframe, outcome: Outcome) -> Result:
    """Where this frame's surest loop with a translation puts it, if it has one."""
    for closure in own_closures(keyframe, outcome):
        if closure.placement is not None:
            covariance = closure.geometry.body_covariance if closure.geometry.has_translation else None
            return located(result, map, keyframe, closure.placement, covariance)
    return result


def located(
    result: Result, map: KeyframeMap, keyframe: Keyframe, placement: Placement, covariance: np.ndarray | None = None
) -> Result:
    body = unscaled(placement.pose)[0]
    correction: np.ndarray | None = None
    if keyframe.odometry is not None:
        correction = placement.pose @ inverse(keyframe.odometry.pose)
    pose = body @ map.sessions[keyframe.session].body_T_camera()
    return replace(
        result, pose=pose, body_pose=body, correction=correction, origin=placement.origin, covariance=covariance
    )
