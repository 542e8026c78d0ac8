import gzip
import io
import json
import struct
import zlib

import numpy as np
import pytest

from loopclosure import Vocabulary
from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.formats import reading
from loopclosure.vocabulary.summary import summarise
from tests.vocabulary import foreign_files as files
from tests.vocabulary.samples import Nodes, random_descriptors


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


WRITERS = {
    "ours": lambda nodes: nodes.vocabulary().to_bytes(),
    "text": files.orbslam_text,
    "dbow2": files.dbow_yaml,
    "dbow3 yaml": files.dbow3_yaml,
    "dbow3": files.dbow3_binary,
    "fbow": files.fbow,
    "gzip": lambda nodes: gzip.compress(files.dbow_yaml(nodes), mtime=0),
    "matrix": lambda nodes: files.opencv_matrix(nodes.centres),
    "xml": lambda nodes: files.opencv_matrix(nodes.centres, ".xml"),
    "npy": lambda nodes: npy(nodes.centres),
}


def test_any_changed_byte_of_our_own_file_is_noticed():
    data = Nodes(12, 8).vocabulary().to_bytes()
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        with pytest.raises(VocabularyError):
            Vocabulary.from_bytes(damaged)
    with pytest.raises(VocabularyError, match="damaged"):
        Vocabulary.from_bytes(data + b"\0")


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file_is_refused(load, name):
    nodes = Nodes(12, 8)
    data = WRITERS[name](nodes)
    whole = load(data)
    for length in range(0, len(data), 7):
        try:
            cut = load(data[:length])
        except VocabularyError:
            continue
        # ORB-SLAM text declares no size, so a cut shows only if it breaks a line or leaves a branch without words.
        if name == "text":
            assert b" " not in data[length:].split(b"\n")[0] or data[length - 1 : length] == b"\n"
        else:
            assert cut.fingerprint == whole.fingerprint


