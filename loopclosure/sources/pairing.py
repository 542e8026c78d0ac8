"""Pairs each image with the depth, right image and odometry of the same moment, as messages arrive."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol


class Companion(Protocol):
    def is_settled(self, stamp_ns: int) -> bool:
        """Whether later messages would not change what `take` gives."""

    def take(self, stamp_ns: int) -> Any:
        """What belongs to that moment, or None."""


class Nearest:
    """A stream of which the message with the nearest stamp is wanted."""

    def __init__(self, tolerance_ns: int, capacity: int = 60) -> None:
        self._tolerance_ns = tolerance_ns
        self._waiting: deque[tuple[int, Any]] = deque(maxlen=capacity)

    def push(self, stamp_ns: int, message: Any) -> None:
        self._waiting.append((stamp_ns, message))

    def _nearest(self, stamp_ns: int) -> int | None:
        offsets = [abs(stamp - stamp_ns) for stamp, _ in self._waiting]
        return offsets.index(min(offsets)) if offsets and min(offsets) <= self._tolerance_ns else None

    def is_settled(self, stamp_ns: int) -> bool:
        # Later stamps alone prove nothing: they may be from before a clock reset.
        if (nearest := self._nearest(stamp_ns)) is not None:
            return self._waiting[nearest][0] >= stamp_ns or nearest < len(self._waiting) - 1
        return bool(self._waiting) and self._waiting[0][0] < stamp_ns < self._waiting[-1][0]

    def take(self, stamp_ns: int) -> Any:
        if (nearest := self._nearest(stamp_ns)) is None:
            return None
        stamp, message = self._waiting[nearest]
        # A message from after this image may be nearer still to the next one.
        for _ in range(nearest + (stamp <= stamp_ns)):
            self._waiting.popleft()
        return message


class Shifted:
    """A companion on another clock, which is `offset_ns` ahead of the images'."""

    def __init__(self, companion: Companion, offset_ns: int) -> None:
        self._companion, self._offset_ns = companion, offset_ns

    def is_settled(self, stamp_ns: int) -> bool:
        return self._companion.is_settled(stamp_ns + self._offset_ns)

    def take(self, stamp_ns: int) -> Any:
        return self._companion.take(stamp_ns + self._offset_ns)


class Paired(NamedTuple):
    stamp_ns: int
    image: Any
    companions: dict[str, Any]


class Pairer:
    """Gives images back in the order they came. One waits for its companions until `patience` more have come."""

    def __init__(self, companions: Mapping[str, Companion], patience: int = 30) -> None:
        self._companions, self._patience = companions, patience
        self._images: deque[tuple[int, Any]] = deque()

    def push(self, stamp_ns: int, image: Any) -> None:
        self._images.append((stamp_ns, image))

    def ready(self, flush: bool = False) -> Iterator[Paired]:
        """Call it after every message, to this or to a companion; `flush` gives up waiting."""
        while self._images:
            stamp_ns, image = self._images[0]
            overdue = flush or len(self._images) > self._patience
            if not overdue and not all(companion.is_settled(stamp_ns) for companion in self._companions.values()):
                return
            self._images.popleft()
            yield Paired(stamp_ns, image, {name: one.take(stamp_ns) for name, one in self._companions.items()})
