"""Hashes and stateless random numbers, which are the same on any thread or machine."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, Array
from skxmlc._core.jit import helper, subroutine


@helper
def mix(key: Any) -> Any:
    """Scramble unsigned 64-bit integers, with the constants of SplitMix64."""
    key = key + np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@helper
def extend(state: Any, code: Any) -> Any:
    """Return the hash of a string that has one more character. Mix it before using its bits."""
    return (state + np.uint64(code) + np.uint64(1)) * np.uint64(0x100000001B3)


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


@helper
def _number_keys(keys: Array, slots: Array, numbers: Array, firsts: Array) -> int:
    """Number the distinct keys in the order of their `firsts`, and return how many there are.

    The keys' low bits are random. `slots` is an empty hash table, whose length is a power of two.
    """
    size, mask = 0, np.uint64(len(slots) - 1)
    for at, key in enumerate(keys):
        slot = key & mask
        while slots[slot] and keys[np.uint32(firsts[np.uint32(slots[slot] - 1)])] != key:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            firsts[size] = at
            size += 1
            slots[slot] = size
        numbers[at] = slots[slot] - 1
    return size


@helper
def table_size(n_keys: int) -> int:
    """Return a length for a hash table that these keys fill by half at most."""
    size = 2
    while size < 2 * n_keys:
        size *= 2
    return size


@subroutine
def numbered(keys: Array) -> tuple[Array, Array]:
    """Return a number for each key, the same for equal ones, and each number's first place."""
    numbers, firsts = np.empty(len(keys), INDEX), np.empty(len(keys), INDEX)
    size = _number_keys(keys, np.zeros(table_size(len(keys)), INDEX), numbers, firsts)
    return numbers, firsts[:size]
