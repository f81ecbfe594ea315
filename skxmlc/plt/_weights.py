"""Fitted weights, stored by feature so that one pass over a row scores many siblings.

A *group* is a run of up to GROUP_SIZE siblings. For each feature that any of them uses it has an
*entry*: a run of `values`, with the sibling of each in `slots`. An entry as long as the group's
padded width is dense, and is read as whole vectors.
"""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, offsets_of, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import LANES, absolute, bits_less, count_bits, load, lowest_bit, splat
from skxmlc.plt._problem import Features

GROUP_SIZE = 128
_DENSE_SHARE = 3  # An entry is stored dense when one in this many of its places is used.
SPARE = 4 * LANES  # Zeros after the last entry, since entries are read in whole vectors.
_BITMAP_SHARE = 128  # A group gets a bitmap when it uses one in this many features.

# Columns of Weights.groups, each saying where the group's part of an array starts.
DIRECTORY, STARTS, VALUES = range(3)


class Weights(NamedTuple):
    """The linear models of all the nodes of a forest."""

    biases: Array  # By node. Infinite where the training rows were all positive, or all negative.
    first_group: Array  # By parent node, with one more at the end.
    groups: Array  # (n_groups + 1, 3)
    # Finds a feature's entry. It is either a bitmap, two words for each 32 features: their bits
    # and the number of entries before them; or, if shorter than that, the sorted features.
    directory: Array
    starts: Array  # Where each entry starts in its group's values, with one more at the end.
    values: Array
    slots: Array


class Group(NamedTuple):
    """One group's part of the arrays."""

    directory: Array
    starts: Array
    values: Array
    slots: Array


@helper
def bitmap_length(n_features: int) -> int:
    return 2 * ((n_features + 31) // 32)


@helper
def padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@kernel
def _find_kept(
    solutions: Array, features: Features, threshold: float, width: int, masks: Array, lengths: Array
) -> None:
    for i in range(len(features.ids)):
        scale, count = splat(abs(features.multipliers[i])), 0
        for block in range(len(solutions)):
            weights = load(solutions, LANES * (block * solutions.shape[1] + features.sources[i]))
            masks[i, block] = bits_less(splat(threshold), absolute(weights) * scale)
            count += count_bits(masks[i, block])
        lengths[i] = padded(width) if count * _DENSE_SHARE >= padded(width) else count


@kernel
def _write_entries(
    solutions: Array, features: Features, masks: Array, lengths: Array, lane_slots: Array,
    width: int, n_features: int, group: Group,
) -> None:  # fmt: skip
    """Fill a zeroed group."""
    entry = end = 0
    for i in range(len(features.ids)):
        if lengths[i] == 0:
            continue
        feature, at = features.ids[i], end
        for block in range(len(solutions)):
            bits = np.int64(masks[i, block])
            while bits:
                lane = lowest_bit(bits)
                bits &= bits - 1
                slot = lane_slots[LANES * block + lane]
                at = end + slot if lengths[i] == padded(width) else at
                group.values[at] = (
                    solutions[block, features.sources[i], lane] * features.multipliers[i]
                )
                group.slots[at] = slot
                at += 1
        if len(group.directory) == bitmap_length(n_features):
            word = 2 * (feature >> 5)
            if group.directory[word] == 0:
                group.directory[word + 1] = entry
            group.directory[word] |= 1 << (feature & 31)
        else:
            group.directory[entry] = feature
        entry, end = entry + 1, end + lengths[i]
        group.starts[entry] = end


def make_group(n_entries: int = 0, n_values: int = 0, n_features: int = 1) -> Group:
    bitmap = n_entries * _BITMAP_SHARE >= n_features or n_entries >= bitmap_length(n_features)
    return Group(
        np.zeros(bitmap_length(n_features) if bitmap else n_entries, np.uint32),
        np.zeros(n_entries + 1, np.uint32),
        np.zeros(n_values, VALUE),
        np.zeros(n_values, np.uint8),
    )


def pack_group(
    solutions: Array,
    features: Features,
    lane_slots: Array,
    width: int,
    n_features: int,
    threshold: float,
) -> Group:
    """Keep the weights above the threshold. Lane i of `solutions` is sibling `lane_slots[i]`."""
    masks = np.empty((len(features.ids), len(solutions)), np.uint16)
    lengths = np.empty(len(features.ids), INDEX)
    _find_kept(solutions, features, threshold, width, masks, lengths)
    group = make_group(int(np.count_nonzero(lengths)), lengths.sum(dtype=OFFSET), n_features)
    lane_slots = readonly(lane_slots, INDEX)
    _write_entries(solutions, features, masks, lengths, lane_slots, width, n_features, group)
    return group


def count_groups(first_child: Array) -> Array:
    """Return where each node's groups start."""
    return offsets_of(-(-np.diff(first_child) // GROUP_SIZE)).astype(INDEX)


def pack_dense(first_child: Array, matrix: Array, biases: Array) -> Weights:
    """Store a nodes x features matrix of weights."""
    n_features = matrix.shape[1]
    ids = np.arange(n_features, dtype=INDEX)
    features, groups = Features(ids, ids, np.ones(n_features, VALUE)), []
    for parent in np.flatnonzero(np.diff(first_child)):
        for first in range(first_child[parent], first_child[parent + 1], GROUP_SIZE):
            width = int(min(GROUP_SIZE, first_child[parent + 1] - first))
            lanes = np.zeros((padded(width), n_features), VALUE)
            lanes[:width] = matrix[first : first + width]
            solutions = lanes.reshape(-1, LANES, n_features).transpose(0, 2, 1).copy()
            groups.append(pack_group(solutions, features, np.arange(width), width, n_features, 0.0))
    return join_groups(biases.astype(VALUE), count_groups(first_child), groups)


def join_groups(biases: Array, first_group: Array, groups: list[Group]) -> Weights:
    """Concatenate the groups, emptying the list on the way to keep the peak of memory low."""
    bounds = np.column_stack([offsets_of([len(g[part]) for g in groups]) for part in range(3)])
    parts = DIRECTORY, STARTS, VALUES, VALUES
    arrays = [
        np.zeros(bounds[-1, part] + SPARE, like.dtype)
        for part, like in zip(parts, groups[0], strict=True)
    ]
    while groups:
        for array, part, piece in zip(arrays, parts, groups.pop(), strict=True):
            array[bounds[len(groups), part] : bounds[len(groups) + 1, part]] = piece
    return Weights(biases, first_group, bounds, *arrays)
