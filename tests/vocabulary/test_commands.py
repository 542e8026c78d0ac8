import re

import cv2
import numpy as np
import pytest

from loopclosure import Vocabulary
from loopclosure.cli import main
from loopclosure.vocabulary.summary import summarise
from tests.vocabulary import foreign_files as files
from tests.vocabulary.pictures import picture
from tests.vocabulary.samples import Nodes, random_descriptors


@pytest.fixture
def vocab(capsys):
    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(["vocab", *map(str, arguments)])
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


def test_train_convert_and_inspect(vocab, photographs, tmp_path):
    ours, text, patches = tmp_path / "v.lcvoc", tmp_path / "v.txt", tmp_path / "patches.png"
    assert "from 40 frames" in vocab("train", photographs, "--out", ours, "--branches", 5, "--levels", 2, "--seed", 7)
    vocab("convert", ours, text)
    assert Vocabulary.load(text).fingerprint == Vocabulary.load(ours).fingerprint
    assert "ORB-SLAM text" in vocab("info", text)
    shown = vocab("info", ours, "--source", photographs, "--picture", patches)
    assert all(fact in shown for fact in ("5 branches, 2 levels", "name photographs, frames 40", "seed 7", "orb"))
    assert re.search(r"training: +images 40, (.*)", shown)[1] == re.search(r"on the source: +(.*)", shown)[1]
    assert cv2.imread(str(patches))[-60:-10, -60:-10].std() > 10


def test_flat_training(vocab, tmp_path):
    np.save(tmp_path / "d.npy", random_descriptors(900, 16, binary=False))
    assert "40 float words" in vocab("train", tmp_path / "d.npy", "--out", tmp_path / "v.fbow", "--flat", 40)
    assert re.search("shape: +flat", vocab("info", tmp_path / "v.fbow", "--source", tmp_path / "d.npy"))


def test_the_summary_counts_leaves_and_unused_words(load):
    nodes = Nodes(6)
    nodes.parents, nodes.words = np.array([-1, -1, 0, 0, 3, 3]), np.array([-1, 0, 1, -1, 2, 6])
    nodes.leaves, nodes.node_weights = nodes.words >= 0, np.array([0, 1, 0, 0, 2, 3])
    summary = summarise(load(files.fbow(nodes)))
    assert (summary["words"], summary["leaves per level"]) == ("4", "1, 1, 2")
    assert summary["balance"].startswith("1 to 3 leaves")
    assert summary["unused words"] == "1 with weight 0, 3 ids without a leaf"


def test_text_from_a_file_cannot_steer_the_terminal():
    vocabulary = Nodes().vocabulary()
    vocabulary.origin["\x1b[2J"] = [{"name": "\x1b[31m"}]
    assert "\x1b" not in "".join(name + line for name, line in summarise(vocabulary).items())


def test_eval_scores_each_vocabulary_against_the_truth(vocab, tmp_path):
    (tmp_path / "images").mkdir()
    scene = cv2.resize(np.hstack([picture(seed) for seed in range(12)]), None, fx=2, fy=2)
    for frame, step in enumerate([*range(30), *range(10)]):
        cv2.imwrite(str(tmp_path / "images" / f"{frame}.png"), scene[:, 100 * step + 7 * (frame >= 30) :][:, :320])
    (tmp_path / "right.txt").write_text("".join(f"{30 + step} {step}\n" for step in range(10)))
    (tmp_path / "wrong.txt").write_text("".join(f"{30 + step} {15 + step}\n" for step in range(10)))
    vocab("train", tmp_path / "images", "--out", tmp_path / "v", "--descriptor", "rootsift", "--levels", 3)

    def scores(truth, *vocabularies):
        table = vocab("eval", tmp_path / "images", tmp_path / truth, *vocabularies, "--frames", 2)
        return re.findall(r"\d+ (orb|rootsift) +([\d.]+) +([\d.]+) +(\d+)", table)

    right = scores("right.txt", "default", tmp_path / "v")
    assert [row[0] for row in right] == ["orb", "rootsift"]
    assert all(
        float(retrieval) == 100 and float(recall) >= 80 and false == "0" for _, retrieval, recall, false in right
    )
    [(_, retrieval, recall, false)] = scores("wrong.txt", "default")
    assert float(retrieval) == float(recall) == 0 and int(false) >= 8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "absent", "--out", "v"], "does not exist"),
        (["train", ".", "--out", "v", "--flat", 9, "--levels", 2], "either --flat"),
        (["train", ".", "--out", "v", "--levels", 0], "levels must"),
        (["info", "d.npy", "--picture", "p.png"], "needs --source"),
        (["info", "d.npy", "--source", "d.npy", "--picture", "p.png"], "needs images"),
        (["info", "d.npy", "--source", "d.npy", "--picture", "p"], "suffix"),
        (["info", "default", "--source", "d.npy"], "48-byte"),
        (["convert", "absent", "v"], "No such file"),
        (["convert", "d.npy", "v.txt"], "only 32-byte"),
        (["eval", ".", "truth.txt", "d.npy"], "not for images"),
        (["eval", ".", "truth.txt", "default"], "truth.txt"),
    ],
)
def test_errors_take_one_line(vocab, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    np.save("d.npy", random_descriptors(9, 48))
    [line] = vocab(*arguments, code=1).splitlines()
    assert cause in line
