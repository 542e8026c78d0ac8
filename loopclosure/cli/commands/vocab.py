"""`loopclosure vocab`: train, inspect, convert and compare vocabularies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopclosure.cli.console import out
from loopclosure.cli.progress import stage_progress
from loopclosure.errors import InputError
from loopclosure.files import protect_inputs

if TYPE_CHECKING:
    from loopclosure.vocabulary import Vocabulary

app = typer.Typer(name="vocab", help="Train, inspect, convert and compare vocabularies.", no_args_is_help=True)

Topic = Annotated[str | None, typer.Option(help="The camera topic of a bag.")]
ConfigFile = Annotated[str | None, typer.Option("--config", metavar="FILE|PRESET", help="Settings, as for `run`.")]
Descriptor = Annotated[
    str | None, typer.Option(help="orb, sift, rootsift, binary or float.", show_default="as the files suggest, or orb")
]


@app.command()
def train(
    sources: Annotated[list[Path], typer.Argument(help="Folders, images, bags, videos and .npy descriptor files.")],
    file: Annotated[Path, typer.Option("--out", help="The vocabulary to write; the suffix picks the format.")],
    descriptor: Descriptor = None,
    branches: Annotated[int | None, typer.Option(help="Children of each node.", show_default="16")] = None,
    levels: Annotated[int | None, typer.Option(help="Depth of the tree.", show_default="4")] = None,
    flat: Annotated[int | None, typer.Option(metavar="WORDS", help="One level of this many words.")] = None,
    seed: Annotated[int, typer.Option(help="The same input and seed give the same bytes.")] = 0,
    memory_mb: Annotated[int, typer.Option(min=1, help="Sample frames so that their descriptors fit in this.")] = 2048,
    keep_duplicates: Annotated[bool, typer.Option("--keep-duplicates", help="Keep near-duplicate frames.")] = False,
    topic: Topic = None,
    config: ConfigFile = None,
    workers: Annotated[int | None, typer.Option(help="Local threads.", show_default="one per core")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this dask cluster.")] = None,
    resume: Annotated[bool, typer.Option(help="Keep finished tasks beside the output until it is written.")] = True,
) -> None:
    """Train a vocabulary. After an interruption, the same command resumes."""
    from loopclosure.config import Config
    from loopclosure.training.vocabularies import train_vocabulary

    if flat is not None:
        if (branches, levels) != (None, None):
            raise InputError("give either --flat, or --branches and --levels")
        branches, levels = flat, 1
    protect_inputs([file], [config])
    with stage_progress() as progress:
        vocabulary = train_vocabulary(
            sources,
            file,
            descriptor=descriptor,
            branches=16 if branches is None else branches,
            levels=4 if levels is None else levels,
            seed=seed,
            memory_mb=memory_mb,
            keep_duplicates=keep_duplicates,
            config=Config.load(config).updated(source={"topic": topic}),
            workers=workers,
            scheduler=scheduler,
            resume=resume,
            progress=progress,
        )
    used = vocabulary.origin["training"]
    skipped = [f"{count} {cause.replace('_', ' ')}" for cause, count in vocabulary.origin["skipped"].items() if count]
    out.print(
        f"{used['descriptors']} descriptors from {used['images']} frames; skipped: {', '.join(skipped) or 'none'}"
    )
    out.print(f"wrote {vocabulary.size} {vocabulary.descriptor} words to {file}")


@app.command()
def info(
    file: Annotated[str, typer.Argument(help="A vocabulary in any format, or 'default'.")],
    source: Annotated[list[Path] | None, typer.Option(help="Measure the words' usage on these frames.")] = None,
    picture: Annotated[Path | None, typer.Option(help="Draw example patches from --source into this file.")] = None,
    topic: Topic = None,
    config: ConfigFile = None,
) -> None:
    """Show a vocabulary's shape, descriptor, origin, balance and unused words."""
    from loopclosure.config import Config
    from loopclosure.training.inputs import files_in
    from loopclosure.training.survey import Survey
    from loopclosure.vocabulary.summary import summarise

    if picture and not source:
        raise InputError("--picture needs --source, the frames to take patches from")
    protect_inputs([picture] if picture else [], [file, config], *map(files_in, source or ()))
    vocabulary = _load(file)
    survey = Survey(vocabulary, source, Config.load(config).updated(source={"topic": topic})) if source else None
    for name, value in summarise(vocabulary, survey.usage() if survey else None).items():
        out.print(f"{name + ':':20} {value}")
    if survey and picture:
        survey.draw(picture)
        out.print(f"wrote {picture}")


@app.command()
def convert(
    file: Annotated[str, typer.Argument(metavar="IN", help="A vocabulary in any format, or 'default'.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help=".lcvoc, .txt (ORB-SLAM), .yml[.gz] (DBoW2) or .fbow.")],
    descriptor: Descriptor = None,
) -> None:
    """Write a vocabulary in the format that the output's suffix names."""
    protect_inputs([target], [file])
    vocabulary = _load(file, descriptor)
    vocabulary.save(target)
    out.print(f"wrote {vocabulary.size} {vocabulary.descriptor} words to {target}")


@app.command("eval")
def evaluate(
    source: Annotated[Path, typer.Argument(help="A folder of images, a bag or a video.")],
    truth: Annotated[Path, typer.Argument(help="Its ground truth, in any form that `loopclosure eval` reads.")],
    files: Annotated[list[str], typer.Argument(metavar="VOCABULARY...", help="Files in any format, or 'default'.")],
    times: Annotated[str | None, typer.Option(metavar="FILE", help="A time stamp per image.")] = None,
    frames: Annotated[int, typer.Option(min=0, max=10**9, help="As for `loopclosure eval`.")] = 0,
    radius: Annotated[float | None, typer.Option(min=0.001, help="As for `loopclosure eval`.")] = None,
    angle: Annotated[float | None, typer.Option(min=0.1, max=180, help="As for `loopclosure eval`.")] = None,
    gap: Annotated[int, typer.Option(min=0, max=10**9, help="As for `loopclosure eval`.")] = 0,
    one_based: Annotated[bool, typer.Option("--one-based", help="As for `loopclosure eval`.")] = False,
    topic: Topic = None,
    config: ConfigFile = None,
) -> None:
    """Run the detector on every frame with each vocabulary, and compare the scores."""
    from loopclosure.config import Config
    from loopclosure.evaluation.ground_truth import Tolerance
    from loopclosure.evaluation.vocabularies import compare_vocabularies, table_of

    settings = Config.load(config).updated(source={"topic": topic, "times": times})
    vocabularies, tolerance = [_load(file) for file in files], Tolerance(frames, radius, angle, gap)
    with stage_progress() as progress:
        trials = compare_vocabularies(vocabularies, source, truth, settings, tolerance, one_based, progress)
    out.print(table_of(trials))


def _load(file: str, descriptor: str | None = None) -> "Vocabulary":
    from loopclosure.vocabulary.model import DEFAULT_FILE, Vocabulary

    return Vocabulary.load(DEFAULT_FILE if file == "default" and not Path(file).exists() else file, descriptor)
