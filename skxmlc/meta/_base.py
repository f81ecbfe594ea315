"""The base class, which owns `fit` and the wrapped estimator. Subclasses add only their rule."""

from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import get_tags

from skxmlc._base import BudgetedClassifier
from skxmlc._core.checks import check_probabilities, draw_seed
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sklearn_private import (
    HasMethods,
    Interval,
    StrOptions,
    fit_context,
)
from skxmlc.adapter import PRECOMPUTED, Source, as_source, final_estimator, make_router, route_fit
from skxmlc.labels import Target
from skxmlc.meta._updating import UpdatingRule
from skxmlc.model_selection import Fold, make_splits, score_folds
from skxmlc.plt import PLTClassifier
from skxmlc.stacking import warn_of_training_rows


class Training(NamedTuple):
    """The arguments of `fit`, after they have been checked and converted."""

    X: Any
    target: Target
    weights: Array | None
    base: Source  # Unfitted, unless it is fixed.
    fit_params: dict[str, Any]
    split_params: dict[str, Any]


class MetaClassifier(MetaEstimatorMixin, UpdatingRule):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BudgetedClassifier._parameter_constraints,
        "estimator": [HasMethods(["fit"]), StrOptions({PRECOMPUTED}), None],
        "n_candidates": [Interval(Integral, 1, None, closed="left"), None],
        "sparse_output": [StrOptions({"auto"}), "boolean"],
        "random_state": ["random_state"],
    }
    _needs_probabilities: ClassVar[bool] = True
    estimator: Any
    n_candidates: int | None
    random_state: Any

    def _check_before_fit(self, training: Training) -> None:
        """Refuse bad settings before the base takes its time."""

    def _fit_rule(self, training: Training) -> None:
        """Learn what the rule needs, once the base is fitted."""

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the base estimator, and whatever the rule needs.

        Parameters
        ----------
        X : rows in the form that the base takes
            For "precomputed", the matrix of probabilities or scores.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs the label counts, and is passed to the base.
        **params
            Passed to the base's ``fit``, and ``groups`` to the splitter, unless metadata is routed.
        """
        with self._all_or_nothing():
            target, weights = self._read_target(X, y, sample_weight)
            self._seed = draw_seed(self.random_state)
            base = self._make_base()
            routed, split_params = route_fit(self, {"estimator": base}, weights, params)
            training = Training(X, target, weights, base, routed["estimator"], split_params)
            if not base.is_fixed:  # A fixed base costs nothing, and its labels come first.
                self._check_before_fit(training)
            training = self._adopt(base.fit(X, target, training.fit_params), training)
            self._check_before_fit(training)
            self._fit_rule(training)
        return self

    @property
    def _base(self) -> Source:
        """The fitted base."""
        return as_source(self.estimator_)

    def _make_base(self) -> Source:
        base = as_source(PLTClassifier() if self.estimator is None else self.estimator)
        if base.gives_margins and self._needs_probabilities:
            raise ValueError(
                f"{type(base.model).__name__} has no predict_proba. Wrap it in TailCalibrator, "
                "which turns margins into probabilities."
            )
        return base if self.random_state is None else base.seeded(self._seed)

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches the base's ``fit`` and the splitter."""
        return make_router(self, {"estimator": self.estimator})

    def _adopt(self, fitted: Source, training: Training) -> Training:
        """Take over the fitted base with its columns and counts, which may be more than y has."""
        self.estimator_, target = fitted.model, fitted.align(training.X, training.target)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted.input_attributes(training.X))
        self._remember_labels(target, training.weights)
        fitted.check_input(training.X, self, self._needs_probabilities)
        if counts := fitted.training_counts():
            self.label_counts_, self.n_samples_fit_ = counts
        return training._replace(target=target)

    def _base_scores(self, X: Any, n_candidates: int | None) -> Csr:
        base = self._base
        base.check_input(X, self, self._needs_probabilities)
        scores = base.candidates(X, self.label_vocabulary_, n_candidates or self.n_candidates)
        if self._needs_probabilities:
            check_probabilities(scores.data, base.output_name)
        return scores

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        return self._base_scores(X, n_candidates)

    def _n_rows(self, X: Any) -> int:
        base = final_estimator(self.estimator)
        return base._n_rows(X) if isinstance(base, BudgetedClassifier) else super()._n_rows(X)

    def _usual_candidates(self) -> int:
        return self.n_candidates or self._base.usual_candidates

    def _held_out(self, training: Training, cv: Any) -> list[Fold]:
        """Return the base's scores for rows that it did not train on."""
        X, target, base = training.X, training.target, training.base
        warn_of_training_rows(self._base, X, self)
        if base.is_fixed:
            rows = np.arange(target.indicator.shape[0])
            return [Fold(rows[:0], rows, self._base_scores(X, None))]
        splits = make_splits(cv, X, target, self._seed, training.split_params)
        return score_folds(base, X, target, splits, training.fit_params, self.n_candidates)

    def _share_seen(self, X: Any) -> float:
        return self._base.share_seen(X)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__...`` on the default base first makes it explicit."""
        nested = any(name.startswith("estimator__") for name in params)
        if nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = PLTClassifier()
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
            tags.input_tags.pairwise = inner.pairwise
        return tags
