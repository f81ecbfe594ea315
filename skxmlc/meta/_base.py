"""The base class, which owns `fit` and the wrapped estimator. Subclasses add only their rule."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from skxmlc._base import BudgetedClassifier
from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sklearn_private import (
    HasMethods,
    Interval,
    StrOptions,
    fit_context,
    routing_enabled,
)
from skxmlc._core.sparse import is_canonical
from skxmlc.labels._encoding import column_names
from skxmlc.labels._target import NAMES, Target, with_classes
from skxmlc.metrics._models import (
    class_names,
    final_estimator,
    final_inputs,
    is_numbered,
    scoring_method,
)
from skxmlc.model_selection._any_estimator import N_CANDIDATES, candidates_of, cut, fit_any
from skxmlc.model_selection._out_of_fold import Fold, make_splits, score_folds
from skxmlc.plt import PLTClassifier

PRECOMPUTED = "precomputed"


class Training(NamedTuple):
    """What `fit` was given, read."""

    X: Any
    target: Target
    weights: Array | None
    base: Any  # Unfitted, unless it is frozen.
    fit_params: dict[str, Any]
    split_params: dict[str, Any]


class MetaClassifier(MetaEstimatorMixin, BudgetedClassifier):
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
        y : LabelSets, rows of names, indicator matrix or one class a row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs the label counts, and is passed to the base.
        **params
            Passed to the base's ``fit``, and ``groups`` to the splitter, unless metadata is routed.
        """
        with self._all_or_nothing():
            target, weights = self._read_target(X, y, sample_weight)
            self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            base = self._make_base()
            training = Training(X, target, weights, base, *self._route(base, weights, params))
            if self._has_fixed_base():
                self.estimator_ = base
                training = training._replace(target=self._adopt_labels(X, target, weights))
            self._check_before_fit(training)
            if not self._has_fixed_base():
                self.estimator_ = fit_any(base, X, target, training.fit_params)
                training = training._replace(target=self._adopt_labels(X, target, weights))
            self._fit_rule(training)
        return self

    def _has_fixed_base(self) -> bool:
        return isinstance(self.estimator, str | FrozenEstimator)

    def _make_base(self) -> Any:
        """Return a clone in which `random_state` has seeded whatever was left unseeded."""
        base = PLTClassifier() if self.estimator is None else self.estimator
        if isinstance(base, str):
            return base
        if self._needs_probabilities and not hasattr(base, "predict_proba"):
            raise ValueError(
                f"{type(base).__name__} has no predict_proba. Wrap it in TailCalibrator, which "
                "turns margins into probabilities."
            )
        scoring_method(base)
        base = clone(base)
        if self.random_state is not None and not self._has_fixed_base():
            params = base.get_params().items()
            unseeded = [
                name for name, v in params if name.split("__")[-1] == "random_state" and v is None
            ]
            base.set_params(**dict.fromkeys(unseeded, self._seed))
        return base

    def _route(self, base: Any, weights: Array | None, params: dict[str, Any]) -> tuple[dict, dict]:
        weighted = {} if weights is None else {"sample_weight": np.array(weights)}
        if routing_enabled():
            routed = process_routing(self, "fit", **weighted, **params)
            own = dict(routed["estimator"]["fit"]) if "estimator" in routed else weighted
            return own, dict(routed["splitter"]["split"]) if "splitter" in routed else {}
        split_params = {"groups": params.pop("groups")} if "groups" in params else {}
        if weighted and not self._has_fixed_base():
            prefix = ""
            while isinstance(base, Pipeline):
                prefix, base = f"{prefix}{base.steps[-1][0]}__", base[-1]
            if has_fit_parameter(base, "sample_weight"):
                params[f"{prefix}sample_weight"] = weighted["sample_weight"]
            else:
                warnings.warn(
                    f"{type(base).__name__}.fit takes no sample_weight, so the weights reach only "
                    f"{type(self).__name__} itself.",
                    stacklevel=4,
                )
        return params, split_params

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches the base's ``fit`` and the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if self.estimator is not None and not self._has_fixed_base():
            router.add(
                estimator=self.estimator,
                method_mapping=MethodMapping().add(caller="fit", callee="fit"),
            )
        cv = getattr(self, "cv", None)
        if hasattr(cv, "get_metadata_routing"):
            router.add(
                splitter=cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
            )
        return router

    def _adopt_labels(self, X: Any, target: Target, weights: Array | None) -> Target:
        """Take over the columns and training counts of a base that may know more labels than y."""
        if isinstance(self.estimator_, str):
            n_columns = self._check_scores(X, reset=True).shape[1]
            names = column_names(X)
            if names is not None and target.has_names and set(names) & set(target.classes):
                target = with_classes(target, names)
            elif n_columns != len(target.classes):
                target = target if target.form == NAMES else target._replace(form="")
                target = with_classes(target, np.arange(n_columns), numbered=True)
        else:
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
                if hasattr(self.estimator_, name):
                    setattr(self, name, getattr(self.estimator_, name))
            classes = class_names(self.estimator_)
            if classes is not None and (self._has_fixed_base() or self._knows_counts()):
                target = with_classes(
                    target, classes, numbered=is_numbered(self.estimator_, classes)
                )
        self._remember_labels(target, weights)
        if self._knows_counts():
            inner = final_estimator(self.estimator_)
            self.label_counts_, self.n_samples_fit_ = inner.label_counts_, inner.n_samples_fit_
        return target

    def _knows_counts(self) -> bool:
        return isinstance(final_estimator(self.estimator_), BudgetedClassifier)

    def _check_scores(self, X: Any, *, reset: bool = False) -> Any:
        if sp.issparse(X) and X.format in ("csr", "csc"):
            is_canonical(X if X.format == "csr" else X.T, "X")
        X = validate_data(
            self, X, accept_sparse=["csr", "csc", "coo"], dtype="numeric", reset=reset
        )
        if self._needs_probabilities:
            check_probabilities(X.data if sp.issparse(X) else X, "X")
        return X

    def _base_scores(self, X: Any, n_candidates: int | None) -> Csr:
        n_candidates = n_candidates or self.n_candidates
        if isinstance(self.estimator_, str):
            return cut(self._check_scores(X), n_candidates, "X")
        scores = candidates_of(self.estimator_, X, self.classes_, n_candidates)
        if self._needs_probabilities:
            check_probabilities(
                scores.data, f"The output of {type(self.estimator_).__name__}.predict_proba"
            )
        return scores

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        return self._base_scores(X, n_candidates)

    def _candidates_for(self, X: Any, k: int | None) -> Csr:
        """A budget above the usual number of candidates asks the base for more."""
        usual = self.n_candidates or getattr(self.estimator_, "n_candidates", None) or N_CANDIDATES
        return self._candidates(X, k if k and k > usual else None)

    def _refuse_cv_over_fixed_base(self, cv: Any) -> None:
        if self._has_fixed_base() and cv is not None:
            raise ValueError(
                f"cv={cv!r:.40} cannot be used with a frozen or precomputed base, which is never "
                "refitted. Leave cv unset, and give fit rows that the base has not seen."
            )

    def _held_out(self, training: Training, cv: Any) -> list[Fold]:
        """Return the base's scores for rows that it did not train on."""
        X, target = training.X, training.target
        last = self.estimator
        while isinstance(last, Pipeline):
            last = last[-1]
        if isinstance(last, FrozenEstimator) and self._share_seen(X) > 0.5:
            warnings.warn(
                f"{type(self).__name__} was given the rows that its frozen base was trained on. "
                "Their probabilities are too sure, and the result will be poor: use held-out rows.",
                stacklevel=5,
            )
        if not self._has_fixed_base():
            splits = make_splits(cv, X, target, self._seed, training.split_params)
            return score_folds(
                training.base, X, target, splits, training.fit_params, self.n_candidates
            )
        return [
            Fold(np.arange(0), np.arange(target.indicator.shape[0]), self._base_scores(X, None))
        ]

    def _share_seen(self, X: Any) -> float:
        if not self._knows_counts():
            return 0.0
        return final_estimator(self.estimator_)._share_seen(final_inputs(self.estimator_, X))

    def predict_proba(self, X: Any) -> Any:
        """Return label probabilities, whose columns follow ``classes_``.

        They are the base's own, unless this is a calibrator; the decision is in :meth:`predict`.

        Returns
        -------
        sparse matrix or ndarray of shape (n_rows, n_labels)
            CSR with each row's top candidates; or an array with every label if ``y`` was dense
            or one class a row. ``sparse_output`` overrides the choice.
        """
        check_is_fitted(self)
        return self._format_proba(
            self._candidates(X, len(self.classes_) if self._wants_dense() else None)
        )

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
        return tags
