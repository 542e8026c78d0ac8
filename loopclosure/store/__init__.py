"""The map: keyframes, their features and their loops, in SQLite."""

from loopclosure.store.connecting import is_map
from loopclosure.store.items import Keyframe, Link, Observation, Odometry, Playback, Ranges, Session, View
from loopclosure.store.writer import MapStore

__all__ = ["Keyframe", "Link", "MapStore", "Observation", "Odometry", "Playback", "Ranges", "Session", "View", "is_map"]
