"""How far apart the cameras of a loop without a translation may be.

The match's own neighbours show how fast its view changes with distance. The query is about as far away as the first
neighbour that shares fewer features with it. That needs no calibration, and holds in any unit and at any pace.
A change of light costs features too, and so only widens the reach.
"""

from collections.abc import Callable, Sequence
from itertools import takewhile

from loopclosure.camera.pose_algebra import distance_between
from loopclosure.features import Features
from loopclosure.store import Keyframe, Link
from loopclosure.verification.matching import match_views
from loopclosure.verification.view import IndexedFeatures

FeaturesOf = Callable[[int], Features | None]
"""The features of a view's key, or None if it has been removed."""

_MATCHING = 55, 0.75  # Strict, so that unrelated views share next to nothing.
_CHANCE_SHARE = 0.04  # Of the features.
_OFFSETS = [2**power for power in range(9)]  # Keyframes.
_SIDEWAYS = 1.5  # A step to the side keeps more features than a step forwards.


def reach_of(link: Link, keyframes: Sequence[Keyframe], at: int, features_of: FeaturesOf) -> float | None:
    """In the units of the match's odometry. The match is `keyframes[at]`. None if the camera never left its view."""
    query, match = (features_of(key) for key in link.view_keys)
    own = keyframes[at].odometry
    if query is None or match is None or own is None:
        return None
    indexed = IndexedFeatures(match)

    def shared(other: Features) -> int:
        return len(match_views(indexed, IndexedFeatures(other), *_MATCHING))

    least, distances = max(shared(query), _CHANCE_SHARE * len(match)), []
    for direction in (-1, 1):
        farthest = 0.0
        for index in takewhile(range(len(keyframes)).__contains__, (at + direction * offset for offset in _OFFSETS)):
            neighbour = keyframes[index]
            if neighbour.odometry is None or neighbour.odometry.segment != own.segment:
                break
            farthest = max(farthest, distance_between(own.pose, neighbour.odometry.pose))
            other = features_of(neighbour.key + link.match_camera) if link.match_camera < neighbour.cameras else None
            if other is not None and shared(other) < least:
                distances.append(farthest)
                break
    return _SIDEWAYS * max(distances, default=0.0) or None
