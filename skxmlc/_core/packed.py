"""A float32 score and its item in one int64, for selection without branches.

Packed values compare as the scores do, and at equal scores the lower item is the greater.
"""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper

MAX_SORTED = 256
_LOW = 0x7FFFFFFF


@helper
def pack(score: float, item: int) -> Any:
    bits = np.int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # No -0.
    return (bits ^ ((bits >> 31) & _LOW)) << 32 | (_LOW - item)


@helper
def item_of(packed: int) -> int:
    return _LOW - (packed & _LOW)


@helper
def score_of(packed: int) -> Any:
    return np.int32((packed >> 32) ^ ((packed >> 63) & _LOW)).view(np.float32)


@helper
def partition(packed: Array, size: int, n_first: int) -> None:
    """Move the `n_first` greatest of `size` values to the front, with the least of them last."""
    low, high = np.int64(0), size
    while high - low > 1 and low < n_first <= high:
        a, b, c = packed[low], packed[(low + high) >> 1], packed[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        packed[low if pivot == a else (low + high) >> 1 if pivot == b else high - 1] = c
        end = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high - 1)):
            value = packed[at]
            packed[at] = packed[end]
            packed[end] = value
            end += np.uint64(value > pivot)
        packed[high - 1] = packed[end]
        packed[end] = pivot
        place = np.int64(end)
        low, high = (place + 1, high) if place < n_first else (low, place)


@helper
def write_by_item(packed: Array, scratch: Array, items: Array, scores: Array) -> None:
    """Unpack up to MAX_SORTED values in the order of their items, and more in no order.

    An item's place is the number of smaller ones, which vector code counts without a branch.
    """
    unsorted = scratch[: len(packed)]
    for i in range(len(unsorted)):
        unsorted[i] = item_of(packed[i])
    for i in range(len(unsorted)):
        item, place = unsorted[i], np.int32(i)
        if len(unsorted) <= MAX_SORTED:
            place = np.int32(0)
            for j in range(len(unsorted)):
                place = np.int32(place + (unsorted[j] < item))
        items[place], scores[place] = item, score_of(packed[i])
