"""Decision rules as plain functions of a probability matrix, from any model.

A matrix is dense or sparse, with a row for each instance and a column for each label. Only its
non-zero entries are candidates.
"""

from skxmlc.inference._bca import Decision, block_coordinate_ascent, greedy
from skxmlc.inference._frank_wolfe import FrankWolfeResult, frank_wolfe
from skxmlc.inference._linear import label_weighting, reweighted_top_k
from skxmlc.inference._mixture import Mixture, madow_sample
from skxmlc.inference._stream import GreedyStream

__all__ = [
    "Decision",
    "FrankWolfeResult",
    "GreedyStream",
    "Mixture",
    "block_coordinate_ascent",
    "frank_wolfe",
    "greedy",
    "label_weighting",
    "madow_sample",
    "reweighted_top_k",
]
