"""The one record of a pair of views, from candidate to loop."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loopclosure.results import Check, Reason
from loopclosure.retrieval.search import Proposal
from loopclosure.verification.comparison import Agreement


class Match(NamedTuple):
    """A query view and a stored one. Each stage fills in its own fields, and `decision.reasons` sets the `reason`.

    proposal, agreement: what retrieval and verification found.
    spread: the share of the two images that has features.
    rival: the best score of another place. rest: the tokens' correlation away from the inliers.
    is_recent: the camera has not left the stored view.
    ratio: the log-likelihood ratio that the pair is one place. evidence: the sum of those along its revisit.
    twins: other places that fit the same features about as well.
    """

    query_key: int
    proposal: Proposal
    agreement: Agreement
    spread: float
    travelling: float = 0.0
    rival: float = np.nan
    rest: float = np.nan
    is_recent: bool = False
    ratio: float = 0.0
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
