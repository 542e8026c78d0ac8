"""The rules of evidence, on made-up scores."""

import numpy as np
import pytest

from loopclosure import Reason
from loopclosure.recognition import Match
from loopclosure.recognition.claim import Claim
from loopclosure.recognition.lookalikes import FLOOR, Lookalikes
from loopclosure.recognition.revisit import Revisit
from loopclosure.verification.agreement import Agreement


def follow(scores, bar=FLOOR, rival=0.0, novelty=1.0, advance=1, **measures):
    """The positions released, for a score at each keyframe; None is a keyframe without a match."""
    revisit, released = Revisit(0), []
    for position, score in enumerate(scores):
        if score is None:
            revisit = revisit.missed()
        else:
            agreement = Agreement(999, np.zeros((round(score / 0.49), 2)), **{"layout": 0.7, "haze": 40, **measures})
            sighting = Match(position, position * advance, 0.0, agreement.score, agreement.pairs, Reason.WEAK)
            outcome = revisit.extended(Claim(sighting, agreement, rival, bar, 1.0), lambda _: novelty)
            revisit = outcome.revisit
            released += [each.query_key for each in outcome.released]
        revisit = Revisit(0) if revisit.is_over else revisit
    return released + [each.query_key for each in revisit.at_the_end()]


def test_a_strong_match_needs_no_other_and_a_run_of_fair_ones_is_released_whole():
    assert follow([200]) == [0]
    assert follow([20] * 3) == []
    assert follow([20] * 4) == [0, 1, 2, 3]


def test_the_same_run_proves_nothing_among_lookalikes():
    corridor = Lookalikes().including([12] * 24).bar()
    assert Lookalikes().including([0] * 24).bar() == FLOOR
    assert follow([20] * 12, bar=corridor) == []
    assert follow([50] * 12, bar=corridor) == list(range(12))


@pytest.mark.parametrize(
    "why_not",
    [{"novelty": 0.0}, {"advance": 0}, {"rival": 15.0}, {"solidity": 0.2}, {"flatness": 0.95, "haze": 20}],
    ids=["parked", "stuck on one view", "a rival", "holes", "a poster"],
)
def test_repeating_poor_evidence_does_not_confirm_it(why_not):
    assert follow([20] * 6, **why_not) == []


def test_a_weak_match_stands_only_between_good_ones():
    assert follow([200, 8, None, 200]) == [0, 1, 3]
    assert follow([200, 8, None]) == [0]
    assert follow([200, 5, None, 200]) == [0, 3]  # Ten inliers may be chance.
    assert follow([7, None, 200]) == [2]


def test_the_horizon_before_and_after_a_revisit_is_no_loop():
    assert follow([5, 6, 30, 300, 300, 40, 11, 8, 8, 6, 6, 5, 5]) == [2, 3, 4, 5]
