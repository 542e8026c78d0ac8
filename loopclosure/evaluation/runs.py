"""Evaluating a run's folder, or one of its CSV files."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera import camera_from_dict
from loopclosure.camera.rigid import checked_pose
from loopclosure.config.recording import QuaternionOrder
from loopclosure.evaluation.detections import read_detections
from loopclosure.evaluation.ground_truth import Tolerance, load_truth
from loopclosure.evaluation.poses import pose_errors
from loopclosure.evaluation.scoring import Score, score

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    """`degrees` and `metres` are the loop poses' errors, where the truth is a trajectory."""

    score: Score
    rule: str
    degrees: np.ndarray
    metres: np.ndarray
    truth_frame: str | None = None

    def to_json(self) -> str:
        figures = {name: value for name, value in vars(self.score).items() if name != "curve"}
        for unit, errors in (("degrees", self.degrees), ("metres", self.metres)):
            if len(errors):
                figures |= {f"median_{unit}": np.median(errors), f"worst_{unit}": errors.max()}
        rounded = {name: None if np.isnan(value) else round(value, 3) for name, value in figures.items()}
        return json.dumps(
            {**rounded, "tolerance": self.rule} | ({"truth_frame": self.truth_frame} if self.truth_frame else {})
        )

    def to_text(self) -> str:
        result = self.score
        rows = {
            "precision": f"{_percent(result.precision)} ({result.right} right, {result.false} false; "
            f"{result.unscored} unscored and {result.recent} recent count as neither)",
            "recall": f"{_percent(result.recall)} of the {result.loop_frames} loop frames in {result.frames} frames",
        }
        if result.keyframe_recall > result.recall:
            rows["recall on keyframes"] = f"{_percent(result.keyframe_recall)} (other frames need run --every-frame)"
        rows["recall at 100% precision"] = _percent(result.best_recall)
        for name, unit, errors in (("rotation", "degrees", self.degrees), ("translation", "m", self.metres)):
            if len(errors):
                rows[f"{name} error"] = f"median {np.median(errors):.3f}, worst {errors.max():.3f} {unit}"
        if self.truth_frame:
            rows["truth is the pose of"] = self.truth_frame
        return "\n".join(f"{name:<26}{text}" for name, text in (rows | {"tolerance": self.rule}).items())


def evaluate(
    results: Path,
    truth_file: Path,
    tolerance: Tolerance | None = None,
    one_based: bool = False,
    run: Mapping[str, Any] | None = None,
    order: QuaternionOrder | None = None,
) -> Evaluation:
    """`run` is the folder's run.json, which tells what the results cover."""
    found = read_detections(results, run["session"] if run and run["map"] and not run["localize"] else None)
    truth = load_truth(truth_file, found, tolerance, one_based, order, _mount_of(run or {}))
    result = score(found, truth)
    if run and run["partial"]:
        logger.warning("the run is partial (%s), so it may have missed loop frames", run["partial"])
    elif run and truth.is_per_frame and result.frames != (frames := run["frames"] + run["skipped"]):
        logger.warning(
            "the run had %d frames but the truth has %d; both must count the same frames", frames, result.frames
        )
    errors = (np.empty(0), np.empty(0)) if truth.poses is None else pose_errors(found, truth.poses)
    return Evaluation(result, truth.rule, errors[0], errors[1], truth.frame)


def _mount_of(run: Mapping[str, Any]) -> np.ndarray | None:
    if run.get("mount"):
        return checked_pose(run["mount"], "the mount in run.json")
    return camera_from_dict(run["camera"]).body_T_camera if run.get("camera") else None


def _percent(value: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.1f}%"
