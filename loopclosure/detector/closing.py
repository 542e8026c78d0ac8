"""From the matches that the sequential test has released to loops: poses, twins and the odometry's verdict."""

from collections.abc import Iterator, Sequence

from loopclosure.graph.checks import Verdict
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses.closure import Closure
from loopclosure.poses.estimator import PoseEstimator
from loopclosure.poses.gate import CONTRADICTIONS, Gate
from loopclosure.results import PoseKind, Reason
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import TELLING_SCORE, TWIN_SHARE


def close_loops(
    map: KeyframeMap,
    poses: PoseEstimator,
    gate: Gate,
    released: Sequence[tuple[CameraView, Match]],
    verified: Sequence[Match] = (),
) -> tuple[Gate, list[Closure], dict[tuple[int, int], Verdict]]:
    """The next gate, the loops, and a verdict for each pair of (query, match) view keys.

    `verified` are all matches of the latest frame. One of them may take the place of a twin that the gate refuses.
    """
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
    loops = [each for each in closures if verdicts[each.link.view_keys].reason is Reason.ACCEPTED]
    for view, match in released:
        verdict = verdicts.get((view.key, match.match_key))
        if verdict and verdict.reason in CONTRADICTIONS and all(each.link.view_keys[0] != view.key for each in loops):
            others = [each for each in verified if (each.query_key, each.match_key) not in verdicts]
            for closure in _rivals(poses, view, match, others):
                after, (closure,), (verdict,) = gate.check([closure])
                if verdict.reason is Reason.ACCEPTED and gate.has_route(closure):
                    gate, verdicts[closure.link.view_keys] = after, verdict
                    loops.append(closure)
                    break
    return gate, loops, verdicts


def _rivals(poses: PoseEstimator, view: CameraView, refused: Match, others: Sequence[Match]) -> Iterator[Closure]:
    """The view's other matches that are about as good, and have a metric pose for the gate to test."""
    least = max(TWIN_SHARE / 2 * refused.agreement.score, TELLING_SCORE)
    for match in others:
        if match.query_key == view.key and not match.is_recent and match.agreement.score >= least:
            closure = poses.closure(view, match)
            if closure is not None and closure.link.kind is PoseKind.METRIC:
                yield closure
