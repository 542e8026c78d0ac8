"""The names that users give to places."""

from collections.abc import Sequence

from loopclosure.config import Config
from loopclosure.errors import InputError
from loopclosure.map.attachments import NAME, SCENE
from loopclosure.places import Places, clean_name, mapped_place
from loopclosure.results import MappedPlace
from loopclosure.store import MapStore


def stored_places(store: MapStore, config: Config) -> Places:
    scenes, names = dict(store.attachments(SCENE)), dict(store.attachments(NAME))
    previous = dict(store.sequence())
    rows = ((key, previous[key], scenes.get(key), names[key].decode() if key in names else None) for key in previous)
    places = Places(config.scenes)
    places.restore(rows, (pair for pair in store.linked_keyframes() if pair[0] in previous and pair[1] in previous))
    return places


def list_places(store: MapStore, config: Config) -> list[MappedPlace]:
    sessions = store.sessions()
    return [mapped_place(*place, store, sessions) for place in stored_places(store, config).members().items()]


def keys_of_place(store: MapStore, config: Config, id: int) -> list[int]:
    for place, keys in stored_places(store, config).members().items():
        if place.id == id:
            return keys
    raise InputError(f"{store.name} has no place {id}; `loopclosure map label FILE` lists its places")


def keys_between(store: MapStore, session: int | None, first: int, last: int) -> list[int]:
    """The keyframes with ids from `first` to `last`. `session` may be left out if there is only one."""
    sessions = list(store.sessions())
    if session is None and len(sessions) > 1:
        raise InputError(f"{store.name} has sessions {sessions[0]} to {sessions[-1]}; say which one with --session")
    keys = [key for key, (own, id) in store.names().items() if session in (None, own) and first <= id <= last]
    if not keys:
        where = "" if session is None else f" in session {session}"
        raise InputError(f"{store.name} has no keyframe with an id from {first} to {last}{where}")
    return keys


def set_name(store: MapStore, keys: Sequence[int], name: str | None) -> None:
    """None takes the name away."""
    data = None if name is None else clean_name(name).encode()
    with store.writing():
        for key in keys:
            store.attach(key, {NAME: data})
