"""Pairs of pictures with their matches, within a budget of bytes."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.report.charts import dots, segments
from loopclosure.report.collector import RunReport

MAX_PICTURE_BYTES = 12_000_000
MAX_LINES = 80
_SIDE = 640  # The width of each picture, in the drawing's units.
_GUTTER = 8

Size = tuple[int, int]


class Picture(NamedTuple):
    uri: str
    height: int


class Pair(NamedTuple):
    """`query` and `match` are keys of `Gallery.pictures`, or None where there is no picture."""

    query: int | None
    match: int | None
    height: int
    lines: str
    ends: str


def data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


class Gallery:
    side = _SIDE
    offset = _SIDE + _GUTTER

    def __init__(self, report: RunReport, session: int) -> None:
        self._report, self._session = report, session
        self._bytes = 0
        self.pictures: dict[int, Picture] = {}

    def pair(
        self,
        query: int,
        match: int,
        session: int,
        lines: np.ndarray | None = None,
        sizes: Sequence[Size | None] = (None, None),
    ) -> Pair | None:
        """None once the budget is spent. `lines` has rows of query x, y and match x, y.

        `sizes` are the images' sizes, for those that have no picture.
        """
        if self._bytes > MAX_PICTURE_BYTES:
            return None
        shown = self._picture(query), self._picture(match) if session == self._session else None
        sizes = [
            (None if key is None else self._report.keyframes[key].size) or size
            for key, size in zip(shown, sizes, strict=True)
        ]
        known = [size for size in sizes if size]
        if not known:
            return None
        first, second = (size or known[0] for size in sizes)
        lines = np.empty((0, 4)) if lines is None else lines[:: max(1, -(-len(lines) // MAX_LINES))]
        lines = (lines + 0.5) * _SIDE / np.repeat([first[0], second[0]], 2) + [0, 0, self.offset, 0]
        return Pair(*shown, max(_height(first), _height(second)), segments(lines), dots(lines.reshape(-1, 2)))

    def _picture(self, position: int) -> int | None:
        keyframe = self._report.keyframes.get(position)
        if keyframe is None or keyframe.picture is None or keyframe.size is None:
            return None
        if position not in self.pictures:
            uri = data_uri("jpeg", self._report.spool.get(keyframe.picture))
            self.pictures[position] = Picture(uri, _height(keyframe.size))
            self._bytes += len(uri)
        return position


def _height(size: Size) -> int:
    return round(_SIDE * size[1] / size[0])
