"""Optimising in the background, and publishing the path that it gives."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from loopclosure.detector import LoopDetector
from loopclosure.ros.announcer import Announcer
from loopclosure.ros.correction import Corrector
from loopclosure.ros.outputs import Outputs

_LEAST_PAUSE_SECONDS = 1.0
_PAUSE_OVER_WORK = 4  # So that it takes a fifth of a core at most, however large the map.


class PathKeeper:
    """Optimises after loops that have a translation, and publishes the path after any keyframe."""

    def __init__(
        self, detector: LoopDetector, announcer: Announcer, corrector: Corrector, outputs: Outputs, optimises: bool
    ) -> None:
        self._detector, self._announcer, self._corrector, self._outputs = detector, announcer, corrector, outputs
        self._optimises = optimises
        self._keyframes = self._constraints = 0

    @contextmanager
    def running(self, on_error: Callable[[Exception], object]) -> Iterator[None]:
        """The last path is published at the end, after the loops that were held back."""
        stop = Event()
        thread = Thread(target=self._run, args=(stop, on_error), name="loopclosure-path", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        self.update()

    def _run(self, stop: Event, on_error: Callable[[Exception], object]) -> None:
        seconds = 0.0
        while not stop.wait(max(_LEAST_PAUSE_SECONDS, _PAUSE_OVER_WORK * seconds)):
            start = time.monotonic()
            try:
                self.update()
            except Exception as error:
                on_error(error)
            seconds = time.monotonic() - start

    def update(self) -> None:
        counts = self._announcer.keyframes, self._announcer.constraints
        if counts == (self._keyframes, self._constraints):
            return
        is_due = self._optimises and counts[1] != self._constraints
        self._keyframes, self._constraints = counts
        if is_due:
            self._detector.optimise()
            self._corrector.correction = self._detector.correction
        if len(trajectory := self._detector.trajectory()):
            self._outputs.path(trajectory.stamps_ns, trajectory.poses)
