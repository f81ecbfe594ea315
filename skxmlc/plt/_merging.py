"""Add an update's changes to a group's old weights, and store the sums for the search."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import (
    LANES,
    absolute,
    bits_less,
    count_bits,
    load,
    lowest_bit,
    prefetch,
    round_fairly,
    splat,
    store,
    where_less,
)
from skxmlc.plt._problem import Features
from skxmlc.plt._weights import (
    DENSE_SHARE,
    FULL,
    GROUP_SIZE,
    HALF,
    Entries,
    Group,
    encode,
    padded,
    value_size,
)


@helper
def _write_sums(sums: Array, size: int, threshold: float, out: Entries, end: int) -> Any:
    """Write the sums above the threshold as one entry, and return its length.

    A dense entry gets no slots, since `encode` reads none.
    """
    at, least = np.uint64(end), splat(threshold)
    for first in range(0, size, LANES):
        bits = bits_less(least, absolute(load(sums, first)))
        if (np.int64(at) - end + count_bits(bits)) * DENSE_SHARE >= size:
            for place in range(0, size, LANES):
                values = load(sums, place)
                store(
                    out.values, end + place, where_less(least, absolute(values), values, splat(0))
                )
            return size
        while bits:
            slot = np.uint64(first + lowest_bit(bits))
            bits &= bits - 1
            out.values[at], out.slots[at] = sums[slot], slot
            at += np.uint64(1)
    return np.int64(at) - end


@kernel
def _merge(
    old: Entries, changes: Array, changed: Features, threshold: float, rounds: bool, sums: Array,
    out: Entries,
) -> int:  # fmt: skip
    """Walk both sorted lists of features. Fill `out`, and return its number of entries.

    Rounding to the nearest would lose every small change, however many updates made it.
    """
    size, n_old, n_changed = LANES * len(changes), len(old.features), len(changed.ids)
    i = j = n_entries = end = out.starts[0] = 0
    while i < n_old or j < n_changed:
        in_old = j == n_changed or (i < n_old and old.features[i] <= changed.ids[j])
        in_changed = i == n_old or (j < n_changed and changed.ids[j] <= old.features[i])
        start = np.int64(old.starts[i])
        length: Any = np.int64(old.starts[i + in_old]) - start
        if not in_changed and (length == size or length * DENSE_SHARE < size):
            for at in range(length):
                source, target = np.uint64(start + at), np.uint64(end + at)
                out.values[target], out.slots[target] = old.values[source], old.slots[source]
        else:
            row = changed.sources[j] if in_changed else 0
            scale = splat(changed.multipliers[j] if in_changed else 0)
            for block in range(len(changes)):
                where = LANES * (block * changes.shape[1] + row)
                prefetch(changes, where + 4 * LANES)
                store(sums, LANES * block, scale * load(changes, where))
            if length == size:
                for first in range(0, size, LANES):
                    store(sums, first, load(sums, first) + load(old.values, start + first))
            else:
                for place in range(np.uint64(start), np.uint64(start + length)):
                    sums[old.slots[place]] += old.values[place]
            for first in range(0, size if rounds else 0, LANES):
                store(sums, first, round_fairly(load(sums, first)))
            length = _write_sums(sums, size, threshold, out, end)
        if length:
            out.features[n_entries] = old.features[i] if in_old else changed.ids[j]
            n_entries, end = n_entries + 1, end + length
            out.starts[n_entries] = end
        i, j = i + in_old, j + in_changed
    return n_entries


def _merged(old: Entries, changes: Array, changed: Features, threshold: float) -> Entries:
    n_entries = len(old.features) + len(changed.ids)
    room = (n_entries * len(changes) + 1) * LANES  # Most is never touched, and takes no memory.
    out = Entries(
        np.empty(n_entries, INDEX),
        np.empty(n_entries + 1, np.uint32),
        np.empty(room, VALUE),
        np.empty(room, np.uint8),
    )
    rounds, sums = value_size(threshold) == HALF, np.empty(GROUP_SIZE, VALUE)
    n_entries = _merge(old, changes, changed, threshold, rounds, sums, out)
    return out._replace(features=out.features[:n_entries], starts=out.starts[: n_entries + 1])


def merge_group(
    old: Entries, changes: Array, changed: Features, n_features: int, threshold: float
) -> Group:
    """`changes` are the solutions of a group's blocks, whose lanes are its slots in order."""
    entries = _merged(old, changes, changed, threshold)
    return encode(entries, LANES * len(changes), n_features, value_size(threshold))


def pack_entries(matrix: Any) -> Group:
    """Store a canonical CSC matrix of slots x features as it is."""
    features = np.flatnonzero(np.diff(matrix.indptr))
    entries = Entries(
        readonly(features, INDEX),
        readonly(np.append(matrix.indptr[features], matrix.nnz), np.uint32),
        readonly(matrix.data, VALUE),
        readonly(matrix.indices, np.uint8),
    )
    no_changes = np.zeros((padded(matrix.shape[0]) // LANES, 1, LANES), VALUE)
    nothing = Features(np.empty(0, INDEX), np.empty(0, INDEX), np.empty(0, VALUE))
    size = FULL if (entries.values.view(np.uint32) & 0xFFFF).any() else HALF
    return encode(
        _merged(entries, no_changes, nothing, 0.0), matrix.shape[0], matrix.shape[1], size
    )
