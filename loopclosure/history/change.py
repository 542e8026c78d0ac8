"""How far a view has moved on from an earlier one."""

import cv2
import numpy as np

from loopclosure.features.hamming import INDEX_BITS, INDEX_MASK, nearest_of_all
from loopclosure.features.structure import CHANNELS
from loopclosure.jit import kernel
from loopclosure.verification.view import IndexedFeatures, X, Y

_SAMPLES = 64
_CRISP = 45  # Bits. Chance seldom matches this well.
# Working pixels that make one view: of parallax and zoom, about a token's width; and of a mere shift.
_DEFORMATION, _SHIFT = 20.0, 120.0
_REPEATED = 0.4  # The share of features that a standing camera finds again, even in poor light.
_CHANGED_CELL = 20  # Levels of a structure cell, which noise and exposure do not reach.
_CHANGED_AREA = 0.4, 0.6  # Shares of the cells: what a passer-by changes, and what makes one view.
_JITTER = 0.1  # Views that noise and vibration make.


def change_of_view(view: IndexedFeatures, in_scene: np.ndarray, earlier: IndexedFeatures) -> float:
    """In views: 0 for a camera that stands still, and infinite if little is recognised."""
    return _change(view.codes, view.geometry, np.flatnonzero(in_scene), earlier.codes, earlier.geometry)


def change_of_structure(cells: np.ndarray, earlier: np.ndarray) -> float:
    """The same by area, for a bare scene whose features a robot's body has taken. It sees only large changes."""
    differences = cv2.absdiff(cells, earlier).reshape(-1, CHANNELS).sum(axis=1, dtype=np.uint16)
    changed = np.count_nonzero(differences > _CHANGED_CELL * CHANNELS) / len(differences)
    return (changed - _CHANGED_AREA[0]) / (_CHANGED_AREA[1] - _CHANGED_AREA[0])


@kernel
def _change(codes: np.ndarray, first: np.ndarray, usable: np.ndarray, others: np.ndarray, second: np.ndarray) -> float:
    step = len(usable) // _SAMPLES + 1
    sample = np.empty((-(-len(usable) // step), 8), np.uint32)
    for i in range(len(sample)):
        for word in range(8):
            sample[i, word] = codes[usable[i * step], word]
    found, moves, count = nearest_of_all(sample, others, 1), np.empty(len(sample), np.complex128), 0
    for i in range(len(found)):
        if found[i, 0] >> INDEX_BITS <= _CRISP:
            a, b = usable[i * step], found[i, 0] & INDEX_MASK
            moves[count] = complex(first[X, a] - second[X, b], first[Y, a] - second[Y, b])
            count += 1
    lost = 2 * (1 - count / (_REPEATED * len(sample)))
    if lost >= 1:
        return np.inf
    # The most typical move, and the radius about it that holds half of the moves.
    change = np.inf
    for centre in moves[:count]:
        low, high = 0.0, 4 * _DEFORMATION
        for _ in range(6):
            radius, within = (low + high) / 2, 0
            for move in moves[:count]:
                within += (move.real - centre.real) ** 2 + (move.imag - centre.imag) ** 2 < radius * radius
            low, high = (low, radius) if 2 * within > count else (radius, high)
        change = min(change, low / _DEFORMATION + abs(centre) / _SHIFT)
    change += max(lost, 0.0)
    return change if change > _JITTER else 0.0
