"""All that a calibration file says, and which of its cameras took a stream of images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopclosure.camera.rig import Rig
from loopclosure.errors import CalibrationError

_MOST_TIME_OFFSET = 1e9  # Seconds, so that stamps stay within 64 bits.
_NUMBERED = re.compile(r"(?:cam|image_0?)(\d)")
_ANY_CAMERAS = re.compile(r"image(_(raw|rect|color|mono))*|compressed")
_SECOND_CAMERA = ("right", "infra2", "fisheye2")


@dataclass(frozen=True)
class Calibration:
    """`topics` and `time_offsets` have an item for each camera, if the format has them.

    A time offset is the seconds to add to an image's stamp to get the time on the body's clock.
    `depth_scale` is the depth units per metre that the file states, and `notes` say what of it is not used.
    """

    rig: Rig
    topics: Sequence[str] = ()
    time_offsets: Sequence[float] = ()
    depth_scale: float | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if any(abs(offset) > _MOST_TIME_OFFSET for offset in self.time_offsets):
            raise CalibrationError(f"a time offset must be within {_MOST_TIME_OFFSET:g} seconds")

    def camera_of(self, stream: str) -> int | None:
        """The camera that a topic or a folder is named for; None if the name does not tell."""
        parts = _parts(stream)
        if any(self.topics):
            own = [_parts(topic) for topic in self.topics]
            # What all the cameras' topics share tells none from another.
            shared = set.intersection(*map(set, own)) | set(filter(_ANY_CAMERAS.fullmatch, parts))
            scores = [len((set(topic) - shared) & set(parts)) for topic in own]
            if max(scores) and scores.count(max(scores)) == 1:
                return scores.index(max(scores))
        for part in reversed(parts):
            if (numbered := _NUMBERED.fullmatch(part)) and int(numbered[1]) < len(self.rig):
                return int(numbered[1])
            if len(self.rig) > 1 and (part == "left" or part in _SECOND_CAMERA):
                return int(part != "left")
        return None

    def starting_with(self, first: int, second: int | None = None) -> Calibration:
        """That of one camera and its stereo partner: `second`, or else the next one, if there is one."""
        second = first + 1 if second in (None, first) else second
        chosen = [index for index in (first, second) if index is not None and index < len(self.rig)]
        return replace(
            self,
            rig=self.rig.select(*chosen),
            topics=self.topics and [self.topics[index] for index in chosen],
            time_offsets=self.time_offsets and [self.time_offsets[index] for index in chosen],
        )


def _parts(name: str) -> list[str]:
    return [part for part in name.lower().split("/") if part]
