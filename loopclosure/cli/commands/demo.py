"""`loopclosure demo`."""

from pathlib import Path
from typing import Annotated

import typer

from loopclosure.cli.commands.run import run_and_report
from loopclosure.cli.console import out
from loopclosure.cli.options import Overwrite

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="DIR", help="A new or empty folder. By default demo-output, or else a temporary one."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Render a synthetic walk, record it as a bag, and find its loops."""
    from loopclosure.config import Config
    from loopclosure.evaluation.runs import evaluate
    from loopclosure.replay.demo import NOTE, default_folder, recorded_walk
    from loopclosure.replay.output import REPORT

    folder, config = folder or default_folder(overwrite), Config(scenes={"enabled": True})
    with recorded_walk(folder, overwrite) as (bag, truth):
        run_and_report(bag, folder, config, overwrite=overwrite, notes=[NOTE], keep=[bag, truth])
    score = evaluate(folder, truth).score
    out.print(
        f"By the renderer's truth: loops at {score.keyframe_recall:.0f}% of revisiting keyframes, {score.false} false"
    )
    out.print(f"Open {(folder / REPORT).absolute()}")
