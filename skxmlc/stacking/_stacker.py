"""A stack of the user's own sources."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, replace
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import get_tags, indexable

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import Array
from skxmlc._core.features import check_features, in_fastest_form
from skxmlc._core.messages import warn
from skxmlc._core.records import Records
from skxmlc._core.select import top_k
from skxmlc._core.sklearn_private import Composition, StrOptions, fit_context, routing_enabled
from skxmlc._core.sparse import check_intact
from skxmlc.adapter import PRECOMPUTED, Source, as_source, make_router, route_fit
from skxmlc.labels import count_rows, is_scored_rows, is_search_result, take_rows
from skxmlc.model_selection import Training
from skxmlc.stacking._neighbors import LabelNeighbors
from skxmlc.stacking._sources import OwnSource, TreeSource
from skxmlc.stacking._stack import Stack
from skxmlc.stacking._telling import TellingTerms
from skxmlc.tree import POSITIVE_INTEGER, PLTClassifier

_SAMPLE_ROWS = 256


class SystemScores:
    """Each system's scores by name, in a form that scikit-learn can cut into folds.

    ``CandidateStacker("precomputed")`` takes a plain dict too, but ``GridSearchCV`` would count
    its systems as rows.

    Parameters
    ----------
    systems : dict or list
        Each value is a matrix, a data frame, a :class:`Ranking` or the ``(columns, scores)`` of a
        search index. Those of a list are named "system_1", "system_2" and so on.

    Examples
    --------
    >>> from skxmlc import SystemScores
    >>> SystemScores({"a": [[0.9, 0.1], [0.2, 0.8]], "b": [[3, 1], [0, 2]]})[[1]].systems
    {'a': [[0.2, 0.8]], 'b': [[0, 2]]}
    """

    def __init__(self, systems: Any) -> None:
        self.has_names = isinstance(systems, Mapping)
        if isinstance(systems, list | tuple) and not is_search_result(systems):
            systems = {f"system_{number}": one for number, one in enumerate(systems, 1)}
        is_named = isinstance(systems, Mapping) and all(isinstance(name, str) for name in systems)
        if not (is_named and systems and all(map(_are_scores, systems.values()))):
            raise ValueError(
                "With estimators='precomputed', X must be a dict from names to scores, or a list "
                "with each system's scores: a matrix, a Ranking or a tuple (columns, scores)."
            )
        self.systems, self.shape = dict(systems), (count_rows(systems), len(systems))
        keys = [one.index for one in systems.values() if hasattr(one, "iloc")]
        if any(not keys[0].equals(other) and keys[0].isin(other).all() for other in keys[1:]):
            raise ValueError(
                "The systems' frames have the same rows in different orders. Sort them."
            )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "SystemScores":
        taken = take_rows(self.systems, rows[0] if isinstance(rows, tuple) else rows)
        return SystemScores(taken if self.has_names else list(taken.values()))

    def named(self, names: list[str]) -> dict[str, Any]:
        """Return the scores under the names of `fit`, to which a list is matched in order."""
        if not self.has_names and len(names) == len(self.systems):
            return dict(zip(names, self.systems.values(), strict=True))
        if not self.has_names:
            raise ValueError(f"X has {len(self.systems)} matrices, but fit was given {len(names)}.")
        if self.systems.keys() != set(names):
            raise ValueError(f"X has the systems {list(self.systems)}, but fit was given {names}.")
        return self.systems


def _are_scores(X: Any) -> bool:
    if is_search_result(X) or is_scored_rows(X):
        return True
    return len(X.shape if hasattr(X, "shape") else np.shape(X)) == 2


def _looks(sources: list[Source], views: dict[str, Any]) -> Iterator[Array]:
    """Yield each system's highest score and the mean of its best ten, for some of the rows."""
    rows = np.unique(np.linspace(0, count_rows(views) - 1, _SAMPLE_ROWS).astype(int))
    for source in sources:
        best = top_k(source.candidates(take_rows(views[source.view], rows), 10), 10)[1]
        yield np.arcsinh([best[:, 0], best.mean(axis=1)])


