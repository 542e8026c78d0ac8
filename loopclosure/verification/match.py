"""The one record of a pair of views, from candidate to loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.results import Check, Reason
from loopclosure.retrieval.search import Proposal
from loopclosure.verification.comparison import Agreement


class Match(NamedTuple):
    """A query view and a stored one. Each stage fills in its own fields, and `decision.reasons` sets the `reason`.

    proposal, agreement: what retrieval and verification found.
    spread: the share of the two images that has features.
    rival: the best score of a place far from this one. usual_rival: what such rivals have lately scored.
    area: the share of the query that lies round the inliers. rest: the tokens' correlation away from them.
    is_recent: the camera has not left the stored view.
    measurements: what the decision model has read of all that.
    ratio: the log-likelihood ratio that the pair is one place. evidence: the sum of those along its revisit.
    support: the like, given that a revisit leads to it.
    twins: other places that fit the same features about as well.
    """

    query_key: int
    proposal: Proposal
    agreement: Agreement
    spread: float
    travelling: float = 0.0
    rival: float = np.nan
    usual_rival: float = np.nan
    area: float = np.nan
    rest: float = np.nan
    is_recent: bool = False
    measurements: Sequence[float] = ()
    ratio: float = 0.0
    support: float = 0.0
    evidence: float = 0.0
    probability: float = 0.0
    twins: tuple[Match, ...] = ()
    confirmed_by: str = "features"
    reason: Reason = Reason.WEAK
    checks: tuple[Check, ...] = ()

    @property
    def match_key(self) -> int:
        return self.proposal.key

    @property
    def pairs(self) -> np.ndarray:
        """The inliers' (query, match) feature indices."""
        return self.agreement.pairs

    @property
    def score(self) -> float:
        """The inliers times their squared layout, plus the height of the tokens' ridge."""
        return self.agreement.score + (height if (height := self.proposal.tokens.height) > 0 else 0.0)
