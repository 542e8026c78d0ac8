"""Comparing vocabularies by what the detector achieves with each on one sequence."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rich import box
from rich.table import Column, Table

from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import VocabularyError
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import Tolerance, load_truth
from loopclosure.evaluation.scoring import Score, score
from loopclosure.evaluation.truth_files import read_truth
from loopclosure.features.extraction import EXTRACTABLE
from loopclosure.results import Loop
from loopclosure.sources import Frame, open_source
from loopclosure.sources.attachments import NONE
from loopclosure.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Trial:
    """`retrieval` is the percentage of loop frames whose most similar candidate is right, whatever its geometry.

    `seconds` is the median time of an `add`.
    """

    vocabulary: Vocabulary
    score: Score
    retrieval: float
    seconds: float


def compare_vocabularies(
    vocabularies: Sequence[Vocabulary],
    source: Path,
    truth: Path,
    config: Config | None = None,
    tolerance: Tolerance | None = None,
    one_based: bool = False,
    progress: Callable[[str, int, int | None], None] | None = None,
) -> list[Trial]:
    """Give every frame to a detector with each vocabulary. Only the images are used, so only appearance counts."""
    config = (config or Config()).updated(source=dict.fromkeys(("camera", "depth", "right", "odometry"), NONE))
    for vocabulary in vocabularies:
        if vocabulary.descriptor not in EXTRACTABLE:
            raise VocabularyError(f"{vocabulary.name} is for {vocabulary.descriptor} descriptors, not for images")
    read_truth(Path(truth), one_based)  # An unreadable file should not cost a whole run.
    trials = []
    with open_source(source, config.source) as recording:

        def frames(stage: str) -> Iterable[Frame]:
            for frame in recording:
                yield frame
                if progress:
                    progress(stage, frame.position + 1, recording.count)

        for vocabulary in vocabularies:
            found, retrieved, seconds = _detect(vocabulary, config, frames(vocabulary.name))
            labels = load_truth(truth, found, tolerance, one_based)
            trials.append(Trial(vocabulary, score(found, labels), score(retrieved, labels).recall, seconds))
    return trials


def table_of(trials: Sequence[Trial]) -> Table:
    headers = ("words", "retrieval", "recall", "false", "best recall", "ms")
    columns = (Column(header, justify="right") for header in headers)
    table = Table(Column("vocabulary", overflow="fold"), *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for trial in trials:
        table.add_row(
            trial.vocabulary.name,
            f"{trial.vocabulary.size} {trial.vocabulary.descriptor}",
            f"{trial.retrieval:.1f}",
            f"{trial.score.recall:.1f}",
            str(trial.score.false),
            f"{trial.score.best_recall:.1f}",
            f"{1e3 * trial.seconds:.1f}",
        )
    return table


def _detect(vocabulary: Vocabulary, config: Config, frames: Iterable[Frame]) -> tuple[Detections, Detections, float]:
    """The loops with each other frame's best candidate; each frame's most similar candidate; the median time."""
    loops: list[Loop] = []
    best, similar, stamps, seconds = {}, [], {}, []
    with LoopDetector(vocabulary=vocabulary, config=config) as detector:
        for frame in frames:
            start = time.perf_counter()
            result = detector.add(frame.image, id=frame.position, stamp_ns=frame.stamp_ns)
            seconds.append(time.perf_counter() - start)
            stamps[frame.position] = frame.stamp_ns
            loops += result.loops
            if result.candidates:
                best[frame.position] = result.candidates[0]
                nearest = max(result.candidates, key=lambda candidate: candidate.similarity)
                similar.append((frame.position, nearest.match_id, nearest.similarity, True))
        loops += detector.flush()
    closed = {loop.query_id for loop in loops}
    rows = [(loop.query_id, loop.match_id, loop.score, True) for loop in loops]
    rows += [(query, match.match_id, match.score, False) for query, match in best.items() if query not in closed]
    return replace(_detections(rows), keyframes=stamps), _detections(similar), float(np.median(seconds))


def _detections(rows: Sequence[tuple[int, int, float, bool]]) -> Detections:
    return Detections(*np.reshape(rows, (-1, 4)).T)
