"""The store, and the indices that are kept in step with it."""

from __future__ import annotations

import logging
import os
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.detector.arguments import VocabularySource, checked_vocabulary
from loopclosure.detector.extras import Extras
from loopclosure.detector.recognition import RECORD_VERSION, Comparison, Description, Recogniser, Recognition, Step
from loopclosure.errors import InputError, MapError, VocabularyError
from loopclosure.features import Features
from loopclosure.store import Keyframe, Link, MapStore, Observation, View
from loopclosure.verification.view import IndexedFeatures
from loopclosure.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_CACHED_VIEWS = 48
_OVERLAP = 0.4  # The cosine between two optical axes.
_CHECKED_ON_OPENING = 64 << 20  # Bytes. The features of a larger map are checked as they are read.


class Seen(NamedTuple):
    """One camera's view of a keyframe, which need not be stored yet."""

    keyframe: Keyframe
    camera: int
    shot: View
    view: IndexedFeatures


class Pending(NamedTuple):
    """What a new keyframe recognised, for each camera, and what adding it will change."""

    recognitions: list[Recognition]
    steps: list[Step]
    learned: Any


def require_vocabulary(store: MapStore, wanted: Vocabulary | None) -> Vocabulary:
    """The map's own vocabulary, or an error if it is not the wanted one."""
    stored = store.vocabulary()
    if wanted is not None and wanted.fingerprint != stored.fingerprint:
        ours, theirs = (f"{each.size} {each.descriptor} words, {each.fingerprint[:12]}" for each in (stored, wanted))
        raise VocabularyError(
            f"{store.name} was made with another vocabulary ({ours}) than {wanted.name} ({theirs}); "
            "`loopclosure map reindex` moves a map to a new one"
        )
    return wanted or stored


