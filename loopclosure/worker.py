"""A detector on a thread of its own, so that tracking never waits."""

from __future__ import annotations

import copy
import inspect
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, KeysView, Mapping
from functools import partial
from typing import Any

from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError
from loopclosure.results import Reason, Result

logger = logging.getLogger(__name__)

Parameters = Mapping[str, inspect.Parameter]


def parameters_of(method: Callable[..., Any], detector: LoopDetector) -> Parameters:
    """All that a method takes: `localize` hands other keywords on to `query`, and the others to `prepare`."""
    own = inspect.signature(method).parameters
    named = {name: parameter for name, parameter in own.items() if parameter.kind is not parameter.VAR_KEYWORD}
    if len(named) == len(own):
        return named
    return {**named, **parameters_of(detector.query if method == detector.localize else detector.prepare, detector)}


class BackgroundDetector:
    """Frames go in through `submit`. Results come out in order, through `poll` or to `on_result`.

    At most `capacity` frames wait. A read-only detector is queried, and any other is added to; with
    `localize`, frames go to the method of that name.
    Callbacks run on the worker's thread. An error costs only its own frame; without `on_error`,
    `poll` or `close` raises it.
    """

    def __init__(
        self,
        detector: LoopDetector,
        capacity: int = 8,
        on_result: Callable[[Result], object] | None = None,
        on_error: Callable[[Exception], object] | None = None,
        localize: bool = False,
    ) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise InputError(f"capacity must be a positive integer, not {capacity!r}")
        self.detector, self.dropped = detector, 0
        self._results: deque[Result] = deque()
        self._errors: deque[Exception] = deque(maxlen=capacity)
        self._on_result, self._on_error = on_result or self._results.append, on_error or self._keep_error
        self._work: Callable[..., Result] = detector.query if detector.read_only else detector.add
        if localize:
            self._work = detector.localize
        self._parameters = parameters_of(self._work, detector)
        self._jobs: queue.Queue[Callable[[], Result] | None] = queue.Queue(capacity)
        self._submitting = threading.Lock()
        self._closed = False
        self._reset_dropped = self._reset_failed = self._step_dropped = self._step_failed = False
        self._thread = threading.Thread(target=self._run, name="loopclosure-worker", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        """Frames that are waiting or being worked on."""
        return self._jobs.unfinished_tasks

    def submit(self, frame: Any, id: int | None = None, stamp_ns: int | None = None, **arguments: Any) -> bool:
        """Queue a copy of the arguments of `add`, without waiting. False if the queue is full and drops the frame."""
        if unknown := arguments.keys() - self._parameters.keys():
            raise TypeError(f"{self._work.__name__}() has no argument {min(unknown)!r}")
        for name, value in arguments.items():
            if isinstance(value, Iterator | KeysView):
                arguments[name] = list(value)
        with self._submitting:
            if self._closed:
                raise InputError("the background detector is closed")
            # A reset of the odometry outlives the frame that announced it.
            reset = self._reset_dropped or bool(arguments.pop("odometry_reset", False))
            if self._jobs.full():
                self.dropped, self._reset_dropped = self.dropped + 1, reset
                self._step_dropped = True
                return False
            if self._step_dropped:  # The covariance is then that of a shorter step than the detector sees.
                arguments.pop("odometry_covariance", None)
            self._jobs.put(partial(self._process, *copy.deepcopy((frame, id, stamp_ns, arguments)), reset))
            self._reset_dropped = self._step_dropped = False
            return True

    def poll(self) -> list[Result]:
        """The results since the last call, without waiting."""
        self._raise_error()
        return [self._results.popleft() for _ in range(len(self._results))]

    def wait(self) -> None:
        """Until every frame submitted so far is done."""
        self._jobs.join()

    def close(self) -> None:
        """Finish the queue, and deliver flushed loops as a last result with the id None. The detector stays open."""
        with self._submitting:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self._jobs.put(None)
        self._thread.join()
        self._raise_error()

    def __enter__(self) -> BackgroundDetector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _process(self, frame: Any, id: Any, stamp_ns: Any, arguments: dict[str, Any], reset: bool) -> Result:
        self._reset_failed |= reset
        arguments["odometry_reset"] = self._reset_failed
        if self._step_failed:
            arguments.pop("odometry_covariance", None)
        self._step_failed = True
        result = self._work(frame, id, stamp_ns, **arguments)
        self._reset_failed = self._step_failed = False
        return result

    def _flushed(self) -> Result | None:
        loops = self.detector.flush()
        return Result(None, Reason.ACCEPTED, loops, correction=self.detector.correction) if loops else None

    def _run(self) -> None:
        while (job := self._jobs.get()) is not None:
            self._deliver(job)
            self._jobs.task_done()
        self._deliver(self._flushed)
        self._jobs.task_done()

    def _deliver(self, job: Callable[[], Result | None]) -> None:
        try:
            try:
                if (result := job()) is not None:
                    self._on_result(result)
            except Exception as error:
                self._on_error(error)
        except Exception:
            logger.exception("on_error failed")

    def _keep_error(self, error: Exception) -> None:
        logger.warning("a frame failed in the background: %s", error)
        self._errors.append(error)

    def _raise_error(self) -> None:
        if self._errors:
            raise self._errors.popleft()
