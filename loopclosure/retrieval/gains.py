"""From the retrievers' similarities to gains: what one view adds to a ridge."""

import math

import numpy as np

from loopclosure.jit import brief_kernel
from loopclosure.retrieval.chance import chance_level
from loopclosure.retrieval.extents import leads
from loopclosure.retrieval.timeline import BLANK, ORIGIN, Timeline
from loopclosure.retrieval.token_search import ALONG_MAP, ALONG_PATH, HEIGHT

STANDS_OUT = 3.0  # Deviations of word similarity, whose chance values have a long tail.
MOST_GAIN = 2.5  # From one view, either way, so that only a long ridge has a high sum.
MOST_PROMISE = 12.0  # From a ridge's past, so that the frame at hand can still overrule it.
_LATER_VISIT = 0.7  # A loop to the first visit takes out the most drift, so a later one must be clearly better.
_SAMPLES = 128  # Views whose median is the level of chance. It is then within a ninth of a deviation.
_CHANCE_HEIGHT = 1.0  # Deviations that the best of a few neighbouring views reaches.


def word_chance(timeline: Timeline, similarities: np.ndarray, near: list[int]) -> tuple[float, float]:
    """The level and spread of unrelated views' word similarities, at the site of the `near` slots."""

    def unless_blank(slots: np.ndarray) -> np.ndarray:
        return np.where(timeline.links[slots, BLANK], np.float32(np.nan), similarities[slots])

    pool = np.arange(len(similarities), dtype=np.int32)
    level, spread = chance_level(timeline, pool, near, unless_blank, _SAMPLES)
    return (0.0, 0.0) if math.isnan(level) else (level, spread)


@brief_kernel
def unusual(
    similarities: np.ndarray,
    usual: np.ndarray,
    is_available: np.ndarray,
    path: np.ndarray,
    level: float,
    spread: float,
    rate: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The word similarities less what is `usual`, and `usual` moved towards them by `rate`."""
    words, after = np.empty_like(similarities), np.empty_like(similarities)
    for slot, similarity in enumerate(similarities):
        before = usual[slot] if slot < len(usual) else np.float32(0)
        after[slot] = before + rate * (min(max(similarity - level, -spread), STANDS_OUT * spread) - before)
        share = is_available[slot] * (_LATER_VISIT if path[slot, ORIGIN] > 0 else 1.0)
        words[slot] = max(similarity - max(before, 0), 0) * share
    return words, after


@brief_kernel
def gains_of(
    words: np.ndarray, chance: float, tokens: np.ndarray, extents: np.ndarray, is_left: np.ndarray, own: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The words' heights, both retrievers' leads, and both their gains.

    Tokens gain by what stands above the flanks and above chance. Look-alikes come many at a time, so chance is also
    a little under the best other place.
    """
    heights, token_heights, rivals = np.empty_like(words), np.empty_like(words), np.empty_like(words)
    for row in range(len(words)):
        heights[row], token_heights[row] = math.log(words[row] / chance + 0.1), tokens[row, HEIGHT]
        rivals[row] = tokens[row, HEIGHT] if is_left[row] else np.nan
    word_leads, token_leads = leads(heights, heights[:own], extents), leads(token_heights, rivals[:own], extents)
    word_gains, token_gains = np.empty_like(words), np.zeros_like(words)
    for row, height in enumerate(token_heights):
        word_gains[row] = min(max(2 * heights[row], -1), MOST_GAIN)
        if not math.isnan(height):
            excess = height - _CHANCE_HEIGHT
            excess = excess if math.isnan(token_leads[row]) else min(excess, token_leads[row] + 1.25 * _CHANCE_HEIGHT)
            flank = max(tokens[row, ALONG_MAP], tokens[row, ALONG_PATH])
            excess -= max(excess if math.isnan(flank) else flank, 0)
            token_gains[row] = min(max(excess, -MOST_GAIN), MOST_GAIN) if is_left[row] else -MOST_GAIN
    return heights, word_leads, token_leads, word_gains, token_gains


@brief_kernel
def promise_of(by_words: np.ndarray, by_tokens: np.ndarray, token_gains: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Either retriever's ridge may carry a view that the other cannot see. The tokens' height breaks ties."""
    promise = np.empty_like(by_words)
    for row in range(len(promise)):
        height = 0.0 if math.isnan(tokens[row, HEIGHT]) else tokens[row, HEIGHT]
        lead = max(min(by_tokens[row], MOST_PROMISE + token_gains[row]) - MOST_GAIN, 0)  # One view is chance.
        promise[row] = by_words[row] + lead + height / 10 * (lead > 0)
    return promise
