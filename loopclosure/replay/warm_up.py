"""Compiling ahead of time, by doing a little of each common job."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from loopclosure import synthetic
from loopclosure.camera import Rig
from loopclosure.detector import LoopDetector
from loopclosure.replay import replay
from loopclosure.synthetic.bag import write_bag


def warm_up_everything() -> None:
    """Covers detection, poses, stereo, maps, keyframe selection, scene labels and the report."""
    walk = synthetic.two_laps(step=1.5)
    LoopDetector(camera=Rig([walk.camera] * 2, [np.eye(4), walk.poses[0]])).close()
    logger = logging.getLogger("loopclosure")
    level = logger.level
    logger.setLevel(logging.ERROR)  # The made-up recording is of no interest.
    try:
        with tempfile.TemporaryDirectory() as name:
            bag, stored = Path(name, "walk.mcap"), Path(name, "walk.db")
            write_bag(walk, bag)
            replay(bag, Path(name, "results"), {"scenes": {"enabled": True}}, map=stored)
            LoopDetector(map=stored, read_only=True).close()
    finally:
        logger.setLevel(level)
