"""Wilson's RVL depth coding: runs of zeros, and differences, in variable-length groups of three bits."""

import numpy as np

from loopclosure.jit import kernel


@kernel
def decode_rvl(words: np.ndarray, pixels: np.ndarray) -> bool:
    """Fill zeroed, flat uint16 `pixels` from 32-bit `words` held as int64. False if they do not hold that many."""
    zeros, run_length, difference = 0, 1, 2
    expected, value, shift = zeros, 0, 0
    filled, run, previous = 0, 0, 0
    for index in range(8 * len(words)):
        nibble = (words[index >> 3] >> (28 - 4 * (index & 7))) & 15
        value |= (nibble & 7) << shift
        shift += 3
        if nibble & 8:
            if shift > 33:
                return False
            continue
        if expected == zeros:
            filled += value
            expected = run_length
        elif expected == run_length:
            run = value
            if filled + run > len(pixels):
                return False
            expected = difference if run else zeros
        else:
            previous += (value >> 1) ^ -(value & 1)
            pixels[filled] = previous & 0xFFFF
            filled += 1
            run -= 1
            expected = difference if run else zeros
        value, shift = 0, 0
        if expected == zeros and filled == len(pixels):
            return True
    return False
