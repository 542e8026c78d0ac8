"""The vocabulary that users hold."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.errors import InputError, LoopClosureError, VocabularyError
from loopclosure.files import checked_path, replacing
from loopclosure.resources import VOCABULARIES
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.descriptors import as_descriptors, describe, name_for
from loopclosure.vocabulary.formats import native
from loopclosure.vocabulary.formats.reading import read_file
from loopclosure.vocabulary.formats.writing import writer_for
from loopclosure.vocabulary.growing import check_shape, grow
from loopclosure.vocabulary.statistics import usage
from loopclosure.vocabulary.tree import Tree
from loopclosure.vocabulary.weights import count_images, training_weights

DEFAULT_FILE = VOCABULARIES / "orb.lcvoc"
ROWS_PER_IMAGE = 1000


class Vocabulary:
    """Turns descriptors into visual words. It never changes, so threads may share it.

    descriptor: "orb", "sift" or "rootsift"; "binary" or "float" for one that we cannot extract from an image.
    weights: float32 per word; the IDF in the training set.
    origin: the sources and settings that made it.
    name: what messages call it.
    """

    def __init__(self, contents: Contents, name: str = "unsaved vocabulary") -> None:
        self._contents = contents
        self.tree = contents.tree
        self.weights = contents.weights
        self.descriptor = contents.descriptor
        self.origin = contents.origin
        self.name = name

    @classmethod
    def load(cls, path: str | os.PathLike[str], descriptor: str | None = None) -> Vocabulary:
        """Open a file of any format that we read. `descriptor` names what another library's file leaves unsaid."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a vocabulary's path must be a string or a path, not {type(path).__name__}")
        try:
            contents = read_file(Path(path))
            if descriptor not in (None, contents.descriptor):
                contents = replace(contents, descriptor=name_for(contents.tree.centres, descriptor), fingerprint=None)
        except OSError as error:
            raise VocabularyError(f"cannot read vocabulary {path}: {error.strerror or error}") from error
        except LoopClosureError as error:
            raise VocabularyError(f"cannot read vocabulary {path}: {error}") from None
        return cls(contents, Path(path).name)

    @classmethod
    def default(cls) -> Vocabulary:
        """The shipped ORB vocabulary."""
        return cls.load(DEFAULT_FILE)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "stored vocabulary") -> Vocabulary:
        """The inverse of `to_bytes`."""
        try:
            return cls(native.read(bytearray(data)), name)
        except VocabularyError as error:
            raise VocabularyError(f"cannot read {name}: {error}") from None

    @classmethod
    def train(
        cls, descriptors: Any, branches: int = 16, levels: int = 4, seed: int = 0, descriptor: str | None = None
    ) -> Vocabulary:
        """Cluster descriptors in memory, on one thread: a list with an array per image, or one array.

        In one array, each 1,000 rows count as an image. `loopclosure.training` trains from files, on all cores.
        """
        check_shape(branches, levels, seed)
        images = _as_images(descriptors)
        centres, parents = grow(np.concatenate(images), branches, levels, seed)
        if not len(centres):
            raise InputError("training needs at least two different descriptors")
        tree = Tree.from_parents(centres, parents)
        origin = {"settings": {"branches": int(branches), "levels": int(levels), "seed": int(seed)}}
        return cls.weighed(tree, list(map(tree.words, images)), name_for(centres, descriptor), origin)

    @classmethod
    def weighed(cls, tree: Tree, words: list[np.ndarray], descriptor: str, origin: dict[str, Any]) -> Vocabulary:
        """Finish a new tree with the IDF of its training images, given the words of each."""
        weights = training_weights(count_images(words, ~tree.links.min() + 1), len(words))
        training = {"images": len(words), **asdict(usage(tree, np.concatenate(words)))}
        return cls(Contents(tree, weights, descriptor, origin | {"training": training}))

    def to_bytes(self) -> bytes:
        return native.write(self._contents)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the format that the suffix asks for. An existing file is replaced only by a complete one."""
        data = writer_for(checked_path("the vocabulary", path))(self._contents)
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(data)

    @property
    def size(self) -> int:
        """Word ids lie in `range(size)`."""
        return len(self.weights)

    @property
    def descriptor_length(self) -> int:
        """Bytes of a binary descriptor, or values of a float one."""
        return int(self.tree.centres.shape[1])

    @property
    def is_binary(self) -> bool:
        return bool(self.tree.centres.dtype == np.uint8)

    @cached_property
    def fingerprint(self) -> str:
        """32 hex digits, equal for vocabularies with the same descriptor, tree and weights."""
        return self._contents.fingerprint or native.fingerprint(self._contents)

    def check(self, descriptors: np.ndarray) -> np.ndarray:
        """The descriptors as the tree takes them, or an error if they are of another kind. No rows fit any kind."""
        descriptors = as_descriptors(descriptors)
        centres = self.tree.centres
        if not len(descriptors):
            return centres[:0]
        if descriptors.dtype != centres.dtype or descriptors.shape[1] != centres.shape[1]:
            raise VocabularyError(
                f"{self.name} is for {describe(centres)} descriptors ({self.descriptor}), "
                f"but these are {describe(descriptors)} descriptors"
            )
        return descriptors

    def words(self, descriptors: np.ndarray) -> np.ndarray:
        """The int32 word of each row."""
        return self.tree.words(self.check(descriptors))

    def __repr__(self) -> str:
        return f"<Vocabulary {self.name}: {self.size} {self.descriptor} words, {self.fingerprint[:12]}>"


def _as_images(descriptors: Any) -> list[np.ndarray]:
    if isinstance(descriptors, list | tuple):
        images = [as_descriptors(image) for image in descriptors if image is not None and np.size(image)]
    else:
        rows = as_descriptors(descriptors)
        images = [rows[start : start + ROWS_PER_IMAGE] for start in range(0, len(rows), ROWS_PER_IMAGE)]
    if not images:
        raise InputError("there are no descriptors to train on")
    if len(kinds := sorted(set(map(describe, images)))) > 1:
        raise InputError(f"cannot train on a mix of {' and '.join(kinds)} descriptors")
    return images
