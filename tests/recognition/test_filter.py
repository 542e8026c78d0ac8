"""The sequential test, with a model that takes each match's ratio from its `rest`."""

from types import SimpleNamespace

import numpy as np
import pytest

from loopclosure.decision.bounds import bounded
from loopclosure.decision.filter import LoopFilter
from loopclosure.decision.model import MEASUREMENTS, UNITS, DecisionModel
from loopclosure.decision.revisit import NEEDED
from loopclosure.errors import ModelError
from loopclosure.retrieval.search import Proposal
from loopclosure.retrieval.token_search import TokenEvidence
from loopclosure.verification.comparison import Agreement
from loopclosure.verification.match import Match

REST = [each.name for each in MEASUREMENTS].index("structure elsewhere")
GIVEN = SimpleNamespace(ratios=lambda values: (values[REST],) * 2, probability=lambda *_: 0.5)
WEAK, STRONG = NEEDED / 3.5, NEEDED + 1


def match(frame, position, ratio, inliers=100):
    agreement = Agreement(inliers, np.arange(2 * inliers).reshape(-1, 2), inliers, layout=0.7)
    proposal = Proposal(int(position), (position, position, 5.0, 5.0), tokens=TokenEvidence(height=0.5))
    return Match(frame, proposal, agreement, 0.5, rest=ratio)


def released(frames, step=1.0, strictness=1.0):
    """`frames` holds each frame's (position, ratio) pairs. Returns the matches, and the frame that released each."""
    test, revisits, found = LoopFilter(GIVEN, strictness), (), []
    for frame, matches in enumerate(frames):
        decision = test.step(revisits, [match(frame, *each) for each in matches], step)
        revisits = decision.revisits
        found += [(each, frame) for each in decision.released]
    return found


def frames_of(found):
    return [each.query_key for each, _ in found]


def test_a_strong_match_is_a_loop_at_once_unless_strictness_asks_for_more():
    assert frames_of(released([[(10, STRONG)]])) == [0]
    assert released([[(10, STRONG)]], strictness=2) == []
    assert [frame for _, frame in released([[(10 + i, STRONG)] for i in range(2)], strictness=2)] == [1, 1]


@pytest.mark.parametrize("pace", [1, 2.5, -1, -2])
def test_weak_matches_add_up_along_a_path_either_way(pace):
    found = released([[(100 + pace * i, WEAK)] for i in range(8)])
    assert frames_of(found) == list(range(8)) and found[0][1] == 3


@pytest.mark.parametrize("positions", [[10] * 30, [10, 11] * 15, range(0, 600, 20)], ids=["stays", "wavers", "jumps"])
def test_a_match_that_does_not_move_on_adds_nothing(positions):
    assert released([[(position, WEAK)] for position in positions]) == []


def test_evidence_counts_change_of_view_and_not_frames():
    assert released([[(10 + i, WEAK)] for i in range(30)], step=0.0) == []
    assert released([[(10 + i / 10, WEAK)] for i in range(40)], step=0.1)[0][1] == pytest.approx(25, abs=1)


def test_a_gap_is_bridged_and_a_revisit_that_has_ended_lapses():
    run = [[(i, WEAK)] for i in range(6)]
    assert frames_of(released([*run, [], [(7, WEAK)], [(8, WEAK)]])) == [*range(6), 7, 8]
    assert frames_of(released([*run, *[[]] * 12, [(18, WEAK)]])) == list(range(6))


def test_a_poor_match_is_a_loop_only_between_good_ones():
    def run(poor):
        return frames_of(released([[(0, STRONG)], [(poor, -1.5)], [(2, STRONG)], [(3, -1.5)], [], [], []]))

    assert (run(1), run(-2)) == ([0, 1, 2], [0, 2])


def test_a_revisit_reaches_back_and_on_over_matches_that_could_not_start_it():
    def run(middle):
        return frames_of(released([[(i, middle if i == 5 else 0.6)] for i in range(11)]))

    assert run(0.6) == []
    assert run(STRONG) == list(range(1, 10))


def test_the_last_weak_match_of_a_revisit_is_a_loop_only_if_later_ones_bear_it_out():
    start = [[(0, STRONG)], [(1, STRONG)], [(2, 0.8)]]
    assert frames_of(released([*start, *[[]] * 12])) == [0, 1]
    assert [(each.query_key, frame) for each, frame in released([*start, [(3, STRONG)]])][2:] == [(2, 3), (3, 3)]


