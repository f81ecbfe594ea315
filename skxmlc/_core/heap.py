"""A binary heap over two arrays, with the worst entry on top.

An entry is worse when its key is lower or, at equal keys, its item is higher. That is how ties
go to the lower column everywhere.
"""

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper

_FEW = 24


@helper
def is_worse(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item > other_item))


@helper
def push(keys: Array, items: Array, size: int, key: float, item: int) -> int:
    """Add an entry, for which there must be room, and return the new size."""
    at = size
    while at > 0:
        above = (at - 1) >> 1
        if not is_worse(key, item, keys[above], items[above]):
            break
        keys[at], items[at] = keys[above], items[above]
        at = above
    keys[at], items[at] = key, item
    return size + 1


@helper
def replace_top(keys: Array, items: Array, size: int, key: float, item: int) -> None:
    at, below = 0, 1
    while below < size:
        if below + 1 < size:
            below += is_worse(keys[below + 1], items[below + 1], keys[below], items[below])
        if not is_worse(keys[below], items[below], key, item):
            break
        keys[at], items[at] = keys[below], items[below]
        at, below = below, 2 * below + 1
    keys[at], items[at] = key, item


@helper
def pop(keys: Array, items: Array, size: int) -> int:
    """Move the top entry to just past the end, and return the new size."""
    key, item = keys[0], items[0]
    size -= 1
    replace_top(keys, items, size, keys[size], items[size])
    keys[size], items[size] = key, item
    return size


@helper
def offer(keys: Array, items: Array, size: int, key: float, item: int) -> int:
    """Keep the best `len(keys)` entries offered so far, and return the new size."""
    if size < len(keys):
        return push(keys, items, size, key, item)
    if is_worse(keys[0], items[0], key, item):
        replace_top(keys, items, size, key, item)
    return size


@helper
def sort_best_first(keys: Array, items: Array, size: int) -> None:
    while size > 1:
        size = pop(keys, items, size)


@helper
def kth_lower_bound(keys: Array, k: int) -> float:
    """Cut into k runs, the keys have k maxima; the k-th best key is not below the least of them."""
    run, bar = len(keys) // k, np.inf
    for first in range(k):
        highest = -np.inf
        for at in range(np.uint64(first * run), np.uint64((first + 1) * run)):
            highest = keys[at] if keys[at] > highest else highest
        bar = min(bar, highest)
    return bar


@helper
def choose(
    keys: Array, bar: float, floor: float, scratch: Array, best_keys: Array, best: Array
) -> int:
    """Write the highest keys and their positions, best first; return how many were eligible.

    Those are the keys at or above `bar` and above `floor`. A good bar leaves so few that their
    ranks can be counted, without the heap's mispredicted branches. `keys` is overwritten.
    """
    n_left = np.uint64(0)
    for at in range(len(keys)):
        key = keys[at]
        keys[n_left], scratch[n_left] = key, at
        n_left += np.uint64((key >= bar) & (key > floor))
    if n_left <= _FEW:
        for left in range(n_left):
            rank = np.uint64(0)
            for other in range(n_left):
                rank += np.uint64(is_worse(keys[left], left, keys[other], other))
            if rank < len(best):
                best_keys[rank], best[rank] = keys[left], scratch[left]
    else:
        size = np.int64(0)
        for left in range(n_left):
            size = offer(best_keys, best, size, keys[left], scratch[left])
        sort_best_first(best_keys, best, size)
    return np.int64(n_left)
