"""The most that a pair can prove. A fitted model may be sure for no reason where it has seen few examples."""

from loopclosure.verification.match import Match

_INLIERS_PER_NAT = 10.0  # So one frame needs about 70 to be a loop alone.
_CHANCE_RIDGE = 10.0  # Ridges between unrelated places reach a little more than this.
_RIDGE_PER_NAT = 5.0
_JUDGED = 40  # Inliers; fewer leave holes by chance.
_SOLID, _SOLID_PER_BIT, _SOLID_ENOUGH = 0.96, 0.0116, 0.66  # A place's solidity falls as its descriptors drift.
_ONE_PLANE = 0.9  # Of the inliers.
_ALIGNED, _DISAGREES = 0.12, 0.65  # A correlation well above chance, and the share of it that the rest should reach.


def ceiling(match: Match) -> float:
    """In nats."""
    correlation, ridge = match.proposal.tokens.correlation, match.proposal.ridge
    if match.agreement.flatness >= _ONE_PLANE and correlation > _ALIGNED and match.rest < _DISAGREES * correlation:
        return -1.0  # A sign: the tokens agree on its plane, and not around it.
    agreement = match.agreement
    expected = min(_SOLID - _SOLID_PER_BIT * agreement.distance, _SOLID_ENOUGH)
    if agreement.strength > _JUDGED and agreement.solidity < expected:
        return -1.0  # Another aisle: crisp inliers around holes where nothing matches.
    by_tokens = (ridge - _CHANCE_RIDGE) / _RIDGE_PER_NAT if ridge > _CHANCE_RIDGE else 0.0
    return (match.agreement.strength + 2) / _INLIERS_PER_NAT + by_tokens
