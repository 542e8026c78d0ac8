"""From labelled candidates to a decision model.

Two losses are added. The logistic one makes each pair's output a log-likelihood ratio. The other follows the
sequential test: look-alikes come in runs, so it is the sums along revisits that must fall on the right side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from loopclosure.decision.filter import MISS, NEEDED
from loopclosure.decision.model import MEASUREMENTS, UNITS, DecisionModel
from loopclosure.jit import kernel
from loopclosure.retrieval.crests import REACH
from loopclosure.truth import Label

MEMBERS, HIDDEN = 3, 24  # Networks that are averaged, since each alone has blind spots of its own; and their size.
STEPS, RATE, DECAY = 500, 0.03, 2e-5
FALSE_COST = 60.0  # Of a false loop beside a missed one.
UNALTERED, ALONE = 4, 6  # Weights: of a run that is as it was recorded; of a single query, which has no second chance.
MARGIN = 1.5  # Nats by which a sum should clear what is needed.
STRAY = 60  # Inliers up to which an unscored match may be a look-alike.
_THINNING = 7
_LOOKED_BACK = 4  # Keyframes that a revisit may skip.
_NAMES = [each.name for each in MEASUREMENTS]
_BY_TOKENS = np.array(["structure" in name for name in _NAMES])
_BY_WORDS = np.array(["words" in name for name in _NAMES])
_BY_RIVALS = np.array(["rival" in name for name in _NAMES])


class Examples(NamedTuple):
    """One run's candidates, in the order of their queries. `steps` has each keyframe's change of view.

    `is_alone` marks single queries, and `is_wanted` the right matches of frames that count towards recall.
    """

    site: str
    queries: np.ndarray
    matches: np.ndarray
    measurements: np.ndarray
    labels: np.ndarray
    is_alone: np.ndarray
    is_wanted: np.ndarray
    steps: np.ndarray
    is_altered: bool

    def without(self, columns: np.ndarray) -> "Examples":
        return self._replace(measurements=np.where(columns, np.nan, self.measurements))

    @property
    def is_plainly_false(self) -> np.ndarray:
        strength, height = (self.measurements[:, _NAMES.index(name)] for name in ("strength", "structure height"))
        return (self.labels == Label.FALSE) & (strength == 0) & ~(height > 1.5)

    def thinned(self) -> "Examples":
        """Most candidates show nothing, and one in _THINNING of those says the same at a fraction of the time."""
        kept = ~self.is_plainly_false | (np.arange(len(self.labels)) % _THINNING == 0)
        return Examples(self.site, *(column[kept] for column in self[1:-2]), *self[-2:])

    def links(self) -> np.ndarray:
        """Rows of a candidate, an earlier one that it may continue, its weight there, and the views that are missed."""
        positions = np.cumsum(self.steps)
        later, earlier = np.nonzero(np.isin(self.queries[:, None] - self.queries, range(1, _LOOKED_BACK + 1)))
        moved = positions[self.queries[later]] - positions[self.queries[earlier]]
        advance = np.abs(positions[self.matches[later]] - positions[self.matches[earlier]])
        kept = (advance <= REACH * np.maximum(moved, 1)) & ~self.is_alone[later]
        # A false match is not blamed for following a true revisit, nor a true one helped by it. Unscored matches that
        # lead to no true one are part of the false run.
        is_false = self.labels == Label.FALSE
        joins = kept & ~is_false[later] & ~is_false[earlier]
        graph = coo_array((joins[joins], (later[joins], earlier[joins])), shape=(len(is_false),) * 2)
        runs = connected_components(graph)[1]
        is_true = np.isin(runs, runs[self.is_wanted | (~is_false & (self.measurements[:, 0] > STRAY))])
        kept &= is_true[later] == is_true[earlier]
        weights, missed = np.minimum(np.minimum(moved, advance), 1), moved - self.steps[self.queries[later]]
        return np.column_stack([later, earlier, weights, missed])[kept]


def fit(runs: Sequence[Examples], seed: int = 1) -> DecisionModel:
    # Some keyframes have no tokens, a caller's candidate owes nothing to words, and a lone pair has no rivals either.
    hidden_in_turn = _BY_TOKENS, _BY_WORDS, _BY_TOKENS, _BY_TOKENS | _BY_WORDS | _BY_RIVALS
    runs = [run.thinned() for run in runs]
    counts = [np.where(run.is_plainly_false, _THINNING, 1) * (1 if run.is_altered else UNALTERED) for run in runs]
    runs += [run.without(hidden_in_turn[index % 4]) for index, run in enumerate(runs)]
    values = np.arcsinh(np.concatenate([run.measurements for run in runs]) / UNITS)
    means, deviations = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    inputs = np.column_stack([np.nan_to_num((values - means) / deviations), np.isnan(values), np.ones(len(values))])
    loss, rng = _Loss(runs, np.concatenate(counts * 2)), np.random.default_rng(seed)
    firsts, outputs = zip(*(_descend(inputs.astype(np.float32), loss, rng) for _ in range(MEMBERS)), strict=True)
    first, shares = np.hstack(firsts), np.array(outputs) / MEMBERS
    output = np.append(shares[:, :-1], shares[:, -1].sum())
    weights, missing = first[: len(UNITS)] / deviations[:, None], first[len(UNITS) : -1]
    offsets = weights * means[:, None]
    return DecisionModel(weights, missing + offsets, first[-1] - offsets.sum(axis=0), output, np.zeros(3))


class _Loss:
    def __init__(self, runs: Sequence[Examples], counts: np.ndarray) -> None:
        names = "labels", "is_wanted", "is_alone"
        labels, wanted, alone = (np.concatenate([getattr(run, name) for run in runs]) for name in names)
        wanted = wanted * np.where(alone, ALONE, 1)
        sites = np.unique([run.site for run in runs for _ in run.labels], return_inverse=True)[1]
        self._right, self._false, self._wanted = (
            _balanced(chosen * counts, sites) for chosen in (labels == Label.RIGHT, labels == Label.FALSE, wanted)
        )
        starts = np.cumsum([0, *(len(run.labels) for run in runs)])
        links = np.concatenate(
            [np.add(run.links(), (start, start, 0, 0)) for run, start in zip(runs, starts[:-1], strict=True)]
        )
        self._ends, self._links = links[:, :2].astype(np.int64), links[:, 2:].copy()

    def gradient(self, ratios: np.ndarray, share: float) -> np.ndarray:
        likely = expit(ratios)
        by_pairs = self._false * likely - self._right * (1 - likely)
        return by_pairs + share * _by_sums(
            ratios, self._ends, self._links, self._wanted, FALSE_COST * self._false, NEEDED, MARGIN, MISS
        )


def _balanced(chosen: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Weights that add up to 1. A long sequence says more than a short one, but is still one site."""
    weights = chosen / np.sqrt(np.bincount(sites, chosen) + 1)[sites]
    return weights / weights.sum()


