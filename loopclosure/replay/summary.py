"""What a replay did. `run.json` holds the same."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Summary:
    """`frames` were read and `skipped` could not be. `partial` says why the results do not cover the recording."""

    source: str
    vocabulary: str | None
    map: str | None
    localize: bool
    extractor: str | None = None
    matcher: str | None = None
    description: dict[str, str] = field(default_factory=dict)
    session: int = 0
    camera: dict[str, Any] | None = None
    mount: list[list[float]] | None = None
    frames: int = 0
    keyframes: int = 0
    loops: int = 0
    metric_loops: int = 0
    skipped: int = 0
    skipped_frames: list[tuple[int, str]] = field(default_factory=list)
    partial: str | None = None
    interrupted: bool = False
    uses_record_time: bool = False
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
