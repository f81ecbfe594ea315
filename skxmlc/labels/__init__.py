"""Containers for label sets and rankings, and the reading of every form of ``y``."""

from skxmlc.labels._label_sets import LabelSets
from skxmlc.labels._ranking import Ranking

__all__ = ["LabelSets", "Ranking"]
