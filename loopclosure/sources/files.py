"""Which files a recording is read from, so that no result replaces one."""

from collections.abc import Iterator
from pathlib import Path

from loopclosure.config.recording import SourceConfig
from loopclosure.sources.bags.locate import METADATA, bag_files
from loopclosure.sources.images import list_images
from loopclosure.sources.layouts import Pictures, recognise_layout


def recording_files(path: Path, options: SourceConfig) -> Iterator[Path]:
    """The recording, what its layout holds and what the options name. Some may not exist: a topic is no file."""
    named = [Path(value) for value in options.model_dump().values() if isinstance(value, str) and value]
    for part in (path, *named):
        yield part
        if part.is_dir():
            yield from (*list_images(part), *bag_files(part), part / METADATA)
    if path.is_dir() and (layout := recognise_layout(path)):
        yield from layout.images[0]
        yield from (file for file in vars(layout).values() if isinstance(file, Path))
        if layout.calibration:
            yield Path(layout.calibration[0])
        for pictures in (value for value in vars(layout).values() if isinstance(value, Pictures)):
            yield from pictures.listed()[0]
            yield pictures.index or pictures.folder
