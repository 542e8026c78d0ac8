"""One moment of a recording, before and after decoding."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from loopclosure.sources.covariance import SummedCovariance

Loader = Callable[[], np.ndarray]


@dataclass
class Packet:
    """A frame whose pictures are still encoded. Its loaders may run on any thread, and raise `SourceError`."""

    position: int
    stamp_ns: int | None
    name: str
    image: Loader
    depth: Loader | None = None
    right: Loader | None = None
    odometry: np.ndarray | None = None
    covariance: SummedCovariance | None = None
    landmarks: Loader | None = None


@dataclass
class Frame:
    """`position` counts from the recording's start, unreadable frames included. `depth` is in metres, 0 for none.

    `odometry` is the pose of the body if the camera has a `body_T_camera`, and else of the optical frame.
    `covariance` is its own so far, and `landmarks` are as `LoopDetector.add` takes them.
    """

    position: int
    stamp_ns: int | None
    name: str
    image: np.ndarray
    depth: np.ndarray | None = None
    right: np.ndarray | None = None
    odometry: np.ndarray | None = None
    covariance: SummedCovariance | None = None
    landmarks: np.ndarray | None = None
