"""What the report remembers of a run. Pictures and matches wait on disk, so that memory stays small."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.results import Candidate, PoseKind, Reason

_THUMBNAIL_PIXELS = 130_000  # At most; a 640x480 image is halved.
_SPOOL_BUFFER = 2**18

Span = tuple[int, int]


class Thumbnail(NamedTuple):
    """`size` is the (width, height) of what it shows, in the original's pixels."""

    jpeg: bytes
    size: tuple[int, int]

    @classmethod
    def of(cls, image: np.ndarray) -> Thumbnail:
        height, width = image.shape[:2]
        # Shrinking by a whole factor is several times faster than by any other.
        factor = min(math.ceil(math.sqrt(width * height / _THUMBNAIL_PIXELS)), width, height)
        small = width // factor, height // factor
        whole = image[: small[1] * factor, : small[0] * factor]
        _, jpeg = cv2.imencode(
            ".jpg", cv2.resize(whole, small, interpolation=cv2.INTER_AREA), [cv2.IMWRITE_JPEG_QUALITY, 65]
        )
        return cls(jpeg.tobytes(), (whole.shape[1], whole.shape[0]))


@dataclass(slots=True)
class Keyframe:
    position: int
    name: str
    reason: Reason
    best: Candidate | None
    odometry: np.ndarray | None
    picture: Span | None
    size: tuple[int, int] | None


class Closure(NamedTuple):
    """An accepted loop. `lines` holds float32 rows of query x, y and match x, y."""

    query: int
    match: int
    session: int
    score: float
    inliers: int
    pose_kind: PoseKind | None
    metres: float | None
    learned: bool
    lines: Span


class Spool:
    """An unnamed temporary file."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(buffering=_SPOOL_BUFFER, dir=folder)  # noqa: SIM115
        self._size = 0

    def put(self, data: bytes) -> Span:
        """It does not seek, which would empty the buffer."""
        start = self._size
        self._size += self._file.write(data)
        return start, len(data)

    def get(self, span: Span) -> bytes:
        self._file.seek(span[0])
        data = self._file.read(span[1])
        self._file.seek(self._size)
        return data

    def close(self) -> None:
        self._file.close()
