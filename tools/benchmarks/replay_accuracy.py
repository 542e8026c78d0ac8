"""Recall and false loops of one sequence in every container and encoding, and of others with keyframe selection.

python -m tools.benchmarks.replay_accuracy --bags SEQUENCE --selection SEQUENCE...
A sequence is a folder with images/, times.txt and truth.npz.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from loopclosure.evaluation.detections import read_detections
from loopclosure.evaluation.ground_truth import load_truth
from loopclosure.evaluation.scoring import score
from loopclosure.replay import replay
from loopclosure.sources import open_source
from loopclosure.truth import Label
from tests.sources.bagging import BAYER, CONTAINERS, EPOCH, LOSSLESS, SECOND, cut, messages_for, write_bag

ENCODINGS = (*LOSSLESS, "jpg", *(f"bayer_{pattern}{bits}" for pattern in BAYER for bits in (8, 16)))
CHUNK_BYTES = 768 * 1024
# Loop frames further apart than this belong to different revisits.
REVISIT_GAP = 10


def recordings(sequence: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    images = [frame.image for frame in open_source(sequence / "images")]

    def record(container: str, encoding: str = "mono8", clock: str = "steady") -> Path:
        build, entries = messages_for(container), []
        for position, image in enumerate(images):
            time = EPOCH + SECOND * (position % (len(images) // 2) if clock == "reset" else position)
            entries.append(("/camera/image", time, build.encoded(time * (clock != "zero"), image, encoding)))
        return write_bag(Path(tempfile.mkdtemp(dir=folder)), container, entries, chunk_bytes=CHUNK_BYTES)

    yield "folder", sequence / "images"
    for container in CONTAINERS:
        yield container, (path := record(container))
        if path.is_dir():
            (path / "metadata.yaml").unlink()
            yield f"{container}, no metadata", path
        cut(path, 0.97)
        yield f"{container}, cut at 97%", path
    for encoding in ENCODINGS:
        yield encoding, record("mcap", encoding)
    for container in ("ros1", "sqlite3", "mcap"):
        yield f"{container}, zero stamps", record(container, clock="zero")
        yield f"{container}, clock reset", record(container, clock="reset")


def compare_bags(sequence: Path, folder: Path) -> None:
    truth = load_truth(sequence / "truth.npz")
    print(f"{'recording':32} frames  recall  false")
    for name, path in recordings(sequence, folder):
        summary = replay(path, folder / "out", {"selection": {"every_frame": True}}, overwrite=True, threads=1)
        scored = score(read_detections(folder / "out/loops.csv"), truth)
        print(f"{name:32} {summary.frames:6} {scored.recall:7.1f} {scored.false:6}", flush=True)


def check_selection(sequence: Path, folder: Path) -> None:
    summary = replay(sequence, folder / "out", overwrite=True, threads=1)
    truth, found = np.load(sequence / "truth.npz"), read_detections(folder / "out/loops.csv")
    labels, frames = truth["label"][found.query, found.match], np.flatnonzero(truth["loop"])
    revisits = np.split(frames, np.flatnonzero(np.diff(frames) > REVISIT_GAP) + 1)
    closed = sum(np.isin(revisit, found.query[labels == Label.RIGHT]).any() for revisit in revisits)
    print(
        f"{sequence.name:18} {summary.keyframes} keyframes of {summary.frames} frames, "
        f"{closed} of {len(revisits)} revisits closed, {(labels == Label.FALSE).sum()} false"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bags", type=Path)
    parser.add_argument("--selection", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.bags:
            compare_bags(arguments.bags, Path(folder))
        for sequence in arguments.selection:
            check_selection(sequence, Path(folder))


if __name__ == "__main__":
    main()
