import base64
import re
import shutil
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from loopclosure import LoopDetector
from loopclosure.report import RunReport, gallery
from loopclosure.report.reasons import MEANINGS
from loopclosure.report.records import Thumbnail
from loopclosure.report.similarity import similarity_matrix
from loopclosure.results import Candidate, Check, Loop, Reason, Result
from tests.support import run_cli

MARKUP = "<img src=x onerror=alert(1)>\"'{{ 7 }}&amp;"


class Page(HTMLParser):
    """The text and the elements of each section."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.elements, self._section = {}, [], None
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self._section = dict(attributes)["id"] if tag == "section" else self._section
        self.elements.append({"tag": tag, "section": self._section, **dict(attributes)})

    def handle_data(self, data):
        self.texts[self._section] = re.sub(r"\s+", " ", self.texts.get(self._section, "") + data)

    def find(self, **wanted):
        return [element for element in self.elements if wanted.items() <= element.items()]


def numbers(path):
    return np.array(re.findall(r"-?[\d.]+", path["d"]), float)


def write(path, results, images=None, poses=None, names=None, **arguments):
    with LoopDetector() as detector, RunReport() as report:
        for result in results:
            thumbnail = images and report.thumbnail(images[result.id])
            report.add(
                result, thumbnail, None if poses is None else poses[result.id], names[result.id] if names else ""
            )
        report.write(path, detector, **arguments)
    return Page(path)


def loop(query, match, **fields):
    return Loop(query, match, 0, 50.0, np.zeros((1, 2), int), **fields)


def test_the_demo_report_is_whole_and_self_contained(demo_output):
    page = Page(demo_output / "report.html")
    loops = len((demo_output / "loops.csv").read_text().splitlines()) - 1
    assert len(page.find(section="loops", tag="figure")) == loops > 40
    assert len(page.find(section="trajectory", tag="figure")) == 1 + (demo_output / "trajectory.txt").exists()
    assert page.find(section="similarity", tag="image") and "Places" in page.texts["timeline"]
    assert "features" in page.texts["time"] and "nowhere" in page.texts["gaps"]
    ids = {f"#{element['id']}" for element in page.elements if "id" in element}
    links = [element[key] for element in page.elements for key in ("href", "src") if key in element]
    assert all(link in ids or link.startswith("data:image/") for link in links)


def test_a_match_is_drawn_on_its_two_points(tmp_path):
    images = [np.zeros((401, 1283), np.uint8) for _ in range(2)]
    ends = {"match_points": np.array([[100.0, 300]]), "query_points": np.array([[1000.0, 50]])}
    for image, ((x, y),) in zip(images, ends.values(), strict=True):
        cv2.circle(image, (int(x), int(y)), 6, 255, -1)
    results = [Result(0, Reason.NO_CANDIDATE), Result(1, Reason.ACCEPTED, (loop(1, 0, **ends),))]
    page = write(tmp_path / "report.html", results, images)
    (line,) = page.find(**{"class": "lines"})
    for use, point in zip(page.find(tag="use"), numbers(line).reshape(2, 2), strict=True):
        (stored,) = page.find(id=use["href"][1:])
        picture = cv2.imdecode(np.frombuffer(base64.b64decode(stored["href"].split(",")[1]), np.uint8), 0)
        spot = (np.argwhere(picture > 127).mean(axis=0)[::-1] + 0.5) * float(stored["width"]) / picture.shape[1]
        assert np.allclose(spot + np.array([float(use["x"]), 0]), point, atol=1)


def test_names_stay_text(tmp_path):
    results = [Result(0, Reason.NO_CANDIDATE), Result(1, Reason.ACCEPTED, (loop(1, 0),))]
    names, places = ["caf\udce9.png", MARKUP], {0: (0, MARKUP), 1: (0, MARKUP)}
    page = write(tmp_path / "report.html", results, names=names, facts={"Topic": MARKUP}, notes=[MARKUP], places=places)
    assert not page.find(tag="img")
    assert all(MARKUP in page.texts[section] for section in (None, "timeline", "loops", "run"))


def test_misses_have_their_reason_and_a_loop_confirmed_later_is_none(laps, tmp_path):
    def held(id, score):
        return Result(
            id, Reason.HELD, (), (Candidate(id - 80, 0, 0.1, score, 12, Reason.HELD, (Check("layout", 0.25, 0.5),)),)
        )

    results = [Result(id, Reason.NO_CANDIDATE) for id in range(len(laps))]
    results[85], results[120] = held(85, 9), held(120, 7)
    results[86] = Result(86, Reason.ACCEPTED, (loop(85, 5), loop(86, 6)))
    page = write(tmp_path / "report.html", results, poses=laps.poses)
    assert "120 and 40: unconfirmed" in page.texts["misses"] and "85 and" not in page.texts["misses"]
    assert "layout 0.25 (needs 0.5)" in page.texts["misses"] and page.find(**{"class": "failed"})
    assert "Frames 92 to 158: 66 no_candidate, 1 unconfirmed" in page.texts["gaps"]
    assert "85\u201386 return to 5\u20136" in page.texts["loops"]


def test_pictures_stay_within_their_budget_and_go_to_every_revisit_first(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_PICTURE_BYTES", 60_000)
    noise = [np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8)] * 900
    results = [Result(id, Reason.WEAK, (loop(id, id - 300),) * (id % 200 >= 100 and id >= 300)) for id in range(900)]
    page = write(tmp_path / "report.html", results, noise)
    pictures = page.find(tag="image")
    assert 60_000 < sum(len(picture["href"]) for picture in pictures) < 70_000
    assert {f"frame{id}" for id in (300, 500, 700)} <= {picture["id"] for picture in pictures}


@pytest.mark.parametrize("shape", [(1, 1), (3, 9000), (2160, 3840, 3)])
def test_any_image_has_a_small_thumbnail(shape):
    thumbnail = Thumbnail.of(np.zeros(shape, np.uint8))
    assert len(thumbnail.jpeg) < 10_000 and np.allclose(thumbnail.size, shape[1::-1], rtol=0.01)


def test_one_blank_keyframe_that_stands_still_gets_a_report(tmp_path):
    page = write(tmp_path / "report.html", [Result(0, Reason.FEW_FEATURES)], poses=[np.eye(4)])
    assert "No loop was found" in page.texts["loops"] and "nan" not in str(page.find(tag="path"))


def test_similarities_are_cosines_of_tf_idf():
    words = [np.random.default_rng(seed).integers(0, 60, 30) for seed in range(8)]
    counts = np.array([np.bincount(row, minlength=60) for row in words])
    assert np.allclose(similarity_matrix(words), cosine_similarity(counts * np.log(8 / (counts > 0).sum(0).clip(1))))


def test_every_reason_is_put_in_words():
    assert set(MEANINGS) == set(Reason)


def first_loop(folder):
    return (folder / "loops.csv").read_text().splitlines()[5].split(",")[:2]


def test_explain_puts_each_value_beside_its_bar_and_draws_the_pair(demo_output, tmp_path, capsys):
    assert run_cli("explain", demo_output, *first_loop(demo_output), "--out", tmp_path / "loop.png") == 0
    text = capsys.readouterr().out
    assert re.search(r"inliers +\d+ +\d+ +passes", text)
    assert re.search(r"this pair scored .* accepted.*\s+stage +value +bar\nmatches", text)
    assert run_cli("explain", demo_output, 120, 10, "--out", tmp_path / "other.png") == 0
    assert "FAILS" in capsys.readouterr().out
    green = [
        (np.diff(cv2.imread(str(tmp_path / name)).astype(int))[..., 0] > 40).mean()
        for name in ("loop.png", "other.png")
    ]
    assert green[0] > 0.02 > green[1]


def test_explain_names_what_it_cannot_find(demo_output, tmp_path, capsys):
    assert run_cli("explain", demo_output, 999, 1) == 1
    assert "no readable frame 999" in capsys.readouterr().err
    assert run_cli("explain", tmp_path, 2, 1) == 1
    assert "run.json" in capsys.readouterr().err


def test_runs_on_a_map_are_reported_and_explained(laps, tmp_path, capsys):
    first, second, path = laps[:16].save(tmp_path / "a"), laps[84:96].save(tmp_path / "b"), tmp_path / "known.map"
    assert run_cli("run", first / "images", "--out", tmp_path / "mapped", "--map", path) == 0
    for name, flags in (("localised", ["--localize"]), ("extended", [])):
        assert run_cli("run", second / "images", "--out", tmp_path / name, "--map", path, *flags) == 0
        page = Page(tmp_path / name / "report.html")
        assert "of session 0" in page.texts["loops"] and "no stored picture" in page.texts["loops"]
        assert page.find(section="similarity") and len(numbers(page.find(**{"class": "lines"})[0])) > 40
        assert run_cli("explain", tmp_path / name, *first_loop(tmp_path / name)) == 0
        assert re.search(r"of session 0.*inliers +\d+ +\d+ +passes", capsys.readouterr().out, re.DOTALL)
    shutil.rmtree(first)
    assert run_cli("explain", tmp_path / "mapped", 5, 4) == 1
    assert "no longer there" in capsys.readouterr().err
    assert run_cli("run", path, "--out", tmp_path / "again") == 0
    assert run_cli("explain", tmp_path / "again", 5, 4) == 0
    assert re.search(r"inliers +\d+ +\d+ +passes", capsys.readouterr().out)
