"""The output folder: what may be replaced in it, and `run.json`, which says so."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from loopclosure.errors import OutputError
from loopclosure.files import replacing
from loopclosure.tables import read_text

RUN_FORMAT = 1
RUN, CONFIG, LOOPS, KEYFRAMES = "run.json", "config.yaml", "loops.csv", "keyframes.csv"
PLACES, TRAJECTORY, REPORT = "places.csv", "trajectory.txt", "report.html"
RESULTS = (RUN, CONFIG, LOOPS, KEYFRAMES, PLACES, TRAJECTORY, REPORT)


def read_run(folder: Path) -> dict[str, Any]:
    """What `replay` noted about the results in a folder."""
    try:
        run = json.loads(read_text(folder / RUN, OutputError))
        if run["format"] == RUN_FORMAT and isinstance(run["source"], str) and isinstance(run["files"], list):
            return run
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise OutputError(f"{folder / RUN} was not written by this version of loopclosure")


def write_run(folder: Path, run: dict[str, Any]) -> None:
    with replacing(folder / RUN) as temporary:
        temporary.write_text(json.dumps({"format": RUN_FORMAT, **run}, indent=2) + "\n", encoding="ascii")


def check_output(folder: Path, overwrite: bool, also: Collection[str] = (), inputs: Collection[Path] = ()) -> list[str]:
    """Refuse a folder unless the results, and files named in `also`, can be written without costing anything.

    It must be new or empty, but for `inputs`. With `overwrite` it may hold earlier results, whose names are returned,
    and other files, which stay.
    """
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise OutputError(f"{folder} is a file, not a folder")
    present = {path.name: path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    kept = {path.resolve() for path in inputs}
    others = [name for name, path in present.items() if path.resolve() not in kept]
    if others and not overwrite:
        remedy = "pass --overwrite to replace its results" if RUN in present else "choose a new or empty folder"
        raise OutputError(f"{folder} is not empty; {remedy}")
    earlier = [name for name in read_run(folder)["files"] if name in list(present)] if RUN in present else []
    for name in (*RESULTS, *also):
        if name in present and name not in earlier:
            raise OutputError(f"{present[name]} is not an earlier result, so it is not replaced; choose another folder")
    return earlier
