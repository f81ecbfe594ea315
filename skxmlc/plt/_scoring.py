"""The probabilities of one node's children for one row."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array
from skxmlc._core.jit import helper
from skxmlc._core.lanes import (
    LANES,
    copy_bytes,
    count_bits,
    exp,
    load,
    load_packed,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    where_less,
)
from skxmlc._core.sparse import Rows, row_entries
from skxmlc.plt._weights import (
    GROUP_SIZE,
    Group,
    Weights,
    bitmap_length,
    count_sparse,
    group_at,
    locate,
    padded,
)
from skxmlc.tree import Forest

_MAX_TERMS = 1024


class Link(NamedTuple):
    """How margins become probabilities."""

    hinge: bool
    exclusive: bool  # Siblings' probabilities are scaled to sum to 1.
    n_features: int


class Scratch(NamedTuple):
    probabilities: Array  # By node, with LANES to spare; valid under expanded parents.
    margins: Array  # GROUP_SIZE
    entries: Array  # These three are one longer than the longest row.
    lengths: Array
    inputs: Array
    terms: Array  # Products of sparse entries, waiting to be added, and...
    term_slots: Array  # ...where each goes.


def make_scratch(n_nodes: int, longest_row: int) -> Scratch:
    return Scratch(
        np.empty(n_nodes + LANES, VALUE),
        np.zeros(GROUP_SIZE, VALUE),
        np.empty(longest_row + 1, np.int64),
        np.empty(longest_row + 1, np.int64),
        np.empty(longest_row + 1, VALUE),
        np.empty(_MAX_TERMS + GROUP_SIZE, VALUE),
        np.empty(_MAX_TERMS + GROUP_SIZE, np.uint8),
    )


@helper
def _find_entries(directory: Array, n_features: int, X: Rows, row: int, scratch: Scratch) -> int:
    """List the entries of the row's features, with the row's values. No branch waits on memory."""
    n_found, (indices, data) = np.uint64(0), row_entries(X, row)
    if len(directory) == bitmap_length(n_features):
        for at in range(np.uint64(len(data))):
            feature = np.uint32(indices[at])
            word, bit = np.uint32(2 * (feature >> 5)), feature & 31
            bits = np.int64(directory[word])
            before = count_bits(bits & ((1 << bit) - 1))
            scratch.entries[n_found] = directory[np.uint32(word + 1)] + before
            scratch.inputs[n_found] = data[at]
            n_found += np.uint64((bits >> bit) & 1)
    elif len(directory):
        for position in range(len(data)):
            low, size = 0, len(directory)
            while size > 1:
                half = size >> 1
                low += half * (directory[low + half] <= indices[position])
                size -= half
            scratch.entries[n_found], scratch.inputs[n_found] = low, data[position]
            n_found += np.uint64(directory[low] == indices[position])
    return np.int64(n_found)


@helper
def _add_terms(scratch: Scratch, n_terms: int) -> None:
    for i in range(np.uint64(n_terms)):
        scratch.margins[scratch.term_slots[i]] += scratch.terms[i]


@helper
def _add_sparse(values: Array, size: int, width: int, n_found: int, scratch: Scratch) -> int:
    """Add the sparse entries; move the dense ones to the front, and return their number.

    A loop over each short entry would end in a mispredicted branch. So entries are copied end to
    end, in whole vectors that overlap, and added in one long loop.
    """
    n_dense = n_terms = 0
    for i in range(n_found):
        start, n_bytes, value = scratch.entries[i], scratch.lengths[i], scratch.inputs[i]
        scratch.entries[np.uint64(n_dense)], scratch.inputs[np.uint64(n_dense)] = start, value
        n_dense += n_bytes == size * width
        length = count_sparse(n_bytes, size) * (n_bytes != size * width)
        at = 0
        while True:
            weights = load_packed(values, start + size * at, size)
            store(scratch.terms, n_terms + at, splat(value) * weights)
            copy_bytes(values, start + size * length + at, scratch.term_slots, n_terms + at)
            at += LANES
            if at >= length:
                break
        n_terms += length
        if n_terms >= _MAX_TERMS:
            _add_terms(scratch, n_terms)
            n_terms = 0
    _add_terms(scratch, n_terms)
    return n_dense


@helper
def _add_dense(values: Array, size: int, width: int, n_dense: int, scratch: Scratch) -> None:
    """Add four vectors at a time. What lands past `width` is never read."""
    margins = scratch.margins
    if width == LANES:
        a = load(margins, 0)
        for i in range(n_dense):
            a += splat(scratch.inputs[i]) * load_packed(values, scratch.entries[i], size)
        store(margins, 0, a)
        return
    for lane in range(0, width, 4 * LANES):
        a = b = c = d = splat(0)
        for i in range(n_dense):
            value, at = splat(scratch.inputs[i]), scratch.entries[i] + size * lane
            a += value * load_packed(values, at, size)
            b += value * load_packed(values, at + size * LANES, size)
            c += value * load_packed(values, at + size * 2 * LANES, size)
            d += value * load_packed(values, at + size * 3 * LANES, size)
        store(margins, lane, load(margins, lane) + a)
        store(margins, lane + LANES, load(margins, lane + LANES) + b)
        store(margins, lane + 2 * LANES, load(margins, lane + 2 * LANES) + c)
        store(margins, lane + 3 * LANES, load(margins, lane + 3 * LANES) + d)


@helper
def add_margins(
    group: Group, width: int, n_features: int, X: Rows, row: int, scratch: Scratch
) -> None:
    """Add the row's products with a group of this padded width to `scratch.margins`."""
    n_found, size = _find_entries(group.directory, n_features, X, row, scratch), group.bases[0]
    for i in range(n_found):
        scratch.entries[i], scratch.lengths[i] = locate(group, scratch.entries[i])
        prefetch(group.values, scratch.entries[i])
    n_dense = _add_sparse(group.values, size, width, n_found, scratch)
    _add_dense(group.values, size, width, n_dense, scratch)


