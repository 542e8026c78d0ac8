"""The one place where a match gets its reason, and the checks that explain it."""

import math
from collections.abc import Collection, Sequence

from loopclosure.decision.model import MEASUREMENTS
from loopclosure.results import Check, Reason
from loopclosure.verification.epipolar import SAMPLE
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import TELLING_SCORE

_NAMES = [each.name for each in MEASUREMENTS]
_ORDER = (Reason.ACCEPTED, Reason.HELD)


def explained(
    match: Match, needed: float, verdict: tuple[Reason, tuple[Check, ...]] | None, is_held: bool, step: float = 1.0
) -> Match:
    """`verdict` is what became of a match that the sequential test released."""
    agreement = match.agreement
    least = SAMPLE if max(match.ratio, match.support) <= 0 else None  # Tokens alone may carry a match.
    checks = [Check("matches", agreement.matches, least), Check("inliers", len(agreement.pairs), least)]
    checks += [
        Check(name, value, None)
        for name, value in zip(_NAMES, match.measurements, strict=True)
        if not math.isnan(value)
    ]
    checks.append(Check("change of view", step, None))
    checks += [Check("score", match.score, None), Check("log-likelihood ratio", match.ratio, None)]
    checks.append(Check("support", match.support, None))
    checks.append(Check("evidence", match.evidence, needed))
    reason, later_checks = verdict or (Reason.HELD if is_held else _fault(match), ())
    return match._replace(reason=reason, checks=(*checks, *later_checks))


def _fault(match: Match) -> Reason:
    agreement = match.agreement
    if match.is_recent:
        return Reason.RECENT
    if match.twins:
        return Reason.AMBIGUOUS
    if match.ratio > 0:
        return Reason.UNCONFIRMED
    if agreement.matches < SAMPLE:
        return Reason.FEW_MATCHES
    if len(agreement.pairs) < SAMPLE:
        return Reason.FEW_INLIERS
    is_copy = agreement.score > TELLING_SCORE and len(agreement.pairs) > 4 * SAMPLE
    return Reason.LAYOUT if is_copy else Reason.WEAK


def best_first(matches: Collection[Match]) -> list[Match]:
    return sorted(matches, key=lambda match: (*(match.reason is not each for each in _ORDER), -match.score))


def frame_reason(matches: Sequence[Match], has_features: bool) -> Reason:
    """`matches` come best first."""
    if matches:
        return matches[0].reason
    return Reason.NO_CANDIDATE if has_features else Reason.FEW_FEATURES
