"""Which files make up a bag."""

import re
from pathlib import Path

from natsort import natsorted

from loopclosure.errors import SourceError
from loopclosure.sources.bags import mcap, ros1, sqlite
from loopclosure.sources.bags.storage import ZSTD_MAGIC, Storage
from loopclosure.tables import read_text

METADATA = "metadata.yaml"
_SUFFIX = re.compile(r"(\.bag(\.active)?|(\.mcap|\.db3)(\.zstd?)?)$", re.IGNORECASE)
# `rosbag record --split` puts each part's own date before its number.
_PART = re.compile(r"(_?\d{4}(-\d\d){5})?[_-]\d+$")
# Newer rosbag2 puts the number first, and each part's own date last.
_NUMBER_FIRST = re.compile(r"(\d+)_(.*)_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d")
_STORAGES: dict[bytes, type[Storage]] = {
    ros1.MAGIC: ros1.Ros1Storage,
    mcap.MAGIC: mcap.McapStorage,
    sqlite.MAGIC: sqlite.SqliteStorage,
}


def _start_of(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # Opening a pipe would wait for its writer.
            raise SourceError(f"{path} is a pipe or a device; a recording must be a file or a folder")
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None


def storage_for(path: Path) -> type[Storage] | None:
    start = _start_of(path)
    return next((storage for magic, storage in _STORAGES.items() if start.startswith(magic)), None)


def is_zstd(path: Path) -> bool:
    return _start_of(path).startswith(ZSTD_MAGIC)


def bag_files(path: Path) -> list[Path]:
    """A file if it is a bag by content, or the parts in a folder, in order. Empty for anything else."""
    if path.name == METADATA:
        path = path.parent
    if not path.is_dir():
        return [path] if storage_for(path) or (is_zstd(path) and _SUFFIX.search(path.name)) else []
    # Playing a compressed bag leaves an unpacked copy beside it, and reindexing leaves the original.
    parts: dict[str, Path] = {}
    for file in sorted(path.iterdir(), key=lambda file: (file.suffix not in (".zstd", ".zst"), file.name)):
        if _SUFFIX.search(file.name) and not file.name.startswith(".") and ".orig." not in file.name and file.is_file():
            parts.setdefault(re.sub(r"\.(zstd?|active)$", "", file.name), file)
    return [parts[name] for name in natsorted(parts)]


def recording_name(file: Path) -> str:
    """What the parts of one split recording have in common."""
    stem = _SUFFIX.sub("", file.name)
    name = parts[2] if (parts := _NUMBER_FIRST.fullmatch(stem)) else _PART.sub("", stem)
    return name + "".join(re.findall(r"\.(?:bag|mcap|db3)", file.name)[-1:])


def part_number(file: Path) -> int | None:
    """Of a rosbag2 part that is named number first. Only those are sure to count up by one."""
    parts = _NUMBER_FIRST.fullmatch(_SUFFIX.sub("", file.name))
    return int(parts[1]) if parts else None


def listed_files(folder: Path) -> list[str]:
    """The parts that a ROS 2 bag's metadata names. Nothing else in it is needed, so it may be missing or cut."""
    try:
        listing = re.search(r"relative_file_paths:\s*\n((?:\s*- .*\n)*)", read_text(folder / METADATA, SourceError))
    except SourceError:
        return []
    return [Path(line.strip()[2:].strip("'\" ")).name for line in (listing[1] if listing else "").splitlines() if line]
