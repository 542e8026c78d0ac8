"""Any order of adding, removing, querying and reopening agrees with a plain dictionary."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from loopclosure import LoopClosureError, LoopDetector, Reason, Vocabulary
from tests.mapping.helpers import random_features

PLACES = [random_features(seed, 400) for seed in range(7)]
places = st.integers(0, len(PLACES) - 1)
ids = st.sampled_from([-(2**63), -1, 0, 1, 2, 3, 4, 5, 2**63 - 1])


@cache
def vocabulary():
    return Vocabulary.train([random_features(seed, 1000).descriptors for seed in range(100, 110)], 10, 3)


def shared_features(first, second):
    """Brute force."""
    return len(set(map(bytes, first.descriptors)) & set(map(bytes, second.descriptors)))


class MapMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.detector = LoopDetector(vocabulary(), map=self.folder / "map.db")
        self.stored, self.loops, self.session, self.session_used = {}, set(), 0, False

    def note(self, loops):
        for loop in loops:
            query, match = (self.session, loop.query_id), (loop.match_session, loop.match_id)
            assert self.stored[query] is self.stored[match] and query != match
            self.loops.add((match, query))

    @rule(id=ids, place=places)
    def add(self, id, place):
        if (self.session, id) in self.stored or self.detector.read_only:
            with pytest.raises(LoopClosureError):
                self.detector.add(PLACES[place], id=id)
        else:
            self.stored[self.session, id], self.session_used = PLACES[place], True
            self.note(self.detector.add(PLACES[place], id=id).loops)

    @precondition(lambda self: self.stored and not self.detector.read_only)
    @rule(data=st.data())
    def remove(self, data):
        session, id = name = data.draw(st.sampled_from(sorted(self.stored)))
        self.detector.remove(id, session)
        del self.stored[name]
        self.loops = {loop for loop in self.loops if name not in loop}
        with pytest.raises(LoopClosureError, match="no keyframe"):
            self.detector.remove(id, session)

    @rule(place=places)
    def query(self, place):
        result = self.detector.query(PLACES[place])
        expected = {name for name, features in self.stored.items() if shared_features(features, PLACES[place]) > 100}
        assert {(loop.match_session, loop.match_id) for loop in result.loops} <= expected
        assert all((each.match_session, each.match_id) in self.stored for each in result.candidates)
        if expected:
            assert (result.candidates[0].match_session, result.candidates[0].match_id) in expected
            assert result.loops or (len(expected) > 1 and result.reason is Reason.AMBIGUOUS)

    @rule(read_only=st.sampled_from([False, False, True]))
    def reopen(self, read_only):
        self.note(self.detector.flush())
        self.detector.close()
        self.detector = LoopDetector(map=self.folder / "map.db", read_only=read_only)
        self.session, self.session_used = self.session + self.session_used, False

    @invariant()
    def holds_what_the_model_holds(self):
        graph = self.detector.graph()
        assert (len(self.detector), self.detector.session) == (len(self.stored), self.session)
        assert list(graph) == list(self.stored)
        assert {(older, newer) for older, newer, key in graph.edges if key == "loop"} == self.loops
        for (session, id), features in self.stored.items():
            assert np.array_equal(self.detector.features(id, session).descriptors, features.descriptors)

    def teardown(self):
        self.detector.close()
        shutil.rmtree(self.folder)


TestMap = MapMachine.TestCase
TestMap.settings = settings(max_examples=12, stateful_step_count=40, derandomize=True, deadline=None)


@pytest.mark.slow
def test_many_longer_histories():
    run_state_machine_as_test(MapMachine, settings=settings(TestMap.settings, max_examples=60, stateful_step_count=80))
