"""Score every sequence in a folder, as `run --every-frame` would: recall, false loops and recent matches.

python -m tools.score_sequences SEQUENCES [--margin] [--ablation] [--vocabulary FILE]... [--config FILE|PRESET]...

A sequence is a folder with images/ and truth.npz. Each vocabulary and config adds a row. `--margin` adds rows with
harmless changes to the frames, and `--ablation` rows with one stage replaced. Exits with 1 if any loop is false.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2

from loopclosure import LoopDetector
from loopclosure.truth import Label
from tools.decision import alterations
from tools.decision.runs import Run, mutual_nearest, opencv_orb, real
from tools.decision.tables import print_header, print_row, sequences_in

MARGINS: dict[str, dict[str, Any]] = {
    "mirrored": {"alter": alterations.mirrored},
    "JPEG quality 70": {"alter": alterations.compressed},
    "shifted by half a pixel": {"alter": alterations.shifted},
    "starting 3 frames later": {"order": lambda truth: range(3, len(truth.loop))},
    "starting 7 frames later": {"order": lambda truth: range(7, len(truth.loop))},
}


def ablations() -> dict[str, dict[str, Any]]:
    extract = LoopDetector().extract
    return {
        "without tokens": {"alter": lambda _, image: extract(image)},
        "words without signatures": {"options": {"config": {"recognition": {"signatures": False}}}},
        "OpenCV's ORB": {"options": {"extractor": opencv_orb}},
        "OpenCV's matcher": {"options": {"matcher": mutual_nearest}},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--margin", action="store_true")
    parser.add_argument("--ablation", action="store_true")
    parser.add_argument("--vocabulary", type=Path, action="append", default=[])
    parser.add_argument("--config", action="append", default=[])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    forms = {"defaults": {}} | (MARGINS if arguments.margin else {}) | (ablations() if arguments.ablation else {})
    forms |= {path.stem: {"options": {"vocabulary": path}} for path in arguments.vocabulary}
    forms |= {Path(config).stem: {"options": {"config": config}} for config in arguments.config}
    false = 0
    print_header("recall (false, recent)", list(forms))
    for sequence in sequences_in(arguments.sequences):
        replays = [replace(Run.of(sequence), **changes).replay() for changes in forms.values()]
        cells = (f"{each.recall:.0f} ({each.count(Label.FALSE)}, {each.count(Label.RECENT)})" for each in replays)
        print_row(sequence.name, *cells)
        false += sum(each.count(Label.FALSE) for each in replays)
        real.cache_clear()
    sys.exit(false > 0)


if __name__ == "__main__":
    main()
