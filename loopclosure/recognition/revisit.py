"""Holding loops back until the keyframes that follow bear them out.

A keyframe's evidence is log2(score / bar), in bits. A revisit adds up the evidence of keyframes whose
matches follow each other through the map, and releases the held ones once the sum is high enough.
"""

import math
from collections.abc import Callable
from itertools import dropwhile
from typing import NamedTuple

from loopclosure.recognition.claim import Claim
from loopclosure.recognition.findings import Match
from loopclosure.recognition.lookalikes import FLOOR
from loopclosure.results import Check, Reason

MAX_HELD = 30
_PATIENCE = 10  # Keyframes without evidence that a revisit outlives.
_LEAST_INLIERS = 15  # Unrelated views reach fewer by chance.

# Evidence, in bits.
_TO_CONFIRM, _PER_DOUBLED_BAR = 8.0, 2.0  # Where look-alikes are strong, their runs are long too.
_TO_CONTINUE = 1.5
_TO_OUTLIVE_A_MISS = _TO_CLEAR_A_TAINT = 2.0
_MOST, _MISS, _COPY = 4.0, -0.7, -1.5  # From one keyframe.
_HOLES = -1.0  # A confirmed revisit outlasts a crowd or a sunlit tree, but not a whole other aisle.
_PLAIN = 3.0  # A confirmed revisit takes this much without asking whether the view is new.
_DEBT = -2.0  # Misses take the sum no lower, but copies do.
_DISPROVED, _LEAST = -6.0, -10.0
_DOUBTFUL_SHARE, _MOST_FROM_DOUBTFUL = 0.4, 3.0

# Scores.
_WORTH_KEEPING = 2 * FLOOR  # For a match that no confirmed revisit has vouched for.
_NEARLY_BEST = 0.8
_TRACKED_BAR = 0.6  # A confirmed revisit tests one place, not the luckiest of the whole map.
_BRACKETED = 0.6  # Of that: a match this weak proves nothing, but stands if good ones follow.
# A revisit that has parted from the old path still sees its horizon. That is no evidence for going on.
_FADED, _FADING, _FAINT = 0.08, 0.93, 12.0


