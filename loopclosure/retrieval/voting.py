"""TF-IDF scoring, in which a shared word votes only as far as its two features resemble each other."""

import math
from typing import NamedTuple

import numpy as np

from loopclosure.features.ordering import counting_order
from loopclosure.jit import inline, kernel, less_bits, popcount, prefetch, trailing_zeros
from loopclosure.retrieval.postings import COUNT, TAG_BITS, posting_list

TURNS = 16  # A tag is `turn * CELLS + cell`: the feature's angle, and its cell on the pyramid's 4 x 4 level.
CELLS = 16
_CHUNK = 2048
_AHEAD = 6
_COST_LEVELS = 256


class VoteWeights(NamedTuple):
    """A vote's weight by signature distance (none beyond the table), by difference of turn, and by both cells."""

    distance: np.ndarray
    turn: np.ndarray
    cells: np.ndarray


def default_weights() -> VoteWeights:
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
    """The flat indices into `words` to look up: the shortest lists first, runners-up at a handicap."""
    flat, choices = words.ravel(), words.shape[1]
    costs, lengths = np.empty(len(flat), np.int32), np.empty(len(flat), np.int64)
    for i, word in enumerate(flat):
        lengths[i] = table[word, COUNT] if word >= 0 else 0
    for i in range(len(flat)):
        costs[i] = 8 * math.log2(np.float32((lengths[i] + 1) * (4 if i % choices else 1)))
    for i in counting_order(costs, _COST_LEVELS)[0]:
        budget -= lengths[i]
        lengths[i] *= budget >= 0
    chosen, total = np.empty(len(flat) + 1, np.int32), 0
    for i in range(len(flat)):
        chosen[total] = i
        total += lengths[i] > 0
    return chosen[:total]


@kernel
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

    `words` has a row of nearest words per feature. With a `live_count` of stored views, a word's idf
    comes from the length of its list instead of `trained_idf`. Returns about what a copy of the query
    would score.
    """
    flat, choices = words.ravel(), words.shape[1]
    chosen = _affordable(table, words, budget)
    longest = 0
    for i in chosen:
        longest = max(longest, table[flat[i], COUNT])
    slots, votes = np.empty(longest * choices + 1, np.uint32), np.empty(longest * choices + 1, np.float32)
    scratch = np.full(_CHUNK + 64, len(by_distance), np.uint8)
    distances = scratch[64:]
    hits, voters, ideal = 0, 0, 0.0
    for position, i in enumerate(chosen):
        if position + _AHEAD < len(chosen):
            coming_signatures, coming_labels = posting_list(table, flat[chosen[position + _AHEAD]])
            for line in range(0, min(len(coming_labels), 128), 16):
                prefetch(coming_signatures, line)
                prefetch(coming_signatures, line + 8)
                prefetch(coming_labels, line)
        feature, word = i // choices, flat[i]
        stored_signatures, stored_labels = posting_list(table, word)
        signature, turn, cell_weights = signatures[feature], tags[feature] // CELLS, by_cells[tags[feature] % CELLS]
        idf = np.float32(math.log(1 + live_count / len(stored_labels))) if live_count else trained_idf[word]
        last_slot, last_vote = -1, np.float32(0)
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
                    weight = by_turn[(label // CELLS - turn) & (TURNS - 1)] * cell_weights[label & (CELLS - 1)]
                    weight *= by_distance[distances[j]] * idf
                    # A view's postings lie side by side, and only the best of them votes.
                    again = label >> TAG_BITS == last_slot
                    last_slot, last_vote = label >> TAG_BITS, max(weight, last_vote * np.float32(again))
                    hits += 1 - again
                    slots[np.uint64(hits - 1)], votes[np.uint64(hits - 1)] = last_slot, last_vote
        if position + 1 == len(chosen) or chosen[position + 1] // choices != feature:
            damping = _cast(slots[:hits], votes[:hits], scores)
            hits, voters, ideal = 0, voters + 1, ideal + min(idf * damping, np.sqrt(idf))
    return ideal * len(words) / max(voters, 1)


@inline
def _cast(slots: np.ndarray, votes: np.ndarray, scores: np.ndarray) -> float:
    """A feature that resembles many views, as repeated texture and the robot's own body do, says little."""
    total = np.float32(1e-9)
    for weight in votes:
        total += weight
    damping = np.float32(1) / np.sqrt(total)
    for i in range(len(slots)):
        scores[slots[i]] += votes[i] * damping
    return damping
