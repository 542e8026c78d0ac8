"""ORB-SLAM's text: `branches levels scoring weighting`, then a line `parent is_leaf bytes... weight` per node.

A node's id is its line's number from 1, and a word's id is its place among the leaves.
"""

import logging
import re

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.descriptors import describe
from loopclosure.vocabulary.formats.foreign import dbow_header, dbow_origin, imported, leaves_by_word, weights_of_nodes
from loopclosure.vocabulary.formats.numbers import as_integers, descriptor_texts, read_table
from loopclosure.vocabulary.tree import Tree

HEADER = rb"^\s*(\d{1,9})[ \t]+(\d{1,9})[ \t]+(\d{1,9})[ \t]+(\d{1,9})[ \t]*[\r\n]"
# What ORB-SLAM's loader accepts.
MAX_BRANCHES, MAX_LEVELS, BYTES = 20, 10, 32

logger = logging.getLogger(__name__)


def read(text: bytearray) -> Contents:
    header = re.match(HEADER, text)
    assert header
    table = read_table(text, header.end())
    if len(table) < 2 or table.shape[1] < 4:
        raise VocabularyError("expected lines of a parent, a leaf flag, bytes and a weight; the file may be cut short")
    parents = as_integers(table[:, 0], np.int32, "parents").astype(np.int64) - 1
    leaves = as_integers(table[:, 1], np.bool_, "leaf flags")
    centres = as_integers(table[:, 2:-1], np.uint8, "descriptor values")
    origin = dbow_origin("ORB-SLAM text", int(header[3]), int(header[4]))
    return imported(origin, centres, parents, np.where(leaves, np.cumsum(leaves) - 1, -1), table[:, -1])


def check_fit(descriptors: np.ndarray, branches: int, levels: int) -> None:
    if descriptors.dtype != np.uint8 or descriptors.shape[1] != BYTES:
        raise VocabularyError(f"ORB-SLAM text holds only {BYTES}-byte descriptors, not {describe(descriptors)} ones")
    if branches > MAX_BRANCHES or levels > MAX_LEVELS:
        raise VocabularyError(
            f"ORB-SLAM reads at most {MAX_BRANCHES} branches and {MAX_LEVELS} levels, not {branches} and {levels}"
        )


def write(contents: Contents) -> bytes:
    tree = contents.tree
    header = dbow_header(contents)
    check_fit(tree.centres, *header[:2])
    order = _line_order(tree)
    leaves = tree.links[order] < 0
    if not np.array_equal(~tree.links[order[leaves]], np.arange(leaves.sum())):
        logger.warning("ORB-SLAM text numbers words by their lines, so these words get new ids")
    line_of = np.zeros(len(order) + 1, np.int64)  # The last entry serves the root's index, -1.
    line_of[order] = np.arange(1, len(order) + 1)
    columns = (
        line_of[tree.parents[order]].tolist(),
        leaves.tolist(),
        descriptor_texts(tree.centres[order]),
        weights_of_nodes(contents)[order].tolist(),
    )
    # No final newline: ORB-SLAM would make a node of the empty line after it.
    return b"\n".join([b"%d %d %d %d" % header, *(b"%d %d %b%.9g" % row for row in zip(*columns, strict=True))])


def _line_order(tree: Tree) -> np.ndarray:
    """Parents before children and siblings in order; as far as that allows, leaves in the order of their words.

    Nodes with children come as early as they can, so that a cut file shows by a branch without words.
    """
    ranks = np.full(len(tree.links), -1)
    leaves = leaves_by_word(tree)
    ranks[leaves] = np.arange(len(leaves))
    turns, parents = ranks.tolist(), tree.parents.tolist()
    for node in range(1, len(turns)):
        before = node - 1 if parents[node - 1] == parents[node] else parents[node]
        turns[node] = max(turns[node], turns[before])
    return np.argsort(turns, kind="stable")
