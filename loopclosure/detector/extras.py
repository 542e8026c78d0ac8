"""Place labels and the learned day-night recogniser. Neither is imported or run unless it is in use."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from loopclosure.config import Config
from loopclosure.results import Place
from loopclosure.store import Keyframe, Link, MapStore, Observation

if TYPE_CHECKING:
    from loopclosure.detector.learned import LearnedRecogniser
    from loopclosure.places import Labeller, Places

SCENE, NAME, LEARNED, TOKENS = "scene", "name", "learned", "tokens"


def stored_places(store: MapStore, config: Config) -> Places:
    from loopclosure.places import Places

    scenes, names = dict(store.attachments(SCENE)), dict(store.attachments(NAME))
    previous = dict(store.sequence())
    rows = ((key, previous[key], scenes.get(key), names[key].decode() if key in names else None) for key in previous)
    places = Places(config.scenes)
    places.restore(rows, (pair for pair in store.linked_keyframes() if pair[0] in previous and pair[1] in previous))
    return places


class Extras:
    def __init__(self, store: MapStore, config: Config) -> None:
        self._store, self._config = store, config
        self._labeller: Labeller | None = None
        self.places: Places | None = None
        self.night: LearnedRecogniser | None = None
        if config.scenes.enabled:
            from loopclosure import places

            self._labeller, self.places = places.Labeller(config.scenes), places.Places(config.scenes)
        if config.learned.enabled:
            from loopclosure.detector import learned

            self.night = learned.LearnedRecogniser(config, lambda key: store.attachment(key, TOKENS) or b"")

    def restore(self) -> None:
        if self.places is not None or self._store.has_attachments(SCENE) or self._store.has_attachments(NAME):
            self.restore_places()
        if self.night is not None:
            self.night.restore(self._learned_rows(), self._store.linked_keyframes())

    def restore_places(self) -> None:
        self.places = stored_places(self._store, self._config)

    def _learned_rows(self) -> Iterator[tuple[int, int | None, bytes]]:
        previous = dict(self._store.sequence())
        return ((key, previous[key], data) for key, data in self._store.attachments(LEARNED))

    def described(self, observation: Observation, image: Any, mask: Any) -> Observation:
        """With what only the first camera's image can tell. Needs no lock."""
        if self._labeller is not None:
            start = time.perf_counter()
            observation.attachments[SCENE] = self._labeller.describe(image)
            observation.seconds["scene"] = time.perf_counter() - start
        if self.night is not None:
            start = time.perf_counter()
            observation = replace(observation, learned=self.night.describe(image, mask))
            observation.seconds["learned"] = time.perf_counter() - start
        return observation

    def commit(self, keyframe: Keyframe, observation: Observation, learned: Any) -> None:
        if self.night is not None and learned is not None:
            self.night.commit(learned)
        if self.places is not None:
            previous = self._store.before(keyframe)
            self.places.add(
                keyframe.key, None if previous is None else previous.key, observation.attachments.get(SCENE)
            )

    def join(self, links: Iterable[Link]) -> None:
        if self.places is not None:
            for link in links:
                self.places.join(link.query, link.match)

    def remove(self, key: int) -> None:
        for extra in (self.night, self.places):
            if extra is not None:
                extra.remove(key)

    def place_of(self, key: int) -> Place | None:
        return None if self.places is None else self.places.of(key)

    def locate(self, match_key: int | None, observation: Observation) -> Place | None:
        return None if self.places is None else self.places.locate(match_key, observation.attachments.get(SCENE))
