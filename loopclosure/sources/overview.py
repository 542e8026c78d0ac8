"""A recording in a few lines."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import LoopClosureError
from loopclosure.sources import open_source
from loopclosure.sources.bags.bag import BagReader
from loopclosure.sources.bags.locate import bag_files
from loopclosure.sources.bags.source import BagSource
from loopclosure.sources.source import Source
from loopclosure.store import is_map


def overview(path: Path, options: SourceConfig) -> Iterator[str]:
    """What a replay would use, and a bag's topics. Those are listed even if it cannot be replayed as it is."""
    if is_map(path):
        yield f"{path} is a map; `loopclosure map info` describes it"
        return
    try:
        source = open_source(path, options)
    except LoopClosureError as error:
        if not path.exists() or not bag_files(path):
            raise
        with closing(BagReader(path)) as bag:
            yield from _topics(bag)
        yield f"\nNot ready to run: {error}"
        return
    with source:
        yield from (f"{name:9} {text}" for name, text in _facts(source).items())
        if isinstance(source, BagSource):
            yield ""
            yield from _topics(source.bag)


def _facts(source: Source) -> dict[str, str]:
    facts = dict(source.description)
    if (seconds := source.duration()) and source.count:
        facts["duration"] = f"{seconds:.1f} s, {(source.count - 1) / seconds:.1f} frames a second"
    facts.setdefault("camera", "uncalibrated, so loops have no pose (--camera FILE)")
    if source.partial:
        facts["partial"] = source.partial
    return facts


def _topics(bag: BagReader) -> Iterator[str]:
    width = max(map(len, bag.topics), default=0)
    for name, topic in sorted(bag.topics.items()):
        yield f"{name:{width}} {topic.count:9}  {topic.type}"
