import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

from loopclosure import LoopClosureError, Vocabulary
from tests.vocabulary import foreign_files as files
from tests.vocabulary.samples import Nodes, random_descriptors

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize("suffix", [".lcvoc", ".bin", ".lcvoc.gz", ".txt", ".TXT.gz", ".yml", ".yaml.gz", ".fbow"])
@pytest.mark.parametrize("seed", range(3))
def test_a_saved_vocabulary_opens_with_the_same_words_and_weights(tmp_path, suffix, seed, caplog):
    vocabulary = Nodes(seed=seed).vocabulary()
    for name in ("a", "b"):
        vocabulary.save(tmp_path / f"{name}{suffix}")
    assert Vocabulary.load(tmp_path / f"a{suffix}").fingerprint == vocabulary.fingerprint
    assert (tmp_path / f"a{suffix}").read_bytes() == (tmp_path / f"b{suffix}").read_bytes()
    assert not caplog.records


@pytest.mark.parametrize("suffix", [".lcvoc", ".yml", ".fbow"])
@pytest.mark.parametrize(("length", "binary"), [(61, True), (10, False)])
def test_other_descriptors_survive_too(tmp_path, suffix, length, binary):
    vocabulary = Nodes(length=length, binary=binary).vocabulary()
    vocabulary.save(tmp_path / f"v{suffix}")
    assert Vocabulary.load(tmp_path / f"v{suffix}").fingerprint == vocabulary.fingerprint


def test_opencv_reads_our_yaml_as_dbow2_would(tmp_path, load):
    nodes = Nodes()
    load(files.dbow_yaml(nodes)).save(tmp_path / "v.yml.gz")
    storage = cv2.FileStorage(str(tmp_path / "v.yml.gz"), cv2.FILE_STORAGE_READ)
    root = storage.getNode("vocabulary")
    assert [root.getNode(name).real() for name in ("scoringType", "weightingType")] == [1, 2]
    listed, words = ([part.at(i) for i in range(part.size())] for part in map(root.getNode, ("nodes", "words")))
    assert [node.getNode("nodeId").real() for node in listed] == list(range(1, 41))
    read = Nodes()
    read.parents = np.array([node.getNode("parentId").real() - 1 for node in listed], int)
    read.centres = np.array([node.getNode("descriptor").string().split() for node in listed], np.uint8)
    leaves = [int(word.getNode("nodeId").real()) - 1 for word in words]
    read.words[leaves] = [word.getNode("wordId").real() for word in words]
    read.weights = [listed[leaf].getNode("weight").real() for leaf in leaves]
    read.assert_same_as(nodes.vocabulary())


@pytest.mark.parametrize(("length", "binary"), [(32, True), (61, True), (10, False)])
def test_our_fbow_file_has_the_layout_of_the_cpp_struct(tmp_path, length, binary):
    nodes = Nodes(length=length, binary=binary)
    vocabulary = nodes.vocabulary()
    vocabulary.save(tmp_path / "v.fbow")
    tree = vocabulary.tree
    nodes.centres, nodes.parents, nodes.leaves, nodes.words = tree.centres, tree.parents, tree.links < 0, ~tree.links
    nodes.node_weights = [nodes.weights[word] if word >= 0 else 0 for word in nodes.words]
    assert (tmp_path / "v.fbow").read_bytes() == files.fbow(nodes, vocabulary.descriptor.encode())


def test_orbslam_text_has_no_empty_line_and_lists_parents_first(tmp_path):
    Nodes().vocabulary().save(tmp_path / "v.txt")
    _, *lines = [line.split() for line in (tmp_path / "v.txt").read_text().split("\n")]
    assert [len(line) for line in lines] == [35] * 40
    assert all(int(line[0]) <= index for index, line in enumerate(lines))


def test_our_orbslam_text_shows_a_cut_between_lines(tmp_path, load):
    Vocabulary.train(random_descriptors(900), 3, 3).save(tmp_path / "v.txt")
    lines = (tmp_path / "v.txt").read_bytes().splitlines(keepends=True)
    for count in range(len(lines) - 2):
        with pytest.raises(LoopClosureError):
            load(b"".join(lines[:count]))


@pytest.mark.parametrize("suffix", [".txt", ".yml"])
def test_ids_that_a_format_cannot_hold_are_renumbered_with_a_warning(tmp_path, load, suffix, caplog):
    nodes = Nodes()
    nodes.words *= 3
    load(files.fbow(nodes)).save(tmp_path / f"v{suffix}")
    assert "new ids" in caplog.text
    Nodes().assert_same_as(Vocabulary.load(tmp_path / f"v{suffix}"))


@pytest.mark.parametrize(
    ("name", "length", "branches", "cause"),
    [("v.txt", 48, 4, "only 32-byte"), ("v.txt", 32, 21, "at most 20 branches"), ("v.dbow3", 32, 4, "use .lcvoc")],
)
def test_a_refused_export_leaves_the_old_file(tmp_path, name, length, branches, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(LoopClosureError, match=cause):
        Vocabulary.train(random_descriptors(99, length), branches, 1).save(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_open_vocabulary_outlives_the_replacement_of_its_file(tmp_path):
    nodes = Nodes()
    nodes.vocabulary().save(tmp_path / "v.lcvoc")
    opened = Vocabulary.load(tmp_path / "v.lcvoc")
    Nodes(5, seed=1).vocabulary().save(tmp_path / "v.lcvoc")
    nodes.assert_same_as(opened)
    nodes.assert_same_as(Vocabulary.from_bytes(opened.to_bytes()))


def test_a_file_of_format_version_1_opens():
    """Never write this file again: every later release must open it as it is."""
    assert struct.unpack_from("<I", (DATA / "version1.lcvoc").read_bytes(), 8) == (1,)
    vocabulary = Vocabulary.load(DATA / "version1.lcvoc")
    points = np.arange(256, dtype=np.uint8).reshape(8, 32)
    assert vocabulary.fingerprint == "45fd4923a312a28ee5ff1daa6389874b"
    assert vocabulary.words(points).tolist() == [10, 9, 12, 9, 10, 9, 10, 9]
    assert vocabulary.weights[:3].tolist() == pytest.approx([0.7985077, 0.7985077, 1.3862944])
    assert (vocabulary.descriptor, vocabulary.origin["settings"]["branches"]) == ("orb", 4)
