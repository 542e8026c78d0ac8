"""Keeping visits one place after the keyframe that joined them, and so its loops, have been removed.

Otherwise they would be twins of each other, and no later visit could close a loop there. The views at the far end of
those loops get one mark, in an attachment of (camera, mark) rows, and pass it on when they are removed in turn.
"""

import struct
from collections.abc import Iterator

from loopclosure.store.codec import checksum
from loopclosure.store.items import Keyframe
from loopclosure.store.reader import MapReader

VISITS = "visits"
_ROW = struct.Struct("<qq")
_MOST_ROWS = 8  # Of one keyframe, so that a map under a cap does not grow.


def inherited(store: MapReader, keyframe: Keyframe) -> dict[int, bytes]:
    """The new attachments of the keyframes that have a loop with this one, by key."""
    ends = [
        (link.match_camera, link.query, link.query_camera)
        if link.match == keyframe.key
        else (link.query_camera, link.match, link.match_camera)
        for link in store.links_of(keyframe.key)
    ]
    marks, rows = _rows(store, keyframe.key), dict[int, list[tuple[int, int]]]()
    for own, key, camera in ends:
        passed = [mark for each, mark in marks if each == own]
        if not passed and sum(end[0] == own for end in ends) > 1:
            passed = [checksum(_ROW.pack(keyframe.key + own, keyframe.digest))]
        if passed:
            rows[key] = [*dict.fromkeys([*(rows.get(key) or _rows(store, key)), *((camera, mark) for mark in passed)])]
    return {key: b"".join(_ROW.pack(*row) for row in each[-_MOST_ROWS:]) for key, each in rows.items()}


def marked_views(store: MapReader, keys: range) -> Iterator[tuple[int, int]]:
    """Each marked view's key, in their order, with the first one that has its mark."""
    firsts: dict[int, int] = {}
    for key, data in store.attachments(VISITS):
        for camera, mark in _ROW.iter_unpack(data) if key in keys else ():
            if (first := firsts.setdefault(mark, key + camera)) < key:
                yield key + camera, first


def _rows(store: MapReader, key: int) -> list[tuple[int, int]]:
    return list(_ROW.iter_unpack(store.attachment(key, VISITS) or b""))
