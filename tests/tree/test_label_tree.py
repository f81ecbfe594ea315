import json

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

from skxmlc import LabelSets, LabelTree, PLTClassifier
from skxmlc.tree.shape._kmeans import MAX_FEATURES, label_vectors


def leaf_parents(tree):
    leaves = np.flatnonzero(tree.columns >= 0)
    return tree.parents[leaves[np.argsort(tree.columns[leaves])]]


def depths(tree):
    found = np.zeros(tree.n_nodes, int)
    for node in range(1, tree.n_nodes):
        found[node] = found[tree.parents[node]] + 1
    return found[leaf_parents(tree)] + 1


@given(st.integers(1, 300), st.integers(2, 20), st.integers(1, 20), st.booleans())
def test_trees_are_balanced_at_every_arity(n_labels, arity, max_leaves, identical):
    vectors = (
        np.ones((n_labels, 3)) if identical else np.random.default_rng(0).normal(size=(n_labels, 3))
    )
    sizes = {"arity": arity, "max_leaves": max_leaves, "random_state": 0}
    for tree in LabelTree.from_vectors(vectors, **sizes), LabelTree.random(n_labels, **sizes):
        groups = np.unique(leaf_parents(tree), return_counts=True)[1]
        assert tree.n_labels == n_labels and len(groups) == -(-n_labels // max_leaves)
        assert groups.max() <= max_leaves and np.ptp(groups) <= 1
        assert np.bincount(tree.parents[1:][tree.columns[1:] < 0]).max(initial=0) <= arity
        assert tree.depth == 1 or arity ** (tree.depth - 2) < len(groups)


def test_kmeans_finds_planted_clusters():
    rng = np.random.default_rng(0)
    clusters = rng.permutation(np.arange(64) // 8)
    bits = 2.0 * (clusters[:, None] >> np.arange(3) & 1) - 1
    vectors = bits * [4, 2, 1] + 0.05 * rng.normal(size=(64, 3))
    trees = [
        LabelTree.from_vectors(vectors, arity=4, max_leaves=8, random_state=s) for s in range(11)
    ]
    n_pairs = [len(set(zip(leaf_parents(tree), clusters, strict=True))) for tree in trees]
    assert np.median(n_pairs) == 8  # Perfect, but for an unlucky start; at random it is about 42.


def test_labels_without_rows_are_apart_from_those_whose_rows_are_blank():
    X, y = np.eye(4, 3), LabelSets([["a"], ["b"], ["c"], ["blank"]], [*"abc", "blank", "x", "y"])
    fitted = PLTClassifier(max_leaves=2, random_state=0).fit(X, y).trees_[0]
    for tree in fitted, LabelTree.kmeans(X, y, max_leaves=2, random_state=0):
        parents = leaf_parents(tree)
        assert (parents == parents[-1]).tolist() == [False] * 4 + [True] * 2


def test_label_vectors_equal_numpy(data):
    X, Y = data[:2]
    sums = (Y.T @ X).toarray()
    cutoffs = np.sort(sums, axis=1)[:, [-MAX_FEATURES]]
    found = label_vectors(X, Y.T.tocsr(), 2).toarray()
    assert ((found > 0).sum(axis=1) == np.minimum((sums > 0).sum(axis=1), MAX_FEATURES)).all()
    assert (sums >= cutoffs - 1e-5)[found > 0].all()
    np.testing.assert_allclose(found, normalize(sums * (found > 0)), atol=1e-6)
    assert LabelTree.kmeans(X, Y, max_leaves=8, random_state=0, n_jobs=2) == LabelTree.kmeans(
        X, Y, max_leaves=8, random_state=0
    )


def test_huffman_code_lengths():
    assert depths(LabelTree.huffman([45, 13, 12, 16, 9, 5], arity=2)).tolist() == [1, 3, 3, 3, 4, 4]
    assert depths(LabelTree.huffman([9, 8, 2, 1], arity=3)).tolist() == [1, 1, 2, 2]
    assert depths(LabelTree.huffman([3])).tolist() == depths(LabelTree.flat(1)).tolist() == [1]


def test_hierarchy_with_inner_labels_and_several_parents():
    above = {
        "cod": ["fish", "food"],
        "fish": "animal",
        "bread": "food",
        "unused": "food",
        "tax": "",
    }
    with pytest.warns(UserWarning, match=r"1 names .* several parents \('cod'\)"):
        tree = LabelTree.from_hierarchy(above, ["cod", "fish", "bread", "tax"])
    cod, fish, bread, tax = leaf_parents(tree)
    assert cod == fish != bread and tax == 0 and tree.n_nodes == 8
    assert LabelTree.from_dict(json.loads(json.dumps(tree.to_dict()))) == tree


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: LabelTree.from_hierarchy({"a": "b", "b": "c", "c": "b"}, ["a"]),
            "cycle: '[bc]' -> '[bc]'",
        ),
        (lambda: LabelTree.from_hierarchy({"a": None}, ["a", "z"]), "lacks these labels: 'z'"),
        (lambda: LabelTree([-1, 2, 1, 0], [-1, -1, -1, 0]), "cycle"),
        (lambda: LabelTree([-1, 0, 0], [-1, 0, 0]), "exactly once"),
        (lambda: LabelTree([-1, 0], [0, 1]), "cannot have children"),
        (lambda: LabelTree([-1, 5], [-1, 0]), "node numbers"),
        (lambda: LabelTree.from_dict(LabelTree.flat(2).to_dict() | {"format": 99}), "newer"),
        (
            lambda: PLTClassifier(tree=LabelTree.flat(["a"])).fit([[1]], [["a", "b"]]),
            "lacks these labels of y: 'b'",
        ),
        (
            lambda: PLTClassifier(tree=LabelTree.flat(3)).fit([[1]], sp.eye(1, 2)),
            "The tree has 3 labels, and the other side has 2",
        ),
    ],
)
def test_errors(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_estimator_matches_a_tree_by_name():
    tree = LabelTree.from_hierarchy(
        {"a": "x", "c": "x", "b": "y", "extra": "z"}, ["extra", "c", "b", "a"]
    )
    (fitted,) = PLTClassifier(tree=tree).fit(np.eye(3), LabelSets([["a"], ["b"], ["c"]])).trees_
    a, b, c = leaf_parents(fitted)
    assert a == c != b and fitted.classes.tolist() == ["a", "b", "c"] and fitted.n_nodes == 6
