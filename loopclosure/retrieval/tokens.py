"""The stored views' dense tokens, as sign bits, and their correlation with a query's under small shifts."""

from functools import cache
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import TokenKind
from loopclosure.jit import brief_kernel, differing_bits, inline, kernel

ACROSS, UP = 6, 1  # Tokens by which a view may have moved: a quarter of its width, and a sixteenth of its height.
_COLUMNS, _ROWS = 2 * ACROSS + 1, 2 * UP + 1
_SKETCH_TOKENS = 48  # The first pass reads these alone, and does not look up or down.
_BENDING = 0.9  # What a quadrant's agreement is worth one token from the whole view's shift, as under parallax.


class _Layout(NamedTuple):
    """A view is stored as its four quadrants' words, and a sketch. For each shift, where a word's partner is."""

    quadrants: np.ndarray
    sketch: np.ndarray


@cache
def _layout(kind: TokenKind) -> _Layout:
    (rows, columns), words = kind.grid, kind.length // 64
    y, x = np.indices(kind.grid)
    quadrant = 2 * (2 * y >= rows) + (2 * x >= columns)
    members = np.array([np.flatnonzero(quadrant == each) for each in range(4)])
    members = np.pad(members, ((0, 0), (0, -members.shape[1] % 8)), constant_values=-1).ravel()
    lattice = np.flatnonzero((y % 3 == 2) & ((x + y) % 2 == 0))
    sketch = np.pad(lattice, (0, _SKETCH_TOKENS), constant_values=-1)[:_SKETCH_TOKENS]

    def partners(tokens: np.ndarray, shifts: list[tuple[int, int]]) -> np.ndarray:
        dy, dx = np.array(shifts).T[..., None]
        row, column = tokens // columns - dy, tokens % columns - dx
        inside = (tokens >= 0) & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        found = np.where(inside[..., None], (row * columns + column)[..., None] * words + np.arange(words), -1)
        return found.reshape(len(shifts), -1).astype(np.int32)

    shifts = [(dy, dx) for dy in range(-UP, UP + 1) for dx in range(-ACROSS, ACROSS + 1)]
    return _Layout(partners(members, shifts), partners(sketch, [shift for shift in shifts if shift[0] == 0]))