@pytest.mark.parametrize(("better", "found"), [(14, [0, 1, 2, 3, 4]), (17, [3, 4])])
def test_a_path_that_proves_to_lie_beside_the_true_one_releases_nothing_of_its_own(better, found):
    weak = [[(10 + i, 1.2, 30)] for i in range(3)]
    frames = [*weak, [(13, 1.2, 30), (better, 1.2, 60)], [(better - 2, STRONG)]]
    assert frames_of(released(frames)) == found


@pytest.mark.parametrize(("gap", "first"), [(1, 1), (2, 6)])
def test_an_unproven_revisit_that_has_lost_its_way_is_not_taken_up_by_another(gap, first):
    frames = [*([(10 + i, 0.6)] for i in range(3)), [(13, -0.5)], *[[]] * gap, [(9, STRONG)]]
    assert frames_of(released(frames))[0] == first


def test_what_was_held_long_ago_is_not_confirmed_by_a_later_revisit():
    frames = [[(i, WEAK)] for i in range(3)] + [[(3, -1.5)]] * 15 + [[(3, STRONG)]]
    assert frames_of(released(frames)) == [18]


@pytest.mark.parametrize(("light_change", "found"), [(0.03, 0), (np.nan, 0), (0.5, 11)])
def test_tokens_alone_prove_a_revisit_only_in_other_light(light_change, found):
    test, revisits, loops = LoopFilter(GIVEN, 1.0), (), []
    for frame in range(12):
        figures = {"token_gain": 2.0, "ridge": 2.0 * frame + 2, "light_change": light_change}
        proposal = Proposal(frame, (frame, frame, 5.0, 5.0), tokens=TokenEvidence(height=4.0), **figures)
        decision = test.step(revisits, [Match(frame, proposal, Agreement(0, np.empty((0, 2))), 0.5, rest=-1.0)], 1.0)
        revisits, loops = decision.revisits, loops + decision.released
    assert len(loops + test.at_the_end(revisits)) == found


def test_an_equal_place_is_a_twin_unless_the_way_there_rules_it_out():
    ((first, _),) = released([[(10, STRONG), (100, STRONG)]])
    assert {first.match_key, *(twin.match_key for twin in first.twins)} == {10, 100}
    last = released([*([(i, STRONG)] for i in range(6)), [(6, STRONG), (100, STRONG)]])[-1][0]
    assert (last.match_key, last.twins) == (6, ())


def test_bounds_overrule_the_model_where_the_inliers_leave_no_doubt():
    def ratio(stated, **figures):
        pair = match(0, 10, 0.0)
        return bounded(stated, pair._replace(agreement=pair.agreement._replace(**figures), rest=np.nan))

    assert ratio(-5, coverage=0.9, layout=0.9) >= NEEDED > ratio(-5, coverage=0.9)
    assert ratio(20, strength=30) < NEEDED <= ratio(20)
    assert ratio(20, coverage=0.3) < NEEDED <= ratio(20, coverage=0.5)


def test_the_model_is_its_formula_and_keeps_each_trend():
    model, rng = DecisionModel.load(), np.random.default_rng(0)
    for _ in range(50):
        values = np.where(rng.random(len(UNITS)) < 0.2, np.nan, rng.uniform(0, 2, len(UNITS)) * UNITS)
        hidden = np.nan_to_num(np.arcsinh(values / UNITS)) @ model.weights + np.isnan(values) @ model.missing
        members = (np.tanh(hidden + model.biases).reshape(len(model.output), -1) * model.output[:, :-1]).sum(axis=1)
        members = np.sort(members + model.output[:, -1])
        assert model.ratios(values) == pytest.approx((members[: len(members) // 2].mean(), members.mean()))
        for index, each in enumerate(MEASUREMENTS):
            more = values + each.unit * (np.arange(len(UNITS)) == index)
            assert (each.trend * np.subtract(model.ratios(more), model.ratios(values)) >= -1e-9).all()


def test_a_model_file_is_checked(tmp_path):
    model = DecisionModel.load()
    model.save(tmp_path / "same.npz")
    assert np.array_equal(DecisionModel.load(tmp_path / "same.npz").weights, model.weights)
    model._replace(output=model.output[1:]).save(tmp_path / "cut.npz")
    np.savez(tmp_path / "pickled.npz", weights=np.array([{}]))
    np.save(tmp_path / "plain.npy", model.weights)
    (tmp_path / "text.npz").write_text("no model")
    for name in ("cut.npz", "pickled.npz", "plain.npy", "text.npz", "missing.npz"):
        with pytest.raises(ModelError, match=name):
            DecisionModel.load(tmp_path / name)
