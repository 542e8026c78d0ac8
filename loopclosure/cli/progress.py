"""A progress bar for a job with named stages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import Progress

from loopclosure.cli.console import err


@contextmanager
def stage_progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields a function of the stage's name, the steps done and their total."""
    with Progress(console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Reading the sources", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
