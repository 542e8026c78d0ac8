"""Opening and changing a map."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from loopclosure.files import FilePath, checked_path
from loopclosure.store import codec, visits
from loopclosure.store.database import Database
from loopclosure.store.items import Keyframe, Link, Observation, Session
from loopclosure.store.new_file import new_file
from loopclosure.store.reader import MapReader
from loopclosure.vocabulary import Vocabulary


class MapStore(MapReader):
    """A map file, or a temporary map without a path. Every change belongs inside `with store.writing():`.

    With `create`, a missing or empty file opens as `is_blank`, and needs `initialise` before anything else.
    """

    def __init__(self, path: FilePath | None, read_only: bool = False, create: bool = False) -> None:
        super().__init__(Database(None if path is None and create else checked_path("map", path), read_only))
        self._finalizer = weakref.finalize(self, self._db.close)
        try:
            self._db.open(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()
        self._finalizer.detach()

    def __enter__(self) -> MapStore:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_blank(self) -> bool:
        return self._db.is_blank

    @property
    def belongs_to_parent(self) -> bool:
        """Whether this process is a forked child, which must leave the map to its parent."""
        return self._db.belongs_to_parent

    def require_usable(self) -> None:
        self._db.require_usable()

    def backup(
        self, out: FilePath, vocabulary: Vocabulary | None = None, lock: AbstractContextManager[object] | None = None
    ) -> None:
        """Copy the map as of one moment into a new file. `lock` guards this store, and is taken only if need be.

        A temporary map needs its `vocabulary` given.
        """
        self.require_usable()
        with new_file(out) as temporary:
            if self._db.file is not None and not self._db.is_moved:
                with MapStore(self._db.file, read_only=True) as reader:
                    reader._db.copy_to(temporary)
                return
            with lock or nullcontext():
                self._db.copy_to(temporary)
            if self.path is None and vocabulary is not None:
                with MapStore(temporary) as copy, copy.writing():
                    copy._add_vocabulary(vocabulary)

    def writing(self) -> AbstractContextManager[None]:
        return self._db.transaction()

    def initialise(self, vocabulary: Vocabulary, record_version: int) -> None:
        with self.writing():
            self.set_meta("record_version", record_version)
            if self.path is not None:
                self._add_vocabulary(vocabulary)

    def _add_vocabulary(self, vocabulary: Vocabulary) -> None:
        data = vocabulary.to_bytes()
        self._db.run("INSERT INTO vocabulary VALUES (?, ?)", (codec.checksum(data), data))

    def next_key(self) -> int:
        """Above every key that was ever used."""
        last = self._number("SELECT key + cameras FROM keyframes ORDER BY key DESC LIMIT 1")
        return max(last or 0, self.meta("retired_below"))

    def retire_keys(self, below: int) -> None:
        if self.next_key() < below:
            self.set_meta("retired_below", below)

    def set_meta(self, name: str, value: int) -> None:
        self._db.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", (name, value))

    def add_session(self, number: int, session: Session) -> None:
        self._db.run("INSERT INTO sessions VALUES (?, ?)", (number, codec.pack_session(session)))

    def update_session(self, number: int, session: Session) -> None:
        self._db.run("UPDATE sessions SET description = ? WHERE number = ?", (codec.pack_session(session), number))

    def split_segment(self, key: int) -> None:
        """Start a new odometry segment at a keyframe. Its poses, and those after it, are then a frame of their own."""
        statement = """UPDATE keyframes SET segment = ?1, origin = CASE WHEN pose IS NULL THEN origin ELSE ?1 END
            WHERE key >= ?1 AND segment = (SELECT segment FROM keyframes WHERE key = ?1)"""
        self._db.run(statement, (key,))

    def add_keyframe(self, keyframe: Keyframe, observation: Observation, records: Sequence[bytes]) -> None:
        self._db.run(f"INSERT INTO keyframes VALUES (?{', ?' * 20})", codec.keyframe_row(keyframe))
        for camera, (shot, record) in enumerate(zip(observation.views, records, strict=True)):
            data = codec.pack_view(shot)
            self._db.run("INSERT INTO shots VALUES (?, ?, ?)", (keyframe.key + camera, codec.checksum(data), data))
            self.set_record(keyframe, camera, record)
        self.attach(keyframe.key, observation.attachments)

    def set_record(self, keyframe: Keyframe, camera: int, record: bytes) -> None:
        row = keyframe.key + camera, keyframe.session, camera, codec.checksum(record), record
        self._db.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)", row)

    def add_link(self, link: Link) -> None:
        self._db.run(f"INSERT INTO loops VALUES (?{', ?' * 12})", codec.link_row(link))

    def attach(self, key: int, attachments: Mapping[str, bytes | None]) -> None:
        """Set a keyframe's named data, or with None delete it."""
        for name, data in attachments.items():
            if data is None:
                self._db.run("DELETE FROM attachments WHERE keyframe = ? AND name = ?", (key, name))
            else:
                row = key, name, codec.checksum(data), data
                self._db.run("INSERT OR REPLACE INTO attachments VALUES (?, ?, ?, ?)", row)

    def set_pose(self, key: int, pose: np.ndarray, origin: int) -> None:
        statement = "UPDATE keyframes SET pose = ?, origin = ?, x = ?, y = ?, z = ? WHERE key = ?"
        self._db.run(statement, (*codec.pose_row(pose, origin), key))

    def set_redundancy(self, key: int, redundancy: float) -> None:
        self._db.run("UPDATE keyframes SET redundancy = ? WHERE key = ?", (redundancy, key))

    def remove(self, keyframe: Keyframe) -> list[bytes]:
        """Returns its index records, which the index needs to forget it."""
        views = keyframe.view_keys
        records = [self.record(key) for key in views]
        for key, marks in visits.inherited(self, keyframe).items():
            self.attach(key, {visits.VISITS: marks})
        self._db.run("DELETE FROM keyframes WHERE key = ?", (keyframe.key,))
        self.retire_keys(views.stop)
        self._db.run("DELETE FROM loops WHERE query = ?1 OR match = ?1", (keyframe.key,))
        self._db.run("DELETE FROM attachments WHERE keyframe = ?", (keyframe.key,))
        for table in ("shots", "records"):
            self._db.run(f"DELETE FROM {table} WHERE key >= ? AND key < ?", (views.start, views.stop))
        return records
