"""Precision and recall of loops."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loopclosure.errors import InputError
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import GroundTruth
from loopclosure.truth import Label


class Curve(NamedTuple):
    """Percentages for each score threshold, from the highest down, over accepted and rejected pairs alike."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray


@dataclass(frozen=True, eq=False)
class Score:
    """Recalls and precision are percentages, NaN where there is nothing to divide by. Counts are of accepted pairs.

    `recall` is the share of loop frames whose strongest accepted match is right, and `keyframe_recall` that share
    among the loop frames that became keyframes. `best_recall` is the recall at 100% precision.
    """

    frames: int
    loop_frames: int
    precision: float
    recall: float
    keyframe_recall: float
    best_recall: float
    right: int
    false: int
    recent: int
    unscored: int
    curve: Curve


def score(found: Detections, truth: GroundTruth) -> Score:
    last = max([*found.query, *found.match, *found.keyframes, -1])
    if last >= len(truth.loop):
        raise InputError(f"the results reach frame {last}, but the truth has only {len(truth.loop)} frames")
    order = np.argsort(-found.score, kind="stable")
    query, strength, accepted = found.query[order], found.score[order], found.accepted[order]
    label = truth.label(query, found.match[order])
    right, false = label == Label.RIGHT, label == Label.FALSE
    would_hit, loop_frames = right & truth.loop[query], int(truth.loop.sum())
    hits = would_hit[accepted][_strongest(query[accepted])].sum()

    ends = np.flatnonzero(strength != np.append(strength[1:], np.nan))  # A threshold cannot part equal scores.
    hits_above, right_above, false_above = np.cumsum([would_hit & _strongest(query), right, false], axis=1)[:, ends]
    counts = np.bincount(label[accepted], minlength=len(Label)).tolist()
    return Score(
        frames=len(truth.loop),
        loop_frames=loop_frames,
        precision=float(_percent(counts[Label.RIGHT], counts[Label.RIGHT] + counts[Label.FALSE])),
        recall=float(_percent(hits, loop_frames)),
        keyframe_recall=float(_percent(hits, truth.loop[list(found.keyframes) or slice(None)].sum())),
        best_recall=float(_percent(hits_above[false_above == 0].max(initial=0), loop_frames)),
        right=counts[Label.RIGHT],
        false=counts[Label.FALSE],
        recent=counts[Label.RECENT],
        unscored=counts[Label.UNSCORED],
        curve=Curve(
            strength[ends], _percent(right_above, right_above + false_above), _percent(hits_above, loop_frames)
        ),
    )


def _strongest(queries: np.ndarray) -> np.ndarray:
    """Marks each query's first entry. Only that can be a hit, while every entry can be a fault."""
    first = np.zeros(len(queries), bool)
    first[np.unique(queries, return_index=True)[1]] = True
    return first


def _percent(part: np.ndarray | int, whole: np.ndarray | int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(100 * part, whole)
