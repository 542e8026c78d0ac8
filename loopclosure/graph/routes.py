"""The pose between two keyframes, and its uncertainty, along the shortest way through odometry and loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from loopclosure.graph.odometry import path_between
from loopclosure.graph.uncertainty import UncertainPose
from loopclosure.store import MapStore, Odometry

_PATH_PER_SIGMA = 50.0  # An edge counts as the path over which 2% of drift would be as uncertain.
_KEYS_BETWEEN_STORED_LOOPS = 16
_NEXT_TO_NOTHING = 1e-9  # To SciPy, a length of zero is no edge.


class Waypoint(NamedTuple):
    key: int
    odometry: Odometry


class Shortcut(NamedTuple):
    """The later body in the earlier one's frame: by a loop, or by the images across a break in the odometry."""

    earlier: Waypoint
    later: Waypoint
    relative: UncertainPose
    overrules: bool = False  # Whatever else joins the two.

    @property
    def length(self) -> float:
        return 0.0 if self.overrules else _PATH_PER_SIGMA * math.sqrt(self.relative.covariance[:3, :3].trace())


class Route(NamedTuple):
    """`spans` are the first and last key of each stretch of odometry or shortcut that it takes."""

    relative: UncertainPose
    length: float
    spans: tuple[tuple[int, int], ...]

    def then(self, other: Route) -> Route:
        return Route(self.relative.then(other.relative), self.length + other.length, self.spans + other.spans)


class RouteMap:
    """A few of the graph's loops: enough to keep routes short. It never changes, and remembers its last search.

    Shortcut i has its earlier end at index 2i of the nodes, and its later end at 2i + 1.
    """

    def __init__(self, shortcuts: Iterable[Shortcut] = (), rows: np.ndarray | None = None) -> None:
        self.shortcuts = tuple(shortcuts)
        self._rows = _rows_of(self.shortcuts) if rows is None else rows
        self._search: tuple[tuple[int, ...], np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, store: MapStore) -> RouteMap:
        shortcuts, last = [], -_KEYS_BETWEEN_STORED_LOOPS
        for link in list(store.links()):
            if link.pose is None or link.covariance is None or link.scale != 1:
                continue
            if link.query - last >= _KEYS_BETWEEN_STORED_LOOPS:
                match, query = store.keyframe_of_view(link.match), store.keyframe_of_view(link.query)
                if match and query and match.odometry and query.odometry:
                    ends = Waypoint(match.key, match.odometry), Waypoint(query.key, query.odometry)
                    shortcuts.append(Shortcut(*ends, UncertainPose(link.pose, link.covariance)))
                    last = link.query
        return cls(shortcuts)

    def with_shortcut(self, shortcut: Shortcut) -> RouteMap:
        return RouteMap((*self.shortcuts, shortcut), np.concatenate([self._rows, _rows_of([shortcut])]))

    def split(self, segment: int, key: int) -> RouteMap:
        """With the keyframes of a segment from `key` on as one of their own."""
        return RouteMap(
            each._replace(earlier=moved(each.earlier, segment, key), later=moved(each.later, segment, key))
            for each in self.shortcuts
        )

    def route(self, match: Waypoint, query: Waypoint) -> Route | None:
        """The query in the match's frame. None if nothing joins them."""
        same_segment = match.odometry.segment == query.odometry.segment
        direct = _apart(match, query) if same_segment else math.inf
        sources, targets = self._beside(query), self._beside(match)
        if sources and targets:
            lengths, previous = self._searched(sources)
            length, row, at = min(
                (_apart(query, self._node(source)) + lengths[row, at] + _apart(match, self._node(at)), row, at)
                for row, source in enumerate(sources)
                for at in targets
            )
            if length < direct:
                return self._followed(match, query, at, previous[row])
        return along(match, query) if same_segment else None

    def _followed(self, start: Waypoint, query: Waypoint, at: int, previous: np.ndarray) -> Route:
        legs = []
        while (following := int(previous[at])) >= 0:
            if following == at ^ 1:
                _, later, relative, _ = shortcut = self.shortcuts[at // 2]
                crossing = Route(relative.inverted() if at % 2 else relative, shortcut.length, ((later.key,) * 2,))
                legs += [along(start, self._node(at)), crossing]
                start = self._node(following)
            at = following
        return reduce(Route.then, [*legs, along(start, query)])

    def _node(self, index: int) -> Waypoint:
        shortcut = self.shortcuts[index // 2]
        return shortcut.later if index % 2 else shortcut.earlier

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self._rows["key"], kind="stable")
        return order, self._rows["key"][order]

    def _beside(self, node: Waypoint) -> tuple[int, ...]:
        """The nearest nodes before and after it in its segment."""
        order, keys = self._sorted
        after = int(keys.searchsorted(node.key, "right"))
        nearest = order[max(after - 1, 0) : after + 1].tolist()
        return tuple(at for at in nearest if self._node(at).odometry.segment == node.odometry.segment)

    def _searched(self, sources: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        if self._search is None or self._search[0] != sources:
            from scipy.sparse import csgraph, csr_matrix

            order, rows = self._sorted[0], self._rows
            chain = np.flatnonzero(np.diff(rows["segment"][order]) == 0)
            chain = chain[order[chain] ^ 1 != order[chain + 1]]  # SciPy would sum two edges between the same nodes.
            earlier = np.arange(0, len(rows), 2)
            ends = np.concatenate([order[chain], earlier]), np.concatenate([order[chain + 1], earlier + 1])
            lengths = np.concatenate([np.abs(np.diff(rows["travelled"][order]))[chain], rows["length"][earlier]])
            graph = csr_matrix((lengths + _NEXT_TO_NOTHING, ends), (len(rows),) * 2)
            lengths, previous = csgraph.dijkstra(graph, False, list(sources), return_predecessors=True)
            self._search = sources, lengths, previous
        return self._search[1:]


def moved(node: Waypoint, segment: int, key: int) -> Waypoint:
    """A node as it is after its segment was split at `key`."""
    is_behind = node.odometry.segment == segment and node.key >= key
    return Waypoint(node.key, node.odometry._replace(segment=key)) if is_behind else node


def _rows_of(shortcuts: Sequence[Shortcut]) -> np.ndarray:
    columns: Any = [("key", np.int64), ("segment", np.int64), ("travelled", float), ("length", float)]
    ends = ((end, each.length) for each in shortcuts for end in each[:2])
    return np.array([(key, own.segment, own.travelled, length) for (key, own), length in ends], columns)


def _apart(first: Waypoint, second: Waypoint) -> float:
    return abs(first.odometry.travelled - second.odometry.travelled)


def along(start: Waypoint, end: Waypoint) -> Route:
    """By odometry alone, in either direction."""
    if start.key <= end.key:
        return Route(path_between(start.odometry, end.odometry), _apart(start, end), ((start.key + 1, end.key),))
    backwards = path_between(end.odometry, start.odometry).inverted()
    return Route(backwards, _apart(start, end), ((end.key + 1, start.key),))
