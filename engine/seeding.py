"""Random streams that depend on their key alone, never on what was drawn before."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def derive_seed(seed: int, *key: int | str) -> int:
    """Return a 63-bit seed that depends only on `seed` and the parts of `key`."""
    text = "/".join(map(str, (seed, *key)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


def random_stream(seed: int, *key: int | str) -> np.random.Generator:
    """Return a NumPy generator that is seeded by `derive_seed`."""
    return np.random.default_rng(derive_seed(seed, *key))


def mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the finaliser of SplitMix64 (Steele et al. 2014), which maps zero to zero."""
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)
