"""The contract for sources of scores, and the one adapter through which any estimator meets it."""

from skxmlc.adapter._checks import check_source
from skxmlc.adapter._precomputed import PRECOMPUTED, as_source, make_router, route_fit
from skxmlc.adapter._signals import (
    N_PROPOSALS,
    SCORE_SIGNALS,
    Bound,
    CandidateSource,
    Proposals,
    are_probabilities,
    as_logits,
    bind,
    describe_probabilities,
    describe_rows,
    proposals_of,
    way_to_ask,
)
from skxmlc.adapter._source import Source
from skxmlc.adapter._wrapped import DEFAULT_K, N_CANDIDATES, with_estimator

__all__ = ["CandidateSource", "check_source"]
