"""Probabilistic label trees with linear models in their nodes."""

from skxmlc.plt._base import POSITIVE_INTEGER, TreeClassifier, rank_by_gain
from skxmlc.plt._classifier import PLTClassifier
from skxmlc.plt._integrity import check_tree_model
from skxmlc.plt._paths import Step
from skxmlc.plt._regularisation import measure_rows
from skxmlc.plt._scoring import Link
from skxmlc.plt._training import assign_examples
from skxmlc.plt._weights import pack_dense

__all__ = ["PLTClassifier"]
