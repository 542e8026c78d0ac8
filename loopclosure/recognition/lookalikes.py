"""The bar that a loop must clear, learnt from how well different places match in this environment.

A query is at one place at most, so its best match elsewhere is a known look-alike. In a park those score
next to nothing; in a corridor of equal doors they score more than a true loop does by night.
"""

from collections.abc import Iterable
from typing import NamedTuple

FLOOR = 4.0  # What chance alone scores.
UNKNOWN = 6.0  # The level assumed until there is evidence.
_CEILING = 14.0  # A higher score may be a true overlap that was never joined. Rivals of that kind count one by one.
_MEMORY = 24
_QUANTILE = 0.7
_MARGIN = 1.3
_PRIOR_WEIGHT = 4


class Lookalikes(NamedTuple):
    """The latest scores of look-alikes."""

    scores: tuple[float, ...] = ()

    def including(self, scores: Iterable[float]) -> "Lookalikes":
        return Lookalikes((*self.scores, *(min(score, _CEILING) for score in scores))[-_MEMORY:])

    def level(self, prior: float = UNKNOWN) -> float:
        """A high quantile of the scores, with `prior` standing in while there are few."""
        ranked = sorted((*self.scores, *[prior] * min(_PRIOR_WEIGHT, _MEMORY // 2 - len(self.scores))))
        return ranked[int(_QUANTILE * len(ranked))]

    def bar(self, prior: float = UNKNOWN) -> float:
        return FLOOR + _MARGIN * self.level(prior)
