"""What the two rules that maximise a utility share."""

from numbers import Integral, Real
from typing import Any, ClassVar

from skxmlc._core.dtypes import Array
from skxmlc._core.sklearn_private import Interval
from skxmlc.labels import Ranking
from skxmlc.meta._base import MetaClassifier
from skxmlc.metrics import label_propensities, utility_at_k
from skxmlc.utilities import Objective, Utility, as_utility, make_objective

NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


class UtilityRule(MetaClassifier):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MetaClassifier._parameter_constraints,
        "utility": [str, callable, Utility],
        "macro_weight": [Interval(Real, 0, 1, closed="both")],
        "at_most": ["boolean"],
        "tol": [NOT_NEGATIVE],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "verbose": ["verbose"],
    }
    utility: Any
    macro_weight: float
    at_most: bool

    def _utility(self) -> Utility:
        propensities = label_propensities(self.label_counts_, self.n_samples_fit_)
        return as_utility(self.utility, self.macro_weight, propensities)

    def _priors(self) -> Array:
        return self.label_counts_ / self.n_samples_fit_

    def _make_objective(self, smoothing: float = 0.0) -> Objective:
        return make_objective(
            self._utility(), self.label_vocabulary_, self._deciding_k(), smoothing
        )

    def _objective(self, y: Any, ranking: Ranking, sample_weight: Any) -> float:
        return utility_at_k(
            y, ranking, utility=self._utility(), k=self.k, sample_weight=sample_weight
        )
