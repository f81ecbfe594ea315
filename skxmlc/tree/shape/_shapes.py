"""Trees as arrays of parents: balanced, Huffman's or from a hierarchy, and walks over them."""

import heapq
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order

from skxmlc._core.checks import MAX_DEPTH
from skxmlc._core.dtypes import Array
from skxmlc._core.messages import warn
from skxmlc.labels import LabelVocabulary, as_list, preview_names

Nodes = tuple[Array, Array]
Cut = list[int]  # The position at which each part starts, and that at which the last one ends.
MAX_PARTS = 32  # Of one cut. A node with more children takes several levels of cuts.


class BalancedShape(NamedTuple):
    """A balanced tree over positions 0 to n - 1, in which every node covers a run of them."""

    inner_parents: list[int]
    leaf_parents: Array
    cuts: list[list[Cut]]  # By level.

    def with_columns(self, columns: Array) -> Nodes:
        inner = np.array(self.inner_parents)
        parents = np.concatenate([inner, self.leaf_parents])
        return parents, np.concatenate([np.full(len(inner), -1), columns])


def balanced_shape(n_labels: int, arity: int, max_leaves: int) -> BalancedShape:
    """Use the fewest leaf groups, so that they are nearly full, and the fewest levels."""
    shape = BalancedShape([], np.empty(n_labels, np.int64), [])
    n_groups = max(1, -(-n_labels // max_leaves))

    def position(group: int) -> int:
        return group * n_labels // n_groups

    def add_node(parent: int, first: int, last: int, level: int) -> None:
        node = len(shape.inner_parents)
        shape.inner_parents.append(parent)
        if last - first == 1:
            shape.leaf_parents[position(first) : position(last)] = node
        else:
            add_children(node, first, last, _count_children(last - first, arity), level)

    def add_children(node: int, first: int, last: int, n_children: int, level: int) -> None:
        if n_children == 1:
            add_node(node, first, last, level)
            return
        n_parts = n_children
        while n_parts > MAX_PARTS:
            n_parts = -(-n_parts // MAX_PARTS)
        n_before = [n_children * part // n_parts for part in range(n_parts + 1)]
        ends = [first + (last - first) * n // n_children for n in n_before]
        if level == len(shape.cuts):
            shape.cuts.append([])
        shape.cuts[level].append([position(group) for group in ends])
        for part in range(n_parts):
            n_inside = n_before[part + 1] - n_before[part]
            add_children(node, ends[part], ends[part + 1], n_inside, level + 1)

    add_node(-1, 0, n_groups, 0)
    return shape


def _count_children(n_groups: int, arity: int) -> int:
    """Fill the lower levels and leave the top narrow, where nodes have the most rows."""
    below = 1
    while below * arity < n_groups:
        below *= arity
    return -(-n_groups // below)


def huffman_nodes(counts: Array, arity: int) -> Nodes:
    """Merge the rarest nodes first, so that frequent labels end near the root."""
    n_labels = len(counts)
    parents = [-1] * n_labels
    queue = [(count, node) for node, count in enumerate(counts.tolist())]
    heapq.heapify(queue)
    n_merged = min(n_labels, 2 + (n_labels - 2) % (arity - 1))  # Every later merge is then full.
    while len(queue) > 1 or len(parents) == n_labels:
        children = [heapq.heappop(queue) for _ in range(n_merged)]
        for _, child in children:
            parents[child] = len(parents)
        heapq.heappush(queue, (sum(count for count, _ in children), len(parents)))
        parents.append(-1)
        n_merged = arity
    nodes = np.arange(len(parents))
    return np.array(parents), np.where(nodes < n_labels, nodes, -1)


def add_leaf_group(nodes: Nodes, new_columns: Array) -> Nodes:
    """Hang more labels under one new child of the root."""
    if not len(new_columns):
        return nodes
    parents, columns = nodes
    group = np.full(len(new_columns), len(parents))
    return (
        np.concatenate([parents, np.flatnonzero(parents < 0), group]),
        np.concatenate([columns, [-1], new_columns]),
    )


def breadth_first(parents: Array) -> Array:
    """Order the nodes by level, with siblings together. Nodes that reach no root are left out."""
    size = len(parents) + 1  # Every node moves up by one, below a node 0 that stands for -1.
    children = sp.csr_matrix((np.ones(size - 1), (parents + 1, np.arange(1, size))), (size, size))
    return breadth_first_order(children, 0, return_predecessors=False)[1:] - 1


def leading_to_labels(parents: Array, columns: Array, order: Array) -> Array:
    """Return those nodes of a breadth-first `order` that are labels, or have one below them."""
    return order[reduce_up(renumber(parents, order), columns[order], np.maximum) >= 0]


def is_breadth_first(parents: Array) -> bool:
    """Tell whether node 0 is the only root, and the others follow their parents in order."""
    rest = parents[1:]
    in_order = (rest >= 0) & (rest >= parents[:-1]) & (rest <= np.arange(len(rest)))
    return bool(len(parents) and parents[0] == -1 and in_order.all())


def renumber(parents: Array, order: Array) -> Array:
    """Return the parents of the nodes in `order`, numbered by their place in it."""
    place = np.full(len(parents) + 1, -1)
    place[order] = np.arange(len(order))
    return place[parents[order]]


def level_starts(parents: Array) -> list[int]:
    """Return where each level of a breadth-first tree starts, and where the last one ends."""
    starts = [0]
    while starts[-1] < len(parents):
        starts.append(int(np.searchsorted(parents, parents.dtype.type(starts[-1]))))
    return starts


def reduce_up(parents: Array, values: Array, combine: np.ufunc) -> Array:
    """Combine each node's value with all those below it. Nodes are in breadth-first order."""
    values = values.copy()
    starts = level_starts(parents)
    for start, stop in zip(starts[-2:0:-1], starts[:1:-1], strict=True):
        combine.at(values, parents[start:stop], values[start:stop].copy())
    return values


def hierarchy_nodes(vocabulary: LabelVocabulary) -> Nodes:
    above = vocabulary.hierarchy
    _check_depth(above)
    if several := [name for name, parents in above.items() if len(parents) > 1]:
        warn(
            f"{len(several)} names in the hierarchy have several parents "
            f"({preview_names(several)}); each keeps the first one listed."
        )
    node_of = {name: node for node, name in enumerate(above, start=1)}
    parent_nodes = [-1] + [node_of[parents[0]] if parents else 0 for parents in above.values()]
    columns = [-1] * len(parent_nodes)
    inner = set(parent_nodes)
    for column, label in enumerate(vocabulary):
        if node_of[label] in inner:  # The node stands for its whole subtree, so add a leaf.
            parent_nodes.append(node_of[label])
            columns.append(column)
        else:
            columns[node_of[label]] = column
    return np.array(parent_nodes), np.array(columns)


def with_parents(vocabulary: LabelVocabulary, parents: Any) -> LabelVocabulary:
    """Return the labels under a user's map of parents, which must mention each of them."""
    if not hasattr(parents, "items"):
        raise ValueError(f"parents must map names to parents, not be {type(parents).__name__}.")
    parents = dict(parents.items())
    nodes = [*parents, *(node for above in parents.values() for node in as_list(above))]
    missing = np.setdiff1d(np.arange(len(vocabulary)), vocabulary.columns_of(nodes))
    if len(missing):
        raise ValueError(
            f"The hierarchy lacks these labels: {preview_names(vocabulary.ids[missing])}. Map each "
            "to its parent, or to None to put it under the root."
        )
    return LabelVocabulary(vocabulary.ids, parents=parents)


def _check_depth(above: dict[Any, list[Any]]) -> None:
    """Refuse a hierarchy that has a cycle, or is too deep."""
    depths: dict[Any, int] = {}
    try:
        for name in TopologicalSorter(above).static_order():
            depths[name] = 1 + (depths[above[name][0]] if above.get(name) else 0)
    except CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        raise ValueError(f"The hierarchy has a cycle: {cycle}. Remove one of its links.") from None
    if max(depths.values(), default=0) > MAX_DEPTH:
        raise ValueError(f"The hierarchy is deeper than the limit of {MAX_DEPTH} levels.")
