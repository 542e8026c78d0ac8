"""No command replaces a file that it reads, or leaves one half-written."""

import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

from loopclosure import Config, LoopClosureError, LoopDetector, Vocabulary, load_calibration
from loopclosure.graph.export import write_tum
from loopclosure.merging import reindex_map
from loopclosure.replay import read_run, replay
from loopclosure.training.vocabularies import train_vocabulary
from tests.support import run_cli

FIXTURES = Path(__file__).parents[1] / "mapping" / "fixtures"


@pytest.fixture(scope="module")
def _workplace(laps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workplace")
    laps[:4].save(folder / "walk", depth=True)
    assert run_cli("run", folder / "walk", "--every-frame", "--out", folder / "r") == 0
    cv2.imwrite(str(folder / "truth.png"), np.eye(4, dtype=np.uint8) * 255)
    shutil.copy(FIXTURES / "format1.lcvoc", folder / "v.lcvoc")
    shutil.copy(FIXTURES / "format1.db", folder / "site.db")
    (folder / "link.lcvoc").symlink_to("v.lcvoc")
    (folder / "settings.yml").write_text("features: {}\n")
    (folder / "labels.csv").write_text("0,1,hall\n")
    return folder


@pytest.fixture
def workplace(_workplace, monkeypatch):
    monkeypatch.chdir(_workplace)
    return _workplace


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "run walk --odometry r/trajectory.txt --out r --overwrite",
        "run walk --times r/loops.csv --out walk/../r --overwrite",
        "run walk --config r/config.yaml --end 1 --out r --overwrite",
        "eval r truth.png --plot truth.png",
        "explain r 1 0 --out walk/images/000001.png",
        "explain r 1 0 --out walk/depth/000001.png",
        "vocab convert v.lcvoc v.lcvoc",
        "vocab convert link.lcvoc walk/../v.lcvoc",
        "vocab info v.lcvoc --source walk --picture walk/images/000001.png",
        "vocab train walk --config settings.yml --out settings.yml",
        "scene label walk --out walk/times.txt --overwrite",
        "scene label walk/images --times walk/times.txt --out walk/times.txt --overwrite",
        "scene train walk --labels labels.csv --out labels.csv --overwrite",
        "scene train walk --out walk/images/000001.png --overwrite",
    ],
)
def test_no_output_replaces_an_input(command, workplace, capsys):
    before = contents(workplace)
    assert run_cli(*command.split()) == 1
    assert "is an input too" in capsys.readouterr().err
    assert contents(workplace) == before


def test_an_earlier_result_inside_the_source_is_no_input(workplace):
    for _ in range(2):
        assert run_cli("explain", "r", 1, 0, "--out", "walk/notes/pair.png") == 0


def test_settings_edited_in_place_are_used_and_left_alone(workplace, tmp_path):
    shutil.copytree("r", out := tmp_path / "r")
    (out / "config.yaml").write_text(text := "# Mine\nselection: {every_frame: true}\nsource: {depth: none}\n")
    assert run_cli("run", "walk", "--config", out / "config.yaml", "--out", out, "--overwrite") == 0
    assert (out / "config.yaml").read_text() == text and "config.yaml" in read_run(out)["files"]


def test_ctrl_c_in_the_final_optimisation_stops_it_and_says_so(workplace, tmp_path, monkeypatch):
    monkeypatch.setattr(LoopDetector, "optimise", lambda _: signal.raise_signal(signal.SIGINT))
    assert run_cli("run", "walk", "--every-frame", "--out", tmp_path) == 130
    run = read_run(tmp_path)
    assert run["interrupted"] and "not optimised" in run["partial"]
    assert sorted(run["files"]) == sorted(path.name for path in tmp_path.iterdir())
    assert "not optimised" in (tmp_path / "report.html").read_text() and "trajectory.txt" not in run["files"]


STOPPED_WHILE_COPYING = """
import signal, sys
from loopclosure.cli import main
from loopclosure.store import MapStore
number = int(sys.argv.pop())
signal.signal(number, signal.SIG_DFL)
MapStore.add_session = lambda *_: signal.raise_signal(number)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_command_leaves_no_hidden_files(number, tmp_path):
    command = "map", "reindex", FIXTURES / "format1.db", "--out", tmp_path / "new.db", str(int(number))
    assert subprocess.run([sys.executable, "-c", STOPPED_WHILE_COPYING, *command]).returncode == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a\0b", "a\ud800b", "x" * 5000], ids=["NUL", "surrogate", "long"])
def test_text_that_can_name_no_file_is_an_error(name, workplace, small_vocabulary):
    attempts = [
        Config.load,
        Vocabulary.load,
        load_calibration,
        small_vocabulary.save,
        partial(write_tum, [], []),
        partial(reindex_map, "site.db"),
        partial(train_vocabulary, "walk"),
        partial(replay, "walk"),
        lambda name: LoopDetector(map=name),
        lambda name: replay(name, "new"),
        lambda name: replay("walk", "new", map=name),
        lambda name: replay("walk", "new", {"source": {"times": name}}),
    ]
    for attempt in attempts:
        with pytest.raises(LoopClosureError):
            attempt(name)
