"""`loopclosure node`."""

from functools import partial
from typing import Annotated

import typer

from loopclosure.cli.console import out
from loopclosure.cli.options import (
    EveryFrame,
    ExtractorName,
    Frontend,
    Localize,
    MapFile,
    MatcherName,
    Settings,
    VocabularyFile,
    option,
)
from loopclosure.cli.stages import imported_stages

app = typer.Typer()


_topic = partial(option, metavar="TOPIC")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def node(
    context: typer.Context,
    topic: Annotated[str | None, _topic("The camera's images. Found if there is one camera.")] = None,
    camera: Annotated[str | None, option("A calibration instead of camera_info, or none.", "FILE")] = None,
    depth: Annotated[str | None, _topic("Depth images.")] = None,
    right: Annotated[str | None, _topic("Right stereo images.")] = None,
    side_by_side: Annotated[
        bool | None, typer.Option("--side-by-side/--one-view", help="Each image holds a stereo pair.")
    ] = None,
    depth_scale: Annotated[float | None, option("Units per metre of depth.", "UNITS")] = None,
    odometry: Annotated[str | None, _topic("Odometry or poses, or tf, /ROBOT/tf or tf:FIXED_FRAME.")] = None,
    body_frame: Annotated[str | None, option("The tf frame whose pose the odometry is, or camera.", "FRAME")] = None,
    keyframes: Annotated[str | None, _topic("A frontend's keyframes, named by header stamp.")] = None,
    frontend: Frontend = None,
    every_frame: EveryFrame = False,
    scenes: Annotated[bool, typer.Option("--scenes", help="Label places.")] = False,
    vocabulary: VocabularyFile = None,
    map: MapFile = None,
    localize: Localize = False,
    config: Settings = None,
    extractor: ExtractorName = None,
    matcher: MatcherName = None,
    ros: Annotated[
        int | None, typer.Option(min=1, max=2, envvar="ROS_VERSION", help="The ROS version, if both are there.")
    ] = None,
) -> None:
    """Find loops live, under ROS 2 or ROS 1. ROS's own arguments (--ros-args ..., name:=value) go last."""
    from loopclosure.config import Config

    for argument in context.args:
        if argument == "--ros-args":
            break
        if ":=" not in argument:
            raise typer.BadParameter(f"unknown argument {argument}")
    settings = Config.load(config).updated(
        source={
            "topic": topic,
            "camera": camera,
            "depth": depth,
            "right": right,
            "side_by_side": side_by_side,
            "depth_scale": depth_scale,
            "odometry": odometry,
            "body_frame": body_frame,
            "frontend": frontend,
        },
        ros={"keyframes": keyframes},
        selection={"every_frame": every_frame or None},
        scenes={"enabled": scenes or None},
    )

    from loopclosure.ros.node import run_node

    stages = imported_stages(extractor=extractor, matcher=matcher)
    totals = run_node(settings, vocabulary, map, localize, ros, context.args, **stages)
    out.print(", ".join(f"{totals[name]} {name}" for name in ("frames", "keyframes", "loops", "dropped")))
