"""Copying maps into a new one."""

import logging
from collections.abc import Callable

from loopclosure.config import Config, ConfigSource
from loopclosure.detector.arguments import VocabularySource, checked_vocabulary
from loopclosure.errors import MapError
from loopclosure.files import FilePath
from loopclosure.graph import correction
from loopclosure.map.indexing import RecordMaker
from loopclosure.retrieval.records import RECORD_VERSION
from loopclosure.store import Keyframe, MapStore
from loopclosure.store.new_file import new_file
from loopclosure.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and its total."""

_BATCH = 64


def reindex_map(
    path: FilePath,
    out: FilePath,
    vocabulary: VocabularySource = None,
    config: ConfigSource = None,
    progress: Progress | None = None,
) -> int:
    """Copy a map, indexed by another vocabulary or again by its own. Returns the number of keyframes.

    Keyframes whose features are damaged are left out, each with a warning.
    """
    Config.load(config)
    wanted = checked_vocabulary(vocabulary)
    with MapStore(path, read_only=True) as source, source.snapshot():
        wanted = wanted or source.vocabulary()
        with new_file(out) as temporary, MapStore(temporary, create=True) as target:
            target.initialise(wanted, RECORD_VERSION)
            append(source, target, wanted, progress, salvage=True)
            return len(target)


def append(
    source: MapStore,
    target: MapStore,
    vocabulary: Vocabulary,
    progress: Progress | None,
    salvage: bool = False,
) -> range:
    """Copy everything, with sessions and keys numbered on from the target's. Returns the new keys' range.

    With `salvage`, only the features need to be whole, and the vocabulary may be another than the source's.
    """
    first_key, first_session = target.next_key(), max(target.sessions(), default=-1) + 1
    keyframes, copied = list(source.keyframes()), set()

    maker = RecordMaker(vocabulary)
    is_current = (
        source.meta("record_version") == RECORD_VERSION and source.vocabulary().fingerprint == vocabulary.fingerprint
    )
    keeps_records = is_current and (not salvage or _has_whole_records(source))
    for start in range(0, len(keyframes), _BATCH):
        with target.writing():
            for keyframe in keyframes[start : start + _BATCH]:
                try:
                    observation = source.observation(keyframe)
                except MapError:
                    if not salvage:
                        raise
                    logger.warning("keyframe %d of session %d is damaged, and left out", keyframe.id, keyframe.session)
                    continue
                records = (
                    list(map(source.record, keyframe.view_keys))
                    if keeps_records
                    else maker.records(keyframe, observation)
                )
                target.add_keyframe(_renumbered(keyframe, first_key, first_session), observation, records)
                copied.add(keyframe.key)
        if progress is not None:
            progress(f"Copying {source.name}", min(start + _BATCH, len(keyframes)), len(keyframes))
    with target.writing():
        for number, session in source.sessions().items():
            target.add_session(first_session + number, session)
        for link in source.links():
            if link.query in copied and link.match in copied:
                target.add_link(link._replace(query=first_key + link.query, match=first_key + link.match))
        target.retire_keys(first_key + source.next_key())
        correction.inherit(source, target)
    return range(first_key, target.next_key())


def _has_whole_records(source: MapStore) -> bool:
    try:
        for _ in source.records(range(source.next_key())):
            pass
    except MapError:
        return False
    return True


def _renumbered(keyframe: Keyframe, keys: int, sessions: int) -> Keyframe:
    reading = keyframe.odometry
    return keyframe._replace(
        key=keys + keyframe.key,
        session=sessions + keyframe.session,
        covisible=tuple(keys + key for key in keyframe.covisible),
        odometry=reading and reading._replace(segment=keys + reading.segment),
        origin=None if keyframe.origin is None else keys + keyframe.origin,
    )
