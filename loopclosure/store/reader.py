"""Reading a map."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from loopclosure.camera import Rig
from loopclosure.errors import MapError
from loopclosure.store import codec
from loopclosure.store.database import Database
from loopclosure.store.items import Keyframe, Link, Observation, Playback, Session, View
from loopclosure.vocabulary import Vocabulary


class MapReader:
    """One thread at a time."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.path, self.name, self.read_only = database.path, database.name, database.read_only

    def snapshot(self, brief: bool = False) -> AbstractContextManager[None]:
        """The block reads the map as of one moment, whatever a writer beside it does."""
        return self._db.snapshot(brief)

    def _number(self, query: str, *values: Any) -> Any:
        row = self._db.first(query, values)
        return None if row is None else row[0]

    def _checked(self, row: codec.Row | None, what: str, key: int | None = None) -> bytes:
        """The data of a row that ends in a checksum and data."""
        if row is None or not isinstance(row[-1], bytes) or codec.checksum(row[-1]) != row[-2]:
            owner = None if key is None else self.keyframe_of_view(key)
            where = "" if owner is None else f" of keyframe {owner.id} in session {owner.session}"
            raise self._db.damage(f"{what}{where} cannot be read")
        return row[-1]

    def __len__(self) -> int:
        return int(self._number("SELECT count(*) FROM keyframes"))

    @property
    def format_version(self) -> int:
        return int(self._number("PRAGMA user_version"))

    def meta(self, name: str) -> int:
        return int(self._number("SELECT value FROM meta WHERE name = ?", name) or 0)

    def vocabulary(self) -> Vocabulary:
        row = self._db.first("SELECT checksum, data FROM vocabulary")
        return Vocabulary.from_bytes(self._checked(row, "its vocabulary"), f"the vocabulary of {self.name}")

    def sessions(self) -> dict[int, Session]:
        query = "SELECT number, description FROM sessions ORDER BY number"
        return dict(self._db.rows(query, (), lambda row: (row[0], codec.unpack_session(row[1]))))

    def rig(self) -> Rig | None:
        """The cameras that all sessions share."""
        rigs = [session.rig for session in self.sessions().values()]
        if any(rig != rigs[0] for rig in rigs):
            raise MapError(f"the sessions of {self.name} have different cameras, so they cannot be replayed as one")
        return rigs[0] if rigs else None

    def _keyframe(self, condition: str, *values: Any) -> Keyframe | None:
        return self._db.first(f"SELECT * FROM keyframes WHERE {condition} LIMIT 1", values, codec.keyframe_from)

    def keyframe(self, session: int, id: int) -> Keyframe | None:
        return self._keyframe("session = ? AND id = ?", session, id)

    def keyframe_of_view(self, key: int) -> Keyframe | None:
        keyframe = self._keyframe("key <= ? ORDER BY key DESC", key)
        return keyframe if keyframe is not None and key in keyframe.view_keys else None

    def before(self, keyframe: Keyframe) -> Keyframe | None:
        """The previous keyframe of the same session."""
        other = self._keyframe("key < ? ORDER BY key DESC", keyframe.key)
        return other if other is not None and other.session == keyframe.session else None

    def after(self, keyframe: Keyframe) -> Keyframe | None:
        other = self._keyframe("key > ? ORDER BY key", keyframe.key)
        return other if other is not None and other.session == keyframe.session else None

    def most_redundant(self, below_key: int, spared: Collection[int] = ()) -> Keyframe | None:
        """The oldest among equals."""
        marks = ", ".join("?" * len(spared))
        return self._keyframe(f"+key < ? AND key NOT IN ({marks}) ORDER BY redundancy DESC, key", below_key, *spared)

    def twin_of(self, keyframe: Keyframe) -> Keyframe | None:
        """A keyframe of another session with the same content and stamp. A missing stamp equals any."""
        condition = "digest = ? AND coalesce(stamp_ns = ?, 1) AND session != ?"
        return self._keyframe(condition, keyframe.digest, keyframe.stamp_ns, keyframe.session)

    def keyframes(self, from_key: int = 0) -> Iterator[Keyframe]:
        return self._db.rows("SELECT * FROM keyframes WHERE key >= ? ORDER BY key", (from_key,), codec.keyframe_from)

    def keyframes_of(self, session: int) -> Iterator[Keyframe]:
        return self._db.rows("SELECT * FROM keyframes WHERE session = ? ORDER BY key", (session,), codec.keyframe_from)

    def name_of_view(self, key: int) -> tuple[int, int, int | None] | None:
        """Session, id and stamp."""
        query = "SELECT session, id, stamp_ns, key + cameras FROM keyframes WHERE key <= ? ORDER BY key DESC LIMIT 1"
        row = self._db.first(query, (key,))
        return row[:3] if row is not None and key < row[3] else None

    def names(self) -> dict[int, tuple[int, int]]:
        """(session, id) by key, in the order of the keys."""
        return {row[0]: row[1:] for row in self._db.rows("SELECT key, session, id FROM keyframes ORDER BY key")}

    def sequence(self) -> Iterator[tuple[int, int | None]]:
        """Each keyframe's key, and that of the one before it in its session."""
        query = "SELECT key, lag(key) OVER (PARTITION BY session ORDER BY key) FROM keyframes ORDER BY key"
        return self._db.rows(query)

    def view_keys(self, session: int, ids: Iterable[int]) -> list[range]:
        """Of those ids that the session holds."""
        query = "SELECT key, key + cameras FROM keyframes WHERE session = ? AND id = ?"
        return [range(*row) for id in ids if (row := self._db.first(query, (session, id)))]

    def multi_camera_keyframes(self, keys: range) -> Iterator[tuple[int, int, int]]:
        """Key, session and number of cameras."""
        query = "SELECT key, session, cameras FROM keyframes WHERE key >= ? AND key < ? AND cameras > 1 ORDER BY key"
        return self._db.rows(query, (keys.start, keys.stop))

    def view_count(self, keys: range) -> int:
        query = "SELECT total(cameras) FROM keyframes WHERE key >= ? AND key < ?"
        return int(self._number(query, keys.start, keys.stop))

    def views_near(self, position: np.ndarray, radius: float) -> set[int]:
        query = """SELECT key, cameras FROM keyframes WHERE x BETWEEN ?1 - ?4 AND ?1 + ?4
            AND (x - ?1) * (x - ?1) + (y - ?2) * (y - ?2) + (z - ?3) * (z - ?3) <= ?4 * ?4"""
        rows = self._db.rows(query, (*position.tolist(), radius))
        return {key + camera for key, cameras in rows for camera in range(cameras)}

    def has_poses(self) -> bool:
        return self._number("SELECT x FROM keyframes WHERE x IS NOT NULL LIMIT 1") is not None

    def digests(self) -> np.ndarray:
        """Sorted, and without the zeros of featureless keyframes."""
        rows = self._db.rows("SELECT digest FROM keyframes WHERE digest != 0", (), lambda row: int(row[0]))
        return np.sort(np.fromiter(rows, np.int64))

    def view(self, view_key: int) -> View:
        row = self._db.first("SELECT checksum, data FROM shots WHERE key = ?", (view_key,))
        return codec.unpack_view(self._checked(row, "the features", view_key))

    def records(self, keys: range) -> Iterator[tuple[int, int | None, bytes]]:
        """Each view's key, the key of that camera's view before it in its session, and its index record."""
        latest: dict[tuple[int, int], int] = {}
        for row in self._db.rows(
            "SELECT * FROM records WHERE key >= ? AND key < ? ORDER BY key", (keys.start, keys.stop)
        ):
            key, track = row[0], row[1:3]
            yield key, latest.get(track), self._checked(row, "the index record", key)
            latest[track] = key

    def record(self, view_key: int) -> bytes:
        row = self._db.first("SELECT checksum, data FROM records WHERE key = ?", (view_key,))
        return self._checked(row, "the index record", view_key)

    def links(self) -> Iterator[Link]:
        return self._db.rows("SELECT * FROM loops ORDER BY query, rowid", (), codec.link_from)

    def linked_keyframes(self) -> Iterator[tuple[int, int]]:
        return self._db.rows("SELECT query, match FROM loops ORDER BY query, rowid")

    def linked_views(self, keys: range) -> Iterator[tuple[int, int]]:
        query = """SELECT query + query_camera, match + match_camera FROM loops
            WHERE query >= ?1 AND query < ?2 AND +match >= ?1 AND +match < ?2 ORDER BY query, rowid"""
        return self._db.rows(query, (keys.start, keys.stop))

    def links_of(self, key: int) -> list[Link]:
        query = "SELECT * FROM loops WHERE query = ?1 OR match = ?1"
        return list(self._db.rows(query, (key,), codec.link_from))

    def attachment(self, key: int, name: str) -> bytes | None:
        row = self._db.first("SELECT checksum, data FROM attachments WHERE keyframe = ? AND name = ?", (key, name))
        return None if row is None else self._checked(row, f"the {name} data", key)

    def attachments(self, name: str) -> Iterator[tuple[int, bytes]]:
        query = "SELECT keyframe, checksum, data FROM attachments WHERE name = ? ORDER BY keyframe"
        for row in self._db.rows(query, (name,)):
            yield row[0], self._checked(row, f"the {name} data", row[0])

    def has_attachments(self, name: str) -> bool:
        return self._number("SELECT 1 FROM attachments WHERE name = ? LIMIT 1", name) is not None

    def observation(self, keyframe: Keyframe) -> Observation:
        rows = self._db.rows("SELECT name, checksum, data FROM attachments WHERE keyframe = ?", (keyframe.key,))
        attachments = {row[0]: self._checked(row, f"the {row[0]} data", keyframe.key) for row in rows}
        return Observation(tuple(map(self.view, keyframe.view_keys)), keyframe.digest, attachments)

    def playback(self) -> Iterator[Playback]:
        """Every keyframe in the order of adding. A new session counts as a reset of the odometry."""
        segment = None
        for keyframe in self.keyframes():
            odometry, others = keyframe.odometry, map(self.keyframe_of_view, keyframe.covisible)
            yield Playback(
                keyframe.session,
                keyframe.id,
                keyframe.stamp_ns,
                self.observation(keyframe),
                odometry=None if odometry is None else odometry.pose,
                odometry_reset=odometry is not None and segment not in (None, odometry.segment) and not odometry.bridge,
                covisible=tuple(other.id for other in others if other is not None),
                odometry_covariance=None if odometry is None else odometry.step_covariance,
            )
            segment = segment if odometry is None else odometry.segment

    def check(self) -> None:
        """Read everything, and raise at the first damage."""
        with self.snapshot(brief=True):  # SQLite's own check holds the map for most of that time anyway.
            self._check()

    def _check(self) -> None:
        verdict = self._number("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise self._db.damage(" ".join(str(verdict).split()))
        self.sessions()
        for keyframe in self.keyframes():
            self.observation(keyframe)
            for key in keyframe.view_keys:
                self.record(key)
        for _ in self.links():
            pass
