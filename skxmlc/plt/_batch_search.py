"""Top-k and beam search in one tree for many rows at once, node by node.

Row by row, nearly every weight that a search reads comes from main memory. Here each row asks
for its best few nodes, the requests are grouped by node so that its weights stay in the cache,
and that repeats until no row asks. The answers are those of `_search`, bit for bit.
"""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import LANES, bits_less, load, lowest_bit, prefetch, splat
from skxmlc._core.packed import item_of, pack, partition, score_of, write_by_item
from skxmlc._core.sparse import Rows
from skxmlc.plt._scoring import Link, Scratch, expand, make_scratch
from skxmlc.plt._weights import Weights
from skxmlc.tree import Forest

_MAX_FRONTIER = 8192  # An exact search through unsure nodes keeps most of them open.
_BEAM_FRONTIER = 512
_MAX_ROWS = 4096
_MAX_OPEN_NODES = 1 << 24  # Of a whole batch, at 16 bytes each.
_EXACT_QUOTA = 6  # Nodes a row asks for in a round, until it has found k labels.


class _Batch(NamedTuple):
    """By row: packed inner nodes that may yet be expanded, and packed labels."""

    frontiers: Array
    n_open: Array  # -1 once a frontier has overflowed.
    found: Array
    n_found: Array
    bars: Array  # What a label must reach: the k-th best probability at the last count.
    n_asked: Array  # The first so many of the frontier.
    starts: Array  # By node: where its requests go.
    requests: Array  # Packed probabilities and rows.
    unsorted: Array  # k labels


@helper
def _tighten(batch: _Batch, i: int, k: int) -> None:
    if batch.n_found[i] > k:
        partition(batch.found[i], batch.n_found[i], k)
        batch.n_found[i], batch.bars[i] = k, score_of(batch.found[i, k - 1])


