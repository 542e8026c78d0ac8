"""Seeing how a vocabulary's words fall on some frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from loopclosure.config import Config
from loopclosure.errors import OutputError, SourceError
from loopclosure.features import Features
from loopclosure.features.extraction import extractor_for
from loopclosure.files import replacing
from loopclosure.training.inputs import Kind, find_files, plan_shards
from loopclosure.training.shards import read_descriptors, read_images
from loopclosure.vocabulary import Vocabulary
from loopclosure.vocabulary.statistics import Usage, usage
from loopclosure.vocabulary.weights import count_images

MAX_DESCRIPTORS = 1_000_000
PICTURE_WORDS, PICTURE_EXAMPLES = 16, 12
_PATCH_PIXELS, _TILE, _GAP, _LABEL_WIDTH = 31, 64, 4, 100


class Survey:
    """The words of evenly spaced frames from any sources that training takes."""

    def __init__(self, vocabulary: Vocabulary, sources: Sequence[Path], config: Config) -> None:
        self._vocabulary, self._config = vocabulary, config
        files = [file for source in sources for file in find_files(source, config)]
        self._parts = [part for shard in plan_shards(files, MAX_DESCRIPTORS) for part in shard.parts]
        self._image_words = [vocabulary.words(features.descriptors) for _, features in self._images()]
        self._words = self._image_words + [
            vocabulary.words(rows)
            for file, positions in self._parts
            if file.kind is Kind.DESCRIPTORS
            for rows in read_descriptors(file, positions, vocabulary.descriptor)
        ]
        if not any(map(len, self._words)):
            raise SourceError(f"no frame of {', '.join(map(str, sources))} has descriptors")

    def usage(self) -> Usage:
        return usage(self._vocabulary.tree, np.concatenate(self._words))

    def draw(self, path: Path) -> None:
        """Save a picture with a row of patches, each from another frame, for some common and some rarer words."""
        if not cv2.haveImageWriter(path.suffix.encode("ascii", "replace").decode()):
            raise OutputError(f"cannot write {path}: give it a suffix such as .png")
        rows: dict[int, list[np.ndarray]] = {word: [] for word in self._words_to_show()}
        for (image, features), words in zip(self._images(), self._image_words, strict=True):
            for word, patches in rows.items():
                if len(patches) < PICTURE_EXAMPLES and word in words:
                    patches.append(_patch(image, features, int(np.argmax(words == word))))
        step = _TILE + _GAP
        picture = np.full((len(rows) * step, _LABEL_WIDTH + PICTURE_EXAMPLES * step), 255, np.uint8)
        for row, (word, patches) in enumerate(rows.items()):
            cv2.putText(picture, str(word), (_GAP, row * step + _TILE // 2), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 0)
            for column, patch in enumerate(patches):
                picture[row * step :, _LABEL_WIDTH + column * step :][:_TILE, :_TILE] = patch
        with replacing(path) as temporary:
            temporary.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())

    def _images(self) -> Iterator[tuple[np.ndarray, Features]]:
        extract = extractor_for(self._vocabulary.descriptor, self._config.features)
        for file, positions in self._parts:
            yield from ((image, extract(image)) for image in read_images(file, positions, self._config))

    def _words_to_show(self) -> list[int]:
        frames = count_images(self._image_words, self._vocabulary.size)
        if not frames.any():
            raise SourceError("a picture of patches needs images with features, not only descriptors")
        pool = min(max((frames >= PICTURE_EXAMPLES).sum(), PICTURE_WORDS), (frames > 0).sum())
        ranks = np.unique(np.linspace(0, pool - 1, PICTURE_WORDS).astype(int))
        return np.argsort(-frames, kind="stable")[ranks].tolist()


def _patch(image: np.ndarray, features: Features, index: int) -> np.ndarray:
    """What the descriptor saw: turned to its angle and scaled to its level."""
    x, y = features.points[index].tolist()
    angle = 0.0 if features.angles is None else float(features.angles[index])
    scale = 1.0 if features.scales is None else float(features.scales[index])
    transform = cv2.getRotationMatrix2D((x, y), angle, _TILE / (_PATCH_PIXELS * scale))
    transform[:, 2] += (_TILE / 2 - x, _TILE / 2 - y)
    return cv2.warpAffine(image, transform, (_TILE, _TILE))
