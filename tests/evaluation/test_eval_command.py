import json

import cv2
import numpy as np
import pytest
from scipy import io, sparse
from scipy.spatial.transform import Rotation

from loopclosure.camera import Pinhole, Rig
from loopclosure.evaluation.runs import evaluate
from loopclosure.truth import Truth
from tests.support import run_cli

FRAMES = 20
PAIRS = np.array([[query, query - 10] for query in range(10, 20)])
MATRIX = np.zeros((FRAMES, FRAMES), np.uint8)
MATRIX[PAIRS[:, 0], PAIRS[:, 1]] = 1
HEADER = "query,match,query_stamp_ns,score,accepted,pose_kind,tx,ty,tz,qx,qy,qz,qw\n"
START = 1_700_000_000


def circle(frames):
    """TUM rows for two laps of a circle with a radius of 10 m, a frame a second."""
    angle = np.asarray(frames) * np.pi / 5
    zero = 0 * angle
    return np.column_stack([START + frames, 10 * np.cos(angle), 10 * np.sin(angle), zero, zero, zero, zero, zero + 1])


@pytest.fixture
def run(tmp_path):
    """Six right loops, a false one that outscores one of them, and a right candidate that was rejected."""
    rows = {query: (query - 10, 80 - query, 1) for query in range(10, 16)} | {16: (1, 65.5, 1), 17: (7, 5, 0)}
    lines = {}
    for query in range(FRAMES):
        match, strength, accepted = rows.get(query, ("", "", 0))
        pose = "metric,0.25,0,0,0,0,0,1" if query == 10 else ",,,,,,,"
        lines[f"{query},{match},{(START + query) * 10**9},{strength},{accepted},{pose}\n"] = accepted
    (tmp_path / "keyframes.csv").write_text(HEADER + "".join(lines))
    (tmp_path / "loops.csv").write_text(HEADER + "".join(filter(lines.get, lines)))
    return tmp_path


