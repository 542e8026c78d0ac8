"""The `loopclosure` command: arguments in, messages out."""

import logging
import pkgutil
import sys
from importlib import import_module

import typer

from loopclosure.cli import commands
from loopclosure.cli.console import err
from loopclosure.errors import LoopClosureError

app = typer.Typer(
    help="Visual loop closure for SLAM.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def main(arguments: list[str] | None = None) -> None:
    logger = logging.getLogger("loopclosure")
    logger.setLevel(logging.INFO)
    handler = _ConsoleHandler()
    logger.addHandler(handler)
    try:
        app(arguments, prog_name="loopclosure")
    except (LoopClosureError, OSError) as error:
        err.print("error: " + " ".join(str(error).splitlines()))
        sys.exit(1)
    finally:
        logger.removeHandler(handler)
