"""`loopclosure run`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from loopclosure.cli.console import INTERRUPTED_STATUS, err, out
from loopclosure.cli.options import (
    EveryFrame,
    ExtractorName,
    Frontend,
    Localize,
    MapFile,
    MatcherName,
    Overwrite,
    Settings,
    VocabularyFile,
    option,
)
from loopclosure.cli.stages import imported_stages

app = typer.Typer()

_RECORDING = "Recording"
_option = partial(option, panel=_RECORDING)


Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="A bag, image folder, data set, video or map.", show_default=False)
]
Topic = Annotated[str | None, _option("The camera's topic.", "TOPIC")]
Times = Annotated[str | None, _option("Each frame's time in seconds, a line per frame.", "FILE")]
Calibration = Annotated[str | None, _option("A calibration file, or none.", "FILE")]
Depth = Annotated[str | None, _option("Depth images, or none.", "DIR|TOPIC")]
Right = Annotated[str | None, _option("Right stereo images, or none.", "DIR|TOPIC")]
Odometry = Annotated[str | None, _option("A pose file, a topic, tf, tf:FRAME or none.", "FILE|TOPIC")]
SideBySide = Annotated[
    bool | None,
    typer.Option("--side-by-side/--one-view", help="Each image holds a stereo pair.", rich_help_panel=_RECORDING),
]
QuaternionOrder = Annotated[str | None, _option("For a pose file that does not show its order.", "xyzw|wxyz")]
Scenes = Annotated[bool, typer.Option("--scenes", help="Label places, and write places.csv.")]
BodyFrame = Annotated[str | None, _option("The tf frame whose pose the odometry is, or camera.", "FRAME")]


@app.command()
def run(
    source: Source,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.", show_default=False)],
    overwrite: Overwrite = False,
    every_frame: EveryFrame = False,
    scenes: Scenes = False,
    threads: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Threads to use; by default one a core.")
    ] = None,
    topic: Topic = None,
    times: Times = None,
    camera: Calibration = None,
    rectified: Annotated[
        bool | None,
        typer.Option(
            "--rectified/--raw", help="Which images of the calibration these are.", rich_help_panel=_RECORDING
        ),
    ] = None,
    depth: Depth = None,
    depth_scale: Annotated[float | None, _option("Units per metre of depth.", "UNITS")] = None,
    right: Right = None,
    side_by_side: SideBySide = None,
    odometry: Odometry = None,
    quaternion_order: QuaternionOrder = None,
    body_frame: BodyFrame = None,
    frontend: Frontend = None,
    start: Annotated[float | None, _option("Begin this long after the first frame.", "SECONDS")] = None,
    end: Annotated[float | None, _option("Stop this long after the first frame.", "SECONDS")] = None,
    vocabulary: VocabularyFile = None,
    map: MapFile = None,
    localize: Localize = False,
    config: Settings = None,
    extractor: ExtractorName = None,
    matcher: MatcherName = None,
) -> None:
    """Find the loops in a recording."""
    from loopclosure.config import Config

    settings = Config.load(config).updated(
        source={
            "topic": topic,
            "times": times,
            "camera": camera,
            "rectified": rectified,
            "depth": depth,
            "depth_scale": depth_scale,
            "right": right,
            "side_by_side": side_by_side,
            "odometry": odometry,
            "quaternion_order": quaternion_order,
            "body_frame": body_frame,
            "frontend": frontend,
            "start": start,
            "end": end,
        },
        selection={"every_frame": every_frame or None},
        scenes={"enabled": scenes or None},
    )
    run_and_report(
        source,
        folder,
        settings,
        overwrite=overwrite,
        vocabulary=vocabulary,
        map=map,
        localize=localize,
        threads=threads,
        config_file=config,
        **imported_stages(extractor=extractor, matcher=matcher),
    )


def run_and_report(source: Path, folder: Path, config: Any, **options: Any) -> None:
    """`replay` with a progress bar, and then its summary."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from loopclosure.replay import replay

    columns = BarColumn(), MofNCompleteColumn(), "frames, {task.fields[loops]} loops", TimeRemainingColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None, loops=0)
        summary = replay(
            source,
            folder,
            config,
            progress=lambda done, total, loops: bar.update(task, completed=done, total=total, loops=loops),
            **options,
        )
    metric = f" ({summary.metric_loops} with a metric pose)" if summary.camera else ""
    found = f"{summary.loops} {'matches in the map' if summary.localize else 'loops'}{metric}"
    rate = f"{summary.seconds:.1f} s, {summary.frames / summary.seconds:.0f} frames a second"
    out.print(f"{summary.frames} frames, {summary.keyframes} keyframes, {found} in {rate}")
    if summary.skipped:
        position, why = summary.skipped_frames[0]
        out.print(f"{summary.skipped} skipped as unreadable; the first is frame {position}, {why}")
    if summary.uses_record_time:
        out.print("The header stamps are zero, so the results have record time")
    for note in options.get("notes", ()):  # The other notes were warnings.
        out.print(f"Note: {note}")
    if summary.partial:
        out.print(f"The results are partial: {summary.partial}")
    out.print(f"Wrote {', '.join(summary.files)} to {folder}")
    if summary.interrupted:
        raise typer.Exit(INTERRUPTED_STATUS)
