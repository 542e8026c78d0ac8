"""One camera's stream of views."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import TokenKind, cells_in, light_in, tokens_in
from loopclosure.history.change import change_of_structure, change_of_view
from loopclosure.history.travellers import travelling_cells
from loopclosure.retrieval.index import WordBag
from loopclosure.retrieval.records import IndexRecord
from loopclosure.retrieval.search import Appearance
from loopclosure.retrieval.token_search import FLANKS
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
    cells: np.ndarray | None = None


def describe(observation: Observation, vocabulary: Vocabulary) -> list[Description]:
    """One for each camera."""
    descriptions = []
    for camera, view in enumerate(observation.views):
        features, indexed = (usable := view.usable), IndexedFeatures(usable)
        words = vocabulary.words(features.descriptors) if len(features) else np.empty(0, np.int32)
        bag = WordBag.of(features, indexed.codes, words)
        tokens = tokens_in(observation.attachments, camera)
        light, cells = light_in(observation.attachments, camera), cells_in(observation.attachments, camera)
        descriptions.append(Description(indexed, bag, tokens, light, cells))
    return descriptions


class Sighting(NamedTuple):
    """A view in the light of its camera's past: what to search with, the cells to ignore, and what to store."""

    appearance: Appearance
    travelling: np.ndarray | None
    record: bytes


class _Milestone(NamedTuple):
    indexed: IndexedFeatures
    cells: np.ndarray | None
    signs: Mapping[TokenKind, ShiftedSigns]


Means = Mapping[TokenKind, tuple[np.ndarray, float]]


class History(NamedTuple):
    """Immutable. `milestones` are the latest keyframes that lie a view apart, and `progress` the change since.

    `means` has each kind's mean token at each position, with the views that it averages. Taking it away removes
    what the last views share: the light, the season, the road and the robot.
    """

    milestones: tuple[_Milestone, ...] = ()
    progress: float | None = None
    means: Means = MappingProxyType({})
    light: np.ndarray | None = None

    def borrowed(self) -> History:
        """As the past of another camera, which was at none of these views."""
        milestones = tuple(milestone._replace(signs={}) for milestone in self.milestones)
        return History(milestones, None, {kind: (mean, count / 2) for kind, (mean, count) in self.means.items()})

    def advanced(self, view: Description, descriptor: bytes | None = None) -> tuple[History, Sighting]:
        travelling = travelling_cells(view.indexed, self._witnesses())
        in_scene = view.indexed.outside(travelling)
        progress = self._progress_at(view, in_scene)
        step = float(np.float32(min((progress or 0.0) - (self.progress or 0.0), 1.0)))
        signs, means = self._centred(view, step)
        light = view.light
        if light is not None and self.light is not None:
            light = self.light + (light - self.light.astype(float)) * (step / FLANKS[0])
        packed_light = b"" if light is None else light.astype(np.uint8).tobytes()
        words = {kind: each.words for kind, each in signs.items() if len(view.indexed) >= MIN_FEATURES}
        record = IndexRecord(step, view.indexed.is_blank(in_scene), packed_light, words, view.bag.to_bytes())

        bag = view.bag
        if travelling is not None:
            bag, signs = bag.subset(in_scene), {kind: each.without(travelling) for kind, each in signs.items()}
        shifted = {kind: each.shifted() for kind, each in signs.items()}
        earlier = [self.milestones[-flank].signs for flank in FLANKS if flank <= len(self.milestones)]
        sighting = Sighting(
            Appearance(bag, shifted, earlier, step, packed_light, descriptor), travelling, record.to_bytes()
        )
        if progress is None or progress < 1:
            return History(self.milestones, progress, means, light), sighting
        milestones = (*self.milestones[1 - MEMORY :], _Milestone(view.indexed, view.cells, shifted))
        return History(milestones, 0.0, means, light), sighting

    def _witnesses(self) -> list[IndexedFeatures]:
        """Up to three views that the camera has left, far apart from each other."""
        left = self.milestones[: -FLANKS[0]]
        return [left[index].indexed for index in dict.fromkeys((len(left) // 2, 0, len(left) - 1))] if left else []

    def _progress_at(self, view: Description, in_scene: np.ndarray) -> float | None:
        """It never falls, so a camera that sways to and fro gets no further."""
        if np.count_nonzero(in_scene) < MIN_FEATURES:
            return self.progress
        if self.progress is None:
            return np.inf
        progress, last = self.progress, self.milestones[-1]
        if view.cells is not None and last.cells is not None:
            progress = max(progress, change_of_structure(view.cells, last.cells))
        if progress >= self.progress + 1:
            return progress
        return max(progress, change_of_view(view.indexed, in_scene, last.indexed))

    def _centred(self, view: Description, step: float) -> tuple[dict[TokenKind, Signs], Means]:
        signs, means = {}, dict(self.means)
        for kind, tokens in view.tokens.items():
            # The first few views are mostly themselves, so the mean starts as two views of nothing.
            mean, count = means.get(kind) or (np.zeros(tokens.size, np.float32), 2.0)
            words, valid, mean = centred_signs(tokens.ravel(), mean, step / min(count + 1, MEMORY))
            signs[kind], means[kind] = Signs(kind, words, valid), (mean, min(count + step, MEMORY))
        return signs, means
