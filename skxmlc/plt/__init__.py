"""Probabilistic label trees with linear models in their nodes."""

from skxmlc.plt._classifier import PLTClassifier

__all__ = ["PLTClassifier"]
