"""The gate on a loop: the uncertainty of the route between its keyframes, and what a run of refused loops means.

Such a run is a twin place, unless the view broke on the route. Then the robot was moved, and a new segment starts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.graph.checks import LoopConstraint, Verdict
from loopclosure.graph.routes import Route, RouteMap, Shortcut, Waypoint
from loopclosure.graph.uncertainty import chi_squared, isotropic, twist_between
from loopclosure.results import Check, Reason

_CHI_SQUARED, _HEIGHT_SIGMAS = 27.9, 4.5  # Six degrees of freedom at 99.99%.
# A mount or a time stamp that is slightly off moves both ends of a route, however short it is.
_SLACK_SCENE_SHARE, _SLACK_RADIANS = 0.015, math.radians(0.7)
_UNLINEAR_SHARE = 0.25  # Of the product of the errors in heading and position, which a covariance leaves out.
_RADIUS_SHARE = 0.2
_RUN = 3  # Keyframes.
_REMEMBERED = 32
_SHORTCUT_SCENES = 3.0  # A loop is kept for routes if the route was longer than so many of the scene's distances.
_TWIN_SCENES = 3.0
_TWIN_MARGIN = 4.0  # In chi-squared: how much worse the odometry must fit the twin.


class Twin(NamedTuple):
    """A place that has a double. Both vectors are in its segment's odometry frame."""

    segment: int
    position: np.ndarray
    offset: np.ndarray
    radius: float

    def covers(self, node: Waypoint, share: float = 1.0) -> bool:
        odometry = node.odometry
        return odometry.segment == self.segment and math.dist(odometry.pose[:3, 3], self.position) < share * self.radius


