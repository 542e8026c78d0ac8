import csv
import json
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from loopclosure import LoopClosureError, SceneClassifier, synthetic
from loopclosure.errors import ModelError
from loopclosure.evaluation.scenes import evaluate_scenes
from loopclosure.scenes import Recipe, model_file
from loopclosure.scenes.classifier import DEFAULT_FILE
from loopclosure.training.scenes import train_scenes
from loopclosure.training.scenes_machine import _sharpness
from tests.scenes.pictures import CLASSES, picture, write_classes, write_network
from tests.support import run_cli

QUICK = ("--encoding", "vlad", "--words", 6)
FIXTURES = Path(__file__).parent / "fixtures"


def labels_of(model, seeds=range(100, 104)):
    return [model.label(picture(kind, seed)).label for kind in CLASSES for seed in seeds]


@pytest.fixture(scope="module")
def model_path(class_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shapes.npz"
    assert run_cli("scene", "train", class_folder, "--out", path, "--words", 2) == 0
    return path


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe("histogram", "sift", "chi2", 12),
        Recipe("tfidf", "dense", "linear", 40),
        Recipe("pyramid", "dense", "intersection", 12),
        Recipe("vlad", "orb", words=4),
        Recipe("fisher", "sift", words=2),
        Recipe("learned", cost=1000),  # A random network gives nearly parallel vectors.
    ],
    ids=lambda recipe: f"{recipe.encoding}-{recipe.features}-{recipe.kernel}",
)
def test_each_encoding_learns_and_survives_its_file(recipe, class_folder, network_folder, tmp_path):
    model = train_scenes(class_folder, recipe, network=network_folder)
    assert np.mean(np.array(labels_of(model)) == np.repeat(CLASSES, 4)) >= 0.75
    model.save(tmp_path / "model")
    image = picture("bars", 200)
    assert SceneClassifier.load(tmp_path / "model", network_folder).label(image) == model.label(image)
    if recipe.encoding == "learned":
        with pytest.raises(ModelError, match="another network"):
            SceneClassifier.load(tmp_path / "model", write_network(tmp_path / "other", seed=1))


def test_a_view_like_no_class_is_unknown(model_path):
    model = SceneClassifier.load(model_path)
    assert labels_of(model) == list(np.repeat(CLASSES, 4))
    scenes = [model.label(picture("text", seed)) for seed in range(4)]
    assert [scene.label for scene in scenes] == ["unknown"] * 4
    assert all(sum(scene.probabilities.values()) == pytest.approx(1) for scene in scenes)


