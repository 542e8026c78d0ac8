"""`loopclosure info`."""

import typer

from loopclosure.cli.commands.run import (
    Calibration,
    Depth,
    Odometry,
    QuaternionOrder,
    Right,
    SideBySide,
    Source,
    Times,
    Topic,
)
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
    side_by_side: SideBySide = None,
    odometry: Odometry = None,
    quaternion_order: QuaternionOrder = None,
) -> None:
    """Show what a recording holds, and what `run` would use of it."""
    from loopclosure.config import Config
    from loopclosure.sources.overview import overview

    flags = {"topic": topic, "times": times, "camera": camera, "depth": depth, "right": right, "odometry": odometry}
    more = {"side_by_side": side_by_side, "quaternion_order": quaternion_order}
    for line in overview(source, Config().updated(source=flags | more).source):
        out.print(line)
