"""Build an estimator's trees, join them into the arrays that kernels take, and grow those."""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, Array, Csr, offsets_of
from skxmlc._core.saving import check_saved_array
from skxmlc._core.sparse import make_csr
from skxmlc.labels import Target, column_numbers, match_labels, plain_vocabulary, preview_names
from skxmlc.tree.shape import _kmeans, _shapes
from skxmlc.tree.shape._label_tree import LabelTree, clustered_nodes

TREE_KINDS = {"kmeans", "random", "huffman", "flat"}
# Origins of nodes with no model to inherit: their earlier rows were all negative, or all positive.
EMPTY, CERTAIN = -1, -2
# A node splits when it has this many times its limit of children. A built tree's nodes are nearly
# full, and a split costs precision until new rows have taught the parts to differ.
_SLACK = 2


class Forest(NamedTuple):
    """Trees under one extra node, 0, whose children are their roots; in breadth-first order."""

    parents: Array
    columns: Array
    first_child: Array  # Node v's children are first_child[v] to first_child[v + 1] - 1.
    tiers: Array  # Equal for two nodes exactly when they are on one level of one tree.
    leaves: Array  # (n_trees, n_labels): the node of each label.


def join_trees(trees: list[LabelTree]) -> Forest:
    starts = 1 + offsets_of([tree.n_nodes for tree in trees])
    shifted = [
        np.where(t.parents < 0, 0, t.parents + s) for t, s in zip(trees, starts, strict=False)
    ]
    columns = np.concatenate([[-1], *(tree.columns for tree in trees)])
    return arrange_nodes(np.concatenate([[-1], *shifted]), columns)[0]


def arrange_nodes(parents: Array, columns: Array) -> tuple[Forest, Array]:
    """Return the forest of the nodes that lead to a label, and the number that each had before."""
    order = _shapes.leading_to_labels(parents, columns, _shapes.breadth_first(parents))
    parents, columns = _shapes.renumber(parents, order), columns[order]
    first_child = np.searchsorted(parents, np.arange(len(parents) + 1))
    n_trees, tiers = first_child[1] - 1, np.zeros(len(parents), INDEX)
    tiers[1 : 1 + n_trees] = n_trees + np.arange(n_trees)
    for start, stop in pairwise(_shapes.level_starts(parents)[2:]):
        tiers[start:stop] = tiers[parents[start:stop]] + n_trees
    leaves, nodes = np.empty((n_trees, columns.max() + 1), INDEX), np.flatnonzero(columns >= 0)
    leaves[tiers[nodes] % n_trees, columns[nodes]] = nodes
    parts = parents, columns, first_child, tiers, leaves
    return Forest(*(part.astype(INDEX) for part in parts)), order


def prune_forest(forest: Forest, labels: Array) -> tuple[Forest, Array]:
    """Do as `arrange_nodes` for only these labels, which become columns 0, 1 and so on."""
    columns = np.full(len(forest.columns), -1)
    columns[forest.leaves[:, labels]] = np.arange(len(labels))
    return arrange_nodes(forest.parents, columns)


def check_forest(forest: Forest, n_labels: int) -> None:
    """Raise ValueError unless these are arrays that `join_trees` could have made."""
    n_nodes = len(forest.parents)
    shapes = (n_nodes,), (n_nodes,), (n_nodes + 1,), (n_nodes,), (None, n_labels)
    for name, array, shape in zip(Forest._fields, forest, shapes, strict=True):
        check_saved_array(array, f"the tree's array {name!r}", INDEX, shape)
    parents, columns, first_child, tiers, leaves = forest
    n_trees = len(leaves)
    if not (
        leaves.size
        and _shapes.is_breadth_first(parents)
        and np.array_equal(first_child, offsets_of(np.bincount(parents + 1, None, n_nodes + 1))[1:])
        and first_child[1] == 1 + n_trees
        and np.array_equal(columns == -1, np.diff(first_child) > 0)
        and np.array_equal(tiers[: 1 + n_trees], [0, *range(n_trees, 2 * n_trees)])
        and np.array_equal(tiers[1 + n_trees :], tiers[parents[1 + n_trees :]] + n_trees)
    ):
        raise ValueError("its nodes do not form a tree")
    if not (
        n_trees < leaves.min() <= leaves.max() < n_nodes
        and np.count_nonzero(columns != -1) == leaves.size
        and (columns[leaves] == np.arange(n_labels)).all()
        and (tiers[leaves] % n_trees == np.arange(n_trees)[:, None]).all()
    ):
        raise ValueError("its tree does not have exactly one leaf for each label")


