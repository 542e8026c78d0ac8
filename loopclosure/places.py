"""Places: keyframes grouped along the keyframe graph, each group with one scene label.

Sequence edges give stretches, which end where the scene changes for good. Loop edges then move a revisit's keyframes
into the places that they revisit. Whole stretches are not merged, since their ends differ from lap to lap, and
every place would soon be joined to its neighbours.
"""

from __future__ import annotations

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from loopclosure.config.places import SceneConfig
from loopclosure.errors import InputError, MapError
from loopclosure.results import Place

MAX_NAME_LENGTH = 200
# Another label starts a new stretch once it has led by this much probability, summed over keyframes.
_LEAD = 3.0
# A keyframe this near to one with a loop shares its place.
_REACH = 3
_LEAST_STORED = 0.005


class Labeller:
    """Gives what the map keeps of a keyframe's scene. The record names its classes, so it outlives the model."""

    def __init__(self, config: SceneConfig) -> None:
        from loopclosure.scenes import SceneClassifier

        self._classifier = SceneClassifier.load(config.model, config.network)

    def describe(self, image: Any) -> bytes:
        shares = self._classifier.label(image).probabilities
        return json.dumps({name: round(share, 3) for name, share in shares.items() if share >= _LEAST_STORED}).encode()


def clean_name(text: str) -> str:
    """A place's name on one line, without outer or repeated spaces."""
    name = " ".join(text.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or any(ord(c) < 32 or 0xD800 <= ord(c) < 0xE000 for c in name):
        raise InputError(f"a place's name must be 1 to {MAX_NAME_LENGTH} characters of text, not {text[:40]!r}")
    return name


@dataclass(eq=False)
class _Group:
    """Keyframes, and the sum of their class probabilities."""

    name: str | None = None
    keys: set[int] = field(default_factory=set)
    totals: Counter[str] = field(default_factory=Counter)
    labelled: int = 0
    first: int | None = None

    def add(self, key: int, scene: dict[str, float]) -> None:
        self.keys.add(key)
        self.totals.update(scene)
        self.labelled += bool(scene)
        self.first = key if self.first is None else min(self.first, key)

    def remove(self, key: int, scene: dict[str, float]) -> None:
        self.keys.remove(key)
        self.totals.subtract(scene)
        self.labelled -= bool(scene)
        if key == self.first:
            self.first = min(self.keys, default=None)

    def place(self) -> Place:
        if not self.labelled:
            return Place(self.first, "", 0.0, self.name)
        # Rounding keeps the answer independent of the order in which keyframes came and went.
        label, total = min(self.totals.items(), key=lambda item: (-round(item[1], 6), item[0]))
        return Place(self.first, label, round(round(total, 6) / self.labelled, 3), self.name)


@dataclass(eq=False)
class _Stretch:
    """Consecutive keyframes. `leads` has each other label's lead over theirs, and the key at which it began."""

    visit: _Group = field(default_factory=_Group)
    home: _Group = field(default_factory=_Group)
    leads: dict[str, tuple[float, int]] = field(default_factory=dict)


@dataclass(eq=False)
class _Keyframe:
    scene: dict[str, float]
    stretch: _Stretch
    named: _Group | None = None
    group: _Group | None = None
    revisits: int | None = None


class Places:
    """The places of a map. Keys grow with time, and a place's id is its first key. Not thread-safe."""

    def __init__(self, config: SceneConfig) -> None:
        self._longest = config.place_keyframes
        self._keyframes: dict[int, _Keyframe] = {}

    def restore(
        self, rows: Iterable[tuple[int, int | None, bytes | None, str | None]], loops: Iterable[tuple[int, int]]
    ) -> None:
        """From (key, previous key, scene record, name) in key order, and the loops' pairs of keys."""
        named: dict[str, _Group] = {}
        for key, previous, record, name in rows:
            self._append(key, previous, record)
            if name is not None:
                self._keyframes[key].named = named.setdefault(name, _Group(name))
        for first, second in loops:
            self._link(first, second)
        self._assign_all()

    def add(self, key: int, previous_key: int | None, record: bytes | None) -> None:
        for stretch in self._append(key, previous_key, record):
            self._assign(stretch)

    def join(self, query_key: int, match_key: int) -> None:
        if keyframe := self._link(query_key, match_key):
            self._assign(keyframe.stretch)

    def remove(self, key: int) -> None:
        keyframe = self._keyframes.pop(key)
        keyframe.stretch.visit.remove(key, keyframe.scene)
        if keyframe.group:
            keyframe.group.remove(key, keyframe.scene)

    def of(self, key: int) -> Place:
        """A keyframe's place as it is known now; later keyframes and loops may still change it."""
        return self._group_of(key).place()

    def locate(self, match_key: int | None, record: bytes | None) -> Place | None:
        """The place of a query: its match's, or without one the query's own label."""
        place = None if match_key is None else self.of(match_key)
        if (place and place.label) or not (scene := _parse(record)):
            return place
        label = max(scene, key=scene.__getitem__)
        return Place(place.id if place else None, label, scene[label], place.name if place else None)

    def members(self) -> dict[Place, list[int]]:
        """Each place's keys, in order of first visit."""
        self._assign_all()
        return {group.place(): sorted(group.keys) for group in dict.fromkeys(map(self._group_of, self._keyframes))}

    def _group_of(self, key: int) -> _Group:
        keyframe = self._keyframes[key]
        return keyframe.named or keyframe.group or keyframe.stretch.home

    def _append(self, key: int, previous_key: int | None, record: bytes | None) -> list[_Stretch]:
        """Returns the stretches that changed."""
        previous = None if previous_key is None else self._keyframes.get(previous_key)
        stretch = previous.stretch if previous and len(previous.stretch.visit.keys) < self._longest else _Stretch()
        scene = _parse(record)
        self._keyframes[key] = _Keyframe(scene, stretch)
        stretch.visit.add(key, scene)
        held = scene.get(stretch.visit.place().label, 0)
        leads = {label: stretch.leads.get(label, (0.0, key)) for label in (*stretch.leads, *scene)}
        leads = {label: (lead + scene.get(label, 0) - held, since) for label, (lead, since) in leads.items()}
        stretch.leads = {label: lead for label, lead in leads.items() if lead[0] > 0}
        lead, since = max(stretch.leads.values(), default=(0, key))
        return [stretch, self._split(stretch, since)] if lead > _LEAD else [stretch]

    def _split(self, stretch: _Stretch, since: int) -> _Stretch:
        tail = _Stretch()
        for key in sorted(key for key in stretch.visit.keys if key >= since):
            keyframe = self._keyframes[key]
            stretch.visit.remove(key, keyframe.scene)
            tail.visit.add(key, keyframe.scene)
            keyframe.stretch = tail
        stretch.leads = {}
        return tail

    def _link(self, first: int, second: int) -> _Keyframe | None:
        """Make the later keyframe follow the earlier, unless only the later has a name. Returns the follower."""
        if first not in self._keyframes or second not in self._keyframes:
            return None
        leader, follower = sorted((first, second), key=lambda key: (self._keyframes[key].named is None, key))
        keyframe, led_by = self._keyframes[follower], self._keyframes[leader]
        if led_by.named or (keyframe.revisits not in self._keyframes and keyframe.stretch is not led_by.stretch):
            keyframe.revisits = leader
        return keyframe

    def _assign_all(self) -> None:
        for stretch in dict.fromkeys(keyframe.stretch for keyframe in self._keyframes.values()):
            self._assign(stretch)

    def _assign(self, stretch: _Stretch) -> None:
        keys = sorted(stretch.visit.keys)
        revisited = (self._keyframes[key].revisits for key in keys)
        anchors = {
            i: self._group_of(key) for i, key in enumerate(revisited) if key is not None and key in self._keyframes
        }
        looped = list(anchors)
        for index, key in enumerate(keys):
            keyframe = self._keyframes[key]
            group = keyframe.named or anchors.get(index) or _beside(index, looped, anchors) or stretch.home
            if group is not keyframe.group:
                if keyframe.group:
                    keyframe.group.remove(key, keyframe.scene)
                group.add(key, keyframe.scene)
                keyframe.group = group


def _beside(index: int, looped: list[int], anchors: dict[int, _Group]) -> _Group | None:
    """The place of a keyframe without a loop, from those around it that have one."""
    after = bisect_left(looped, index)
    around = looped[max(after - 1, 0) : after + 1]
    if len(around) == 2 and anchors[around[0]] is anchors[around[1]] and around[1] - around[0] <= 4 * _REACH:
        return anchors[around[0]]
    # A name is a user's statement, so it is not extended on a guess.
    near = [other for other in around if abs(other - index) <= _REACH and anchors[other].name is None]
    return anchors[min(near, key=lambda other: abs(other - index))] if near else None


def _parse(record: bytes | None) -> dict[str, float]:
    try:
        return {label: float(share) for label, share in json.loads(record or b"{}").items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise MapError(f"the map is damaged: a keyframe's scene record cannot be read ({error})") from error
