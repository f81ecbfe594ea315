"""Add an update's changes to a group's old weights, and store the sums for the search."""

from typing import Any, NamedTuple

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
    splat,
    store,
)
from skxmlc.plt._problem import Features
from skxmlc.plt._weights import _DENSE_SHARE, GROUP_SIZE, Group, bitmap_length, make_group, padded


class Entries(NamedTuple):
    """A `Group` whose directory is always the sorted features."""

    features: Array
    starts: Array
    values: Array
    slots: Array


@helper
def _write_sums(sums: Array, size: int, threshold: float, out: Entries, end: int) -> int:
    """Write the sums above the threshold as one entry, and return its length."""
    count = 0
    for first in range(0, size, LANES):
        count += count_bits(bits_less(splat(threshold), absolute(load(sums, first))))
    dense, at = count * _DENSE_SHARE >= size, end
    for first in range(0, size if count else 0, LANES):
        bits = bits_less(splat(threshold), absolute(load(sums, first)))
        while bits:
            slot = first + lowest_bit(bits)
            bits &= bits - 1
            place = np.uint64(end + slot if dense else at)
            out.values[place], out.slots[place] = sums[np.uint64(slot)], slot
            at += 1
    return size if dense else count


@kernel
def _merge(
    old: Entries, changes: Array, changed: Features, threshold: float, sums: Array, out: Entries
) -> int:
    """Walk both sorted lists of features. Fill a zeroed `out`, and return its number of entries."""
    size, n_old, n_changed = LANES * len(changes), len(old.features), len(changed.ids)
    i = j = n_entries = end = 0
    while i < n_old or j < n_changed:
        in_old = j == n_changed or (i < n_old and old.features[i] <= changed.ids[j])
        in_changed = i == n_old or (j < n_changed and changed.ids[j] <= old.features[i])
        start = np.int64(old.starts[i])
        length: Any = np.int64(old.starts[i + in_old]) - start
        if not in_changed and (length == size or length * _DENSE_SHARE < size):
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
            length = _write_sums(sums, size, threshold, out, end)
        if length:
            out.features[n_entries] = old.features[i] if in_old else changed.ids[j]
            n_entries, end = n_entries + 1, end + length
            out.starts[n_entries] = end
        i, j = i + in_old, j + in_changed
    return n_entries


@kernel
def _fill_bitmap(features: Array, directory: Array) -> None:
    for entry in range(len(features) - 1, -1, -1):
        word = 2 * (features[entry] >> 5)
        directory[word] |= 1 << (features[entry] & 31)
        directory[word + 1] = entry


def merge_group(
    old: Entries, changes: Array, changed: Features, n_features: int, threshold: float
) -> Group:
    """`changes` are the solutions of a group's blocks, whose lanes are its slots in order."""
    n_entries = min(len(old.features) + len(changed.ids), n_features)
    room = n_entries * LANES * len(changes)  # Most of it is never touched, and takes no memory.
    out = Entries(
        np.empty(n_entries, INDEX),
        np.zeros(n_entries + 1, np.uint32),
        np.zeros(room, VALUE),
        np.zeros(room, np.uint8),
    )
    n_entries = _merge(old, changes, changed, threshold, np.empty(GROUP_SIZE, VALUE), out)
    features, end = out.features[:n_entries], out.starts[n_entries]
    directory = make_group(n_entries, 0, n_features).directory
    if len(directory) == bitmap_length(n_features):
        _fill_bitmap(features, directory)
    else:
        directory[:] = features
    for part in out.values, out.slots:
        part.resize(int(end), refcheck=False)  # Gives the rest back without copying.
    return Group(directory, out.starts[: n_entries + 1].copy(), out.values, out.slots)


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
    return merge_group(entries, no_changes, nothing, matrix.shape[1], 0.0)
