"""From labelled candidates to a decision model, one member at a time.

Two losses are added. The logistic one makes each pair's output a log-likelihood ratio. The other follows the
sequential test: look-alikes come in runs, so it is the sums along revisits that must fall on the right side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from loopclosure.decision.model import MEASUREMENTS, UNITS, DecisionModel
from loopclosure.decision.revisit import MISS, NEEDED
from loopclosure.jit import kernel
from loopclosure.truth import Label
from tools.decision.examples import NAMES, Examples

MEMBERS, HIDDEN = 16, 32
GROUPS = 4  # Each member is fitted without one of so many groups of sites.
UNREAD = 0.1  # The share of the measurements that a member does without, so that members differ.
STEPS, BATCHES, RATE, DECAY = 1800, 6, 0.03, 5e-6
FALSE_COST = 40.0  # Of a false loop beside a missed one.
UNALTERED, ALONE = 4, 12  # Weights: of a run that is as it was recorded; of a single query, which has no second chance.
FALSE_ALONE = 3  # The like, of a false match to a single query.
MARGIN = 1.5  # Nats by which a sum should clear what is needed.
BESIDE_COST = 5.0  # Of a false match that a true revisit leads to, and that has the support to go on with it.

# Half of the runs lack some measurements: keyframes may have no tokens, a caller's candidate owes nothing to words,
# another session has no lag, and a lone pair has no rivals either.
_HIDDEN_IN_TURN = [
    np.array([any(part in name for part in parts.split()) for name in NAMES])
    for parts in ("structure", "words lag", "structure lag", "structure words rival lag", "lag", "lag")
]


class Member(NamedTuple):
    """One network's arrays, as `DecisionModel` stacks them."""

    weights: np.ndarray
    missing: np.ndarray
    biases: np.ndarray
    output: np.ndarray


def committee(members: Sequence[Member]) -> DecisionModel:
    """Its probabilities are not yet calibrated."""
    *side_by_side, outputs = zip(*members, strict=True)
    return DecisionModel(*(np.hstack(arrays) for arrays in side_by_side), np.array(outputs), np.zeros(6))


def members_of(model: DecisionModel) -> list[Member]:
    side_by_side = (np.split(array, len(model.output), axis=-1) for array in model[:3])
    return [Member(*arrays) for arrays in zip(*side_by_side, model.output, strict=True)]


def sites_left_out(sites: Sequence[str]) -> list[set[str]]:
    """For each member, the sites that it must not see. Every site is left out by equally many."""
    rng, rounds = np.random.default_rng(0), range(MEMBERS // GROUPS)
    return [set(group.tolist()) for _ in rounds for group in np.array_split(rng.permutation(sorted(sites)), GROUPS)]


def fit_member(runs: Sequence[Examples], seed: int) -> Member:
    rng = np.random.default_rng(seed)
    runs = [*runs, *(run.without(_HIDDEN_IN_TURN[rng.integers(len(_HIDDEN_IN_TURN))]) for run in runs)]
    values = [np.arcsinh(run.candidates.measurements / UNITS).astype(np.float32) for run in runs]
    means, deviations = (statistic(np.concatenate(values)[::5], axis=0) for statistic in (np.nanmean, np.nanstd))
    inputs = [
        np.column_stack([np.nan_to_num((each - means) / deviations), np.isnan(each), np.ones(len(each), np.float32)])
        for each in values
    ]
    weights = _weights(runs)
    batches = [
        _Batch(*([each[index] for index in chosen] for each in (runs, inputs, weights)))
        for chosen in np.array_split(rng.permutation(len(runs)), BATCHES)
    ]
    first, output = _descend(batches, rng)
    scaled, missing = first[: len(UNITS)] / deviations[:, None], first[len(UNITS) : -1]
    offsets = scaled * means[:, None]
    return Member(scaled, missing + offsets, first[-1] - offsets.sum(axis=0), output)


def _weights(runs: Sequence[Examples]) -> list[np.ndarray]:
    """For each run, three rows: what each candidate weighs as a right one, as a false one, and as a wanted loop."""
    counts = np.concatenate([run.counts * (1 if run.is_altered else UNALTERED) for run in runs])
    labels, wanted, alone = (
        np.concatenate([getattr(run.candidates, name) for run in runs]) for name in ("labels", "is_wanted", "is_alone")
    )
    lengths = [len(run.counts) for run in runs]
    sites = np.unique([run.site for run in runs], return_inverse=True)[1].repeat(lengths)
    kinds = (
        labels == Label.RIGHT,
        (labels == Label.FALSE) * np.where(alone, FALSE_ALONE, 1),
        wanted * np.where(alone, ALONE, 1),
    )
    return np.split(np.array([_balanced(chosen * counts, sites) for chosen in kinds]), np.cumsum(lengths)[:-1], axis=1)


class _Batch:
    """Whole runs, since the loss follows their revisits."""

    def __init__(self, runs: Sequence[Examples], inputs: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> None:
        self.inputs, (self._right, self._false, self._wanted) = np.concatenate(inputs), BATCHES * np.hstack(weights)
        self._beside = BESIDE_COST * self._false * np.concatenate([run.is_beside for run in runs])
        starts = np.cumsum([0, *(len(run.counts) for run in runs)])
        links = np.concatenate(
            [np.add(run.links, (start, start, 0, 0)) for run, start in zip(runs, starts[:-1], strict=True)]
        )
        self._ends, self._links = links[:, :2].astype(np.int64), links[:, 2:].copy()

    def gradient(self, ratios: np.ndarray, share: float) -> np.ndarray:
        likely = expit(ratios)
        by_pairs = self._false * likely - self._right * (1 - likely)
        if not share:
            return by_pairs
        return (
            by_pairs
            + share * self._beside * likely
            + share
            * _by_sums(ratios, self._ends, self._links, self._wanted, FALSE_COST * self._false, NEEDED, MARGIN, MISS)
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


def _descend(batches: Sequence[_Batch], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Adam, with the sums' loss faded in. Weights that would turn a measurement against its trend are cut to zero."""
    trends = np.zeros((2 * len(MEASUREMENTS) + 1, 1))
    trends[: len(MEASUREMENTS), 0] = [each.trend for each in MEASUREMENTS]
    unread = 1 + np.flatnonzero(rng.random(len(MEASUREMENTS) - 1) < UNREAD)  # Every member reads the strength.
    first, output = rng.normal(0, 0.15, (len(trends), HIDDEN)), np.append(np.full(HIDDEN, 0.5), -2.0)
    first[-1] = np.linspace(-2, 1, HIDDEN)
    moments = [[np.zeros_like(each), np.zeros_like(each)] for each in (first, output)]
    for step in range(1, STEPS + 1):
        inputs = (batch := batches[step % len(batches)]).inputs
        hidden = np.tanh(inputs @ first.astype(np.float32))
        pull = batch.gradient(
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
        first[unread] = 0
        first[first * trends < 0], output[:-1] = 0, np.maximum(output[:-1], 0)
    return first, output
