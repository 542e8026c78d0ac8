import csv
import json
import signal
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest

from loopclosure import Config, LoopDetector
from loopclosure.errors import MapError, SourceError
from loopclosure.replay import read_run, replay
from loopclosure.replay.ledger import Ledger
from loopclosure.results import Candidate, Diagnosis, Loop, Reason, Result
from loopclosure.sources import open_source
from loopclosure.sources.folder import FolderSource
from loopclosure.sources.trajectory import read_trajectory
from loopclosure.store import MapStore
from loopclosure.truth import Label
from tests.mapping.helpers import random_features
from tests.sources.bagging import EPOCH, SECOND, camera_entries, cut, messages_for, write_bag
from tests.support import run_cli

EVERY_FRAME = {"selection": {"every_frame": True}}


@pytest.fixture(autouse=True)
def quick_report(request, monkeypatch):
    """Drawing the charts takes longer than these runs."""
    if "real_report" not in request.node.name:
        monkeypatch.setattr("loopclosure.report.RunReport.write", lambda _, path, *more: path.write_text(repr(more)))


@pytest.fixture
def few(tmp_path, lap_images):
    (tmp_path / "few").mkdir()
    for position in range(6):
        cv2.imwrite(str(tmp_path / f"few/={position}.jpg"), lap_images[3 * position])
    return tmp_path / "few"


@pytest.fixture(scope="module")
def mapped(lap_folder, tmp_path_factory):
    """A run with everything that the rendered laps offer, into a map."""
    folder = tmp_path_factory.mktemp("mapped")
    assert run_cli("run", lap_folder, "--every-frame", "--map", folder / "laps.map", "--out", folder / "out") == 0
    return folder


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def pairs(folder):
    return [(int(row["query"]), int(row["match"])) for row in rows(folder / "loops.csv")]


def test_the_files_of_a_run(mapped, laps, lap_truth):
    out = mapped / "out"
    loops, keyframes = rows(out / "loops.csv"), rows(out / "keyframes.csv")
    labels = [lap_truth.label[pair] for pair in pairs(out)]
    assert Label.FALSE not in labels and labels.count(Label.RIGHT) > lap_truth.loop.sum() / 2
    assert [int(row["query_stamp_ns"]) for row in keyframes] == pytest.approx(laps.stamps_ns.tolist(), abs=1000)
    assert {row["query"] for row in keyframes if row["accepted"] == "1"} == {row["query"] for row in loops}
    assert all(
        (row["accepted"] == "1") == (row["reason"] == "accepted") and row["reason"] != "held" for row in keyframes
    )
    metric = [row for row in loops if row["pose_kind"] == "metric"]
    true = [(np.linalg.inv(laps.poses[int(row["match"])]) @ laps.poses[int(row["query"])])[:3, 3] for row in metric]
    assert (
        np.median(np.abs(np.array([[row[key] for key in ("tx", "ty", "tz")] for row in metric], float) - true)) < 0.03
    )
    assert any(json.loads(row["checks"] or "[]") for row in keyframes)
    run = read_run(out)
    assert (
        sorted(run["files"]) == sorted(path.name for path in out.iterdir())
        and run["partial"] is None
        and run["loops"] == len(loops)
    )
    assert len(list(open_source(run["source"], Config.load(out / "config.yaml").source).fetch([1, 5]))) == 2


def test_odometry_gives_a_corrected_trajectory(mapped, laps, lap_folder):
    before, after = (
        np.linalg.norm(read_trajectory(path).poses[:, :3, 3] - laps.poses[:, :3, 3], axis=1)[-10:].mean()
        for path in (lap_folder / "odometry.txt", mapped / "out/trajectory.txt")
    )
    assert after < before / 2


def test_a_map_is_a_source(mapped, tmp_path):
    replay(mapped / "laps.map", tmp_path)
    assert pairs(tmp_path) == pairs(mapped / "out")
    with pytest.raises(SourceError, match="--topic is for recordings"):
        replay(mapped / "laps.map", tmp_path / "again", {"source": {"topic": "/image"}})


def test_a_replayed_map_keeps_its_attachments_and_odometry_covariances(tmp_path):
    with LoopDetector(map=tmp_path / "a.map") as detector:
        for id in range(3):
            step = {"odometry": np.eye(4), "odometry_covariance": 1e-4 * (id + 1) * np.eye(6)}
            detector.add(random_features(id), descriptor=np.arange(8) + id, **step)
        detector.name_place("dock", [1])
    replay(tmp_path / "a.map", tmp_path / "out", map=tmp_path / "b.map")
    stored = []
    for name in ("a.map", "b.map"):
        with closing(MapStore(tmp_path / name, read_only=True)) as store:
            stored.append(list(store.playback()))
    for first, second in zip(*stored, strict=True):
        assert first.observation.attachments and first.observation.attachments == second.observation.attachments
    assert np.allclose(stored[1][2].odometry_covariance, 3e-4 * np.eye(6))


