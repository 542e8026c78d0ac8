"""`loopclosure scene`: train, apply and score scene classifiers."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopclosure.cli.console import out
from loopclosure.cli.progress import stage_progress
from loopclosure.errors import OutputError

if TYPE_CHECKING:
    from loopclosure.config.recording import SourceConfig

app = typer.Typer(name="scene", help="Train, apply and score scene classifiers.", no_args_is_help=True)

_LABEL_COLUMNS = ("frame", "label", "probability", "stamp_ns", "name")

Classes = Annotated[Path, typer.Argument(help="A folder with a subfolder per class, or a recording with --labels.")]
Labels = Annotated[Path | None, typer.Option(metavar="TABLE", help="Rows of start,end,label, in seconds.")]
Model = Annotated[Path | None, typer.Option(help="A model made by `scene train`.", show_default="the shipped one")]
Network = Annotated[Path | None, typer.Option(help="DINOv2's folder (learned encoding).", show_default="the hub")]
Topic = Annotated[str | None, typer.Option(help="The camera's topic, if a bag has several.")]
Times = Annotated[str | None, typer.Option(metavar="FILE", help="The time of each image in a folder.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]


@app.command()
def train(
    source: Classes,
    file: Annotated[Path, typer.Option("--out", help="The model to write.")],
    labels: Labels = None,
    others: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Photographs of anything else.", show_default="the shipped summary"),
    ] = None,
    encoding: Annotated[str, typer.Option(help="histogram, tfidf, pyramid, vlad, fisher or learned.")] = "fisher",
    features: Annotated[str, typer.Option(help="dense (RootSIFT), sift (at keypoints) or orb.")] = "dense",
    kernel: Annotated[
        str, typer.Option(help="linear, intersection or chi2.", show_default="chi2 for histograms, else linear")
    ] = "",
    words: Annotated[int, typer.Option(help="Words or Gaussians.", show_default="400 for histograms, else 64")] = 0,
    cost: Annotated[float | None, typer.Option(help="The SVM's C.", show_default="10; 3 if learned")] = None,
    augment: Annotated[bool, typer.Option("--augment", help="Also train on what other cameras would see.")] = False,
    seed: Annotated[int, typer.Option(help="Seeds the sampling and the clustering.")] = 0,
    credit: Annotated[str, typer.Option(help="Who made the images; stored in the model.")] = "",
    network: Network = None,
    topic: Topic = None,
    times: Times = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a classifier, and print its cross-validated accuracy."""
    from loopclosure.scenes import Recipe
    from loopclosure.training.scenes import train_scenes

    recipe, options = Recipe(encoding, features, kernel, words, cost, augment, seed), _source_options(topic, times)
    _check_free(file, overwrite, source, options, labels, network, *(others.rglob("*") if others else ()))
    with stage_progress() as progress:
        model = train_scenes(
            source,
            recipe,
            labels=labels,
            others=others,
            options=options,
            network=network,
            credit=credit,
            progress=progress,
        )
    model.save(file)
    images, skipped = sum(model.origin["images"].values()), model.origin["skipped"]
    out.print(f"{len(model.classes)} classes, {images} images, {skipped} skipped")
    out.print(f"cross-validated accuracy {model.origin['accuracy']:.1%}\nwrote {file}")


@app.command()
def label(
    source: Annotated[Path, typer.Argument(help="An image, a folder of images, a bag or a video.")],
    file: Annotated[Path, typer.Option("--out", help="The CSV file to write, with a row per frame.")],
    overwrite: Overwrite = False,
    model: Model = None,
    network: Network = None,
    topic: Topic = None,
    times: Times = None,
) -> None:
    """Label each frame on its own. `run --scenes` labels places instead."""
    from loopclosure.evaluation.scenes import label_frames
    from loopclosure.scenes import SceneClassifier
    from loopclosure.tables import write_csv

    options = _source_options(topic, times)
    _check_free(file, overwrite, source, options, model, network)
    classifier = SceneClassifier.load(model, network)
    with stage_progress() as progress:
        rows = [
            (position, scene.label, round(scene.probability, 4), stamp, name)
            for position, stamp, name, scene in label_frames(classifier, source, options, progress)
        ]
    write_csv(file, _LABEL_COLUMNS, rows)
    counts = Counter(row[1] for row in rows).most_common()
    out.print(f"{len(rows)} frames: {', '.join(f'{name} {count}' for name, count in counts)}\nwrote {file}")


@app.command("eval")
def evaluate(
    source: Classes,
    model: Model = None,
    labels: Labels = None,
    network: Network = None,
    topic: Topic = None,
    times: Times = None,
) -> None:
    """Print a model's accuracy, its figures per class and its confusion matrix."""
    from rich.console import Console

    from loopclosure.evaluation.scenes import evaluate_scenes
    from loopclosure.scenes import SceneClassifier

    classifier, options = SceneClassifier.load(model, network), _source_options(topic, times)
    with stage_progress() as progress:
        scores = evaluate_scenes(classifier, source, labels=labels, options=options, progress=progress)
    # At the terminal's width, a large matrix would lose digits.
    Console(width=10_000, highlight=False).print(*scores.tables())
    out.print(f"accuracy {scores.accuracy:.1%} of {scores.confusion.sum()} images, {scores.skipped} skipped")
    out.print(f"calibration error {scores.calibration_error:.1%}")


def _source_options(topic: str | None, times: str | None) -> "SourceConfig":
    from loopclosure.config.recording import SourceConfig

    # Labels need only the images, so a recording's calibration and other streams must not get in the way.
    return SourceConfig(topic=topic, times=times, camera="none", depth="none", right="none", odometry="none")


def _check_free(file: Path, overwrite: bool, source: Path, options: "SourceConfig", *inputs: Path | None) -> None:
    from loopclosure.files import protect_inputs
    from loopclosure.sources.files import recording_files
    from loopclosure.sources.images import is_image

    in_classes = filter(is_image, source.glob("*/*"))
    in_folders = (each for folder in inputs if folder for each in folder.glob("*.safetensors"))
    protect_inputs([file], inputs, recording_files(source, options), in_classes, in_folders)
    if file.is_dir():
        raise OutputError(f"{file} is a folder; --out needs a file name")
    if file.exists() and not overwrite:
        raise OutputError(f"{file} exists; give another name, or --overwrite")
