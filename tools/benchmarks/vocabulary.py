"""Speed of clustering, importing, opening and looking up words, on one thread.

python -m tools.benchmarks.vocabulary PHOTOGRAPHS FRAMES
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from loopclosure import Config, Vocabulary
from loopclosure.features.extraction import extractor_for
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.kmeans import ITERATIONS, kmeans, nearest_centres
from loopclosure.vocabulary.tree import Tree
from tools.benchmarks.yardstick import load_grey, orb_seconds

FLAT_WORDS, FLAT_POINTS = 400, 100_000


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def altered_views(paths: list[Path]) -> Iterator[np.ndarray]:
    """The photographs, then endless turned, zoomed and mirrored views of them."""
    random = np.random.default_rng(0)
    images = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]
    yield from images
    for image in itertools.cycle(images):
        height, width = image.shape
        transform = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(0, 360), random.uniform(0.8, 2))
        view = cv2.warpAffine(image, transform, (width, height), borderMode=cv2.BORDER_REFLECT)
        yield cv2.flip(view, 1) if random.random() < 0.5 else view


def descriptors_of(images: Iterator[np.ndarray], name: str, total: int) -> list[np.ndarray]:
    extract = extractor_for(name, Config().features)
    found = []
    while total > 0:
        found.append(extract(next(images)).descriptors[:total])
        total -= len(found[-1])
    return found


def report(name: str, seconds: float, frames: list[np.ndarray], orbs: float = 1) -> None:
    print(f"{name:58} {1e3 * seconds:10.3f} ms {seconds / orbs / orb_seconds(frames[:30]):9.3f} ORB", flush=True)


def time_words(vocabulary: Vocabulary, frames: list[np.ndarray]) -> None:
    """Each look-up follows an extraction, as in use, so the caches are no warmer than they would be."""
    extract = extractor_for("orb", Config().features)
    seconds = rows = 0.0
    for frame in frames:
        descriptors = extract(frame).descriptors
        seconds += timed(lambda descriptors=descriptors: vocabulary.words(descriptors))[1]
        rows += len(descriptors)
    report(f"1,000 descriptors to words, {vocabulary.size:,} words", 1000 * seconds / rows, frames)


def time_clustering(photographs: list[Path], frames: list[np.ndarray], total: int) -> None:
    images = descriptors_of(altered_views(photographs), "orb", total)
    Vocabulary.train(images[:2])  # Compiles the kernels.
    vocabulary, seconds = timed(lambda: Vocabulary.train(images, branches=10, levels=6))
    report(f"{total:,} to {vocabulary.size:,} words; ORB is per 1,000", seconds, frames, total / 1000)


def full_tree(levels: int) -> Vocabulary:
    """Ten branches everywhere. Random centres spread look-ups over the whole tree, which is the worst case."""
    random, nodes = np.random.default_rng(0), (10 ** (levels + 1) - 10) // 9
    tree = Tree.from_parents(random.integers(0, 256, (nodes, 32), np.uint8), np.arange(nodes) // 10 - 1)
    return Vocabulary(Contents(tree, 9 * random.random(10**levels, np.float32), "orb", {}))


def time_files(frames: list[np.ndarray], folder: Path) -> None:
    full_tree(1).save(folder / "small.txt")
    Vocabulary.load(folder / "small.txt").words(np.zeros((1, 32), np.uint8))  # Compiles the kernels.
    vocabulary = full_tree(6)
    for suffix, repeats in ((".txt", 3), (".yml", 1), (".fbow", 3), (".lcvoc", 9)):
        path = folder / f"large{suffix}"
        report(f"writing {suffix}", timed(lambda path=path: vocabulary.save(path))[1], frames)
        seconds = statistics.median(timed(lambda path=path: Vocabulary.load(path))[1] for _ in range(repeats))
        report(f"opening {suffix}, {path.stat().st_size / 1e6:.0f} MB", seconds, frames)
    time_words(Vocabulary.load(folder / "large.lcvoc"), frames)
    time_words(Vocabulary.default(), frames)


def time_flat(photographs: list[Path]) -> None:
    points = np.concatenate(descriptors_of(altered_views(photographs), "sift", FLAT_POINTS))
    kmeans(points[:100], 2)
    criteria = (cv2.TERM_CRITERIA_MAX_ITER, ITERATIONS, 0)
    rivals = {
        "cv2.kmeans": lambda: cv2.kmeans(points, FLAT_WORDS, None, criteria, 1, cv2.KMEANS_PP_CENTERS)[2],
        "ours": lambda: kmeans(points, FLAT_WORDS),
    }
    for name, work in rivals.items():
        centres, seconds = timed(work)
        distortion = np.square(points - centres[nearest_centres(points, centres)]).sum(axis=1).mean(dtype=float)
        print(f"{FLAT_POINTS:,} SIFT to {FLAT_WORDS} words, {name:10} {seconds:6.2f} s, distortion {distortion:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder with JPEG files anywhere in it, to train on")
    parser.add_argument("frames", type=Path, help="a folder of a sequence's images, for the yardstick and look-ups")
    parser.add_argument("--descriptors", type=int, default=3_600_000)
    parser.add_argument("--only", choices=["tree", "files", "flat"])
    arguments = parser.parse_args()
    photographs = sorted(arguments.photographs.rglob("*.jpg"))
    frames = load_grey(arguments.frames, 200)
    cv2.setNumThreads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        if arguments.only in (None, "tree"):
            time_clustering(photographs, frames, arguments.descriptors)
        if arguments.only in (None, "files"):
            time_files(frames, Path(folder))
        if arguments.only in (None, "flat"):
            time_flat(photographs)


if __name__ == "__main__":
    main()
