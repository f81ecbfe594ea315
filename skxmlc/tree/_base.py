"""Everything that a probabilistic label tree does once its node models are fitted."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from skxmlc._base import BudgetedClassifier
from skxmlc._core.checks import check_fitted, check_pairs
from skxmlc._core.dtypes import VALUE, Array, Csr, readonly
from skxmlc._core.features import check_features, in_fastest_form, is_plain_csr
from skxmlc._core.records import Records
from skxmlc._core.saving import derived
from skxmlc._core.select import without_zeros
from skxmlc._core.sklearn_private import Interval, StrOptions
from skxmlc._core.sparse import Rows, csr_of, make_csr, rows_of
from skxmlc.labels import (
    Constraints,
    LabelVocabulary,
    Ranking,
    Target,
    fetch_enough,
    is_numbering,
    largest_predecessors,
    likely_depth,
    per_label,
    succession_of,
)
from skxmlc.tree._paths import explain_paths
from skxmlc.tree.search._batches import (
    BLOCK_ROWS,
    Model,
    score_in_use,
    search_here,
    search_in_use,
    search_pairs,
)
from skxmlc.tree.search._query import Query, bound_subtrees
from skxmlc.tree.search._scoring import Link
from skxmlc.tree.shape._forest import (
    TREE_KINDS,
    Forest,
    build_trees,
    join_trees,
    split_forest,
    with_leaves_swapped,
)
from skxmlc.tree.shape._label_tree import LabelTree
from skxmlc.tree.solving._weights import Weights
from skxmlc.tree.updates._updating import with_idle_leaves

POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


class TreeClassifier(BudgetedClassifier):
    """Builds the trees and searches them. Subclasses fit the nodes and call `_keep_model`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BudgetedClassifier._parameter_constraints,
        "threshold": [Interval(Real, 0, 1, closed="both"), "array-like", None],
        "n_candidates": [POSITIVE_INTEGER],
        "n_trees": [POSITIVE_INTEGER],
        "tree": [StrOptions(TREE_KINDS), LabelTree, list],
        "arity": [Interval(Integral, 2, None, closed="left")],
        "max_leaves": [POSITIVE_INTEGER],
        "search": [StrOptions({"exact", "beam"})],
        "beam_width": [POSITIVE_INTEGER],
        "sparse_output": [StrOptions({"auto"}), "boolean"],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    threshold: Any
    n_candidates: int
    n_trees: int
    tree: Any
    arity: int
    max_leaves: int
    search: str
    beam_width: int
    n_jobs: int | None
    random_state: Any
    verbose: int
    # What each label's count has passed to a successor, less what it has inherited.
    _passed_on: Array | None
    _records: Records | None  # Of the training rows, unless a stack keeps those.

    def _check_X(self, X: Any, *, reset: bool = False) -> Csr | Array:
        """Return canonical CSR or a dense array. Canonical CSR skips the slower checks."""
        if not reset and is_plain_csr(X, self):
            return X
        return in_fastest_form(check_features(X, self, reset=reset))

    def _build_forest(self, X: Csr, target: Target, weights: Array | None) -> tuple[Forest, int]:
        """Return the forest, and a seed for the training of its nodes."""
        self._thresholds()
        self._passed_on = None
        seeds = check_random_state(self.random_state).randint(2**31 - 1, size=self.n_trees + 1)
        by_label = target.indicator.T.tocsr()
        if weights is not None:
            shares = weights[by_label.indices] / weights.max()
            by_label = make_csr(shares, by_label.indices, by_label.indptr, X.shape[0])
        sizes = {"arity": self.arity, "max_leaves": self.max_leaves}
        trees = build_trees(
            self.tree, X, target, by_label, seeds=seeds[1:].tolist(), n_jobs=self.n_jobs, **sizes
        )
        return join_trees(trees), int(seeds[0])

    def _keep_model(self, forest: Forest, weights: Weights, link: Link) -> None:
        """Keep the fitted parts as dicts of arrays, so that saved state names no private class."""
        self._forest, self._weights, self._link = (
            forest._asdict(),
            weights._asdict(),
            link._asdict(),
        )

    def _keep_records(self, X: Csr | Array) -> None:
        """Remember the training rows, as far as that makes the model no more than half larger."""
        n_bytes = sum(part.nbytes for part in self._weights.values())
        self._records = Records(X, n_bytes // 2, self.n_jobs)

    def _leaf_counts(self) -> Array:
        """Return the rows that each leaf has learnt from. Merged labels keep their leaves."""
        counts = self.label_counts_
        return counts if self._passed_on is None else (counts + self._passed_on).clip(0)

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        counts = np.pad(self._leaf_counts(), (0, len(vocabulary) - len(self.classes_)))
        super()._grow_labels(vocabulary)
        self._keep_leaf_counts(counts)

    def _keep_leaf_counts(self, counts: Array) -> None:
        passed_on = counts - self.label_counts_
        self._passed_on = passed_on if passed_on.any() else None

    def _take_edition(self, vocabulary: LabelVocabulary) -> None:
        self._grow_labels(vocabulary)
        self._thresholds()  # Those given per label must cover the new labels too.
        model = with_idle_leaves(self._model(), self._leaf_counts(), not self._keeps_shape())
        counts = self._leaf_counts()
        partners = largest_predecessors(vocabulary, counts)  # Later rows then teach that leaf.
        self._keep_leaf_counts(counts[partners])
        self._keep_model(with_leaves_swapped(model.forest, partners), *model[1:])

    def _keeps_shape(self) -> bool:
        return not isinstance(self.tree, str) or self.tree == "flat"

    @derived("_forest", "_weights", "_link")
    def _model(self) -> Model:
        """Return the saved arrays as kernels take them. Any change replaces one of the dicts."""
        forest = Forest(*(readonly(self._forest[name]) for name in Forest._fields))
        weights = Weights(*(readonly(self._weights[name]) for name in Weights._fields))
        return Model(forest, weights, Link(**self._link))

    def _inputs(self, X: Any) -> Csr:
        """Return what the node models take."""
        return self._check_X(X)

    def share_seen(self, X: Any) -> float:
        """Estimate the share of these rows that were in the training set."""
        check_fitted(self)
        return self._records.share_of(self._check_X(X)) if self._records else 0.0

    def _seen_rows(self, X: Any, only_frozen: bool) -> Array | None:
        return (
            None if only_frozen or not self._records else self._records.repeats_in(self._check_X(X))
        )

    @property
    def trees_(self) -> list[LabelTree]:
        """The fitted trees, which another estimator can take as its ``tree``."""
        check_fitted(self)
        numbers = is_numbering(self.classes_)
        return split_forest(self._model().forest, None if numbers else self.classes_)

    def _thresholds(self) -> Array | None:
        if self.threshold is None:
            return None
        thresholds = per_label(self.threshold, self.label_vocabulary_, "threshold")
        if thresholds.min() < 0 or thresholds.max() > 1:
            raise ValueError("threshold must lie between 0 and 1.")
        return thresholds

    def _query(self, k: int | None) -> Query:
        if self.search not in ("exact", "beam"):
            raise ValueError(f"search must be 'exact' or 'beam', not {self.search!r}.")
        n_labels = len(self.classes_)
        use_beam = self.search == "beam" and (k is None or k < n_labels)
        width = max(1, int(self.beam_width)) if use_beam else 0
        return Query(n_labels if k is None else max(1, min(int(k), n_labels)), width)

    def _search(self, inputs: Csr, query: Query) -> Csr:
        labels = succession_of(self.label_vocabulary_), self._leaf_counts()
        return search_in_use(self._model(), inputs, query, *labels, self.n_jobs, self.verbose)

    def _best(self, inputs: Rows | Csr | Array, k: int) -> Rows:
        """Return each row's k highest probabilities, for a block of inputs on one thread."""
        if succession_of(self.label_vocabulary_) is None:
            return search_here(self._model(), rows_of(inputs), self._query(k))
        inputs = csr_of(inputs, self._link["n_features"]) if type(inputs) is Rows else inputs
        return rows_of(self._search(inputs, self._query(k)))

    def _search_allowed(
        self, inputs: Csr, query: Query, constraints: Constraints, scores_of: Callable
    ) -> Csr:
        """Search as deep as it takes to find each row's budget of labels that are not excluded."""
        if constraints.k is None:
            return self._search(inputs, query)

        def fetch(inputs: Csr, depth: int | None) -> Csr:
            k, beam_width = self._query(depth or 1)[:2]
            return self._search(inputs, query._replace(k=k, beam_width=beam_width))

        if self.search == "beam":  # A beam's finds depend on the depth, so each row has its own.
            depth = constraints.k if constraints.budgets is None else constraints.budgets
        else:
            depth = likely_depth(fetch, inputs, constraints, scores_of)
        return fetch_enough(fetch, inputs, constraints, depth)

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        inputs, k, labels = self._inputs(X), constraints.k, self.label_vocabulary_
        thresholds = None if self._one_class_a_row and k == 1 else self._thresholds()
        if thresholds is None and k and constraints.is_plain and inputs.shape[0] <= BLOCK_ROWS:
            return constraints.rank(self._best(inputs, k), labels, fill=False)
        model, query = self._model(), self._query(k)
        if thresholds is None and k is None:
            thresholds = np.full(len(self.classes_), 0.5)
        if np.ptp(constraints.floors(...)):  # Under one floor for all, the top k are enough.
            floors = _floors_of(constraints, len(self.classes_))
            thresholds = floors if thresholds is None else np.maximum(thresholds, floors)
        if thresholds is not None:
            query = query._replace(floors=bound_subtrees(model.forest, thresholds, np.minimum, 1))
        found = self._search_allowed(inputs, query, constraints, lambda found: found.data)
        return constraints.rank(found, labels, fill=False)

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        query = self._query(n_candidates or self.n_candidates)
        return without_zeros(self._search(self._inputs(X), query))

    def predict_top_gains(
        self,
        X: Any,
        slopes: Any,
        offsets: Any = 0.0,
        k: Any = "auto",
        *,
        exclude: Any = None,
        min_proba: Any = None,
    ) -> Ranking:
        """Find the labels of highest ``slopes * probability + offsets`` by BF* search.

        The search is over all labels, not only the most probable ones. With ``search="beam"``
        the same bound guides the beam.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to label.
        slopes, offsets : float or array-like of shape (n_labels,)
            Each label's linear function. Slopes may not be negative.
        k : int, array-like of shape (n_rows,), None or "auto", default="auto"
            How many labels a row gets. None gives those with a positive gain.
        exclude, min_proba
            As for :meth:`predict_ranking`.

        Returns
        -------
        Ranking
            Its scores are the gains.
        """
        return self._top_gains(X, slopes, offsets, self._constraints(X, k, exclude, min_proba))

    def _top_gains(self, X: Any, slopes: Any, offsets: Any, constraints: Constraints) -> Ranking:
        inputs, k, model = self._inputs(X), constraints.k, self._model()
        slopes = per_label(slopes, self.label_vocabulary_, "slopes")
        offsets = per_label(offsets, self.label_vocabulary_, "offsets")
        if slopes.min() < 0:
            raise ValueError("slopes may not be negative: BF* search could not bound a subtree.")
        unit = max(slopes.max(), np.abs(offsets).max()) or 1.0  # The search compares in float32.
        query = self._query(k)._replace(
            slopes=bound_subtrees(model.forest, slopes / unit, np.maximum, 0),
            offsets=bound_subtrees(model.forest, offsets / unit, np.maximum, -np.inf),
        )
        if k is None or constraints.min_proba is not None:
            floors = _floors_of(constraints, len(slopes))
            if k is None:
                always = np.where(offsets > 0, -1.0, 1.0)
                floors = np.maximum(floors, np.divide(-offsets, slopes, always, where=slopes > 0))
            query = query._replace(floors=bound_subtrees(model.forest, floors, np.minimum, np.inf))

        def gains_of(found: Csr) -> Array:
            return slopes[found.indices] * found.data + offsets[found.indices]

        found = constraints.offered(self._search_allowed(inputs, query, constraints, gains_of))
        gains = make_csr(gains_of(found), found.indices, found.indptr, found.shape[1])
        picked = Constraints(k, constraints.budgets).best(gains)
        return self._as_ranking(picked, found, constraints)

    def predict_pairs(self, X: Any, rows: Any, columns: Any) -> Array:
        """Return the probability of label ``columns[i]`` for row ``rows[i]`` of ``X``.

        Only the paths to those labels are computed. ``columns`` are positions in ``classes_``.
        """
        check_fitted(self)
        X = self._inputs(X)
        rows, columns = check_pairs(rows, columns, X.shape[0], len(self.classes_))
        return self._pair_scores(X, rows, columns)

    def _pair_scores(self, X: Csr | Array, rows: Array, columns: Array) -> Array:
        succession = succession_of(self.label_vocabulary_)
        return score_in_use(self._model(), X, rows, columns, succession, self.n_jobs)

    def explain_pairs(
        self, X: Any, rows: Any, columns: Any, feature_names: Any = None, vocabulary: Any = None
    ) -> list[dict[str, Any]]:
        """Return the paths to label ``columns[i]`` for row ``rows[i]``, and the features' pushes.

        Each pair gets a dict of the fields of :class:`skxmlc.explanations.Evidence`. The last two
        arguments name the features and the labels.
        """
        check_fitted(self)
        X = self._inputs(X)
        rows, columns = check_pairs(rows, columns, X.shape[0], len(self.classes_))
        return self._explain(X, rows, columns, feature_names, vocabulary)

    def _explain(
        self, X: Csr | Array, rows: Array, columns: Array, feature_names: Any, vocabulary: Any
    ) -> list[dict[str, Any]]:
        if (succession := succession_of(self.label_vocabulary_)) is not None:
            score = partial(search_pairs, self._model(), X, n_jobs=self.n_jobs)
            columns = succession.best_members(score, rows, columns)
        labels = vocabulary or self.label_vocabulary_, self.label_counts_
        return explain_paths(self._model(), X, rows, columns, self._namer(feature_names), *labels)

    def _namer(self, names: Any) -> Callable[[int], str]:
        """Return what gives each input of the node models its name."""
        if names is None or len(names) != self.n_features_in_:
            names = getattr(self, "feature_names_in_", None)
        return "x{}".format if names is None else lambda feature: str(names[feature])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")


def _floors_of(constraints: Constraints, n_labels: int) -> Array:
    """Return each label's floor. A search keeps what is above it, and `min_proba` is allowed."""
    return np.full(n_labels, np.nextafter(constraints.floors(...), VALUE(-1)), float)
