"""The store, and what is kept in memory beside it."""

from __future__ import annotations

import logging
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.errors import InputError, MapError, VocabularyError
from loopclosure.features import Features
from loopclosure.graph import correction
from loopclosure.graph.thinning import thin
from loopclosure.map.attachments import LEARNED, NAME, SCENE, TOKENS
from loopclosure.map.naming import set_name, stored_places
from loopclosure.places import Places
from loopclosure.recognition import RECORD_VERSION, Recogniser, Step
from loopclosure.store import Keyframe, Link, MapStore, Observation, Session, View
from loopclosure.verification.view import IndexedFeatures
from loopclosure.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_CACHED_VIEWS = 48
_OVERLAP = 0.4  # The cosine between two optical axes.
_CHECKED_ON_OPENING = 64 << 20  # Bytes. The features of a larger map are checked as they are read.


class CameraView(NamedTuple):
    """One camera's view of a keyframe, which need not be stored. `indexed` holds the view's usable features."""

    keyframe: Keyframe
    camera: int
    view: View
    indexed: IndexedFeatures

    @property
    def key(self) -> int:
        return self.keyframe.key + self.camera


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


class KeyframeMap:
    """Only the index and a few views are held in memory; features stay in the store. One thread at a time.

    Each change is one transaction, and memory follows it. If that is cut short, as by Ctrl-C, `recover` reads
    memory back from the store. `indexed` limits the search to some keys.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        read_only: bool,
        vocabulary: Vocabulary | None,
        config: Config,
        indexed: range | None = None,
    ) -> None:
        if read_only and path is None:
            raise InputError("read_only needs a map file")
        self._config, self._indexed, self._session = config, indexed, -1
        with ExitStack() as undo:
            self.store = store = undo.enter_context(MapStore(path, read_only, create=True))
            if store.is_blank:
                self.vocabulary = vocabulary or Vocabulary.default()
                store.initialise(self.vocabulary, RECORD_VERSION)
            else:
                self.vocabulary = require_vocabulary(store, vocabulary)
                if indexed is None and store.path is not None and store.path.stat().st_size <= _CHECKED_ON_OPENING:
                    store.check()
            self.sessions = store.sessions()
            self._stored_sessions = set(self.sessions)
            self._load()
            undo.pop_all()

    def recover(self) -> None:
        """Bring memory back in step with the store, if a change was cut short."""
        if self._is_behind:
            self._stored_sessions = set(self.store.sessions())
            self._load()
            latest = self.store.keyframe_of_view(self.next_key - 1)
            if latest is not None and latest.session == self._session:
                self.recogniser.resume(latest.view_keys)

    def _load(self) -> None:
        self._is_behind = True
        store, config = self.store, self._config
        self._cache: OrderedDict[int, tuple[View, IndexedFeatures]] = OrderedDict()
        self.beside: dict[int, list[int]] = {}  # For each camera, the views that overlapping ones have not yet left.
        self.next_key, self.count = store.next_key(), len(store)
        self.recogniser = Recogniser(self.vocabulary, config, self._indexed_features)
        self._restore(range(self.next_key) if self._indexed is None else self._indexed)
        has_places = config.scenes.enabled or store.has_attachments(SCENE) or store.has_attachments(NAME)
        self.places: Places | None = stored_places(store, config) if has_places and self._indexed is None else None
        self.night: Any = None
        if config.learned.enabled:
            from loopclosure.recognition.learned import LearnedRecogniser

            self.night = LearnedRecogniser(config, lambda key: store.attachment(key, TOKENS) or b"")
            previous = dict(store.sequence())
            rows = ((key, previous[key], data) for key, data in store.attachments(LEARNED))
            self.night.restore(rows, store.linked_keyframes())
        self._is_behind = False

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
            view = self.store.view(key)
            self._keep(key, view, IndexedFeatures(view.usable))
        return self._cache[key]

    def _keep(self, key: int, view: View, indexed: IndexedFeatures) -> None:
        self._cache[key] = view, indexed
        if len(self._cache) > _CACHED_VIEWS:
            self._cache.popitem(last=False)

    def _indexed_features(self, key: int) -> IndexedFeatures:
        try:
            return self._cached(key)[1]
        except MapError:
            if self.store.keyframe_of_view(key) is not None:
                raise
            # A writer has removed it since this reader opened the map.
            return IndexedFeatures(Features(np.empty((0, 2)), None, (1, 1)))

    def view_of(self, keyframe: Keyframe, camera: int) -> CameraView:
        return CameraView(keyframe, camera, *self._cached(keyframe.key + camera))

    def view(self, key: int) -> CameraView | None:
        """None if it has been removed."""
        keyframe = self.store.keyframe_of_view(key)
        return None if keyframe is None else self.view_of(keyframe, key - keyframe.key)

    def keys_near(self, position: np.ndarray, radius: float) -> set[int]:
        """The views within `radius` of a position in the map."""
        # A reader does not search what a writer has added since it opened the map.
        keys = {key for key in self.store.views_near(position, radius) if key < self.next_key}
        if not keys and self.count and not self.store.has_poses():
            raise InputError("near needs poses in the map, but it has neither odometry nor set_poses()")
        return keys

    def add(
        self,
        keyframe: Keyframe,
        observation: Observation,
        views: Sequence[CameraView],
        steps: Sequence[Step],
        learned: Any,
        links: Sequence[Link],
    ) -> None:
        """Store a keyframe with the loops that it has brought about, and keep the map under its cap."""
        store, cap, self._session = self.store, self._config.map.max_keyframes, keyframe.session
        attachments: Mapping[str, bytes] = {} if learned is None else learned.attachments
        with store.writing():
            if keyframe.session not in self._stored_sessions:
                store.add_session(keyframe.session, self.sessions[keyframe.session])
            store.add_keyframe(keyframe, observation, [step.record for step in steps])
            store.attach(keyframe.key, attachments)
            self._write_links(links)
            dropped = thin(store, self.count + 1 - cap, cap, keyframe, links) if cap and self.count >= cap else []
            self._is_behind = True
        self._stored_sessions.add(keyframe.session)
        self.count, self.next_key = self.count + 1, keyframe.view_keys.stop
        for view, step in zip(views, steps, strict=True):
            self._keep(view.key, view.view, view.indexed)
            self.recogniser.commit(step)
        self.beside = {}
        for pair in self._overlaps(keyframe.key, keyframe.session, keyframe.cameras):
            self.recogniser.join(*pair)
            for own, other in (pair, pair[::-1]):
                self.beside.setdefault(own - keyframe.key, []).extend([other, *steps[other - keyframe.key].recent])
        if learned is not None:
            self.night.commit(learned)
        if self.places is not None:
            previous = store.before(keyframe)
            self.places.add(keyframe.key, previous and previous.key, observation.attachments.get(SCENE))
        self._join(links)
        for old, records in dropped:
            self._forget(old, records)
        self._is_behind = False

    def add_links(self, links: Sequence[Link]) -> None:
        if links:
            with self.store.writing():
                self._write_links(links)
                self._is_behind = True
            self._join(links)
            self._is_behind = False

    def revise_session(self, number: int, session: Session) -> None:
        if number in self._stored_sessions:
            with self.store.writing():
                self.store.update_session(number, session)
        self.sessions[number] = session

    def remove(self, keyframe: Keyframe) -> None:
        with self.store.writing():
            if keyframe.pose is not None and self.store.links_of(keyframe.key):
                correction.mark_outdated(self.store)
            records = self.store.remove(keyframe)
            self._is_behind = True
        self._forget(keyframe, records)
        self._is_behind = False

    def name(self, keys: Sequence[int], name: str | None) -> None:
        self._is_behind = True
        set_name(self.store, keys, name)
        self.places = stored_places(self.store, self._config)
        self._is_behind = False

    def _write_links(self, links: Sequence[Link]) -> None:
        for link in links:
            self.store.add_link(link)
        if links and self.store.has_poses():
            correction.mark_outdated(self.store)

    def _join(self, links: Sequence[Link]) -> None:
        for link in links:
            self.recogniser.join(*link.view_keys)
            if self.places is not None:
                self.places.join(link.query, link.match)

    def _forget(self, keyframe: Keyframe, records: Sequence[bytes]) -> None:
        self.count -= 1
        for key, record in zip(keyframe.view_keys, records, strict=True):
            self._cache.pop(key, None)
            self.recogniser.remove(key, record)
        for extra in (self.night, self.places):
            if extra is not None:
                extra.remove(keyframe.key)

    def close(self) -> None:
        self.recogniser.close()
        self.store.close()
