"""`loopclosure info`."""

import typer

from loopclosure.cli.commands.run import Calibration, Depth, Odometry, Right, Source, Times, Topic
from loopclosure.cli.console import out

app = typer.Typer()


@app.command()
def info(
    source: Source,
    topic: Topic = None,
    times: Times = None,
    camera: Calibration = None,
    depth: Depth = None,
    right: Right = None,
    odometry: Odometry = None,
) -> None:
    """Show what a recording holds, and what `run` would use of it."""
    from loopclosure.config import Config
    from loopclosure.sources.overview import overview

    flags = {"topic": topic, "times": times, "camera": camera, "depth": depth, "right": right, "odometry": odometry}
    for line in overview(source, Config().updated(source=flags).source):
        out.print(line)