def figures(capsys, *arguments):
    assert run_cli("eval", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr("loopclosure.evaluation.curve.draw_curve", lambda *_: None)


FORMS = {
    "truth.npz": lambda path: Truth(MATRIX.any(axis=1), 2 * MATRIX).save(path),
    "pairs.txt": lambda path: np.savetxt(path, PAIRS, "%d"),
    "pairs.csv": lambda path: path.write_text(
        "\ufeffmatch;metres;query\r\n" + "".join(f"{match};0,5;{query}\r\n" for query, match in PAIRS), "utf-8"
    ),
    "pairs.npy": lambda path: np.save(path, PAIRS[:, ::-1]),
    "matrix.txt": lambda path: np.savetxt(path, MATRIX, "%d", ","),
    "matrix.mat": lambda path: io.savemat(path, {"truth": MATRIX.T.astype(float), "name": "laps", "rate": 1}),
    "sparse.mat": lambda path: io.savemat(path, {"truth": sparse.csc_matrix(MATRIX + MATRIX.T + np.eye(FRAMES))}),
    "white.bmp": lambda path: cv2.imwrite(str(path), 255 * MATRIX),
    "black.png": lambda path: cv2.imwrite(str(path), 255 - 255 * MATRIX),
    "ones.png": lambda path: cv2.imwrite(str(path), MATRIX),
    "tum.txt": lambda path: np.savetxt(path, circle(np.arange(FRAMES)), "%.6f"),
    "dense_tum.txt": lambda path: np.savetxt(path, circle(np.arange(-3, 25, 0.125)), "%.6f"),
    "kitti.txt": lambda path: np.savetxt(
        path, [np.column_stack([np.eye(3), row[1:4]]).ravel() for row in circle(np.arange(FRAMES))]
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_one_truth_gives_the_same_figures(name, run, capsys, no_plot):
    FORMS[name](run / name)
    is_trajectory = "tum" in name or "kitti" in name
    result = figures(capsys, run, run / name, *["--radius", "2"] * is_trajectory)
    expected = {"frames": 20, "recall": 60, "best_recall": 50, "precision": 85.714, "false": 1}
    assert {key: result[key] for key in expected} == expected
    assert result.get("worst_metres") == (0.25 if is_trajectory else None)


def test_it_states_the_tolerance_and_draws_the_curve(run, capsys):
    np.savetxt(run / "pairs.txt", PAIRS + 1, "%d")
    assert run_cli("eval", run, run / "pairs.txt", "--one-based", "--frames", 5) == 0
    text = capsys.readouterr().out
    assert "100.0% (7 right, 0 false" in text and "70.0% of the 10" in text
    assert "within 5 frames of a listed frame, counting from 1" in text
    assert cv2.imread(str(run / "precision_recall.png")).std() > 10


def test_a_run_without_loops_has_no_precision(run, capsys):
    (run / "loops.csv").write_text(HEADER)
    FORMS["pairs.txt"](run / "pairs.txt")
    result = figures(capsys, run / "loops.csv", run / "pairs.txt")
    assert (result["precision"], result["recall"]) == (None, 0)


def cut(name):
    return lambda path: (FORMS[name](path), path.write_bytes(path.read_bytes()[:200]))


@pytest.mark.parametrize(
    ("name", "write", "flags", "cause"),
    [
        ("absent.txt", lambda path: None, [], "missing"),
        ("empty.txt", lambda path: path.touch(), [], "no rows"),
        ("cut.npz", cut("truth.npz"), [], "damaged"),
        ("cut.mat", cut("matrix.mat"), [], "damaged"),
        ("pickle.npy", lambda path: np.save(path, np.array([{}])), [], "plain arrays"),
        ("two.mat", lambda path: io.savemat(path, {"a": MATRIX, "b": MATRIX}), [], "one square matrix"),
        ("small.txt", lambda path: np.savetxt(path, MATRIX[:15, :15]), [], "only 15 frames"),
        ("distances.txt", lambda path: np.savetxt(path, MATRIX + 0.5), [], "0 and 1"),
        ("times.txt", lambda path: np.savetxt(path, PAIRS + 0.5), [], "not a frame position"),
        ("zero.txt", FORMS["pairs.txt"], ["--one-based"], "0 is not a frame position"),
        ("pairs.txt", FORMS["pairs.txt"], ["--radius", "3"], "in frames"),
        ("wide.png", lambda path: cv2.imwrite(str(path), MATRIX[1:]), [], "20x19"),
        ("later.txt", lambda path: np.savetxt(path, circle(np.arange(100, 130))), [], "no pose near"),
    ],
)
def test_an_unusable_truth_gets_one_line_with_the_cause(name, write, flags, cause, run, capsys):
    write(run / name)
    assert run_cli("eval", run, run / name, *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("whose", ["body", "optical frame"])
@pytest.mark.parametrize("key", ["camera", "mount"])
def test_a_trajectory_may_be_the_bodys_or_the_cameras(key, whose, tmp_path):
    mount, poses = np.eye(4), np.tile(np.eye(4), (FRAMES, 1, 1))
    mount[:3, :3], mount[:3, 3] = Rotation.from_rotvec((0, 0, 1.5)).as_matrix(), (0.1, 0, 0)
    poses[:, :3, 3] = circle(np.arange(FRAMES))[:, 1:4]
    poses[10:, :3, :3] = Rotation.from_rotvec((0.3, 0, 0)).as_matrix()
    step = ",".join(map(str, Rotation.from_rotvec((0.3, 0, 0)).as_quat()))
    (tmp_path / "loops.csv").write_text(HEADER + f"12,2,,9,1,metric,0,0,0,{step}\n")
    np.savetxt(tmp_path / "truth.txt", (poses @ np.linalg.inv(mount) if whose == "body" else poses).reshape(-1, 16))
    stated = Rig([Pinhole(100, 100, 50, 50, body_T_camera=mount)]).to_dict() if key == "camera" else mount.tolist()
    run = {key: stated, "map": None, "partial": None, "frames": FRAMES, "skipped": 0}
    evaluation = evaluate(tmp_path / "loops.csv", tmp_path / "truth.txt", run=run)
    assert max(*evaluation.degrees, *evaluation.metres) < 1e-6
    assert f"{whose}; as" in evaluation.to_text()
