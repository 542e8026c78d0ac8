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
            figures = match.similarity, match.score, len(match.pairs)
            candidates.append(Candidate(id, session, *figures, match.reason, match.checks, stamp_ns, match.probability))
    settled = {keyframe.key, *(closure.query.key for closure in outcome.closures)}
    given_up = (map.store.keyframe_of_view(key) for key in outcome.expired)
    expired = tuple({other.id: None for other in given_up if other and other.key not in settled})
    loops = tuple(closure.loop for closure in outcome.closures)
    seconds = query.observation.seconds
    return Result(keyframe.id, outcome.reason, loops, tuple(candidates), expired, seconds, keyframe.stamp_ns)


def own_closures(keyframe: Keyframe, outcome: Outcome) -> list[Closure]:
    """This frame's loops, the surest first."""
    own = (closure for closure in outcome.closures if closure.query.key == keyframe.key)
    return sorted(own, key=lambda closure: -closure.loop.score)


def placed_by_loops(keyframe: Keyframe, outcome: Outcome) -> Placement | None:
    """Where this frame's surest loop with a translation puts it."""
    return next((each.placement for each in own_closures(keyframe, outcome) if each.placement is not None), None)


def located(result: Result, map: KeyframeMap, keyframe: Keyframe, placement: Placement | None) -> Result:
    if placement is None:
        return result
    body = unscaled(placement.pose)[0]
    correction: np.ndarray | None = None
    if keyframe.odometry is not None:
        correction = placement.pose @ inverse(keyframe.odometry.pose)
    pose = body @ map.sessions[keyframe.session].body_T_camera()
    return replace(result, pose=pose, body_pose=body, correction=correction, origin=placement.origin)
