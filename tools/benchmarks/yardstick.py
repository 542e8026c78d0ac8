"""The unit of every speed figure: 1 ORB is the CPU time that OpenCV needs to extract 1,000 ORB features."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

Rows = Iterator[tuple[str, str, str]]
"""Lines of the table: measure, result and target."""


class Inputs(NamedTuple):
    sequences: Path
    photographs: list[Path]

    def frames(self, name: str = "kitti00") -> list[np.ndarray]:
        return load_grey(self.sequences / name / "images")


def resident() -> int:
    return psutil.Process().memory_info().rss


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """For what freed memory or loaded kernels would flatter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def rows_on_one_thread(part: Callable[[Inputs], Rows], inputs: Inputs) -> list[tuple[str, str, str]]:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        return list(part(inputs))


def load_grey(folder: Path, limit: int | None = None) -> list[np.ndarray]:
    return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(folder.iterdir())[:limit]]


def orb_seconds(images: Sequence[np.ndarray]) -> float:
    """Mean CPU seconds per image, on one thread. Call it between the steps that it measures."""
    cv2.setNumThreads(1)
    orb = cv2.ORB_create(1000)
    start = time.thread_time()
    for image in images:
        orb.detectAndCompute(image, None)
    return (time.thread_time() - start) / len(images)
