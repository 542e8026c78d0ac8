"""The tables of a map file. A new map is made by the same steps that bring an older one up to date."""

import sqlite3
from contextlib import closing
from functools import cache

APPLICATION_ID = int.from_bytes(b"LCmp", "big")
PAGE_BYTES = 8192

_FORMAT_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE vocabulary (checksum INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE TABLE sessions (number INTEGER PRIMARY KEY, description BLOB NOT NULL)",
    """CREATE TABLE keyframes (
        key INTEGER PRIMARY KEY, session INTEGER NOT NULL, id INTEGER NOT NULL, stamp_ns INTEGER,
        digest INTEGER NOT NULL, cameras INTEGER NOT NULL, redundancy REAL NOT NULL, covisible BLOB NOT NULL,
        odometry BLOB, segment INTEGER, travelled REAL, turned REAL,
        pose BLOB, origin INTEGER, x REAL, y REAL, z REAL,
        UNIQUE (session, id))""",
    "CREATE INDEX keyframes_by_position ON keyframes (x, y, z, cameras) WHERE x IS NOT NULL",
    "CREATE INDEX keyframes_by_redundancy ON keyframes (redundancy DESC, key)",
    "CREATE TABLE shots (key INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL)",
    """CREATE TABLE records (
        key INTEGER PRIMARY KEY, session INTEGER NOT NULL, camera INTEGER NOT NULL,
        checksum INTEGER NOT NULL, data BLOB NOT NULL)""",
    """CREATE TABLE loops (
        query INTEGER NOT NULL, match INTEGER NOT NULL, score REAL NOT NULL, inliers INTEGER NOT NULL,
        confirmed_by TEXT NOT NULL, kind TEXT, pose BLOB, covariance BLOB,
        scale REAL NOT NULL, scale_sigma REAL NOT NULL,
        query_camera INTEGER NOT NULL, match_camera INTEGER NOT NULL)""",
    "CREATE INDEX loops_by_query ON loops (query)",
    "CREATE INDEX loops_by_match ON loops (match)",
    """CREATE TABLE attachments (
        keyframe INTEGER NOT NULL, name TEXT NOT NULL, checksum INTEGER NOT NULL, data BLOB NOT NULL,
        UNIQUE (keyframe, name))""",
    "CREATE INDEX attachments_by_name ON attachments (name, keyframe)",
)
# Columns are only appended, and may be NULL, so that a reader takes an older file as it is.
_FORMAT_2 = (
    "ALTER TABLE keyframes ADD COLUMN odometry_covariance BLOB",
    "ALTER TABLE keyframes ADD COLUMN odometry_drift BLOB",
    "ALTER TABLE keyframes ADD COLUMN step_covariance BLOB",
    "ALTER TABLE keyframes ADD COLUMN bridge BLOB",
    "ALTER TABLE loops ADD COLUMN probability REAL",
)
_STEPS = (_FORMAT_1, _FORMAT_2)
FORMAT_VERSION = len(_STEPS)


def upgrade(version: int, to: int = FORMAT_VERSION) -> list[str]:
    """The statements that bring a map up from `version`, which is 0 for an empty file."""
    return [*(statement for step in _STEPS[version:to] for statement in step), f"PRAGMA user_version = {to}"]


def fault(connection: sqlite3.Connection) -> str | None:
    """How a map's tables differ from those of its format. A damaged schema may well be valid SQL."""
    (version,), *found = _columns(connection)
    if not 1 <= version <= FORMAT_VERSION:
        return f"its format is {version}"
    expected = _expected_columns(version)
    tables = {column[0] for column in expected}
    wrong = expected ^ {column for column in found if column[0] in tables}
    return f"its table {min(column[0] for column in wrong)} is missing or changed" if wrong else None


def _columns(connection: sqlite3.Connection) -> list[tuple]:
    """The version and then each column, in one query, since a writer may be migrating."""
    query = """SELECT user_version, tables.name, cid, columns.name, columns.type, pk
        FROM pragma_user_version LEFT JOIN sqlite_master AS tables ON tables.type = 'table'
        LEFT JOIN pragma_table_info(tables.name) AS columns"""
    rows = connection.execute(query).fetchall()
    return [rows[0][:1], *(row[1:] for row in rows)]


@cache
def _expected_columns(version: int) -> set[tuple]:
    with closing(sqlite3.connect(":memory:")) as connection:
        for statement in upgrade(0, version):
            connection.execute(statement)
        return set(_columns(connection)[1:])
