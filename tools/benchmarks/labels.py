"""How often scene labels are plausible on robot footage, for single frames and for the keyframes of places.

python -m tools.benchmarks.labels SEQUENCES

The last rows are of a model that is trained on the first two storeys of tower_storeys.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from loopclosure.config.places import SceneConfig
from loopclosure.places import Places
from loopclosure.places.labels import record_of
from loopclosure.results import UNKNOWN
from loopclosure.scenes import SceneClassifier
from loopclosure.training.scenes import train_scenes
from tools.benchmarks.yardstick import load_grey
from tools.score_sequences import print_row

PLAUSIBLE = {"kitti00": {"Street", "Suburb", "InsideCity"}, "tum_desk": {"Office"}}
OUTDOORS = (
    *("kitti00", "lip6_outdoor", "gardens_day", "gardens_night", "stromovka_seasons", "nordland_seasons"),
    *("london_west", "london_east", "seneca_fields", "skerki_wreck"),
)
LAST_TRAINED_FRAME = 235
_OUTDOOR_FRAMES = 150  # At least, spread evenly.


def labels_of(images: list[np.ndarray], model: Path | None) -> list[np.ndarray]:
    """Each frame's own label, and that of its place."""
    classifier, places = SceneClassifier.load(model), Places(SceneConfig())
    scenes = [classifier.label(image) for image in images]
    places.restore(((key, key - 1, record_of(scene.probabilities), None) for key, scene in enumerate(scenes)), [])
    return [np.array([scene.label for scene in scenes]), np.array([places.of(key).label for key in range(len(scenes))])]


def print_shares(name: str, labels: list[np.ndarray], plausible: list[set[str]]) -> None:
    cells = []
    for each in labels:
        right = np.array([label in allowed for label, allowed in zip(each, plausible, strict=True)])
        cells.append(f"{100 * right.mean():.1f} / {100 * np.mean(~right & (each != UNKNOWN)):.1f}")
    print_row(name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    arguments = parser.parse_args()
    print("| model, on | frames: plausible / other, % | keyframes of places |\n|---|---|---|")
    for name, plausible in PLAUSIBLE.items():
        images = load_grey(arguments.sequences / name / "images")
        print_shares(f"shipped, {name}", labels_of(images, None), [plausible] * len(images))
    tower = arguments.sequences / "tower_storeys"
    rows = list(csv.reader((tower / "labels.csv").read_text().splitlines()))[1:]
    truth = {frame: label for start, end, label in rows for frame in range(int(start), int(end) + 1)}
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder) / "labels.csv", Path(folder) / "model.npz"
        trained = [",".join(row) for row in rows if int(row[1]) <= LAST_TRAINED_FRAME]
        table.write_text("\n".join(["start_frame,end_frame,label", *trained]))
        train_scenes(tower / "images", labels=table).save(model)
        images, frames = load_grey(tower / "images"), [frame for frame in truth if frame > LAST_TRAINED_FRAME]
        labels = labels_of([images[frame] for frame in frames], model)
        print_shares("tower's, its last storey", labels, [{truth[frame]} for frame in frames])
        for name in OUTDOORS:
            images = load_grey(arguments.sequences / name / "images")
            images = images[:: max(len(images) // _OUTDOOR_FRAMES, 1)]
            print_shares(f"tower's, {name}", labels_of(images, model), [set()] * len(images))


if __name__ == "__main__":
    main()
