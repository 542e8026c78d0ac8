import csv
import json
import re
import shutil

import cv2
import numpy as np
import pytest

from tests.report.pages import Page
from tests.support import run_cli


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def strongest_loop(folder):
    row = max(rows_of(folder / "loops.csv"), key=lambda row: int(row["inliers"]))
    return row["query"], row["match"]


@pytest.fixture
def explained(capsys):
    def explain(*arguments):
        capsys.readouterr()
        assert run_cli("explain", *arguments) == 0
        return " ".join(capsys.readouterr().out.split())

    return explain


def test_each_value_stands_beside_its_threshold_and_the_pair_is_drawn(demo_output, tmp_path, explained):
    text = explained(demo_output, *strongest_loop(demo_output), "--out", tmp_path / "loop.png")
    assert re.search(r"In the run: accepted.* metric pose\. stage value needs .* passes .*As a lone pair", text)
    assert "should be a loop" not in text and "Note from the run: This recording is synthetic" in text
    assert "FAILS" in explained(demo_output, 120, 10, "--out", tmp_path / "other.png")
    green = [
        (np.diff(cv2.imread(str(tmp_path / name)).astype(int))[..., 0] > 40).mean()
        for name in ("loop.png", "other.png")
    ]
    assert green[0] > 0.02 > green[1]


def test_nothing_fails_in_a_loop_that_later_keyframes_confirmed(demo_output, tmp_path, explained):
    folder = shutil.copytree(demo_output, tmp_path / "run", ignore=shutil.ignore_patterns("*.mcap", "*.html"))
    rows = rows_of(folder / "keyframes.csv")
    row = next(row for row in reversed(rows) if row["reason"] == "accepted")
    # A match that shares no view, so that the lone pair falls short too.
    row.update(match="30", checks=json.dumps([["evidence", 2, 8]]), pose_checks=json.dumps([["pose: matches", 5, 12]]))
    with (folder / "keyframes.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(row))
        writer.writeheader()
        writer.writerows(rows)
    text = explained(folder, row["query"], 30)
    assert "accepted" in text and "FAILS" not in text
    assert "evidence 2 8 short pose: matches 5 12 limits the pose" in text and "made up for it" in text


def test_the_advice_is_the_report_s(demo_output, tmp_path, explained):
    page = Page(demo_output / "report.html")
    row = [row for row in rows_of(demo_output / "keyframes.csv") if row["match"] and row["reason"] != "accepted"][-1]
    text = explained(demo_output, row["query"], row["match"], "--out", tmp_path / "pair.png").replace("`", "")
    advice = re.search(r"If it should be a loop: (.*?) Note from", text)[1]
    assert len(advice) > 40 and advice in page.texts[f"reason-{row['reason']}"]


def test_it_names_what_it_cannot_find(demo_output, tmp_path, capsys):
    assert run_cli("explain", demo_output, 999, 1) == 1
    assert "no readable frame 999" in capsys.readouterr().err
    assert run_cli("explain", tmp_path, 2, 1) == 1
    assert "run.json" in capsys.readouterr().err


def test_runs_on_a_map_are_reported_and_explained(laps, tmp_path, capsys, explained):
    first, second, path = laps[:16].save(tmp_path / "a"), laps[84:96].save(tmp_path / "b"), tmp_path / "known.map"
    assert run_cli("run", first / "images", "--out", tmp_path / "mapped", "--map", path) == 0
    for name, flags in (("localised", ["--localize"]), ("extended", [])):
        assert run_cli("run", second / "images", "--out", tmp_path / name, "--map", path, *flags) == 0
        page = Page(tmp_path / name / "report.html")
        assert "of session 0" in page.texts["revisits"] and page.gallery["lines"]
        assert [session["number"] for session in page.data["sessions"]] == [1, 0]
        text = explained(tmp_path / name, *strongest_loop(tmp_path / name))
        assert re.search(r"of session 0 .*accepted.*lone pair: the two images are proof enough", text)
    shutil.rmtree(first)
    assert run_cli("explain", tmp_path / "mapped", 5, 4) == 1
    assert "no longer there" in capsys.readouterr().err
    assert run_cli("run", path, "--out", tmp_path / "again") == 0
    assert int(re.search(r"As a lone pair.*? inliers (\d+)", explained(tmp_path / "again", 5, 4))[1]) > 100
