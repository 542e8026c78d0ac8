"""Frames from picture files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.attachments import NONE
from loopclosure.sources.frame import Packet
from loopclosure.sources.images import read_pixels, unread_pictures
from loopclosure.sources.layouts import Layout, Pictures
from loopclosure.sources.source import Source
from loopclosure.sources.times import stamps_in_names


class FolderSource(Source):
    """What the user names replaces what the layout holds."""

    _is_upright = True

    def __init__(self, path: Path, options: SourceConfig, colour: bool, layout: Layout) -> None:
        super().__init__(path, options, colour)
        self._layout = layout

    def open(self) -> None:
        if self.options.topic:
            raise SourceError(f"--topic is for bags, but {self.path} is not one")
        self.count = len(self._layout.images[0])
        self._measure(self._packets())
        self.description["kind"] = self._layout.name
        self.description["images"] = f"{self.count} of {self.size[0]}x{self.size[1]}"
        self._note_what_is_left_out()
        self._find_times()
        # EuRoC's and KITTI's images are in a folder called "data", inside the one that names the camera.
        folder = self._layout.images[0][0].absolute().parent
        self._calibrate_from_file(folder.parent.name if folder.name == "data" else folder.name)
        if self.options.camera is None and self._layout.calibration:
            origin, calibrate = self._layout.calibration
            self._adopt(calibrate(self.options.rectified, self.size), origin)
        self._attach_companions()
        self._finish_opening()

    def _note_what_is_left_out(self) -> None:
        if others := self._layout.left_out:
            self.warn(f"{len(others)} pictures such as {others[0].name} are no camera images, and are left out")
        if self.path.is_dir() and (advice := unread_pictures(self._layout.images[0][0].parent)):
            self.warn(advice)

    def _find_times(self) -> None:
        files, indexed = self._layout.images
        self._attached.names = [file.name for file in files]
        if self.options.times:
            self._attached.attach_times(Path(self.options.times), self.count)
        elif self._layout.times and not indexed:
            self._attached.attach_times(self._layout.times, self.count)
        elif stamps := indexed or stamps_in_names(self._attached.names):
            self._attached.stamps = stamps
            self.use("times", str(self._layout.times or "the file names"))

    def _attach_companions(self) -> None:
        layout, options = self._layout, self.options
        depth = Pictures(Path(options.depth)) if options.depth else layout.depth
        if depth and self._wants("depth", depth):
            self._attached.attach_depth(depth.folder, self.count, self._depth_scale(layout.depth_scale), depth.listed())
        right = Pictures(Path(options.right)) if options.right else layout.right
        if right and self._wants("right", right):
            self._attached.attach_right(right.folder, self.count, self._is_upright, right.listed())
        if (odometry := options.odometry or layout.odometry) and odometry != NONE:
            self._attached.attach_odometry(Path(odometry), self.count)

    def _packets(self) -> Iterator[Packet]:
        for position, file in enumerate(self._layout.images[0]):
            yield Packet(position, None, file.name, partial(read_pixels, file, self.colour, self._is_upright))
