"""Endless made-up keyframes with the word statistics of real photographs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from loopclosure import Config, Features
from loopclosure.features.extraction import extractor_for
from loopclosure.features.image import resized
from loopclosure.features.structure import COLUMNS, ROWS, structure_of
from loopclosure.features.tokens import STRUCTURE
from loopclosure.sources.images import is_image, read_image
from loopclosure.store import Observation, View

_SIZE = (640, 480)
_TILES = 8  # A 4 x 2 grid.
_CHANGED_BITS = 0.06


def distractors(folders: list[Path], count: int = 1000) -> Iterator[Observation]:
    """Each takes every tile's features and structure from another photograph, and changes some of their bits.

    Words thus keep their frequencies, bursts, angles and places, and no two keyframes are alike.
    """
    extract, rng = extractor_for("orb", Config().features), np.random.default_rng(0)
    paths = sorted(path for folder in folders for path in folder.rglob("*") if is_image(path))
    images = [resized(read_image(path), _SIZE) for path in paths]
    found, structures = list(map(extract, images)), [structure_of(image) for image in images]
    cells = np.array([cells for cells, _ in structures]).reshape(len(images), 2, ROWS // 2, 4, COLUMNS // 4, -1)
    points, descriptors, angles, scales = (
        np.concatenate([getattr(each, name) for each in found])
        for name in ("points", "descriptors", "angles", "scales")
    )
    tiles = (points[:, 1] // 240 * 4 + points[:, 0] // 160).astype(int)
    groups = np.repeat(np.arange(len(found)), [len(each) for each in found]) * _TILES + tiles
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups, minlength=len(found) * _TILES)))
    noise = np.packbits(rng.random((65_536, 256)) < _CHANGED_BITS, axis=1)
    while True:
        chosen = rng.integers(len(found), size=(2, _TILES)) * _TILES + np.arange(_TILES)
        # The second round of tiles only tops up a sparse first.
        rows = np.resize(np.concatenate([members[group] for group in chosen.ravel()]), count)
        start = rng.integers(len(noise) - count)
        changed = descriptors.take(rows, 0) ^ noise[start : start + count]
        features = Features.trusted(points.take(rows, 0), changed, _SIZE, angles[rows], scales[rows])
        photographs = (chosen[0] // _TILES).reshape(2, 4)
        mosaic = cells[photographs, np.arange(2)[:, None], :, np.arange(4)].transpose(0, 2, 1, 3, 4)
        tokens = {STRUCTURE.attachment: mosaic.tobytes() + structures[photographs[0, 0]][1].tobytes()}
        yield Observation((View(features),), int(rng.integers(1, 1 << 62)), tokens)
