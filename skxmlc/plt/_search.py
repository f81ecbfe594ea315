"""Best-first search, of which top-k, threshold, beam and BF* search are all settings."""

from typing import NamedTuple

import numpy as np

from skxmlc._core import heap
from skxmlc._core.dtypes import INDEX, VALUE, Array, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import LANES, bits_less, load, lowest_bit, splat
from skxmlc._core.packed import pack, partition, score_of, write_by_item
from skxmlc._core.sparse import Rows
from skxmlc.plt._scoring import Link, Scratch, expand, make_scratch
from skxmlc.plt._weights import Weights
from skxmlc.tree import Forest, reduce_up

_NONE = readonly(np.empty(0))


class Query(NamedTuple):
    """Find the k labels of highest slope * probability + offset among those above their floor.

    The arrays are by node, and bound everything below it. Empty ones mean 1, 0 and no floor.
    """

    k: int
    beam_width: int  # 0 for exact search.
    slopes: Array = _NONE
    offsets: Array = _NONE
    floors: Array = _NONE


def bound_subtrees(forest: Forest, by_label: Array, combine: np.ufunc, start: float) -> Array:
    at_leaves = np.where(forest.columns >= 0, by_label[forest.columns], start)
    return readonly(reduce_up(forest.parents, at_leaves, combine), np.float64)


class _State(NamedTuple):
    queue_keys: Array  # Nodes to visit, keyed by minus their bound.
    queue_nodes: Array
    found: Array  # Packed gains and labels, among them the k best so far.
    unsorted: Array  # k labels
    chosen: Array  # By label: its probability, once it has been among the best.
    expanded: Array  # By node, and...
    scored: Array  # ...by label: the last visit that did so. Ensembles only.
    beams: Array  # By tier: how many nodes were expanded.


@helper
def _gain(query: Query, node: int, probability: float) -> float:
    if len(query.slopes):
        return np.float32(query.slopes[node] * probability + query.offsets[node])
    return np.float32(probability)


@helper
def _passes(query: Query, node: int, probability: float) -> bool:
    return len(query.floors) == 0 or probability > query.floors[node]


@helper
def _mean_probability(
    forest: Forest, weights: Weights, link: Link, X: Rows, row: int, label: int, scratch: Scratch,
    expanded: Array, visit: int,
) -> float:  # fmt: skip
    """Return a label's mean over the trees, expanding what its paths still need."""
    total = 0.0
    for tree in range(len(forest.leaves)):
        leaf = forest.leaves[tree, label]
        while expanded[forest.parents[leaf]] != visit:
            node = np.int64(forest.parents[leaf])
            while node > 0 and expanded[forest.parents[node]] != visit:
                node = np.int64(forest.parents[node])
            expand(forest, weights, link, X, row, node, scratch)
            expanded[node] = visit
        total += scratch.probabilities[leaf]
    return np.float32(total / len(forest.leaves))


@helper
def _count_above(found: Array, gain: float) -> int:
    bar, count = pack(gain, 0), 0
    for i in range(len(found)):
        count += found[i] > bar
    return count


@helper
def _search_row(
    forest: Forest, weights: Weights, link: Link, X: Rows, row: int, query: Query, width: int,
    scratch: Scratch, state: _State, visit: int,
) -> tuple[int, bool]:  # fmt: skip
    """Leave the best labels in `state.found`; return their number and whether the beam cut any.

    Nodes leave the queue in falling order of their bound, so the first `width` of a level are
    that level's beam. In an ensemble a label's mean gain cannot beat a value unless its gain in
    some tree does, so one queue serves all trees.
    """
    keys, nodes, found = state.queue_keys, state.queue_nodes, state.found
    single, cut = len(forest.leaves) == 1, False
    for tier in range(len(state.beams)):
        state.beams[tier] = 0
    keys[0], nodes[0] = -np.inf, 0
    n_queued, n_found, bar = np.int64(1), np.int64(0), np.float32(-np.inf)
    while n_queued:
        if n_found >= query.k and _count_above(found[:n_found], -keys[0]) >= query.k:
            break
        if n_found >= 2 * query.k:
            partition(found, n_found, query.k)
            n_found, bar = query.k, score_of(found[query.k - 1])
        n_queued = heap.pop(keys, nodes, n_queued)
        node = np.int64(nodes[n_queued])
        label = forest.columns[node]
        if label >= 0:
            if state.scored[label] != visit:
                state.scored[label] = visit
                mean = _mean_probability(
                    forest, weights, link, X, row, label, scratch, state.expanded, visit
                )
                state.chosen[label], found[n_found] = mean, pack(_gain(query, node, mean), label)
                n_found += _passes(query, node, mean)
            continue
        state.beams[forest.tiers[node]] += 1
        if 0 < width < state.beams[forest.tiers[node]]:
            cut = True
            continue
        if single or state.expanded[node] != visit:
            expand(forest, weights, link, X, row, node, scratch)
            if not single:
                state.expanded[node] = visit
        stop = forest.first_child[node + 1]
        for first in range(forest.first_child[node], stop, LANES):
            bits = (1 << min(LANES, stop - first)) - 1
            if len(query.slopes) == 0:
                bits &= ~bits_less(load(scratch.probabilities, first), splat(bar))
            while bits:
                child = np.uint32(first + lowest_bit(bits))
                bits &= bits - 1
                probability, label = scratch.probabilities[child], forest.columns[child]
                gain = _gain(query, child, probability)
                if gain < bar or not _passes(query, child, probability):
                    continue
                if single and label >= 0:
                    state.chosen[label], found[n_found] = probability, pack(gain, label)
                    n_found += 1
                else:
                    n_queued = heap.push(keys, nodes, n_queued, -gain, np.int32(child))
    if n_found > query.k:
        partition(found, n_found, query.k)
    return min(n_found, query.k), cut


