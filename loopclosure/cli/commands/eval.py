"""`loopclosure eval`."""

from pathlib import Path
from typing import Annotated

import typer

from loopclosure.cli.console import out

app = typer.Typer()


@app.command("eval")
def evaluate_run(
    results: Annotated[Path, typer.Argument(metavar="DIR", help="A run's output folder, or one of its CSV files.")],
    truth: Annotated[
        Path, typer.Argument(help="A pair list, a matrix (.mat, .npy, image, text), truth.npz or a trajectory.")
    ],
    frames: Annotated[
        int, typer.Option(min=0, max=10**9, help="Pairs, matrices: a match this many frames off is still right.")
    ] = 0,
    radius: Annotated[
        float | None,
        typer.Option(min=0.001, help="Trajectories: the size of a place in metres. By default it suits the scene."),
    ] = None,
    angle: Annotated[
        float | None, typer.Option(min=0.1, max=180, help="Trajectories: degrees between views of one place (45).")
    ] = None,
    gap: Annotated[int, typer.Option(min=0, max=10**9, help="Pairs at most this many frames apart are recent.")] = 0,
    one_based: Annotated[bool, typer.Option("--one-based", help="The pair list counts frames from 1.")] = False,
    quaternion_order: Annotated[
        str | None, typer.Option(metavar="xyzw|wxyz", help="For a trajectory that does not show its order.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Where to draw the curve, instead of precision_recall.png beside the results.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a run against ground truth, and draw its precision-recall curve."""
    from loopclosure.config import Config
    from loopclosure.evaluation.curve import draw_curve
    from loopclosure.evaluation.ground_truth import Tolerance
    from loopclosure.evaluation.runs import evaluate
    from loopclosure.files import protect_inputs
    from loopclosure.replay.output import RESULTS, RUN, read_run

    plot = plot or (results if results.is_dir() else results.parent) / "precision_recall.png"
    protect_inputs([plot], [truth, results, *(results / name for name in RESULTS)])
    run = read_run(results) if (results / RUN).is_file() else None
    order = Config().updated(source={"quaternion_order": quaternion_order}).source.quaternion_order
    evaluation = evaluate(results, truth, Tolerance(frames, radius, angle, gap), one_based, run, order)
    out.print(evaluation.to_json() if as_json else evaluation.to_text())
    draw_curve(evaluation.score, plot)
    if not as_json:
        out.print(f"{'curve':<26}{plot}")
