"""Read a group's models out of the stored weights, and store them with an update's changes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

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
from skxmlc._core.select import item_of, pack, partition, score_of
from skxmlc._core.sparse import Rows, stack_rows
from skxmlc.tree.search._batches import Model
from skxmlc.tree.search._scoring import Scratch, add_margins, make_scratch
from skxmlc.tree.solving._problem import Features
from skxmlc.tree.solving._weights import (
    DENSE_SHARE,
    FULL,
    GROUP_SIZE,
    HALF,
    Entries,
    Group,
    Weights,
    decode,
    encode,
    group_at,
    join_groups,
    make_group,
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
    """Add the solutions of a group's blocks to its weights. Their lanes are its slots in order."""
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


class Stored(NamedTuple):
    """Group `number` of `weights`, which has `width` siblings."""

    weights: Weights
    number: int
    width: int
    n_features: int

    def entries(self) -> Entries:
        return decode(*self)


def thaw(model: Model, origins: Array) -> Stored:
    """Return a group whose slots hold these nodes' weights, and none for a negative origin.

    Siblings that have only been joined by new ones are read where they are stored.
    """
    forest, weights, link = model
    slots = np.flatnonzero(origins >= 0)
    if not len(slots):
        return _store_alone(make_group(), len(origins), model)
    parents = forest.parents[origins[slots]]
    earlier, old_slots = np.divmod(origins[slots] - forest.first_child[parents], GROUP_SIZE)
    numbers = weights.first_group[parents] + earlier
    n_siblings = forest.first_child[parents + 1] - forest.first_child[parents]
    widths = np.minimum(n_siblings - GROUP_SIZE * earlier, GROUP_SIZE)
    if (numbers == numbers[0]).all():
        same = np.arange(widths[0])
        if np.array_equal(slots, same) and np.array_equal(old_slots, same):
            return Stored(weights, int(numbers[0]), len(slots), link.n_features)
    rows = [sp.csr_array((1, link.n_features), dtype=VALUE)]  # For the slots without weights.
    picks = np.zeros(len(origins), INDEX)
    for position, number in enumerate(np.unique(numbers)):
        width = int(widths[numbers == number][0])
        rows.append(by_slot(Stored(weights, number, width, link.n_features)))
        picks[slots[numbers == number]] = 1 + GROUP_SIZE * position + old_slots[numbers == number]
    return _store_alone(pack_entries(stack_rows(rows)[picks].tocsc()), len(origins), model)


def _store_alone(group: Group, width: int, model: Model) -> Stored:
    weights = join_groups(model.weights.biases, model.weights.first_group, [group])
    return Stored(Weights(*map(readonly, weights)), 0, width, model.link.n_features)


def repacked(model: Model, origins: Array) -> Group:
    """Return what `thaw` does as a stored group, with a slot for each origin."""
    stored, width = thaw(model, origins), len(origins)
    if padded(stored.width) != padded(width):
        return pack_entries(by_slot(stored)[:width].tocsc())
    parts = map(slice, *stored.weights.groups[stored.number : stored.number + 2])
    arrays = (getattr(stored.weights, name) for name in Group._fields)
    return Group(*(array[part] for array, part in zip(arrays, parts, strict=True)))


def by_slot(stored: Stored) -> sp.csr_array:
    """Return the weights as GROUP_SIZE x features."""
    features, starts, values, slots = stored.entries()
    arrays = values, slots.astype(INDEX), starts.astype(INDEX)
    rows = sp.csc_array(arrays, shape=(GROUP_SIZE, len(features))).tocsr()
    rows.eliminate_zeros()  # The gaps in dense entries.
    arrays = rows.data, features[rows.indices], rows.indptr
    return sp.csr_array(arrays, shape=(GROUP_SIZE, stored.n_features))


@kernel
def _fill_margins(stored: Stored, X: Rows, scratch: Scratch, out: Array) -> None:
    group = group_at(stored.weights, stored.number)
    for row in range(len(out)):
        for slot in range(GROUP_SIZE):
            scratch.margins[0, slot] = 0
        scratch.rows[0] = row
        add_margins(group, padded(stored.width), stored.n_features, X, 1, 0, scratch)
        for slot in range(stored.width):
            out[row, slot] += scratch.margins[0, slot]


def margins_of(stored: Stored, X: Rows, biases: Array) -> Array:
    """Return rows x `len(biases)`, which is at least the stored width."""
    out = np.tile(biases.astype(VALUE), (len(X.indptr) - 1, 1))
    _fill_margins(stored, X, make_scratch(0, np.diff(X.indptr).max(initial=0)), out)
    return out


@kernel
def _select(
    entries: Entries, signed: bool, keys: Array, counts: Array, bars: Array, out: tuple
) -> None:
    """A slot's keys fill up to twice the number wanted, and are then cut to the better half."""
    features, values = out
    most = features.shape[1]
    for entry in range(len(entries.features)):
        for at in range(np.uint64(entries.starts[entry]), np.uint64(entries.starts[entry + 1])):
            slot, value = entries.slots[at], entries.values[at]
            size = abs(value) if signed else value
            if size > bars[slot]:
                keys[slot, counts[slot]] = pack(size, 2 * entry + (value < 0))
                counts[slot] += 1
                if counts[slot] == 2 * most:
                    partition(keys[slot], 2 * most, most)
                    counts[slot], bars[slot] = most, score_of(keys[slot, most - 1])
    for slot in range(len(counts)):
        partition(keys[slot], counts[slot], min(counts[slot], most))
        for at in range(min(counts[slot], most)):
            item = item_of(keys[slot, at])
            features[slot, at] = entries.features[item >> 1]
            values[slot, at] = score_of(keys[slot, at]) * (1 - 2 * (item & 1))


def largest_weights(entries: Entries, width: int, most: int, signed: bool) -> tuple[Array, Array]:
    """Return width x most features and weights: the largest positive ones, or of either sign.

    Where a slot has fewer, the rest are zero.
    """
    out = np.zeros((width, most), INDEX), np.zeros((width, most), VALUE)
    keys, counts = np.empty((width, 2 * most), np.int64), np.zeros(width, np.int64)
    _select(entries, signed, keys, counts, np.zeros(width, VALUE), out)
    return out