def nodes_of_tree(forest: Forest, tree: int) -> Array:
    return 1 + np.flatnonzero(forest.tiers[1:] % len(forest.leaves) == tree)


def split_forest(forest: Forest, classes: Array | None) -> list[LabelTree]:
    trees = []
    for tree in range(len(forest.leaves)):
        nodes = nodes_of_tree(forest, tree)
        parents = _shapes.renumber(forest.parents, nodes)
        trees.append(LabelTree(parents, forest.columns[nodes], classes))
    return trees


def with_leaves_swapped(forest: Forest, partners: Array) -> Forest:
    """Return the forest in which each label has the leaves of its partner, mostly itself."""
    columns = np.where(forest.columns >= 0, partners[forest.columns], -1).astype(INDEX)
    return forest._replace(columns=columns, leaves=forest.leaves.take(partners, axis=1))


def label_paths(forest: Forest) -> Csr:
    """Return the labels x nodes indicator of the nodes above each label, but for node 0."""
    nodes = forest.leaves.ravel()
    labels = forest.columns[nodes]
    steps = []
    while len(nodes):
        steps.append((labels, nodes))
        nodes = forest.parents[nodes]
        labels, nodes = labels[nodes > 0], nodes[nodes > 0]
    labels, nodes = map(np.concatenate, zip(*steps, strict=True))
    indptr = offsets_of(np.bincount(labels))
    nodes = nodes[np.argsort(labels, kind="stable")]
    return make_csr(np.ones(len(nodes), bool), nodes, indptr, len(forest.parents))


def build_trees(
    tree: str | LabelTree | list[LabelTree],
    X: Csr,
    target: Target,
    rows_by_label: Csr,
    *,
    seeds: list[int],
    arity: int,
    max_leaves: int,
    n_jobs: int | None,
) -> list[LabelTree]:
    """Return one tree for each seed, or the user's own, with the columns of `target`."""
    n_labels = len(target.vocabulary)
    if tree == "flat" or (tree == "kmeans" and n_labels <= max_leaves):
        return [LabelTree.flat(n_labels)] * len(seeds)
    if tree == "kmeans":
        vectors = _kmeans.label_vectors(X, rows_by_label, n_jobs)
        has_rows = rows_by_label.sum(axis=1) > 0
        nodes = (clustered_nodes(vectors, arity, max_leaves, s, n_jobs, has_rows) for s in seeds)
        return [LabelTree(*one) for one in nodes]
    if tree == "random":
        sizes = {"arity": arity, "max_leaves": max_leaves}
        return [LabelTree.random(n_labels, random_state=seed, **sizes) for seed in seeds]
    if tree == "huffman":
        counts = rows_by_label.sum(axis=1, dtype=np.float64)
        return [_shuffled_huffman(counts, arity, seed) for seed in seeds]
    trees: list[Any] = tree if isinstance(tree, list) else [tree] * len(seeds)
    if not trees or not all(isinstance(one, LabelTree) for one in trees):
        raise ValueError(f"A list given as tree must hold LabelTree objects, not {tree!r:.60}.")
    return [_align(one, target) for one in trees]


def _shuffled_huffman(counts: Array, arity: int, seed: int) -> LabelTree:
    """Break ties between counts at random, so that the trees of an ensemble differ."""
    order = np.random.RandomState(seed).permutation(len(counts))
    parents, columns = _shapes.huffman_nodes(counts[order], arity)
    return LabelTree(parents, np.where(columns < 0, -1, order[columns]))


def _align(tree: LabelTree, target: Target) -> LabelTree:
    """Return the tree with its leaves on the target's columns, less the labels that y lacks."""
    own = column_numbers(tree.n_labels) if tree.classes is None else plain_vocabulary(tree.classes)
    match = match_labels(own, target.vocabulary, "The tree")
    if len(missing := target.vocabulary.ids[match.places < 0]):
        raise ValueError(f"The tree lacks these labels of y: {preview_names(missing)}.")
    if match.is_identity:
        return tree
    return LabelTree(tree.parents, np.where(tree.columns < 0, -1, match.columns[tree.columns]))


