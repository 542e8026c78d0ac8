import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.metrics import precision_recall_curve

from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import Tolerance, from_labels, from_pairs, from_poses
from loopclosure.evaluation.scoring import score
from loopclosure.evaluation.truth_files import Pairs
from loopclosure.truth import Label, Truth

seeds = st.integers(0, 2**32)
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def plain_recall(rows, truth):
    strongest = {}
    for query, match, _, _ in sorted(rows, key=lambda row: -row[2]):
        strongest.setdefault(query, match)
    hits = sum(truth.loop[query] and truth.label[query, match] == Label.RIGHT for query, match in strongest.items())
    return 100 * hits / truth.loop.sum()


def every_label(truth):
    query, match = np.indices((len(truth.loop),) * 2)
    return truth.label(query.ravel(), match.ravel()).reshape(query.shape)


@quick
@given(seeds, st.integers(0, 40))
def test_figures_equal_a_plain_count(seed, count):
    rng = np.random.default_rng(seed)
    truth = Truth(np.arange(12) % 3 > 0, rng.choice(4, (12, 12), p=[0.1, 0.1, 0.7, 0.1]))
    columns = [*rng.integers(0, 12, (3, count)), rng.random(count) < 0.7]
    rows = list(zip(*columns, strict=True))
    result = score(Detections(*columns), from_labels(truth))
    labels = [truth.label[query, match] for query, match, _, accepted in rows if accepted]
    worst = max((strength for query, match, strength, _ in rows if truth.label[query, match] == 0), default=-1)
    assert [result.false, result.unscored, result.right, result.recent] == [labels.count(kind) for kind in range(4)]
    assert result.recall == pytest.approx(plain_recall([row for row in rows if row[3]], truth))
    assert result.best_recall == pytest.approx(plain_recall([row for row in rows if row[2] > worst], truth))


def test_the_curve_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    right, strength = rng.random(60) < 0.7, rng.integers(0, 25, 60)
    truth = from_labels(Truth(right, np.outer(right, np.full(60, Label.RIGHT))))
    curve = score(Detections(range(60), [0] * 60, strength, strength > 9), truth).curve
    precision, recall, thresholds = precision_recall_curve(right, strength)
    assert np.allclose(curve, [thresholds[::-1], 100 * precision[-2::-1], 100 * recall[-2::-1]])


def test_listed_pairs_count_in_either_order_and_their_diagonal_band_is_recent():
    pairs = np.array([[9, 2], [3, 10], [5, 5], [5, 4], [5, 3], [5, 1]])
    listed = Pairs(pairs, np.array([[9, 6]]), 12, "")
    truth = from_pairs(listed, Tolerance(), 0)
    assert np.flatnonzero(truth.loop).tolist() == [5, 9, 10]
    assert every_label(truth)[5, :6].tolist() == [0, 2, 0, 3, 3, 3]
    widened = every_label(from_pairs(listed, Tolerance(frames=1, gap=1), 0))
    assert widened[9, :10].tolist() == [0, 2, 2, 2, 0, 0, 1, 0, 3, 3]
    assert np.array_equal(widened, widened.T)


@quick
@given(seeds, st.integers(0, 8))
def test_a_trajectory_gives_the_labels_of_comparing_all_its_poses(seed, gap):
    rng = np.random.default_rng(seed)
    points = np.cumsum(rng.normal(0, 0.5, (50, 3)) * (rng.random((50, 1)) < 0.8), axis=0)
    turns = Rotation.from_rotvec(np.cumsum(rng.normal(0, 0.2, (50, 3)), axis=0))
    poses = np.tile(np.eye(4), (50, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = turns.as_matrix(), points
    metres = np.linalg.norm(points[:, None] - points, axis=2)
    degrees = np.degrees([(turns[index].inv() * turns).magnitude() for index in range(50)])
    left = np.logical_or.accumulate(np.tril((metres > 2) | (degrees > 80)), axis=0) & np.tri(50, k=-gap - 1, dtype=bool)
    expected = np.tril(np.select([~left, (metres <= 1) & (degrees <= 40), metres <= 3], [3, 2, 1]))
    truth = from_poses(poses, Tolerance(radius=1, angle=40, gap=gap))
    assert np.array_equal(np.tril(every_label(truth)), expected)
    assert np.array_equal(truth.loop, (expected == 2).any(axis=1))
