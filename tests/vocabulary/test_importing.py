import codecs
import gzip
import io
import tarfile
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.formats.numbers import read_table
from tests.vocabulary import foreign_files as files
from tests.vocabulary.samples import Nodes, distances, random_descriptors

WRITERS = [files.dbow_yaml, files.dbow3_yaml, partial(files.dbow3_yaml, mark=""), files.dbow3_binary, files.fbow]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("length", "binary", "name"), [(32, True, "orb"), (48, True, "binary"), (61, True, "binary"), (10, False, "float")]
)
def test_trees_keep_their_words_and_weights(load, write, length, binary, name):
    nodes = Nodes(length=length, binary=binary)
    vocabulary = load(write(nodes))
    nodes.assert_same_as(vocabulary)
    assert (vocabulary.descriptor, vocabulary.descriptor_length) == (name, length)


def packed_as_tar(data):
    buffer, member = io.BytesIO(), tarfile.TarInfo("ORBvoc.txt")
    member.size = len(data)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("write", [files.orbslam_text, files.dbow_yaml, files.dbow3_yaml])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: text.rstrip(),
        lambda text: text + b"\n \n",
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"\n", b" \n\n"),
        lambda text: text.replace(b" ", b"  "),
        lambda text: text.replace(b" ", b"\t"),
        lambda text: codecs.BOM_UTF8 + text,
        gzip.compress,
        packed_as_tar,
    ],
)
def test_text_means_the_same_however_it_is_saved(load, write, resave):
    nodes = Nodes()
    assert load(resave(write(nodes))).fingerprint == nodes.vocabulary().fingerprint


def test_brief_bit_strings_are_read_last_bit_first(load):
    nodes = Nodes()
    vocabulary = load(files.dbow_yaml(nodes, lambda centre: f"{int.from_bytes(centre.tobytes(), 'little'):0256b}"))
    nodes.assert_same_as(vocabulary)
    assert vocabulary.descriptor == "binary"


def test_fbow_ids_may_have_gaps_and_repeats(load):
    nodes, points = Nodes(), random_descriptors(200)
    nodes.words[nodes.leaves] = nodes.words[nodes.leaves] // 2 * 7
    assert load(files.fbow(nodes)).words(points).tolist() == [nodes.word(point) for point in points]


def test_the_descriptor_is_named_by_the_file_the_values_or_the_caller(load):
    assert load(files.fbow(Nodes(length=128, binary=False), b"RootSIFT")).descriptor == "rootsift"
    sift = np.abs(random_descriptors(9, 128, binary=False)) * 45
    assert load(files.opencv_matrix(sift)).descriptor == "sift"
    assert load(files.opencv_matrix(sift / 512)).descriptor == "float"
    assert load(files.opencv_matrix(sift / 512), descriptor="rootsift").descriptor == "rootsift"
    with pytest.raises(VocabularyError, match="128-float descriptors cannot be 'orb'"):
        load(files.opencv_matrix(sift), descriptor="orb")


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json", ".npy"])
@pytest.mark.parametrize("binary", [True, False])
def test_a_matrix_is_a_flat_vocabulary(load, suffix, binary):
    centres, points = random_descriptors(30, 20, binary), random_descriptors(50, 20, binary, seed=1)
    np.save(buffer := io.BytesIO(), centres)
    vocabulary = load(buffer.getvalue() if suffix == ".npy" else files.opencv_matrix(centres, suffix))
    assert np.array_equal(vocabulary.words(points), distances(points, centres).argmin(axis=1))
    assert vocabulary.weights.tolist() == [1] * 30


def test_a_matrix_may_have_comments(load):
    text = files.opencv_matrix(random_descriptors(5, 20, binary=False))
    assert load(text.replace(b"\n", b"  # rows: [7]\n")).fingerprint == load(text).fingerprint


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.floats(width=32, allow_nan=False, allow_infinity=False), st.sampled_from(["%.9g", "%+.17E", "%.60f"]))
def test_numbers_are_read_exactly(value, form):
    assert read_table((form % value).encode()).tolist() == [[value]]


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.text("+-.e019", min_size=1, max_size=5))
def test_the_scanner_takes_the_same_numbers_as_python(text):
    try:
        expected = float(text)
    except ValueError:
        expected = np.inf
    if abs(expected) < 1e38:
        assert read_table(text.encode()).tolist() == [[np.float32(expected)]]
    else:
        with pytest.raises(VocabularyError, match="line 1 holds something"):
            read_table(text.encode())
