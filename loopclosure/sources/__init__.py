"""Frames from bags, image folders, data sets and videos."""

import os
from pathlib import Path

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.bags.locate import METADATA, bag_files
from loopclosure.sources.bags.source import BagSource
from loopclosure.sources.estimators.bag import EstimatorBagSource
from loopclosure.sources.folder import FolderSource
from loopclosure.sources.frame import Frame
from loopclosure.sources.images import IMAGE_SUFFIXES, is_image, unread_pictures
from loopclosure.sources.layouts import recognise_layout
from loopclosure.sources.source import Source
from loopclosure.sources.video import VIDEO_SUFFIXES, VideoSource

__all__ = ["Frame", "Source", "open_source"]


def open_source(path: str | os.PathLike[str], options: SourceConfig | None = None, colour: bool = False) -> Source:
    """Recognise a recording, and find its camera, calibration, depth, right image and odometry.

    Images are grey, or with `colour` BGR where the recording has colour.
    """
    path, options = Path(path), options or SourceConfig()
    if not path.exists():
        raise SourceError(f"{path} does not exist")
    is_ros2_bag = (path / METADATA).exists() and bag_files(path)
    layout = recognise_layout(path) if is_image(path) or (path.is_dir() and not is_ros2_bag) else None
    source: Source
    if options.frontend and (layout or not bag_files(path)):
        raise SourceError(f"--frontend reads an estimator's topics, but {path} is not a bag")
    if layout:
        source = FolderSource(path, options, colour, layout)
    elif bag_files(path):
        source = (EstimatorBagSource if options.frontend else BagSource)(path, options, colour)
    elif advice := unread_pictures(path):
        raise SourceError(advice)
    elif path.is_dir():
        raise SourceError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}) and no bag{_hint(path)}")
    elif path.suffix.lower() in VIDEO_SUFFIXES:
        source = VideoSource(path, options, colour)
    elif path.suffix.lower() == ".svo":
        raise SourceError(f"{path} is in the ZED SDK's own format; export it as a video or as images with that SDK")
    else:
        raise SourceError(f"{path} is {'not a bag, a video or an image' if path.stat().st_size else 'empty'}")
    try:
        source.open()
    except BaseException:
        source.close()
        raise
    return source


def _hint(folder: Path) -> str:
    """People often name the folder above the recording."""
    visible = (child for child in sorted(folder.iterdir()) if not child.name.startswith("."))
    inner = next((child for child in visible if child.is_dir() or child.suffix.lower() in VIDEO_SUFFIXES), None)
    return f"; name one recording in it, such as {inner}" if inner else ""
