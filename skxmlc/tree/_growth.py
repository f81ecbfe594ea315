"""Add labels to fitted trees. A node with too many children splits, as in a B-tree."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc.tree import _kmeans, _shapes
from skxmlc.tree._forest import Forest, arrange_nodes

# Origins of nodes with no model to inherit: their earlier rows were all negative, or all positive.
EMPTY, CERTAIN = -1, -2
# A node splits when it has this many times its limit of children. A built tree's nodes are nearly
# full, and a split costs precision until new rows have taught the parts to differ.
_SLACK = 2


class Splitting(NamedTuple):
    arity: int
    max_leaves: int
    seed: int
    vectors_of: Callable[[Array, Array], Csr]  # Unit vectors of nodes, by origin and column.


class Grown(NamedTuple):
    forest: Forest
    origins: Array  # By node: the old node whose model it inherits, or EMPTY or CERTAIN.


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

    def _hang(self, nodes: list[int], parent: int) -> None:
        for node in nodes:
            self._parents[node] = parent
        self._children[parent] = nodes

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

    def split_crowded(self, splitting: Splitting) -> None:
        """Split each node that has gained too many children, and then its parent if need be."""
        while self._crowded:
            nodes, self._crowded = sorted(self._crowded), set()
            for node in nodes:
                idle = [self._idle_groups[node]] if node in self._idle_groups else []
                children = [child for child in self._children[node] if child not in idle]
                has_leaves = any(self._columns[child] >= 0 for child in children)
                limit = splitting.max_leaves if has_leaves else splitting.arity
                if len(children) > _SLACK * limit:
                    if self._parents[node] == 0:  # The tree grows by a level.
                        self._children[node] = idle
                        node = self._add_node(node, -1, CERTAIN)
                    self._split(node, self._cluster(children, limit, splitting))

    def _cluster(self, nodes: list[int], limit: int, splitting: Splitting) -> list[list[int]]:
        origins = np.array([self._origins[node] for node in nodes])
        vectors = splitting.vectors_of(origins, np.array([self._columns[node] for node in nodes]))
        shape = _shapes.balanced_shape(len(nodes), len(nodes), limit)
        order = _kmeans.cluster(vectors, np.arange(len(nodes)), shape, splitting.seed, 1)
        cuts = 1 + np.flatnonzero(np.diff(shape.leaf_parents))
        return [np.sort(part).tolist() for part in np.split(np.array(nodes)[order], cuts)]

    def _split(self, node: int, parts: list[list[int]]) -> None:
        """Every part inherits the node's model, so no label's product of probabilities changes."""
        parent = self._parents[node]
        siblings = [node, *(self._add_node(parent, -1, self._origins[node]) for _ in parts[1:])]
        for sibling, part in zip(siblings, parts, strict=True):
            self._hang(part, sibling)
        self._crowded.add(parent)

    def freeze(self) -> Grown:
        forest, order = arrange_nodes(np.array(self._parents), np.array(self._columns))
        return Grown(forest, np.array(self._origins)[order])
