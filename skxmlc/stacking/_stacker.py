"""A stack of the user's own sources."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import get_tags, indexable

from skxmlc._core.dtypes import Array
from skxmlc._core.sklearn_private import Composition, StrOptions, fit_context, routing_enabled
from skxmlc._core.sparse import check_intact
from skxmlc.adapter import PRECOMPUTED, as_source, make_router, route_fit, vocabulary_of
from skxmlc.labels import NAMES, Target, is_frame
from skxmlc.stacking._held_out import read_label_counts
from skxmlc.stacking._parts import Part
from skxmlc.stacking._stack import Stack


class CandidateStacker(MetaEstimatorMixin, Stack, Composition):
    """Blend several sources of scores into one calibrated probability.

    Each source proposes labels for a row, and each is then asked about all the proposals. One
    learner, fitted on held-out rows, turns their answers and the label's training count into a
    probability. The sources are then fitted on all rows. Any decision rule can wrap the result.

    Parameters
    ----------
    estimators : list of (str, estimator), or "precomputed"
        The named sources, which all take the same ``X``. They may give margins, be pipelines or be
        frozen. With "precomputed", ``X`` is a list with each system's matrix of scores.
    final_estimator : classifier, default=None
        Learns from the standardised signals of each pair. The default is a small
        ``MLPClassifier``, or a ``LogisticRegression`` where the held-out rows have few labels.
    cv : int, splitter or iterable of splits, default=None
        The held-out rows. By default they are a random fifth or less, and more fifths of a small
        data set. If every source is frozen or precomputed, leave it None and give ``fit`` rows that
        they never saw.
    k : int or None, default=5
        How many labels ``predict`` gives a row. None gives those with a probability above 0.5.
    label_counts : array-like of shape (n_labels,), default=None
        Each label's count in the training rows of frozen or precomputed sources that do not keep
        them. By default they are counted in the rows given to ``fit``.
    n_candidates : int, default=100
        The most labels that a row has in a sparse ``predict_proba``.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    n_jobs : int, default=None
        How many threads score blocks of rows; -1 is all. Results do not depend on it.
    random_state : int, RandomState or None, default=None
        Seeds the held-out rows, the learner, and any part of a source that has no seed.
    verbose : int, default=0
        Show progress on standard error.

    Attributes
    ----------
    estimators_ : list
        The fitted sources.
    calibrated_ : bool
        False if there was too little data, so that the sources' probabilities are averaged.
    classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`PLTClassifier`.

    Examples
    --------
    >>> from skxmlc import CandidateStacker, LabelNeighbors, PLTClassifier
    >>> from skxmlc.datasets import make_extreme_classification
    >>> X, Y = make_extreme_classification(300, n_labels=100, random_state=0)
    >>> stack = CandidateStacker([("tree", PLTClassifier()), ("neighbors", LabelNeighbors())])
    >>> stack.fit(X, Y).predict_proba(X[:3]).shape
    (3, 100)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Stack._parameter_constraints,
        "estimators": [list, StrOptions({PRECOMPUTED})],
        "label_counts": ["array-like", None],
    }

    def __init__(
        self,
        estimators: Any,
        *,
        final_estimator: Any = None,
        cv: Any = None,
        k: int | None = 5,
        label_counts: Any = None,
        n_candidates: int = 100,
        sparse_output: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.k = k
        self.label_counts = label_counts
        self.n_candidates = n_candidates
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with each source's under its name."""
        if isinstance(self.estimators, str):
            return super().get_params(deep)
        return self._get_params("estimators", deep=deep)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as ``tree__n_trees`` for the source that is named "tree"."""
        if isinstance(params.get("estimators", self.estimators), str):
            return super().set_params(**params)
        return self._set_params("estimators", **params)

    def _named_sources(self, X: Any) -> list[tuple[str, Any]]:
        if isinstance(self.estimators, str):
            return [(f"system_{number + 1}", PRECOMPUTED) for number in range(len(_matrices(X)))]
        named = self.estimators
        if not named or not all(isinstance(one, tuple | list) and len(one) == 2 for one in named):
            raise ValueError(f"estimators must be a list of (name, estimator), not {named!r:.60}.")
        self._validate_names([name for name, _ in named])
        if wrong := [name for name, estimator in named if not hasattr(estimator, "fit")]:
            raise ValueError(f"The source {wrong[0]!r} is not an estimator.")
        return named

    def _split_inputs(self, X: Any, n_sources: int) -> list[Any]:
        if not isinstance(self.estimators, str):
            if sp.issparse(X):
                check_intact(X, "X")
            return indexable(X) * n_sources
        matrices = _matrices(X)
        if len(matrices) != n_sources:
            raise ValueError(f"X has {len(matrices)} matrices, but fit was given {n_sources}.")
        return matrices

    def _source_inputs(self, X: Any) -> list[Any]:
        return self._split_inputs(X, len(self.estimators_))

    def _n_rows(self, X: Any) -> int:
        return super()._n_rows(_matrices(X)[0] if isinstance(self.estimators, str) else X)

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the learner on held-out rows, and then the sources on all rows.

        Parameters
        ----------
        X : rows in the form that the sources take
            For "precomputed", a list of score matrices of one shape.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs the rows for the learner, and is passed to the sources.
        **params
            ``groups`` is passed to the splitter. Anything else needs metadata routing.
        """
        with self._all_or_nothing():
            sources = {name: as_source(model) for name, model in self._named_sources(X)}
            target, weights = self._read_target(X, y, sample_weight)
            if not routing_enabled() and (unknown := sorted(set(params) - {"groups"})):
                raise ValueError(f"fit takes {unknown} only when metadata routing is enabled.")
            fit_params, split_params = route_fit(self, sources, weights, params)
            inputs = self._split_inputs(X, len(sources))
            parts = [
                Part(name, source, rows, fit_params[name])
                for (name, source), rows in zip(sources.items(), inputs, strict=True)
            ]
            target = _join_labels(parts, target)
            self._remember_labels(target, weights)
            self._fit_stack(parts, target, weights, self._adopt_counts(parts, target), split_params)
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
            if not isinstance(self.estimators, str):
                self.__dict__.update(as_source(self.estimators_[0]).input_attributes(X))
        return self

    def _adopt_counts(self, parts: list[Part], target: Target) -> Array | None:
        """Take the training counts of sources that are never refitted, if they are known."""
        fixed = all(part.source.is_fixed for part in parts)
        if self.label_counts is not None:
            self.label_counts_, self.n_samples_fit_ = read_label_counts(
                self.label_counts, target, fixed
            )
            return self.label_counts_
        known = [part.source for part in parts if fixed and part.source.training_counts()]
        if not known:
            return None
        self.label_counts_, self.n_samples_fit_ = np.zeros(len(self.classes_)), 0.0
        for source in known:
            counts, n_rows = source.training_counts()  # type: ignore[misc]
            columns = target.vocabulary.align(vocabulary_of(source.model) or target.vocabulary)
            self.label_counts_[columns] = np.maximum(self.label_counts_[columns], counts)
            self.n_samples_fit_ = max(self.n_samples_fit_, n_rows)
        return self.label_counts_

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches the sources' ``fit`` and the splitter."""
        return make_router(self, {} if isinstance(self.estimators, str) else dict(self.estimators))

    def _explain_sources(self, X: Any) -> list[tuple[str, Any, Any, Any]]:
        sources = zip(self._source_names, self.estimators_, self._source_inputs(X), strict=True)
        return [(name, model, inputs, None) for name, model, inputs in sources]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimators, list) and all(isinstance(s, tuple) for s in self.estimators):
            inner = [get_tags(s[-1]).input_tags for s in self.estimators if hasattr(s[-1], "fit")]
            tags.input_tags.sparse = all(one.sparse for one in inner)
            tags.input_tags.allow_nan = all(one.allow_nan for one in inner)
            tags.input_tags.pairwise = any(one.pairwise for one in inner)
        return tags


def _matrices(X: Any) -> list[Any]:
    if not isinstance(X, list | tuple) or not X or any(np.ndim(matrix) != 2 for matrix in X):
        raise ValueError(
            "With estimators='precomputed', X must be a list with each system's matrix of scores."
        )
    if len(shapes := {np.shape(matrix) for matrix in X}) > 1:
        raise ValueError(f"The score matrices must have one shape, but have {sorted(shapes)}.")
    for matrix in filter(sp.issparse, X):
        check_intact(matrix, "X")
    return [matrix if is_frame(matrix) else indexable(matrix)[0] for matrix in X]


def _join_labels(parts: list[Part], target: Target) -> Target:
    """Add the labels that only a fixed source has."""
    for _, source, X, _ in parts:
        own = vocabulary_of(source.model) if source.is_fixed else None
        if own is not None and own.has_ids and target.form == NAMES:
            if (own.columns_of(target.vocabulary.ids) < 0).all():
                target = target.on_labels(own)
            target = target.on_labels(target.vocabulary.union(own))
        elif source.is_fixed:
            target = source.align(X, target)
    return target
