"""Score every sequence in a folder, as `run --every-frame` would: recall, false loops and recent matches.

python -m tools.score_sequences SEQUENCES [--margin] [--vocabulary FILE]... [--config FILE|PRESET]...

A sequence is a folder with images/ and truth.npz. Each vocabulary and config adds a row; `--margin` adds rows
with the frame rate halved, and with the images darkened and blurred. Exits with 1 if any loop is false.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from loopclosure import LoopDetector
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import load_truth
from loopclosure.evaluation.scoring import Score, score
from loopclosure.sources.images import list_images, read_image

Frames = Iterator[tuple[int, np.ndarray]]


def sequences_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/truth.npz"))


def frames_of(sequence: Path) -> Frames:
    return enumerate(map(read_image, list_images(sequence / "images")))


def halved(frames: Frames) -> Frames:
    return (frame for frame in frames if frame[0] % 2 == 0)


def darkened(frames: Frames) -> Frames:
    rng = np.random.default_rng(0)
    for position, image in frames:
        yield position, np.clip(0.35 * image + rng.normal(0, 1.5, image.shape), 0, 255).astype(np.uint8)


def blurred(frames: Frames) -> Frames:
    return ((position, cv2.GaussianBlur(image, (0, 0), image.shape[1] / 320)) for position, image in frames)


def score_sequence(detector: LoopDetector, sequence: Path, change: Callable[[Frames], Frames] = iter) -> Score:
    """A loop with what the detector's map held before is false."""
    loops, keyframes = [], {}
    for position, image in change(frames_of(sequence)):
        loops += detector.add(image, id=position).loops
        keyframes[position] = None
    loops += detector.flush()
    strays = sum(loop.match_session != detector.session for loop in loops)
    loops = [loop for loop in loops if loop.match_session == detector.session]
    columns = ([getattr(loop, name) for loop in loops] for name in ("query_id", "match_id", "score"))
    found = Detections(*columns, accepted=[True] * len(loops), keyframes=keyframes)
    scored = score(found, load_truth(sequence / "truth.npz"))
    return replace(scored, false=scored.false + strays)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(first: str, columns: list[str]) -> None:
    print_row(first, *columns)
    print("|---" * (len(columns) + 1) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--margin", action="store_true")
    parser.add_argument("--vocabulary", type=Path, action="append", default=[])
    parser.add_argument("--config", action="append", default=[])
    arguments = parser.parse_args()
    rows: list[tuple[str, dict[str, Any], Callable[[Frames], Frames]]] = [("defaults", {}, iter)]
    rows += [(change.__name__, {}, change) for change in (halved, darkened, blurred) if arguments.margin]
    rows += [(path.stem, {"vocabulary": path}, iter) for path in arguments.vocabulary]
    rows += [(Path(config).stem, {"config": config}, iter) for config in arguments.config]
    sequences, false = sequences_in(arguments.sequences), 0
    print_header("recall (false, recent)", [sequence.name for sequence in sequences])
    for name, options, change in rows:
        scores = [score_sequence(LoopDetector(**options), sequence, change) for sequence in sequences]
        print_row(name, *(f"{each.keyframe_recall:.1f} ({each.false}, {each.recent})" for each in scores))
        false += sum(each.false for each in scores)
    sys.exit(false > 0)


if __name__ == "__main__":
    main()
