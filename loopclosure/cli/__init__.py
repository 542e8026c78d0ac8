"""The `loopclosure` command: arguments in, messages out."""

import atexit
import gc
import os
import pkgutil
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from loopclosure.cli import commands
from loopclosure.cli.console import INTERRUPTED_STATUS, err, out, printed_log
from loopclosure.errors import LoopClosureError, interruptible

_GARBAGE_THRESHOLDS = (2000, 20, 100)

app = typer.Typer(
    help="Visual loop closure for SLAM.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        out.print(f"loopclosure {version('loopclosure')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _own_the_process() -> None:
    # OpenCV and FFmpeg would add their own lines to each of our errors.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # Numba's imports make a great many lasting objects. Searching them for garbage, on the way and at exit, is wasted.
    gc.set_threshold(*_GARBAGE_THRESHOLDS)
    atexit.register(gc.freeze)
    # These would end the process at once, and leave half-written files behind. One that is ignored (nohup) stays so.
    for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def main(arguments: list[str] | None = None) -> None:
    """Without `arguments`, this is the process's command."""
    if arguments is None:
        _own_the_process()
    try:
        with printed_log():
            interruptible(app.__call__)(arguments, prog_name="loopclosure")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
    except (LoopClosureError, OSError) as error:
        err.print("error: " + " ".join(str(error).splitlines()))
        sys.exit(1)
