"""One way to run the tasks of an offline job: on local threads or on a dask cluster."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from loopclosure.errors import InputError, LoopClosureError, import_extra

CONNECT_SECONDS = 10
WORKER_SECONDS = 30


class ClusterError(LoopClosureError):
    """A cluster cannot be reached, or cannot finish a task."""


@dataclass(frozen=True)
class Pool:
    """Runs pure, module-level functions.

    `submit(function, *arguments)` returns a future. A future among the arguments, or in a list among them, is
    replaced by its result on the worker, so large intermediate results never pass through the caller.
    """

    submit: Callable[..., Any]
    as_completed: Callable[[Sequence[Any]], Iterator[Any]]
    size: int

    def gather(self, tasks: Sequence[Any], done: Callable[[], None] | None = None) -> list[Any]:
        """The results in order. Calls `done` after each task, and raises the first error to occur."""
        results = {}
        for task in self.as_completed(tasks):
            results[task] = task.result()
            if done:
                done()
        return [results[task] for task in tasks]


@contextmanager
def open_pool(scheduler: str | None = None, workers: int | None = None) -> Iterator[Pool]:
    """The cluster behind a scheduler's address, or else `workers` local threads (by default one per core)."""
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    with _local_pool(workers or cores()) if scheduler is None else _cluster_pool(scheduler) as pool:
        yield pool


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _local_pool(workers: int) -> Iterator[Pool]:
    executor = futures.ThreadPoolExecutor(workers, "loopclosure")

    def submit(function: Callable[..., Any], *arguments: Any) -> futures.Future[Any]:
        # Tasks start in order, so a task waits only for ones that are already running.
        return executor.submit(lambda: function(*map(_resolved, arguments)))

    with threadpool_limits(1):
        try:
            yield Pool(submit, futures.as_completed, workers)
        finally:
            executor.shutdown(cancel_futures=True)


def _resolved(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_resolved(item) for item in argument]
    return argument.result() if isinstance(argument, futures.Future) else argument


@contextmanager
def _cluster_pool(address: str) -> Iterator[Pool]:
    distributed = import_extra("distributed", "cluster")
    if not address.strip():  # Dask would start a cluster of its own.
        raise ClusterError("the scheduler's address is empty")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ClusterError(f"cannot reach a dask scheduler at {address}: {error}") from error

    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        return client.submit(function, *arguments, pure=False)

    with client:
        try:
            client.wait_for_workers(1, WORKER_SECONDS)
        except distributed.TimeoutError as error:
            raise ClusterError(f"the scheduler at {address} has had no worker for {WORKER_SECONDS} s") from error
        try:
            threads = sum(client.nthreads().values())
            yield Pool(submit, lambda tasks: distributed.as_completed(tasks, loop=client.loop), threads)
        except distributed.KilledWorker as error:
            raise ClusterError("a task keeps killing its workers; they may have too little memory") from error
        except (futures.CancelledError, distributed.comm.CommClosedError) as error:
            _close_quietly(client)
            raise ClusterError(f"lost the scheduler at {address}") from error


def _close_quietly(client: Any) -> None:
    """Closing a client that is trying to reconnect makes dask log a traceback."""
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        client.close()
    finally:
        logger.setLevel(level)
