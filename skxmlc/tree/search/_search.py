"""The search of a forest, of which top-k, threshold, beam and BF* search are all settings.

Row by row, nearly every weight that a search reads would come from main memory. So each row of a
batch asks for its best few nodes, the requests are grouped by node, whose weights then stay in the
cache, and that repeats until no row asks. A row's answer does not depend on the other rows.
"""

from functools import lru_cache
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array
from skxmlc._core.jit import frozen, helper, kernel, routine
from skxmlc._core.lanes import LANES, bits_less, load, lowest_bit, prefetch, splat
from skxmlc._core.parallel import check_cancelled
from skxmlc._core.select import item_of, pack, partition, score_of, write_by_item
from skxmlc._core.sparse import Rows, longest_row, row_entries
from skxmlc.tree.search._means import Journal, choose_by_means, make_journal, note_children
from skxmlc.tree.search._query import NO_BAR, Query, gain_of, keep_best
from skxmlc.tree.search._scoring import (
    TILE,
    Link,
    Scratch,
    bound_children,
    fetch_node,
    fill_margins,
    link_children,
    make_scratch,
    read_biases,
    warm_up,
)
from skxmlc.tree.shape._forest import Forest
from skxmlc.tree.solving._weights import GROUP_SIZE, Weights

_BATCH_BYTES = 1 << 27  # Of room for the worst case, most of which is never touched.
_LARGE_QUOTA = 16  # From here on a row's bar hardly rises, so rounds need not be small.
_SHORT_ROW = 1024
_NO_JOURNAL = make_journal(0, 0, 0)


class _Batch(NamedTuple):
    """The state of each row's search. Nodes and labels are packed with their probabilities."""

    rows: Array  # Of X.
    frontiers: Array  # Inner nodes that may yet be expanded.
    n_open: Array
    quotas: Array  # How many of them exact search may ask for in a round.
    n_asked: Array  # The last so many of the frontier are this round's requests.
    found: Array  # Labels, among them the best so far.
    n_found: Array
    bars: Array  # What a gain must reach: the k-th best at the last count.


class _Round(NamedTuple):
    nodes: Array  # Those that some row asks for.
    ends: Array  # By a node's first group: where its requests end. Zero between rounds.
    requests: Array  # Packed probabilities and places in the batch.
    tile: Array  # The requests that are being scored together.
    keys: Array  # Twice as long as a frontier or a row's labels.
    gains: Array  # Of a node's children.


@helper
def _has_several_beams(forest: Forest, query: Query) -> bool:
    """An ensemble's beams keep nodes below the bar, which says too little about the means."""
    return query.beam_width > 0 and len(forest.leaves) > 1


@helper
def _ask(forest: Forest, query: Query, frontier: Array, quota: int, tree: int, keys: Array) -> int:
    """Move the best nodes of one tree, or of any if it is -1, to the end; return their number."""
    if tree < 0 and quota >= len(frontier):
        return len(frontier)
    size, least = np.uint64(len(frontier)), pack(np.float32(NO_BAR), 0)
    for at in range(size):
        node = item_of(frontier[at])
        key = pack(gain_of(query, node, score_of(frontier[at])), node)
        counts = tree < 0 or forest.tiers[node] % len(forest.leaves) == tree
        keys[at] = keys[size + at] = key if counts else least - 1
    if quota < len(frontier):
        partition(keys, len(frontier), quota)
        least = max(least, keys[quota - 1])
    n_left = np.uint64(0)
    for at in range(size):
        frontier[at], frontier[n_left] = frontier[n_left], frontier[at]
        n_left += np.uint64(keys[size + at] < least)
    return np.int64(size - n_left)


@helper
def _next_quota(forest: Forest, batch: _Batch, i: int, frontier: Array) -> int:
    """Return how many nodes exact search asks for: few until there is a bar, and then ever more."""
    if batch.bars[i] == NO_BAR:
        batch.quotas[i] += len(forest.leaves) / 2
        n_possible = 0  # Labels without training rows hang under a node of probability 0.
        for packed in frontier:
            n_possible += score_of(packed) > 0
        return max(1, min(int(batch.quotas[i]), n_possible or len(frontier)))
    quota = batch.quotas[i] = min(2 * batch.quotas[i], len(forest.parents))
    takes_rest = quota >= _LARGE_QUOTA * len(forest.leaves) and len(frontier) <= 4 * quota
    return len(frontier) if takes_rest else int(quota)


@helper
def _raise_bar(forest: Forest, query: Query, batch: _Batch, i: int, keys: Array) -> None:
    size, batch.bars[i] = keep_best(batch.found[i], batch.n_found[i], query.k, query, forest, keys)
    batch.n_found[i] = size


