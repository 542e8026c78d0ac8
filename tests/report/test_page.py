"""What the page says, read from its HTML."""

import base64
import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

from loopclosure import Config, LoopDetector
from loopclosure.cli import app
from loopclosure.report import RunFacts
from loopclosure.report import page as assembly
from loopclosure.report.reasons import MEANINGS, advice_for
from loopclosure.report.records import Thumbnail
from loopclosure.report.similarity import similarity_matrix
from loopclosure.results import Candidate, Check, Place, PoseKind, Reason, Result
from tests.report.pages import MARKUP, Page, loop, results_with, write
from tests.support import run_cli


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def straight(count, step=0.5):
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, 0, 3] = step * np.arange(count)
    return poses


def test_the_demo_report_is_whole_and_self_contained(demo_output):
    page, run = Page(demo_output / "report.html"), json.loads((demo_output / "run.json").read_text())
    assert sum(pair[1] == "accepted" for pairs in page.data["pairs"] for pair in pairs) == run["loops"] > 40
    assert len(page.gallery["pictures"]) == run["keyframes"]
    assert "demo.mcap Revisits" in page.texts[None] and f"Read all {run['frames']} frames" in page.texts[None]
    assert "scenes.enabled: true" in page.texts[None] and "1 revisit" in page.texts[None]
    assert f"The strongest of its {run['loops']} loops" in page.texts["revisits"]
    assert re.search(r"\d+% .* keyframes, in frames 0", page.texts["places"])
    ids = {f"#{element['id']}" for element in page.elements if "id" in element}
    links = [element[key] for element in page.elements for key in ("href", "src") if key in element]
    assert all(link in ids or link.startswith("data:") for link in links)


def test_the_first_screen_gives_the_part_that_was_read(lap_folder, tmp_path):
    flags = "--start", 1, "--end", 3, "--depth", "none"
    assert run_cli("run", lap_folder, "--out", tmp_path, *flags) == 0
    header = Page(tmp_path / "report.html").texts[None]
    assert "Read 11 of 159 frames, from 5 to 15" in header
    assert all(setting in header for setting in ("source.start: 1", "source.end: 3", "source.depth: none"))


@pytest.mark.parametrize(
    ("has_odometry", "has_camera", "kind", "why"),
    [
        (False, True, PoseKind.METRIC, "no odometry"),
        (True, True, "no loop", "No loop was found"),
        (True, False, None, "A calibration (--camera)"),
        (True, True, PoseKind.DIRECTION, "No loop has a translation. Depth"),
        (True, True, PoseKind.METRIC, "moved no keyframe"),
    ],
)
def test_an_unchanged_trajectory_is_not_called_corrected(has_odometry, has_camera, kind, why, laps, path):
    results, odometry = results_with(range(30)), straight(30) if has_odometry else None
    if kind != "no loop":
        results[29] = Result(29, Reason.ACCEPTED, (loop(29, 0, pose_kind=kind, pose=np.eye(4)),))
    # An earlier session may move the whole run into its own frame, and that is no correction either.
    poses = dict(enumerate(laps.poses[30] @ odometry)) if has_odometry else {}
    detector = LoopDetector(camera=laps.camera if has_camera else None)
    page = write(path, results, odometry=odometry, poses=poses, detector=detector)
    assert "Trajectory not corrected" in page.texts[None] and why in page.texts[None]
    assert not any("Corrected" in page.texts.get(section, "") for section in (None, "trajectory"))


def test_a_mistake_in_the_set_up_is_on_the_first_screen_and_in_explain(laps, tmp_path, capsys):
    folder, out = laps[:30].save(tmp_path / "walk", depth=True), tmp_path / "out"
    assert run_cli("run", folder, "--out", out, "--depth-scale", 1) == 0
    assert "--depth-scale" in Page(out / "report.html").texts[None]
    capsys.readouterr()
    assert run_cli("explain", out, 20, 18) == 0
    assert "--depth-scale" in capsys.readouterr().out


