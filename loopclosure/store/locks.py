"""Locks on a map's files that last until they are released.

SQLite's own are POSIX record locks, and a process loses those when it closes any descriptor of the file, as copying
the folder does. Other processes would then take the writer for dead, and reset or remove its log.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
import threading
from contextlib import suppress
from functools import wraps
from io import FileIO
from pathlib import Path
from typing import Any, cast

from loopclosure.errors import Function
from loopclosure.files import Identity, identity_of

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

SIDE_FILES = ("-wal", "-shm", "-lock", "-journal")
"""What may lie beside a map, by the end of its name."""

# First byte and count. SQLite's connections lock the first two, in the map and in its -shm file, as a sign of life.
_SHARED_BYTES, _INDEX_BYTE, _WRITER_BYTE = (0x40000002, 510), (128, 1), (0x40000200, 1)
_WRITE_VERSION_AT, _WITHOUT_LOG = 18, b"\1"  # In SQLite's file header.
# Linux has record locks that belong to one descriptor. On Windows, SQLite's own are of that kind.
_HAS_DESCRIPTOR_LOCKS = sys.platform == "linux"

_process_lock = threading.RLock()
_holders: set[FileLocks] = set()
_descriptors: dict[Identity, dict[tuple[Identity | None, str], FileIO]] = {}  # By map, then by file and mode.
_inherited: set[Identity] = set()


def exclusive(function: Function) -> Function:
    """Never at the same time as another such function, nor as a fork."""

    @wraps(function)
    def locked(*arguments: Any) -> Any:
        # On one line, so that not even a debugger's exception can fall between the call and the release.
        with _process_lock: return function(*arguments)  # noqa: E701  # fmt: skip

    return cast(Function, locked)


class FileLocks:
    """One opening's hold on a map file, which must exist.

    A map's descriptors stay open until its last holder in this process leaves, since closing one drops SQLite's locks.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._identity = path, identity_of(path) or (0, 0)
        self._lock_path, self._log_path = Path(f"{path}-lock"), Path(f"{path}-wal")
        self._lock_file: FileIO | None = None
        self._log_identity: Identity | None = None
        self._ranges: list[tuple[FileIO, tuple[int, int]]] = []

    @property
    def is_inherited(self) -> bool:
        """Whether this process was forked while the map was open. SQLite's view of the locks is then false."""
        return self._identity in _inherited

    @property
    def is_moved(self) -> bool:
        return identity_of(self._path) != self._identity

    @property
    def has_lost_log(self) -> bool:
        return self._log_identity is not None and identity_of(self._log_path) != self._log_identity

    @exclusive
    def hold(self) -> None:
        _holders.add(self)

    @exclusive
    def exclude_writers(self) -> bool:
        """False if the map has a writer. Its name is locked, and on Linux also the file, under whatever name."""
        if any(other._lock_file and other._identity == self._identity for other in list(_holders)):
            return False
        try:
            self._lock_range(self._path, _WRITER_BYTE, "F_WRLCK")
            while self._lock_file is None:
                self._lock_name()
        except BlockingIOError:
            return False
        return True

    def _lock_name(self) -> None:
        file = FileIO(self._lock_path, "a")
        try:
            if sys.platform == "win32":
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                except PermissionError:
                    raise BlockingIOError from None
            else:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._names(file):  # The previous writer may have removed it meanwhile.
                self._lock_file = file
        finally:
            if self._lock_file is not file:
                file.close()

    def _names(self, lock_file: FileIO) -> bool:
        status = os.fstat(lock_file.fileno())
        return identity_of(self._lock_path) == (status.st_dev, status.st_ino)

    @exclusive
    def protect_log(self) -> None:
        """Repeat the locks by which SQLite shows that the log is in use."""
        self._log_identity = identity_of(self._log_path)
        self._lock_range(self._path, _SHARED_BYTES, "F_RDLCK")
        self._lock_range(Path(f"{self._path}-shm"), _INDEX_BYTE, "F_RDLCK")

    def stop_protecting_log(self) -> None:
        """They would keep this process from removing the log too."""
        for file, span in self._ranges:
            if span != _WRITER_BYTE:
                _set_range(file, span, "F_UNLCK")

    @exclusive
    def has_foreign_log(self) -> bool:
        """Whether a log lies beside a file that uses none. SQLite would play it into the file all the same."""
        with suppress(FileNotFoundError):
            before = self._log_path.stat()
            file = self._descriptor(self._path, "r")
            file.seek(_WRITE_VERSION_AT)
            # A live writer may be turning its log on or off right now.
            return bool(before.st_size) and file.read(1) == _WITHOUT_LOG and self._log_path.stat() == before
        return False

    @exclusive
    def release(self) -> None:
        """May be repeated."""
        for file, span in self._ranges:
            _set_range(file, span, "F_UNLCK")
        self._ranges = []
        if self._lock_file is not None and not self._lock_file.closed:
            with suppress(OSError):  # Windows cannot remove an open file, and a lock file that stays does no harm.
                if self._names(self._lock_file):
                    self._lock_path.unlink()
            self._lock_file.close()
        _holders.discard(self)
        if not any(other._identity == self._identity for other in list(_holders)):
            for file in _descriptors.get(self._identity, {}).values():
                file.close()
            _descriptors.pop(self._identity, None)

    def _descriptor(self, path: Path, mode: str) -> FileIO:
        files, key = _descriptors.setdefault(self._identity, {}), (identity_of(path), mode)
        if key not in files:
            files[key] = FileIO(path, mode)
        return files[key]

    def _lock_range(self, path: Path, span: tuple[int, int], kind: str) -> None:
        if _HAS_DESCRIPTOR_LOCKS:
            self._ranges.append((file := self._descriptor(path, "r+"), span))
            _set_range(file, span, kind)


def _set_range(file: FileIO, span: tuple[int, int], kind: str) -> None:
    assert sys.platform == "linux"
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", getattr(fcntl, kind), os.SEEK_SET, *span, 0))
    except OSError as error:
        if error.errno != errno.EINVAL:  # A kernel without them, such as WSL 1's.
            raise


def _leave_to_parent() -> None:
    """Inherited descriptors share the parent's locks: a child must neither release them nor outlive it with them."""
    for holder in _holders:
        if holder._lock_file is not None or holder._log_path.exists():  # Else SQLite holds no lock between reads.
            _inherited.add(holder._identity)
        holder._ranges = []
        if holder._lock_file is not None:
            holder._lock_file.close()
    for files in _descriptors.values():
        for file in files.values():
            file.close()
    _descriptors.clear()


if sys.platform != "win32":
    os.register_at_fork(before=_process_lock.acquire, after_in_parent=_process_lock.release)
    os.register_at_fork(after_in_child=_process_lock.release)
    os.register_at_fork(after_in_child=_leave_to_parent)
