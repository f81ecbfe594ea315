"""What the two rules that maximise a utility share."""

from numbers import Integral, Real
from typing import Any

from skxmlc._core.dtypes import Array
from skxmlc._core.sklearn_private import Interval
from skxmlc.labels import Ranking
from skxmlc.metrics import label_propensities, utility_at_k
from skxmlc.utilities import Objective, Utility, as_utility, make_objective

NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
UTILITY_CONSTRAINTS = {
    "utility": [str, callable, Utility],
    "macro_weight": [Interval(Real, 0, 1, closed="both")],
    "at_most": ["boolean"],
    "tol": [NOT_NEGATIVE],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "verbose": ["verbose"],
}


def utility_of(rule: Any) -> Utility:
    propensities = label_propensities(rule.label_counts_, rule.n_samples_fit_)
    return as_utility(rule.utility, rule.macro_weight, propensities)


def priors_of(rule: Any) -> Array:
    return (rule.prior_scale_ * rule.label_counts_ / rule.n_samples_fit_).clip(0, 1)


def objective_of(rule: Any, k: int | None, smoothing: float = 0.0) -> Objective:
    return make_objective(utility_of(rule), rule.label_vocabulary_, k, smoothing)


def achieved_utility(rule: Any, y: Any, ranking: Ranking, sample_weight: Any) -> float:
    return utility_at_k(y, ranking, utility=utility_of(rule), k=rule.k, sample_weight=sample_weight)
