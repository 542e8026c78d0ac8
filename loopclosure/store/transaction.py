"""A `with` block that leaves no transaction open, wherever an exception falls."""

import sqlite3
import weakref
from collections.abc import Callable
from functools import partial


class Transaction:
    """`begin` opens it, and `commit` is called if the block completes.

    No `try` can cover the first and the last moments of a `with` statement, and Ctrl-C can fall there. But the
    statement alone holds the callable that it takes from `__exit__`, and drops it however it ends. That rolls back.
    """

    __slots__ = ("_begin", "_commit", "_connection", "_watch")

    def __init__(
        self,
        connection: sqlite3.Connection,
        begin: Callable[[], object],
        commit: Callable[[], object],
        watch: list[object],
    ) -> None:
        """`watch` must outlive the block."""
        self._connection, self._begin, self._commit, self._watch = connection, begin, commit, watch

    def __enter__(self) -> None:
        self._begin()

    @property
    def __exit__(self) -> Callable[..., None]:
        leave = partial(_leave, self._commit)
        # The connection's own exit rolls back what is still open. It is not Python, so no signal can cut it short.
        self._watch[:] = [weakref.ref(leave, partial(self._connection.__exit__, BaseException, None))]  # type: ignore[arg-type]
        return leave


def _leave(commit: Callable[[], object], error: type[BaseException] | None, *_: object) -> None:
    if error is None:
        commit()
