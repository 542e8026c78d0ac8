"""The whole detector with one part taken out: recall, and false loops on the renderer's poster and warehouse.

python -m tools.knockouts SEQUENCES
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from loopclosure import LoopDetector, synthetic
from loopclosure.recognition import recogniser, revisit
from loopclosure.recognition.lookalikes import Lookalikes
from loopclosure.retrieval.voting import plain_weights, signature_weights
from loopclosure.verification.agreement import Agreement
from tools.score_sequences import print_header, print_row, score_sequence, sequences_in

_ANY_CELL = signature_weights()._replace(cells=np.ones((16, 16), np.float32))
_TYPICAL_LAYOUT = 0.63

KNOCKOUTS = {
    "nothing": [],
    "signatures and the pyramid of words": [(recogniser, "signature_weights", plain_weights)],
    "the pyramid of words": [(recogniser, "signature_weights", lambda: _ANY_CELL)],
    "the pyramid of inliers": [
        (Agreement, "score", property(lambda self: len(self.pairs) * _TYPICAL_LAYOUT**2 * (self.layout > 0))),
        (Agreement, "expected_layout", -1.0),
    ],
    "the check for holes": [(Agreement, "expected_solidity", -1.0)],
    "the learnt bar": [(Lookalikes, "level", lambda *_: 0.0)],
    "evidence from several keyframes": [
        (revisit, "_TO_CONFIRM", np.inf),
        (revisit, "_TO_CONTINUE", np.inf),
        (revisit, "MAX_HELD", 1),
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    sequences = sequences_in(parser.parse_args().sequences)
    with tempfile.TemporaryDirectory() as folder:
        walks = {"poster": synthetic.poster_rooms(), "warehouse": synthetic.warehouse()[::2]}
        sequences += [walk.save(Path(folder, name)) for name, walk in walks.items()]
        print_header("recall (false) without", [sequence.name for sequence in sequences])
        for name, patches in KNOCKOUTS.items():
            with ExitStack() as stack:
                for arguments in patches:
                    stack.enter_context(patch.object(*arguments))
                scores = [score_sequence(LoopDetector(), sequence) for sequence in sequences]
            print_row(name, *(f"{np.nan_to_num(each.recall):.0f} ({each.false})" for each in scores))


if __name__ == "__main__":
    main()
