"""Order statistics of one query's similarities."""

import numpy as np

from loopclosure.jit import brief_kernel

_SAMPLES = 128


def background(scores: np.ndarray) -> tuple[float, float]:
    """The median similarity and its spread, from an even sample. The lower half holds no true match."""
    sample = np.sort(scores[:: len(scores) // _SAMPLES + 1])
    sample = sample[: np.searchsorted(sample, np.inf)]
    if not len(sample):
        return np.nan, np.nan
    median = sample.item(len(sample) // 2)
    return median, median - sample.item(len(sample) // 6)


@brief_kernel
def strongest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest positive values, largest first."""
    best, found, least = np.empty(count + 1, np.int32), 0, np.float32(0)
    for index, value in enumerate(values):
        if value > least:
            position = found
            while position and values[best[position - 1]] < value:
                best[position] = best[position - 1]
                position -= 1
            best[position], found = index, min(found + 1, count)
            if found == count:
                least = values[best[count - 1]]
    return best[:found]
