"""A warehouse whose aisles look alike."""

from functools import partial

import numpy as np
from numpy.random import Generator

from loopclosure.camera import Camera
from loopclosure.synthetic import textures
from loopclosure.synthetic.paths import follow, pose_at
from loopclosure.synthetic.walk import Walk
from loopclosure.synthetic.world import Face, box, slab, wall

_AISLES = 4
_PITCH = 4.0
_HALF_AISLE = 1.2
_BAYS, _BAY = 5, 1.8
_LEVELS, _LEVEL = 3, 1.1
_LENGTH, _HEIGHT = _BAYS * _BAY, _LEVELS * _LEVEL
_CROSSING = 3.0
_STEEL = 0.14


def warehouse(seed: int = 0, camera: Camera | None = None, step: float = 0.3, identical: bool = False) -> Walk:
    """Up and down four aisles, then up the first again.

    All aisles have the same racks, signs and floor. Only their goods differ, unless `identical`.
    """
    rng = np.random.default_rng(seed)
    fittings, goods = _fittings(rng), _goods(rng)
    faces = []
    for aisle in range(_AISLES):
        faces += [face._replace(corner=np.add(face.corner, (0, aisle * _PITCH, 0))) for face in fittings + goods]
        goods = goods if identical else _goods(rng)
    near, far, low, high = -_CROSSING, _LENGTH + _CROSSING, -_PITCH / 2, (_AISLES - 0.5) * _PITCH
    for left, right in (((far, low), (near, low)), ((near, high), (far, high))):
        faces.append(wall(left, right, 0, _HEIGHT, partial(textures.gallery, rng)))
    ends = (near / 2, _LENGTH + _CROSSING / 2)
    route = [(x, aisle * _PITCH) for aisle in range(_AISLES) for x in (ends[::-1] if aisle % 2 else ends)]
    poses = follow([(0, 0), *route[1:], (ends[0], 0.2), (_LENGTH - 1, 0.2)], step, rng, rounding=0.5)
    return Walk.through(faces, poses, camera)


def aisle_pose(aisle: int, along: float) -> np.ndarray:
    """In the middle of aisle 0 to 3, `along` 0 to 9 metres from its start, looking the way of aisles 0 and 2."""
    return pose_at(along, aisle * _PITCH, 0)


def _fittings(rng: Generator) -> list[Face]:
    """One aisle without its goods, with its stretch of both crossings."""
    near, far, side = -_CROSSING, _LENGTH + _CROSSING, _PITCH / 2
    board, steel = partial(textures.notices, rng), partial(textures.mural, rng)
    faces = [
        slab((near, -side), (far, side), 0, partial(textures.plaster, rng, tone=120), facing_up=True),
        slab((near, -side), (far, side), _HEIGHT, partial(textures.plaster, rng, tone=215), facing_up=False),
    ]
    for sign in (1, -1):
        front, back = sign * _HALF_AISLE, sign * side
        low, high = sorted((front, back))
        faces.append(wall((0, high), (0, low), 0, _HEIGHT, board))
        faces.append(wall((_LENGTH, low), (_LENGTH, high), 0, _HEIGHT, board))
        left, right = (0, _LENGTH)[::sign]
        behind = back - sign * 0.01
        faces.append(wall((left, behind), (right, behind), 0, _HEIGHT, partial(textures.plaster, rng, tone=45)))
        for top in np.arange(1, _LEVELS + 1) * _LEVEL:
            faces.append(wall((left, front), (right, front), top - _STEEL, top, steel))
            for height, up in ((top - _STEEL, False), (top, True)):
                faces.append(
                    slab((0, low), (_LENGTH, high), height, partial(textures.plaster, rng, tone=70), facing_up=up)
                )
        for x in np.linspace(0.01, _LENGTH - _STEEL - 0.01, _BAYS + 1):
            low, high = sorted((front - sign * 0.05, back))
            faces += box((x, low), (x + _STEEL, high), 0, _HEIGHT, partial(_upright, rng))[:4]
    return faces


def _upright(rng: Generator, width: float, height: float) -> np.ndarray:
    return textures.mural(rng, width, height) if width <= 2 * _STEEL else textures.carton(rng, width, height)


def _goods(rng: Generator) -> list[Face]:
    """Cartons on one aisle's racks, and the shelves along the walls at its ends."""
    near, far, side = -_CROSSING, _LENGTH + _CROSSING, _PITCH / 2
    stocked = partial(textures.shelves, rng)
    faces = [
        wall((far, side), (far, -side), 0, _HEIGHT, stocked),
        wall((near, -side), (near, side), 0, _HEIGHT, stocked),
    ]
    for sign, level, slot in np.ndindex(2, _LEVELS, 2 * _BAYS):
        if rng.random() < 0.85:
            width, setback, tall = rng.uniform((0.5, 0.02, 0.45), (0.72, 0.15, 0.92))
            x = slot // 2 * _BAY + _STEEL + slot % 2 * 0.78 + rng.uniform(0, 0.75 - width)
            low, high = sorted((2 * sign - 1) * np.array([_HALF_AISLE + setback, _HALF_AISLE + 0.7]))
            faces += box(
                (x, low), (x + width, high), level * _LEVEL, level * _LEVEL + tall, partial(textures.carton, rng)
            )
    return faces
