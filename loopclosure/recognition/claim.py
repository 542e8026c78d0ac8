"""What one keyframe says about one place, before any other keyframe is asked."""

import math
from typing import NamedTuple

from loopclosure.recognition.findings import Match
from loopclosure.verification.agreement import Agreement

_RIVAL_MARGIN = 1.2
_EQUALLY_GOOD = 0.6  # A rival with this share of the score makes a claim ambiguous.
_ALONE_IN_BARS = 8.0
_ALONE = (80.0, 110.0)  # Look-alikes reach about 60. In a small room, true overlaps would push the bar past that.


class Claim(NamedTuple):
    """A keyframe's best view of one place, the best score of any other place, and the environment's bar."""

    sighting: Match
    agreement: Agreement
    rival: float
    bar: float
    strictness: float

    @property
    def is_ambiguous(self) -> bool:
        return self.agreement.score > 2 * self.bar and self.rival > _EQUALLY_GOOD * self.agreement.score

    def bits(self, bar: float) -> float:
        """The evidence: how many times the score doubles a bar, or the rival if that is higher."""
        return math.log2(self.agreement.score / max(bar, _RIVAL_MARGIN * self.rival))

    @property
    def stands_alone(self) -> bool:
        """So strong and so whole that no other keyframe need agree."""
        needed = min(max(_ALONE_IN_BARS * self.bar, _ALONE[0] * self.strictness), _ALONE[1] * self.strictness)
        score = self.agreement.score
        return score >= needed and self.rival < score / 4 and not self.agreement.is_doubtful
