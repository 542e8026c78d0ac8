"""Video that comes a packet a message, in a bag or live.

A frame needs all packets since its key frame. They are kept, and decoded only when a frame is asked for, so frames
that are passed over cost nothing from one key frame to the next.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from loopclosure.errors import MissingExtraError, SourceError
from loopclosure.sources import annex_b
from loopclosure.sources.messages import EncodedPicture, encoding_of, stamp_of
from loopclosure.sources.pixels import is_jpeg
from loopclosure.sources.video_decoder import BEFORE_FIRST_KEY, MOST_REORDERED, CodedFrame, PacketDecoder

_MOST_UNDECODED = 512
_ANNEX_B_LABEL = re.compile(r"[hx]\.?26[45]|hevc|avc")
# A word of the label, and FFmpeg's decoder.
_DECODERS = {"vp9": "vp9", "vp8": "vp8", "vpx": "vp8", "av1": "libdav1d", "mpeg4": "mpeg4", "mpeg2": "mpeg2video"}
_LUMA_FIRST = re.compile(r"yuvj?4\d\dp|nv12")
_FULL_RANGE = 2


class VideoFrame(EncodedPicture):
    """Stands for the message of one packet. `outcome` is the decoded frame, or the reason why there is none."""

    def __init__(self, stream: VideoStream, message: Any) -> None:
        super().__init__(header=message.header, format=encoding_of(message) or "video", stream=stream, outcome=None)

    def decode(self, colour: bool) -> np.ndarray:
        frame = self.stream.decoded(self)
        if colour or not _LUMA_FIRST.fullmatch(frame.format.name):
            return frame.to_ndarray(format="bgr24")
        plane = frame.planes[0]
        luma = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: frame.height, : frame.width]
        if frame.color_range == _FULL_RANGE or "j" in frame.format.name:
            return luma.copy()
        return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219)


class VideoStream:
    """One topic. One thread pushes its messages, and any may decode the frames that come back.

    A stream that reorders its pictures needs later packets first, so frames are held back. If it `is_live`, that is
    done only once a key frame shows the need.
    """

    def __init__(self, is_live: bool = False) -> None:
        self._is_undecided, self._lookahead = is_live, 0 if is_live else MOST_REORDERED
        self._held: deque[VideoFrame | SourceError] = deque()
        self._newest_ns: int | None = None
        self._pictureless_ns: int | None = None
        self._codec: str | None = None
        self._parameters: dict[int, bytes] = {}
        self._has_ended = False
        self._undecoded: deque[CodedFrame] = deque()
        self._decoding = threading.Lock()
        self._decoder = PacketDecoder()

    def push(self, message: Any) -> list[Any]:
        """The messages that are now ready, with a `VideoFrame` for each packet.

        Any other picture passes as it is. A `SourceError` stands for a message that was lost.
        """
        if isinstance(message, SourceError):
            if self._codec is None:
                return [*self._release(0), message]
            self._queue(CodedFrame(b"", None))
            self._held.append(message)
        elif not self._is_packet(message):
            return [*self._release(0), message]
        else:
            self._held.append(frame := VideoFrame(self, message))
            self._examine(bytes(message.data), frame)
        return self._release(self._lookahead)

    def finish(self) -> list[Any]:
        self._has_ended = True
        return self._release(0)

    def _is_packet(self, message: Any) -> bool:
        label = encoding_of(message)
        is_labelled = _ANNEX_B_LABEL.search(label) or any(word in label for word in _DECODERS)
        if not is_labelled and (
            not hasattr(message, "format") or "depth" in label or isinstance(message, EncodedPicture)
        ):
            return False
        start = bytes(message.data[:4])
        return not is_jpeg(start) and start != b"\x89PNG" and bool(is_labelled or annex_b.is_annex_b(start))

    def _examine(self, data: bytes, frame: VideoFrame) -> None:
        labelled = next((name for word, name in _DECODERS.items() if word in frame.format), None)
        self._codec = self._codec or labelled or annex_b.codec_of(data)
        if self._codec is None:
            frame.outcome = SourceError(BEFORE_FIRST_KEY)
        elif self._codec not in annex_b.CODECS:
            self._queue(CodedFrame(data, weakref.ref(frame)))
        elif (contents := annex_b.contents_of(data, self._codec)).has_picture:
            # What had no picture was either a preamble to this one, or is damaged.
            if self._pictureless_ns not in (None, stamp_of(frame)) and not contents.is_key:
                self._queue(CodedFrame(b"", None))
            self._parameters, self._pictureless_ns = self._parameters | contents.parameters, None
            parameters = b"".join(self._parameters[kind] for kind in sorted(self._parameters))
            self._queue(CodedFrame(data, weakref.ref(frame), parameters, contents.is_key, contents.is_leading))
        else:
            self._parameters, self._pictureless_ns = self._parameters | contents.parameters, stamp_of(frame)
            frame.outcome = SourceError("its video packet holds no picture")

    def _queue(self, coded: CodedFrame) -> None:
        assert self._codec
        if self._is_undecided and coded.is_key:
            self._is_undecided = False
            with suppress(MissingExtraError):  # That is told if a frame is asked for.
                (probe := PacketDecoder()).feed(replace(coded, frame=None), self._codec)
                self._lookahead = MOST_REORDERED * probe.reorders
        self._undecoded.append(coded)
        if len(self._undecoded) > _MOST_UNDECODED:
            with self._decoding:
                self._pass_over_unwanted()
                while len(self._undecoded) > _MOST_UNDECODED:
                    self._decoder.feed(self._undecoded.popleft(), self._codec)

    def _release(self, kept: int) -> list[Any]:
        released = []
        while len(self._held) > kept:
            if isinstance(first := self._held.popleft(), VideoFrame):
                self._take_earliest_stamp(first)
            released.append(first)
        return released

    def _take_earliest_stamp(self, frame: VideoFrame) -> None:
        """Packets come in the order of decoding, and pictures in that of time. A stamp before the last is a reset."""
        floor_ns = stamp_of(frame) if self._newest_ns is None else min(self._newest_ns, stamp_of(frame))
        for later in self._held:
            if isinstance(later, VideoFrame):
                if (stamp_ns := stamp_of(later)) < floor_ns:
                    break
                if stamp_ns < stamp_of(frame):
                    frame.header, later.header = later.header, frame.header
        self._newest_ns = stamp_of(frame)

    def decoded(self, frame: VideoFrame) -> Any:
        """PyAV's frame."""
        if frame.outcome is None:
            with self._decoding:
                self._decode_up_to(frame)
        if isinstance(frame.outcome, SourceError):
            raise SourceError(str(frame.outcome))
        return frame.outcome

    def _decode_up_to(self, frame: VideoFrame) -> None:
        self._pass_over_unwanted()
        while frame.outcome is None and self._undecoded:
            self._decoder.feed(self._undecoded.popleft(), str(self._codec))
        if frame.outcome is None and self._has_ended:
            self._decoder.drain()
        if frame.outcome is None:
            raise SourceError(self._decoder.cause)

    def _pass_over_unwanted(self) -> None:
        """Jump to a key frame, if nobody can ask for a frame before it or reordered around it."""
        if self._decoder.is_awaited or not self._undecoded or self._undecoded[0].is_wanted:
            return
        queued = self._undecoded.copy()
        wanted = next((index for index, coded in enumerate(queued) if coded.is_wanted), len(queued))
        keys = [index for index in range(1, wanted - MOST_REORDERED) if queued[index].is_key]
        if keys:
            self._decoder.stop("it needs frames that were passed over")
            for _ in range(keys[-1]):
                self._undecoded.popleft()
