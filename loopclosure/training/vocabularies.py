"""Training a vocabulary from folders, bags, videos and descriptor files."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.config import Config
from loopclosure.config.settings import ConfigSource
from loopclosure.errors import InputError, VocabularyError
from loopclosure.features.extraction import EXTRACTABLE
from loopclosure.files import checked_path, protect_inputs
from loopclosure.parallel import open_pool
from loopclosure.sources.bags.locate import METADATA
from loopclosure.training.checkpoint import Arrays, Checkpoint, resumed
from loopclosure.training.clustering import Chosen, Shape, cluster
from loopclosure.training.duplicates import DuplicateFilter
from loopclosure.training.inputs import InputFile, Kind, find_files, plan_shards
from loopclosure.training.shards import extract_shard, read_descriptors, without_descriptors
from loopclosure.vocabulary import Vocabulary
from loopclosure.vocabulary.descriptors import KINDS, check_name, describe, name_for
from loopclosure.vocabulary.formats.writing import check_writable
from loopclosure.vocabulary.growing import check_shape

DEFAULT_MEMORY_MB = 2048
# At its peak, training holds each descriptor about three times, plus its labels and words.
_COPIES, _BOOKKEEPING_BYTES = 3, 24
_SKIPS = ("duplicates", "featureless", "unreadable")

FilePath = str | os.PathLike[str]
Progress = Callable[[str, int, int], None]

logger = logging.getLogger(__name__)


def train_vocabulary(
    sources: FilePath | Iterable[FilePath],
    out: FilePath | None = None,
    *,
    descriptor: str | None = None,
    branches: int = 16,
    levels: int = 4,
    seed: int = 0,
    memory_mb: int = DEFAULT_MEMORY_MB,
    keep_duplicates: bool = False,
    config: ConfigSource = None,
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = True,
    progress: Progress | None = None,
) -> Vocabulary:
    """Train a vocabulary, and save it if `out` is given. One level makes a flat vocabulary of `branches` words.

    descriptor: by default what the `.npy` files hold, or else ORB.
    memory_mb: frames are sampled evenly so that their descriptors and the work on them fit.
    config: its `features` section drives extraction, and `source.topic` picks a bag's camera.
    workers, scheduler: local threads, or a dask scheduler's address. Neither changes the result.
    resume: keep finished tasks beside `out` until it is written, and use those of an interrupted run.
    progress: called with a stage's name, its finished tasks and all its tasks.
    """
    check_shape(branches, levels, seed)
    shape, settings = Shape(int(branches), int(levels), int(seed)), Config.load(config)
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources))
    found = [find_files(checked_path("a source", path), settings) for path in paths]
    files = [file for group in found for file in group]
    descriptor, example = _settle_descriptor(files, descriptor)
    target = None if out is None else _checked_target(checked_path("out", out), files, example, shape)
    shards = plan_shards(files, int(memory_mb * 2**20) // (_COPIES * example[0].nbytes + _BOOKKEEPING_BYTES))
    if not shards:
        raise InputError(f"there is nothing to train on: the sources are empty, or {memory_mb} MB cannot hold a frame")
    checkpoint = Checkpoint.beside(target if resume else None)
    if checkpoint.has_results():
        logger.info("resuming from %s", checkpoint.folder)
    checkpoint = checkpoint.given(descriptor, settings.features, settings.source.topic, keep_duplicates)

    with open_pool(scheduler, workers) as pool:

        def gather(stage: str, tasks: Sequence[Any]) -> list[Any]:
            finished = count()

            def report() -> None:
                if progress:
                    progress(stage, next(finished), len(tasks))

            report()
            return pool.gather(tasks, report)

        task = (descriptor, settings, keep_duplicates)
        extracted = [pool.submit(resumed, checkpoint.given(shard), extract_shard, shard, *task) for shard in shards]
        try:
            summaries = gather("Extracting", [pool.submit(without_descriptors, shard) for shard in extracted])
            chosen, skipped = _choose_frames(summaries, keep_duplicates)
            usable = [shard for shard in zip(extracted, chosen, strict=True) if shard[1].kept.any()]
            tree, words = cluster(pool, gather, usable, shape, checkpoint.given(shards, shape))
        except InputError:  # These descriptors will never make a vocabulary.
            checkpoint.remove()
            raise

    counts = [sum(file.frames for file in group) for group in found]
    origin: dict[str, Any] = {
        "sources": [{"name": path.resolve().name, "frames": n} for path, n in zip(paths, counts, strict=True)],
        "settings": asdict(shape) | {"memory_mb": int(memory_mb), "keep_duplicates": bool(keep_duplicates)},
        "skipped": skipped | {"beyond_memory": sum(counts) - len(words) - sum(skipped.values())},
    }
    if any(file.kind is not Kind.DESCRIPTORS for file in files):
        origin["features"] = settings.features.model_dump(mode="json")
    if settings.source.topic and any(file.kind is Kind.BAG for file in files):
        origin["topic"] = settings.source.topic
    vocabulary = Vocabulary.weighed(tree, words, descriptor, origin)
    if target:
        vocabulary.save(target)
        vocabulary.name = target.name
        checkpoint.remove()
    return vocabulary


def _checked_target(out: Path, files: Sequence[InputFile], example: np.ndarray, shape: Shape) -> Path:
    check_writable(out, example, shape.branches, shape.levels)
    protect_inputs([out], (file.path for file in files), (file.path / METADATA for file in files))
    return out


def _settle_descriptor(files: Sequence[InputFile], stated: str | None) -> tuple[str, np.ndarray]:
    """The one descriptor that all files can give, and some rows of its type and length."""
    if stated is not None:
        check_name(stated)
    examples: dict[str, tuple[Path, np.ndarray]] = {}
    for file in files:
        if file.kind is Kind.DESCRIPTORS and file.frames * file.rows:
            rows = next(read_descriptors(file, (0,), stated))
            examples.setdefault(describe(rows), (file.path, rows))
    if len(examples) > 1:
        mix = " and ".join(f"{kind} ({path.name})" for kind, (path, _) in examples.items())
        raise InputError(f"cannot train on a mix of {mix} descriptors")
    if examples:
        [(_, rows)] = examples.values()
        name = name_for(rows, stated)
    else:
        name = stated or "orb"
        binary, length = KINDS[name]
        rows = np.zeros((1, length or 1), np.uint8 if binary else np.float32)
    if name not in EXTRACTABLE and any(file.kind is not Kind.DESCRIPTORS for file in files):
        raise VocabularyError(f"images give {', '.join(EXTRACTABLE)} descriptors, not '{name}' ones")
    return name, rows


def _choose_frames(summaries: Sequence[Arrays], keep_duplicates: bool) -> tuple[list[Chosen], dict[str, int]]:
    """Shards have dropped their own duplicates; this drops those between shards."""
    seen = DuplicateFilter()
    chosen = []
    skipped: Counter[str] = Counter()
    for summary in summaries:
        kept = np.array([keep_duplicates or seen.is_new(thumbnail) for thumbnail in summary["thumbnails"]], bool)
        chosen.append(Chosen(summary["sizes"], kept))
        skipped.update({name: int(summary[name]) for name in _SKIPS})
        skipped["duplicates"] += int((~kept).sum())
    if not any(shard.kept.any() for shard in chosen):
        causes = ", ".join(f"{number} {name}" for name, number in skipped.items())
        raise InputError(f"no frame has descriptors to train on ({causes})")
    if skipped["unreadable"]:
        logger.warning("skipped %d frames that cannot be read", skipped["unreadable"])
    return chosen, dict(skipped)
