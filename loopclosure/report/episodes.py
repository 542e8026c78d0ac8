"""Choosing what is worth showing: revisits, near misses, and revisits that were missed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from loopclosure.report.records import Closure, Keyframe
from loopclosure.results import Reason
from loopclosure.truth.returns import PoseReturns

_BREAK = 5  # Keyframes without a loop that end a revisit.
_JUMP = 20  # Keyframes by which its match may move at once.

Item = TypeVar("Item")


class Gap(NamedTuple):
    """Keyframes that pass an earlier place without a loop, and the earlier keyframe for the middle one."""

    keyframes: list[Keyframe]
    earlier: int
    metres: float


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def revisits_of(closures: Sequence[Closure], keyframes: Mapping[int, Keyframe]) -> list[list[Closure]]:
    """Loops grouped into stretches over which both ends move on steadily."""
    rank = {position: index for index, position in enumerate(keyframes)}
    frames_per_keyframe = (max(rank, default=0) - min(rank, default=0) + 1) / max(len(rank), 1)
    revisits: list[list[Closure]] = []
    ongoing: list[list[Closure]] = []
    for closure in sorted(closures, key=lambda closure: rank[closure.query]):
        ongoing = [loops for loops in ongoing if rank[closure.query] - rank[loops[-1].query] <= _BREAK]
        for loops in ongoing:
            if (
                loops[-1].session == closure.session
                and abs(loops[-1].match - closure.match) <= _JUMP * frames_per_keyframe
            ):
                loops.append(closure)
                break
        else:
            revisits.append([closure])
            ongoing.append(revisits[-1])
    return revisits


def near_misses(keyframes: Sequence[Keyframe], count: int) -> list[Keyframe]:
    """The rejected candidates that scored highest, but no two from the same moment."""
    rejected = [
        (-keyframe.best.score, -keyframe.best.inliers, index)
        for index, keyframe in enumerate(keyframes)
        if keyframe.reason not in (Reason.ACCEPTED, Reason.RECENT) and keyframe.best and keyframe.best.inliers
    ]
    chosen: list[int] = []
    for *_, index in sorted(rejected):
        if len(chosen) < count and all(abs(index - other) > 2 for other in chosen):
            chosen.append(index)
    return [keyframes[index] for index in chosen]


def gaps_of(keyframes: Mapping[int, Keyframe], poses: Mapping[int, np.ndarray]) -> tuple[list[Gap], PoseReturns]:
    """Stretches that return to an earlier place by their poses, away from any loop; the longest first."""
    posed = [keyframes[position] for position in poses]
    stack = np.array(list(poses.values()))
    revisits = PoseReturns(np.arange(len(posed)), stack)
    closed = np.convolve([keyframe.reason == Reason.ACCEPTED for keyframe in posed], np.ones(2 * _BREAK + 1))
    missed = np.flatnonzero((revisits.earlier >= 0) & (closed[_BREAK:-_BREAK] == 0))
    gaps = []
    for stretch in np.split(missed, np.flatnonzero(np.diff(missed) > _BREAK) + 1) if len(missed) else []:
        middle = stretch[len(stretch) // 2]
        earlier = revisits.earlier[middle]
        metres = float(np.linalg.norm(stack[middle, :3, 3] - stack[earlier, :3, 3]))
        gaps.append(Gap([posed[index] for index in stretch], posed[earlier].position, metres))
    return sorted(gaps, key=lambda gap: -len(gap.keyframes)), revisits
