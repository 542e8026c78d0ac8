"""Keeping the corrected poses in a map up to date."""

from collections.abc import Mapping
from functools import partial

from loopclosure.features import Features
from loopclosure.graph.anchoring import Anchor, Placement, joined
from loopclosure.store import MapStore

_REVISION, _CORRECTED_REVISION, _POSES_GIVEN = "revision", "corrected_revision", "poses_given"


def revision(store: MapStore) -> int:
    """Counts the changes that call for a new optimisation."""
    return store.meta(_REVISION)


def mark_outdated(store: MapStore) -> None:
    """Inside the transaction that makes such a change."""
    store.set_meta(_REVISION, revision(store) + 1)


def inherit(source: MapStore, target: MapStore) -> None:
    """Inside the transaction that copies a map."""
    if revision(source) != source.meta(_CORRECTED_REVISION):
        mark_outdated(target)
    if source.meta(_POSES_GIVEN):
        target.set_meta(_POSES_GIVEN, 1)


def store_optimised(store: MapStore, placements: Mapping[int, Placement], of_revision: int) -> Anchor | None:
    with store.writing():
        store.set_meta(_CORRECTED_REVISION, of_revision)
        store.set_meta(_POSES_GIVEN, 0)
        return _store(store, placements)


def store_given(store: MapStore, placements: Mapping[int, Placement]) -> Anchor | None:
    """A caller's own poses, which only an explicit optimisation may replace."""
    with store.writing():
        store.set_meta(_POSES_GIVEN, 1)
        return _store(store, placements)


def stored_features(store: MapStore, view_key: int) -> Features | None:
    """None if the keyframe has been removed."""
    return None if store.keyframe_of_view(view_key) is None else store.view(view_key).usable


def bring_up_to_date(store: MapStore) -> None:
    """Optimise if loops have changed. With a caller's poses, only join the map's parts."""
    current = revision(store)
    if current == store.meta(_CORRECTED_REVISION):
        return
    keyframes, links = list(store.keyframes()), list(store.links())
    if store.meta(_POSES_GIVEN):
        with store.writing():
            _store(store, joined(keyframes, links))
    else:
        from loopclosure.graph.optimisation import optimised

        store_optimised(store, optimised(keyframes, links, store.sessions(), partial(stored_features, store)), current)


def _store(store: MapStore, placements: Mapping[int, Placement]) -> Anchor | None:
    """A keyframe without a placement follows the one before it by odometry. Returns the last segment's anchor."""
    anchor = None
    for keyframe in list(store.keyframes(min(placements))) if placements else ():
        placement, reading = placements.get(keyframe.key), keyframe.odometry
        if reading is not None and placement is not None:
            anchor = Anchor.at(reading, placement)
        elif reading is not None and anchor is not None and anchor.segment == reading.segment:
            placement = anchor.place(reading)
        if placement is not None:
            store.set_pose(keyframe.key, *placement)
    return anchor
