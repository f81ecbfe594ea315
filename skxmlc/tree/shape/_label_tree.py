"""The public tree."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils import check_array, check_random_state

from skxmlc._core.checks import as_vector, check_count, check_per_label, draw_seed, keys_of
from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr
from skxmlc._core.features import check_features, in_fastest_form
from skxmlc._core.saving import FORMAT_VERSION, Versioned, check_format
from skxmlc._core.sparse import as_csr
from skxmlc.labels import LabelVocabulary, as_vocabulary, per_label, read_target
from skxmlc.tree.shape import _kmeans, _shapes

ARITY = 16
MAX_LEAVES = 128


class LabelTree(Versioned):
    """A tree with one leaf for each label.

    The class methods build one; pass it as ``PLTClassifier(tree=...)``. Nodes are renumbered
    breadth first from the root, 0, and inner nodes with no label below them are dropped.

    Parameters
    ----------
    parents : array-like of shape (n_nodes,)
        Each node's parent; -1 for the root.
    columns : array-like of shape (n_nodes,)
        Each leaf's label, as a column from 0 to ``n_labels - 1``; -1 for inner nodes.
    classes : LabelVocabulary or sequence, default=None
        The name of each column. An estimator matches a tree with names to its labels by name,
        and one without by position.

    Examples
    --------
    >>> from skxmlc import LabelTree
    >>> above = {"cod": "fish", "eel": "fish", "tax": None}
    >>> LabelTree.from_hierarchy(above, classes=["cod", "eel", "fish", "tax"])
    LabelTree(n_labels=4, n_nodes=6, depth=2)
    """

    def __init__(self, parents: Any, columns: Any, classes: Any = None) -> None:
        parents, columns = _check_nodes(parents, columns)
        order = _shapes.breadth_first(parents)
        if len(order) < len(parents):
            node = np.setdiff1d(np.arange(len(parents)), order)[0]
            raise ValueError(f"parents has a cycle: node {node} does not lead to the root.")
        kept = _shapes.leading_to_labels(parents, columns, order)
        self.parents: Array = _shapes.renumber(parents, kept).astype(INDEX)
        self.columns: Array = columns[kept].astype(INDEX)
        self.classes: Array | None = None if classes is None else as_vocabulary(classes).ids
        if self.classes is not None and len(self.classes) != self.n_labels:
            raise ValueError(f"classes has {len(self.classes)} names for {self.n_labels} labels.")

    def _check_loaded(self) -> None:
        if not _shapes.is_breadth_first(_check_nodes(self.parents, self.columns)[0]):
            raise ValueError("its nodes do not form a tree")
        if self.classes is not None and len(self.classes) != self.n_labels:
            raise ValueError(f"it has {len(self.classes)} names for {self.n_labels} labels")

    @property
    def n_nodes(self) -> int:
        """The number of nodes, leaves included."""
        return len(self.parents)

    @property
    def n_labels(self) -> int:
        """The number of leaves."""
        return int(self.columns.max()) + 1

    @property
    def depth(self) -> int:
        """The number of edges from the root to the deepest leaf."""
        return len(_shapes.level_starts(self.parents)) - 2

    @classmethod
    def kmeans(
        cls,
        X: Any,
        y: Any,
        *,
        arity: int = ARITY,
        max_leaves: int = MAX_LEAVES,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> "LabelTree":
        """Cluster labels by the normalised sum of their rows of ``X``.

        ``y`` has any form that the estimators take. See :meth:`from_vectors` for the rest.
        """
        target = read_target(y)
        X = in_fastest_form(check_features(X))
        if X.shape[0] != target.indicator.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {target.indicator.shape[0]}.")
        by_label, seed = target.indicator.T.tocsr(), draw_seed(random_state)
        vectors, has_rows = _kmeans.label_vectors(X, by_label, n_jobs), by_label.sum(axis=1) > 0
        nodes = clustered_nodes(vectors, arity, max_leaves, seed, n_jobs, has_rows)
        return cls(*nodes, target.vocabulary if target.vocabulary.has_ids else None)

    @classmethod
    def from_vectors(
        cls,
        vectors: Any,
        *,
        classes: Any = None,
        arity: int = ARITY,
        max_leaves: int = MAX_LEAVES,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> "LabelTree":
        """Cluster labels by hierarchical balanced spherical k-means.

        Parameters
        ----------
        vectors : array-like or sparse matrix of shape (n_labels, n_features)
            One vector for each label. Labels with a zero vector share a node of their own.
        classes : sequence, default=None
            The name of each label.
        arity : int, default=16
            The most children of a node above the leaf groups.
        max_leaves : int, default=128
            The most labels in a leaf group.
        n_jobs : int, default=None
            The number of threads.
        random_state : int, RandomState or None, default=None
            Seeds the first centroids.
        """
        vectors = check_array(vectors, accept_sparse=True, dtype=VALUE, input_name="vectors")
        vectors = normalize(in_fastest_form(as_csr(vectors, "vectors")))
        nodes = clustered_nodes(vectors, arity, max_leaves, draw_seed(random_state), n_jobs)
        return cls(*nodes, classes)

    @classmethod
    def random(
        cls,
        labels: Any,
        *,
        arity: int = ARITY,
        max_leaves: int = MAX_LEAVES,
        random_state: Any = None,
    ) -> "LabelTree":
        """Place ``labels``, a count or a sequence of names, at random in a balanced tree."""
        n_labels, classes = _count_and_names(labels)
        order = check_random_state(random_state).permutation(n_labels)
        return cls(*_checked_shape(n_labels, arity, max_leaves).with_columns(order), classes)

    @classmethod
    def flat(cls, labels: Any) -> "LabelTree":
        """Put ``labels``, a count or a sequence of names, under the root: one-vs-rest."""
        n_labels, classes = _count_and_names(labels)
        return cls(np.r_[-1, np.zeros(n_labels, int)], np.arange(-1, n_labels), classes)

    @classmethod
    def huffman(cls, counts: Any, *, classes: Any = None, arity: int = ARITY) -> "LabelTree":
        """Build the Huffman tree of each label's count: frequent labels get short paths."""
        classes = keys_of(counts) if classes is None else classes
        if keys_of(counts) is not None:
            counts = per_label(counts, as_vocabulary(classes), "counts", missing=0)
        counts = as_vector(counts, "counts")
        counts = check_per_label(counts, check_count(counts.size, "len(counts)"), "counts")
        return cls(*_shapes.huffman_nodes(counts, check_count(arity, "arity", 2)), classes)

    @classmethod
    def from_hierarchy(cls, parents: Any, classes: Any = None) -> "LabelTree":
        """Follow a hierarchy of names.

        Parameters
        ----------
        parents : LabelVocabulary or mapping
            A vocabulary with parents; or a map from each name to its parent, a list of parents,
            or None at the top. Of several parents the first is kept, with a warning.
        classes : LabelVocabulary or sequence, default=None
            The names that are labels, in column order; by default all of a vocabulary. A label
            with children gets a leaf of its own among them.
        """
        if isinstance(parents, LabelVocabulary):
            if not any(parents.parents):
                raise ValueError("The vocabulary has no parents, so it holds no hierarchy.")
            vocabulary = parents if classes is None else parents.select(classes)
        elif classes is None:
            raise ValueError("A map of parents needs classes, to say which names are labels.")
        else:
            vocabulary = _shapes.with_parents(as_vocabulary(classes), parents)
        return cls(*_shapes.hierarchy_nodes(vocabulary), vocabulary)

    def to_dict(self) -> dict[str, Any]:
        """Export the tree as plain lists, ready for ``json.dump``."""
        return {
            "format": FORMAT_VERSION,
            "parents": self.parents.tolist(),
            "columns": self.columns.tolist(),
            "classes": None if self.classes is None else self.classes.tolist(),
        }

    @classmethod
    def from_dict(cls, exported: Mapping[str, Any]) -> "LabelTree":
        """Import what :meth:`to_dict` gave."""
        if missing := {"format", "parents", "columns"} - set(exported):
            raise ValueError(f"This is not an exported LabelTree: it lacks {sorted(missing)}.")
        check_format(exported["format"], "This LabelTree")
        return cls(exported["parents"], exported["columns"], exported.get("classes"))

    def __eq__(self, other: object) -> bool:
        return self.to_dict() == other.to_dict() if isinstance(other, LabelTree) else NotImplemented

    def __repr__(self) -> str:
        return f"LabelTree(n_labels={self.n_labels}, n_nodes={self.n_nodes}, depth={self.depth})"


