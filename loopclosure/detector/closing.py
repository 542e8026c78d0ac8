"""From the matches that the sequential test has released to loops: poses, twins and the odometry's verdict."""

from collections.abc import Sequence

from loopclosure.graph.checks import Verdict
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses.closure import Closure
from loopclosure.poses.estimator import PoseEstimator
from loopclosure.poses.gate import Gate
from loopclosure.results import Reason
from loopclosure.verification.match import Match


def close_loops(
    map: KeyframeMap, poses: PoseEstimator, gate: Gate, released: Sequence[tuple[CameraView, Match]]
) -> tuple[Gate, list[Closure], dict[tuple[int, int], Verdict]]:
    """The next gate, the loops, and a verdict for each pair of (query, match) view keys."""
    verdicts: dict[tuple[int, int], Verdict] = {}
    closures = []
    for view, match in released:
        if map.has_lost(view.keyframe):
            continue
        options = [closure for each in (match, *match.twins) if (closure := poses.closure(view, each))]
        if len(options) > 1:  # Only odometry can tell twins apart.
            alone = {closure.link.view_keys: gate.check([closure])[2][0] for closure in options}
            options = [closure for closure in options if alone[closure.link.view_keys].reason is Reason.ACCEPTED]
            verdicts |= alone | {closure.link.view_keys: Verdict(Reason.AMBIGUOUS) for closure in options}
        closures += options if len(options) == 1 else []
    gate, closures, judged = gate.check(closures)
    verdicts |= {closure.link.view_keys: verdict for closure, verdict in zip(closures, judged, strict=True)}
    return gate, [each for each in closures if verdicts[each.link.view_keys].reason is Reason.ACCEPTED], verdicts
