"""Threads and signals during a replay."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cv2
from threadpoolctl import threadpool_limits

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def single_threaded_libraries() -> Iterator[None]:
    """Whole frames run in parallel, so the libraries' own pools would only get in their way."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(before)


def one_call_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a user's function, which need not be thread-safe."""
    lock = threading.Lock()

    def call(*arguments: Any) -> Any:
        with lock:
            return function(*arguments)

    return call


@contextmanager
def polite_interruption() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event, so that no keyframe is left half done. A second one acts."""
    requested = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in _SIGNALS if is_main}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in before:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
