"""Trees over labels, and the ways to build them."""

from skxmlc.tree._forest import (
    TREE_KINDS,
    Forest,
    build_trees,
    check_forest,
    join_trees,
    label_paths,
    nodes_of_tree,
    split_forest,
)
from skxmlc.tree._growth import CERTAIN, GrowingForest, Grown, Splitting
from skxmlc.tree._kmeans import MAX_FEATURES, label_vectors
from skxmlc.tree._label_tree import MAX_LEAVES, LabelTree
from skxmlc.tree._shapes import reduce_up

__all__ = ["LabelTree"]
