"""Probabilities that are right for rare labels too."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.select import keep_top
from skxmlc._core.sklearn_private import StrOptions
from skxmlc._core.sparse import make_csr, row_ids, stack_rows
from skxmlc.adapter import final_estimator, own_k
from skxmlc.meta._base import MetaClassifier, Training
from skxmlc.meta._calibration_map import apply_map, fit_map
from skxmlc.model_selection import Fold
from skxmlc.stacking import (
    LEAST_OF_EACH,
    are_probabilities,
    counting_splits,
    read_label_counts,
    refuse_cv_if_fixed,
    sum_to_one,
    truth_of,
    warn_of_too_little_data,
)

_HELD_OUT_SHARE = 0.1
_MAX_ROWS = 20_000  # The regression has so few coefficients that it needs no more rows.


class TailCalibrator(MetaClassifier):
    """Turn an estimator's scores into true probabilities, allowing for each label's frequency.

    One logistic regression, fitted on held-out rows, maps a candidate's score, its label's
    training count and a summary of its row to a probability. The base is then fitted on all rows.
    It takes margins and other scores too. With too few rows it warns and passes scores through.

    Parameters
    ----------
    estimator : estimator, "precomputed" or None, default=None
        The base, which gives the probabilities. None stands for ``PLTClassifier()``. With
        "precomputed", ``X`` is itself the matrix of probabilities. A ``FrozenEstimator`` is never
        refitted.
    k : int, None or "auto", default="auto"
        How many labels ``predict`` gives a row. "auto" takes the base's k, or 5 if it has none,
        and also takes a tree's ``threshold``. None gives the labels with a probability above 0.5.
    cv : int, splitter or iterable of splits, default=None
        The held-out rows; by default a random tenth, and at most 20,000. Over a frozen or
        precomputed base leave it None, and give ``fit`` rows that the base never saw.
    label_counts : array-like of shape (n_labels,), default=None
        Each label's count in the training rows of a frozen or precomputed base that does not
        keep them. By default they are counted in the rows given to ``fit``.
    n_candidates : int, default=None
        How many of a row's most probable labels are considered. By default these are all the labels
        in a sparse output of the base, or the top 100 of a dense one.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    random_state : int, RandomState or None, default=None
        Seeds this estimator, and any part of the base that has no seed.

    Attributes
    ----------
    estimator_ : estimator or "precomputed"
        The fitted base.
    classes_ : ndarray of shape (n_labels,)
        The id of each column's label.
    label_vocabulary_ : LabelVocabulary
        The same labels, with their names.
    label_counts_ : ndarray of shape (n_labels,)
        Each label's weighted number of training rows, taken from the base if it keeps them.
    n_samples_fit_ : float
        The weighted number of training rows.
    calibrated_ : bool
        False if there was too little data.

    Examples
    --------
    >>> from skxmlc import TailCalibrator
    >>> from skxmlc.datasets import make_extreme_classification
    >>> X, Y = make_extreme_classification(1000, n_labels=200, random_state=0)
    >>> TailCalibrator(random_state=0).fit(X, Y).predict_proba(X[:3]).shape
    (3, 200)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MetaClassifier._parameter_constraints,
        "k": [*MetaClassifier._parameter_constraints["k"], StrOptions({"auto"})],
        "cv": ["cv_object"],
        "label_counts": ["array-like", None],
    }
    _needs_probabilities: ClassVar[bool] = False

    def __init__(
        self,
        estimator: Any = None,
        *,
        k: int | str | None = "auto",
        cv: Any = None,
        label_counts: Any = None,
        n_candidates: int | None = None,
        sparse_output: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.k = k
        self.cv = cv
        self.label_counts = label_counts
        self.n_candidates = n_candidates
        self.sparse_output = sparse_output
        self.random_state = random_state

    def _own_k(self) -> int | None:
        return own_k(self)

    def _check_before_fit(self, training: Training) -> None:
        fixed = training.base.is_fixed
        refuse_cv_if_fixed(fixed, self.cv)
        if self.label_counts is not None:
            counts = read_label_counts(self.label_counts, training.target, fixed)
            self.label_counts_, self.n_samples_fit_ = counts

    def _known_counts(self) -> Array | None:
        """Return the training counts of a fixed base, if it or the user gives them."""
        known = self.label_counts is not None or self._base.training_counts()
        return self.label_counts_ if known and self._base.is_fixed else None

    def _folds(self, training: Training) -> list[Fold]:
        if self.cv is not None or self._known_counts() is not None:
            return self._held_out(training, self.cv)
        indicator = training.target.indicator
        order = np.random.RandomState(self._seed).permutation(indicator.shape[0])
        if training.base.is_fixed:
            scores = self._held_out(training, None)[0].scores
            halves = counting_splits(order, _MAX_ROWS, n_folds=2)
            return [Fold(train, test, scores[test]) for train, test in halves]
        test, train = np.split(order, [min(int(_HELD_OUT_SHARE * len(order)), _MAX_ROWS)])
        if indicator[test].nnz < LEAST_OF_EACH:
            return []
        return self._held_out(training, [(np.sort(train), np.sort(test))])

    def _samples(
        self, training: Training, fold: Fold, n_rows: int
    ) -> tuple[Csr, Array, Array, Array]:
        """Return some of a fold's candidates, with the truth, label count and weight of each."""
        chosen = np.sort(np.random.RandomState(self._seed).permutation(len(fold.test))[:n_rows])
        split, fixed = (fold.train, fold.test[chosen]), training.base.is_fixed
        truth = truth_of(training.target, training.weights, split, fixed, self._known_counts())
        scores = fold.scores[chosen]
        return scores, truth.hits(scores), truth.counts_at(scores), truth.weights[row_ids(scores)]

    def _fit_rule(self, training: Training) -> None:
        folds = self._folds(training)
        samples = [self._samples(training, fold, -(-_MAX_ROWS // len(folds))) for fold in folds]
        scores = (
            stack_rows([one[0] for one in samples])
            if folds
            else self._base_scores(training.X, None)
        )
        probabilities = not self._base.gives_margins and are_probabilities(scores.data)
        hits, counts, weights = (
            np.concatenate([[], *(one[i] for one in samples)]) for i in (1, 2, 3)
        )
        n_true = int(hits[weights > 0].sum())
        self.calibrated_ = bool(min(n_true, int((weights > 0).sum()) - n_true) >= LEAST_OF_EACH)
        self._map: dict[str, Any] = {"probabilities": probabilities}
        if self.calibrated_:
            self._map = fit_map(scores, hits, counts, weights, probabilities)
            return
        warn_of_too_little_data(
            f"Scores pass through {'unchanged' if probabilities else 'a sigmoid'}."
        )

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        top = self._base_scores(X, None)
        more = n_candidates is not None and n_candidates > np.diff(top.indptr).max()
        scores = self._base_scores(X, n_candidates) if more else top
        if self.calibrated_:
            scores = apply_map(scores, top, self.label_counts_, self._map)
        else:
            values = scores.data.clip(0, 1) if self._map["probabilities"] else expit(scores.data)
            scores = make_csr(values, scores.indices, scores.indptr, scores.shape[1])
        if self._one_class_a_row and self.calibrated_:
            sum_to_one(scores)
        return keep_top(scores, n_candidates) if n_candidates else scores

    def _threshold(self) -> Any:
        base = final_estimator(self.estimator_)
        inherits = (
            self.k == "auto" and hasattr(base, "predict_ranking") and not self._one_class_a_row
        )
        return getattr(base, "threshold", None) if inherits else None