class Memory:
    """Only the index and a few views are held in memory; features stay in the store.

    `indexed` limits the search to some keys.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        read_only: bool,
        vocabulary: VocabularySource,
        config: Config,
        indexed: range | None = None,
    ) -> None:
        if read_only and path is None:
            raise InputError("read_only needs a map file")
        wanted = checked_vocabulary(vocabulary)
        self._cache: OrderedDict[int, tuple[View, IndexedFeatures]] = OrderedDict()
        self._beside: dict[int, list[int]] = {}  # For each camera, the views that overlapping ones have not yet left.
        with ExitStack() as undo:
            self.store = store = undo.enter_context(MapStore(path, read_only, create=True))
            self.vocabulary = (wanted or Vocabulary.default()) if store.is_blank else require_vocabulary(store, wanted)
            self.recogniser = Recogniser(self.vocabulary, config, self._view)
            self.extras = Extras(store, config)
            self.next_key = 0 if store.is_blank else store.next_key()
            self.sessions = {} if store.is_blank else store.sessions()
            if store.is_blank:
                store.initialise(self.vocabulary, RECORD_VERSION)
            elif indexed is None:
                self._open()
            else:
                self._restore(indexed)
            self.count = len(store)
            undo.pop_all()

    def _open(self) -> None:
        assert self.store.path is not None
        if self.store.path.stat().st_size <= _CHECKED_ON_OPENING:
            self.store.check()
        self._restore(range(self.next_key))
        self.extras.restore()

    def _restore(self, keys: range) -> None:
        store, rows = self.store, self.store.records(keys)
        if store.meta("record_version") != RECORD_VERSION:
            logger.info("%s was indexed by another release; indexing its features again", store.name)
            if store.read_only:
                rows = ((key, previous, self._record(key)) for key, previous, _ in rows)
            else:
                self._rewrite_records()
        overlaps = (pair for row in store.multi_camera_keyframes(keys) for pair in self._overlaps(*row))
        self.recogniser.restore(rows, store.view_count(keys), chain(overlaps, store.linked_views(keys)))

    def _overlaps(self, key: int, session: int, cameras: int) -> Iterator[tuple[int, int]]:
        """Views of one keyframe that look the same way. They are one place, and not look-alikes of each other."""
        rig = self.sessions[session].rig if session in self.sessions else None
        for camera in range(1, cameras):
            for other in range(camera):
                if rig is None or rig.first_T_cameras[camera][:3, 2] @ rig.first_T_cameras[other][:3, 2] > _OVERLAP:
                    yield key + camera, key + other

    def _record(self, key: int) -> bytes:
        return self.recogniser.record(self.recogniser.describe(self.store.view(key).usable))

    def _rewrite_records(self) -> None:
        with self.store.writing():
            for keyframe in self.store.keyframes():
                for camera, key in enumerate(keyframe.view_keys):
                    self.store.set_record(keyframe, camera, self._record(key))
            self.store.set_meta("record_version", RECORD_VERSION)

    def _cached(self, key: int) -> tuple[View, IndexedFeatures]:
        if key in self._cache:
            self._cache.move_to_end(key)
        else:
            shot = self.store.view(key)
            self._keep(key, shot, IndexedFeatures(shot.usable))
        return self._cache[key]

    def _keep(self, key: int, shot: View, view: IndexedFeatures) -> None:
        self._cache[key] = shot, view
        if len(self._cache) > _CACHED_VIEWS:
            self._cache.popitem(last=False)

    def _view(self, key: int) -> IndexedFeatures:
        try:
            return self._cached(key)[1]
        except MapError:
            if self.store.keyframe_of_view(key) is not None:
                raise
            # A writer has removed it since this reader opened the map.
            return IndexedFeatures(Features(np.empty((0, 2)), None, (1, 1)))

    def seen(self, keyframe: Keyframe, camera: int) -> Seen:
        return Seen(keyframe, camera, *self._cached(keyframe.key + camera))

    def describe(self, observation: Observation) -> list[Description]:
        """Needs no lock."""
        return [self.recogniser.describe(shot.usable) for shot in observation.views]

    def observe(
        self, key: int, observation: Observation, descriptions: Sequence[Description], excluded: Collection[int]
    ) -> Pending:
        """Changes nothing."""
        steps = [
            self.recogniser.observe(key + camera, each, camera, [*excluded, *self._beside.get(camera, ())])
            for camera, each in enumerate(descriptions)
        ]
        recognitions, learned = [step.recognition for step in steps], None
        if self.extras.night is not None and observation.learned is not None:
            learned = self.extras.night.observe(key, observation.learned, steps[0], excluded)
            recognitions[0] = learned.recognition
        return Pending(recognitions, steps, learned)

    def recognise(
        self,
        observation: Observation,
        descriptions: Sequence[Description],
        excluded: Collection[int],
        prior: tuple[np.ndarray, float] | None,
    ) -> list[Recognition]:
        """`prior` is a position in the map and a radius."""
        allowed = None if prior is None else self.store.views_near(*prior)
        if allowed is not None and self.store.read_only:  # A writer may have added keyframes since.
            allowed = {key for key in allowed if key < self.next_key}
        if prior is not None and not allowed and self.count and not self.store.has_poses():
            raise InputError("near needs poses in the map, but it has neither odometry nor set_poses()")
        recognitions = [self.recogniser.query(each, excluded, allowed) for each in descriptions]
        if self.extras.night is not None and observation.learned is not None:
            recognitions[0] = self.extras.night.query(observation.learned, recognitions[0], excluded, allowed)
        return recognitions

    def flush(self) -> Sequence[Comparison]:
        sightings = self.recogniser.flush()
        return sightings if self.extras.night is None else self.extras.night.flush(sightings)

    def write(self, keyframe: Keyframe, observation: Observation, pending: Pending) -> None:
        """Inside the store's transaction."""
        self.store.add_keyframe(keyframe, observation, [step.record for step in pending.steps])
        if pending.learned is not None:
            self.store.attach(keyframe.key, pending.learned.attachments)

    def commit(self, views: Sequence[Seen], observation: Observation, pending: Pending, links: Sequence[Link]) -> None:
        """After the store's transaction, so that a failed write leaves the indices as they were."""
        keyframe = views[0].keyframe
        self.count, self.next_key = self.count + 1, keyframe.view_keys.stop
        for seen, step in zip(views, pending.steps, strict=True):
            self._keep(keyframe.key + seen.camera, seen.shot, seen.view)
            self.recogniser.commit(step)
        self._beside = {}
        for pair in self._overlaps(keyframe.key, keyframe.session, keyframe.cameras):
            self.recogniser.join(*pair)
            for own, other in (pair, pair[::-1]):
                self._beside.setdefault(own - keyframe.key, []).extend(
                    [other, *pending.steps[other - keyframe.key].recent]
                )
        self.extras.commit(keyframe, observation, pending.learned)
        self.join(links)

    def join(self, links: Sequence[Link]) -> None:
        for link in links:
            self.recogniser.join(*link.view_keys)
        self.extras.join(links)

    def forget(self, keyframe: Keyframe, records: Sequence[bytes]) -> None:
        self.count -= 1
        for key, record in zip(keyframe.view_keys, records, strict=True):
            self._cache.pop(key, None)
            self.recogniser.remove(key, record)
        self.extras.remove(keyframe.key)
