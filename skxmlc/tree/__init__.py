"""Probabilistic label trees with linear models in their nodes."""

from skxmlc.tree._base import POSITIVE_INTEGER, TreeClassifier
from skxmlc.tree._classifier import PLTClassifier
from skxmlc.tree._integrity import check_tree_model
from skxmlc.tree._paths import Step
from skxmlc.tree.search._scoring import Link
from skxmlc.tree.shape._forest import Forest, join_trees, nodes_of_tree, prune_forest, split_forest
from skxmlc.tree.shape._label_tree import LabelTree
from skxmlc.tree.solving._regularisation import measure_rows
from skxmlc.tree.solving._training import assign_examples
from skxmlc.tree.solving._weights import pack_dense

__all__ = ["LabelTree", "PLTClassifier"]
