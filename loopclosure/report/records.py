"""What the report remembers of a run. Pictures and inliers wait on disk, so that memory stays small."""

from __future__ import annotations

import math
import tempfile
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.results import Check, PoseKind, Reason

MAX_LINES = 60
_THUMBNAIL_PIXELS = 130_000  # At most; a 640x480 image is halved.
_SPOOL_BUFFER = 2**18

Span = tuple[int, int]


@dataclass(frozen=True)
class RunFacts:
    """What a run knows of itself, and its results do not tell.

    `read` spans the positions of the frames that were read, and `total` counts those in the recording.
    `description` is of the whole recording. `options` are the choices that the config does not hold.
    """

    source: str = ""
    folder: str = "DIR"
    read: range | None = None
    total: int | None = None
    description: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Thumbnail(NamedTuple):
    """`size` is the (width, height) of what it shows, in the original's pixels."""

    jpeg: bytes
    size: tuple[int, int]

    @classmethod
    def of(cls, image: np.ndarray, pixels: int = _THUMBNAIL_PIXELS) -> Thumbnail:
        height, width = image.shape[:2]
        # Shrinking by a whole factor is several times faster than by any other.
        factor = min(math.ceil(math.sqrt(width * height / pixels)), width, height)
        small = width // factor, height // factor
        whole = image[: small[1] * factor, : small[0] * factor]
        _, jpeg = cv2.imencode(
            ".jpg", cv2.resize(whole, small, interpolation=cv2.INTER_AREA), [cv2.IMWRITE_JPEG_QUALITY, 65]
        )
        return cls(jpeg.tobytes(), (whole.shape[1], whole.shape[0]))

    def image(self) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_UNCHANGED)


class PackedChecks(NamedTuple):
    """Checks in a tenth of their memory. `numbers` are each one's value and threshold, with NaN for none."""

    stages: tuple[str, ...] = ()
    numbers: bytes = b""

    @classmethod
    def of(cls, checks: Sequence[Check]) -> PackedChecks:
        numbers = array("f", [math.nan if each is None else each for check in checks for each in check[1:]])
        return cls(_shared(tuple(check.stage for check in checks)), numbers.tobytes())

    def unpacked(self) -> list[Check]:
        numbers = array("f", self.numbers)
        thresholds = (None if math.isnan(threshold) else threshold for threshold in numbers[1::2])
        return list(map(Check, self.stages, numbers[::2], thresholds))


@lru_cache(maxsize=4096)
def _shared(stages: tuple[str, ...]) -> tuple[str, ...]:
    return stages


class ReportedPair(NamedTuple):
    """A keyframe's candidate, or its loop. `match` is (session, id), and `lines` are some inliers in the spool."""

    match: tuple[int, int]
    reason: Reason
    score: float
    inliers: int
    probability: float | None
    checks: PackedChecks = PackedChecks()
    confirmed_by: str | None = None
    pose_kind: PoseKind | None = None
    metres: float | None = None
    lines: Span | None = None

    @property
    def is_loop(self) -> bool:
        return self.reason == Reason.ACCEPTED

    def may_be_as_likely_as(self, probability: float) -> bool:
        return self.probability is None or self.probability >= probability

    @property
    def likelihood(self) -> tuple[float, float]:
        """Orders pairs, the least likely to be one place first."""
        return self.probability or 0.0, self.score


@dataclass(slots=True)
class ReportedKeyframe:
    """`pairs` has its loops, the strongest first, and then its other candidates."""

    position: int
    name: str
    stamp_ns: int | None
    reason: Reason
    pairs: list[ReportedPair]
    odometry: np.ndarray | None
    origin: int | None
    picture: Span | None
    size: tuple[int, int] | None

    @property
    def loops(self) -> list[ReportedPair]:
        return [pair for pair in self.pairs if pair.is_loop]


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

    def put_lines(self, query_points: np.ndarray, match_points: np.ndarray) -> Span:
        """Keeps an even sample of the inliers."""
        kept = spread(len(query_points), MAX_LINES)
        return self.put(np.hstack([query_points[kept], match_points[kept]]).astype(np.float32).tobytes())

    def get_lines(self, span: Span) -> np.ndarray:
        """Rows of query x, y and match x, y."""
        return np.frombuffer(self.get(span), np.float32).reshape(-1, 4)

    def close(self) -> None:
        self._file.close()


def spread(length: int, count: int) -> np.ndarray:
    """At most `count` indices, evenly spaced from the first to the last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int)
