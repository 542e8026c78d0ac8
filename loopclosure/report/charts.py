"""The numbers behind the page's charts. Coordinates are for SVG, so y points down."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

_PLAN_WIDTH = 1000


class Plan(NamedTuple):
    """A trajectory from above, as SVG paths."""

    route: str
    loops: str
    ends: str
    start: tuple[float, float]


class Plans(NamedTuple):
    plans: dict[str, Plan]
    height: int
    axes: str
    bar_metres: float
    bar_percent: float


class Stay(NamedTuple):
    """Consecutive keyframes in one place. `start` and `length` are percentages of the run."""

    start: float
    length: float
    first: int
    last: int
    place: int | None
    label: str


class Stage(NamedTuple):
    name: str
    mean_ms: float
    worst_ms: float


def segments(rows: Iterable[Sequence[float]] | np.ndarray) -> str:
    """An SVG path with a line for each x, y, x, y."""
    return "".join(dict.fromkeys("M{:.0f} {:.0f}L{:.0f} {:.0f}".format(*row) for row in rows))


def dots(points: Iterable[Sequence[float]] | np.ndarray) -> str:
    return "".join(dict.fromkeys("M{:.0f} {:.0f}h.1".format(*point) for point in points))


def plans_of(trajectories: Mapping[str, Mapping[int, np.ndarray]], loops: Sequence[tuple[int, int]]) -> Plans:
    """All at one scale, seen along the axis on which they move least."""
    points = {name: np.array([pose[:3, 3] for pose in poses.values()]) for name, poses in trajectories.items()}
    every = np.vstack(list(points.values()))
    kept = np.delete([0, 1, 2], 2 - np.ptp(every, axis=0)[::-1].argmin())
    middle, extent = (every.min(axis=0) + every.max(axis=0))[kept] / 2, np.ptp(every, axis=0)[kept]
    metres = max(1.1 * extent[0], 1.1 * extent[1] / 0.8, 0.01)
    height = round(_PLAN_WIDTH * np.clip(1.1 * extent[1] / metres, 0.3, 0.8))
    plans = {}
    for name, poses in trajectories.items():
        flat = (points[name][:, kept] - middle) * [_PLAN_WIDTH / metres, -_PLAN_WIDTH / metres] + [
            _PLAN_WIDTH / 2,
            height / 2,
        ]
        at = dict(zip(poses, flat.tolist(), strict=True))
        links = [at[query] + at[match] for query, match in loops if query in at and match in at]
        route = "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in at.values())
        plans[name] = Plan(route, segments(links), dots(at[query] for query, _ in loops if query in at), tuple(flat[0]))
    decade = 10.0 ** math.floor(math.log10(metres / 4))
    bar = max(step * decade for step in (1, 2, 5) if step * decade <= 1.001 * metres / 4)
    return Plans(plans, height, "{} to the right, {} up".format(*np.array(list("xyz"))[kept]), bar, 100 * bar / metres)


def stays_of(positions: Sequence[int], places: Mapping[int, tuple[int | None, str]]) -> list[Stay]:
    stays, share = [], 100 / max(len(positions), 1)
    for place, group in groupby(range(len(positions)), lambda index: places.get(positions[index])):
        indices = list(group)
        if place is not None:
            first, last = positions[indices[0]], positions[indices[-1]]
            stays.append(Stay(indices[0] * share, len(indices) * share, first, last, *place))
    return stays


def colours_of(labels: Iterable[str]) -> dict[str, str]:
    """Hues a golden angle apart, and grey for what has no label."""
    colours = {}
    for index, label in enumerate(dict.fromkeys(labels)):
        rgb = colorsys.hls_to_rgb(0.58 + 0.382 * index, 0.74, 0 if label in ("", "unknown") else 0.6)
        colours[label] = "#" + bytes(round(255 * channel) for channel in rgb).hex()
    return colours


def stages_of(seconds: Mapping[str, Sequence[float]], keyframes: int) -> list[Stage]:
    """A keyframe that skipped a stage spent no time in it."""
    padded = {name: 1000 * np.pad(values, (0, max(keyframes - len(values), 0))) for name, values in seconds.items()}
    return [Stage(name, float(values.mean()), float(np.percentile(values, 99))) for name, values in padded.items()]
