"""The place that a localising camera is in, from frame to frame."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from loopclosure.places.grouping import Places
from loopclosure.places.labels import label_of, probabilities_in
from loopclosure.results import Place, Result
from loopclosure.store import Keyframe, MapStore

_HELD_FRAMES = 20
_SMOOTHED_FRAMES = 5
# A pose is in the place of the nearest keyframe, up to this far: in metres, or if more in steps between keyframes.
_REACH_METRES, _REACH_STEPS = 2.0, 2.0
# The present name's keyframes count as this much nearer, so that the name does not flicker along a border.
_PREFERENCE = 2.0


class PlaceTracker:
    """A match decides the place. Between matches the pose does; without one, the last place holds for a while."""

    def __init__(self) -> None:
        self._key: int | None = None  # A mapped keyframe of the present place.
        self._frames_held = 0
        self._reach = _REACH_METRES
        self._scenes: deque[dict[str, float]] = deque(maxlen=_SMOOTHED_FRAMES)

    def follow(
        self, places: Places, store: MapStore, result: Result, match_keys: Sequence[int], record: bytes | None
    ) -> Place | None:
        """The place of the next frame. `match_keys` are the keyframes of its loops, the surest first."""
        if record is not None:
            self._scenes.append(probabilities_in(record))
        name = places.of(self._key).name if self._key is not None and self._key in places else None
        self._frames_held += 1
        if matches := [key for key in match_keys if key in places]:
            self._key = next((key for key in matches if name and places.of(key).name == name), matches[0])
            self._frames_held, self._reach = 0, max(_REACH_METRES, _REACH_STEPS * _step_at(store, self._key))
        elif result.body_pose is not None:
            self._frames_held, self._key = 0, self._nearest(places, store, result.body_pose[:3, 3], result.origin, name)
        elif self._frames_held > _HELD_FRAMES:
            self._key = None
        totals: Counter[str] = Counter()
        for scene in self._scenes:
            totals.update(scene)
        key = self._key if self._key is not None and self._key in places else None
        return places.with_own_label(key, *label_of(totals, len(self._scenes) if totals else 0))

    def _nearest(
        self, places: Places, store: MapStore, position: np.ndarray, origin: int | None, name: str | None
    ) -> int | None:
        distances = {}
        for key in filter(places.__contains__, store.views_near(position, self._reach)):
            keyframe = store.keyframe_of_view(key)
            if keyframe is not None and keyframe.pose is not None and keyframe.origin == origin:
                preference = _PREFERENCE if name and places.of(key).name == name else 1
                distances[key] = np.linalg.norm(keyframe.pose[:3, 3] - position) / preference
        return min(distances, key=distances.__getitem__, default=None)


def _step_at(store: MapStore, key: int) -> float:
    """The distance from a keyframe to the nearer of its neighbours in time; 0 if that is unknown."""
    keyframe = store.keyframe_of_view(key)
    if keyframe is None or keyframe.pose is None:
        return 0.0
    neighbours: list[Keyframe | None] = [store.before(keyframe), store.after(keyframe)]
    poses = (each.pose for each in neighbours if each and each.pose is not None and each.origin == keyframe.origin)
    return min((float(np.linalg.norm(pose[:3, 3] - keyframe.pose[:3, 3])) for pose in poses), default=0.0)
