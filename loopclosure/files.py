"""Paths that users give, and writing a file so that it costs neither an input nor, on a failure, the old one."""

import errno
import os
import reprlib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from loopclosure.errors import InputError, OutputError

FilePath = str | os.PathLike[str]
Identity = tuple[int, int]
"""A file's device and inode, which all its names share."""


def checked_path(name: str, path: object) -> Path:
    """Refuse what can name no file, such as text with a NUL in it."""
    try:
        (checked := Path(path)).lstat()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(f"{name} must be the path of a file or folder, not {reprlib.repr(path)}") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError(f"{name} has too long a name: {reprlib.repr(path)}") from None
    return checked


def protect_inputs(outputs: Iterable[Path], *inputs: Iterable[FilePath | None]) -> None:
    """Refuse an output that is one of the inputs, under any name. They are looked at only if an output exists."""
    existing = {identity: path for path in outputs if (identity := identity_of(path))}
    for path in (path for group in inputs for path in group if path) if existing else ():
        if (identity := identity_of(path)) in existing:
            raise OutputError(f"{existing[identity]} is an input too, so it is not replaced; write somewhere else")


def is_same_file(first: FilePath, second: FilePath) -> bool:
    return identity_of(first) == identity_of(second) is not None


def identity_of(path: FilePath) -> Identity | None:
    """None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes, which replaces `path` only if the block completes."""
    if not checked_path("the output", path).name:
        raise OutputError(f"cannot write {path}: it is a folder")
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name[-50:]}")
    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
