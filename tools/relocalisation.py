"""Map the start of a sequence, then query each later frame alone: `python -m tools.relocalisation SEQUENCE 450`."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from loopclosure import LoopDetector
from loopclosure.sources.images import list_images, read_image
from loopclosure.truth import Label, Truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequence", type=Path, help="a folder with images/ and truth.npz")
    parser.add_argument("mapped", type=int, help="how many frames go into the map")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    files, mapped = list_images(arguments.sequence / "images"), arguments.mapped
    with np.load(arguments.sequence / "truth.npz") as arrays:
        truth = Truth(arrays["loop"], arrays["label"])
    outcomes, false = Counter[str](), 0
    with tempfile.TemporaryDirectory() as folder:
        with LoopDetector(map=Path(folder, "map.db")) as detector:
            for file in files[:mapped]:
                detector.add(read_image(file))
        with LoopDetector(map=Path(folder, "map.db"), read_only=True) as detector:
            for query in range(mapped, len(files)):
                result = detector.query(read_image(files[query]))
                labels = [truth.label[query, loop.match_id] for loop in result.loops]
                false += labels.count(Label.FALSE)
                if truth.loop[query] and (truth.label[query, :mapped] == Label.RIGHT).any():
                    outcomes["found" if Label.RIGHT in labels else "near by" if labels else str(result.reason)] += 1
    print(f"found {100 * outcomes['found'] / outcomes.total():.1f}% of {outcomes.total()}, with {false} false")
    print(", ".join(f"{outcome} {count}" for outcome, count in outcomes.most_common()))


if __name__ == "__main__":
    main()
