"""Trees over labels, and the ways to build them."""

from skxmlc.tree._label_tree import LabelTree

__all__ = ["LabelTree"]
