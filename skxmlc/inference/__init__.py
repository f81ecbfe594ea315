"""Decision rules as plain functions of a probability matrix, from any model.

A matrix is dense or sparse, with a row for each instance and a column for each label. Only its
non-zero entries are candidates.
"""

from skxmlc.inference._ascent import EXPECTATIONS, ONE_PASS, STARTS, Schedule
from skxmlc.inference._bca import Decision, GreedyStream, block_coordinate_ascent, decide, greedy
from skxmlc.inference._caps import read_caps
from skxmlc.inference._frank_wolfe import (
    COUNTS,
    STEPS,
    FrankWolfeResult,
    TuningRows,
    frank_wolfe,
    refuse_coverage,
    tune,
)
from skxmlc.inference._linear import (
    WEIGHTINGS,
    is_gain_matrix,
    label_weighting,
    pick_linear,
    read_candidates,
    read_labelled,
    reweighted_top_k,
    trimmed,
)
from skxmlc.inference._mixture import (
    KEY_LENGTH,
    Mixture,
    by_drawn_rules,
    madow_sample,
    mixture_marginals,
    pick_by_mixture,
    with_rules,
)
from skxmlc.inference._threshold import Promise, contradict, find_promise, precision_threshold

__all__ = [
    "Decision",
    "FrankWolfeResult",
    "GreedyStream",
    "Mixture",
    "Promise",
    "block_coordinate_ascent",
    "frank_wolfe",
    "greedy",
    "label_weighting",
    "madow_sample",
    "precision_threshold",
    "reweighted_top_k",
]
