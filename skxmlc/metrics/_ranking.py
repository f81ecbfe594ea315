"""Any fitted model's ordered decision."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_budget, check_k
from skxmlc._core.select import keep_above, top_k
from skxmlc._core.sparse import stack_rows
from skxmlc.adapter import (
    DEFAULT_K,
    N_CANDIDATES,
    final_estimator,
    final_inputs,
    score_blocks,
    scoring_method,
    vocabulary_of,
)
from skxmlc.labels import Ranking, column_numbers, make_ranking
from skxmlc.metrics._predictions import rank_scores


def predict_ranking(model: Any, X: Any, k: Any = "auto") -> Ranking:
    """Return a fitted model's ordered decision.

    It reaches through ``Pipeline``, fitted searches and ``FrozenEstimator`` to an skxmlc
    estimator's own decision. Of any other model it takes the top k of ``predict_candidates``,
    ``predict_proba`` or ``decision_function``.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : rows in the form that the model takes
        The rows to label.
    k : int, None or "auto", default="auto"
        How many labels a row gets; "auto" is the model's own k, or 5 if it has none.

    Examples
    --------
    >>> from skxmlc import PLTClassifier, predict_ranking
    >>> model = PLTClassifier(k=1).fit([[1, 0], [0, 1]] * 5, [["fish"], ["tax"]] * 5)
    >>> predict_ranking(model, [[0, 1]], k=2).labels
    [['tax', 'fish']]
    """
    estimator = final_estimator(model)
    if hasattr(estimator, "predict_ranking"):
        return estimator.predict_ranking(final_inputs(model, X), k)
    method = scoring_method(model)
    automatic = isinstance(k, str) and k == "auto"
    k = DEFAULT_K if automatic else check_k(k)
    margins = method == "decision_function"
    parts, floor = [], 0.0 if margins else 0.5
    for scores in score_blocks(model, X, k if k and k > N_CANDIDATES else None):
        n_labels = scores.shape[1]
        if np.isnan(scores.data if sp.issparse(scores) else scores).any():
            raise ValueError(f"The model's {method} gave NaN.")
        parts.append(rank_scores(scores, min(k, n_labels)) if k else keep_above(scores, floor))
    if k is None:
        likely = stack_rows(parts)
        parts = [top_k(likely, np.diff(likely.indptr).max())]
    elif not automatic:
        check_budget(k, n_labels)
    vocabulary = vocabulary_of(model)
    if vocabulary is None or len(vocabulary) != n_labels:
        vocabulary = column_numbers(n_labels)
    indices, scores = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
    return make_ranking(indices, scores, None if margins else scores, vocabulary)
