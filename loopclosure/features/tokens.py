"""The kinds of dense token, and how each is kept beside a keyframe."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.errors import MapError
from loopclosure.features import structure

LEARNED_GRID, LEARNED_LENGTH = (16, 16), 128
_PATCHES = LEARNED_GRID[0] * LEARNED_GRID[1]


class TokenKind(NamedTuple):
    """`name` is what `confirmed_by` says. `decode` turns the `size` bytes of an attachment into unit tokens.

    `weight` is what the kind counts for where a view has several.
    """

    name: str
    attachment: str
    grid: tuple[int, int]
    length: int
    size: int
    decode: Callable[[bytes], np.ndarray]
    weight: float = 1.0

    def attachment_of(self, camera: int) -> str:
        return f"{self.attachment} {camera}" if camera else self.attachment


def _structure(data: bytes) -> np.ndarray:
    return structure.structure_tokens(np.frombuffer(bytearray(data), np.uint8, _CELL_BYTES))


def _learned(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.int8, offset=_PATCHES).reshape(*LEARNED_GRID, -1) / np.float32(127)


_CELL_BYTES = structure.ROWS * structure.COLUMNS * structure.CHANNELS
STRUCTURE = TokenKind(
    "structure",
    "gradients",
    structure.TOKEN_GRID,
    structure.TOKEN_LENGTH,
    _CELL_BYTES + structure.LIGHT_CELLS,
    _structure,
)
# A network's tokens say what is there, which changes slowly along a path, so they place a view less sharply.
LEARNED = TokenKind("learned", "tokens", LEARNED_GRID, LEARNED_LENGTH, _PATCHES * (1 + LEARNED_LENGTH), _learned, 0.4)
TOKEN_KINDS = STRUCTURE, LEARNED


def tokens_in(attachments: Mapping[str, bytes], camera: int) -> dict[TokenKind, np.ndarray]:
    """One camera's tokens, of each kind that a keyframe has."""
    tokens = {}
    for kind in TOKEN_KINDS:
        if (data := attachments.get(kind.attachment_of(camera))) is not None:
            if len(data) != kind.size:
                raise MapError(f"the map is damaged: a keyframe's {kind.name} tokens are cut")
            tokens[kind] = kind.decode(data)
    return tokens


def cells_in(attachments: Mapping[str, bytes], camera: int) -> np.ndarray | None:
    """One camera's flat structure cells, from attachments that `tokens_in` has read."""
    data = attachments.get(STRUCTURE.attachment_of(camera))
    return None if data is None else np.frombuffer(data, np.uint8, _CELL_BYTES)


def light_in(attachments: Mapping[str, bytes], camera: int) -> np.ndarray | None:
    """One camera's `structure.light_of`, from attachments that `tokens_in` has read."""
    if (data := attachments.get(STRUCTURE.attachment_of(camera))) is not None:
        return np.frombuffer(data, np.uint8, offset=_CELL_BYTES)
    if (data := attachments.get(LEARNED.attachment_of(camera))) is not None:
        return structure.light_of(np.frombuffer(data, np.uint8, _PATCHES).reshape(LEARNED_GRID))
    return None


def pack_structure(grey: np.ndarray, mask: np.ndarray | None) -> bytes:
    return b"".join(part.data for part in structure.structure_of(grey, mask))


def pack_learned(patch_tokens: np.ndarray, grey: np.ndarray, mask: np.ndarray | None) -> bytes:
    """A network's patch tokens, folded to LEARNED_LENGTH, after each patch's mean grey level."""
    padded = np.pad(patch_tokens, ((0, 0), (0, -patch_tokens.shape[1] % LEARNED_LENGTH)))
    folded = padded.reshape(_PATCHES, -1, LEARNED_LENGTH).sum(axis=1)
    tokens = np.rint(127 * folded / (np.linalg.norm(folded, axis=1, keepdims=True) + 1e-12)).astype(np.int8)
    if mask is not None:
        tokens[structure.masked_cells(mask, LEARNED_GRID).ravel()] = 0
    return cv2.resize(grey, LEARNED_GRID, interpolation=cv2.INTER_AREA).tobytes() + tokens.tobytes()
