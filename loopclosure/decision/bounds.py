"""The least and the most that a pair proves. A fitted model may be anything where it has seen few examples."""

from loopclosure.verification.match import Match

_INLIERS_PER_NAT = 7.0  # So one frame needs about 50 to be a loop alone.
_EVERYWHERE, _MANY = 0.8, 100  # So many inliers, over this share of the texture, are no copy of a part of the place.
_CHANCE_RIDGE = 10.0  # Token ridges between unrelated places seldom pass this.
_MOSTLY_FLAT, _FLAT = 0.7, 0.85  # Shares of the inliers in one plane, as on a sign that two places have.
_NATS_PER_COVERAGE = 18.0  # So inliers must cover two fifths of the texture to be a loop alone.
_SIGN = 0.5  # What such a plane proves if the tokens do not agree round it.
_WHOLE_VIEW = 0.7  # Of the image. A larger plane leaves too little round it to judge by.
_REST_SHARE, _LEAST_REST = 0.65, 0.12  # What the tokens round a plane should reach: of the whole view's, and at least.


def bounded(ratio: float, match: Match) -> float:
    """In nats."""
    agreement = match.agreement
    if agreement.coverage >= _EVERYWHERE and agreement.layout >= _EVERYWHERE:
        ratio = max(ratio, min(agreement.strength, _MANY) / _INLIERS_PER_NAT)
    return min(ratio, _ceiling(match))


def _ceiling(match: Match) -> float:
    agreement, ridge = match.agreement, match.proposal.ridge - _CHANCE_RIDGE
    most = (agreement.strength + (2 * ridge if ridge > 0 else 0) + 2) / _INLIERS_PER_NAT
    if agreement.strength:
        most = min(most, _NATS_PER_COVERAGE * agreement.coverage)
    if not agreement.flatness >= _MOSTLY_FLAT:
        return most
    correlation = match.proposal.tokens.correlation
    ends_at_plane = correlation > _LEAST_REST and match.rest < _REST_SHARE * correlation
    is_unwitnessed = agreement.flatness >= _FLAT and match.rest < _LEAST_REST
    is_sign = match.area < _WHOLE_VIEW and (ends_at_plane or is_unwitnessed)
    return min(most, _SIGN) if is_sign else most
