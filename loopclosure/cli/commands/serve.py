"""`loopclosure serve`."""

import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopclosure.cli.console import err, out
from loopclosure.cli.options import ExtractorName, MapFile, MatcherName, Settings, VocabularyFile, option
from loopclosure.cli.stages import imported_stages
from loopclosure.errors import InputError, LoopClosureError
from loopclosure.server import CMAKE_DIR, INCLUDE_DIR

if TYPE_CHECKING:
    from loopclosure.camera import Camera

app = typer.Typer()


@app.command()
def serve(
    socket: Annotated[Path | None, option("Listen here, instead of on standard input and output.", "PATH")] = None,
    camera: Annotated[Path | None, option("A calibration file. Loops have poses only with a camera.", "FILE")] = None,
    pinhole: Annotated[
        str | None, option("Or the intrinsics, and any of OpenCV's distortion values.", "FX,FY,CX,CY[,K1...]")
    ] = None,
    scenes: Annotated[bool, typer.Option("--scenes", help="Label places.")] = False,
    vocabulary: VocabularyFile = None,
    map: MapFile = None,
    read_only: Annotated[bool, typer.Option("--read-only", "--localize", help="Never change --map.")] = False,
    config: Settings = None,
    extractor: ExtractorName = None,
    matcher: MatcherName = None,
    cmake_dir: Annotated[bool, typer.Option("--cmake-dir", help="Print where the C++ client's config is.")] = False,
    include_dir: Annotated[bool, typer.Option("--include-dir", help="Print where its headers are.")] = False,
) -> None:
    """Serve the detector to one program in another language, over a pipe or a Unix socket."""
    if cmake_dir or include_dir:
        for wanted, folder in ((cmake_dir, CMAKE_DIR), (include_dir, INCLUDE_DIR)):
            if wanted:
                out.print(str(folder))
        return
    if socket is None and (os.isatty(0) or os.isatty(1)):
        raise InputError("serve speaks a binary protocol: let a program start it, or give --socket PATH")

    from loopclosure.config import Config
    from loopclosure.detector import LoopDetector
    from loopclosure.server import channel, requests

    # The map closes first, so a client that sees the stream end can open it at once.
    with suppress(KeyboardInterrupt), ExitStack() as streams, ExitStack() as maps, ExitStack() as waiting:
        if socket is None:
            client = streams.enter_context(closing(channel.standard_streams()))
        else:
            listener = waiting.enter_context(channel.listening(socket))
        try:
            settings = Config.load(config).updated(scenes={"enabled": scenes or None})
            stages = imported_stages(extractor=extractor, matcher=matcher)
            detector = LoopDetector(vocabulary, settings, _camera(camera, pinhole), map, read_only, None, **stages)
            maps.enter_context(detector)
        except (LoopClosureError, OSError) as error:
            if socket is None:
                requests.refuse(client, error)
            raise
        if socket is not None:
            err.print(f"waiting for a client at {socket}")
            client = streams.enter_context(closing(channel.first_client(listener)))
            waiting.close()
        requests.serve(detector, client)


def _camera(file: Path | None, pinhole: str | None) -> "Camera | Path | None":
    from loopclosure.camera import Pinhole

    if pinhole is None:
        return file
    if file is not None:
        raise InputError("give --camera or --pinhole, not both")
    try:
        fx, fy, cx, cy, *distortion = (float(number) for number in pinhole.split(","))
    except ValueError:
        raise InputError(f"--pinhole takes four or more numbers with commas between them, not {pinhole!r}") from None
    return Pinhole(fx, fy, cx, cy, distortion)