@kernel
def _by_sums(
    gains: np.ndarray,
    ends: np.ndarray,
    links: np.ndarray,
    wanted: np.ndarray,
    false: np.ndarray,
    needed: float,
    margin: float,
    miss: float,
) -> np.ndarray:
    """The gradient of the loops that are missed and of the false ones, by the best sum through each candidate."""
    before, after = gains.copy(), np.zeros(len(gains))
    came, went = np.full(len(gains), -1), np.full(len(gains), -1)
    weights = np.where(gains[ends[:, 0]] > 0, links[:, 0], 1.0)
    added = weights * gains[ends[:, 0]] + miss * links[:, 1]
    for link, (later, earlier) in enumerate(ends):
        if before[earlier] + added[link] > before[later]:
            before[later], came[later] = before[earlier] + added[link], link
    for link in range(len(ends) - 1, -1, -1):
        later, earlier = ends[link]
        if after[later] + added[link] > after[earlier]:
            after[earlier], went[earlier] = after[later] + added[link], link
    found = 1 / (1 + np.exp((needed + margin - before - after) / 1.5))
    pull = false / (1 + np.exp(needed - margin - before - after)) - wanted * (0.15 + found) * (1 - found)
    gradient, backwards, forwards = np.zeros(len(gains)), pull.copy(), pull.copy()
    for index in range(len(gains) - 1, -1, -1):
        gradient[index] += backwards[index] * (1.0 if came[index] < 0 else weights[came[index]])
        if came[index] >= 0:
            backwards[ends[came[index], 1]] += backwards[index]
    for index in range(len(gains)):
        if went[index] >= 0:
            gradient[ends[went[index], 0]] += forwards[index] * weights[went[index]]
            forwards[ends[went[index], 0]] += forwards[index]
    return gradient


def _descend(inputs: np.ndarray, loss: _Loss, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Adam, with the sums' loss faded in. Weights that would turn a measurement against its trend are cut to zero."""
    trends = np.zeros((inputs.shape[1], 1))
    trends[: len(MEASUREMENTS), 0] = [each.trend for each in MEASUREMENTS]
    first, output = rng.normal(0, 0.15, (inputs.shape[1], HIDDEN)), np.append(np.full(HIDDEN, 0.5), -2.0)
    first[-1] = np.linspace(-2, 1, HIDDEN)
    moments = [[np.zeros_like(each), np.zeros_like(each)] for each in (first, output)]
    for step in range(1, STEPS + 1):
        hidden = np.tanh(inputs @ first.astype(np.float32))
        pull = loss.gradient(
            hidden @ output[:-1].astype(np.float32) + output[-1], min(max(4 * step / STEPS - 1, 0), 1)
        ).astype(np.float32)
        by_first = (inputs.T @ ((1 - hidden * hidden) * pull[:, None])) * output[:-1]
        by_output = np.append(pull @ hidden, pull.sum())
        for weights, gradient, (mean, square) in zip((first, output), (by_first, by_output), moments, strict=True):
            gradient[:-1] += DECAY * weights[:-1] * (10 if weights is first else 1)
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            rate = RATE * min(2 * (1 - step / STEPS), 1) * (1 - 0.98**step) ** 0.5 / (1 - 0.9**step)
            weights -= rate * mean / (np.sqrt(square) + 1e-9)
        first[first * trends < 0], output[:-1] = 0, np.maximum(output[:-1], 0)
    return first, output
