"""Training a scene classifier."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import ModelError, import_extra
from loopclosure.features.learned import Network
from loopclosure.parallel import open_pool
from loopclosure.scenes import Recipe, SceneClassifier
from loopclosure.scenes.encoders import Encoder, encoder_for
from loopclosure.scenes.patches import is_blank, scene_image
from loopclosure.sources.labelled import Example, Labelled, open_labelled, open_unlabelled
from loopclosure.training.scenes_cameras import through_another_camera
from loopclosure.training.scenes_encoders import fit_encoder, shipped_encoder
from loopclosure.training.scenes_machine import NO_CLASS, Fold, fit_machine

MIN_IMAGES = 5
MAX_IMAGES = 4000
MAX_CLASSES = 200
FOLDS = 5
# When one stretch is split, this share of it on each side of the held-out part is not fitted on.
_GAP_SHARE = 0.1
_MOST_COPIES = 3
# The model is made for images no wider than this share of its training images.
_NARROWER_SHARE = 0.9

Progress = Callable[[str, int, int | None], None]

logger = logging.getLogger(__name__)


def train_scenes(
    source: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    labels: str | os.PathLike[str] | None = None,
    others: str | os.PathLike[str] | None = None,
    options: SourceConfig | None = None,
    network: str | Path | None = None,
    credit: str = "",
    progress: Progress | None = None,
) -> SceneClassifier:
    """Train on a folder with a subfolder per class, or on a recording and a `labels` table of start, end, label.

    `others` is a folder of counter-examples: photographs of anything else, instead of the shipped model's summary.
    `network` is the folder of DINOv2 for the learned encoding, and `credit` is stored as the data's origin.
    """
    recipe, report = recipe or Recipe(), progress or (lambda *_: None)
    import_extra("sklearn", "scenes")
    with open_labelled(Path(source), None if labels is None else Path(labels), options) as labelled:
        classes = labelled.classes
        _check_counts(classes, labelled.examples, "")
        examples, images = _read(labelled, report)
    _check_counts(classes, examples, "usable ")
    folds = folds_of(examples)
    targets = np.array([classes.index(example.label) for example in examples])
    aspect = np.quantile([image.shape[1] / image.shape[0] for image in images], _NARROWER_SHARE)
    counter_examples = [] if others is None else _read_others(Path(others), report)
    report("Fitting the encoding", 0, None)
    loaded = Network.load(network) if recipe.encoding == "learned" else None
    background = None
    if loaded:
        arrays = {"network": np.array(loaded.fingerprint)}
    elif others is None and (shipped := shipped_encoder(recipe)):
        arrays, background = shipped
    else:
        arrays = fit_encoder(images, recipe)
    images, targets = images + counter_examples, np.append(targets, np.full(len(counter_examples), NO_CLASS))
    if recipe.augment:
        images, targets, folds = _augmented(images, targets, folds, recipe.seed)
    vectors = _encode(encoder_for(recipe, arrays, loaded), images, recipe, report)
    if background is not None:
        vectors = np.concatenate((vectors, background.astype(vectors.dtype)))
        targets = np.append(targets, np.full(len(background), NO_CLASS))
    report("Fitting the classifier", 0, None)
    machine, accuracy = fit_machine(vectors, targets, folds, recipe, with_background=others is not None)
    arrays |= machine | {"aspect": np.asarray(aspect, np.float32)}
    origin = {
        "source": Path(source).resolve().name,
        "credit": credit,
        "images": dict(Counter(example.label for example in examples)),
        "skipped": len(_thinned(labelled.examples)) - len(examples),
        "accuracy": round(accuracy, 4),
    }
    return SceneClassifier(classes, recipe, arrays, origin, loaded)


def folds_of(examples: Sequence[Example]) -> list[Fold]:
    """Hold out whole stretches of time, or consecutive images: neighbouring frames are too alike to test each other."""
    numbers, too_near = np.empty(len(examples), int), np.zeros((FOLDS, len(examples)), bool)
    labels = np.array([example.label for example in examples])
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        stretches = [examples[row].stretch for row in rows.tolist()]
        if len(set(stretches)) > 1:
            numbers[rows] = np.unique(np.array(stretches), return_inverse=True)[1] % FOLDS
            continue
        numbers[rows] = np.arange(len(rows)) * FOLDS // len(rows)
        if stretches[0] is not None:
            logger.warning("'%s' has only one stretch, so its validation is optimistic; label a second visit", label)
            gap = round(_GAP_SHARE * len(rows))
            for fold in range(FOLDS):
                held = np.flatnonzero(numbers[rows] == fold)
                too_near[fold, rows[max(held[0] - gap, 0) : held[-1] + gap + 1]] = True
    return [
        Fold(np.flatnonzero((numbers != fold) & ~too_near[fold]), np.flatnonzero(numbers == fold))
        for fold in np.unique(numbers)
    ]


def _read(labelled: Labelled, report: Progress) -> tuple[list[Example], list[np.ndarray]]:
    chosen = _thinned(labelled.examples)
    if len(chosen) < len(labelled.examples):
        logger.info("training on an even sample of %d of the %d images", len(chosen), len(labelled.examples))
    examples, images, blank = [], [], 0
    for done, (example, image) in enumerate(labelled.read(chosen), 1):
        report("Reading images", done, len(chosen))
        if is_blank(grey := scene_image(image)):
            blank += 1
        else:
            examples.append(example)
            images.append(grey)
    if blank:
        logger.warning("skipped %d images that are blank, noise or under 32 pixels a side", blank)
    return examples, images


def _read_others(folder: Path, report: Progress) -> list[np.ndarray]:
    images = _read(open_unlabelled(folder), report)[1]
    if len(images) < MIN_IMAGES:
        raise ModelError(f"too few counter-examples: {folder} has {len(images)} usable images, and needs {MIN_IMAGES}")
    return images


def _check_counts(classes: Sequence[str], examples: Iterable[Example], kind: str) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ModelError(f"training needs 2 to {MAX_CLASSES} classes, not {len(classes)} ({', '.join(classes[:5])})")
    counts = Counter(example.label for example in examples)
    if short := [f"'{name}' has {counts[name]}" for name in classes if counts[name] < MIN_IMAGES]:
        raise ModelError(f"too few images: each class needs {MIN_IMAGES} {kind}images, but {', '.join(short)}")


def _thinned(examples: Sequence[Example]) -> list[Example]:
    """At most MAX_IMAGES examples; the largest classes are thinned first."""
    by_class: dict[str, list[Example]] = {}
    for example in examples:
        by_class.setdefault(example.label, []).append(example)
    kept: list[Example] = []
    for done, members in enumerate(sorted(by_class.values(), key=len)):
        count = min(len(members), (MAX_IMAGES - len(kept)) // (len(by_class) - done))
        kept += [members[index * len(members) // count] for index in range(count)]
    return sorted(kept)


def _augmented(
    images: list[np.ndarray], targets: np.ndarray, folds: Sequence[Fold], seed: int
) -> tuple[list[np.ndarray], np.ndarray, list[Fold]]:
    """With copies as other cameras would take them. A held-out image's copies are neither fitted nor tested on."""
    random, copies = np.random.default_rng(seed), min(max(2 * MAX_IMAGES // len(images) - 1, 1), _MOST_COPIES)
    starts = len(images) * np.arange(copies + 1)[:, None]
    return (
        images + [through_another_camera(image, random) for image in images * copies],
        np.tile(targets, copies + 1),
        [Fold((starts + fitted).ravel(), held_out) for fitted, held_out in folds],
    )


def _encode(encoder: Encoder, images: Sequence[np.ndarray], recipe: Recipe, report: Progress) -> np.ndarray:
    # Half precision is enough for a linear SVM, and Fisher vectors are long.
    vectors = np.empty((len(images), len(encoder(images[0]))), np.float16 if recipe.kernel == "linear" else np.float32)

    def fill(row: int) -> None:
        vectors[row] = encoder(images[row])

    with open_pool() as pool:
        done = iter(range(1, len(images) + 1))
        tasks = [pool.submit(fill, row) for row in range(len(images))]
        pool.gather(tasks, lambda: report("Encoding images", next(done), len(images)))
    return vectors
