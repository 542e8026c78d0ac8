"""rosbag2's sqlite3 storage."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

from loopclosure.errors import SourceError
from loopclosure.sources.bags.storage import RawMessage, Storage, check_length
from loopclosure.sources.pixels import MAX_MESSAGE_BYTES

MAGIC = b"SQLite format 3\0"


class SqliteStorage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._numbers: dict[str, list[int]] = {}
        self._last_times: dict[int, int] = {}
        with closing(self._connect()) as database:
            try:
                topics = database.execute("SELECT id, name, type, serialization_format FROM topics").fetchall()
            except (sqlite3.Error, UnicodeDecodeError) as error:
                raise SourceError(f"{path} is not a readable ROS 2 bag: {error}") from None
            counts, definitions = self._count_messages(database), _definitions(database)
        for number, *description in topics:
            name, message_type, serialisation = map(str, description)
            self._numbers.setdefault(name, []).append(number)
            self._count(name, message_type, serialisation, definitions.get(message_type, b""), counts[number])

    def _connect(self) -> sqlite3.Connection:
        try:
            # Immutable: no lock, journal or repair touches the user's folder.
            uri = f"{self.path.absolute().as_uri()}?immutable=1"
            database = sqlite3.connect(uri, uri=True, check_same_thread=False)
            # This makes SQLite open a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
        except sqlite3.Error as error:
            raise SourceError(f"cannot open {self.path}: {error}") from None
        return database

    def _count_messages(self, database: sqlite3.Connection) -> Counter[int]:
        counts: Counter[int] = Counter()
        with self.path.open("rb") as file:
            header = file.read(32)
        page_bytes = int.from_bytes(header[16:18], "big")
        if self.path.stat().st_size < (65_536 if page_bytes == 1 else page_bytes) * int.from_bytes(header[28:], "big"):
            self._note_damage()
        try:
            for topic, time_ns in database.execute(
                "SELECT topic_id, CAST(timestamp AS INTEGER) FROM messages ORDER BY id"
            ):
                counts[topic] += 1
                self._last_times[topic] = time_ns
        except sqlite3.Error:
            self._note_damage()
        return counts

    def _note_damage(self) -> None:
        self.damage = "is cut short or damaged; reading all that is whole"

    def records(self, topic: str, together: Collection[str]) -> Iterator[RawMessage]:
        numbers = self._numbers.get(topic, [])
        # One row at a time: a cursor reads ahead, and would lose the last whole row of a cut file.
        following = (
            "SELECT id, CAST(timestamp AS INTEGER), length(data) FROM messages NOT INDEXED "
            f"WHERE id > ? AND topic_id IN ({','.join('?' * len(numbers))}) ORDER BY id LIMIT 1"
        )
        with closing(self._connect()) as database:
            place = -1
            try:
                while numbers and (row := database.execute(following, (place, *numbers)).fetchone()):
                    place, time_ns, length = row
                    yield RawMessage(place, time_ns, self._data(database, place, length))
            except sqlite3.Error:
                self._note_damage()

    def last_time(self, topic: str) -> int | None:
        return max(
            (self._last_times[number] for number in self._numbers[topic] if number in self._last_times), default=None
        )

    def _data(self, database: sqlite3.Connection, place: int, length: int | None) -> bytes | SourceError:
        try:
            check_length(length or 0, MAX_MESSAGE_BYTES, "message")
            row = database.execute("SELECT CAST(data AS BLOB) FROM messages WHERE id = ?", (place,)).fetchone()
            return (row and row[0]) or b""
        except SourceError as error:
            return error
        except sqlite3.Error:
            self._note_damage()
            return SourceError("its row is damaged or cut short")


def _definitions(database: sqlite3.Connection) -> dict[str, bytes]:
    """Bags from before ROS 2 Iron have none."""
    query = "SELECT topic_type, CAST(IFNULL(encoded_message_definition, '') AS BLOB) FROM message_definitions"
    try:
        return dict(database.execute(query))
    except sqlite3.Error:
        return {}
