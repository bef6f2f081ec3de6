"""The steps of the hashes by which a row's fold, item or place in a sample follows from its content."""

import numpy as np

# 2**64 over the golden ratio, the multiplier of Fibonacci hashing.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def xorshift(key: np.ndarray) -> np.ndarray:
    """Fold the high bits into the low ones, which a multiplication alone never does."""
    return key ^ (key >> np.uint64(32))


def mixed(key: np.ndarray) -> np.ndarray:
    return xorshift(key * GOLDEN)
