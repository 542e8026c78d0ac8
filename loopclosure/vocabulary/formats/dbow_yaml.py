"""The YAML of DBoW2 and DBoW3. Its layout is fixed, so patterns read it, far faster than a YAML parser could."""

import logging
import re

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.formats import foreign
from loopclosure.vocabulary.formats.numbers import as_integers, descriptor_texts, read_table

_NODE = re.compile(rb'nodeId:([^,:]+),\s*parentId:([^,:]+),\s*weight:([^,:]+),\s*descriptor:\s{0,99}"?([^"}:]+)["}]')
_WORD = re.compile(rb"wordId:([^,:]+),\s*nodeId:([^}:]+)}")

logger = logging.getLogger(__name__)


def read(text: bytearray) -> Contents:
    nodes, words = _NODE.findall(text), _WORD.findall(text)
    if not (0 < len(nodes) == text.count(b"parentId") and 0 < len(words) == text.count(b"wordId")):
        raise VocabularyError("the list of nodes or of words is missing, cut short or damaged")
    table = read_table(_lines([b" ".join(node[:3]) for node in nodes]), row="node")
    word_table = read_table(_lines([b" ".join(word) for word in words]), row="word")
    if table.shape != (len(nodes), 3) or word_table.shape != (len(words), 2):
        raise VocabularyError("an id or weight is not a single number")
    ids = as_integers(table[:, :2], np.int32, "node ids")
    parents, word_ids = foreign.link_dbow_nodes(ids[:, 0], ids[:, 1], as_integers(word_table, np.int32, "word ids"))
    centres, name, descriptor = _centres([node[3] for node in nodes])
    if len(centres) != len(nodes):
        raise VocabularyError("a node has no descriptor")
    origin = foreign.dbow_origin(name, _setting(text, b"scoringType"), _setting(text, b"weightingType"))
    return foreign.imported(origin, centres, parents, word_ids, table[:, 2], descriptor)


def write(contents: Contents) -> bytes:
    tree = contents.tree
    leaves = foreign.leaves_by_word(tree)
    if not np.array_equal(~tree.links[leaves], np.arange(len(leaves))):
        logger.warning("DBoW2 needs word ids without gaps or repeats, so these words get new ids")
    columns = (
        range(1, len(tree.links) + 1),
        (tree.parents + 1).tolist(),
        foreign.weights_of_nodes(contents).tolist(),
        descriptor_texts(tree.centres),
    )
    head = b"%%YAML:1.0\n---\nvocabulary:\n   k: %d\n   L: %d\n   scoringType: %d\n   weightingType: %d\n   nodes:\n"
    node = b'      - { nodeId:%d, parentId:%d, weight:%#.9g,\n          descriptor:"%b" }\n'
    return b"".join(
        [
            head % foreign.dbow_header(contents),
            *(node % row for row in zip(*columns, strict=True)),
            b"   words:\n",
            *(b"      - { wordId:%d, nodeId:%d }\n" % row for row in enumerate((leaves + 1).tolist())),
        ]
    )


def _lines(rows: list[bytes]) -> bytes:
    """A line for each row, even where the file wraps it."""
    return b":".join(rows).translate(bytes.maketrans(b"\r\n:", b"  \n"))


def _setting(text: bytearray, name: bytes) -> int:
    if not (found := re.search(name + rb":\s*(\d{1,9})", text)):
        raise VocabularyError(f"{name.decode()} is missing, or not a plain number")
    return int(found[1])


def _centres(texts: list[bytes]) -> tuple[np.ndarray, str, str | None]:
    """The centres, the name of the dialect, and the descriptor's name if the dialect settles it."""
    if re.fullmatch(rb"(?:[01]{8})+", texts[0]):
        return _brief_centres(texts), "DBoW2 YAML", "binary"
    text = _lines(texts)
    table = read_table(text.replace(b"dbw3", b""), row="the descriptor of node")
    # DBoW3 puts the OpenCV type and the length first, and its early releases did so without the "dbw3".
    typed = table.shape[1] > 2 and table[0, 0] in foreign.OPENCV_TYPES
    if typed and (table[:, :2] == (table[0, 0], table.shape[1] - 2)).all():
        binary, table, name = table[0, 0] == 0, table[:, 2:], "DBoW3 YAML"
    elif b"dbw3" in text:
        raise VocabularyError("a descriptor does not have the type or length that it declares")
    else:
        binary, name = b"." not in text, "DBoW2 YAML"
    return as_integers(table, np.uint8, "descriptor values") if binary else table, name, None


def _brief_centres(texts: list[bytes]) -> np.ndarray:
    """DBoW2 writes BRIEF as a string of bits, the last one first. Bit i becomes bit i % 8 of byte i // 8."""
    bits = np.frombuffer(b"".join(texts), np.uint8) - np.uint8(ord("0"))
    if len(set(map(len, texts))) > 1 or bits.max() > 1:
        raise VocabularyError("the descriptors are not strings of bits of one length")
    return np.packbits(bits.reshape(len(texts), -1)[:, ::-1], axis=1, bitorder="little")
