"""Holding loops back until the keyframes that follow bear them out.

A keyframe's evidence is log2(score / bar), in bits. A revisit adds up the evidence of keyframes whose
matches follow each other through the map, and releases the held ones once the sum is high enough.
"""

from typing import NamedTuple

from loopclosure.detector.recognition.findings import Comparison

ALONE = 4.0  # Bits with which one keyframe needs no other.
TO_CONFIRM = 7.0
TO_CONTINUE = 1.5
_MOST_PER_KEYFRAME = 3.0
MISS = -0.7
_DOUBT = -4.0  # Where a confirmed revisit ends.
MAX_HELD = 30


class Revisit(NamedTuple):
    """`match_key` is the latest match, found `misses` keyframes ago. `evidence` counts since the last release.

    `counted_key` is the last keyframe that added evidence, and `valley_key` a view that shows that the
    camera has left the match.
    """

    match_key: int
    counted_key: int | None = None
    valley_key: int = -1
    misses: int = 0
    evidence: float = 0.0
    confirmed: bool = False
    held: tuple[Comparison, ...] = ()

    @property
    def needed(self) -> float:
        return TO_CONTINUE if self.confirmed else TO_CONFIRM

    @property
    def is_over(self) -> bool:
        return self.evidence < (_DOUBT if self.confirmed else 0)

    def missed(self, bits: float = MISS) -> "Revisit":
        return self._replace(misses=self.misses + 1, evidence=self.evidence + bits)

    def extended(self, sighting: Comparison, bits: float, novelty: float, holds: bool) -> "Revisit":
        """`novelty`, from 0 to 1, keeps a slow or parked camera from counting one view many times."""
        gained = min(max(bits, MISS), _MOST_PER_KEYFRAME)
        evidence = self.evidence + gained * novelty
        return self._replace(
            match_key=sighting.match_key,
            counted_key=sighting.query_key if novelty else self.counted_key,
            misses=0,
            evidence=max(evidence, self.needed) if bits >= ALONE else evidence,
            held=(*self.held[1 - MAX_HELD :], sighting) if holds else self.held,
        )

    def released(self) -> tuple["Revisit", tuple[Comparison, ...]]:
        if self.evidence < self.needed:
            return self, ()
        return self._replace(evidence=0.0, confirmed=True, held=()), self.held
