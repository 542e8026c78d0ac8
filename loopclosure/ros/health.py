"""The node's counters, and what is wrong with it, if anything."""

import logging
import time

from loopclosure.ros.announcer import Announcer
from loopclosure.ros.source import LiveSource
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.sources.message_types import IMAGE
from loopclosure.worker import BackgroundDetector

logger = logging.getLogger(__name__)

_SILENCE_SECONDS = 5.0
_LOG_SECONDS = 30.0
_DIAGNOSIS_SECONDS = 60.0  # For which a new one keeps the status at WARN.
_LOSSES = {
    "dropped": "frames are dropped, since detection is falling behind",
    "unreadable": "frames cannot be read, or the detector refuses them",
    "unmatched_keyframes": "named keyframes match no frame: check --topic, their stamps, and ros.history",
    "without_depth": "frames have no depth image with their stamp",
    "without_right": "frames have no right image with their stamp",
    "without_odometry": "frames have no odometry for their stamp",
}


class Health:
    def __init__(self, source: LiveSource, subscriptions: Subscriptions, announcer: Announcer) -> None:
        self._source, self._subscriptions, self._announcer = source, subscriptions, announcer
        self._counts: dict[str, int] = {}
        self._started = self._last_frame = time.monotonic()
        self._logged: dict[str, float] = {}
        self._diagnosed: dict[str, float] = {}
        self.worker: BackgroundDetector | None = None
        self.refused = 0

    def check(self) -> tuple[str | None, dict[str, object]]:
        """The worst problem since the last check, and the totals. A lasting problem is logged now and then."""
        before, self._counts, now = self._counts, self._count(), time.monotonic()
        grown = [name for name, count in self._counts.items() if count > before.get(name, 0)]
        if "frames" in grown:
            self._last_frame = now
        problem = next((text for name, text in _LOSSES.items() if name in grown), None)
        if (intake := self._source.intake) and intake.odometry:
            problem = intake.odometry.problem or problem
        if self._source.waiting_for:
            problem = f"waiting for {self._source.waiting_for}"
            if self._source.intake and not self._counts["frames"]:
                problem += f" (image topics: {', '.join(self._subscriptions.offered([IMAGE])) or 'none'})"
            if not self._counts["frames"]:
                problem = "; ".join([problem, *self._subscriptions.unread_cameras()])
        elif now - self._last_frame > _SILENCE_SECONDS:
            problem = "no images are arriving"
        if problem and now - self._started > _SILENCE_SECONDS and now >= self._logged.get(problem, now):
            self._logged[problem] = now + _LOG_SECONDS
            logger.warning("%s", problem)
        latest = {"keyframe_ms": round(self._announcer.milliseconds, 1), "place": self._announcer.place}
        diagnoses = self.worker.detector.diagnoses if self.worker else ()
        for code, message, _ in diagnoses:  # The detector has logged them.
            latest[f"diagnosis_{code}"] = message
            if now - self._diagnosed.setdefault(message, now) < _DIAGNOSIS_SECONDS:
                problem = problem or message
        return problem, {**self._counts, **latest}

    def _count(self) -> dict[str, int]:
        counts = {"frames": 0, "keyframes": self._announcer.keyframes, "loops": self._announcer.loops, "dropped": 0}
        counts["unreadable"] = self._source.skipped + self.refused
        if intake := self._source.intake:
            counts.update(frames=intake.received, dropped=intake.dropped + (self.worker.dropped if self.worker else 0))
            counts.update({f"without_{name}": count for name, count in dict(intake.unpaired).items()})
            if intake.named:
                counts["unmatched_keyframes"] = intake.named.unmatched
        return counts
