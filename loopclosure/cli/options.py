"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

_MAP = "Map and settings"


def option(help: str, metavar: str, panel: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")]
EveryFrame = Annotated[bool, typer.Option("--every-frame", help="Make every frame a keyframe.")]
Frontend = Annotated[
    str | None, option("Take keyframes, poses and landmarks from vins or openvins; NAME:/NAMESPACE picks one.", "NAME")
]
VocabularyFile = Annotated[Path | None, option("A vocabulary instead of the shipped one.", "FILE", _MAP)]
MapFile = Annotated[Path | None, option("A map file to create or extend.", "FILE", _MAP)]
Localize = Annotated[
    bool, typer.Option("--localize", help="Find each keyframe in --map, and change nothing.", rich_help_panel=_MAP)
]
ExtractorName = Annotated[str | None, option("Your function from a grey image to Features.", "MODULE:NAME", _MAP)]
MatcherName = Annotated[str | None, option("Your function from two Features to index pairs.", "MODULE:NAME", _MAP)]
Settings = Annotated[str | None, option("Settings; flags win over them.", "FILE|PRESET", _MAP)]