def test_a_diagnosis_becomes_a_note(few, tmp_path, monkeypatch):
    monkeypatch.setattr(LoopDetector, "diagnoses", (Diagnosis("mount", "The mount is 90 degrees off."),))
    replay(few, tmp_path / "out")
    assert "The mount is 90 degrees off." in read_run(tmp_path / "out")["notes"]


def test_localising_changes_nothing_and_a_repeat_is_refused(mapped, lap_folder, laps, tmp_path):
    before = (mapped / "laps.map").read_bytes()
    flags = lap_folder, "--end", "1", "--map", mapped / "laps.map"
    assert run_cli("run", *flags, "--localize", "--out", tmp_path / "found") == 0
    found = [row for row in rows(tmp_path / "found/keyframes.csv") if row["map_tx"]]
    assert found and (mapped / "laps.map").read_bytes() == before
    assert all(abs(float(row["map_tx"]) - laps.poses[int(row["query"]), 0, 3]) < 0.2 for row in found)
    with pytest.raises(MapError, match="already"):
        replay(lap_folder, tmp_path / "repeat", map=mapped / "laps.map")
    assert not (tmp_path / "repeat").exists()


def test_a_bag_on_three_threads_gives_the_folders_rows_on_one(lap_folder, tmp_path):
    build = messages_for()
    images = [frame.image for frame in open_source(lap_folder / "images")]
    bag = write_bag(tmp_path, "mcap", [("/image", EPOCH + i, build.image(0, image)) for i, image in enumerate(images)])
    replay(bag, tmp_path / "a", threads=3)
    replay(lap_folder / "images", tmp_path / "b", threads=1)
    first, second = (
        [(row["query"], row["match"], row["score"], row["reason"]) for row in rows(tmp_path / name / "keyframes.csv")]
        for name in "ab"
    )
    assert first == second and pairs(tmp_path / "a")


def test_a_held_keyframe_shows_its_final_outcome(tmp_path):
    ledger = Ledger(localize=False)
    for position in (5, 6):
        ledger.add(
            Result(position, Reason.HELD, candidates=(Candidate(1, 0, 0.5, 9.0, 20, Reason.HELD, probability=0.5),)), ""
        )
    ledger.add(Result(7, Reason.NO_CANDIDATE, loops=(Loop(5, 2, 0, 11.0, np.zeros((30, 2)), probability=0.99),)), "")
    ledger.settle({})
    ledger.write_keyframes(tmp_path / "keyframes.csv")
    assert [
        [row[key] for key in ("match", "inliers", "accepted", "reason")] for row in rows(tmp_path / "keyframes.csv")
    ] == [["2", "30", "1", "accepted"], ["1", "20", "0", "unconfirmed"], ["", "0", "0", "no_candidate"]]
    assert [row["probability"] for row in rows(tmp_path / "keyframes.csv")] == ["0.99", "0.5", ""]


def test_skipped_frames_flags_over_the_config_and_the_real_report(few, tmp_path, capsys):
    (few / "=2.jpg").write_text("broken")
    (tmp_path / "c.yaml").write_text("source: {start: 1, end: 2}\nselection: {every_frame: true}\n")
    assert run_cli("run", few, "--config", tmp_path / "c.yaml", "--end", "4", "--out", tmp_path / "out") == 0
    assert [(row["query"], row["name"]) for row in rows(tmp_path / "out/keyframes.csv")] == [
        (i, f"'={i}.jpg") for i in "134"
    ]
    assert "1 skipped as unreadable; the first is frame 2, =2.jpg" in capsys.readouterr().out
    assert "could not be read" in (tmp_path / "out/report.html").read_text()


OWN_STAGES = """
import time
import cv2
from loopclosure import Features

orb, calls, busy, size = cv2.ORB_create(300), [], [], 3

def extract(image):
    busy.append(1)
    time.sleep(0.01)
    calls.append(len(busy))
    found = Features(*orb.detectAndCompute(image, None), image.shape[::-1])
    busy.pop()
    return found

def broken(*_):
    raise RuntimeError("out of memory")
"""


@pytest.fixture
def own_stages(tmp_path, monkeypatch):
    (tmp_path / "own_stages.py").write_text(OWN_STAGES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_stages", None)


def test_an_extractor_in_the_working_folder_gets_one_frame_at_a_time(own_stages, few, tmp_path):
    assert run_cli("run", few, "--every-frame", "--threads", 3, "--extractor", "own_stages:extract", "--out", "a") == 0
    assert sys.modules["own_stages"].calls == [1] * 6 and read_run(tmp_path / "a")["extractor"] == "own_stages:extract"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--extractor", "own_stages.py:extract"], "MODULE:NAME"),
        (["--matcher", "own_stages"], "MODULE:NAME"),
        (["--matcher", "own_stages:absent"], "--matcher own_stages:absent cannot be imported"),
        (["--extractor", "own_stages:size"], "must be a function"),
        (["--extractor", "own_stages:broken"], "the extractor failed: RuntimeError: out of memory"),
        (["--config", "stages.yaml"], "extractor"),
    ],
)
def test_a_wrong_stage_is_named_and_no_file_can_name_one(flags, cause, own_stages, few, tmp_path, capsys):
    (tmp_path / "stages.yaml").write_text("features: {extractor: 'own_stages:extract'}")
    assert run_cli("run", few, *flags, "--out", "a") == 1 and cause in capsys.readouterr().err


