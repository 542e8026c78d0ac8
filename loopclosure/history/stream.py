"""One camera's stream of views."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import TokenKind, light_in, tokens_in
from loopclosure.history.change import change_of_view
from loopclosure.history.travellers import travelling_cells
from loopclosure.retrieval.index import WordBag
from loopclosure.retrieval.records import IndexRecord
from loopclosure.retrieval.ridges import FLANKS
from loopclosure.retrieval.search import Appearance
from loopclosure.retrieval.tokens import ShiftedSigns, Signs, centred_signs
from loopclosure.store import Observation
from loopclosure.verification.view import MIN_FEATURES, IndexedFeatures
from loopclosure.vocabulary import Vocabulary

MEMORY = 16  # Views. A longer mean follows a change of light too slowly; a shorter one is mostly the place itself.


class Description(NamedTuple):
    """What a view is by itself. Making one needs no map and no past, so any thread may."""

    indexed: IndexedFeatures
    bag: WordBag
    tokens: Mapping[TokenKind, np.ndarray]
    light: np.ndarray | None = None


def describe(observation: Observation, vocabulary: Vocabulary) -> list[Description]:
    """One for each camera."""
    descriptions = []
    for camera, view in enumerate(observation.views):
        features, indexed = (usable := view.usable), IndexedFeatures(usable)
        words = vocabulary.words(features.descriptors) if len(features) else np.empty(0, np.int32)
        bag = WordBag.of(features, indexed.codes, words)
        tokens = tokens_in(observation.attachments, camera)
        descriptions.append(Description(indexed, bag, tokens, light_in(observation.attachments, camera)))
    return descriptions


class Scene(NamedTuple):
    """A view in the light of its camera's past: what to search with, the cells to ignore, and what to store."""

    appearance: Appearance
    travelling: np.ndarray | None
    record: bytes


class _Milestone(NamedTuple):
    indexed: IndexedFeatures
    signs: Mapping[TokenKind, ShiftedSigns]


class History(NamedTuple):
    """Immutable. `milestones` are the latest keyframes that lie a view apart, and `progress` the change since.

    `means` has each kind's mean token at each position, with the views that it averages. Taking it away removes
    what the last views share: the light, the season, the road and the robot.
    """

    milestones: tuple[_Milestone, ...] = ()
    progress: float = 0.0
    means: Mapping[TokenKind, tuple[np.ndarray, float]] = MappingProxyType({})
    light: np.ndarray | None = None

    def borrowed(self) -> History:
        """As the past of another camera, which was at none of these views."""
        milestones = tuple(_Milestone(milestone.indexed, {}) for milestone in self.milestones)
        means = {kind: (mean, count / 2) for kind, (mean, count) in self.means.items()}
        return History(milestones, np.nan, means)

    def advanced(self, view: Description, descriptor: bytes | None = None) -> tuple[History, Scene]:
        indexed, left = view.indexed, self.milestones[: -FLANKS[0]]
        witnesses = {id(each): each.indexed for each in left[len(left) // 2 :][:1] + left[:1] + left[-2:-1]}
        travelling = travelling_cells(indexed, witnesses.values())
        in_scene = indexed.outside(travelling)
        is_blank = indexed.is_blank(in_scene)
        if in_scene.sum() < MIN_FEATURES:
            progress = self.progress
        elif self.milestones and self.progress >= 0:
            progress = change_of_view(indexed, in_scene, self.milestones[-1].indexed)
        else:
            progress = np.inf
        step = float(np.float32(min(max(0.0, progress - np.nan_to_num(self.progress)), 1.0)))

        signs, means = {}, dict(self.means)
        for kind, tokens in view.tokens.items():
            mean, count = means.get(kind) or (np.zeros(tokens.size, np.float32), 2.0)
            words, valid, mean = centred_signs(tokens.ravel(), mean, step / min(count + 1, MEMORY))
            signs[kind], means[kind] = Signs(kind, words, valid), (mean, min(count + step, MEMORY))
        light = (
            view.light
            if self.light is None or view.light is None
            else self.light + (view.light - self.light.astype(float)) * (step / FLANKS[0])
        )
        packed_light = b"" if light is None else light.astype(np.uint8).tobytes()
        record = IndexRecord(
            step, is_blank, packed_light, {kind: each.words for kind, each in signs.items()}, view.bag.to_bytes()
        )
        shifted = {
            kind: (each if travelling is None else each.without(travelling)).shifted() for kind, each in signs.items()
        }
        flanks = [self.milestones[-flank].signs for flank in FLANKS if flank <= len(self.milestones)]
        earlier = {kind: [each[kind] for each in flanks if kind in each] for kind in signs}
        bag = view.bag if travelling is None else view.bag.subset(in_scene)
        scene = Scene(Appearance(bag, shifted, earlier, step, packed_light, descriptor), travelling, record.to_bytes())
        if progress >= 1:
            milestone = _Milestone(indexed, shifted)
            return History((*self.milestones[1 - MEMORY :], milestone), 0.0, means, light), scene
        return History(self.milestones, max(self.progress, progress), means, light), scene
