"""What one pair says, in nats: for starting a revisit, and for going on with one that is proven.

Starting is the harder claim, since it must beat every look-alike in the map. Going on asks only that the one view
that was expected fits.
"""

import math

from loopclosure.decision.bounds import bounded
from loopclosure.decision.model import DecisionModel, measurements_of
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import TELLING_SCORE

_EXPECTED = 1.0  # What it is worth that a match lies just where its revisit leads.
_TOKEN_CREDIT = 0.5  # The same for tokens, whose gain has paid less for the search.
_NOTHING = -1.5  # The support of a view in which neither features nor tokens see anything.
_OTHER_LIGHT = 0.12  # A change of light beyond what one place shows within the hour.
_FEATURES_SEE = 40  # Inliers from which features judge a pair, whatever the light.
_OVERRULED = 4.0  # How far tokens may lift a pair over what the model says of it.
_OUTSHONE = 6.0  # Times a match's score, from which another match takes away what its revisit lends it.
_PROVING_RIDGE = 16.0  # Between unrelated real places, token ridges reach 13.


def weighed(model: DecisionModel, match: Match, best_score: float) -> Match:
    """With its `ratio` and `support`. `best_score` is that of the query's best match."""
    wary, mean = model.ratios(measurements := measurements_of(match))
    strength, gain = match.agreement.strength, match.proposal.token_gain + _TOKEN_CREDIT
    ratio = bounded(wary, match)
    support = max(mean, ratio) + _EXPECTED if strength else _NOTHING
    if gain > 0 and strength < _FEATURES_SEE:
        support = max(support, min(gain * min(_otherness(match), 1.0) ** 2, mean + _OVERRULED))
    elif gain <= 0 and not strength:
        support = max(support, gain)
    if best_score > _OUTSHONE * max(match.agreement.score, TELLING_SCORE / 2):  # The camera is rather there.
        support = min(support, max(ratio, _NOTHING))
    return match._replace(measurements=measurements, ratio=ratio, support=support)


def proof_by_tokens(match: Match) -> float:
    """The share of a loop's usual evidence that the ridge of tokens up to this match supplies."""
    if not match.proposal.token_gain > 0 or match.agreement.strength >= _FEATURES_SEE:
        return 0.0
    return min(max((_otherness(match) - 1) / 1.5, 0.0), 1.0) * match.proposal.ridge / _PROVING_RIDGE


def _otherness(match: Match) -> float:
    """Tokens see shape alone, so in the same light a place that features do not know is a look-alike."""
    return 0.0 if math.isnan(change := match.proposal.light_change) else change / _OTHER_LIGHT