def mutated(data, random):
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        start = random.integers(min(len(data), 200) if random.random() < 0.4 else len(data))
        pieces = [random.bytes(1), b"\xff" * 4, bytes(4), b"", b"-", b"9" * 12, b"1e99", b"\n", b"0", b"7", b".5", b","]
        piece = pieces[random.integers(len(pieces))]
        data[start : start + (len(piece) if random.random() < 0.7 else random.integers(9))] = piece
    return data


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("rounds", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_mangled_file_is_refused_or_works(load, name, rounds):
    random, refused = np.random.default_rng(rounds), 0
    originals = [WRITERS[name](Nodes(12, 8, binary or name == "text")) for binary in (True, False)]
    for trial in range(rounds):
        try:
            vocabulary = load(mutated(originals[trial % 2], random))
        except VocabularyError:
            refused += 1
            continue
        words = vocabulary.words(random_descriptors(20, vocabulary.descriptor_length, vocabulary.is_binary))
        assert words.min() >= 0 and np.isfinite(vocabulary.weights[words]).all()
        assert summarise(Vocabulary.from_bytes(vocabulary.to_bytes())) == summarise(vocabulary)
    assert refused > rounds / 10


def with_header(data, **changes):
    length = struct.unpack_from("<I", data, 12)[0]
    header = json.dumps(json.loads(data[20 : 20 + length]) | changes).encode()
    padding = bytes(-(20 + len(header)) % 64)
    return (
        data[:12] + struct.pack("<II", len(header), zlib.crc32(header)) + header + padding + data[(length + 83) & ~63 :]
    )


def patched(data, position, form, value):
    struct.pack_into(form, data := bytearray(data), position, value)
    return data


def with_link(node, link):
    """Our own file, with a right fingerprint over a wrong tree."""
    vocabulary = Nodes().vocabulary()
    vocabulary.tree.links[node] = link
    return vocabulary.to_bytes()


def fbow_with_cycle():
    data = files.fbow(Nodes())
    return patched(data, 128 + struct.unpack_from("<Q", data, 96)[0], "<I", 0)


CHAIN = b"2 6 0 0\n" + b"".join(b"%d 0 1 0\n" % node for node in range(99)) + b"99 1 1 1\n"
BAD_FILES = [
    (lambda: b"", "empty"),
    (lambda: b"\x89PNG\r\n" + bytes(99), "no known format"),
    (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
    (lambda: files.orbslam_text(Nodes()).decode().encode("utf-16"), "UTF-8"),
    (lambda: patched(Nodes().vocabulary().to_bytes(), 8, "<I", 2), "format version 2"),
    (lambda: with_header(Nodes().vocabulary().to_bytes(), nodes=10**7), "cut short"),
    (lambda: with_header(Nodes().vocabulary().to_bytes(), words=10**30), "header is damaged"),
    (lambda: with_link(0, 0), "do not form a tree"),
    (lambda: with_link(-1, -1000), "do not form a tree"),
    (lambda: b"2 2 0 0\n0 1 7 1\n3 0 7 0\n2 0 7 0\n", "cycle"),
    (lambda: b"2 2 0 0\n0 1 7 1\n9 1 7 1\n", "parent does not exist"),
    (lambda: b"2 2 0 0\n0 1 7 1\n0 0 7 0\n", "ends without a word"),
    (lambda: b"2 2 0 0\n0 1 7 1\n0 1 256 1\n", "fit uint8"),
    (lambda: b"2 2 0 0\n0 1 7 1\n0 1 7 -1\n", "negative"),
    (lambda: b"2 2 0 0\n0 1 7 1\n0 1 7 nan\n", "line 3 holds something"),
    (lambda: b"2 2 0 0\n0 1 7 1,5\n0 1 8 1,5\n", "line 2 holds something"),
    (lambda: b"2 2 0 0\n0 1 7 1\n0 1 7\n", "line 3 does not have 4 numbers"),
    (lambda: CHAIN, "deeper than the limit"),
    (lambda: files.dbow_yaml(Nodes()).replace(b"nodeId:2,", b"nodeId:1,", 1), "each once"),
    (lambda: files.dbow_yaml(Nodes()).replace(b"parentId:0,", b"parentId:1,", 1), "cycle"),
    (lambda: patched(files.dbow3_binary(Nodes()), 8, "?", True), "QuickLZ.*save"),
    (lambda: patched(files.dbow3_binary(Nodes()), 9, "<I", 2**32 - 1), "declares 4294967295 nodes"),
    (lambda: patched(files.dbow3_binary(Nodes()), 45, "<i", 2**31 - 1), "length 2147483647"),
    (lambda: patched(files.fbow(Nodes()), 64, "<I", 2**32 - 1), "declares 4294967295 blocks"),
    (fbow_with_cycle, "cycle"),
    (lambda: files.opencv_matrix(np.eye(3)).replace(b"rows: 3", b"rows: 999999999"), "declares 999999999 x 3"),
    (lambda: files.opencv_matrix(np.eye(3)) * 2, "2 matrices"),
    (lambda: npy(np.eye(3)).replace(b"(3, 3), }" + b" " * 9, b"(9999999999, 3), }"), "too short"),
    (lambda: npy(np.array([[None]])), "not object"),
]


@pytest.mark.parametrize(("make", "cause"), BAD_FILES)
def test_the_error_names_the_file_and_the_cause(load, make, cause):
    with pytest.raises(VocabularyError, match=rf"\.dat: .*{cause}"):
        load(make())


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(VocabularyError, match="absent: No such file"):
        Vocabulary.load(tmp_path / "absent")
    with pytest.raises(VocabularyError, match="not a file"):
        Vocabulary.load(tmp_path)


def test_unpacking_stops_at_the_size_limit(load, monkeypatch):
    monkeypatch.setattr(reading, "MAX_IMPORT_BYTES", 100_000)
    with pytest.raises(VocabularyError, match="at most 100000 bytes"):
        load(gzip.compress(b"2 2 0 0\n" + b" " * 200_000))
