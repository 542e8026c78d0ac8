"""One path through the map that the camera may be following: its two sums, and the matches that it holds."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from loopclosure.retrieval.extents import Extent, apart
from loopclosure.retrieval.ridges import REACH
from loopclosure.verification.epipolar import SAMPLE
from loopclosure.verification.match import Match

# In nats.
NEEDED = 7.0  # The log-odds of a loop. The model is fitted so that no false run reaches them.
MISS = -1.0  # For a view without a match. One with a poor match counts three times that at most: it may be a passer-by.
SURE = 1.5  # The support from which a match is worth holding for its own sake.
BORNE_OUT = 3.0  # The support that a loop needs both up to it and from it on, since paths meet and part.
_FAINT = 0.3  # The least support of a loop without inliers.

_LONGEST_GAP = 10.0  # Views without a sure match, after which a revisit has ended.
_ON_THE_WAY = 2.0  # Views by which a doubtful match may lie off that way.
_LONGEST_HOLD = 100  # Keyframes.


class _Waypoint(NamedTuple):
    """A match, and the views that its revisit had come by then."""

    match: Match
    length: float


class Revisit(NamedTuple):
    """A path through the map that the camera may be following.

    `evidence` adds up its matches' ratios, and confirms it. `support` adds up their support, and says how far back it
    reaches. `counted` are the latest positions that added to them. Of the camera's views, `unmatched`
    have passed since the `last` match, `uncounted` since the last that added, and `length` since the revisit began.
    `doubtful` matches have come since the latest `sure` one, and are `held` too if they lie on the way to the next.
    The `tail` has the latest sure matches' query keys, each with the support of that match and of all since.
    """

    last: Match
    evidence: float
    support: float
    counted: tuple[Extent, ...]
    unmatched: float = 0.0
    uncounted: float = 0.0
    length: float = 0.0
    is_confirmed: bool = False
    held: tuple[Match, ...] = ()
    doubtful: tuple[_Waypoint, ...] = ()
    sure: _Waypoint | None = None
    tail: tuple[tuple[int, float], ...] = ()

    @property
    def waiting(self) -> tuple[Match, ...]:
        return (*self.held, *(each.match for each in self.doubtful))

    @property
    def is_alive(self) -> bool:
        has_lapsed = self.sure is not None and self.length - self.sure.length > _LONGEST_GAP
        return (self.evidence > 0 or self.support > 0) and not has_lapsed

    def aged(self, step: float) -> Revisit:
        return self._replace(
            unmatched=self.unmatched + step, uncounted=self.uncounted + step, length=self.length + step
        )

    def reaches(self, match: Match) -> bool:
        return apart(self.last.proposal.extent, match.proposal.extent) <= REACH * max(self.unmatched, 1)

    def extended(self, match: Match, step: float) -> Revisit:
        """A match counts for a revisit only as far as both the camera and the match have moved on."""
        position = match.proposal.extent
        weight = min(self.uncounted, 1.0, *[apart(position, earlier) for earlier in self.counted])
        sums = []
        for total, gain in (self.evidence, match.ratio), (self.support, match.support):
            added = gain * weight if gain > 0 else max(gain, 3 * MISS) * step
            if self.is_confirmed:  # A robot that has stopped is still where it was found, if its match says so clearly.
                added = max(added, min(gain - BORNE_OUT, SURE))
            sums.append(max(total + added, gain, 0.0))
        if weight and max(match.ratio, match.support) > 0:
            counted, uncounted = (*self.counted[-8:], position), 0.0
        else:
            counted, uncounted = self.counted, self.uncounted
        return Revisit(match, sums[0], sums[1], counted, 0.0, uncounted, *self[6:-1], self._tail_with(added))

    def missed(self, step: float) -> Revisit:
        evidence, lost = max(self.evidence + step * MISS, 0.0), 1.5 * step * MISS
        revisit = self._replace(evidence=evidence, support=self.support + lost, tail=self._tail_with(lost))
        if self.is_confirmed or evidence or self.unmatched < _ON_THE_WAY:
            return revisit
        # Nothing speaks for it, and its reach has grown so wide that another revisit could take it up by chance.
        return revisit.emptied()

    def _tail_with(self, support: float) -> tuple[tuple[int, float], ...]:
        return tuple([(key, total + support) for key, total in self.tail])

    def borne_out(self, needed: float) -> list[Match]:
        """What a confirmed revisit holds, up to the last match that has the `needed` support from itself on."""
        last = max([key for key, total in self.tail if total >= needed and self.is_confirmed], default=-1)
        return [match for match in self.held if match.query_key <= last]

    def without(self, query_keys: Container[int]) -> Revisit:
        return self._replace(
            held=tuple(match for match in self.held if match.query_key not in query_keys),
            doubtful=tuple(each for each in self.doubtful if each.match.query_key not in query_keys),
            tail=tuple(each for each in self.tail if each[0] not in query_keys),
        )

    def emptied(self) -> Revisit:
        """With its sums, but none of the matches that wait."""
        return self.without({match.query_key for match in self.waiting})

    def holding(self, match: Match) -> Revisit:
        """With `match` as its last one, held if it is sure and else kept in doubt."""
        now, sure = _Waypoint(match, self.length), self.sure
        if match.support > SURE and (self.support >= BORNE_OUT or match.ratio > -MISS) and _shows(match, 2):
            between = [each.match for each in self.doubtful if sure and _lies_between(sure, each, now)]
            held, tail = (*self.held, *between, match), (*self.tail, (match.query_key, match.support))
            return self._replace(
                last=match, held=held[-_LONGEST_HOLD:], doubtful=(), sure=now, tail=tail[-_LONGEST_HOLD:]
            )
        is_plausible = sure is not None and match.support > -SURE and _shows(match, 1)
        return self._replace(last=match, doubtful=(*self.doubtful, *[now] * is_plausible)[-_LONGEST_HOLD:])


def continued(revisits: Sequence[Revisit], match: Match, step: float) -> Revisit:
    """The best of the revisits that lead to a match, with what the others hold; or a new one."""
    extended = (revisit.extended(match, step) for revisit in revisits if revisit.reaches(match))
    reaching = [revisit for revisit in extended if revisit.is_alive]
    if len(reaching) < 2:
        return (
            reaching[0] if reaching else Revisit(match, max(match.ratio, 0.0), match.support, (match.proposal.extent,))
        )
    reaching.sort(key=lambda revisit: (revisit.evidence + revisit.support, revisit.length))
    held = {each.query_key: each for revisit in reaching for each in revisit.held}
    is_confirmed = any(revisit.is_confirmed for revisit in reaching)
    return reaching[-1]._replace(held=tuple(held[key] for key in sorted(held)), is_confirmed=is_confirmed)


def _shows(match: Match, samples: int) -> bool:
    """Whatever its neighbours say, a loop must show something: inliers for so many RANSAC samples, or tokens."""
    if match.agreement.strength >= samples * SAMPLE:
        return True
    return match.proposal.tokens.height > 1 and (match.agreement.strength > 0 or match.support > _FAINT)


def _lies_between(before: _Waypoint, own: _Waypoint, after: _Waypoint) -> bool:
    """At an even pace on one path."""
    first, position, last = (each.match.proposal.extent[0] for each in (before, own, after))
    views = after.length - before.length
    expected = first + (last - first) * (own.length - before.length) / views if views else first
    return abs(position - expected) <= _ON_THE_WAY and abs(last - first) <= REACH * max(views, 1)