@helper
def _keep_beam(frontier: Array, first: int) -> tuple[int, int]:
    """Keep only the nodes from `first` on. Return their number, and how many to ask for now.

    Nodes of probability 0 wait for the others. They hold the labels without training rows, which
    may be very many, and by their turn the row mostly has a bar that rules them out.
    """
    size, n_waiting = len(frontier) - first, 0
    for at in range(size):
        frontier[at] = frontier[first + at]
        if score_of(frontier[at]) == 0:
            frontier[at], frontier[n_waiting] = frontier[n_waiting], frontier[at]
            n_waiting += 1
    return size, size - n_waiting or size


@helper
def _plan_row(forest: Forest, query: Query, batch: _Batch, i: int, keys: Array) -> None:
    """Drop the nodes below the bar, and choose the row's requests among the rest."""
    if batch.n_found[i] > query.k + query.k // 4:
        _raise_bar(forest, query, batch, i, keys)
    frontier, n_open, by_tree = batch.frontiers[i], np.uint64(0), _has_several_beams(forest, query)
    bar = np.float32(NO_BAR) if by_tree else batch.bars[i]
    for at in range(np.uint64(batch.n_open[i])):
        packed = frontier[n_open] = frontier[at]
        n_open += np.uint64(gain_of(query, item_of(packed), score_of(packed)) >= bar)
    n_left = np.int64(n_open)
    quota = query.beam_width or _next_quota(forest, batch, i, frontier[:n_left])
    for tree in range(len(forest.leaves) if by_tree else 1):
        n_left -= _ask(forest, query, frontier[:n_left], quota, tree if by_tree else -1, keys)
    if query.beam_width:
        batch.n_open[i], batch.n_asked[i] = _keep_beam(frontier[: np.int64(n_open)], n_left)
    else:
        batch.n_open[i], batch.n_asked[i] = n_open, np.int64(n_open) - n_left


@helper
def _group_requests(first_group: Array, batch: _Batch, round_: _Round) -> int:
    """Sort the requests by node, by counting, and return the number of nodes."""
    ends, n_nodes, total = round_.ends, np.uint64(0), 0
    for i in range(len(batch.rows)):
        for packed in batch.frontiers[i, batch.n_open[i] - batch.n_asked[i] : batch.n_open[i]]:
            node = round_.nodes[n_nodes] = np.uint32(item_of(packed))
            n_nodes += np.uint64(ends[np.uint32(first_group[node])] == 0)
            ends[np.uint32(first_group[node])] += 1
    for node in round_.nodes[:n_nodes]:
        total, ends[first_group[node]] = total + ends[first_group[node]], total
    for i in range(len(batch.rows)):
        for packed in batch.frontiers[i, batch.n_open[i] - batch.n_asked[i] : batch.n_open[i]]:
            group = np.uint32(first_group[np.uint32(item_of(packed))])
            round_.requests[np.uint64(ends[group])] = pack(score_of(packed), i)
            ends[group] += 1
        batch.n_open[i] -= batch.n_asked[i]
        batch.n_asked[i] = 0
    return np.int64(n_nodes)


@helper
def _take_children(
    forest: Forest, query: Query, node: int, probabilities: Array, batch: _Batch, i: int,
    round_: _Round,
) -> None:  # fmt: skip
    """Add the children that reach the row's bar to its labels or its frontier."""
    first, gains = np.int64(forest.first_child[node]), probabilities
    n_children = forest.first_child[node + 1] - first
    if len(query.slopes) or len(query.floors):
        gains = round_.gains
        for slot in range(np.uint64(n_children)):
            gains[slot] = gain_of(query, np.uint64(first) + slot, probabilities[slot])
    found, frontier, bar = batch.found[i], batch.frontiers[i], batch.bars[i]
    n_found, n_open = batch.n_found[i], batch.n_open[i]
    keeps_nodes = _has_several_beams(forest, query)
    for start in range(0, n_children, 4 * LANES):
        if n_found > 2 * query.k:
            n_found, bar = keep_best(found, n_found, query.k, query, forest, round_.keys)
        least, low = splat(NO_BAR if keeps_nodes else bar), 0
        for lane in range(0, 4 * LANES, LANES):
            low |= bits_less(load(gains, start + lane), least) << lane
        bits = ~low if n_children - start >= 64 else ~low & ((1 << (n_children - start)) - 1)
        while bits:
            slot = start + lowest_bit(bits)
            bits &= bits - 1
            probability = probabilities[np.uint64(slot)]
            label = forest.columns[np.uint64(first + slot)]
            if label >= 0:
                found[np.uint64(n_found)] = pack(probability, label)
                n_found += 1
            else:
                frontier[np.uint64(n_open)] = pack(probability, first + slot)
                n_open += 1
    batch.n_found[i], batch.n_open[i], batch.bars[i] = n_found, n_open, bar


