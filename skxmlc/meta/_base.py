"""The base of the rules, which owns the wrapped source. Subclasses add only their decision."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from sklearn.base import MetaEstimatorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from skxmlc._base import BudgetedClassifier
from skxmlc._core.checks import check_fitted, check_pairs, check_probabilities, draw_seed, is_auto
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import quietly
from skxmlc._core.pairs import pairs_in
from skxmlc._core.saving import derived
from skxmlc._core.sklearn_private import HasMethods, Interval, StrOptions, fit_context
from skxmlc.adapter import (
    N_CANDIDATES,
    PRECOMPUTED,
    Proposals,
    Source,
    as_source,
    make_router,
    proposals_of,
    route_fit,
)
from skxmlc.labels import (
    Constraints,
    LabelVocabulary,
    as_vocabulary,
    count_rows,
    for_users,
    joined,
    read_floors,
    read_log,
    with_declared_labels,
)
from skxmlc.model_selection import HeldOut, Training, asking_for_held_out, join_held_out
from skxmlc.tree import PLTClassifier

N_FOLDS = 5
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


def _base_offers(method: str) -> Callable[[Any], bool]:
    def check(rule: Any) -> bool:
        model = getattr(rule, "estimator_", rule.estimator)
        base = as_source(PLTClassifier() if model is None else model)
        if base.is_frozen and method != "propose":
            raise AttributeError(f"The base is frozen, and {method} would change it.")
        return base.offers(method) and rule._passes_on(method, base)

    return check


def _recommends(model: Any) -> bool:
    """Tell whether a model, or the base under its rules, finds the labels in the rows."""
    model = Source(model).estimator
    is_rule = isinstance(model, MetaClassifier)
    return _recommends(model.estimator) if is_rule else hasattr(model, "hide_labels")


class MetaClassifier(MetaEstimatorMixin, BudgetedClassifier):
    """Hold one source of scores, and fit, update and ask it."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BudgetedClassifier._parameter_constraints,
        "k": [*BudgetedClassifier._parameter_constraints["k"], StrOptions({"auto"})],
        "min_proba": [Interval(Real, 0, 1, closed="both"), "array-like", dict, None],
        "estimator": [HasMethods(["fit"]), StrOptions({PRECOMPUTED}), None],
        "n_candidates": [Interval(Integral, 1, None, closed="left"), None],
        "sparse_output": [StrOptions({"auto"}), "boolean"],
        "random_state": ["random_state"],
    }
    _needs_probabilities: ClassVar[bool] = True
    _borrows_scores: ClassVar[bool] = False  # Whether it takes a stack's held-out scores.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    estimator: Any
    n_candidates: int | None
    random_state: Any

    def _check_before_fit(self, training: Training) -> None:
        """Refuse bad settings before the base takes its time."""
        self._follow_base()

    def _fit_rule(self, training: Training, lent: HeldOut | None) -> None:
        """Learn what the decision needs, once the base is fitted. A stack has `lent` its scores."""

    def _follow_base(self) -> None:
        """Bring the decision in line with the labels and counts that the base now has."""

    def _follow_update(self, earlier_counts: Array, lent: HeldOut | None) -> None:
        """The same after the base has learnt more rows, given the labels' counts from before."""
        self._follow_base()

    def _passes_on(self, method: str, base: Source) -> bool:
        """Tell whether the rule has this method of its base."""
        return True

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Fit the base estimator, and whatever the rule needs.

        Parameters
        ----------
        X : rows in the form that the base takes
            For "precomputed", the scores: a matrix, a data frame, a :class:`Ranking`, rows of
            ``(label, score)``, or the ``(columns, scores)`` of a search index.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form. Over a :class:`Recommender` they are
            later items, and may be left out.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs the label counts, and is passed to the base.
        groups : array-like of shape (n_rows,), default=None
            The rows of a group are held out together, as copies and near copies always are.
        **params
            Passed to the base's ``fit``, unless metadata is routed.
        """
        with self._all_or_nothing():
            self.__dict__.pop("estimator_", None)
            target, weights = self._read_target(X, self._truth_of(X, y), sample_weight)
            self._seed, X = draw_seed(self.random_state), self._prepared(X)
            sources, split_params = route_fit(self, [self._make_base()], weights, groups, params)
            training = Training(
                sources, {"X": X}, target, weights, self._seed, split_params, groups=groups
            )
            if not training.is_fixed:  # A fixed base costs nothing, and its labels come first.
                self._check_before_fit(training)
            with asking_for_held_out(self._borrows_scores) as lent:
                base = training.fit(sources[0])
            target = base.align(X, target)
            base = replace(base, own=base.ids(X) if isinstance(base.model, str) else None)
            self._remember_labels(target, weights)
            self._keep_base(base)
            self._keep_inputs(self._base.input_attributes(X))
            if isinstance(base.model, str):  # This checks the scores.
                MetaClassifier._candidates(self, X)
            training = replace(training, target=target)
            training = replace(training, sources=[self._base]) if base.is_fixed else training
            self._own_constraints()
            self._check_before_fit(training)
            self._fit_rule(training, lent.get(base.estimator) if lent else None)
        return self

    def _truth_of(self, X: Any, y: Any) -> Any:
        """Return `y`, matched by user to a log. Over a recommender, X stands in for a missing y."""
        if y is None and _recommends(self):
            return read_log(X, getattr(self, "label_vocabulary_", None))[1].as_given()
        return for_users(y, X, "y")

    def _own_k(self) -> int | None:
        return Source(getattr(self, "estimator_", self.estimator)).k if is_auto(self.k) else self.k

    def _own_constraints(self) -> Constraints:
        """Return the budget and the least probabilities that the parameters ask for."""
        floors = read_floors(getattr(self, "min_proba", None), self.label_vocabulary_)
        return Constraints(self._deciding_k(), min_proba=None if self._one_class_a_row else floors)

    @property
    def _at_most(self) -> bool:
        """Whether a row may get fewer than k, which one class per row cannot."""
        return getattr(self, "at_most", False) and not self._one_class_a_row

    def _make_base(self) -> Source:
        base = as_source(PLTClassifier() if self.estimator is None else self.estimator)
        if base.gives_margins and self._needs_probabilities:
            raise ValueError(
                f"{type(base.model).__name__} has no predict_proba. Wrap it in TailCalibrator, "
                "which turns margins into probabilities."
            )
        return base if self.random_state is None else base.seeded(self._seed)

    def _keep_base(self, base: Source) -> None:
        """Take over a fitted base, and its counts, which may be of more rows than y has."""
        self.estimator_, self._headings = base.model, base.own
        if (counts := base.training_counts()) and len(counts[0]) == len(self.classes_):
            self._keep_labels(self.label_vocabulary_, *counts)

    @property
    @derived("estimator_", "_headings", "label_vocabulary_")
    def _base(self) -> Source:
        place: dict[str, Any] = {"labels": self.label_vocabulary_, "own": self._headings}
        return as_source(self.estimator_, exclusive=self._one_class_a_row, **place)

    def _take_edition(self, vocabulary: LabelVocabulary) -> None:
        """A frozen base stays as it is, but a copy of it moves, and so can find the new labels."""
        base = self._base.set_vocabulary(vocabulary, even_if_frozen=True)
        self.estimator_, self._headings = base.model, base.own
        self._grow_labels(vocabulary)
        self._follow_base()

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        base = self._base
        scores = base.candidates(X, n_candidates or self.n_candidates)
        if self._needs_probabilities:
            check_probabilities(scores.data, base.output_name)
        return scores

    def _constraints(self, X: Any, k: Any, exclude: Any, min_proba: Any) -> Any:
        """Fall back on the rule's own `min_proba`, and refuse a choice misspelt since the fit."""
        min_proba = getattr(self, "min_proba", None) if min_proba is None else min_proba
        for name in {"solver", "init", "search"} & vars(self).keys():
            choices, value = self._parameter_constraints[name][0], vars(self)[name]
            if not choices.is_satisfied_by(value):
                raise ValueError(f"{name} must be {choices}, not {value!r}.")
        return super()._constraints(X, k, exclude, min_proba)

    def _prepared(self, X: Any) -> Any:
        return (self._base if hasattr(self, "estimator_") else Source(self.estimator)).prepared(X)

    def _never(self, X: Any) -> Csr | None:
        return self._base.excluded(X)

    def _seen_rows(self, X: Any, only_frozen: bool) -> Array:
        return self._base.seen_rows(self._prepared(X), only_frozen)

    def _usual_candidates(self) -> int:
        of_base = getattr(self._base.estimator, "_usual_candidates", lambda: N_CANDIDATES)
        return self.n_candidates or of_base()

    def _held_out(self, training: Training, splits: list[Any]) -> HeldOut:
        """Return the base's scores for the splits' held-out rows."""
        training.warn_of_seen_rows(self)
        return join_held_out([training.score(split, self.n_candidates) for split in splits])

    def _tuning_rows(self, training: Training, cv: Any) -> HeldOut:
        """Return the base's scores for the rows that a decision is tuned on."""
        if not (training.is_fixed or isinstance(cv, str)):
            return self._held_out(training, training.splits(N_FOLDS if cv is None else cv))
        training.warn_of_seen_rows(self)
        fold = training.whole(self._base, self.label_counts_)
        return fold.beside(fold.sources[0].candidates(fold.views["X"], self.n_candidates))

    @available_if(_base_offers("add_labels"))
    def add_labels(self, vocabulary: Any) -> Self:
        """Make new labels predictable from their names; see :meth:`TextTagger.add_labels`.

        This exists only over a base that has it and is not frozen.
        """
        check_fitted(self)
        labels = joined(self.label_vocabulary_, as_vocabulary(vocabulary, "vocabulary"))
        with self._all_or_nothing(), quietly():
            self._grow_labels(labels)
            self._keep_base(self._base.add_labels(labels))
            self._follow_base()
        return self

    @available_if(_base_offers("partial_fit"))
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Let the base learn from more rows; see :meth:`PLTClassifier.partial_fit`.

        The first call is a ``fit``. The earlier steps of a ``Pipeline``, and a calibrator's map,
        stay as they were fitted. This exists only over a base that has it and is not frozen.
        """
        if not hasattr(self, "estimator_"):
            return self.fit(X, with_declared_labels(self._truth_of(X, y), classes), sample_weight)
        with quietly(isinstance(self._base.estimator, BudgetedClassifier)):  # That warns itself.
            target, weights = self._read_chunk(X, self._truth_of(X, y), classes, sample_weight)
        with self._all_or_nothing():
            with asking_for_held_out(self._borrows_scores) as lent:
                base = self._base.partial_fit(X, target, weights)
            counts = self.label_counts_
            self._count_more(target, weights)
            self._keep_base(base)
            self._follow_update(counts, lent.get(base.estimator) if lent else None)
        return self

    @available_if(_base_offers("propose"))
    def propose(self, X: Any, n_candidates: int | None = None) -> Proposals:
        """Return the base's proposals and signals for a stack; see :doc:`/own-source`."""
        check_fitted(self)
        proposals, describe = proposals_of(self._base, self._base.inputs(X), n_candidates)
        return proposals, lambda pairs: describe(pairs_in(pairs))

    def explain_pairs(
        self, X: Any, rows: Any, columns: Any, feature_names: Any = None
    ) -> list[dict[str, Any]]:
        """Return what the base tells of each pair; see :meth:`TextTagger.explain_pairs`."""
        check_fitted(self)
        X = self._prepared(X)
        pairs = check_pairs(rows, columns, count_rows(X), len(self.classes_))
        told = self._base.explain(X, *pairs, feature_names)
        return [{"sources": {"base": one}} for one in told]

    def excluded_labels(self, X: Any) -> Csr | None:
        """Return the labels that the base never gives each row; see :doc:`/own-source`."""
        check_fitted(self)
        return self._base.excluded(X)

    def hide_labels(self, X: Any, y: Any) -> tuple[Any, Any] | None:
        """Return what the base would be scored on in place of these; see :doc:`/own-source`."""
        check_fitted(self)
        base = self._base
        if (hidden := base.hide_labels(X, y)) is not None and base.transformers:
            raise ValueError(
                "y is what X already holds, and labels cannot be hidden from X behind the steps of "
                "a Pipeline. Put the rule at the end of the Pipeline, or pass later labels as y."
            )
        return hidden

    @property
    def prior_scale_(self) -> float:
        """How many true labels the base expects for each one in ``label_counts_``."""
        return getattr(self._base.estimator, "prior_scale_", 1.0)

    def share_seen(self, X: Any) -> float:
        """Estimate the share of these rows that the base was trained on; 0 if it cannot tell."""
        check_fitted(self)
        return self._base.share_seen(X)

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches the base's ``fit`` and the splitter."""
        return make_router(self, {"estimator": self.estimator})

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
