"""The global descriptors that a caller gives, searched by their cosine."""

import numpy as np

from loopclosure.errors import InputError


class DescriptorIndex:
    """A unit vector for each slot, or zeros. The first descriptor fixes the length."""

    def __init__(self) -> None:
        self._rows = np.zeros((0, 0), np.float32)

    def check(self, descriptor: bytes) -> None:
        if len(self._rows) and len(descriptor) != self._rows[0].nbytes:
            raise InputError(
                f"descriptor has {len(descriptor) // 4} values, but this map's descriptors have {self._rows.shape[1]}"
            )

    def add(self, slot: int, descriptor: bytes) -> None:
        self.check(descriptor)
        if slot >= len(self._rows):
            old, self._rows = self._rows, np.zeros((2 * slot + 1, len(descriptor) // 4), np.float32)
            self._rows[: len(old), : old.shape[1]] = old
        self._rows[slot] = _unit(descriptor)

    def remove(self, slot: int) -> None:
        self._rows[slot : slot + 1] = 0

    def similarities(self, descriptor: bytes, slots: int) -> np.ndarray:
        """float32[slots]: 1 plus the cosine, and 0 for a view without a descriptor."""
        self.check(descriptor)
        found = np.zeros(slots, np.float32)
        if len(self._rows):
            cosines = self._rows[:slots] @ _unit(descriptor)
            found[: len(cosines)] = cosines + (cosines != 0)
        return found


def _unit(descriptor: bytes) -> np.ndarray:
    vector = np.frombuffer(descriptor, "<f4").astype(float)
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)
