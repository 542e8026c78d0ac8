"""Decoding video packets with PyAV, so that each picture goes to the right message and damage is not hidden."""

from __future__ import annotations

import weakref
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Any

from loopclosure.errors import SourceError, import_extra
from loopclosure.sources.pixels import MAX_PIXELS, check_image_size

MOST_REORDERED = 16  # Packets by which H.264 and H.265 may hold a picture back.
# Without "explode", FFmpeg paints over damage.
_OPTIONS = {"err_detect": "crccheck+bitstream+buffer+explode", "max_pixels": str(MAX_PIXELS)}
BEFORE_FIRST_KEY = "it comes before the video's first key frame"


@dataclass
class CodedFrame:
    """A packet. `frame` is dead once nobody can ask for its picture, and `parameters` are those in force."""

    data: bytes
    frame: weakref.ref[Any] | None
    parameters: bytes = b""
    is_key: bool = False
    is_leading: bool = False
    number: int = 0

    @property
    def is_wanted(self) -> bool:
        return self.frame is not None and self.frame() is not None

    def settle(self, outcome: Any) -> None:
        if self.frame is not None and (frame := self.frame()) is not None:
            frame.outcome = outcome


class PacketDecoder:
    """Gives each packet's frame its picture. After damage it starts afresh, so nothing comes until a key frame."""

    def __init__(self) -> None:
        self._context: Any = None
        self._waiting: deque[CodedFrame] = deque()
        self._is_fresh = self._follows_first_key = True
        self._numbers, self._parameters = count(), b""
        self.cause = BEFORE_FIRST_KEY

    @property
    def reorders(self) -> bool:
        return bool(self._context and self._context.has_b_frames)

    @property
    def is_awaited(self) -> bool:
        return any(coded.is_wanted for coded in self._waiting)

    def feed(self, coded: CodedFrame, codec: str) -> None:
        av = import_extra("av", "video")
        coded.number = next(self._numbers)
        self._waiting.append(coded)
        if not coded.data:
            self.stop("it follows a lost or damaged video packet, and no key frame has come since")
        elif self._context is None and codec == "hevc" and not coded.is_key:
            self.stop(self.cause)  # FFmpeg before 7.1 would make up grey pictures.
        elif coded.is_leading and self._follows_first_key:
            self._waiting.popleft().settle(SourceError(self.cause))
        else:
            self._follows_first_key = self._context is None
            if self._context is None:
                self._context = av.CodecContext.create(codec, "r")
                self._context.thread_count, self._context.options = 1, dict(_OPTIONS)
                self._parameters = b""
            packet = av.Packet(coded.data if coded.parameters == self._parameters else coded.parameters + coded.data)
            packet.pts, self._parameters = coded.number, coded.parameters
            try:
                self._place(self._context.decode(packet))
            except av.FFmpegError:
                self._fail(coded)
        while len(self._waiting) > 2 * MOST_REORDERED:
            self._waiting.popleft().settle(SourceError(self.cause))

    def drain(self) -> None:
        try:
            self._place(self._context.decode(None) if self._context else [])
        except import_extra("av", "video").FFmpegError:
            self.cause = "the video's last packets are damaged"
        self.stop(self.cause)

    def stop(self, cause: str) -> None:
        self._context, self._is_fresh, self.cause = None, True, cause
        while self._waiting:
            self._waiting.popleft().settle(SourceError(cause))

    def _fail(self, coded: CodedFrame) -> None:
        cause = self.cause
        if coded.is_key or not self._is_fresh:
            cause = "a video packet is damaged, and no key frame has come since"
        try:
            check_image_size(max(self._context.width, 1), max(self._context.height, 1))
        except SourceError as error:
            cause = str(error)
        self.stop(cause)

    def _place(self, pictures: list[Any]) -> None:
        """Pictures go to the frames in turn. One that is not reordered shows which frames before it got none."""
        for picture in pictures:
            if picture.key_frame or not self.reorders:
                while self._waiting and self._waiting[0].number < picture.pts:
                    self._waiting.popleft().settle(SourceError(self.cause))
            if self._waiting:
                self._waiting.popleft().settle(SourceError(self.cause) if picture.is_corrupt else picture)
            self._is_fresh = False
