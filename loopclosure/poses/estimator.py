"""The pose stage."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from loopclosure.config import Config
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses.closure import Closure, geometry_of, propose
from loopclosure.poses.geometry import Geometry
from loopclosure.verification.alignment import aligned
from loopclosure.verification.match import Match

_HELD_GEOMETRIES = 64


class PoseEstimator(NamedTuple):
    """Immutable. Held matches are released together, so `anticipating` finds each one's pose in its own time."""

    map: KeyframeMap
    config: Config
    held: Mapping[Hashable, tuple[Match, Geometry]] = MappingProxyType({})

    def closure(self, query: CameraView, match: Match) -> Closure | None:
        """None if the stored keyframe was removed while the match was held."""
        if (stored := self.map.view(match.match_key)) is None:
            return None
        known, geometry = self.held.get((query.key, match.match_key)) or self._estimated(query, stored, match)
        match = match._replace(agreement=known.agreement, confirmed_by=known.confirmed_by)
        return propose(self.map, self.config, query, stored, match, geometry)

    def anticipating(self, query: CameraView, match: Match) -> PoseEstimator:
        if self.map.sessions[query.keyframe.session].rig is None or (stored := self.map.view(match.match_key)) is None:
            return self
        entry = (query.key, match.match_key), self._estimated(query, stored, match)
        return self._replace(held=dict([*self.held.items(), entry][-_HELD_GEOMETRIES:]))

    def _estimated(self, query: CameraView, stored: CameraView, match: Match) -> tuple[Match, Geometry]:
        match = aligned(query.indexed, stored.indexed, match)
        return match, geometry_of(self.map, self.config, query, stored, match)
