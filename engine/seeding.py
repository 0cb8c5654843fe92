"""Random streams that depend on their key alone, never on what was drawn before."""

import hashlib

import numpy as np


def derive_seed(seed: int, *key: int | str) -> int:
    """Return a 63-bit seed that depends only on `seed` and the parts of `key`."""
    text = "/".join(map(str, (seed, *key)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


def random_stream(seed: int, *key: int | str) -> np.random.Generator:
    """Return a NumPy generator that is seeded by `derive_seed`."""
    return np.random.default_rng(derive_seed(seed, *key))
