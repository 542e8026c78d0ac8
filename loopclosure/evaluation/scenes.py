"""Labelling a recording's frames, and scoring a scene classifier."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import InputError, SourceError
from loopclosure.scenes import UNKNOWN, Scene, SceneClassifier
from loopclosure.sources import open_source
from loopclosure.sources.labelled import open_labelled

_CALIBRATION_BINS = 10

Progress = Callable[[str, int, int | None], None]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SceneScores:
    """`confusion[i, j]` counts the images of `classes[i]` that were labelled `classes[j]`.

    `calibration_error` is the mean gap between the stated probability and the share of right labels.
    """

    classes: tuple[str, ...]
    confusion: np.ndarray
    calibration_error: float
    skipped: int

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def recall(self) -> np.ndarray:
        """Per class; NaN for one without images."""
        return self._share_of(self.confusion.sum(axis=1))

    @property
    def precision(self) -> np.ndarray:
        """Per class; NaN for one that was never the label."""
        return self._share_of(self.confusion.sum(axis=0))

    def _share_of(self, totals: np.ndarray) -> np.ndarray:
        return self.confusion.diagonal() / np.where(totals, totals, np.nan)

    def tables(self) -> tuple[Table, Table]:
        """The figures per class, and the confusion matrix with the classes' numbers as columns."""
        figures = Table("", "class", "images", "recall %", "precision %", box=box.SIMPLE_HEAD)
        numbers = [str(number) for number in range(1, len(self.classes) + 1)]
        matrix = Table("true\\label", *numbers, box=box.SIMPLE_HEAD, padding=0)
        for column in (*figures.columns[2:], *matrix.columns):
            column.justify = "right"
        for number, name, row, *shares in zip(
            numbers, self.classes, self.confusion, self.recall, self.precision, strict=True
        ):
            cells = ["-" if np.isnan(share) else f"{100 * share:.1f}" for share in shares]
            figures.add_row(number, Text(name), str(row.sum()), *cells)
            if row.any():
                matrix.add_row(number, *(str(count or ".") for count in row))
        return figures, matrix


def label_frames(
    classifier: SceneClassifier,
    source: str | os.PathLike[str],
    options: SourceConfig | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[int, int | None, str, Scene]]:
    """The position, stamp, name and scene of each readable frame of a recording."""
    with open_source(source, options) as recording:
        for frame in recording:
            yield frame.position, frame.stamp_ns, frame.name, classifier.label(frame.image)
            if progress:
                progress("Labelling", frame.position + 1, recording.count)
        if recording.skipped:
            logger.warning("%d frames could not be read", recording.skipped)


def evaluate_scenes(
    classifier: SceneClassifier,
    source: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    options: SourceConfig | None = None,
    progress: Progress | None = None,
) -> SceneScores:
    """Score on a folder with a subfolder per class, or on a recording and its table. `unknown` is a wrong label.

    Only for images of a class called `unknown` is it the right one.
    """
    classes = tuple(dict.fromkeys((*classifier.classes, UNKNOWN)))
    confusion = np.zeros((len(classes), len(classes)), int)
    excess = np.zeros(_CALIBRATION_BINS + 1)
    with open_labelled(Path(source), None if labels is None else Path(labels), options) as labelled:
        if strangers := sorted({example.label for example in labelled.examples} - set(classes)):
            raise InputError(f"the model has no class {', '.join(map(repr, strangers))}; it has {', '.join(classes)}")
        for done, (example, image) in enumerate(labelled.read(labelled.examples), 1):
            scene = classifier.label(image)
            confusion[classes.index(example.label), classes.index(scene.label)] += 1
            excess[int(scene.probability * _CALIBRATION_BINS)] += scene.probability - (scene.label == example.label)
            if progress:
                progress("Labelling", done, len(labelled.examples))
    if not (total := int(confusion.sum())):
        raise SourceError(f"{source} has no readable image")
    return SceneScores(classes, confusion, float(np.abs(excess).sum() / total), len(labelled.examples) - total)
