"""The bar that a loop must clear, learnt from how well different places match in this environment.

A query is at one place at most, so its second-best place is a known look-alike. In a park such places
score next to nothing; in a corridor of equal doors they score as much as a true loop does by night.
"""

from typing import NamedTuple

FLOOR = 3.0  # What chance alone scores.
UNKNOWN = 6.0  # The level assumed until there is evidence.
_MEMORY = 24
_QUANTILE = 0.7
_MARGIN = 1.3
_PRIOR_WEIGHT = 4


class Lookalikes(NamedTuple):
    """The latest scores of second-best places."""

    scores: tuple[float, ...] = ()

    def including(self, score: float) -> "Lookalikes":
        return Lookalikes((*self.scores[1 - _MEMORY :], score))

    def level(self, prior: float = UNKNOWN) -> float:
        """A high quantile of the scores, with `prior` standing in while there are few."""
        ranked = sorted((*self.scores, *[prior] * min(_PRIOR_WEIGHT, _MEMORY // 2 - len(self.scores))))
        return ranked[int(_QUANTILE * len(ranked))]

    def bar(self, prior: float) -> float:
        return FLOOR + _MARGIN * self.level(prior)
