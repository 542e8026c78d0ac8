"""What a vocabulary file holds, whatever its format."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from loopclosure.vocabulary.tree import Tree


@dataclass(frozen=True, eq=False)
class Contents:
    """`fingerprint` is known only for a file of our own format, which stores it."""

    tree: Tree
    weights: np.ndarray
    descriptor: str
    origin: dict[str, Any]
    fingerprint: str | None = None
