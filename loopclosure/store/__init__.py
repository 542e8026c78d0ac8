"""The map: keyframes, their features and their loops, in SQLite."""

from loopclosure.store.connecting import is_map
from loopclosure.store.items import Bridge, Keyframe, Link, Observation, Odometry, Playback, Ranges, Session, View
from loopclosure.store.writer import MapStore

__all__ = [
    "Bridge",
    "Keyframe",
    "Link",
    "MapStore",
    "Observation",
    "Odometry",
    "Playback",
    "Ranges",
    "Session",
    "View",
    "is_map",
]
