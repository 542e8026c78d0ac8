"""What the page says of the run as a whole: the part that was read, the settings, the places and the time taken."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.report.records import RunFacts, spread
from loopclosure.report.table import KeyframeTable
from loopclosure.results import Place

_PLACE_PICTURES = 3


class StageTime(NamedTuple):
    name: str
    mean_ms: float
    worst_ms: float


@dataclass(frozen=True)
class VisitedPlace:
    """`visits` are runs of consecutive rows, and `pictured` a few rows from across them."""

    place: Place
    visits: list[range]
    pictured: list[int]


def part_read(table: KeyframeTable, facts: RunFacts) -> str:
    read = facts.read or range(table.own[0].position, table.own[-1].position + 1)
    count = read.stop - read.start
    if facts.read is None:
        text = f"Frames {read.start} to {read.stop - 1}"
    elif count == facts.total:
        text = f"Read all {count:,} frames" if count > 1 else "Read its one frame"
    else:
        whole = f" of {facts.total:,}" if facts.total and facts.total > count else ""
        text = f"Read {count:,}{whole} frames, from {read.start} to {read.stop - 1}"
    stamps = [keyframe.stamp_ns for keyframe in table.own if keyframe.stamp_ns is not None]
    minutes, seconds = divmod(round((max(stamps) - min(stamps)) / 1e9) if stamps else 0, 60)
    span = f"{minutes:,} min {seconds} s" if minutes else f"{seconds} s"
    return f"{text}; the keyframes span {span}" if minutes or seconds else text


def changed_settings(config: Config) -> dict[str, str]:
    defaults = Config().model_dump(mode="json")
    return {
        f"{section}.{name}": value if isinstance(value, str) else json.dumps(value)
        for section, values in config.model_dump(mode="json").items()
        for name, value in values.items()
        if value != defaults[section][name]
    }


def visited_places(table: KeyframeTable, places: Mapping[int, Place]) -> list[VisitedPlace]:
    """In order of first visit. Keyframes that are in no place of the map are grouped by their own label."""
    members: dict[int | str, list[int]] = {}
    for row, keyframe in enumerate(table.own):
        if place := places.get(keyframe.position):
            members.setdefault(place.text if place.id is None else place.id, []).append(row)
    visited = []
    for rows in members.values():
        own = [places[table.frame(row)] for row in rows]
        probability = float(np.mean([place.probability for place in own]))
        runs = ([row for _, row in run] for _, run in groupby(enumerate(rows), lambda entry: entry[1] - entry[0]))
        # The middles of equal parts, since a place's first and last views are of its neighbours.
        pictured = [rows[index] for index in spread(len(rows), 2 * _PLACE_PICTURES + 1)[1::2]] or rows
        place = replace(own[-1], probability=probability)
        visited.append(VisitedPlace(place, [range(run[0], run[-1] + 1) for run in runs], pictured))
    return visited


def stage_times(seconds: Mapping[str, Sequence[float]], keyframes: int) -> list[StageTime]:
    """A keyframe that skipped a stage spent no time in it."""
    padded = {name: 1000 * np.pad(values, (0, max(keyframes - len(values), 0))) for name, values in seconds.items()}
    return [StageTime(name, float(ms.mean()), float(np.percentile(ms, 99))) for name, ms in padded.items()]