class Signs(NamedTuple):
    """One view's tokens, less their running mean, as flat uint64 words. `valid` marks the words that count."""

    kind: TokenKind
    words: np.ndarray
    valid: np.ndarray

    def shifted(self) -> "ShiftedSigns":
        return ShiftedSigns(self, *(_gather(self.words, self.valid, partners) for partners in _layout(self.kind)))

    def without(self, cells: np.ndarray) -> "Signs":
        """Leave out the tokens whose centres lie in the marked cells of any grid over the image."""
        rows, columns = (
            ((np.arange(count) + 0.5) * side / count).astype(int)
            for count, side in zip(self.kind.grid, cells.shape, strict=True)
        )
        return self._replace(valid=self.valid & ~cells[rows[:, None], columns].ravel().repeat(self.kind.length // 64))


class ShiftedSigns(NamedTuple):
    """A query's signs, laid out for each shift as stored views are."""

    signs: Signs
    quadrants: np.ndarray
    sketch: np.ndarray


class TokenIndex:
    """A row for each slot. Correlations are 1 for equal views, about 0 for unrelated ones, and NaN without tokens."""

    def __init__(self, kind: TokenKind) -> None:
        layout = _layout(kind)
        self._orders = layout.quadrants[_ROWS * _COLUMNS // 2], layout.sketch[ACROSS]
        self._quadrants, self._sketches = (np.empty((0, len(order)), np.uint64) for order in self._orders)
        self._has_tokens = np.zeros(0, bool)

    def reserve(self, slots: int) -> None:
        """Untouched rows take no memory, so a map whose views have no tokens pays nothing."""
        if slots > len(self._has_tokens):
            size, kept = 2 * slots, np.flatnonzero(self._has_tokens).max(initial=-1) + 1
            grown = [np.zeros((size, *each.shape[1:]), each.dtype) for each in self._arrays]
            for new, old in zip(grown, self._arrays, strict=True):
                new[:kept] = old[:kept]
            self._quadrants, self._sketches, self._has_tokens = grown

    @property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._quadrants, self._sketches, self._has_tokens

    def add(self, slot: int, words: np.ndarray) -> None:
        self._quadrants[slot], self._sketches[slot] = (words[order] for order in self._orders)
        self._has_tokens[slot] = True

    def remove(self, slot: int) -> None:
        self._has_tokens[slot] = False

    def roughly(self, query: ShiftedSigns, slots: np.ndarray) -> np.ndarray:
        """The first pass. It is about twenty times cheaper than `exactly`."""
        return _rough(query.sketch, self._sketches, self._has_tokens, slots)

    def exactly(self, query: ShiftedSigns, slots: np.ndarray) -> np.ndarray:
        """Rows of the correlation, its worst quadrant's, and the shift (x, y) from the query, in shares of the image.

        Slots may be NONE.
        """
        return _exact(query.quadrants, self._quadrants, self._has_tokens, slots, query.signs.kind.grid)


@brief_kernel
def centred_signs(tokens: np.ndarray, mean: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of flat tokens: the words, which of them are not masked, and the mean moved by `rate` towards the tokens."""
    words, valid = np.zeros(len(tokens) // 64, np.uint64), np.zeros(len(tokens) // 64, np.bool_)
    moved = np.empty_like(mean)
    for word in range(len(words)):
        values, means, out = tokens[64 * word :], mean[64 * word :], moved[64 * word :]
        bits, nonzero = np.uint64(0), 0
        for i in range(64):
            bits |= np.uint64(values[i] > means[i]) << np.uint64(i)
            nonzero += values[i] != 0
        pace = np.float32(rate if nonzero else 0)
        for i in range(64):
            out[i] = means[i] + pace * (values[i] - means[i])
        words[word], valid[word] = bits, nonzero > 0
    return words, valid, moved


@brief_kernel
def _gather(words: np.ndarray, valid: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """uint64[shifts, 2, n]: the query's word that meets each stored one, and all ones if there is one."""
    gathered = np.empty((len(partners), 2, partners.shape[1]), np.uint64)
    for shift in range(len(partners)):
        for i in range(partners.shape[1]):
            at = np.uint32(max(partners[shift, i], 0))
            gathered[shift, 0, i] = words[at]
            gathered[shift, 1, i] = np.uint64(0) - np.uint64((partners[shift, i] >= 0) & valid[at])
    return gathered


@inline
def _scaling(mask: np.ndarray) -> tuple[float, float]:
    """A correlation is `(half - differing) * gain`. The root of the overlap keeps chance the same at every shift."""
    count = 0
    for i in range(len(mask)):
        count += mask[i] != 0
    return 32.0 * count, 1 / (32 * np.sqrt(max(count, 1) * len(mask)))


@kernel
def _rough(query: np.ndarray, sketches: np.ndarray, has_tokens: np.ndarray, slots: np.ndarray) -> np.ndarray:
    scalings, found = np.empty((_COLUMNS, 2), np.float32), np.empty(len(slots), np.float32)
    for shift in range(_COLUMNS):
        scalings[shift, 0], scalings[shift, 1] = _scaling(query[shift, 1])
    size = sketches.shape[1]
    for index, slot in enumerate(slots):
        best = np.float32(-1)
        for shift in range(_COLUMNS):
            differing = differing_bits(query, 2 * shift * size, (2 * shift + 1) * size, sketches, slot * size, size)
            best = max(best, (scalings[shift, 0] - differing) * scalings[shift, 1])
        found[index] = best if has_tokens[slot] else np.nan
    return found


@kernel
def _exact(
    query: np.ndarray, quadrants: np.ndarray, has_tokens: np.ndarray, slots: np.ndarray, grid: tuple[int, int]
) -> np.ndarray:
    length, count = quadrants.shape[1], len(slots)
    size, parts = length // 4, np.full((4, _ROWS + 2, _COLUMNS + 2, count), -1, np.float32)
    for shift in range(len(query)):
        for quadrant in range(4):
            half, gain = _scaling(query[shift, 1, quadrant * size : (quadrant + 1) * size])
            start = 2 * shift * length + quadrant * size
            for i in range(count):
                stored = max(slots[i], 0) * length + quadrant * size
                differing = differing_bits(query, start, start + length, quadrants, stored, size)
                parts[quadrant, 1 + shift // _COLUMNS, 1 + shift % _COLUMNS, i] = (half - differing) * gain
    found, bent = np.full((count, 4), np.nan, np.float32), np.empty((4, count), np.float32)
    for shift in range(len(query)):
        y, x = divmod(shift, _COLUMNS)
        for quadrant in range(4):
            for i in range(count):
                near = np.float32(-1)
                for around in range(9):
                    near = max(near, parts[quadrant, y + around // 3, x + around % 3, i])
                bent[quadrant, i] = max(parts[quadrant, y + 1, x + 1, i], np.float32(_BENDING) * near)
        for i, slot in enumerate(slots):
            correlation = (bent[0, i] + bent[1, i] + bent[2, i] + bent[3, i]) / 4
            if not correlation <= found[i, 0] and slot >= 0 and has_tokens[slot]:
                found[i, 0], found[i, 1] = correlation, min(min(bent[0, i], bent[1, i]), min(bent[2, i], bent[3, i]))
                found[i, 2], found[i, 3] = (x - ACROSS) / grid[1], (y - UP) / grid[0]
    return found
