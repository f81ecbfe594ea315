"""A splitter, out-of-fold probabilities, and the choice of a trade-off."""

from skxmlc.model_selection._out_of_fold import (
    Fold,
    cross_val_predict_proba,
    make_splits,
    score_folds,
)
from skxmlc.model_selection._splitter import MultilabelStratifiedKFold
from skxmlc.model_selection._tradeoff import TradeoffCurve, choose_macro_weight, tradeoff_curve

__all__ = [
    "MultilabelStratifiedKFold",
    "TradeoffCurve",
    "choose_macro_weight",
    "cross_val_predict_proba",
    "tradeoff_curve",
]
