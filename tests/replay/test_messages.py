"""What the command line says, and how often."""

import os
import subprocess
import sys
from importlib.metadata import version

import cv2
import numpy as np
import pytest

from tests.sources.bagging import EPOCH, SECOND, messages_for, write_bag
from tests.support import run_cli

build = messages_for("ros1")


def pictures(count):
    return np.random.default_rng(0).integers(0, 256, (count, 96, 128), np.uint8)


@pytest.fixture
def unstamped(tmp_path):
    entries = [("/image", EPOCH + i * SECOND, build.encoded(0, image, "mono8")) for i, image in enumerate(pictures(70))]
    return write_bag(tmp_path, "ros1", entries)


def test_training_warns_once_however_often_it_opens_a_bag(unstamped, tmp_path, capsys):
    assert run_cli("vocab", "train", unstamped, "--levels", 1, "--out", tmp_path / "words") == 0
    assert capsys.readouterr().err.count("warning: ") == 1


def test_a_run_warns_once_and_its_summary_names_the_clock(unstamped, tmp_path, capsys):
    assert run_cli("run", unstamped, "--end", 2, "--out", tmp_path / "out") == 0
    printed = capsys.readouterr()
    assert (printed.out + printed.err).count("of /image are zero") == 1
    assert "record time" in printed.out


def test_a_damaged_vocabulary_is_one_line(tmp_path, capsys):
    (tmp_path / "words").write_text("nothing")
    cv2.imwrite(str(tmp_path / "0.png"), pictures(1)[0])
    assert run_cli("run", tmp_path / "0.png", "--vocabulary", tmp_path / "words", "--out", tmp_path / "out") == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_cut_png_is_one_line(tmp_path, capfd):
    (tmp_path / "0.png").write_bytes(cv2.imencode(".png", pictures(1)[0])[1][:5000])
    assert run_cli("info", tmp_path) == 1
    assert len(capfd.readouterr().err.splitlines()) == 1


@pytest.mark.slow
def test_a_cut_video_is_one_line(tmp_path):
    (tmp_path / "cut.mp4").write_bytes(b"\0\0\0\x14ftypisom\0\0\x02\0isom" + bytes(5000))
    done = subprocess.run([sys.executable, "-m", "loopclosure", "info", tmp_path / "cut.mp4"], capture_output=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1


def test_a_pipe_is_refused_without_waiting(tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe.bag")
    assert run_cli("run", tmp_path / "pipe.bag", "--out", tmp_path / "out") == 1
    assert "is a pipe" in capsys.readouterr().err


def test_the_folder_above_a_recording_points_to_it(tmp_path, capsys):
    (tmp_path / "monday").mkdir()
    assert run_cli("info", tmp_path) == 1
    assert f"such as {tmp_path / 'monday'}" in capsys.readouterr().err


def test_a_stream_that_ran_only_briefly_is_not_chosen(tmp_path, capsys):
    entries = [
        (topic, EPOCH + i, build.encoded(EPOCH + i, image, "mono8"))
        for i, image in enumerate(pictures(6))
        for topic in ["/camera/image_raw"] + ["/camera/image_rect"] * (i < 2)
    ]
    assert run_cli("info", write_bag(tmp_path, "ros1", entries)) == 0
    assert "topic     /camera/image_raw" in capsys.readouterr().out


def test_version(capsys):
    assert run_cli("--version") == 0
    assert capsys.readouterr().out.split() == ["loopclosure", version("loopclosure")]


@pytest.mark.parametrize(("size", "status"), [((128, 96), 0), ((140, 90), 0), ((64, 48), 1), ((384, 288), 1)])
def test_a_calibration_without_a_size_must_still_suit_the_images(size, status, tmp_path, capsys):
    cv2.imwrite(str(tmp_path / "0.png"), cv2.resize(pictures(1)[0], size))
    (tmp_path / "calib.txt").write_text("P0: 100 0 63 0 0 100 47 0 0 0 1 0\n")
    assert run_cli("info", tmp_path, "--camera", tmp_path / "calib.txt") == status
    assert not status or f"about 126x94, but these are {size[0]}x{size[1]}" in capsys.readouterr().err


def test_a_pipe_among_the_pictures_is_skipped(tmp_path, capsys):
    cv2.imwrite(str(tmp_path / "0.png"), pictures(1)[0])
    os.mkfifo(tmp_path / "1.png")
    assert run_cli("run", tmp_path, "--out", tmp_path / "out") == 0
    assert "1 skipped" in capsys.readouterr().out


def test_what_a_killed_run_left_beside_its_map_does_not_bar_the_next(tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), pictures(1)[0])
    (out := tmp_path / "out").mkdir()
    for name in ("site.map-lock", "site.map-shm", "site.map-wal"):
        (out / name).touch()
    assert run_cli("run", tmp_path / "0.png", "--map", out / "site.map", "--out", out) == 0
