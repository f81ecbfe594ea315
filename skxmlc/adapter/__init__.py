"""Fit any estimator on any form of ``y``, and ask it for each row's candidate labels."""

from skxmlc.adapter._evidence import Evidence, pairs_of, relative_to_best, row_maxima
from skxmlc.adapter._reaching import (
    DEFAULT_K,
    final_estimator,
    final_inputs,
    last_step,
    own_k,
    vocabulary_of,
)
from skxmlc.adapter._routing import make_router, route_fit
from skxmlc.adapter._scores import N_CANDIDATES, CandidateSource, score_blocks, scoring_method
from skxmlc.adapter._source import PRECOMPUTED, Source, as_source

__all__ = ["CandidateSource"]