def test_the_shipped_model_names_no_blank_or_pattern():
    model, (y, x) = SceneClassifier.default(), np.indices((240, 320))
    noise = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
    images = [x * 0 + 255, noise, noise[:1, :1], noise[:40], x * 255 // 320, (x // 32 + y // 32) % 2 * 255]
    assert {model.label(image.astype(np.uint8)).label for image in images} == {"unknown"}
    assert len(model.classes) == 15 and "Lazebnik" in model.origin["credit"] and DEFAULT_FILE.stat().st_size < 4e6


def test_a_model_of_one_site_does_not_name_the_rest_of_the_world(class_folder):
    model = train_scenes(class_folder)
    assert labels_of(model) == list(np.repeat(CLASSES, 4))
    walk = synthetic.two_laps()
    assert {model.label(walk.image(index)).label for index in range(0, 80, 10)} == {"unknown"}


def test_counter_examples_are_unknown_and_no_class(class_folder, tmp_path, capsys):
    others, path = write_classes(tmp_path / "others", range(6), ["text"]), tmp_path / "model"
    assert run_cli("scene", "train", class_folder, "--out", path, "--others", others, "--augment", *QUICK) == 0
    model = SceneClassifier.load(path)
    assert model.classes == tuple(CLASSES) and labels_of(model) == list(np.repeat(CLASSES, 4))
    assert model.label(picture("text", 50)).probabilities["unknown"] > 0.9
    (tmp_path / "empty").mkdir()
    assert run_cli("scene", "train", class_folder, "--out", tmp_path / "b", "--others", tmp_path / "empty") == 1
    assert "too few counter-examples" in capsys.readouterr().err


def test_of_a_very_wide_image_the_middle_is_judged(model_path):
    model, middle, side = SceneClassifier.load(model_path), picture("discs", 300), picture("lines", 300)
    assert model.label(np.hstack((side, middle, side))) == model.label(middle)


def test_colour_and_size_do_not_change_the_label(model_path):
    model, image = SceneClassifier.load(model_path), picture("discs", 300)
    large = cv2.cvtColor(cv2.resize(image, (1920, 1440)), cv2.COLOR_GRAY2BGR)
    assert model.label(large).label == model.label(image[:, ::-1]).label == "discs"
    with pytest.raises(LoopClosureError, match="uint8"):
        model.label(image.astype(float))


def test_calibration_recovers_the_factor_that_made_the_labels():
    random = np.random.default_rng(0)
    margins = random.normal(size=(5000, 4))
    truth = (3 * margins + random.gumbel(size=margins.shape)).argmax(axis=1)
    assert _sharpness(margins, truth) == pytest.approx(3, rel=0.06)


def test_the_same_input_gives_the_same_bytes(class_folder, tmp_path):
    for name in "ab":
        assert run_cli("scene", "train", class_folder, "--out", tmp_path / name, *QUICK) == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_model_of_format_1_gives_its_first_answers():
    model = SceneClassifier.load(FIXTURES / "format-1.npz")
    for kind, expected in json.loads((FIXTURES / "format-1.json").read_text()).items():
        image = cv2.imread(str(FIXTURES / f"{kind}.png"))
        assert model.label(image).probabilities == pytest.approx(expected, abs=0.02)


def test_label_writes_a_row_per_readable_frame_and_keeps_an_existing_file(model_path, tmp_path, capsys):
    for position, kind in ((0, "lines"), (2, "bars")):
        cv2.imwrite(str(tmp_path / f"{position}.png"), picture(kind, 50))
    (tmp_path / "1.png").write_text("no picture")
    command = "scene", "label", tmp_path, "--model", model_path, "--out", tmp_path / "labels.csv"
    assert run_cli(*command) == 0
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert [(row["frame"], row["label"]) for row in rows] == [("0", "lines"), ("2", "bars")]
    assert all(0.5 < float(row["probability"]) <= 1 for row in rows)
    assert "1.png" in capsys.readouterr().err
    assert run_cli(*command) == 1 and "--overwrite" in capsys.readouterr().err
    assert run_cli(*command, "--overwrite") == 0


def test_eval_counts_each_confusion(model_path, tmp_path, capsys):
    write_classes(tmp_path, range(60, 63), CLASSES[:2])
    cv2.imwrite(str(tmp_path / "bars" / "misfiled.png"), picture("lines", 60))
    (tmp_path / "discs" / "cut.jpg").write_bytes(b"")
    scores = evaluate_scenes(SceneClassifier.load(model_path), tmp_path)
    assert scores.confusion.tolist() == [[3, 0, 1, 0], [0, 3, 0, 0], [0] * 4, [0] * 4]
    np.testing.assert_equal([scores.recall, scores.precision], [[0.75, 1, np.nan, np.nan], [1, 1, 0, np.nan]])
    assert run_cli("scene", "eval", tmp_path, "--model", model_path) == 0
    assert "accuracy 85.7% of 7 images, 1 skipped" in capsys.readouterr().out
    assert run_cli("scene", "eval", tmp_path) == 1 and "no class 'bars'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: [path.unlink() for path in sorted((folder / "bars").iterdir())[2:]], "'bars' has 2"),
        (lambda folder: (folder / "spare").mkdir(), "'spare' has 0"),
        (lambda folder: [path.write_text("x") for path in (folder / "bars").iterdir()], "usable images, but 'bars'"),
        (lambda folder: [shutil.rmtree(folder / kind) for kind in CLASSES[1:]], "classes, not 1"),
        (lambda folder: [shutil.rmtree(folder / kind) for kind in CLASSES], "is empty"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_bad_training_folders_get_a_message(spoil, message, class_folder, tmp_path, capsys):
    spoil(folder := shutil.copytree(class_folder, tmp_path / "classes"))
    assert run_cli("scene", "train", folder, "--out", tmp_path / "model", *QUICK) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("choices", "message"),
    [({"encoding": "bow"}, "one of histogram"), ({"kernel": "chi2"}, "use linear"), ({"words": 10**6}, "2 to 256")],
)
def test_bad_recipes_get_a_message(choices, message):
    with pytest.raises(ModelError, match=message):
        Recipe(**choices)


def test_a_damaged_model_is_refused_or_unharmed(model_path, tmp_path):
    data, path, random = model_path.read_bytes(), tmp_path / "model", np.random.default_rng(0)
    expected = SceneClassifier.load(model_path).label(picture("bars", 0))
    for cut in (0, 10, len(data) // 2, len(data) - 5):
        path.write_bytes(data[:cut])
        with pytest.raises(ModelError, match="damaged"):
            SceneClassifier.load(path)
    for position in [*random.integers(len(data), size=20), *range(-400, 200, 7)]:
        flipped = bytearray(data)
        flipped[position] ^= 1 << random.integers(8)
        path.write_bytes(flipped)
        try:
            assert SceneClassifier.load(path).label(picture("bars", 0)) == expected
        except ModelError as error:
            assert str(path) in str(error)


def test_a_model_whose_parts_do_not_fit_is_refused(model_path, tmp_path):
    header, arrays = model_file.read_model(model_path)
    for name, array in arrays.items():
        for changed in (np.zeros(3, np.float32), np.full(array.shape, np.nan)):
            model_file.write_model(tmp_path / "model", header, arrays | {name: changed})
            with pytest.raises(ModelError, match="damaged"):
                SceneClassifier.load(tmp_path / "model")


def test_newer_foreign_pickled_and_huge_files_are_refused(model_path, tmp_path, monkeypatch):
    header, arrays = model_file.read_model(model_path)
    model_file.write_model(tmp_path / "newer", header | {"version": model_file.VERSION + 1}, arrays)
    np.savez(tmp_path / "foreign.npz", weights=np.ones(3))
    pickled = shutil.copy(model_path, tmp_path / "pickled")
    with zipfile.ZipFile(pickled, "a") as archive, archive.open("extra.npy", "w") as member:
        np.save(member, np.array([print], object))
    for name, message in (("newer", "update"), ("foreign.npz", "not a scene"), ("pickled", "pickle"), ("-", "is no")):
        with pytest.raises(ModelError, match=message):
            SceneClassifier.load(tmp_path / name)
    monkeypatch.setattr(model_file, "MAX_BYTES", 1000)
    with pytest.raises(ModelError, match="limit"):
        SceneClassifier.load(model_path)
