"""How well two views agree, and whether that is the whole place or a copy of a part of it.

Matches go missing for two honest reasons: the light has changed, which makes the remaining ones hazy too,
or the viewpoint has, which shows as parallax and costs the near things at the edges. Crisp matches that lie
in one plane and leave the rest unmatched are a poster. Crisp matches all round unmatched holes are the racks
of another aisle.
"""

from typing import NamedTuple

import numpy as np

from loopclosure.results import Check, Reason
from loopclosure.verification.epipolar import SAMPLE

WHOLE_LAYOUT = 0.78  # Whatever is missing then may be a passer-by.
_FLAT, _FLATTISH = 0.88, 0.75
MOST_CAUTION = 0.06  # Features that leave most of the image out cannot show what differs there.
_TELLING_SCORE = 9.0  # Below it, too few inliers remain to call a copy.
_SOLIDITY_NOISE, _LAYOUT_NOISE = 0.05, 0.12


class Agreement(NamedTuple):
    """`pairs` are the inliers among `matches`. `in_scene` marks the stored view's features that are no fixture.

    `is_still` says that the camera has not moved at all. `caution` raises what is expected of crowded features,
    and an inlier's `worth` is under 1 where they are crowded or more than usual.
    """

    matches: int
    pairs: np.ndarray
    in_scene: np.ndarray | None = None
    is_still: bool = False
    layout: float = 0.0
    haze: int = 0
    solidity: float = 1.0
    flatness: float = 0.0
    caution: float = 0.0
    worth: float = 1.0

    @property
    def score(self) -> float:
        return len(self.pairs) * self.worth * self.layout**2

    @property
    def is_whole(self) -> bool:
        return self.layout >= WHOLE_LAYOUT + self.caution

    @property
    def is_flat(self) -> bool:
        return self.flatness >= _FLAT

    @property
    def has_many_fixtures(self) -> bool:
        return self.in_scene is not None and self.in_scene.mean() < 0.75

    @property
    def expected_layout(self) -> float:
        """What most true loops reach at this haze; `docs/accuracy.md` says how both lines were fitted."""
        return min(max(1.19 - 0.0174 * self.haze, 0), 0.75) + self.caution

    @property
    def expected_solidity(self) -> float:
        return min(max(0.8 + 0.001 * min(len(self.pairs), 180) - 0.0116 * self.haze, 0), 0.66) + self.caution

    @property
    def has_clear_holes(self) -> bool:
        return self.solidity < self.expected_solidity - _SOLIDITY_NOISE

    @property
    def is_copy(self) -> bool:
        is_poster = self.is_flat and self.layout < self.expected_layout
        return (self.solidity < self.expected_solidity or is_poster) and self.score > _TELLING_SCORE

    @property
    def is_doubtful(self) -> bool:
        """Near enough to a copy to prove little."""
        is_patch = self.layout < self.expected_layout - (0 if self.flatness >= _FLATTISH else _LAYOUT_NOISE)
        return is_patch or self.solidity < self.expected_solidity + _SOLIDITY_NOISE

    @property
    def fault(self) -> Reason | None:
        """The first stage that failed."""
        if self.matches < SAMPLE:
            return Reason.FEW_MATCHES
        if len(self.pairs) < SAMPLE:
            return Reason.FEW_INLIERS
        return Reason.LAYOUT if self.is_copy else None

    @property
    def checks(self) -> tuple[Check, ...]:
        counts = Check("matches", self.matches, SAMPLE), Check("inliers", len(self.pairs), SAMPLE)
        if not self.score:
            return counts
        layout = Check("layout", self.layout, self.expected_layout if self.is_flat else None)
        if self.is_whole:
            return (*counts, layout)
        solidity = Check("solidity", self.solidity, self.expected_solidity)
        return (*counts, layout, Check("flatness", self.flatness, None), solidity)
