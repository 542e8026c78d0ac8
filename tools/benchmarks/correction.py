"""`optimise()` on many laps with a loop at every keyframe, reading and writing the map included."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from loopclosure import Features, LoopDetector, PoseKind, synthetic
from loopclosure.graph.optimisation.similarities import assembled
from loopclosure.store import Link, MapStore
from loopclosure.synthetic.paths import drifted
from tools.benchmarks.yardstick import Inputs, Rows, orb_seconds

_LAPS = 20, 200
_LOOP_SIGMAS = np.repeat([2e-3, 5e-4], 3)
_CONFIG = {"map": {"optimise_on_close": False}}
# Which lap a keyframe matches decides how dense the factorisation gets. Any earlier one is the worst.
_MATCHED_LAP: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "the first lap": np.zeros_like,
    "the lap before": lambda laps: laps - 1,
    "any earlier lap": np.random.default_rng(0).integers,
}


def rows(_: Inputs) -> Rows:
    walk = synthetic.two_laps()
    lap, images = len(walk) // 2, walk[::8].images()
    for laps in _LAPS:
        true = np.tile(walk.poses[:lap], (laps, 1, 1))
        queries, odometry = np.arange(lap, len(true)), drifted(true, 1, np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            with LoopDetector(map=Path(folder, "bare"), config=_CONFIG) as detector:
                for pose in odometry:
                    detector.add(Features(np.empty((0, 2)), None, (640, 480)), odometry=pose)
            for name, matched in _MATCHED_LAP.items():
                path = Path(shutil.copy(Path(folder, "bare"), Path(folder, "closed")))
                _add_loops(path, queries, matched(queries // lap) * lap + queries % lap)
                with LoopDetector(map=path, config=_CONFIG) as detector:
                    orb, start = orb_seconds(images), time.thread_time()
                    detector.optimise()
                    seconds = time.thread_time() - start
                    orb, poses = (orb + orb_seconds(images)) / 2, detector.trajectory(0).poses
                errors = " to ".join(f"{_rmse(each, true):.3f}" for each in (odometry, poses))
                result = f"{seconds / len(true) / orb:.3f} ORB ({seconds:.1f} s; error {errors} m)"
                yield f"`optimise()` a keyframe: {laps} laps of {lap}, each matching {name}", result, "0.15"


def _add_loops(path: Path, queries: np.ndarray, matches: np.ndarray) -> None:
    errors = np.random.default_rng(0).normal(0, _LOOP_SIGMAS, (len(queries), 6))
    poses = assembled(Rotation.from_rotvec(errors[:, 3:]).as_matrix(), errors[:, :3])
    with MapStore(path) as store, store.writing():
        for query, match, pose in zip(queries.tolist(), matches.tolist(), poses, strict=True):
            store.add_link(Link(query, match, 1.0, 100, "features", PoseKind.METRIC, pose, np.diag(_LOOP_SIGMAS**2)))


def _rmse(poses: np.ndarray, true: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.sum((poses - true)[:, :3, 3] ** 2, axis=1))))
