"""A map file as a trajectory, a pose graph, or a bag to look at."""

from pathlib import Path

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.config import Config
from loopclosure.errors import MapError, OutputError
from loopclosure.export.messages import map_messages
from loopclosure.files import replacing
from loopclosure.graph.export import write_g2o, write_tum
from loopclosure.graph.network import keyframe_graph
from loopclosure.map import KeyframeMap
from loopclosure.sources.bags.writing import write_mcap

_TUM_SUFFIXES = ".txt", ".tum", ""


def export_map(path: Path, out: Path, session: int | None) -> int:
    """The suffix of `out` chooses the format. Returns the number of poses."""
    if out.exists():
        raise OutputError(f"{out} already exists; choose a new name for the result")
    suffix = out.suffix.lower()
    if suffix not in (".g2o", ".mcap", *_TUM_SUFFIXES):
        raise OutputError(
            f"cannot export to a {out.suffix} file; use .txt or .tum for a TUM trajectory, "
            ".g2o for the pose graph, or .mcap for Foxglove and RViz"
        )
    map = KeyframeMap(path, True, None, Config(), indexed=range(0))
    with map.store as store:
        keyframes = list(store.keyframes() if session is None else store.keyframes_of(session))
        posed = {keyframe.key: keyframe for keyframe in keyframes if keyframe.pose is not None}
        if not posed:
            where = "" if session is None else f" in session {session}"
            raise MapError(f"{store.name} has no poses{where}; they come from odometry")
        if suffix == ".g2o":
            write_g2o(keyframe_graph(keyframes, list(store.links()), map.sessions), out)
        elif suffix == ".mcap":
            with replacing(out) as temporary:
                write_mcap(map_messages(map, posed), temporary)
        else:
            poses = (unscaled(keyframe.pose)[0] for keyframe in keyframes if keyframe.pose is not None)
            write_tum((keyframe.stamp_ns for keyframe in posed.values()), poses, out)
    return len(posed)
