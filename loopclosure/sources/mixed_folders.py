"""Folders that hold several streams, told apart by a word in the names: `frame-7.color.png`, `frame-7.depth.png`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_NUMBER = re.compile(r"\d+")
_ROLES = {
    # What simulators render beside each frame, and depth that was coloured to be looked at.
    "others": {"normals", "label", "labels", "mask", "seg", "semantic", "instance", "confidence", "vis", "colormap"},
    "depth": {"depth"},
}


class Streams(NamedTuple):
    """`others` are neither camera images nor depth."""

    images: list[Path]
    depth: list[Path]
    others: list[Path]


def split_streams(files: Sequence[Path]) -> Streams:
    """All are `images`, unless the names of some say that they go with others of the same number."""
    roles: dict[str, list[Path]] = defaultdict(list)
    words = {file: set(re.findall("[a-z]+", file.stem.lower())) for file in files}
    shared = set.intersection(*words.values()) if words else set()
    for file, own in words.items():
        roles[next((role for role, named in _ROLES.items() if (own - shared) & named), "")].append(file)
    numbers = {numbers_in(file) for file in roles[""]} if roles["others"] else set()
    others = [file for file in roles["others"] if numbers_in(file) in numbers]
    apart = {*roles["depth"], *others}
    images = [file for file in files if file not in apart]
    return Streams(images, roles["depth"], others) if images else Streams(list(files), [], [])


def numbers_in(name: str | Path) -> tuple[int, ...]:
    """What the files of one moment have in common."""
    return tuple(map(int, _NUMBER.findall(Path(name).stem)))