def clustered_nodes(
    vectors: Csr | Array, arity: int, max_leaves: int, seed: int, n_jobs: int | None,
    has_rows: Array | bool = True,
) -> _shapes.Nodes:  # fmt: skip
    """Cluster unit vectors. Zero vectors, which would only dilute the groups, are set aside.

    Labels without rows get a group of their own, which no search or update needs to enter.
    """
    known = vectors.any(axis=1) if isinstance(vectors, np.ndarray) else np.diff(vectors.indptr) > 0
    known |= not known.any()
    shape = _checked_shape(int(known.sum()), arity, max_leaves)
    order = _kmeans.cluster(vectors, np.flatnonzero(known), shape, seed, n_jobs)
    nodes = _shapes.add_leaf_group(shape.with_columns(order), np.flatnonzero(~known & has_rows))
    return _shapes.add_leaf_group(nodes, np.flatnonzero(~(known | has_rows)))


def _checked_shape(n_labels: int, arity: int, max_leaves: int) -> _shapes.BalancedShape:
    arity, max_leaves = check_count(arity, "arity", 2), check_count(max_leaves, "max_leaves")
    return _shapes.balanced_shape(n_labels, arity, max_leaves)


def _count_and_names(labels: Any) -> tuple[int, Array | None]:
    if isinstance(labels, Integral):
        return check_count(labels, "labels"), None
    classes = as_vocabulary(labels).ids
    return check_count(len(classes), "len(labels)"), classes


def _check_nodes(parents: Any, columns: Any) -> _shapes.Nodes:
    parents, columns = np.asarray(parents), np.asarray(columns)
    integers = parents.dtype.kind == columns.dtype.kind == "i"
    if not integers or parents.ndim != 1 or parents.shape != columns.shape:
        raise ValueError("parents and columns must be integer vectors of the same length.")
    if (parents == -1).sum() != 1 or parents.min() < -1 or parents.max() >= len(parents):
        raise ValueError("parents must hold -1 for exactly one root, and node numbers elsewhere.")
    labels = np.sort(columns[columns != -1])
    if not len(labels) or not np.array_equal(labels, np.arange(len(labels))):
        raise ValueError("columns must hold each label from 0 up exactly once, and -1 elsewhere.")
    if (columns[parents[parents >= 0]] >= 0).any():
        raise ValueError("A node with a label cannot have children; give the label its own leaf.")
    return parents.astype(np.int64), columns.astype(np.int64)
