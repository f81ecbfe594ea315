"""A binary heap over two arrays, with the worst entry on top.

An entry is worse when its key is lower or, at equal keys, its item is higher. That is how ties
go to the lower column everywhere.
"""

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper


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
def choose(keys: Array, items: Array, floor: float, best_keys: Array, best_items: Array) -> int:
    """Write the best entries above `floor`, best first, and return their number.

    `keys` and `items` are overwritten. Cut into k runs, the keys have k maxima, so nothing below
    the least of those can be among the best k. Dropping those first, without branches, spares
    the heap most of its mispredicted work.
    """
    run, bar = len(keys) // len(best_keys), np.inf
    for first in range(len(best_keys)):
        highest = -np.inf
        for at in range(np.uint64(first * run), np.uint64((first + 1) * run)):
            highest = keys[at] if keys[at] > highest else highest
        bar = min(bar, highest)
    n_left = np.uint64(0)
    for at in range(len(keys)):
        key = keys[at]
        keys[n_left], items[n_left] = key, items[at]
        n_left += np.uint64((key >= bar) & (key > floor))
    size = np.int64(0)
    for left in range(n_left):
        size = offer(best_keys, best_items, size, keys[left], items[left])
    sort_best_first(best_keys, best_items, size)
    return size
