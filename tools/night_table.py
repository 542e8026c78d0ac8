"""Print recall by night and across seasons: as recorded, at an uneven pace, and among 20,000 other keyframes.

python -m tools.night_table PHOTOGRAPHS SEQUENCE...

Each sequence is two walks. The photographs give the other keyframes their features and tokens.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from loopclosure.truth import Label, Truth
from tools.benchmarks.distractors import distractors
from tools.benchmarks.maps import write_laps
from tools.benchmarks.scale import among_distractors
from tools.decision.runs import Run
from tools.decision.tables import print_header, print_row

_OTHERS, _SEEDS = 20_000, 5


def uneven(truth: Truth, seed: int) -> list[int]:
    """The second walk at 0.5 to 2 times its pace, which changes every ten frames."""
    turn, count = truth.loop.argmax(), len(truth.loop)
    frames = turn + np.random.default_rng(seed).uniform(0.5, 2, count).repeat(10).cumsum().astype(int)
    return [*range(turn), *frames[frames < count].tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("sequences", type=Path, nargs="+")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print_header(
        "recall, % (false loops)", ["as recorded", "uneven pace", f"among {_OTHERS:,}", "loops with 20 inliers, %"]
    )
    with tempfile.TemporaryDirectory() as folder:
        write_laps(path := Path(folder, "others.db"), distractors([arguments.photographs]), _OTHERS)
        for sequence in arguments.sequences:
            plain = (run := Run.of(sequence)).replay()
            paced = [replace(run, order=partial(uneven, seed=seed)).replay() for seed in range(_SEEDS)]
            print_row(
                sequence.name,
                f"{plain.recall:.0f} ({plain.count(Label.FALSE)})",
                f"{np.mean([each.recall for each in paced]):.0f} ({sum(each.count(Label.FALSE) for each in paced)})",
                "{:.0f} ({})".format(*among_distractors(sequence, path)),
                f"{100 * np.mean([len(loop.inliers) >= 20 for loop in plain.loops]):.0f}",
            )


if __name__ == "__main__":
    main()
