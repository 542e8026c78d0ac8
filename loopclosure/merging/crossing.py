"""Merging maps: copying them into one, and finding the loops between them."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

from loopclosure.config import Config, ConfigSource
from loopclosure.detector.pipeline import Pipeline, Query
from loopclosure.errors import InputError, MapError
from loopclosure.graph import correction
from loopclosure.graph.checks import ConsistencyCheck, LoopConstraint
from loopclosure.history import describe
from loopclosure.map import CameraView, KeyframeMap, require_vocabulary
from loopclosure.merging.copying import FilePath, Progress, append, new_file
from loopclosure.parallel import open_pool
from loopclosure.poses.closure import Closure
from loopclosure.results import Reason
from loopclosure.retrieval.records import RECORD_VERSION
from loopclosure.store import Link, MapStore

Found = tuple[Link, LoopConstraint | None]


_SHARE, _OVERLAP = 5000, 100  # Keyframes in one task, and those on either side that only lend it their evidence.


class Share(NamedTuple):
    replayed: Sequence[int]
    reported: range


class Merged(NamedTuple):
    """`loops` counts those between the maps, and `constraints` those of them that have a translation."""

    keyframes: int
    sessions: int
    loops: int
    constraints: int


def merge_maps(
    paths: Sequence[FilePath],
    out: FilePath,
    config: ConfigSource = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Merged:
    """Sessions are numbered in the order of `paths`, and poses move into the first map that loops lead to.

    The workers of a dask `scheduler` must see the folder of `out` under the same path.
    """
    if isinstance(paths, str) or not isinstance(paths, Sequence) or len(paths) < 2:
        raise InputError("merging needs at least two maps")
    settings = Config.load(config).updated(scenes={"enabled": False}, learned={"enabled": False})
    with ExitStack() as stack:
        sources = [stack.enter_context(MapStore(path, read_only=True)) for path in paths]
        vocabulary = sources[0].vocabulary()
        for source in sources[1:]:
            require_vocabulary(source, vocabulary)
        _require_different(sources)
        temporary = stack.enter_context(new_file(out))
        with open_pool(scheduler, workers) as pool:
            with MapStore(temporary, create=True) as target:
                target.initialise(vocabulary, RECORD_VERSION)
                spans = []
                for source in sources:
                    with source.snapshot():
                        spans.append(append(source, target, vocabulary, progress))
                sessions = [[each.key for each in target.keyframes_of(number)] for number in target.sessions()]
            tasks = [
                pool.submit(_search, temporary, settings, known, share)
                for known in spans[:-1]
                for share in _shares(sessions, known.stop)
            ]
            finished = count(1)
            done = None if progress is None else lambda: progress("Finding loops", next(finished), len(tasks))
            found = [each for share in pool.gather(tasks, done) for each in share]
        with MapStore(temporary) as target:
            links = _consistent(target, found, settings)
            constraints = sum(link.pose is not None for link in links)
            with target.writing():
                for link in links:
                    target.add_link(link)
                if links and target.has_poses():
                    correction.mark_outdated(target)
            correction.bring_up_to_date(target)
            return Merged(len(target), len(target.sessions()), len(links), constraints)


def _require_different(sources: Sequence[MapStore]) -> None:
    """By a frame's content and stamp. A missing stamp equals any."""
    owners: dict[int, dict[int | None, MapStore]] = {}
    for source in sources:
        frames = [(keyframe.digest, keyframe.stamp_ns) for keyframe in source.keyframes() if keyframe.digest]
        for digest, stamp_ns in frames:
            by_stamp = owners.get(digest, {})
            for stamp in by_stamp if stamp_ns is None else by_stamp.keys() & {stamp_ns, None}:
                names = f"{by_stamp[stamp].name} and {source.name}"
                raise MapError(f"{names} hold the same recording, so they cannot be merged")
        for digest, stamp_ns in frames:
            owners.setdefault(digest, {})[stamp_ns] = source


def _shares(sessions: Sequence[Sequence[int]], from_key: int) -> list[Share]:
    """They do not depend on the number of workers, so neither does the result."""
    return [
        Share(
            keys[max(start - _OVERLAP, 0) : start + _SHARE + _OVERLAP],
            range(keys[start], keys[: start + _SHARE][-1] + 1),
        )
        for keys in sessions
        if keys and keys[0] >= from_key
        for start in range(0, len(keys), _SHARE)
    ]


def _search(path: Path, config: Config, known: range, share: Share) -> list[Found]:
    """Localise a stretch of one session among the known keys."""
    map = KeyframeMap(path, True, None, config, indexed=known)
    closures: list[Closure] = []
    with closing(map):
        pipeline = Pipeline(map, config)
        state = pipeline.start()
        for keyframe in filter(None, (map.store.keyframe_of_view(key) for key in share.replayed)):
            observation = map.store.observation(keyframe)
            descriptions = describe(observation, map.vocabulary)
            ends = enumerate(zip(observation.views, descriptions, strict=True))
            views = [CameraView(keyframe, camera, view, each.indexed) for camera, (view, each) in ends]
            outcome = pipeline.step(state, Query(observation, views, descriptions))
            state = outcome.state
            closures += outcome.closures
        closures += pipeline.finish(state).closures
    return [
        (closure.link, closure.constraint(config.odometry))
        for closure in closures
        if closure.query.key in share.reported
    ]


def _consistent(store: MapStore, found: Sequence[Found], config: Config) -> list[Link]:
    """Judged forwards and then backwards, so that a wrong loop that comes first is outvoted too."""
    readings = {keyframe.key: keyframe.odometry for keyframe in store.keyframes()}
    consistency = ConsistencyCheck(config.odometry)
    verdicts = {}
    for index in (*range(len(found)), *reversed(range(len(found)))):
        link, constraint = found[index]
        query, match = readings[link.query], readings[link.match]
        if constraint is not None and query is not None and match is not None:
            verdict, consistency = consistency.judge(constraint, query, match, None)
            verdicts[index] = verdict.reason
    return [link for index, (link, _) in enumerate(found) if verdicts.get(index, Reason.ACCEPTED) is Reason.ACCEPTED]