@kernel
def _search_rows(
    forest: Forest, weights: Weights, link: Link, X: Rows, rows: Array, query: Query,
    scratch: Scratch, state: _State, sizes: Array, labels: Array, probabilities: Array,
) -> int:  # fmt: skip
    """Search rows until the output may be full; return how many are done."""
    end = visit = np.int64(0)
    for i in range(len(rows)):
        if end + query.k > len(labels):
            return i
        row, width = np.int64(rows[i]), query.beam_width
        while True:
            visit += 1
            size, cut = _search_row(
                forest, weights, link, X, row, query, width, scratch, state, visit
            )
            if not cut or size == query.k or len(query.floors):
                break
            width *= 2  # The beam held fewer than k labels.
        write_by_item(state.found[:size], state.unsorted, labels[end:], probabilities[end:])
        for at in range(end, end + size):
            probabilities[at] = state.chosen[labels[at]]  # In place of the gains.
        sizes[i] = size
        end += size
    return len(rows)


def _scratch_for(forest: Forest, X: Rows, rows: Array) -> Scratch:
    return make_scratch(len(forest.parents), (X.indptr[rows + 1] - X.indptr[rows]).max())


def search(
    forest: Forest, weights: Weights, link: Link, X: Rows, rows: Array, query: Query
) -> tuple[Array, Array, Array]:
    """Return each row's number of labels found, and all their columns and probabilities."""
    n_nodes, (n_trees, n_labels) = len(forest.parents), forest.leaves.shape
    state = _State(
        queue_keys=np.empty(n_nodes, VALUE),
        queue_nodes=np.empty(n_nodes, INDEX),
        found=np.empty(n_labels, np.int64),
        unsorted=np.empty(query.k, INDEX),
        chosen=np.empty(n_labels, VALUE),
        expanded=np.zeros(n_nodes if n_trees > 1 else 0, INDEX),
        scored=np.zeros(n_labels if n_trees > 1 else 0, INDEX),
        beams=np.empty(forest.tiers[-1] + n_trees, INDEX),
    )
    room = query.k + (len(rows) - 1) * min(query.k, 1024)
    sizes, labels, probabilities = (
        np.empty(len(rows), INDEX),
        np.empty(room, INDEX),
        np.empty(room, VALUE),
    )
    scratch = _scratch_for(forest, X, rows)
    parts = []
    while len(rows):
        done = _search_rows(
            forest, weights, link, X, rows, query, scratch, state, sizes, labels, probabilities
        )
        end = sizes[:done].sum()
        parts.append((sizes[:done].copy(), labels[:end].copy(), probabilities[:end].copy()))
        state.expanded[:], state.scored[:], rows = 0, 0, rows[done:]
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


@kernel
def _score_pairs(
    forest: Forest, weights: Weights, link: Link, X: Rows, rows: Array, columns: Array,
    scratch: Scratch, expanded: Array, out: Array,
) -> None:  # fmt: skip
    for i in range(len(rows)):
        row = np.int64(rows[i])
        out[i] = _mean_probability(
            forest, weights, link, X, row, columns[i], scratch, expanded, row + 1
        )


def score_pairs(
    forest: Forest, weights: Weights, link: Link, X: Rows, rows: Array, columns: Array
) -> Array:
    """Return the probability of each pair. `rows` is sorted and not empty."""
    expanded, out = np.zeros(len(forest.parents), INDEX), np.empty(len(rows), VALUE)
    rows, columns = rows.astype(INDEX), columns.astype(INDEX)
    _score_pairs(
        forest, weights, link, X, rows, columns, _scratch_for(forest, X, rows), expanded, out
    )
    return out
