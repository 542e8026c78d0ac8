"""Keyframes grouped along the keyframe graph, each group with one scene label.

Sequence edges give visits, which end where the scene changes for good. Loop edges then move a revisit's keyframes
into the places that they revisit. Whole visits are not merged, since their ends differ from lap to lap, and
every place would soon be joined to its neighbours.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from loopclosure.config.places import SceneConfig
from loopclosure.places.labels import label_of, likeliest, probabilities_in
from loopclosure.results import Place

# Another label starts a new visit once it has led by this much probability, summed over keyframes.
_LEAD = 3.0
# A keyframe this near to one with a loop shares its place.
_REACH = 3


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
        return Place(self.first, *label_of(self.totals, self.labelled), self.name)


@dataclass(eq=False)
class _Visit:
    """Consecutive keyframes, all in `own`. Those that revisit no other place are in `home`, the visit's place.

    `leads` has each other label's lead over theirs, and the key at which it began.
    """

    own: _Group = field(default_factory=_Group)
    home: _Group = field(default_factory=_Group)
    leads: dict[str, tuple[float, int]] = field(default_factory=dict)


@dataclass(eq=False)
class _Member:
    scene: dict[str, float]
    visit: _Visit
    named: _Group | None = None
    group: _Group | None = None
    revisits: int | None = None


class Places:
    """The places of a map. Keys grow with time, and a place's id is its first key. Not thread-safe."""

    def __init__(self, config: SceneConfig) -> None:
        self._longest = config.place_keyframes
        self._keyframes: dict[int, _Member] = {}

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
        for visit in self._append(key, previous_key, record):
            self._assign(visit)

    def join(self, query_key: int, match_key: int) -> None:
        if keyframe := self._link(query_key, match_key):
            self._assign(keyframe.visit)

    def remove(self, key: int) -> None:
        keyframe = self._keyframes.pop(key)
        keyframe.visit.own.remove(key, keyframe.scene)
        if keyframe.group:
            keyframe.group.remove(key, keyframe.scene)

    def __contains__(self, key: int) -> bool:
        return key in self._keyframes

    def of(self, key: int) -> Place:
        """A keyframe's place as it is known now; later keyframes and loops may still change it."""
        return self._group_of(key).place()

    def locate(self, match_key: int | None, record: bytes | None) -> Place | None:
        """The place of a query: its match's, or without one the query's own label."""
        scene = probabilities_in(record)
        return self.with_own_label(match_key, *label_of(scene, bool(scene)))

    def with_own_label(self, key: int | None, label: str, probability: float) -> Place | None:
        """A keyframe's place, if there is one. The label of a frame that is not stored fills in for a missing one."""
        place = None if key is None else self.of(key)
        if (place and place.label) or not label:
            return place
        return Place(place.id if place else None, label, probability, place.name if place else None)

    def members(self) -> dict[Place, list[int]]:
        """Each place's keys, in order of first visit."""
        self._assign_all()
        return {group.place(): sorted(group.keys) for group in dict.fromkeys(map(self._group_of, self._keyframes))}

    def _group_of(self, key: int) -> _Group:
        keyframe = self._keyframes[key]
        return keyframe.named or keyframe.group or keyframe.visit.home

    def _append(self, key: int, previous_key: int | None, record: bytes | None) -> list[_Visit]:
        """Returns the visits that changed."""
        previous = None if previous_key is None else self._keyframes.get(previous_key)
        visit = previous.visit if previous and len(previous.visit.own.keys) < self._longest else _Visit()
        scene = probabilities_in(record)
        self._keyframes[key] = _Member(scene, visit)
        visit.own.add(key, scene)
        held = scene.get(likeliest(visit.own.totals), 0) if scene else 0
        leads = {label: visit.leads.get(label, (0.0, key)) for label in (*visit.leads, *scene)}
        leads = {label: (lead + scene.get(label, 0) - held, since) for label, (lead, since) in leads.items()}
        visit.leads = {label: lead for label, lead in leads.items() if lead[0] > 0}
        lead, since = max(visit.leads.values(), default=(0, key))
        return [visit, self._split(visit, since)] if lead > _LEAD else [visit]

    def _split(self, visit: _Visit, since: int) -> _Visit:
        tail = _Visit()
        for key in sorted(key for key in visit.own.keys if key >= since):
            keyframe = self._keyframes[key]
            visit.own.remove(key, keyframe.scene)
            tail.own.add(key, keyframe.scene)
            keyframe.visit = tail
        visit.leads = {}
        return tail

    def _link(self, first: int, second: int) -> _Member | None:
        """Make the later keyframe follow the earlier, unless only the later has a name. Returns the follower."""
        if first not in self._keyframes or second not in self._keyframes:
            return None
        leader, follower = sorted((first, second), key=lambda key: (self._keyframes[key].named is None, key))
        keyframe, led_by = self._keyframes[follower], self._keyframes[leader]
        if led_by.named or (keyframe.revisits not in self._keyframes and keyframe.visit is not led_by.visit):
            keyframe.revisits = leader
        return keyframe

    def _assign_all(self) -> None:
        for visit in dict.fromkeys(keyframe.visit for keyframe in self._keyframes.values()):
            self._assign(visit)

    def _assign(self, visit: _Visit) -> None:
        keys = sorted(visit.own.keys)
        revisited = (self._keyframes[key].revisits for key in keys)
        anchors = {
            i: self._group_of(key) for i, key in enumerate(revisited) if key is not None and key in self._keyframes
        }
        looped = list(anchors)
        for index, key in enumerate(keys):
            keyframe = self._keyframes[key]
            group = keyframe.named or anchors.get(index) or _beside(index, looped, anchors) or visit.home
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
