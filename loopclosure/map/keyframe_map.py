"""The store, and what is kept in memory beside it."""

from __future__ import annotations

import heapq
import logging
import os
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from itertools import chain
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.errors import InputError, MapError, VocabularyError
from loopclosure.features import Features
from loopclosure.graph import correction
from loopclosure.graph.thinning import thin
from loopclosure.history import History, describe
from loopclosure.history.stream import MEMORY
from loopclosure.map.attachments import DESCRIPTOR, NAME, SCENE
from loopclosure.map.indexing import RecordMaker
from loopclosure.map.naming import set_name, stored_places
from loopclosure.places import Places
from loopclosure.retrieval.records import RECORD_VERSION
from loopclosure.retrieval.retrievers import Retrievers
from loopclosure.retrieval.timeline import BLANK
from loopclosure.store import Keyframe, Link, MapStore, Observation, Session, View
from loopclosure.store.visits import marked_views
from loopclosure.verification.view import IndexedFeatures
from loopclosure.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

UNSTORED = 1 << 62
"""The keys of frames that are only localised start here."""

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
        self._config, self._indexed = config, indexed
        self._session: int | None = None
        with ExitStack() as undo:
            self.store = store = undo.enter_context(MapStore(path, read_only, create=True))
            if store.is_blank:
                self.vocabulary = vocabulary or Vocabulary.default()
                store.initialise(self.vocabulary, RECORD_VERSION)
            else:
                self.vocabulary = require_vocabulary(store, vocabulary)
                if indexed is None and store.path is not None and store.path.stat().st_size <= _CHECKED_ON_OPENING:
                    store.check()
            with store.snapshot(brief=True):
                self.sessions = store.sessions()
                self._stored_sessions = set(self.sessions)
                self._load()
            undo.pop_all()

    def recover(self) -> None:
        """Bring memory back in step with the store, if a change was cut short."""
        if self._is_behind:
            self._stored_sessions = set(self.store.sessions())
            self._load()

    def _load(self) -> None:
        self._is_behind = True
        store, config = self.store, self._config
        self._cache: OrderedDict[int, tuple[View, IndexedFeatures]] = OrderedDict()
        self._history: tuple[list[int], History] = [], History()
        self.next_key, self.count = store.next_key(), len(store)
        self.retrievers = Retrievers(self.vocabulary, config.recognition)
        self._restore(range(self.next_key) if self._indexed is None else self._indexed)
        self.latest: dict[int, int] = {}  # Each camera's newest view in this session.
        for keyframe in () if self._session is None else store.keyframes_of(self._session):
            self.latest |= enumerate(keyframe.view_keys)
        has_places = config.scenes.enabled or store.has_attachments(SCENE) or store.has_attachments(NAME)
        self.places: Places | None = stored_places(store, config) if has_places and self._indexed is None else None
        self._is_behind = False

    def _restore(self, keys: range) -> None:
        store, timeline, remade = self.store, self.retrievers.timeline, {}
        if store.meta("record_version") != RECORD_VERSION:
            logger.info("%s was indexed by another release; indexing its features again", store.name)
            remade = self._remade_records()
        rows = ((key, previous, remade.pop(key, record)) for key, previous, record in store.records(keys))
        self.retrievers.restore(rows, store.view_count(keys))
        overlaps = (pair for row in store.multi_camera_keyframes(keys) for pair in self._overlaps(*row))
        revisits = heapq.merge(list(marked_views(store, keys)), store.linked_views(keys))
        for pair in chain(filter(self._shows_scenes, overlaps), revisits):
            timeline.join(*pair)
        for key, descriptor in store.attachments(DESCRIPTOR):
            if key in timeline.slot_of:
                self.retrievers.descriptors.add(timeline.slot_of[key], descriptor)

    def _remade_records(self) -> dict[int, bytes]:
        """A writer stores them, and returns none."""
        store, maker, remade = self.store, RecordMaker(self.vocabulary), {}
        with nullcontext() if store.read_only else store.writing():
            for keyframe in list(store.keyframes()):
                for camera, record in enumerate(maker.records(keyframe, store.observation(keyframe))):
                    if store.read_only:
                        remade[keyframe.key + camera] = record
                    else:
                        store.set_record(keyframe, camera, record)
            if not store.read_only:
                store.set_meta("record_version", RECORD_VERSION)
        return remade

    def history(self) -> History:
        """For a camera without a past of its own: that of views from all over the map."""
        timeline = self.retrievers.timeline
        stride = 1 << (len(timeline.keys) // MEMORY).bit_length()  # So that the sample seldom changes.
        keys = [key for key in timeline.keys[::stride] if key in timeline.slot_of]
        if keys != self._history[0]:
            history = History()
            for key in keys:
                if (keyframe := self.store.keyframe_of_view(key)) is not None:
                    views = describe(self.store.observation(keyframe), self.vocabulary)
                    history = history.advanced(views[key - keyframe.key])[0]
            self._history = keys, history.borrowed()
        return self._history[1]

    def _overlaps(self, key: int, session: int, cameras: int) -> Iterator[tuple[int, int]]:
        """Views of one keyframe that look the same way. They are one place, and not look-alikes of each other."""
        rig = self.sessions[session].rig if session in self.sessions else None
        for camera in range(1, cameras):
            for other in range(camera):
                if rig is None or rig.first_T_cameras[camera][:3, 2] @ rig.first_T_cameras[other][:3, 2] > _OVERLAP:
                    yield key + camera, key + other

    def _shows_scenes(self, keys: tuple[int, int]) -> bool:
        """A covered camera never moves on, so it would make one place of all that is joined to it."""
        timeline = self.retrievers.timeline
        return not timeline.links[timeline.slots(keys), BLANK].any()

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

    def indexed_features(self, key: int) -> IndexedFeatures:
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

    def has_lost(self, keyframe: Keyframe) -> bool:
        """Whether a keyframe that this session stored has since been removed."""
        is_own = keyframe.session == self._session and keyframe.key < self.next_key
        return is_own and keyframe.key not in self.retrievers.timeline.slot_of

    def keys_near(self, position: np.ndarray, radius: float) -> set[int]:
        """The views within `radius` of a position in the map."""
        # A reader does not search what a writer has added since it opened the map.
        keys = {key for key in self.store.views_near(position, radius) if key < self.next_key}
        if not keys and self.count and not self.store.has_poses():
            raise InputError("near needs poses in the map, but it has neither odometry nor set_poses()")
        return keys

    def add(
        self, views: Sequence[CameraView], observation: Observation, records: Sequence[bytes], links: Sequence[Link]
    ) -> None:
        """Store a keyframe with the loops that it has brought about, and keep the map under its cap."""
        store, cap, keyframe = self.store, self._config.map.max_keyframes, views[0].keyframe
        self._session, timeline = keyframe.session, self.retrievers.timeline
        with store.writing():
            if keyframe.session not in self._stored_sessions:
                store.add_session(keyframe.session, self.sessions[keyframe.session])
            store.add_keyframe(keyframe, observation, records)
            self._write_links(links)
            dropped = thin(store, self.count + 1 - cap, cap, keyframe, links) if cap and self.count >= cap else []
            self._is_behind = True
        self._stored_sessions.add(keyframe.session)
        self.count, self.next_key = self.count + 1, keyframe.view_keys.stop
        for view, record in zip(views, records, strict=True):
            self._keep(view.key, view.view, view.indexed)
            self.retrievers.add(view.key, self.latest.get(view.camera), record)
            self.latest[view.camera] = view.key
        if DESCRIPTOR in observation.attachments:
            self.retrievers.descriptors.add(timeline.slot_of[keyframe.key], observation.attachments[DESCRIPTOR])
        for pair in filter(self._shows_scenes, self._overlaps(keyframe.key, keyframe.session, keyframe.cameras)):
            timeline.join(*pair)
        if self.places is not None:
            previous = store.before(keyframe)
            self.places.add(keyframe.key, previous and previous.key, observation.attachments.get(SCENE))
        self._join(links)
        for old, old_records in dropped:
            self._forget(old, old_records)
        self._is_behind = False

    def add_links(self, links: Sequence[Link]) -> None:
        with self.store.writing():
            self._write_links(links)
            self._is_behind = True
        self._join(links)
        self._is_behind = False

    def has_link(self, link: Link) -> bool:
        return any(other.view_keys == link.view_keys for other in self.store.links_of(link.query))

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
            self.retrievers.timeline.join(*link.view_keys)
            if self.places is not None:
                self.places.join(link.query, link.match)

    def _forget(self, keyframe: Keyframe, records: Sequence[bytes]) -> None:
        self.count -= 1
        for camera, (key, record) in enumerate(zip(keyframe.view_keys, records, strict=True)):
            self._cache.pop(key, None)
            if self.latest.get(camera) == key:
                del self.latest[camera]
                if (previous := self.retrievers.timeline.previous_key(key)) is not None:
                    self.latest[camera] = previous
            self.retrievers.remove(key, record)
        if self.places is not None:
            self.places.remove(keyframe.key)

    def close(self) -> None:
        """The index is freed now, since the garbage collector does not see its size."""
        self.store.close()
        self.retrievers.words.clear()
