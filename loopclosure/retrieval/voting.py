"""TF-IDF scoring, in which a shared word votes only as far as its two features resemble each other."""

import math
from typing import NamedTuple

import numpy as np

from loopclosure.features.ordering import counting_order
from loopclosure.jit import float_kernel, inline, int64, less_bits, popcount, prefetch, trailing_zeros
from loopclosure.retrieval.postings import COUNT, TAG_BITS, posting_list

TURNS = 16  # A tag is `turn * CELLS + cell`: the feature's angle, and its cell on the pyramid's 4 x 4 level.
CELLS = 16
_CHUNK = 2048  # Postings whose distances stay in the first cache.
_AHEAD = 6  # Lists that are prefetched, to hide the wait for memory.
_PREFETCHED = 256  # Postings of each. The hardware takes over from there.
_COST_LEVELS = 160  # Four for each doubling of a list's length.


class VoteWeights(NamedTuple):
    """A vote's weight by signature distance (none beyond the table), by difference of turn, and by both cells."""

    distance: np.ndarray
    turn: np.ndarray
    cells: np.ndarray


def plain_weights() -> VoteWeights:
    """Every shared word votes in full."""
    return VoteWeights(np.ones(65, np.float32), np.ones(TURNS, np.float32), np.ones((CELLS, CELLS), np.float32))


def signature_weights() -> VoteWeights:
    distance = np.exp(-((np.arange(14) / 7) ** 2))
    # Most cameras return upright, so equal angles count for more. A rolled view keeps a quarter, and still stands out.
    apart = np.minimum(np.arange(TURNS), TURNS - np.arange(TURNS))
    turn = np.select([apart == 0, apart == 1], [1, 0.7], 0.25)
    # The pyramid match kernel: a match counts for half as much at each coarser level on which it first appears.
    rows, columns = np.divmod(np.arange(CELLS), 4)
    shared = [(rows[:, None] >> up == rows >> up) & (columns[:, None] >> up == columns >> up) for up in (0, 1)]
    cells = np.select(shared, [1, 0.5], 0.25)
    return VoteWeights(*(table.astype(np.float32) for table in (distance, turn, cells)))


@inline
def _affordable(table: np.ndarray, words: np.ndarray, budget: int) -> np.ndarray:
    """The features whose lists fit the budget. The longest lists cost most and say least, so they go first."""
    lengths = np.empty(len(words), np.int64)
    for feature, word in enumerate(words):
        lengths[feature] = table[word, COUNT]
    if lengths.sum() > budget:
        costs = np.empty(len(words), np.int32)
        for feature in range(len(words)):
            costs[feature] = 4 * math.log2(np.float32(lengths[feature] + 1))
        for feature in counting_order(costs, int64(_COST_LEVELS))[0]:
            budget -= int64(lengths[feature])
            lengths[feature] *= budget >= 0
    chosen, total = np.empty(len(words) + 1, np.int32), 0
    for feature in range(len(words)):
        chosen[total] = feature
        total += lengths[feature] > 0
    return chosen[:total]


@float_kernel
def vote(
    table: np.ndarray,
    words: np.ndarray,
    signatures: np.ndarray,
    tags: np.ndarray,
    trained_idf: np.ndarray,
    live_count: int,
    by_distance: np.ndarray,
    by_turn: np.ndarray,
    by_cells: np.ndarray,
    budget: int,
    scores: np.ndarray,
) -> float:
    """Add each query feature's votes to `scores`, reading at most `budget` postings.

    With a `live_count` of stored views, a word's idf comes from the length of its list instead of
    `trained_idf`. Returns about what a copy of the query would score.
    """
    chosen = _affordable(table, words, budget)
    longest = 0
    for feature in chosen:
        longest = max(longest, table[words[feature], COUNT])
    slots, votes = np.empty(longest, np.uint32), np.empty(longest, np.float32)
    scratch = np.full(_CHUNK + 64, len(by_distance), np.uint8)
    distances, ideal = scratch[64:], 0.0
    for position, feature in enumerate(chosen):
        if position + _AHEAD < len(chosen):
            coming_signatures, coming_labels = posting_list(table, words[chosen[position + _AHEAD]])
            for line in range(0, min(len(coming_labels), _PREFETCHED), 16):
                prefetch(coming_signatures, line)
                prefetch(coming_signatures, line + 8)
                prefetch(coming_labels, line)
        stored_signatures, stored_labels = posting_list(table, words[feature])
        signature, turn, cell = signatures[feature], tags[feature] // CELLS, tags[feature] % CELLS
        hits, last_slot, last_vote = 0, -1, np.float32(0)
        for start in range(0, len(stored_labels), _CHUNK):
            chunk, labels = stored_signatures[start : start + _CHUNK], stored_labels[start:]
            for j in range(len(chunk)):
                distances[j] = popcount(chunk[j] ^ signature)
            for block in range(0, len(chunk), 64):
                near = less_bits(scratch, 64 + block, 0) & ~np.uint64(0) >> np.uint64(max(block + 64 - len(chunk), 0))
                while near:
                    j = np.uint64(block) + trailing_zeros(near)
                    near &= near - np.uint64(1)
                    label = labels[j]
                    weight = by_turn[(label // CELLS - turn) & (TURNS - 1)] * by_cells[cell, label & (CELLS - 1)]
                    # A view's postings lie side by side, and only the best of them votes.
                    again = label >> TAG_BITS == last_slot
                    last_slot = label >> TAG_BITS
                    last_vote = max(weight * by_distance[distances[j]], last_vote * np.float32(again))
                    hits += 1 - again
                    slots[np.uint64(hits - 1)], votes[np.uint64(hits - 1)] = last_slot, last_vote
        idf = math.log(np.float32(1 + live_count / len(stored_labels))) if live_count else trained_idf[words[feature]]
        # A feature that resembles many views, as repeated texture and the robot's own body do, says little.
        total = np.float32(1e-9)
        for i in range(hits):
            total += votes[i]
        gain = np.float32(np.sqrt(idf / total))
        for i in range(hits):
            scores[slots[i]] += votes[i] * gain
        ideal += float(min(gain, np.sqrt(idf)))
    return ideal * len(words) / max(len(chosen), 1)
