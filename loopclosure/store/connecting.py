"""Connecting to a file with SQLite, and telling whether it is a map."""

import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path

from loopclosure.errors import MapError
from loopclosure.files import FilePath, checked_path
from loopclosure.store import schema

# What SQLite raises, and what decoding a damaged row or SQLite's words about a damaged schema does.
FAULTS = (sqlite3.Error, struct.error, ValueError, TypeError, KeyError, IndexError)
_BUSY_SECONDS = 5.0

SETTINGS = (
    "trusted_schema = OFF",
    "secure_delete = OFF",
    f"page_size = {schema.PAGE_BYTES}",
    "checkpoint_fullfsync = ON",  # On macOS, a plain fsync does not reach the disk.
)
LOG_SETTINGS = (
    "synchronous = NORMAL",  # A commit reaches the operating system, so survives a kill, without awaiting the disk.
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {256 << 20}",  # A slow reader lets the log grow; afterwards it shrinks again.
)


def connect(address: str, *settings: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        address, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    for setting in settings:
        connection.execute(f"PRAGMA {setting}").fetchall()
    return connection


def address_of(path: Path, options: str) -> str:
    return f"{path.absolute().as_uri()}?{options}"


def is_map(path: FilePath) -> bool:
    """Whether a file is marked as a map, even a damaged one."""
    if not (path := checked_path("map", path)).is_file():
        return False
    # Asked of SQLite, since closing the file any other way would drop the locks that this process holds on it.
    # A writable schema lets it read the header of a cut file too.
    with suppress(*FAULTS), closing(connect(address_of(path, "immutable=1"), "writable_schema = ON")) as connection:
        return bool(connection.execute("PRAGMA application_id").fetchone()[0] == schema.APPLICATION_ID)
    return False


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    """The format's version, or 0 for a database with nothing in it. Refuses what this release cannot read."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    mark, version, tables = connection.execute(query).fetchone()
    if not (mark or version or tables):
        if path.stat().st_size:  # SQLite takes a file of one byte for an empty one.
            raise MapError(f"{path} is not a map")
        return 0
    if mark != schema.APPLICATION_ID:
        raise MapError(f"{path} is another program's SQLite database, and not a map")
    if version > schema.FORMAT_VERSION:
        raise MapError(
            f"map {path} has format {version}, newer than this release's {schema.FORMAT_VERSION}; upgrade loopclosure"
        )
    if fault := schema.fault(connection):
        raise MapError(f"map {path} is damaged: {fault}")
    return int(version)
