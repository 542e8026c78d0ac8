"""What reading a recording turns up."""

import logging

import numpy as np

from loopclosure.errors import SourceError

MAX_NAMED_SKIPS = 100
_MAX_WARNED_SKIPS = 5

logger = logging.getLogger(__name__)


class Findings:
    """`description` says what was chosen, `notes` what the user should know, and `partial` why frames are missing.

    Those are for people. Code reads `streams`: any of "times", "depth", "right", "landmarks" and "odometry".
    `mount` is the calibration's, also where the odometry does not need it.
    """

    def __init__(self) -> None:
        self.description: dict[str, str] = {}
        self.streams: set[str] = set()
        self.mount: np.ndarray | None = None
        self.uses_record_time = False
        self.notes: list[str] = []
        self.partial: str | None = None
        self.skipped = 0
        self.skipped_frames: list[tuple[int, str]] = []

    def use(self, stream: str, origin: str) -> None:
        self.streams.add(stream)
        self.description[stream] = origin

    def skip(self, position: int, name: str, error: SourceError) -> None:
        self.skipped += 1
        why = f"{name}: {error}"
        if self.skipped <= MAX_NAMED_SKIPS:
            self.skipped_frames.append((position, why))
        if self.skipped <= _MAX_WARNED_SKIPS:
            logger.warning("skipped frame %d, %s", position, why)

    def warn(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            logger.warning("%s", note)

    def mark_partial(self, cause: str) -> None:
        if self.partial is None:
            self.partial = cause
            logger.warning("%s", cause)