class Revisit(NamedTuple):
    """`match_key` is the latest match, found `misses` keyframes ago. `evidence` counts since the last release.

    `counted_key` is the last keyframe that added evidence, `valley_key` a view that shows that the camera has
    left the match, and `idle` the keyframes since it gained evidence. `peak` is the best score of late.
    `tainted` says that it has looked like a copy.
    """

    match_key: int
    counted_key: int | None = None
    valley_key: int = -1
    misses: int = 0
    idle: int = 0
    evidence: float = 0.0
    peak: float = 0.0
    confirmed: bool = False
    tainted: bool = False
    held: tuple[Match, ...] = ()

    @property
    def is_over(self) -> bool:
        """A tainted revisit lives on in debt while it matches, or its next clean frames would start afresh."""
        if self.tainted:
            return self.misses > _PATIENCE // 2
        if self.confirmed:
            return self.idle > _PATIENCE
        return self.idle > _PATIENCE or self.evidence < (_TO_OUTLIVE_A_MISS if self.misses else 0)

    def missed(self) -> "Revisit":
        return self._replace(misses=self.misses + 1, idle=self.idle + 1, evidence=self._after(_MISS))

    def _after(self, bits: float) -> float:
        return max(self.evidence + bits, min(self.evidence, _DEBT))

    def _gain(self, claim: Claim, bits: float) -> float:
        if claim.agreement.is_copy:
            return _HOLES * claim.agreement.has_clear_holes if self.confirmed else _COPY
        gain = min(max(bits, _MISS), _MOST)
        if gain <= 0 or self.confirmed:
            return gain
        if claim.agreement.is_doubtful:
            return _DOUBTFUL_SHARE * gain if self.evidence < _MOST_FROM_DOUBTFUL else 0.0
        # A camera on an old path moves on through the map. One that matches the same view again may just face its like.
        is_stuck = self.counted_key is not None and claim.sighting.match_key == self.match_key
        return _DOUBTFUL_SHARE * gain if is_stuck else gain

    def extended(self, claim: Claim, novelty: Callable[[int | None], float]) -> "Outcome":
        """`novelty` says, from 0 to 1, how far the view has moved on from a keyframe's.

        It keeps a fast camera or a parked robot from counting one look many times.
        """
        agreement, sighting = claim.agreement, claim.sighting
        bar = _TRACKED_BAR * claim.bar if self.confirmed else claim.bar
        # Between places that fit about equally well, an unbroken revisit knows which one it is.
        is_known = self.confirmed and not self.misses and agreement.score >= _NEARLY_BEST * claim.rival
        is_best, ambiguous = is_known or agreement.score >= claim.rival, claim.is_ambiguous and not is_known
        holds = is_best and not ambiguous and agreement.score >= (_BRACKETED * bar if self.confirmed else bar)
        holds = holds and len(agreement.pairs) >= _LEAST_INLIERS
        alone = holds and claim.stands_alone and (not self.tainted or agreement.is_whole)
        gain = self._gain(claim, claim.bits(max(bar, min(_FADED * self.peak, _FAINT))))
        weight = 1.0 if alone or gain <= 0 or (self.confirmed and gain >= _PLAIN) else novelty(self.counted_key)
        evidence = max(self.evidence + gain, _LEAST) if agreement.is_copy else self._after(gain * weight)
        confirmed = self.confirmed and evidence > _DISPROVED
        held = (*self.held, sighting)[-MAX_HELD:] if holds else self.held
        if evidence < 0 and not confirmed and not alone:
            holds, held = False, ()
        revisit = self._replace(
            match_key=sighting.match_key,
            counted_key=sighting.query_key if weight else self.counted_key,
            misses=0,
            idle=0 if gain > 0 else self.idle + 1,
            peak=max(agreement.score, _FADING * self.peak),
            evidence=evidence,
            confirmed=confirmed,
            tainted=not confirmed and (agreement.is_copy or (self.tainted and evidence < _TO_CLEAR_A_TAINT)),
            held=held,
        )
        needed = _TO_CONTINUE if confirmed else _TO_CONFIRM + _PER_DOUBLED_BAR * math.log2(claim.bar / FLOOR)
        checks = Check("score", agreement.score, bar), Check("evidence", evidence, None if alone else needed)
        if alone or evidence >= needed:
            # The faintest matches before a revisit are of the horizon, seen from afar.
            held = held if confirmed else tuple(dropwhile(lambda each: each.score < _WORTH_KEEPING, held))
            revisit = revisit._replace(evidence=0.0, confirmed=True, tainted=False, held=())
            return Outcome(revisit, held, Reason.ACCEPTED if sighting in held else Reason.WEAK, checks)
        reason = Reason.HELD if holds and not revisit.is_over else agreement.fault or Reason.WEAK
        return Outcome(revisit, (), Reason.AMBIGUOUS if ambiguous else reason, checks)

    def absorbing(self, other: "Revisit") -> "Revisit":
        """Two revisits have arrived at one place."""
        worthy = [each for each in other.held if each.score >= _WORTH_KEEPING and not other.tainted]
        held = {each.query_key: each for each in (*worthy, *self.held)}
        return self._replace(held=tuple(sorted(held.values(), key=lambda each: each.query_key or 0)))

    def without(self, query_keys: set[int | None]) -> "Revisit":
        """Another revisit has released these keyframes."""
        return self._replace(held=tuple(each for each in self.held if each.query_key not in query_keys))

    def at_the_end(self) -> tuple[Match, ...]:
        """What may be released when no more keyframes will come."""
        return self.held if self.confirmed and self.evidence > 0 else ()


class Outcome(NamedTuple):
    revisit: Revisit
    released: tuple[Match, ...]
    reason: Reason
    checks: tuple[Check, ...]
