"""What recognition finds, in terms of view keys."""

from dataclasses import dataclass, field

from loopclosure.results import Reason
from loopclosure.verification.match import Match


@dataclass(frozen=True, eq=False)
class Recognition:
    """`sightings` are accepted now, and may be of views that were held; `expired` views are given up."""

    reason: Reason
    sightings: tuple[Match, ...] = ()
    comparisons: tuple[Match, ...] = ()
    expired: tuple[int, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
