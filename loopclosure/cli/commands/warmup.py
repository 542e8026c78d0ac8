"""`loopclosure warmup`."""

import typer

from loopclosure.cli.console import out

app = typer.Typer()


@app.command()
def warmup() -> None:
    """Compile and cache the kernels now, so that the first real start is quick."""
    from loopclosure.replay.warm_up import warm_up_everything

    warm_up_everything()
    out.print("The kernels are compiled.")
