"""The sequential test: it adds up log-likelihood ratios along each revisit, and holds matches until they suffice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.decision.ceiling import ceiling
from loopclosure.decision.model import DecisionModel, measurements_of
from loopclosure.retrieval.crests import REACH
from loopclosure.retrieval.extents import Extent, apart
from loopclosure.retrieval.timeline import GAP, LEAST_REACH
from loopclosure.verification.epipolar import SAMPLE
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import TELLING_SCORE, TWIN_SHARE, is_elsewhere

# In nats.
NEEDED = 7.0  # The log-odds of a loop. The model is fitted so that no false run reaches them.
MISS = -1.0  # For a view without a match. One with a poor match counts three times that at most: it may be a passer-by.
_TO_GO_ON = 1.0  # What a confirmed revisit must gain anew for each release, since it may have parted from the old path.

_LONGEST_HOLD = 100  # Keyframes.


class Revisit(NamedTuple):
    """A path through the map that the camera may be following.

    `counted` are the latest positions that gave evidence. Of the camera's views, `unmatched` have passed since the
    `last` match, `uncounted` since the last evidence, and `length` since the revisit began. `doubtful` matches
    have come since the latest `sure` one, and are `held` too if the next sure one shows that they lie on the way.
    """

    last: Match
    evidence: float
    counted: tuple[Extent, ...]
    unmatched: float = 0.0
    uncounted: float = 0.0
    length: float = 0.0
    held: tuple[Match, ...] = ()
    is_confirmed: bool = False
    doubtful: tuple[Match, ...] = ()
    sure: Match | None = None

    @property
    def waiting(self) -> tuple[Match, ...]:
        return self.held + self.doubtful

    @property
    def is_alive(self) -> bool:
        """A ridge takes some views to prove itself, and its first matches must wait for that."""
        return self.evidence > 0 or self.last.proposal.ridge > self.unmatched * -MISS

    def aged(self, step: float) -> Revisit:
        views = {name: getattr(self, name) + step for name in ("unmatched", "uncounted", "length")}
        return self._replace(**views)

    def reaches(self, match: Match) -> bool:
        return apart(self.last.proposal.extent, match.proposal.extent) <= REACH * max(self.unmatched, 1)

    def extended(self, match: Match, step: float) -> Revisit:
        """A match counts for a revisit only as far as both the camera and the match have moved on."""
        gain, position = max(match.ratio, 3 * MISS), match.proposal.extent
        weight = min(self.uncounted, 1.0, *(apart(position, earlier) for earlier in self.counted))
        evidence = self.evidence + gain * (weight if gain > 0 else step)
        if self.is_confirmed:  # A robot that has stopped is still where it was found, if its match says so clearly.
            evidence = max(evidence, self.evidence + min(gain - 2 * _TO_GO_ON, _TO_GO_ON))
        if gain <= 0 or not weight:
            return self._replace(last=match, evidence=max(evidence, gain), unmatched=0.0)
        counted = (*self.counted[-8:], position)
        return self._replace(last=match, evidence=max(evidence, gain), counted=counted, unmatched=0.0, uncounted=0.0)


class Decision(NamedTuple):
    """`matches` are this view's, weighed. `released` and `expired` may be of views that were held."""

    revisits: tuple[Revisit, ...]
    matches: list[Match]
    released: list[Match]
    expired: list[int]


