"""Which proposals are verified, with made-up scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from loopclosure.retrieval.search import Proposal, Trail
from loopclosure.verification.comparison import Agreement
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import Verifier


class Unimpressed(Verifier):
    def _examined(self, proposal, _search):
        return Match(0, proposal, Agreement(12, np.zeros((12, 2), int), 12, layout=0.5), 0.5)


@pytest.mark.parametrize(("similarity", "tried"), [(0.002, [0, 1]), (0.03, [0, 1, 3])])
def test_look_alikes_on_ridges_do_not_crowd_out_a_view_that_words_favour(similarity, tried):
    proposals = [Proposal(key, (50.0 * key,) * 2 + (5.0, 5.0), 0.002) for key in range(4)]
    proposals[3] = proposals[3]._replace(similarity=similarity)
    search = SimpleNamespace(
        ranked=lambda: ((each.key, each.extent, each.similarity, 7.0 - each.key) for each in proposals),
        proposal=proposals.__getitem__,
        given=list,
        note=lambda *_: None,
        trail=Trail(),
    )
    assert [match.match_key for match in Unimpressed(0, None, None, None, None).verify(search, 2)] == tried
