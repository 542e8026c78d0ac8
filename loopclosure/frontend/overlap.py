"""Work on a stream with several threads, without changing its order or its results."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_AHEAD_PER_THREAD = 4
_END: Any = object()


class Turn:
    """`with turn:` is entered in the order of the items, for the part of the work that has state."""

    def __init__(self, previous: threading.Event | None) -> None:
        self._previous, self.passed = previous, threading.Event()

    def __enter__(self) -> None:
        if self._previous:
            self._previous.wait()

    def __exit__(self, *_: object) -> None:
        self.passed.set()

    def pass_on(self) -> None:
        """Work that did not take its turn must not let the next item jump the queue."""
        with self:
            pass


def overlapped(
    items: Iterator[Item], work: Callable[[Item, Turn], Outcome], threads: int
) -> Generator[Outcome, None, None]:
    """`work` on each item, in order. The caller is one of the `threads`: it helps whenever it would have to wait.

    An error, of `items` or of `work`, is raised after the outcomes before it.
    """
    line = _Line(items, work, _AHEAD_PER_THREAD * threads)
    helpers = [threading.Thread(target=line.help, name="loopclosure", daemon=True) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    try:
        while (outcome := line.take()) is not _END:
            yield outcome
    finally:
        line.end()
        for helper in helpers:
            helper.join()


class _Line(Generic[Item, Outcome]):
    def __init__(self, items: Iterator[Item], work: Callable[[Item, Turn], Outcome], ahead: int) -> None:
        self._items, self._work, self._ahead = items, work, ahead
        self._outcomes: deque[Future[Outcome]] = deque()
        self._changed = threading.Condition()
        self._is_reading = self._has_ended = False
        self._last_turn: threading.Event | None = None

    def _can_start(self) -> bool:
        return not self._has_ended and not self._is_reading and len(self._outcomes) < self._ahead

    def _is_ready(self) -> bool:
        return bool(self._outcomes) and self._outcomes[0].done()

    def help(self) -> None:
        while self._step(lambda: self._has_ended):
            pass

    def take(self) -> Outcome:
        while self._step(self._is_ready):
            pass
        with self._changed:
            outcome = self._outcomes.popleft()
            self._changed.notify_all()
        return outcome.result()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _step(self, is_done: Callable[[], bool]) -> bool:
        """Read one item and work on it, unless `is_done` comes true first."""
        outcome: Future[Any] = Future()
        with self._changed:
            self._changed.wait_for(lambda: is_done() or self._can_start())
            if is_done():
                return False
            self._is_reading = True
            self._outcomes.append(outcome)
            turn = Turn(self._last_turn)
            self._last_turn = turn.passed
        try:
            item = self._read()
            outcome.set_result(_END if item is _END else self._work(item, turn))
        except Exception as error:
            outcome.set_exception(error)
        finally:
            turn.pass_on()
            with self._changed:
                self._changed.notify_all()
        return True

    def _read(self) -> Item:
        item = _END
        try:
            item = next(self._items, _END)
            return item
        finally:
            with self._changed:
                self._is_reading = False
                self._has_ended |= item is _END
                self._changed.notify_all()