class LoopFilter(NamedTuple):
    """It has no state of its own. With no revisits before it, `step` decides from one frame."""

    model: DecisionModel
    strictness: float

    @property
    def needed(self) -> float:
        return NEEDED * self.strictness

    def step(self, before: Sequence[Revisit], matches: Sequence[Match], step: float) -> Decision:
        """`step` is the camera's change of view since the keyframe before."""
        aged = [revisit.aged(step) for revisit in before]
        matches = [
            match._replace(ratio=min(self.model.ratio(measurements_of(match)), ceiling(match))) for match in matches
        ]
        options = [_continued(aged, match, step) for match in matches if not match.is_recent]
        revisits: list[Revisit] = []
        for option in sorted(options, key=lambda each: (-min(each.evidence, self.needed), -each.last.score)):
            if all(is_elsewhere(option.last.proposal, other.last.proposal) for other in revisits):
                revisits.append(option)
        places = [revisit.last for revisit in revisits]
        revisits = [self._holding(revisit, revisits) for revisit in revisits]
        weighed = {revisit.last.match_key: revisit.last for revisit in revisits}
        missed = (revisit for revisit in aged if not any(map(revisit.reaches, places)))
        revisits += [each._replace(evidence=each.evidence + step * MISS) for each in missed]

        released: dict[int, Match] = {}
        for revisit in sorted(revisits, key=lambda each: -each.last.score):
            if revisit.evidence >= self.needed:
                released = {match.query_key: self._stated(match, revisit) for match in revisit.held} | released
        kept = tuple(self._settled(revisit, released) for revisit in revisits if revisit.is_alive)
        alive = {*released, *(match.query_key for revisit in kept for match in revisit.waiting)}
        expired = {
            match.query_key: None for revisit in before for match in revisit.waiting if match.query_key not in alive
        }
        matches = [weighed.get(match.match_key) or self._stated(match, None) for match in matches]
        return Decision(kept, matches, sorted(released.values(), key=lambda match: match.query_key), list(expired))

    def at_the_end(self, revisits: Sequence[Revisit]) -> list[Match]:
        """What a confirmed revisit may release when no more views will come: matches that speak for themselves."""
        confirmed = sorted((each for each in revisits if each.is_confirmed), key=lambda each: each.evidence)
        ends = {match.query_key: match for each in confirmed for match in each.held if match.ratio > _TO_GO_ON}
        return [ends[key] for key in sorted(ends)]

    def _holding(self, revisit: Revisit, revisits: Sequence[Revisit]) -> Revisit:
        twins = tuple(
            self._stated(other.last, other) for other in revisits if other is not revisit and _is_twin(other, revisit)
        )
        match = self._stated(revisit.last, revisit)._replace(twins=twins)
        if _speaks_for_itself(match):
            between = [each for each in revisit.doubtful if revisit.sure and _lies_between(revisit.sure, each, match)]
            held = (*revisit.held, *between, match)[-_LONGEST_HOLD:]
            return revisit._replace(last=match, held=held, doubtful=(), sure=match)
        is_plausible = revisit.sure is not None and match.ratio > 1.5 * MISS and match.proposal.tokens.height > 0
        return revisit._replace(last=match, doubtful=(*revisit.doubtful, *[match] * is_plausible)[-GAP:])

    def _stated(self, match: Match, revisit: Revisit | None) -> Match:
        evidence = match.ratio if revisit is None else revisit.evidence
        return match._replace(evidence=evidence, probability=self.model.probability(match.ratio, evidence))

    def _settled(self, revisit: Revisit, released: dict[int, Match]) -> Revisit:
        """Evidence beyond what is needed is not kept, so a revisit that has ended soon lapses."""
        return revisit._replace(
            evidence=self.needed - _TO_GO_ON if revisit.evidence >= self.needed else revisit.evidence,
            held=tuple(match for match in revisit.held if match.query_key not in released),
            doubtful=tuple(match for match in revisit.doubtful if match.query_key not in released),
            is_confirmed=revisit.is_confirmed or revisit.evidence >= self.needed,
        )


def _continued(revisits: Sequence[Revisit], match: Match, step: float) -> Revisit:
    """The best of the revisits that lead to a match, or a new one."""
    reaching = (revisit.extended(match, step) for revisit in revisits if revisit.reaches(match))
    fresh = Revisit(match, match.ratio, (match.proposal.extent,))
    return max(reaching, key=lambda revisit: (revisit.evidence, revisit.length), default=fresh)


def _speaks_for_itself(match: Match) -> bool:
    """Whatever its neighbours say, a loop must show something: inliers, or tokens a deviation above chance."""
    return match.ratio > 0 and (match.agreement.strength > 2 * SAMPLE or match.proposal.tokens.height > 1)


def _lies_between(before: Match, match: Match, after: Match) -> bool:
    """To within half a view, on a short stretch of one path."""
    first, own, last = (each.proposal.extent[0] for each in (before, match, after))
    return abs(own - first) + abs(last - own) - 1 <= abs(last - first) <= LEAST_REACH


def _is_twin(other: Revisit, own: Revisit) -> bool:
    """Another place that explains the same features about as well, and that the way here does not rule out."""
    theirs, ours = other.last.agreement, own.last.agreement
    if theirs.score < max(TWIN_SHARE * ours.score, TELLING_SCORE) or other.length < own.length - REACH:
        return False
    return bool(np.isin(theirs.pairs[:, 0], ours.pairs[:, 0]).mean() > TWIN_SHARE / 2)
