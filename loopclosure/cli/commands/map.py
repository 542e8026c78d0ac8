"""`loopclosure map`: inspect, back up, merge, reindex, label and export map files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopclosure.cli.console import out
from loopclosure.cli.progress import stage_progress
from loopclosure.errors import InputError

if TYPE_CHECKING:
    from loopclosure.results import MappedPlace

app = typer.Typer(name="map", help="Inspect, back up, merge, reindex, label and export maps.", no_args_is_help=True)

MapFile = Annotated[Path, typer.Argument(help="A map that `run --map` or `LoopDetector(map=...)` made.")]
NewMap = Annotated[Path, typer.Option("--out", help="The map to write. It must not exist yet.")]
Settings = Annotated[str | None, typer.Option("--config", metavar="FILE|PRESET", help="Settings, as for `run`.")]
Session = Annotated[int | None, typer.Option(help="Needed if the map has several sessions.")]


@app.command()
def info(
    file: MapFile, check: Annotated[bool, typer.Option(help="Read all of the file to find damage.")] = True
) -> None:
    """Show what a map holds."""
    from loopclosure.store import MapStore
    from loopclosure.store.summary import describe

    with MapStore(file, read_only=True) as store, store.snapshot():
        if check:
            store.check()
        for heading, value in describe(store):
            out.print(f"{heading + ':':<12}{value}")


@app.command()
def backup(file: MapFile, target: NewMap) -> None:
    """Copy a map as of one moment, even while it is being written."""
    from loopclosure.store import MapStore

    with MapStore(file, read_only=True) as store:
        store.backup(target)
    with MapStore(target, read_only=True) as copy:
        out.print(f"wrote {len(copy)} keyframes to {target}")


@app.command()
def merge(
    files: Annotated[list[Path], typer.Argument(help="Maps with the same vocabulary. They are not changed.")],
    target: NewMap,
    config: Settings = None,
    workers: Annotated[int | None, typer.Option(help="Local threads.", show_default="one per core")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Search on this dask cluster.")] = None,
) -> None:
    """Join maps into one, and find the loops between them."""
    from loopclosure.merging import merge_maps

    with stage_progress() as progress:
        merged = merge_maps(files, target, config, scheduler, workers, progress)
    out.print(f"{merged.loops} loops between the maps, {merged.constraints} of them with a full pose")
    out.print(f"wrote {merged.keyframes} keyframes in {merged.sessions} sessions to {target}")


@app.command()
def reindex(
    file: MapFile,
    target: NewMap,
    vocabulary: Annotated[Path | None, typer.Option(help="The new vocabulary.", show_default="the map's own")] = None,
    config: Settings = None,
) -> None:
    """Copy a map to a new vocabulary. This also rescues what is whole of a damaged map."""
    from loopclosure.merging import reindex_map

    with stage_progress() as progress:
        count = reindex_map(file, target, vocabulary, config, progress)
    out.print(f"wrote {count} keyframes to {target}")


@app.command()
def label(
    file: MapFile,
    name: Annotated[
        str | None, typer.Argument(help="The name to give, or to look up. Without one, all are listed.")
    ] = None,
    place: Annotated[int | None, typer.Option(metavar="ID", help="Name this place of the list.")] = None,
    keyframes: Annotated[tuple[int, int] | None, typer.Option(metavar="FIRST LAST", help="Name these ids.")] = None,
    session: Session = None,
    clear: Annotated[bool, typer.Option("--clear", help="Take the name away instead.")] = False,
    config: Settings = None,
) -> None:
    """List a map's places with a pose to drive to, or name one. Relocalising there then returns the name."""
    from loopclosure.config import Config
    from loopclosure.map import naming
    from loopclosure.places import find_place
    from loopclosure.store import MapStore

    settings = Config.load(config)
    if (place, keyframes, clear) == (None, None, False):
        with MapStore(file, read_only=True) as store:
            if name is None:
                listed = naming.list_places(store, settings)
            elif found := find_place(naming.stored_places(store, settings), store, name):
                listed = [found]
            else:
                raise InputError(f"{file} has no place {name!r}; to name one, give either --place or --keyframes")
        for each in listed:
            out.print(_place_lines(each))
        return
    if (name is None) != clear or (place is None) == (keyframes is None):
        raise InputError("give either a NAME or --clear, and either --place or --keyframes")
    with MapStore(file) as store:
        if place is not None:
            keys = naming.keys_of_place(store, settings, place)
        else:
            assert keyframes is not None
            keys = naming.keys_between(store, session, *keyframes)
        naming.set_name(store, keys, name)
        out.print(f"{'cleared' if clear else 'named'} {len(keys)} keyframes")
        if name is not None and (found := find_place(naming.stored_places(store, settings), store, name)):
            out.print(_place_lines(found))


def _place_lines(place: "MappedPlace") -> str:
    from scipy.spatial.transform import Rotation

    span = " to ".join(f"session {session} id {id}" for session, id in (place.keyframes[0], place.keyframes[-1]))
    heading = f"place {place.id}: {place.text or '(no label)'}; {len(place.keyframes)} keyframes, {span}"
    if place.body_pose is None or place.extent is None:
        return heading
    position, turn = place.body_pose[:3, 3], Rotation.from_matrix(place.body_pose[:3, :3]).as_quat(canonical=True)
    x_y_z, quaternion, low, high = (
        " ".join(f"{value:.3f}" for value in values) for values in (position, turn, *place.extent)
    )
    goal = f"goal at {x_y_z}, quaternion {quaternion} (x y z w), origin {place.origin}"
    return f"{heading}\n  {goal}; extent {low} to {high}"


@app.command()
def export(
    file: MapFile,
    target: Annotated[Path, typer.Option("--out", help="A new .txt or .tum trajectory, .g2o graph, or .mcap bag.")],
    session: Annotated[int | None, typer.Option(help="Only this session.", show_default="all")] = None,
) -> None:
    """Write a map's corrected trajectory, its pose graph, or a bag for Foxglove and RViz."""
    from loopclosure.export import export_map

    out.print(f"wrote {export_map(file, target, session)} poses to {target}")