class GrowingForest:
    """A forest that can be changed. Nodes keep their numbers until `freeze`."""

    def __init__(self, forest: Forest, has_rows: Array) -> None:
        self._leaves = forest.leaves
        self._parents, self._columns = forest.parents.tolist(), forest.columns.tolist()
        self._origins = list(range(len(forest.parents)))
        self._children = defaultdict[int, list[int]](list)
        for node, parent in enumerate(self._parents):
            self._children[parent].append(node)
        self._crowded: set[int] = set()
        # A root keeps the labels without rows in one child, which no search enters.
        at_leaves = (forest.columns >= 0) & has_rows[forest.columns]
        is_idle = ~_shapes.reduce_up(forest.parents, at_leaves, np.logical_or)
        self._idle_groups = {
            root: child
            for root in self._children[0]
            for child in self._children[root]
            if is_idle[child] and self._columns[child] < 0
        }

    def _add_node(self, parent: int, column: int, origin: int) -> int:
        node = len(self._parents)
        self._parents.append(parent)
        self._columns.append(column)
        self._origins.append(origin)
        self._children[parent].append(node)
        return node

    def place(self, columns: Array, homes: Array) -> None:
        """Give labels a new leaf under `homes[tree]` in each tree, in place of any old one."""
        vacated = self._leaves[:, columns[columns < self._leaves.shape[1]]].ravel().tolist()
        for leaf in vacated:
            self._columns[leaf] = -1
        gone = set(vacated)
        for parent in {self._parents[leaf] for leaf in vacated}:
            self._children[parent] = [node for node in self._children[parent] if node not in gone]
        for in_tree in homes.tolist():
            for column, home in zip(columns.tolist(), in_tree, strict=True):
                self._add_node(home, column, EMPTY)
            self._crowded.update(in_tree)

    def set_aside(self, columns: Array, *, in_group: bool) -> None:
        """Add new labels that have no rows, under each root or in its group of such labels."""
        for root in self._children[0] if len(columns) else ():
            if in_group and root not in self._idle_groups:
                self._idle_groups[root] = self._add_node(root, -1, EMPTY)
            for column in columns.tolist():
                self._add_node(self._idle_groups[root] if in_group else root, column, EMPTY)

    def split_crowded(self, arity: int, max_leaves: int, cluster: Callable) -> None:
        """Split each node that has gained too many children, and then its parent if need be.

        `cluster` takes the children's origins and columns and the most in a part, and gives the
        places of each part's members.
        """
        while self._crowded:
            nodes, self._crowded = sorted(self._crowded), set()
            for node in nodes:
                idle = [self._idle_groups[node]] if node in self._idle_groups else []
                children = [child for child in self._children[node] if child not in idle]
                origins = np.array([self._origins[child] for child in children])
                columns = np.array([self._columns[child] for child in children])
                limit = max_leaves if (columns >= 0).any() else arity
                if len(children) > _SLACK * limit:
                    if self._parents[node] == 0:  # The tree grows by a level.
                        self._children[node] = idle
                        node = self._add_node(node, -1, CERTAIN)
                    parts = cluster(origins, columns, limit)
                    self._split(node, [sorted(children[at] for at in part) for part in parts])

    def _split(self, node: int, parts: list[list[int]]) -> None:
        """Replace a node by one for each part. All inherit its model, so no probability changes."""
        parent = self._parents[node]
        siblings = [node, *(self._add_node(parent, -1, self._origins[node]) for _ in parts[1:])]
        for sibling, part in zip(siblings, parts, strict=True):
            self._children[sibling] = part
            for child in part:
                self._parents[child] = sibling
        self._crowded.add(parent)

    def freeze(self) -> tuple[Forest, Array]:
        """Return the forest, and the old node whose model each inherits, or EMPTY or CERTAIN."""
        forest, order = arrange_nodes(np.array(self._parents), np.array(self._columns))
        return forest, np.array(self._origins)[order]