@helper
def _link(margins: Any, hinge: bool) -> Any:
    """A finite margin never gives exactly 0 or 1; minus infinity gives 0."""
    one = splat(1)
    clipped = minimum(maximum(margins, splat(-60)), splat(16))
    if hinge:
        shortfall = maximum(one - clipped, splat(4e-4))
        result = exp(maximum(splat(0) - shortfall * shortfall, splat(-60)))
    else:
        result = one / (one + exp(splat(0) - clipped))
    return where_less(splat(-np.inf), margins, result, splat(0))


@helper
def expand(
    forest: Forest, weights: Weights, link: Link, X: Rows, row: int, node: int, scratch: Scratch
) -> None:
    """Write the probabilities of the node's children, given that its own is written."""
    first, stop = forest.first_child[node], forest.first_child[node + 1]
    margins, probabilities = scratch.margins, scratch.probabilities
    for group in range(weights.first_group[node], weights.first_group[node + 1]):
        start = first + GROUP_SIZE * (group - weights.first_group[node])
        width = min(GROUP_SIZE, stop - start)
        biases, children = weights.biases[start:], probabilities[start:]
        for slot in range(width):
            margins[slot] = biases[slot]
        for slot in range(width, GROUP_SIZE):
            margins[slot] = 0
        add_margins(group_at(weights, group), padded(width), link.n_features, X, row, scratch)
        for lane in range(0, width, LANES):
            store(margins, lane, _link(load(margins, lane), link.hinge))
        for slot in range(width):
            children[slot] = margins[slot]
    children = probabilities[first:stop]
    scale = probabilities[node] if node else np.float32(1)
    if link.exclusive and node:
        total = 1e-300
        for slot in range(len(children)):
            total += children[slot]
        for slot in range(len(children)):
            children[slot] /= total
    for slot in range(len(children)):
        children[slot] *= scale
