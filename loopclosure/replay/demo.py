"""The demo's input: a rendered walk, recorded as a bag."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loopclosure import synthetic
from loopclosure.files import replacing
from loopclosure.replay.output import RUN, check_output
from loopclosure.synthetic.bag import write_bag

BAG, TRUTH = "demo.mcap", "truth.npz"
NOTE = "This recording is synthetic: a rendered walk twice round four rooms, with drift added to its odometry."
_FOLDER = Path("demo-output")

logger = logging.getLogger(__name__)


def default_folder(overwrite: bool) -> Path:
    """`demo-output`, or a temporary folder where that is taken or cannot be made."""
    is_free = overwrite and os.access(_FOLDER, os.W_OK) if _FOLDER.exists() else os.access(".", os.W_OK)
    return _FOLDER if is_free else Path(tempfile.mkdtemp(prefix="loopclosure-demo-"))


@contextmanager
def recorded_walk(folder: Path, overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """Write the bag and its ground truth, for a run into the same folder."""
    earlier = check_output(folder, overwrite, also=(BAG, TRUTH))
    logger.info("Rendering a synthetic walk and recording it as a ROS 2 bag")
    walk = synthetic.two_laps()
    try:
        with replacing(folder / BAG) as temporary:
            write_bag(walk, temporary)
        with replacing(folder / TRUTH) as temporary:
            walk.truth().save(temporary)
        yield folder / BAG, folder / TRUTH
    except BaseException:
        # Files that no run.json lists would bar the next attempt.
        if not earlier and not (folder / RUN).exists():
            for name in (BAG, TRUTH):
                (folder / name).unlink(missing_ok=True)
        raise
