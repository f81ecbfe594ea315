"""One learner over several sources of candidates."""

from skxmlc.stacking._index import DenseIndex, dense_products, exact_index, make_index
from skxmlc.stacking._learner import NetworkSize
from skxmlc.stacking._neighbors import ExactNeighbors, LabelNeighbors
from skxmlc.stacking._pairs import PairClassifier, Scorer, sum_to_one
from skxmlc.stacking._products import (
    NOTHING,
    as_lists,
    best_products,
    keep_largest,
    largest,
    packed,
    pair_products,
    top_products,
    unit,
    unit_rows,
)
from skxmlc.stacking._sources import OwnSource, TreeSource
from skxmlc.stacking._stack import BLANK, Findings, Stack, is_corrected
from skxmlc.stacking._stacker import CandidateStacker, SystemScores
from skxmlc.stacking._telling import TellingTerms

__all__ = ["CandidateStacker", "LabelNeighbors", "SystemScores"]
