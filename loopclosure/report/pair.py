"""One pair of frames, explained as text and as a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.errors import OutputError
from loopclosure.features import Features
from loopclosure.files import replacing
from loopclosure.report.reasons import outcome_of
from loopclosure.results import Check, Reason

_WIDTH = 800
_FEATURE_COLOUR, _MATCH_COLOUR = (255, 160, 60), (120, 230, 50)


class PairSide(NamedTuple):
    """A map holds features, but no image."""

    features: Features
    image: np.ndarray | None


def stage_table(checks: Sequence[Check], reason: Reason | str) -> str:
    """A row for each stage that decides, and a line for those that only inform. `reason` is the pair's verdict."""
    deciding = [check for check in checks if check.threshold is not None]
    width = max((len(check.stage) for check in deciding), default=0) + 2
    lines = [f"{'stage':<{width}}{'value':>10}{'needs':>10}"] * bool(deciding)
    for check in deciding:
        lines.append(f"{check.stage:<{width}}{check.value:>10.4g}{check.threshold:>10.4g}  {outcome_of(check, reason)}")
    if others := ", ".join(f"{stage} {value:.4g}" for stage, value, threshold in checks if threshold is None):
        lines.append(f"Also measured: {others}.")
    return "\n".join(lines)


def draw_pair(query: PairSide, match: PairSide, pairs: np.ndarray, path: Path) -> None:
    """Both images with all their features, and a line for each (query, match) pair of indices."""
    if not cv2.haveImageWriter("picture" + path.suffix):
        raise OutputError(f"cannot tell a picture format from the name {path}; end it in .png or .jpg")
    sides = query, match
    scales = [_WIDTH / max(side.features.image_size) for side in sides]
    sizes = [
        np.ceil(np.multiply(side.features.image_size, scale)).astype(int)
        for side, scale in zip(sides, scales, strict=True)
    ]
    canvas = np.full((max(sizes[0][1], sizes[1][1]), sizes[0][0] + sizes[1][0], 3), 40, np.uint8)
    ends = []
    for side, scale, (width, height), left in zip(sides, scales, sizes, (0, sizes[0][0]), strict=True):
        if side.image is not None:
            resized = cv2.resize(side.image, (int(width), int(height)), interpolation=cv2.INTER_AREA)
            canvas[:height, left : left + width] = resized[..., None]
        ends.append(((side.features.points + 0.5) * scale + (left, 0)).astype(np.int32))
    for point in np.vstack(ends).tolist():
        cv2.circle(canvas, point, 1, _FEATURE_COLOUR, -1, cv2.LINE_AA)
    lines = np.stack([ends[0][pairs[:, 0]], ends[1][pairs[:, 1]]], axis=1)
    drawn = cv2.polylines(canvas.copy(), list(lines), False, _MATCH_COLOUR, 1, cv2.LINE_AA) if len(lines) else canvas
    canvas = cv2.addWeighted(canvas, 0.55, drawn, 0.45, 0)
    for point in lines.reshape(-1, 2).tolist():
        cv2.circle(canvas, point, 3, _MATCH_COLOUR, 1, cv2.LINE_AA)
    with replacing(path) as temporary:
        temporary.write_bytes(cv2.imencode(path.suffix, canvas)[1].tobytes())
