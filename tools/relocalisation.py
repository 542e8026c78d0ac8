"""Map the start of a sequence, then find the rest in that map in each of the ways that there are.

python -m tools.relocalisation SEQUENCE:MAPPED...

MAPPED is the number of frames that go into the map. Recall is over the later loop frames whose place is among those.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from loopclosure import LoopDetector
from loopclosure.merging import merge_maps
from loopclosure.truth import Label, Truth
from tools.decision.runs import real
from tools.decision.tables import print_header, print_row

Pairs = list[tuple[int, int]]
WAYS = ["new session", "`localize`", "of which at once", "`map merge`", "`query`"]


def found_in_each_way(images: list[np.ndarray], mapped: int, folder: Path) -> list[Pairs]:
    def fed(name: str, ids: range, method: str = "add") -> tuple[Pairs, Pairs]:
        with LoopDetector(map=folder / name, read_only=method != "add") as detector:
            results = [getattr(detector, method)(images[id], id) for id in ids]
            loops = [*(loop for result in results for loop in result.loops), *detector.flush()]
        at_once = [
            (result.id, loop.match_id) for result in results for loop in result.loops if loop.query_id == result.id
        ]
        return [(loop.query_id, loop.match_id) for loop in loops], at_once

    later = range(mapped, len(images))
    fed("first", range(mapped))
    fed("second", later)
    shutil.copy(folder / "first", folder / "both")
    merge_maps([folder / "first", folder / "second"], folder / "merged", workers=1)
    with LoopDetector(map=folder / "merged", read_only=True) as detector:
        ends = (sorted(ends) for *ends, kind in detector.graph().edges(keys=True) if kind == "loop")
        merged = [(query[1], match[1]) for match, query in ends]
    return [fed("both", later)[0], *fed("first", later, "localize"), merged, fed("first", later, "query")[0]]


def scored(pairs: Pairs, truth: Truth, mapped: int) -> str:
    wanted = truth.loop & (truth.label[:, :mapped] == Label.RIGHT).any(axis=1) & (np.arange(len(truth.loop)) >= mapped)
    right = list({query for query, match in pairs if truth.label[query, match] == Label.RIGHT})
    false = sum(truth.label[pair] == Label.FALSE for pair in pairs)
    return f"{100 * wanted[right].sum() / wanted.sum():.0f} ({false})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="SEQUENCE:MAPPED")
    cv2.setNumThreads(1)
    print_header("recall (false)", WAYS)
    for sequence, _, mapped in (case.rpartition(":") for case in parser.parse_args().cases):
        images, truth = real(Path(sequence))
        with tempfile.TemporaryDirectory() as folder:
            ways = found_in_each_way(images, int(mapped), Path(folder))
        print_row(Path(sequence).name, *(scored(pairs, truth, int(mapped)) for pairs in ways))


if __name__ == "__main__":
    main()
