"""Ground truth for pairs of frames."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np


class Label(IntEnum):
    """What a loop between two frames would be."""

    FALSE = 0
    UNSCORED = 1  # Near enough to share a view: neither a hit nor a fault.
    RIGHT = 2
    RECENT = 3  # Seen too lately to be a loop.


@dataclass(frozen=True, eq=False)
class Truth:
    """`loop[query]` is true for a frame that revisits a place; `label[query, match]` holds a `Label`."""

    loop: np.ndarray
    label: np.ndarray

    def save(self, path: Path) -> None:
        np.savez_compressed(path, loop=self.loop, label=self.label)
