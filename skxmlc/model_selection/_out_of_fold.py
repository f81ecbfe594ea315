"""Probabilities for rows that their model has not seen."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from skxmlc._core.checks import check_count
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sklearn_private import index_params, num_samples, safe_indexing
from skxmlc._core.sparse import stack_rows
from skxmlc.adapter import Source, as_source
from skxmlc.labels import CLASSES, Target, read_target
from skxmlc.model_selection._splitter import MultilabelStratifiedKFold


class Fold(NamedTuple):
    train: Array
    test: Array
    scores: Csr  # Of the test rows.


def make_splits(cv: Any, X: Any, target: Target, seed: int, params: dict[str, Any]) -> list[tuple]:
    """A number of folds means stratified ones."""
    if isinstance(cv, Integral):
        cv = MultilabelStratifiedKFold(int(cv), random_state=seed)
    y = target.as_given() if target.form == CLASSES else target.as_label_sets()
    return [tuple(map(np.asarray, split)) for split in check_cv(cv).split(X, y, **params)]


def _fit_and_score(
    source: Source,
    X: Any,
    target: Target,
    split: tuple,
    params: dict[str, Any],
    n_candidates: int | None,
) -> Fold:
    train, test = split
    X = source.inputs_of_fold(X, train)
    fitted = source.fit(safe_indexing(X, train), target.take(train), index_params(X, params, train))
    scores = fitted.candidates(safe_indexing(X, test), target.vocabulary, n_candidates)
    return Fold(train, test, scores)


def score_folds(
    source: Source, X: Any, target: Target, splits: Iterable[tuple], params: dict[str, Any],
    n_candidates: int | None, n_jobs: int | None = 1,
) -> list[Fold]:  # fmt: skip
    """Fit a clone on each split's training rows, and score its test rows."""
    (X,) = indexable(X)
    tasks = ((source, X, target, split, params, n_candidates) for split in splits)
    if n_jobs == 1:  # Leaves the active backend to the estimator.
        return [_fit_and_score(*task) for task in tasks]
    return list(Parallel(n_jobs=n_jobs)(delayed(_fit_and_score)(*task) for task in tasks))


def cross_val_predict_proba(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    n_candidates: int | None = None,
    params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Csr:
    """Return sparse out-of-fold probabilities, which ``cross_val_predict`` cannot.

    Parameters
    ----------
    estimator : estimator
        Any estimator with ``predict_proba``.
    X : rows in the form that the estimator takes
        The features or texts.
    y : LabelSets, rows of names, indicator matrix or one class per row
        The labels.
    cv : int, splitter or iterable of splits, default=5
        A number means :class:`MultilabelStratifiedKFold`. Each row must be tested exactly once.
    groups : array-like of shape (n_rows,), default=None
        Passed to the splitter.
    n_candidates : int, default=None
        How many labels a row keeps: by default all of a sparse output, and 100 of a dense one.
    params : dict, default=None
        Passed to the estimator's ``fit``.
    n_jobs : int, default=None
        How many folds run at once.

    Returns
    -------
    CSR array of shape (n_rows, n_labels)
        Its columns are those of ``y``; for names, those of ``LabelSets(y).classes``.

    Examples
    --------
    >>> from skxmlc import PLTClassifier
    >>> from skxmlc.model_selection import cross_val_predict_proba
    >>> X, y = [[1, 0], [0, 1]] * 10, [["fish"], ["tax"]] * 10
    >>> cross_val_predict_proba(PLTClassifier(), X, y, cv=2)[:4].toarray().argmax(axis=1).tolist()
    [0, 1, 0, 1]
    """
    source = as_source(estimator)
    if source.gives_margins:
        raise ValueError(
            f"{type(estimator).__name__} has no predict_proba; wrap it in TailCalibrator."
        )
    target, n_rows = read_target(y), num_samples(X)
    if target.indicator.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {target.indicator.shape[0]}.")
    if n_candidates is not None:
        check_count(n_candidates, "n_candidates")
    splits = make_splits(cv, X, target, 0, {} if groups is None else {"groups": groups})
    tested = np.concatenate([test for _, test in splits])
    if not np.array_equal(np.sort(tested), np.arange(n_rows)):
        raise ValueError("cv must put each row in exactly one test fold.")
    folds = score_folds(source, X, target, splits, params or {}, n_candidates, n_jobs)
    return stack_rows([fold.scores for fold in folds])[np.argsort(tested)]
