"""Walks through rooms that are joined by doorways."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from loopclosure.camera import Camera
from loopclosure.synthetic import textures
from loopclosure.synthetic.paths import follow
from loopclosure.synthetic.walk import Walk
from loopclosure.synthetic.world import Face, Point, box, slab, wall

ROOM = 6.0
"""Rooms are squares on a grid of this pitch. Room (0, 0) is centred on the origin."""

STOREY = 3.5
"""Metres from one floor to the next."""

_HALF = 2.85
_HEIGHT = 2.8
_DOOR_HALF = 0.8
_DOOR_HEIGHT = 2.2
_STYLES = (textures.gallery, textures.shelves, textures.mural, textures.notices)

Cell = tuple[int, int]


def two_laps(seed: int = 0, camera: Camera | None = None, step: float = 0.3) -> Walk:
    """Twice round four rooms. The second lap takes a wider line, with a darker exposure."""
    rng = np.random.default_rng(seed)
    ring = [(0, 0), (1, 0), (1, 1), (0, 1)]
    faces = _building([*ring, ring[0]], rng)
    first, second = (
        [(x * ROOM + (2 * x - 1) * outward, y * ROOM + (2 * y - 1) * outward) for x, y in ring]
        for outward in (-0.15, 0.2)
    )
    poses = follow([(0.5, 0.15), *first[1:], (0.15, -0.2), *second[1:], (-0.2, 1.5)], step, rng)
    walk = Walk.through(faces, poses, camera)
    return replace(walk, gains=np.interp(np.linspace(0, 1, len(walk)), [0.45, 0.5], [1, 0.7]))


def one_way(seed: int = 0, camera: Camera | None = None, step: float = 0.3, length: float = 60) -> Walk:
    """About `length` metres through ever new rooms."""
    rng = np.random.default_rng(seed)
    route = _staircase(max(2, round(length / ROOM) + 1))
    return Walk.through(_building(route, rng), follow(_centres(route), step, rng), camera)


def poster_rooms(seed: int = 0, camera: Camera | None = None, step: float = 0.3) -> Walk:
    """Six rooms and no revisit. In the second and the sixth, the camera walks towards the same large poster."""
    rng = np.random.default_rng(seed)
    route = _staircase(6)
    faces = _building(route, rng)
    poster = textures.framed(textures.mural(rng, 2.4, 1.7), 20)
    for x, y in _centres([route[1], route[5]]):
        faces.append(wall((x + _HALF - 0.02, y + 1.2), (x + _HALF - 0.02, y - 1.2), 0.6, 2.3, lambda *_: poster))
    return Walk.through(faces, follow(_centres(route), step, rng), camera)


def storeys(seed: int = 0, camera: Camera | None = None, step: float = 0.3, count: int = 3, lift: int = 0) -> Walk:
    """Once round the four rooms of each of `count` identical storeys, and then round the first again.

    The camera changes storey at the start of the round, facing one way. With `lift` 0 that takes a single step.
    Otherwise it takes so many dark frames.
    """
    rng = np.random.default_rng(seed)
    ring = [(0, 0), (1, 0), (1, 1), (0, 1)]
    plan = _building([*ring, ring[0]], rng)
    faces = [face._replace(corner=np.add(face.corner, (0, 0, at * STOREY))) for at in range(count) for face in plan]
    visits = [*range(count), 0]
    poses, gains = [], []
    for storey, following in zip(visits, [*visits[1:], None], strict=True):
        corners = np.array(_centres(ring)) + rng.uniform(-0.15, 0.15, (4, 2))
        lap = follow([(1.5, 0), *corners[1:], corners[0], (1.5, 0)], step, rng)
        ride = np.empty(0) if following is None else np.linspace(storey, following, lift + 2)[1:-1]
        lap = np.concatenate([lap, np.repeat(lap[-1:], len(ride), axis=0)])
        lap[:, 2, 3] += STOREY * np.concatenate([np.full(len(lap) - len(ride), storey), ride])
        poses.append(lap)
        gains += [1.0] * (len(lap) - len(ride)) + [0.0] * len(ride)
    return replace(Walk.through(faces, np.concatenate(poses), camera), gains=np.array(gains))


def _staircase(count: int) -> list[Cell]:
    return [((index + 1) // 2, index // 2) for index in range(count)]


def _centres(route: Sequence[Cell]) -> list[Point]:
    return [(x * ROOM, y * ROOM) for x, y in route]


def _building(route: Sequence[Cell], rng: Generator) -> list[Face]:
    doors = {*pairwise(route), *pairwise(route[::-1])}
    faces = []
    for number, (x, y) in enumerate(dict.fromkeys(route)):
        centre = np.array([x, y]) * ROOM
        for ahead in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            has_door = ((x, y), (x + ahead[0], y + ahead[1])) in doors
            faces += _side(centre, np.array(ahead), has_door, _STYLES[number % len(_STYLES)], rng)
        low, high = tuple(centre - ROOM / 2), tuple(centre + ROOM / 2)
        faces.append(slab(low, high, 0, partial(textures.plaster, rng, tone=rng.uniform(80, 130)), facing_up=True))
        faces.append(slab(low, high, _HEIGHT, partial(textures.plaster, rng, tone=225, contrast=2), facing_up=False))
        for corner in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
            middle, half = centre + corner * rng.uniform(1.7, 2.2, 2), rng.uniform(0.3, 0.5, 2)
            paint = partial(textures.carton, rng)
            faces += box(tuple(middle - half), tuple(middle + half), 0, rng.uniform(0.6, 1.9), paint)
    return faces


def _side(centre: np.ndarray, ahead: np.ndarray, has_door: bool, style: textures.Painter, rng: Generator) -> list[Face]:
    """One wall of a room, with its half of the doorway."""

    def at(right: float, forward: float = _HALF) -> Point:
        return tuple(centre + forward * ahead + right * np.array([ahead[1], -ahead[0]]))

    paint, bare = partial(style, rng), partial(textures.plaster, rng, tone=150)
    if not has_door:
        return [wall(at(-_HALF), at(_HALF), 0, _HEIGHT, paint)]
    low, high = np.sort([at(-_DOOR_HALF), at(_DOOR_HALF, ROOM / 2)], axis=0)
    return [
        wall(at(-_HALF), at(-_DOOR_HALF), 0, _HEIGHT, paint),
        wall(at(_DOOR_HALF), at(_HALF), 0, _HEIGHT, paint),
        wall(at(-_DOOR_HALF), at(_DOOR_HALF), _DOOR_HEIGHT, _HEIGHT, partial(textures.carton, rng)),
        wall(at(-_DOOR_HALF), at(-_DOOR_HALF, ROOM / 2), 0, _DOOR_HEIGHT, bare),
        wall(at(_DOOR_HALF, ROOM / 2), at(_DOOR_HALF), 0, _DOOR_HEIGHT, bare),
        slab(low, high, _DOOR_HEIGHT, bare, facing_up=False),
    ]
