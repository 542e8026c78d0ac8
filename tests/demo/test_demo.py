import csv
import json
import sys

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from loopclosure import synthetic
from loopclosure.replay import demo
from loopclosure.sources import open_source
from loopclosure.synthetic.bag import DRIFT
from tests.support import run_cli


@pytest.fixture
def short_walk(laps, monkeypatch):
    monkeypatch.setattr(synthetic, "two_laps", lambda: laps[:3])


def test_the_demo_finds_its_loops_and_says_that_it_is_synthetic(demo_output, capsys):
    assert (
        run_cli("eval", demo_output, demo_output / "truth.npz", "--json", "--plot", demo_output.parent / "pr.svg") == 0
    )
    figures = json.loads(capsys.readouterr().out)
    assert figures["false"] == 0 and figures["keyframe_recall"] >= 90
    assert "synthetic" in (demo_output / "report.html").read_text("utf-8")
    with (demo_output / "places.csv").open(encoding="utf-8") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert labels and all(labels)


def test_the_bag_is_a_standard_one_that_holds_the_walk(demo_output, laps):
    with AnyReader([demo_output / "demo.mcap"]) as reader:
        counts = {connection.topic: connection.msgcount for connection in reader.connections}
    assert counts.pop("/tf_static") == 1 and list(counts.values()) == [len(laps)] * 4
    with open_source(demo_output / "demo.mcap") as source:
        (frame,) = source.fetch([7])
    assert frame.stamp_ns == laps.stamps_ns[7] and np.array_equal(frame.image, laps.image(7))
    assert np.allclose(frame.depth, laps.depth(7), atol=6e-4) and np.allclose(frame.odometry, laps.odometry(DRIFT)[7])


def test_it_needs_no_extra_and_replaces_only_its_own_files_when_asked(short_walk, tmp_path, monkeypatch, capsys):
    for extra in ("gtsam", "sklearn", "dask", "onnx", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, extra, None)
    assert run_cli("demo", "--out", tmp_path) == 0
    assert "synthetic" in capsys.readouterr().out
    (tmp_path / "mine.txt").write_text("kept")
    assert run_cli("demo", "--out", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert run_cli("demo", "--out", tmp_path, "--overwrite") == 0
    assert (tmp_path / "mine.txt").read_text() == "kept"


def test_a_users_file_of_the_bags_name_is_never_replaced(tmp_path):
    (tmp_path / "demo.mcap").write_text("mine")
    assert run_cli("demo", "--out", tmp_path, "--overwrite") == 1
    assert (tmp_path / "demo.mcap").read_text() == "mine"


def test_an_interrupted_demo_leaves_nothing_in_the_way(short_walk, tmp_path):
    with pytest.raises(KeyboardInterrupt), demo.recorded_walk(tmp_path, overwrite=False):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_without_a_folder_it_takes_one_that_is_free(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first = demo.default_folder(overwrite=False)
    first.mkdir()
    assert first.name == "demo-output" and demo.default_folder(overwrite=True) == first
    assert demo.default_folder(overwrite=False).name.startswith("loopclosure-demo-")
