"""`loopclosure explain`."""

from pathlib import Path
from typing import Annotated

import typer

from loopclosure.cli.console import out
from loopclosure.cli.options import ExtractorName, MatcherName
from loopclosure.cli.stages import imported_stages

app = typer.Typer()


@app.command("explain")
def explain_pair(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's output folder.")],
    query: Annotated[int, typer.Argument(help="A frame's position in the source, from 0.")],
    match: Annotated[int, typer.Argument(help="The frame to compare it with.")],
    session: Annotated[int | None, typer.Option(min=0, help="The match's session in the run's map.")] = None,
    picture: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Instead of DIR/explain_QUERY_MATCH.png.")
    ] = None,
    extractor: ExtractorName = None,
    matcher: MatcherName = None,
) -> None:
    """Show why two frames are a loop or are not: each stage's value, the matches, and what to try."""
    from loopclosure.config import Config
    from loopclosure.files import protect_inputs
    from loopclosure.replay.explanation import explain
    from loopclosure.replay.output import CONFIG, RESULTS, read_run
    from loopclosure.sources.files import recording_files

    run, picture = read_run(folder), picture or folder / f"explain_{query}_{match}.png"
    recording = recording_files(Path(run["source"]), Config.load(folder / CONFIG).source)
    protect_inputs([picture], [run["map"], run["vocabulary"], *(folder / name for name in RESULTS)], recording)
    out.print(explain(folder, query, match, picture, session, **imported_stages(extractor=extractor, matcher=matcher)))