def test_a_correction_is_measured(path):
    poses = straight(21)
    poses[:, 1, 3] = np.interp(np.arange(21), [0, 12, 20], [0, 2.5, 1.5])
    page = write(path, results_with(range(21), {20: 0}), odometry=straight(21), poses=dict(enumerate(poses)))
    assert re.search(r"Corrected by up to 2.5 m.*at frame 12, and by 1.5 m at the end", page.texts[None])


@pytest.mark.parametrize(
    ("loops", "titles"),
    [
        ({100: 49, 101: 40, 102: 30, 103: 15, 104: 7, 105: 22}, ["100-105 return to 7-49"]),
        ({id: id - 100 for id in range(100, 200) if id % 30 < 8}, ["120-187 return to 20-87"]),
        ({id: 199 - id for id in range(110, 200) if id % 30 < 8}, ["120-187 return to 12-79"]),
        (
            {**{id: id - 100 for id in range(100, 190)}, **{id: id - 100 * (1 + id % 2) for id in range(260, 280)}},
            ["100-189 return to 0-89", "260-279 return to 61-79, 160-178"],
        ),
        ({100: 5, 101: 6, 102: 7, 140: 6, 141: 7}, ["100-102 return to 5-7", "140-141 return to 6-7"]),
        ({100: 5, 101: 6, 110: 80}, ["100-101 return to 5-6", "110 returns to 80"]),
    ],
    ids=["unordered", "with gaps", "backwards", "two laps to choose from", "one place twice", "another place"],
)
def test_each_return_is_one_revisit(loops, titles, path):
    page = write(path, results_with(range(300), loops))
    text = page.texts["revisits"].replace("\u2013", "-")
    assert re.findall(r"Frames? (\S+ returns? to [-\d, ]*\d)", text) == titles
    assert f"{len(titles)} revisit" in page.texts[None]


def test_refusals_for_drift_are_not_hidden_by_the_poses_that_caused_them(path):
    rejected = {id: (id - 60, Reason.DRIFT, 80.0) for id in range(70, 94)}
    page = write(path, results_with(range(120), rejected=rejected), odometry=straight(120))
    assert "odometry refused 24 keyframes" in page.texts[None] and "none missed" not in page.texts[None]
    first = page.texts["stretches"].split("Frames")[1]
    assert first.startswith(" 70\u201393 Refused by odometry") and "24 drift" in first
    assert advice_for(Reason.DRIFT, Config()).replace("`", "") in first


def test_a_return_of_the_poses_without_a_loop_is_a_missed_revisit(laps, path):
    results = results_with(range(len(laps)), {85: 5, 86: 6}, {120: (40, Reason.WEAK, 3.0), 60: (2, Reason.WEAK, 9.0)})
    page = write(path, results, odometry=laps.poses)
    assert "1 missed" in page.texts[None]
    assert re.search("Frames 87\u2013158 Missed revisit .* 71 no_candidate .*1 weak", page.texts["stretches"])
    ((query, match),) = page.pairs("stretches")
    assert np.linalg.norm(laps.poses[query, :3, 3] - laps.poses[match, :3, 3]) < 1
    assert page.pairs("misses") == [(120, 40), (60, 2)]


def test_the_next_corridor_of_a_large_building_is_no_missed_revisit(path):
    odometry = np.concatenate([straight(200)] * 3)
    odometry[200:, 1, 3] = np.repeat([0.3, 5], 200)
    page = write(path, results_with(range(600), {id: id - 200 for id in range(200, 400)}), odometry=odometry)
    assert "none missed" in page.texts[None] and "within 1 m" in page.texts["stretches"]


def test_only_candidates_that_follow_a_route_suggest_a_revisit(path):
    rejected = {id: (id - 100, Reason.HELD, 9.0) for id in range(110, 120)}
    rejected |= {id: (id * 37 % 100, Reason.HELD, 9.0) for id in range(150, 160)}
    rejected |= {id: (id - 12, Reason.HELD, 9.0) for id in range(50, 60)}
    page = write(path, results_with(range(180), rejected=rejected))
    assert page.data["stretches"] == [[0, 110, "none"], [110, 120, "doubtful"], [120, 180, "none"]]