@helper
def _fetch_rows(X: Rows, batch: _Batch, requests: Array) -> None:
    """Start to fetch the rows of the next tile, and the positions of those after it."""
    for request in requests[TILE : 2 * TILE]:
        prefetch(X.indptr, batch.rows[np.uint32(item_of(request))])
    for request in requests[:TILE]:
        i = np.uint32(item_of(request))
        row = np.uint32(batch.rows[i])
        prefetch(batch.found, i * batch.found.shape[1] + batch.n_found[i])
        for at in range(X.indptr[row], X.indptr[row + np.uint32(1)], LANES):
            prefetch(X.indices, at)
            prefetch(X.data, at)


@helper
def _fetch_state(batch: _Batch, i: int) -> None:
    for at in range(0, batch.n_open[i], 8):
        prefetch(batch.frontiers[i], at)
    for at in range(0, batch.n_found[i], 8):
        prefetch(batch.found[i], at)


@helper
def _serve(
    forest: Forest, weights: Weights, link: Link, X: Rows, query: Query, node: int,
    requests: Array, batch: _Batch, round_: _Round, journal: Journal, scratch: Scratch,
) -> None:  # fmt: skip
    """Expand a node for the rows that asked for it and whose bar it still reaches."""
    single, at = len(forest.leaves) == 1, 0
    n_children = read_biases(forest, weights, node, scratch)
    warm_up(weights, node, len(requests) * len(X.data) // len(X.indptr))
    while at < len(requests):
        n_rows = 0
        while n_rows < TILE and at < len(requests):
            i = np.uint32(item_of(requests[at]))
            round_.tile[n_rows], scratch.rows[n_rows] = requests[at], batch.rows[i]
            reaches = gain_of(query, node, score_of(requests[at])) >= batch.bars[i]
            n_rows += reaches or _has_several_beams(forest, query)
            at += 1
        _fetch_rows(X, batch, requests[at:])
        if n_rows:
            fill_margins(weights, link, X, node, n_children, n_rows, scratch)
        for place in range(n_rows):
            request, children = round_.tile[place], scratch.margins[place]
            i, probability = item_of(request), score_of(request)
            if single and not link.exclusive:
                highest = bound_children(children, n_children, link, probability)
                if gain_of(query, node, highest) < batch.bars[i]:
                    continue
            link_children(children, n_children, link, node, probability)
            if not single:
                note_children(journal, i, node, children, n_children)
            _take_children(forest, query, node, children, batch, i, round_)


@kernel
def _run_rounds(
    forest: Forest, weights: Weights, link: Link, X: Rows, query: Query, batch: _Batch,
    round_: _Round, journal: Journal, scratch: Scratch,
) -> None:  # fmt: skip
    """Leave each row's best labels in `batch.found`, those of an ensemble once for each tree."""
    for i in range(len(batch.rows)):
        batch.frontiers[i, 0], batch.bars[i] = pack(np.float32(1), np.int32(0)), NO_BAR
        batch.n_open[i], batch.n_asked[i], batch.n_found[i] = 1, 0, 0
        batch.quotas[i] = len(forest.leaves)
    n_nodes = 1
    while n_nodes:
        for i in range(len(batch.rows)):
            if batch.n_open[i]:
                _fetch_state(batch, min(i + 1, len(batch.rows) - 1))
                _plan_row(forest, query, batch, i, round_.keys)
        n_nodes = _group_requests(weights.first_group, batch, round_)
        start = 0
        for at in range(n_nodes):
            node = np.int64(round_.nodes[at])
            stop, round_.ends[weights.first_group[node]] = round_.ends[weights.first_group[node]], 0
            requests, start = round_.requests[start:stop], stop
            coming = np.int64(round_.nodes[min(at + 1, n_nodes - 1)])
            if 0 < round_.ends[weights.first_group[coming]] - stop < TILE:  # More rows warm it up.
                features = row_entries(X, batch.rows[item_of(round_.requests[stop])])[0]
                fetch_node(forest, weights, link, coming, features)
            _serve(forest, weights, link, X, query, node, requests, batch, round_, journal, scratch)
    for i in range(len(batch.rows)):
        _raise_bar(forest, query, batch, i, round_.keys)


@routine
def _as_rows(found: Array, sizes: Array) -> Rows:
    indptr = np.zeros(len(sizes) + 1, OFFSET)
    for i, size in enumerate(sizes):
        indptr[i + 1] = indptr[i] + size
    labels, values = np.empty(indptr[-1], INDEX), np.empty(indptr[-1], VALUE)
    unsorted = np.empty(found.shape[1], INDEX)
    for i, size in enumerate(sizes):
        write_by_item(found[i, :size], unsorted, labels[indptr[i] :], values[indptr[i] :])
    return Rows(frozen(indptr), frozen(labels), frozen(values))


class _Memory(NamedTuple):
    """The room for one batch of rows after another."""

    batch: _Batch
    round_: _Round
    journal: Journal
    scratch: Scratch


def _make_memory(
    n_nodes: int, shape: tuple[int, int], n_groups: int, k: int, n_rows: int, longest: int
) -> _Memory:
    """`shape` is that of the forest's leaves. The rows are cut into batches of equal size."""
    n_trees, n_inner = shape[0], n_nodes - shape[0] * shape[1]
    n_found = min(2 * k + 1, shape[1]) * n_trees + 4 * LANES
    row_bytes, n_noted = 16 * n_inner + 8 * n_found, 0
    if n_trees > 1:  # A search seldom expands more than one group for every two labels.
        n_noted = min(n_nodes, (16 + k // 2) * n_trees * GROUP_SIZE)
        row_bytes += 8 * n_inner + 4 * n_noted
    n_batches = -(-n_rows // max(1, _BATCH_BYTES // row_bytes))
    n_rows = -(-n_rows // n_batches)
    batch = _Batch(
        frontiers=np.empty((n_rows, n_inner), np.int64),
        n_open=np.empty(n_rows, np.int64),
        quotas=np.empty(n_rows),
        n_asked=np.empty(n_rows, np.int64),
        found=np.empty((n_rows, n_found), np.int64),
        n_found=np.empty(n_rows, np.int64),
        bars=np.empty(n_rows, VALUE),
        rows=np.empty(n_rows, INDEX),
    )
    round_ = _Round(
        nodes=np.empty(n_inner + 1, np.uint32),
        ends=np.zeros(n_groups, np.int64),
        requests=np.empty(n_rows * n_inner, np.int64),
        tile=np.empty(TILE, np.int64),
        keys=np.empty(2 * max(n_inner, n_found), np.int64),
        gains=np.empty(n_nodes + 4 * LANES, VALUE),
    )
    journal = make_journal(n_rows, n_inner, n_noted) if n_trees > 1 else _NO_JOURNAL
    return _Memory(batch, round_, journal, make_scratch(n_nodes, longest))


@lru_cache(8)
def _memory_for_one_row(thread: int, *sizes: Any) -> _Memory:
    """Making it anew would take as long as a quick search."""
    return _make_memory(*sizes)


def _find(
    inputs: tuple[Forest, Weights, Link, Rows], rows: Array, query: Query, memory: _Memory
) -> tuple[Array, Array]:
    batch, n_trees = _Batch(rows, *memory.batch[1:]), inputs[0].leaves.shape[0]
    found, sizes = batch.found[: rows.size], batch.n_found[: rows.size]
    in_all_trees = query if n_trees == 1 else query._replace(k=query.k * n_trees)
    _run_rounds(*inputs, in_all_trees, batch, *memory[1:])
    if n_trees > 1:
        state = batch.bars, memory.round_.keys, memory.journal, memory.scratch
        choose_by_means(*inputs, rows, query, found, sizes, *state)
    if query.beam_width and not query.floors.size and min(sizes.tolist()) < query.k:
        found, sizes, short = found.copy(), sizes.copy(), sizes < query.k
        wider = query._replace(beam_width=2 * query.beam_width)
        found[short], sizes[short] = _find(inputs, rows[short], wider, memory)
    return found, sizes


def search(
    forest: Forest, weights: Weights, link: Link, X: Rows, rows: Array, query: Query
) -> list[Rows]:
    """Return the probabilities of the labels found, for runs of the rows."""
    inputs, parts = (forest, weights, link, X), []
    sizes = forest.parents.size, forest.leaves.shape, weights.groups.shape[0], query.k, rows.size
    if X.indptr.size == 2 and X.data.size <= _SHORT_ROW:
        memory = _memory_for_one_row(get_ident(), *sizes, _SHORT_ROW)
    else:
        memory = _make_memory(*sizes, longest_row(X))
    for start in range(0, rows.size, size := memory.batch.rows.size):
        check_cancelled()
        parts.append(_as_rows(*_find(inputs, rows[start : start + size], query, memory)))
    return parts