@helper
def _ask(batch: _Batch, i: int, k: int, beam_width: int, round_: int) -> None:
    """Drop the nodes below the bar, and move the row's requests to the front of the rest."""
    _tighten(batch, i, k)
    frontier, n_open = batch.frontiers[i], np.int64(0)
    for at in range(batch.n_open[i]):
        frontier[n_open] = frontier[at]
        n_open += score_of(frontier[at]) >= batch.bars[i]
    quota = (
        beam_width
        if beam_width
        else _EXACT_QUOTA * (1 + round_ * round_ * (batch.bars[i] >= 0) // 4)
    )
    if n_open > quota:
        partition(frontier, n_open, quota)
    batch.n_asked[i] = min(n_open, quota)
    if batch.n_open[i] >= 0:
        batch.n_open[i] = batch.n_asked[i] if beam_width else n_open


@helper
def _group_requests(batch: _Batch) -> int:
    """Sort the requests by node, by counting; `starts` then holds where each node's end."""
    for node in range(len(batch.starts)):
        batch.starts[node] = 0
    for i in range(len(batch.n_open)):
        for at in range(batch.n_asked[i]):
            batch.starts[item_of(batch.frontiers[i, at])] += 1
    total = 0
    for node in range(len(batch.starts)):
        total, batch.starts[node] = total + batch.starts[node], total
    for i in range(len(batch.n_open)):
        frontier, n_asked = batch.frontiers[i], batch.n_asked[i]
        for at in range(n_asked):
            node = item_of(frontier[at])
            batch.requests[batch.starts[node]] = pack(score_of(frontier[at]), i)
            batch.starts[node] += 1
        for at in range(n_asked, batch.n_open[i]):
            frontier[at - n_asked] = frontier[at]
        batch.n_open[i] -= n_asked
    return total


@helper
def _take_children(
    forest: Forest, node: int, probabilities: Array, batch: _Batch, i: int, k: int
) -> None:
    stop = forest.first_child[node + 1]
    for first in range(forest.first_child[node], stop, LANES):
        if batch.n_found[i] + LANES > batch.found.shape[1]:
            _tighten(batch, i, k)
        bits = (1 << min(LANES, stop - first)) - 1
        bits &= ~bits_less(load(probabilities, first), splat(batch.bars[i]))
        while bits:
            child = np.uint32(first + lowest_bit(bits))
            bits &= bits - 1
            if forest.columns[child] >= 0:
                batch.found[i, batch.n_found[i]] = pack(probabilities[child], forest.columns[child])
                batch.n_found[i] += 1
            elif 0 <= batch.n_open[i] < batch.frontiers.shape[1]:
                batch.frontiers[i, batch.n_open[i]] = pack(probabilities[child], np.int32(child))
                batch.n_open[i] += 1
            else:
                batch.n_open[i] = -1


@kernel
def _run_rounds(
    forest: Forest, weights: Weights, link: Link, X: Rows, first_row: int, beam_width: int,
    batch: _Batch, scratch: Scratch, labels: Array, probabilities: Array,
) -> None:  # fmt: skip
    """`labels` and `probabilities` are rows x k, and a short or overflowed row is left alone."""
    k = labels.shape[1]
    for i in range(len(labels)):
        batch.frontiers[i, 0] = pack(np.float32(1), np.int32(0))
    for round_ in range(len(forest.parents)):
        for i in range(len(labels)):
            _ask(batch, i, k, beam_width, round_)
        total = _group_requests(batch)
        if total == 0:
            break
        node = np.int64(0)
        for at in range(total):
            while at >= batch.starts[node]:
                node += 1
            i, probability = item_of(batch.requests[at]), score_of(batch.requests[at])
            ahead = X.indptr[first_row + item_of(batch.requests[min(at + 1, total - 1)])]
            for line in range(6):
                prefetch(X.indices, ahead + LANES * line)
                prefetch(X.data, ahead + LANES * line)
            if probability >= batch.bars[i]:
                scratch.probabilities[node] = probability
                expand(forest, weights, link, X, first_row + i, node, scratch)
                _take_children(forest, node, scratch.probabilities, batch, i, k)
    for i in range(len(labels)):
        if batch.n_found[i] == k and batch.n_open[i] == 0:
            write_by_item(batch.found[i, :k], batch.unsorted, labels[i], probabilities[i])


def _room(forest: Forest, beam_width: int) -> int:
    n_inner = len(forest.columns) - forest.leaves.shape[1]
    return min(n_inner, _MAX_FRONTIER, _BEAM_FRONTIER if beam_width else n_inner)


def most_rows(forest: Forest, beam_width: int) -> int:
    """Return how many rows a batch may have."""
    return min(_MAX_ROWS, _MAX_OPEN_NODES // _room(forest, beam_width))


def search_batch(
    forest: Forest, weights: Weights, link: Link, X: Rows, rows: slice, k: int, beam_width: int
) -> tuple[Array, Array]:
    """Return rows x k labels and probabilities. Rows of -1 need the row-by-row search."""
    n_rows, inner = rows.stop - rows.start, np.flatnonzero(forest.columns < 0)
    room = _room(forest, beam_width)
    batch = _Batch(
        frontiers=np.empty((n_rows, room), np.int64),
        n_open=np.ones(n_rows, np.int64),
        found=np.empty((n_rows, 2 * k + LANES), np.int64),
        n_found=np.zeros(n_rows, np.int64),
        bars=np.full(n_rows, -1, VALUE),
        n_asked=np.zeros(n_rows, np.int64),
        starts=np.empty(inner[-1] + 1, np.int64),
        requests=np.empty(n_rows * room, np.int64),
        unsorted=np.empty(k, INDEX),
    )
    scratch = make_scratch(len(forest.parents), np.diff(X.indptr[rows.start : rows.stop + 1]).max())
    out = np.full((n_rows, k), -1, INDEX), np.empty((n_rows, k), VALUE)
    _run_rounds(forest, weights, link, X, rows.start, beam_width, batch, scratch, *out)
    return out