def test_a_gap_in_a_revisit_is_not_called_new_ground(path):
    loops = {id: id - 100 for id in (*range(100, 110), *range(131, 140))}
    page = write(path, results_with(range(140), loops, {115: (15, Reason.WEAK, 2.0), 60: (2, Reason.WEAK, 9.0)}))
    assert "1 revisitwith 1 gap" in page.texts[None] and "110\u2013130 Gap in a revisit" in page.texts["stretches"]
    assert page.pairs("stretches") == [(120, 20)] and page.pairs("misses") == [(115, 15), (60, 2)]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(Reason), st.integers(1, 12)), min_size=1, max_size=10))
def test_every_keyframe_without_a_loop_is_in_one_stretch_or_a_short_gap(tmp_path_factory, runs):
    reasons = [Reason.NO_CANDIDATE] + [reason for reason, length in runs for _ in range(length)]
    loops = {id: 0 for id, reason in enumerate(reasons) if reason == Reason.ACCEPTED}
    rejected = {id: (0, reason, 5.0) for id, reason in enumerate(reasons) if id}
    page = write(tmp_path_factory.mktemp("page") / "report.html", results_with(range(len(reasons)), loops, rejected))
    listed = [row for start, stop, _ in page.data["stretches"] for row in range(start, stop)]
    assert len(listed) == len(set(listed)) and not set(listed) & set(loops)
    for row in set(range(len(reasons))) - set(listed) - set(loops):
        assert min(id for id in loops if id > row) - max(id for id in loops if id < row) <= 6
    cards = page.find(section="stretches", **{"class": "advice"})
    assert len(cards) == len(page.data["stretches"])


def test_near_misses_are_from_places_that_the_camera_had_left(lap_images, path):
    detector = LoopDetector()
    # It creeps over the first views, so that frame 0 is still in sight 34 keyframes later.
    views = [index // 12 for index in range(35)] + [10, 20, 30, 40, 50, 60, 70, 80]
    features = {view: detector.extract(lap_images[view]) for view in set(views)}
    for view in views:
        detector.add(features[view])
    rejected = {34: (0, Reason.WEAK, 90.0), 38: (36, Reason.WEAK, 70.0), 42: (7, Reason.HELD, 9.0)}
    page = write(path, results_with(range(len(views)), rejected=rejected), detector=detector)
    assert page.pairs("misses") == [(42, 7)] and "unconfirmed" in page.texts["misses"]
    assert len(base64.b64decode(page.gallery["lines"]["42 7"])) > 8 * 20


def test_a_loop_that_is_confirmed_later_fails_no_check_and_is_no_miss(path):
    results, refused = results_with(range(60)), Check("pose: matches", 5, 12)
    held = Candidate(5, 0, 0.1, 9, 12, Reason.HELD, (Check("evidence", 2, 8), Check("odd", float("inf"), None)))
    results[50], results[55] = (Result(id, Reason.HELD, (), (held,)) for id in (50, 55))
    results[51] = Result(51, Reason.ACCEPTED, (loop(50, 5, checks=(refused,)), loop(51, 6)))
    page = write(path, results)
    outcomes = [[each for _, each in page.data["checkLayouts"][page.data["pairs"][id][0][5][0]]] for id in (50, 55)]
    assert outcomes == [["short", "", "limits the pose"], ["FAILS", ""]]
    assert page.pairs("misses") == [(55, 5)]


def test_inliers_lie_on_their_points_in_the_pictures(path):
    images = [np.zeros((401, 1283), np.uint8) for _ in range(2)]
    ends = {"match_points": np.array([[100.0, 300]]), "query_points": np.array([[1000.0, 50]])}
    for image, ((x, y),) in zip(images, ends.values(), strict=True):
        cv2.circle(image, (int(x), int(y)), 6, 255, -1)
    page = write(path, [Result(0, Reason.NO_CANDIDATE), Result(1, Reason.ACCEPTED, (loop(1, 0, **ends),))], images)
    shares = np.frombuffer(base64.b64decode(page.gallery["lines"]["1 0"]), "<u2").reshape(2, 2) / 65535
    for row, share in zip("10", shares, strict=True):
        picture = Thumbnail(base64.b64decode(page.gallery["pictures"][row][1]), (0, 0)).image()
        assert np.allclose(np.argwhere(picture > 127).mean(axis=0)[::-1] + 0.5, share * picture.shape[::-1], atol=0.5)


def test_names_stay_text(path):
    names, place = ["caf\udce9.png", MARKUP], Place(0, MARKUP, 0.5, MARKUP)
    facts = RunFacts("a<b>.bag", MARKUP, description={MARKUP: MARKUP}, options={"map": MARKUP}, notes=[MARKUP])
    page = write(path, results_with(range(2), {1: 0}), names=names, facts=facts, places={0: place, 1: place})
    assert not page.find(tag="img") and len(page.find(tag="script")) == 3
    assert all(page.texts[section].count(MARKUP) == 2 for section in (None, "places", "recording"))
    assert page.data["names"][1] == page.data["places"][0][0] == MARKUP


def test_pictures_that_do_not_fit_are_spread_evenly_after_those_on_the_cards(path, monkeypatch):
    monkeypatch.setattr(assembly, "PAGE_BYTES", 500_000)
    monkeypatch.setattr(assembly, "LEAST_PICTURE_BYTES", 0)
    noise = [np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)] * 300
    ends = {"query_points": np.ones((1, 2)), "match_points": np.ones((1, 2))}
    results = results_with(range(300))
    results[201:] = [Result(id, Reason.ACCEPTED, (loop(id, id - 190, id % 250, **ends),)) for id in range(201, 300)]
    page = write(path, results, noise)
    rows = sorted(map(int, page.gallery["pictures"]))
    assert 400_000 < path.stat().st_size < 500_000 + 60_000  # The script and the style come on top.
    assert {249, 59} <= set(rows) and len(rows) < 150 and np.diff(rows).max() <= 8
    assert page.gallery["lines"] and all(int(row) in rows for pair in page.gallery["lines"] for row in pair.split())