class RouteGate(NamedTuple):
    """Immutable. `view_breaks` are the keys at which the robot may have been moved, and `moved_at` one where it was."""

    routes: RouteMap = RouteMap()
    view_breaks: tuple[int, ...] = ()
    twins: tuple[Twin, ...] = ()
    accepted: tuple[tuple[int, int], ...] = ()
    refused: tuple[tuple[int, int], ...] = ()
    moved_at: int | None = None

    def judge(
        self, loop: LoopConstraint, match: Waypoint, query: Waypoint, route: Route | None, up: np.ndarray | None
    ) -> Verdict:
        """`up` is that of the query's odometry."""
        if route is None:
            twins = any(twin.covers(match) for twin in self.twins)
            unresolved = Check("routes that tell twin places apart", 0, 1)
            return Verdict(Reason.AMBIGUOUS, (unresolved,)) if twins else Verdict(Reason.ACCEPTED)
        if loop.relative is None:
            return Verdict(Reason.ACCEPTED)
        error = twist_between(route.relative.pose, loop.relative.pose)
        covariance = _covariance(loop, route, math.hypot(*error[3:]))
        squared = chi_squared(error, covariance)
        checks: tuple[Check, ...] = (Check("chi-squared to spare", _CHI_SQUARED - squared, 0.0),)
        if up is not None:
            upright = up @ query.odometry.pose[:3, :3]
            allowance = _HEIGHT_SIGMAS * math.sqrt(upright @ covariance[:3, :3] @ upright)
            checks += (Check("metres of height to spare", allowance - abs(upright @ error[:3]), 0.0),)
        if loop.strength < 2 and _is_run(loop, self.refused):  # So loose a loop would pass where its revisit failed.
            checks += (Check("metric pose, after a run of refused loops", -1, 0.0),)
        if not all(check.value >= 0 for check in checks):
            is_direct = match.odometry.segment == query.odometry.segment
            return Verdict(Reason.DRIFT if is_direct else Reason.INCONSISTENT, checks)
        to_query = match.odometry.pose[:3, :3] @ loop.relative.pose[:3, :3]
        if offsets := [twin.offset @ to_query for twin in self.twins if twin.covers(match)]:
            others = error + np.pad([*offsets, *np.negative(offsets)], ((0, 0), (0, 3)))
            lead = float((others.T * np.linalg.solve(covariance, others.T)).sum(axis=0).min()) - squared
            checks += (Check("chi-squared lead over a twin place", lead, _TWIN_MARGIN),)
            if lead < _TWIN_MARGIN:
                return Verdict(Reason.AMBIGUOUS, checks)
        return Verdict(Reason.ACCEPTED, checks)

    def accepting(
        self, loop: LoopConstraint, match: Waypoint, query: Waypoint, route: Route | None, base: RouteMap | None
    ) -> RouteGate:
        """Once a revisit is certain, it shortens later routes. With a `base`, it is the only one added to those."""
        if loop.strength < 2 or loop.scale_drifts or loop.relative is None:
            return self
        gate = self._replace(accepted=(*self.accepted[1 - _REMEMBERED :], loop.keys))
        if not _is_run(loop, gate.accepted):
            return gate
        if route is None or route.length > _SHORTCUT_SCENES * loop.distance:
            routes = (base or self.routes).with_shortcut(Shortcut(match, query, loop.relative))
            gate = gate._replace(routes=routes)
        crossed = self._breaks_on(route)
        return gate._replace(view_breaks=tuple(key for key in self.view_breaks if key not in crossed))

    def refusing(
        self, loop: LoopConstraint, match: Waypoint, query: Waypoint, route: Route | None, is_sure: bool
    ) -> RouteGate:
        """After a loop that contradicts the odometry. `is_sure` says that no view break is still to be found."""
        gate = self._replace(refused=(*self.refused[1 - _REMEMBERED :], loop.keys))
        if route is None or not _is_run(loop, gate.refused):
            return gate
        is_among_twins = any(twin.covers(match) for twin in self.twins)
        if (crossed := self._breaks_on(route)) and not is_among_twins:
            return gate._replace(moved_at=max(crossed))
        if crossed or not is_sure or loop.relative is None:
            return gate
        offset = (loop.relative.pose - route.relative.pose)[:3, 3]
        if (spacing := math.hypot(*offset)) < _SLACK_SCENE_SHARE * loop.distance * _CHI_SQUARED:
            return gate
        radius = min(1.5 * spacing, _TWIN_SCENES * loop.distance)
        for end, turned in ((match, offset), (query, offset @ loop.relative.pose[:3, :3])):
            twin = Twin(end.odometry.segment, end.odometry.pose[:3, 3], end.odometry.pose[:3, :3] @ turned, radius)
            if not any(other.covers(end, 0.5) and _is_alike(other.offset, twin.offset) for other in gate.twins):
                gate = gate._replace(twins=(*gate.twins, twin))
        return gate

    def with_shortcuts(self, shortcuts: tuple[Shortcut, ...], view_breaks: tuple[int, ...]) -> RouteGate:
        gate = self._replace(view_breaks=self.view_breaks + view_breaks)
        for shortcut in shortcuts:
            gate = gate._replace(routes=gate.routes.with_shortcut(shortcut))
        return gate

    def split(self, segment: int, key: int) -> RouteGate:
        view_breaks = tuple(each for each in self.view_breaks if each != self.moved_at)
        return RouteGate(self.routes.split(segment, key), view_breaks, self.twins)

    def _breaks_on(self, route: Route | None) -> list[int]:
        spans = () if route is None else route.spans
        return [key for key in self.view_breaks if any(first <= key <= last for first, last in spans)]


def _covariance(loop: LoopConstraint, route: Route, turn: float) -> np.ndarray:
    """`turn` is the angle between the two. A loop without a pose explains it by an orbit of a rough radius."""
    assert loop.relative is not None
    along, orbit = route.relative.covariance, 0.0 if loop.strength else _RADIUS_SHARE * turn * loop.distance
    unlinear = _UNLINEAR_SHARE * math.sqrt(max(along[:3, :3].trace() * along[3:, 3:].trace(), 0.0))
    return (
        along
        + loop.relative.covariance
        + isotropic(math.hypot(_SLACK_SCENE_SHARE * loop.distance, unlinear, orbit), _SLACK_RADIANS)
    )


def _is_run(loop: LoopConstraint, loops: tuple[tuple[int, int], ...]) -> bool:
    return len({keys[0] for keys in loops if loop.is_same_revisit(keys)}) >= _RUN


def _is_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return min(math.dist(first, second), math.dist(first, -second)) < 0.3 * math.hypot(*first)
