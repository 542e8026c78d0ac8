"""The tables of a map file. A new map is made by the same steps that bring an older one up to date."""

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
    "ALTER TABLE loops ADD COLUMN probability REAL",
)
_STEPS = (_FORMAT_1, _FORMAT_2)
FORMAT_VERSION = len(_STEPS)


def upgrade(version: int) -> list[str]:
    """The statements that take a map from `version`, which is 0 for an empty file, to the current one."""
    return [*(statement for step in _STEPS[version:] for statement in step), f"PRAGMA user_version = {FORMAT_VERSION}"]