@pytest.mark.parametrize("shape", [(1, 1), (3, 9000), (2160, 3840, 3)])
def test_any_image_has_a_small_thumbnail(shape):
    thumbnail = Thumbnail.of(np.zeros(shape, np.uint8))
    assert len(thumbnail.jpeg) < 10_000 and np.allclose(thumbnail.size, shape[1::-1], rtol=0.01)


def test_one_blank_keyframe_that_stands_still_gets_a_report(path):
    page = write(path, [Result(0, Reason.FEW_FEATURES)], [np.zeros((40, 60), np.uint8)], [np.eye(4)])
    assert "No loop was found" in page.texts["revisits"] and "too few features" in page.texts["stretches"]
    assert page.data["plan"]["points"] == [[0, 0]]


def test_a_localised_frame_outside_any_place_is_grouped_by_its_own_label(path):
    kitchen = Place(3, "Kitchen", 0.9, "Galley")
    places = {0: Place(None, "Office", 0.4), 1: kitchen, 2: Place(None, "Office", 0.6), 3: replace(kitchen)}
    text = write(path, results_with(range(4)), places=places).texts["places"]
    assert re.search(r"Office 50% .* 2 keyframes, in frames 0, 2\. Galley Kitchen 90% Place 3", text)


def test_similarities_are_cosines_of_tf_idf():
    words = [np.random.default_rng(seed).integers(0, 60, 30) for seed in range(8)]
    counts = np.array([np.bincount(row, minlength=60) for row in words])
    assert np.allclose(similarity_matrix(words), cosine_similarity(counts * np.log(8 / (counts > 0).sum(0).clip(1))))


def test_every_reason_has_words_and_advice_that_names_real_settings():
    assert set(MEANINGS) == set(Reason)
    known = {flag for option in typer.main.get_command(app).commands["run"].params for flag in option.opts}
    known |= {f"{section}.{name}" for section, values in Config().model_dump().items() for name in values}
    for reason in set(Reason) - {Reason.ACCEPTED}:
        advice = advice_for(reason, Config())
        assert advice and set(re.findall(r"`([^` :]+)[^`]*`", advice)) <= known
    tried = Config.load("day-night").updated(selection={"every_frame": True})
    assert "--" not in advice_for(Reason.WEAK, tried)
