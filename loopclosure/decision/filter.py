"""The sequential test: it adds up log-likelihood ratios along each revisit, and holds matches until they suffice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.decision.model import DecisionModel
from loopclosure.decision.revisit import BORNE_OUT, NEEDED, SURE, Revisit, continued
from loopclosure.decision.weighing import proof_by_tokens, weighed
from loopclosure.retrieval.ridges import REACH
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import TELLING_SCORE, TWIN_SHARE, is_elsewhere, is_far

_AT_THE_END = 2.5  # The support that bears a match out if no later view can speak against it.
_CLEARLY_BETTER = 1.3  # Times a score.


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

    @property
    def _onward(self) -> float:
        return BORNE_OUT * self.strictness

    def step(self, before: Sequence[Revisit], matches: Sequence[Match], step: float) -> Decision:
        """`step` is the camera's change of view since the keyframe before."""
        aged = [revisit.aged(step) for revisit in before]
        best = max((match.agreement.score for match in matches if not match.is_recent), default=0.0)
        matches = [weighed(self.model, match, best) for match in matches]
        options = [self._continued(aged, match, step) for match in matches if not match.is_recent]
        revisits, places = list[Revisit](), list[Match]()
        for option in sorted(options, key=self._rank):
            if all(is_elsewhere(option.last.proposal, other.last.proposal) for other in revisits):
                revisits.append(_on_best_view(option, options))
                places += option.last, revisits[-1].last
        revisits = [revisit.holding(self._with_twins(revisit, revisits)) for revisit in revisits]
        stated = {revisit.last.match_key: self._stated(revisit.last, revisit) for revisit in revisits}
        revisits += [revisit.missed(step) for revisit in aged if not any(map(revisit.reaches, places))]

        released: dict[int, Match] = {}
        for revisit in sorted(revisits, key=lambda each: -each.last.score):
            loops = revisit.borne_out(self._onward)
            released = {match.query_key: self._stated(match, revisit) for match in loops} | released
        kept = tuple(self._settled(revisit, released) for revisit in revisits if revisit.is_alive)
        alive = {*released, *(match.query_key for revisit in kept for match in revisit.waiting)}
        expired = {
            match.query_key: None for revisit in before for match in revisit.waiting if match.query_key not in alive
        }
        matches = [stated.get(match.match_key) or self._stated(match, None) for match in matches]
        return Decision(kept, matches, sorted(released.values(), key=lambda match: match.query_key), list(expired))

    def at_the_end(self, revisits: Sequence[Revisit]) -> list[Match]:
        """What confirmed revisits release when no more views will come."""
        ends = {
            match.query_key: self._stated(match, revisit)
            for revisit in sorted(revisits, key=lambda each: each.support)
            for match in revisit.borne_out(_AT_THE_END * self.strictness)
        }
        return [ends[key] for key in sorted(ends)]

    def _continued(self, revisits: Sequence[Revisit], match: Match, step: float) -> Revisit:
        best, proof = continued(revisits, match, step), NEEDED * proof_by_tokens(match)
        if (evidence := max(best.evidence, proof)) < self.needed:
            return best
        return best._replace(evidence=evidence, is_confirmed=True)

    def _rank(self, revisit: Revisit) -> tuple[float, float]:
        return -min(revisit.evidence, self.needed) - min(revisit.support, NEEDED), -revisit.last.score

    def _with_twins(self, revisit: Revisit, revisits: Sequence[Revisit]) -> Match:
        twins = [self._stated(each.last, each) for each in revisits if each is not revisit and _is_twin(each, revisit)]
        return revisit.last._replace(twins=tuple(twins)) if twins else revisit.last

    def _stated(self, match: Match, revisit: Revisit | None) -> Match:
        """A confirmed revisit has the evidence that it needs for as long as its support is full."""
        evidence = max(match.ratio, 0.0) if revisit is None else revisit.evidence
        if revisit is not None and revisit.is_confirmed:
            onward = max([total for key, total in revisit.tail if key >= match.query_key], default=0.0)
            evidence = max(evidence, self.needed * min(max(revisit.support / NEEDED, onward / self._onward), 1.0))
        return match._replace(evidence=evidence, probability=self.model.probability(match, evidence))

    def _settled(self, revisit: Revisit, released: dict[int, Match]) -> Revisit:
        """Less is kept than what is needed, so a revisit that has ended soon lapses."""
        if revisit.is_confirmed or revisit.support > NEEDED:
            evidence = min(revisit.evidence, self.needed - SURE) if revisit.is_confirmed else revisit.evidence
            revisit = revisit._replace(evidence=evidence, support=min(revisit.support, NEEDED))
        return revisit.without(released) if released else revisit


def _on_best_view(revisit: Revisit, options: Sequence[Revisit]) -> Revisit:
    """A path may lead to one view of a place while another is clearly better. So is its pose.

    If that view is out of the path's reach, the path was beside the true one, and so is what it holds.
    """
    own = revisit.last
    near = (each.last for each in options if not is_elsewhere(each.last.proposal, own.proposal))
    shown = (match for match in near if match.agreement.strength or (own.support <= SURE and revisit.reaches(match)))
    best = max(shown, key=lambda match: match.score, default=own)
    if not (best.score > _CLEARLY_BETTER * own.score and best.support > SURE):
        return revisit
    if not revisit.reaches(best):
        revisit = revisit.emptied()
    return revisit._replace(last=best)


def _is_twin(other: Revisit, own: Revisit) -> bool:
    """A far place that explains the same features about as well, and that the way here does not rule out."""
    theirs, ours = other.last.agreement, own.last.agreement
    if theirs.score < max(TWIN_SHARE * ours.score, TELLING_SCORE) or other.length < own.length - REACH:
        return False
    if not is_far(other.last.proposal, own.last.proposal):
        return False
    return bool(np.isin(theirs.pairs[:, 0], ours.pairs[:, 0]).mean() > TWIN_SHARE / 2)
