"""Merging maps: copying them into one, and finding the loops between them."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple

from loopclosure.config import Config, ConfigSource
from loopclosure.detector.pipeline import PipelineState, Query, run_stages
from loopclosure.errors import InputError, MapError
from loopclosure.graph import correction
from loopclosure.graph.checks import ConsistencyCheck, LoopConstraint
from loopclosure.map import KeyframeMap, require_vocabulary
from loopclosure.merging.copying import FilePath, Progress, append, new_file
from loopclosure.parallel import open_pool
from loopclosure.recognition import RECORD_VERSION
from loopclosure.results import Reason
from loopclosure.store import Link, MapStore

Found = tuple[Link, LoopConstraint | None]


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
                spans = [append(source, target, vocabulary, settings, progress) for source in sources]
            tasks = [
                pool.submit(_search, temporary, settings, known, share)
                for known in spans[:-1]
                for share in _shares(range(known.stop, spans[-1].stop), pool.size)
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


def _shares(keys: range, parts: int) -> list[range]:
    bounds = [keys.start + len(keys) * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds) if start < stop]


def _search(path: Path, config: Config, known: range, queries: range) -> list[Found]:
    """Look for each query alone among the known keys, so that the result does not depend on how work is shared."""
    map, found = KeyframeMap(path, True, None, config, indexed=known), []
    with map.store:
        for keyframe in map.store.keyframes(queries.start):
            if keyframe.key >= queries.stop:
                break
            views = [map.view_of(keyframe, camera) for camera in range(keyframe.cameras)]
            descriptions = [map.recogniser.describe(view.view.usable) for view in views]
            query = Query(map.store.observation(keyframe), views, descriptions)
            outcome = run_stages(map, PipelineState.start(map, config), query, in_sequence=False)
            found += [(closure.link, closure.constraint(config.odometry)) for closure in outcome.closures]
    return found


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
