"""What every estimator shares: it remembers the form of `y`, and answers in it."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score

from skxmlc._core.checks import (
    check_budget,
    check_count,
    check_fitted,
    check_k,
    check_row_weights,
    is_auto,
)
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import quietly
from skxmlc._core.saving import Versioned, restore, stamped, with_checksum
from skxmlc._core.select import keep_entries
from skxmlc._core.sklearn_private import Interval
from skxmlc._core.sparse import column_sums, make_csr
from skxmlc.adapter import N_CANDIDATES, Source
from skxmlc.labels import (
    CLASSES,
    DENSE,
    SPARSE_MATRIX,
    Constraints,
    Interactions,
    LabelSets,
    LabelVocabulary,
    Ranking,
    Target,
    carry_exclusions,
    count_rows,
    counts_in_use,
    fetch_enough,
    for_users,
    has_far_fewer_labels,
    is_collection,
    make_constraints,
    make_ranking,
    per_label,
    read_chunk,
    read_target,
    retired_mask,
    under_edition,
    users_of,
    warn_of_fewer_labels,
)
from skxmlc.metrics import micro_f1_at_k, precision_at_k

Estimator = TypeVar("Estimator", bound=type)


@dataclass_transform(eq_default=False)
def with_parameters(cls: Estimator) -> Estimator:
    """Write an `__init__` that only stores the annotated parameters, as scikit-learn asks.

    The class does not stay a dataclass, which Dask would hash and copy without its fitted state.
    Nor does it keep the defaults, which would stand in for state that a migration forgot.
    """
    for field in fields(dataclass(eq=False, repr=False, match_args=False)(cls)):
        if field.default is not MISSING:
            delattr(cls, field.name)
    for name in "__dataclass_fields__", "__dataclass_params__":
        delattr(cls, name)
    return cls


class Labelled:
    """Keeps the labels of a model or a source, with their numbers of training rows."""

    def _keep_labels(self, vocabulary: LabelVocabulary, counts: Array, n_rows: float) -> None:
        counts = counts_in_use(counts, vocabulary, n_rows)
        self.label_vocabulary_, self.classes_ = vocabulary, vocabulary.ids
        self.label_counts_, self.n_samples_fit_ = counts, float(n_rows)

    def _remember_labels(self, target: Target, weights: Array | None) -> None:
        n_rows = target.indicator.shape[0] if weights is None else weights.sum()
        self._keep_labels(target.vocabulary, column_sums(target.indicator, weights), n_rows)

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        """Take a vocabulary that starts with the old labels. The new ones have no rows."""
        counts = np.pad(self.label_counts_, (0, len(vocabulary) - len(self.classes_)))
        self._keep_labels(vocabulary, counts, self.n_samples_fit_)

    def _take_edition(self, vocabulary: LabelVocabulary) -> None:
        """Give every part a column for each new label, and hand successors what was learnt."""
        self._grow_labels(vocabulary)

    def _count_more(self, target: Target, weights: Array | None) -> None:
        """Add the counts of further rows, whose labels start with the old ones."""
        self._grow_labels(target.vocabulary)
        counts, n_rows = self.label_counts_, self.n_samples_fit_
        self._remember_labels(target, weights)
        counts, n_rows = counts + self.label_counts_, n_rows + self.n_samples_fit_
        self._keep_labels(target.vocabulary, counts, n_rows)


@Versioned.register
class BudgetedClassifier(Labelled, ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """A classifier that picks k labels per row, and is saved as `Versioned` describes."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "k": [Interval(Integral, 1, None, closed="left"), None]
    }
    k: Any
    sparse_output: Any

    @abstractmethod
    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Return each row's highest probabilities, by default as many as the estimator likes.

        Whoever produces the scores applies an edition, so these hold no retired label.
        """

    def __getstate__(self) -> dict[str, Any]:
        return stamped(super().__getstate__())

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return with_checksum(super().__reduce_ex__(protocol))

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state, super().__setstate__)

    def _check_loaded(self) -> None:
        """Raise ValueError if restored state has arrays that a kernel could not trust."""

    def _prepared(self, X: Any) -> Any:
        """Return X in a form whose rows `count_rows` and `take_rows` understand."""
        return X

    def _usual_candidates(self) -> int:
        return getattr(self, "n_candidates", None) or N_CANDIDATES

    def _candidates_for(self, X: Any, constraints: Constraints) -> Csr:
        """Return the usual candidates, or more where a budget or the exclusions call for them."""
        budgets = (constraints.k or 0) if constraints.budgets is None else constraints.budgets
        depth = budgets * (budgets > self._usual_candidates())
        return fetch_enough(self._candidates, self._prepared(X), constraints, depth, keep_half=True)

    def _threshold(self) -> Any:
        """Return the probability that a predicted label must exceed, if there is one."""
        return None

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        """Return the decision. Unless a rule says otherwise, it is top-k."""
        candidates, threshold = self._candidates_for(X, constraints), self._threshold()
        exactly_k = threshold is None and constraints.k is not None
        if not exactly_k:
            threshold = 0.5 if threshold is None else threshold
            floors = per_label(threshold, self.label_vocabulary_, "threshold")
            candidates = keep_entries(candidates, candidates.data > floors[candidates.indices])
        return constraints.rank(candidates, self.label_vocabulary_, fill=exactly_k)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo a fit that fails or is interrupted, which would mix two models' arrays."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _read_target(self, X: Any, y: Any, sample_weight: Any) -> tuple[Target, Array | None]:
        """Check `y` and the weights against X, and remember what prediction needs of them."""
        target = read_target(y)
        n_rows, n_labels = target.indicator.shape
        if (n_given := count_rows(self._prepared(X))) != n_rows:
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {n_given} rows, but y has {n_rows}."
            )
        if not n_rows:
            raise ValueError(
                "Found 0 sample(s): X and y have no rows, so there is nothing to learn."
            )
        if not n_labels:
            raise ValueError("y holds no labels at all, so there is nothing to learn.")
        weights = check_row_weights(sample_weight, n_rows)
        target.warn_of_rows_without_labels(weights)
        self._start_from(target, weights)
        return target, weights

    def _start_from(self, target: Target, weights: Array | None) -> None:
        """Remember the labels of a new fit, and the form in which they were given."""
        self._remember_labels(target, weights)
        self.__dict__.pop("vocabulary_changes_", None)
        self._target_form, self._target_dtype = target.form, target.dtype

    def set_vocabulary(self, vocabulary: Any) -> Self:
        """Move the fitted model to a new edition of its vocabulary, with no rows and no new fit.

        Old labels keep their columns and take the edition's names, and new labels follow. A label
        that the edition retires or lacks is never suggested again. A successor inherits what was
        learnt of the labels that it replaces. A call that fails leaves the model as it was.

        The attribute ``vocabulary_changes_`` then tells what has changed. It lists the ids that
        are "added", "retired", "missing" and "restored", and maps those that are "renamed" to their
        new names and those that are "replaced" to their successors.

        Parameters
        ----------
        vocabulary : LabelVocabulary or sequence of ids
            The whole new edition.

        Examples
        --------
        >>> from skxmlc import LabelVocabulary, PLTClassifier
        >>> model = PLTClassifier(k=1).fit([[1, 0], [0, 1]] * 5, [["cod"], ["tax"]] * 5)
        >>> edition = LabelVocabulary(["fish", "tax"], replaced_by={"cod": "fish"})
        >>> model.set_vocabulary(edition).predict([[1, 0]]).tolist()
        [['fish']]
        >>> model.vocabulary_changes_["replaced"]
        {'cod': 'fish'}
        """
        check_fitted(self)
        labels, changes = under_edition(self.label_vocabulary_, vocabulary)
        with self._all_or_nothing(), quietly():
            self._take_edition(labels)
            self.vocabulary_changes_ = changes
        return self

    def _read_chunk(
        self, X: Any, y: Any, classes: Any, sample_weight: Any
    ) -> tuple[Target, Array | None]:
        """Check the labels and weights of an update. Old labels keep their columns."""
        n_rows = count_rows(self._prepared(X))
        target = read_chunk(y, n_rows, self.label_vocabulary_, classes, self._one_class_a_row)
        if hasattr(self, "vocabulary_changes_"):  # The rows may come with an older edition's names.
            labels = target.vocabulary.described_by(self.label_vocabulary_)
            target = target._replace(vocabulary=labels)
        weights = check_row_weights(sample_weight, n_rows)
        warn_of_fewer_labels(target, weights, self._labels_per_row)
        return target, weights

    @property
    def _labels_per_row(self) -> float:
        return float(self.label_counts_.sum() / self.n_samples_fit_)

    def _may_be_unfinished(self, target: Target, weights: Array | None) -> bool:
        """Tell whether an update is small, and has too few labels to speak for all rows."""
        is_small = 2 * target.indicator.shape[0] < self.n_samples_fit_
        return is_small and has_far_fewer_labels(target, weights, self._labels_per_row)

    def _keep_inputs(self, attributes: dict[str, Any]) -> None:
        """Replace what scikit-learn expects a wrapper to say of its input."""
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(attributes)

    @property
    def _one_class_a_row(self) -> bool:
        return self._target_form == CLASSES

    def _as_ranking(
        self, picked: tuple[Array, Array], probabilities: Any, constraints: Constraints
    ) -> Ranking:
        return make_ranking(*picked, probabilities, self.label_vocabulary_, constraints.budget)

    def _own_k(self) -> int | None:
        return self.k

    def _deciding_k(self) -> int | None:
        """Return the budget of `predict`."""
        k = 1 if self._one_class_a_row else self._own_k()
        return k and min(k, len(self.classes_))

    def _budget(self, k: Any) -> int | None:
        """Resolve "auto", and cap k at the number of labels."""
        check_fitted(self)
        if is_auto(k):
            k = check_k(self._own_k())
            if self._one_class_a_row:
                return k and min(k, len(self.classes_))
        return check_budget(k, len(self.classes_))

    def _constraints(self, X: Any, k: Any, exclude: Any, min_proba: Any) -> Constraints:
        """Check the arguments of `predict_ranking`, and add the model's own exclusions."""
        check_fitted(self)
        by_row = not isinstance(k, int | str | None) and is_collection(k)
        k, never, labels = k if by_row else self._budget(k), self._never(X), self.label_vocabulary_
        is_small = not by_row and (k or 0) <= 100  # A larger k is checked against the rows.
        if is_small and exclude is min_proba is never is None and not labels.retired:
            return Constraints(k)
        return make_constraints(labels, count_rows(self._prepared(X)), k, exclude, min_proba, never)

    def _never(self, X: Any) -> Csr | None:
        """Return the labels that the model itself excludes from each row, if it does."""
        return None

    def _seen_rows(self, X: Any, only_frozen: bool) -> Array | None:
        """Mark the rows that it, or only a frozen part of it, is known to have been trained on."""
        return None

    def _wants_dense(self) -> bool:
        if self.sparse_output == "auto":
            return self._target_form in (DENSE, CLASSES)
        return not self.sparse_output

    def _format_proba(self, proba: Csr) -> Any:
        if not self._wants_dense():
            if self._target_form != SPARSE_MATRIX:
                return proba
            return make_csr(proba.data, proba.indices, proba.indptr, proba.shape[1], sp.csr_matrix)
        dense = proba.astype(np.float64).toarray()
        if self._one_class_a_row:
            dense[~dense.any(axis=1)] = ~retired_mask(self.label_vocabulary_)
            dense /= dense.sum(axis=1, keepdims=True)
        return dense

    def predict_ranking(
        self, X: Any, k: Any = "auto", *, exclude: Any = None, min_proba: Any = None
    ) -> Ranking:
        """Return the decision for each row, in order.

        Parameters
        ----------
        X : rows in the form that ``fit`` had
            The rows to label.
        k : int, array-like of shape (n_rows,), None or "auto", default="auto"
            How many labels a row gets; "auto" is the estimator's own k, and None is no budget.
            An array gives each row its own budget, which may be 0.
        exclude : list of labels, LabelSets, rows of labels or sparse matrix, default=None
            Labels that are never given. A flat list holds for all rows; the other forms have a
            row for each row of ``X``. The next best labels take their places.
        min_proba : float, array-like of shape (n_labels,), dict or Series, default=None
            A label of lower probability is never given, so a row may get fewer than k. It may
            differ by label, and is 0 for a label that a dict leaves out. None stands for a rule's
            own ``min_proba``, and 0 lifts that.

        Returns
        -------
        Ranking
        """
        exclude = exclude if exclude is None else for_users(exclude, X)
        ranking = self._rank(X, self._constraints(X, k, exclude, min_proba))
        ranking.users = users_of(X)
        return ranking

    def predict_candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Return each row's highest probabilities as a CSR array, whatever form ``y`` had.

        Parameters
        ----------
        X : rows in the form that ``fit`` had
            The rows to label.
        n_candidates : int, default=None
            How many labels a row keeps; by default the estimator's own number.
        """
        check_fitted(self)
        if n_candidates is not None:
            check_count(n_candidates, "n_candidates")
        return carry_exclusions(self._candidates(self._prepared(X), n_candidates), self._never(X))

    def predict_proba(self, X: Any) -> Any:
        """Return label probabilities, whose columns follow ``classes_``.

        A decision rule returns those of its base; its decision is in :meth:`predict`.

        Returns
        -------
        sparse matrix or ndarray of shape (n_rows, n_labels)
            CSR with each row's top candidates; or an array with every label if ``y`` was dense
            or one class per row. ``sparse_output`` overrides the choice.
        """
        check_fitted(self)
        n_candidates = len(self.classes_) if self._wants_dense() else None
        proba = self._format_proba(self._candidates(self._prepared(X), n_candidates))
        return carry_exclusions(proba, self._never(X))

    def predict(self, X: Any) -> Any:
        """Return the labels chosen for each row, in the form that ``y`` had in ``fit``."""
        check_fitted(self)
        # That form cannot leave a row empty, so it takes no floor.
        ranking = (
            self.predict_ranking(X, 1, min_proba=0)
            if self._one_class_a_row
            else self.predict_ranking(X)
        )
        form = self._target_form, self._target_dtype
        chosen = Target(ranking.to_indicator(), self.label_vocabulary_, *form).as_given()
        if isinstance(chosen, LabelSets):
            chosen = chosen if ranking.users is None else Interactions(chosen, ranking.users)
            chosen._budget = ranking.k
        return chosen

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the estimator's own objective at its own k; accuracy for one class per row.

        A tree's objective is precision at k, or micro-F1 when it has no budget.
        """
        check_fitted(self)
        if self._one_class_a_row:
            return accuracy_score(y, self.predict(X), sample_weight=sample_weight)
        _, X, y = Source(self).fair_test(X, y)
        return self._objective(y, self.predict_ranking(X), sample_weight)

    def _objective(self, y: Any, ranking: Ranking, sample_weight: Any) -> float:
        metric = micro_f1_at_k if self._own_k() is None else precision_at_k
        return metric(y, ranking, k=self._own_k(), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags
