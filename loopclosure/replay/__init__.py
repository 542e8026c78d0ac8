"""Run a detector over a recording, and write the results into a folder."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from loopclosure.config import Config, ConfigSource
from loopclosure.detector import LoopDetector
from loopclosure.detector.seams import Extractor, Matcher
from loopclosure.errors import InputError, OutputError
from loopclosure.files import checked_path, is_same_file, protect_inputs
from loopclosure.parallel import cores
from loopclosure.replay.controls import one_call_at_a_time, single_threaded_libraries
from loopclosure.replay.feeds import open_feed
from loopclosure.replay.output import CONFIG, RESULTS, check_output, read_run
from loopclosure.replay.run import Progress, Run
from loopclosure.replay.summary import Summary
from loopclosure.report import RunReport
from loopclosure.sources.attachments import NONE
from loopclosure.sources.files import recording_files
from loopclosure.store import is_map
from loopclosure.store.locks import SIDE_FILES

__all__ = ["Summary", "check_output", "read_run", "replay"]

# The detector takes one keyframe at a time, so more threads would only wait for it.
_MOST_USEFUL_THREADS = 8

logger = logging.getLogger(__name__)


def replay(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    config: ConfigSource = None,
    *,
    overwrite: bool = False,
    vocabulary: str | os.PathLike[str] | None = None,
    map: str | os.PathLike[str] | None = None,
    localize: bool = False,
    threads: int | None = None,
    notes: Sequence[str] = (),
    keep: Collection[Path] = (),
    progress: Progress | None = None,
    extractor: Extractor | None = None,
    matcher: Matcher | None = None,
    config_file: str | os.PathLike[str] | None = None,
) -> Summary:
    """Find the loops in a bag, folder, video or map, as `loopclosure run` does.

    Ctrl-C ends the run with valid results that are marked as partial. So does an error, which is then raised.
    `notes` go into the results. `keep` names files that the caller has made in `out`; they count as results.
    `extractor` and `matcher` are the detector's; each is called from one thread at a time.
    `config_file` is where a `config` that is no path came from, so that no result replaces it.
    """
    config_file = config if isinstance(config, str | os.PathLike) else config_file
    source, out, config = checked_path("source", source), checked_path("out", out), Config.load(config)
    inputs = [checked_path("an input", path) for path in (source, map, vocabulary, *keep) if path]
    inputs += [Path(f"{map}{suffix}") for suffix in SIDE_FILES if map]
    _check_arguments(source, out, map, localize, threads)
    earlier = check_output(out, overwrite, inputs=inputs)
    # Settings that were edited in place, and are used as they stand, need not be written again.
    keeps_config = (
        config_file is not None and is_same_file(out / CONFIG, config_file) and Config.load(config_file) == config
    )
    outputs = [out / name for name in RESULTS if not (keeps_config and name == CONFIG)]
    protect_inputs(outputs, [map, vocabulary, config_file], recording_files(source, config.source))
    summary = Summary(str(source.absolute()), _absolute(vocabulary), _absolute(map), localize)
    summary.files = sorted({*earlier, *(Path(path).name for path in keep)} - set(RESULTS))
    summary.extractor, summary.matcher = _name_of(extractor), _name_of(matcher)
    if extractor and is_map(source):
        raise InputError(f"--extractor needs images, but {source} is a map, which holds only features")
    with ExitStack() as stack:
        if not extractor and not matcher:  # A user's network may need those pools.
            stack.enter_context(single_threaded_libraries())
        feed = stack.enter_context(closing(open_feed(source, config)))
        summary.description, summary.notes = feed.findings.description, feed.findings.notes
        summary.notes[:0] = notes
        _make_folder(out, stack)
        # An existing map has a vocabulary of its own.
        words = vocabulary or (None if map and Path(map).exists() else feed.vocabulary)
        recording = None if localize else source.resolve().name
        stages: dict[str, Any] = {"extractor": extractor and one_call_at_a_time(extractor), "matcher": matcher}
        detector = stack.enter_context(LoopDetector(words, config, feed.camera, map, localize, recording, **stages))
        for name, text in summary.description.items():
            logger.info("%-9s %s", name, text)
        summary.session, summary.camera = detector.session, feed.camera.to_dict() if feed.camera else None
        summary.mount = None if feed.findings.mount is None else feed.findings.mount.tolist()
        run = Run(feed, detector, stack.enter_context(RunReport(out)), summary)
        run.play(threads or min(cores(), _MOST_USEFUL_THREADS), progress)
        run.write(out, None if keeps_config else _with_absolute_paths(config), earlier)
    if run.failure:
        logger.warning("the results in %s are partial: they cover %d frames", out, summary.frames)
        raise run.failure
    return summary


def _check_arguments(
    source: Path, out: Path, map: str | os.PathLike[str] | None, localize: bool, threads: int | None
) -> None:
    if localize and not map:
        raise InputError("--localize needs the map to localise in: --map FILE")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    if map and not localize and Path(map).resolve() == source.resolve():
        raise InputError(f"{source} cannot be both the source and the --map that it is added to")
    if map and Path(map).resolve() in [(out / name).resolve() for name in RESULTS]:
        raise InputError(f"the map {map} would be replaced by a result of that name")


def _make_folder(out: Path, stack: ExitStack) -> None:
    """A folder that this run made goes again if nothing is written into it."""

    def remove_if_empty() -> None:
        with suppress(OSError):
            out.rmdir()

    try:
        if not out.exists():
            out.mkdir(parents=True)
            stack.callback(remove_if_empty)
    except OSError as error:
        raise OutputError(f"cannot make the folder {out}: {error.strerror}") from None
    if not os.access(out, os.W_OK):
        raise OutputError(f"cannot write into {out}")


def _name_of(stage: object) -> str | None:
    named = stage if hasattr(stage, "__qualname__") else type(stage)
    return None if stage is None else f"{named.__module__}:{getattr(named, '__qualname__', '')}"


def _absolute(path: str | os.PathLike[str] | None) -> str | None:
    return str(Path(path).absolute()) if path else None


def _with_absolute_paths(config: Config) -> Config:
    """So that the saved settings work from any folder. A topic is no path, and stays as it is."""
    named = {name: getattr(config.source, name) for name in ("times", "camera", "depth", "right", "odometry")}
    paths = {name: _absolute(text) for name, text in named.items() if text and text != NONE and Path(text).exists()}
    return config.updated(source=paths)