def profile(sources: list[Source], views: dict[str, Any]) -> Array:
    """Return the mean and the spread of each system's looks."""
    return np.array([[one.mean(axis=1), one.std(axis=1) + 1e-3] for one in _looks(sources, views)])


def warn_of_unlike_scores(fitted: Array, sources: list[Source], views: dict[str, Any]) -> None:
    """Warn of a system whose scores are far from its profile, or much nearer to another's."""
    for place, looks in enumerate(_looks(sources, views)):
        gaps = (np.abs(looks.mean(axis=1) - fitted[:, 0]) / fitted[:, 1]).max(axis=1)
        beyond_noise = gaps[place] - 5 / np.sqrt(looks.shape[1])
        if beyond_noise > 1 or (beyond_noise > 0 and gaps.min() < gaps[place] / 2):
            warn(
                f"The scores at index {place} of X look unlike those that fit had there. If the "
                "systems are in another order, the result is wrong. Name them with a dict."
            )
            return


@with_parameters
class CandidateStacker(MetaEstimatorMixin, Stack, Composition):
    """Blend several sources of scores into one calibrated probability.

    Each source proposes labels for a row, and each is then asked about all the proposals. One
    learner, fitted on held-out rows, turns their answers and the label's training count into a
    probability. The sources are then fitted on all rows. Any decision rule can wrap the result.

    Parameters
    ----------
    estimators : list of (str, estimator), "precomputed" or None, default=None
        None is the ready-made stack for sparse or dense features: a :class:`PLTClassifier`,
        :class:`LabelNeighbors`, and the single features that are telling of a label. A list has the
        named sources, which all take the same ``X``. They may give margins, be pipelines or be
        frozen. With "precomputed", ``X`` is a dict or a list of each system's scores, or a
        :class:`SystemScores`.
    n_trees : int, default=1
        The number of trees in the ready-made stack.
    final_estimator : classifier, default=None
        Learns from the standardised signals of each pair. The default is a small
        neural network, or a ``LogisticRegression`` where the held-out rows have few labels.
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
    >>> from skxmlc import CandidateStacker
    >>> from skxmlc.datasets import make_extreme_classification
    >>> X, Y = make_extreme_classification(300, n_labels=100, random_state=0)
    >>> CandidateStacker().fit(X, Y).predict_proba(X[:3]).shape
    (3, 100)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Stack._parameter_constraints,
        "estimators": [list, StrOptions({PRECOMPUTED}), None],
        "n_trees": [POSITIVE_INTEGER],
        "label_counts": ["array-like", None],
    }
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    estimators: Any = None
    _: KW_ONLY
    n_trees: int = 1
    final_estimator: Any = None
    cv: Any = None
    k: int | None = 5
    label_counts: Any = None
    n_candidates: int = 100
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with each source's under its name."""
        if not isinstance(self.estimators, list):
            return super().get_params(deep)
        return self._get_params("estimators", deep=deep)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as ``tree__n_trees`` for the source that is named "tree"."""
        if not isinstance(params.get("estimators", self.estimators), list):
            return super().set_params(**params)
        return self._set_params("estimators", **params)

    def _prepared(self, X: Any) -> Any:
        is_ready = not isinstance(self.estimators, str) or isinstance(X, SystemScores)
        return X if is_ready else SystemScores(X)

    def _inputs(self, X: Any, *, reset: bool = False) -> dict[str, Any]:
        if self.estimators is None:
            return {"X": in_fastest_form(check_features(X, self, reset=reset))}
        if not isinstance(self.estimators, str):
            if sp.issparse(X):
                check_intact(X, "X")
            return {"X": indexable(X)[0]}
        X = self._prepared(X)
        views = X.named(list(self.named_estimators_))
        if not X.has_names and self._profile is not None:
            warn_of_unlike_scores(self._profile, self._sources(), views)
        return views

    def _identity(self, X: Any) -> Any:
        return self._inputs(X)["X"]

    def _check_loaded(self) -> None:
        super()._check_loaded()
        own = self._own_sources() if hasattr(self, "estimators_") else []
        if any(source.model.n_features_in_ != self.n_features_in_ for source in own):
            raise ValueError("its parts differ in size")

    def _named_sources(self, n_rows: int) -> list[Source]:
        if (named := self.estimators) is None:
            return [
                TreeSource(PLTClassifier(n_trees=self.n_trees, n_jobs=self.n_jobs), "tree"),
                OwnSource(LabelNeighbors(n_jobs=self.n_jobs), "neighbors"),
                OwnSource(TellingTerms(n_rows, self.n_jobs), "terms"),
            ]
        if not named or not all(isinstance(one, tuple | list) and len(one) == 2 for one in named):
            raise ValueError(f"estimators must be a list of (name, estimator), not {named!r:.60}.")
        self._validate_names([name for name, _ in named])
        if wrong := [name for name, estimator in named if not hasattr(estimator, "fit")]:
            raise ValueError(f"The source {wrong[0]!r} is not an estimator.")
        return [Source(estimator, name) for name, estimator in named]

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Fit the learner on held-out rows, and then the sources on all rows.

        Parameters
        ----------
        X : rows in the form that the sources take
            For "precomputed", a dict or a list of each system's scores.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs the rows for the learner, and is passed to the sources.
        groups : array-like of shape (n_rows,), default=None
            The rows of a group are held out together, as copies and near copies always are.
        **params
            Passed to the sources or the splitter, which needs metadata routing.
        """
        if not routing_enabled() and (unknown := sorted(params)):
            raise ValueError(f"fit takes {unknown} only when metadata routing is enabled.")
        with self._all_or_nothing():
            if is_blend := isinstance(self.estimators, str):
                views = self._prepared(X).systems
                sources = [as_source(PRECOMPUTED, name, name) for name in views]
            else:
                views = self._inputs(X, reset=True)
                sources = self._named_sources(count_rows(views))
            target, weights = self._read_target(X, y, sample_weight)
            sources, split_params = route_fit(self, sources, weights, groups, params)
            training = Training(
                sources, views, target, weights, split_params=split_params, groups=groups
            )
            if not training.is_fixed:
                training = replace(training, records=Records(views["X"], n_jobs=self.n_jobs))
            training = self._adopt_labels(training)
            self._fit_stack(replace(training, known_counts=self._adopt_counts(training)))
            self._profile = profile(self._sources(), views) if is_blend else None
            if self.estimators is not None:
                told = [source.input_attributes(X) for source in self._sources() if not is_blend]
                self._keep_inputs(reduce(dict.__or__, told, {}))
        return self

    def _adopt_counts(self, training: Training) -> Array | None:
        """Take the training counts of sources that are never refitted, if they are known."""
        labels, counts, n_rows = self.label_vocabulary_, np.zeros(len(self.classes_)), 0.0
        if self.label_counts is not None:
            counts, n_rows = training.read_label_counts(self.label_counts)
        elif training.is_fixed:
            for source in training.sources:
                if known := source.training_counts():
                    own = source.own_columns(np.arange(len(labels)))
                    counts = np.maximum(counts, np.where(own >= 0, known[0][own], 0))
                    n_rows = max(n_rows, known[1])
        if n_rows:
            self._keep_labels(labels, counts, n_rows)
        return counts if n_rows else None

    def get_metadata_routing(self) -> Any:
        """Return how metadata reaches the sources' ``fit`` and the splitter."""
        return make_router(self, dict(self.estimators) if isinstance(self.estimators, list) else {})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimators, list) and all(isinstance(s, tuple) for s in self.estimators):
            inner = [get_tags(s[-1]).input_tags for s in self.estimators if hasattr(s[-1], "fit")]
            tags.input_tags.sparse = all(one.sparse for one in inner)
            tags.input_tags.allow_nan = all(one.allow_nan for one in inner)
            tags.input_tags.pairwise = any(one.pairwise for one in inner)
        return tags
