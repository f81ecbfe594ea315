"""The top k of weighted probabilities."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import Array
from skxmlc._core.saving import check_saved_array
from skxmlc._core.sklearn_private import StrOptions
from skxmlc.adapter import Source
from skxmlc.inference import WEIGHTINGS, is_gain_matrix, label_weighting, pick_linear, trimmed
from skxmlc.labels import Constraints, Ranking, in_column_order
from skxmlc.meta._base import NOT_NEGATIVE, MetaClassifier
from skxmlc.metrics import Utility, utility_at_k
from skxmlc.model_selection import Training
from skxmlc.tree import TreeClassifier

SEARCHES = {"candidates", "tree"}


def check_searchable(base: Source) -> None:
    if not isinstance(estimator := base.estimator, TreeClassifier):
        raise ValueError(
            f"search='tree' needs a label tree as its base, not {type(estimator).__name__}. Use "
            "search='candidates'."
        )


def search_tree(
    tree: Any, X: Any, slopes: Array, offsets: Array, constraints: Constraints, at_most: bool
) -> tuple:
    """Return each row's columns, gains and probabilities."""
    found = tree._top_gains(X, slopes, offsets, constraints)
    kept = (found.scores > 0) | (not at_most)
    values = (np.where(kept, array, 0) for array in (found.scores, found.probabilities))
    return trimmed(constraints.k, np.where(kept, found.indices, -1), *values)


@with_parameters
class TopKReweighter(MetaClassifier):
    """Predict the k labels of highest ``slope * probability + offset``, one row at a time.

    Parameters
    ----------
    estimator, at_most, min_proba, n_candidates, sparse_output, random_state
        As for :class:`BCAPredictor`.
    k : int, None or "auto", default="auto"
        How many labels a row gets. "auto" takes the base's k, or 5 if it has none.
        With None, a weighting without offsets predicts the labels
        whose weighted probability exceeds 0.5; "power" and "log" are then scaled to start at 1.
    weighting : str or array-like, default="propensity"
        "none", "propensity", "power", "log", "macro_recall", "macro_balanced_accuracy", a weight
        for each label, or a gain matrix.
    beta, constants
        As for :func:`skxmlc.inference.label_weighting`, which also defines the weightings.
    search : {"candidates", "tree"}, default="candidates"
        Whether to choose among the base's top candidates, or among all labels by BF* search. The
        latter needs a label tree as the base.

    Attributes
    ----------
    estimator_, classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`BCAPredictor`.
    slopes_, offsets_ : ndarray of shape (n_labels,)
        Each label's slope and offset.

    References
    ----------
    H. Jain, Y. Prabhu and M. Varma, "Extreme multi-label loss functions for recommendation,
    tagging, ranking & other missing label applications", KDD 2016.

    M. Wydmuch, K. Jasinska-Kobus, R. Babbar and K. Dembczyński, "Propensity-scored probabilistic
    label trees", SIGIR 2021.

    Examples
    --------
    >>> from skxmlc import TopKReweighter
    >>> y = [[1, 0]] * 9 + [[0, 1]]
    >>> rule = TopKReweighter("precomputed", k=1, weighting="macro_recall")
    >>> rule.fit([[0.5, 0.5]] * 10, y).predict([[0.7, 0.2]]).tolist()
    [[0, 1]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MetaClassifier._parameter_constraints,
        "weighting": [StrOptions(set(WEIGHTINGS)), "array-like"],
        "beta": [NOT_NEGATIVE],
        "constants": [str, "array-like"],
        "at_most": ["boolean"],
        "search": [StrOptions(SEARCHES)],
    }

    estimator: Any = None
    _: KW_ONLY
    k: Any = "auto"
    weighting: Any = "propensity"
    beta: float = 0.5
    constants: Any = "default"
    at_most: bool = False
    min_proba: Any = None
    search: str = "candidates"
    n_candidates: int | None = None
    sparse_output: bool | str = "auto"
    random_state: Any = None

    def _check_before_fit(self, training: Training) -> None:
        if self.search == "tree":
            check_searchable(training.sources[0])
        self._follow_base()

    def _follow_base(self) -> None:
        weighting = in_column_order(self.weighting, self.label_vocabulary_, "weighting")
        counts = self.label_counts_, self.n_samples_fit_
        self.slopes_, self.offsets_ = label_weighting(
            weighting, *counts, beta=self.beta, constants=self.constants
        )
        self._rule(self._deciding_k())

    def _check_loaded(self) -> None:
        for name in ("slopes_", "offsets_") if hasattr(self, "classes_") else ():
            check_saved_array(getattr(self, name), name, np.float64, self.classes_.shape)

    def _weighting_is(self, *names: str) -> bool:
        return isinstance(self.weighting, str) and self.weighting in names

    def _rule(self, k: int | None) -> tuple[Array, Array]:
        if k or self._weighting_is("macro_balanced_accuracy") or is_gain_matrix(self.weighting):
            return self.slopes_, self.offsets_
        if self._weighting_is("macro_recall"):
            raise ValueError("Without a budget, macro-recall is best served by every label. Set k.")
        unit = self.slopes_.min() if self._weighting_is("power", "log") else 1.0
        return self.slopes_ / unit, self.offsets_ - 0.5

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        (slopes, offsets), base = self._rule(constraints.k), self._base
        rule = slopes, offsets, constraints, self._at_most
        if self.search == "tree":
            columns, gains, probabilities = search_tree(base.estimator, base.inputs(X), *rule)
            return self._as_ranking((columns, gains), probabilities, constraints)
        candidates = self._candidates_for(X, constraints)
        columns, gains = pick_linear(candidates, *rule)
        return self._as_ranking((columns, gains), candidates, constraints)

    def _objective(self, y: Any, ranking: Ranking, sample_weight: Any) -> float:
        k = self._own_k()
        if self._weighting_is("macro_recall", "macro_balanced_accuracy"):
            utility = Utility(self.weighting)
        elif is_gain_matrix(self.weighting):
            utility = Utility("gain", gains=self.weighting)
        else:  # Weighted precision, which at k=None also pays for each prediction.
            slopes, offsets = self._rule(k)
            gains = np.column_stack([0 * slopes, offsets, 0 * slopes, slopes + offsets])
            utility = Utility("gain", gains=gains / (k or 1))
        return utility_at_k(y, ranking, utility=utility, k=k, sample_weight=sample_weight)
