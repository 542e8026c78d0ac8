"""The unit of every speed figure: 1 ORB is the CPU time that OpenCV needs to extract 1,000 ORB features."""

import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np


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
