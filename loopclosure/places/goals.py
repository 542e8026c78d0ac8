"""A place by its name, with a pose to drive to."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.errors import InputError
from loopclosure.places.grouping import Places
from loopclosure.places.labels import clean_name
from loopclosure.results import UNKNOWN, MappedPlace, Place
from loopclosure.store import MapStore, Session

_MOST_COMPARED = 500


def find_place(places: Places | None, store: MapStore, name: str) -> MappedPlace | None:
    name = clean_name(name)
    members = {} if places is None else places.members()
    place = _with_name(list(members), name) or _with_label(members, name)
    return None if place is None else mapped_place(place, members[place], store, store.sessions())


def mapped_place(place: Place, keys: Sequence[int], store: MapStore, sessions: Mapping[int, Session]) -> MappedPlace:
    """The goal is one of the keyframes' own poses: their mean could lie in a wall, but the robot has been there."""
    keyframes = [keyframe for keyframe in map(store.keyframe_of_view, keys) if keyframe is not None]
    known = place.id, place.label, place.probability, place.name, tuple((each.session, each.id) for each in keyframes)
    # Positions in different frames cannot be compared. The oldest frame is the map's own.
    origin = min((each.origin for each in keyframes if each.origin is not None), default=None)
    placed = [(each.pose, each.session) for each in keyframes if each.pose is not None and each.origin == origin]
    if not placed:
        return MappedPlace(*known)
    positions = np.array([pose[:3, 3] for pose, _ in placed])
    pose, session = placed[_most_central(positions)]
    body, extent = unscaled(pose)[0], np.array([positions.min(axis=0), positions.max(axis=0)])
    return MappedPlace(*known, body @ sessions[session].body_T_camera(), body, origin, extent)


def _most_central(positions: np.ndarray) -> int:
    """The one with the least distance to all others, which a far keyframe of the same name does not pull away."""
    step = -(-len(positions) // _MOST_COMPARED)
    sample = positions[::step]
    return step * int(np.linalg.norm(sample[:, None] - sample, axis=2).sum(axis=1).argmin())


def _with_name(places: Sequence[Place], name: str) -> Place | None:
    alike = [place for place in places if place.name is not None and _folded(place.name) == _folded(name)]
    found = [place for place in alike if place.name == name] or alike
    if len(found) > 1:
        spellings = " or ".join(repr(place.name) for place in found)
        raise InputError(f"{name!r} could be {spellings}; spell it as one of them")
    return found[0] if found else None


def _with_label(members: Mapping[Place, Sequence[int]], label: str) -> Place | None:
    """Of several, the one that most keyframes show to be of that class. "living room" finds LivingRoom."""
    labels = {place.label for place in members} - {"", UNKNOWN}
    wanted = labels & {label} or {each for each in labels if _joined(each) == _joined(label)}
    found = (place for place in members if place.label in wanted)
    return max(found, key=lambda place: place.probability * len(members[place]), default=None)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _joined(text: str) -> str:
    return re.sub(r"[ _-]", "", _folded(text))
