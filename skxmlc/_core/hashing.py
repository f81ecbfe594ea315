"""Stateless random numbers: the same key gives the same number on any thread or machine."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper


@helper
def mix(key: Any) -> Any:
    """Scramble unsigned 64-bit integers, with the constants of SplitMix64."""
    key = key + np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@helper
def random_below(bound: int, seed: int, draw: int) -> Any:
    """Return the seed's `draw`-th integer in [0, bound). The bound is below 2**32."""
    bits = mix(mix(np.uint64(seed)) + np.uint64(draw)) >> np.uint64(32)
    return np.int64((bits * np.uint64(bound)) >> np.uint64(32))


@helper
def shuffle(items: Array, seed: int) -> None:
    for i in range(1, len(items)):
        j = random_below(i + 1, seed, i)
        items[i], items[j] = items[j], items[i]
