"""Where messages go. Markup is off, so that users' text stays text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

INTERRUPTED_STATUS = 130
_REMEMBERED_WARNINGS = 1000


class _Handler(logging.Handler):
    """Prints each warning once: a job may open a recording many times."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno < logging.WARNING:
            err.print(text)
        elif text not in self._warned:
            err.print(f"warning: {text}")
            if len(self._warned) < _REMEMBERED_WARNINGS:  # A node runs for days.
                self._warned.add(text)


@contextmanager
def printed_log() -> Iterator[None]:
    logger, handler = logging.getLogger("loopclosure"), _Handler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
