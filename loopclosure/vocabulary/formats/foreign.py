"""What the formats of other libraries have in common."""

from typing import Any

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.descriptors import as_descriptors, name_for
from loopclosure.vocabulary.tree import MAX_NODES, Tree

OPENCV_TYPES: dict[int, np.dtype] = {0: np.dtype(np.uint8), 5: np.dtype("<f4")}
# DBoW's own enumerations; the first of each is its default.
SCORINGS = ("L1", "L2", "chi-square", "KL", "Bhattacharyya", "dot product")
WEIGHTINGS = ("TF-IDF", "TF", "IDF", "binary")


def opencv_type(code: int) -> np.dtype:
    if code not in OPENCV_TYPES:
        raise VocabularyError(f"descriptors of OpenCV type {code} are neither bytes nor 32-bit floats")
    return OPENCV_TYPES[code]


def imported(
    origin: dict[str, Any],
    centres: np.ndarray,
    parents: np.ndarray,
    words: np.ndarray,
    node_weights: np.ndarray,
    descriptor: str | None = None,
) -> Contents:
    """Check nodes as `Tree.from_parents` takes them, with a weight each. Word ids may have gaps."""
    centres = as_descriptors(centres)
    if words.max(initial=0) >= MAX_NODES:
        raise VocabularyError(f"word id {words.max()} is beyond the limit of {MAX_NODES - 1}")
    tree = Tree.from_parents(centres, parents, words)
    leaves = words >= 0
    if not ((node_weights[leaves] >= 0) & (node_weights[leaves] <= np.finfo(np.float32).max)).all():
        raise VocabularyError("a word's weight is negative or not a finite number")
    weights = np.zeros(words.max() + 1, np.float32)
    weights[words[leaves]] = node_weights[leaves]
    return Contents(tree, weights, name_for(centres, descriptor), origin)


def dbow_origin(name: str, scoring: int, weighting: int) -> dict[str, Any]:
    if not (0 <= scoring < len(SCORINGS) and 0 <= weighting < len(WEIGHTINGS)):
        raise VocabularyError(f"DBoW has no scoring type {scoring} with weighting type {weighting}")
    return {"format": name, "scoring": SCORINGS[scoring], "weighting": WEIGHTINGS[weighting]}


def dbow_header(contents: Contents) -> tuple[int, int, int, int]:
    """Branches, levels, scoring type and weighting type; the last two as they were when it was imported."""
    scoring, weighting = contents.origin.get("scoring"), contents.origin.get("weighting")
    return (
        max(contents.tree.branches, 2),
        len(contents.tree.level_ends),
        SCORINGS.index(scoring) if scoring in SCORINGS else 0,
        WEIGHTINGS.index(weighting) if weighting in WEIGHTINGS else 0,
    )


def link_dbow_nodes(ids: np.ndarray, parent_ids: np.ndarray, word_table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Parents and words per listed node, from DBoW's node ids (0 is the root) and its (word id, node id) rows."""
    count = len(ids)
    if not np.array_equal(np.sort(ids), np.arange(1, count + 1)):
        raise VocabularyError(f"the node ids are not 1 to {count}, each once; the file may be cut short")
    if not np.array_equal(np.sort(word_table[:, 0]), np.arange(len(word_table))):
        raise VocabularyError("a word id is missing or repeated")
    word_nodes = word_table[:, 1]
    if ((parent_ids < 0) | (parent_ids > count)).any() or ((word_nodes < 1) | (word_nodes > count)).any():
        raise VocabularyError("a node or word refers to a node that does not exist")
    index_of = np.full(count + 1, -1)
    index_of[ids] = np.arange(count)
    words = np.full(count, -1)
    words[index_of[word_nodes]] = word_table[:, 0]
    if (words >= 0).sum() < len(word_table):
        raise VocabularyError("two words share a node")
    return index_of[parent_ids], words


def weights_of_nodes(contents: Contents) -> np.ndarray:
    """Each node's weight; zero for one with children."""
    links = contents.tree.links
    return np.where(links < 0, contents.weights[np.maximum(~links, 0)], 0)


def leaves_by_word(tree: Tree) -> np.ndarray:
    leaves = np.flatnonzero(tree.links < 0)
    return leaves[np.argsort(~tree.links[leaves], kind="stable")]