def test_scenes_give_places(few, tmp_path):
    assert run_cli("run", few, "--scenes", "--every-frame", "--out", tmp_path / "out") == 0
    places, keyframes = rows(tmp_path / "out/places.csv"), rows(tmp_path / "out/keyframes.csv")
    assert sum(int(place["keyframes"]) for place in places) == 6
    assert {(row["place"], row["label"]) for row in keyframes} == {(place["place"], place["label"]) for place in places}


def test_only_earlier_results_are_replaced_and_only_on_request(few, tmp_path, capsys):
    out = tmp_path / "out"
    assert run_cli("run", few, "--every-frame", "--out", out) == 0
    (out / "notes.txt").write_text("mine")
    assert run_cli("run", few, "--out", out) == 1 and "--overwrite" in capsys.readouterr().err
    assert (
        run_cli("run", tmp_path / "absent", "--overwrite", "--out", out) == 1 and len(rows(out / "keyframes.csv")) == 6
    )
    assert run_cli("run", few, "--end", "0", "--overwrite", "--out", out) == 0
    assert len(rows(out / "keyframes.csv")) == 1 and (out / "notes.txt").read_text() == "mine"
    (out / "trajectory.txt").write_text("mine")
    assert run_cli("run", few, "--overwrite", "--out", out) == 1 and (out / "trajectory.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["loops.csv", "config.yaml", "run.json"])
def test_a_users_file_with_a_results_name_is_never_replaced(name, few, tmp_path):
    (tmp_path / name).write_text("{}")
    assert run_cli("run", few, "--overwrite", "--out", tmp_path) == 1 and (tmp_path / name).read_text() == "{}"


def test_ctrl_c_leaves_valid_partial_results(few, tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    summary = replay(
        few,
        tmp_path / "out",
        EVERY_FRAME,
        threads=1,
        progress=lambda done, *_: done == 3 and signal.raise_signal(signal.SIGINT),
    )
    assert summary.partial == read_run(tmp_path / "out")["partial"] == "interrupted"
    assert len(rows(tmp_path / "out/keyframes.csv")) == 3 and signal.getsignal(signal.SIGINT) is handler


def test_a_read_error_leaves_valid_partial_results(few, tmp_path, monkeypatch, capsys):
    packets = FolderSource._packets

    def failing(source):
        yield from list(packets(source))[:4]
        raise OSError("the disk is gone")

    monkeypatch.setattr(FolderSource, "_packets", failing)
    assert run_cli("run", few, "--every-frame", "--out", tmp_path / "out") == 1
    assert capsys.readouterr().err.endswith("error: the disk is gone\n")
    assert (
        len(rows(tmp_path / "out/keyframes.csv")) == 4 and read_run(tmp_path / "out")["partial"] == "the disk is gone"
    )


def test_a_cut_bag_of_tiny_frames_says_that_it_is_partial(tmp_path, capsys):
    bag = write_bag(tmp_path, "ros1", camera_entries("ros1", range(20)))
    cut(bag, 0.6)
    assert run_cli("run", bag, "--out", tmp_path / "out") == 0 and "results are partial" in capsys.readouterr().out
    assert "cut short" in json.loads((tmp_path / "out/run.json").read_text())["partial"]
    assert rows(tmp_path / "out/keyframes.csv")[0]["reason"] == "few_features"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--localize"], "--map"),
        (["--start", "3", "--end", "1"], "before"),
        (["--start", "99"], "no readable frame"),
        (["--depth-scale", "0"], "depth_scale"),
        (["--times", "absent.txt"], "absent.txt"),
        (["--vocabulary", "absent.voc"], "absent.voc"),
    ],
)
def test_mistakes_end_in_one_line_and_leave_nothing(flags, cause, few, tmp_path, capsys):
    assert run_cli("run", few, *flags, "--out", tmp_path / "out") == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and cause in last and not (tmp_path / "out").exists()


def test_info_shows_the_choice_or_what_there_is_to_choose(tmp_path, capsys):
    entries = [entry for side in ("front", "rear") for entry in camera_entries("mcap", range(5), f"/{side}/image")]
    bag = write_bag(tmp_path, "mcap", [*entries, ("/front/camera_info", SECOND, messages_for().info(0, (32, 24)))])
    assert run_cli("info", bag) == 0
    text = capsys.readouterr().out
    assert "sensor_msgs/msg/CameraInfo" in text and "choose one with --topic" in text
    assert run_cli("info", bag, "--topic", "front/image") == 0
    text = capsys.readouterr().out
    assert "5 of 32x24, mono8" in text and "pinhole, from /front/camera_info" in text and "4.0 s, 1.0 frames" in text
