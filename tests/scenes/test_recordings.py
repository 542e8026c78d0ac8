import cv2
import numpy as np
import pytest

from loopclosure import LoopClosureError, SceneClassifier
from loopclosure.config.recording import SourceConfig
from loopclosure.sources.labelled import Example, open_labelled
from loopclosure.training import scenes as training
from tests.scenes.pictures import picture
from tests.support import run_cli

KINDS = ["bars"] * 6 + ["discs"] * 6 + ["bars"] * 6 + ["discs"] * 6
CLEAN = "start,end,label\n0,3,bars\n3,5.5,discs\n6,8.5,bars\n9,20,discs\n"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Two frames a second, from the stamp 1,700,000,000 on."""
    folder = tmp_path_factory.mktemp("recording")
    for position, kind in enumerate(KINDS):
        cv2.imwrite(str(folder / f"{position}.png"), picture(kind, position))
    (folder / "stamps.txt").write_text("".join(f"{1_700_000_000 + position / 2}\n" for position in range(24)))
    return folder


def labels_in(recording, table, text):
    table.write_bytes(text.encode())
    with open_labelled(recording, table, SourceConfig(times=str(recording / "stamps.txt"))) as labelled:
        return [example.label for example in labelled.examples]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.partition("\n")[2],
        "Label, End, Start\ndiscs, 20, 9\nbars, 3, 0\ndiscs, 5.5, 3\n\nbars, 8.5, 6\n",
        "start_frame,end_frame,label\n0,5,bars\n6,11,discs\n12,17,bars\n18,23,discs\n",
        "1700000000,1700000003,bars\n1700000003,1700000005.5,discs\n1700000006,1700000009,bars\n1700000009,2e9,discs",
    ],
)
def test_tables_as_people_type_them_give_the_same_labels(text, recording, tmp_path):
    assert labels_in(recording, tmp_path / "labels.csv", text) == KINDS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,4,a\n3,5,b", "line 3: this stretch overlaps the one on line 2"),
        ("4,0,a", "end is before the start"),
        ("0,1,Hall\n2,3,hall", "also written 'Hall'"),
        ("0,1,a\n2,3,", "label is empty"),
        ("50,60,a", "ends at second 11.5"),
        ("n/a,1,a\n2,3,b", "line 2: expected a plain number"),
        ("0:10,0:20,a", "plain number"),
    ],
)
def test_bad_tables_name_the_cause(rows, message, recording, tmp_path):
    with pytest.raises(LoopClosureError, match=message):
        labels_in(recording, tmp_path / "labels.csv", "start,end,label\n" + rows)


def test_a_model_is_trained_and_scored_on_a_recording(recording, tmp_path, capsys):
    (tmp_path / "labels.csv").write_text(CLEAN)
    source = recording, "--labels", tmp_path / "labels.csv", "--times", recording / "stamps.txt"
    assert run_cli("scene", "train", *source, "--out", tmp_path / "model", "--encoding", "vlad", "--words", 6) == 0
    assert SceneClassifier.load(tmp_path / "model").origin["images"] == {"bars": 12, "discs": 12}
    assert run_cli("scene", "eval", *source, "--model", tmp_path / "model") == 0
    assert "accuracy 100.0% of 24" in capsys.readouterr().out


def test_validation_keeps_stretches_apart(caplog):
    stretches = [0] * 10 + [1] * 50 + [2] * 10
    examples = [Example(index, "ab"[stretch % 2], stretch) for index, stretch in enumerate(stretches)]
    folds = training.folds_of(examples)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(70))
    for fitted, held_out in folds:
        assert {examples[row].label for row in fitted} == {"a", "b"}
        assert all(abs(a - b) > 5 for a in fitted for b in held_out if stretches[a] == stretches[b])
        assert {stretches[row] for row in fitted} & {stretches[row] for row in held_out} <= {1}
    assert "'b' has only one stretch" in caplog.text


def test_only_the_largest_classes_are_thinned(monkeypatch):
    monkeypatch.setattr(training, "MAX_IMAGES", 16)
    kept = training._thinned([Example(index, "a" if index < 6 else "b", None) for index in range(106)])
    assert [example.position for example in kept] == [*range(6), *range(6, 106, 10)]
