"""The estimator that scores labels by similar training rows and by label centroids."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, offsets_of, readonly
from skxmlc._core.features import check_features, count_more_features
from skxmlc._core.jit import frozen, kernel, routine
from skxmlc._core.pairs import Pairs, write_logits, write_share_of_best
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import check_saved_array, derived
from skxmlc._core.select import padded_to_csr
from skxmlc._core.sklearn_private import Interval, fit_context
from skxmlc._core.sparse import Rows, as_csr, is_canonical, make_csr, row_lengths, stack_rows
from skxmlc.labels import LabelVocabulary, Target, columns_in_use, rows_in_use, with_declared_labels
from skxmlc.stacking._index import SparseIndex, exact_index, make_index
from skxmlc.stacking._pairs import PairClassifier, Scorer
from skxmlc.stacking._products import (
    NOTHING,
    Lists,
    as_lists,
    best_products,
    keep_largest,
    top_products,
    unit_rows,
)

_ROW_FEATURES, _CENTROID_FEATURES = 64, 100  # The most that are kept of sparse vectors.
_SUMMED_FEATURES = 200  # Of a row, in a centroid.
_N_PROPOSALS = 20  # By votes, and as many by centroids.
_POWERS = (2, 8)  # A neighbour's vote is its cosine to each of these powers.
_VOTE_SHARE = 0.7  # Of a probability; the rest comes from the centroid.
_OF_CENTROIDS = ("logit", "centroid", "centroid_rel")
_OF_VOTES = ("broad_vote", "sharp_vote", "nearest_voter", "nearest_row")


@routine
def _propose_by_votes(
    labels: Lists, weights: Array, nearest: tuple, nothing: Rows, zeros: Array, width: int
) -> tuple[Array, Array]:
    """Return the labels with most votes, and each neighbour's share of the vote for each power."""
    neighbors, cosines = nearest
    n_rows, size = neighbors.shape
    votes, indptr = np.empty((2, n_rows * size), VALUE), np.zeros(n_rows + 1, OFFSET)
    voters, both = np.empty(n_rows * size, INDEX), np.zeros(n_rows * size, VALUE)
    for row in range(n_rows):
        first, indptr[row + 1], highest = row * size, (row + 1) * size, 1e-30
        for rank in range(size):
            voters[first + rank] = max(neighbors[row, rank], 0)
            highest = max(highest, cosines[row, rank])
        for kind in range(len(_POWERS)):
            total = 1e-30
            for at in range(first, first + size):
                vote = (cosines[row, at - first] / highest) ** _POWERS[kind]
                votes[kind, at] = vote * weights[voters[at]]
                total += votes[kind, at]
            for at in range(first, first + size):
                votes[kind, at] /= total
                both[at] += votes[kind, at]
    ballots = Rows(frozen(indptr), frozen(voters), frozen(both))
    return best_products(ballots, labels, nothing, zeros, width)[0], votes


@kernel
def _vote(
    labels: Lists, nearest: tuple, votes: Array, pairs: Pairs, place_of: Array, out: Array
) -> None:
    """Write the `_OF_VOTES` of each pair. `place_of` is zero, with a number for each label."""
    neighbors, cosines = nearest
    for row in range(len(neighbors)):
        start, stop, highest = pairs.indptr[row], pairs.indptr[row + 1], np.float32(0)
        for pair in range(start, stop):
            place_of[pairs.labels[pair]] = 1 + pair - start
            out[0, pair], out[1, pair], out[2, pair] = 0, 0, 0
        for rank, neighbor in enumerate(neighbors[row]):
            if neighbor < 0:
                break
            highest, voter = max(highest, cosines[row, rank]), row * neighbors.shape[1] + rank
            for at in range(labels.indptr[neighbor], labels.indptr[neighbor + 1]):
                place = place_of[labels.indices[at]]
                if place:
                    pair = start + int(place) - 1
                    out[0, pair] += votes[0, voter]
                    out[1, pair] += votes[1, voter]
                    out[2, pair] = max(out[2, pair], cosines[row, rank])
        for pair in range(start, stop):
            place_of[pairs.labels[pair]], out[3, pair] = 0, highest
            out[0, pair], out[1, pair] = np.sqrt(out[0, pair]), np.sqrt(out[1, pair])


@routine
def _judge(cosines: Array, pairs: Pairs, out: Array) -> Array:
    """Write the `_OF_CENTROIDS`, and return the probabilities. Any votes follow in `out`."""
    chances = np.empty(len(cosines), VALUE)
    for pair, cosine in enumerate(cosines):
        out[1, pair] = min(max(cosine, 0), 1)
    write_share_of_best(out[1], pairs, out[2])
    for pair in range(len(chances)):
        chances[pair] = out[1, pair] * out[2, pair] ** 4
        if len(out) > len(_OF_CENTROIDS):
            votes = (out[3, pair] ** 2 + out[4, pair] ** 2) / 2
            chances[pair] = min(_VOTE_SHARE * votes + (1 - _VOTE_SHARE) * chances[pair], 1)
    write_logits(chances, out[0])
    return chances


@with_parameters
class LabelNeighbors(Scorer, PairClassifier):
    """Score labels by the votes of similar training rows, and by label centroids.

    Similarity is the cosine. Rows are found through a pruned index, so the search is approximate,
    and its time hardly grows with the number of training rows. It helps most beside a tree, in a
    :class:`CandidateStacker`, which also calibrates its rough probabilities.

    **The fitted model stores the training rows**, or the largest features of sparse ones, with
    their labels. ``n_neighbors=0`` stores only the centroids.

    Parameters
    ----------
    k : int or None, default=5
        How many labels ``predict`` gives a row. None gives those with a probability above 0.5.
    n_neighbors : int, default=40
        How many training rows vote. With 0 no row is stored. The centroid of a label that has
        only one row still shows that row.
    n_candidates : int, default=100
        The most labels that a row has in a sparse ``predict_proba``.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    n_jobs : int, default=None
        The number of threads; -1 is all. Results do not depend on it.

    Attributes
    ----------
    classes_, label_vocabulary_, label_counts_, n_samples_fit_, n_features_in_
        As for :class:`PLTClassifier`.

    Examples
    --------
    >>> from skxmlc import LabelNeighbors
    >>> X, y = [[1, 0, 0], [0, 1, 0], [0, 1, 1]], [["cod"], ["law"], ["law", "tax"]]
    >>> LabelNeighbors(k=2).fit(X, y).predict_ranking([[0, 1, 2]]).labels
    [['tax', 'law']]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **PairClassifier._parameter_constraints,
        "n_neighbors": [Interval(Integral, 0, None, closed="left")],
    }
    _make_index = staticmethod(make_index)
    _takes_labels = False

    _: KW_ONLY
    k: int | None = 5
    n_neighbors: int = 40
    n_candidates: int = 100
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None

    def _inputs(self, X: Any, *, reset: bool = False) -> Any:
        return check_features(X, self, reset=reset)

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the training rows and the centroid of each label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The features.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            Weighs a row's vote and its part in a centroid.
        """
        with self._all_or_nothing():
            X = self._inputs(X, reset=True)
            self._learn(X, *self._read_target(X, y, sample_weight))
        return self

    def _learn(self, X: Any, target: Target, weights: Array | None) -> None:
        self._start_from(target, weights)
        self._centroids: Any = None
        self._rows: Any = None
        self._labels = sp.csr_array((0, len(self.classes_)), dtype=bool)
        self._weights, self._row_numbers = np.empty(0, VALUE), np.empty(0, INDEX)
        self._n_rows_given, self.n_features_in_ = 0, X.shape[1]
        self._index(X, target.indicator, weights)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Index more rows. The parameters are those of :meth:`PLTClassifier.partial_fit`."""
        if not hasattr(self, "classes_"):
            return self.fit(X, with_declared_labels(y, classes), sample_weight)
        X = self._inputs(X)
        with self._all_or_nothing():
            self._learn_more(X, *self._read_chunk(X, y, classes, sample_weight))
        return self

    def _learn_more(self, X: Any, target: Target, weights: Array | None) -> None:
        if isinstance(self._centroids, SparseIndex) != sp.issparse(X):  # Keep the index's own form.
            X = X.toarray() if sp.issparse(X) else as_csr(X, "X")
        self._index(X, target.indicator, weights)
        self._count_more(target, weights)

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        """Give new labels an empty centroid, and a successor the votes and centroids of its own."""
        lengths = self._centroid_lengths
        old = np.arange(len(lengths))
        new = columns_in_use(vocabulary)[old]
        if len(old) < len(vocabulary) or lengths[new != old].any():
            vectors = self._centroids.matrix(self.n_features_in_)
            sums = sp.csr_array((lengths, (new, old)), (len(vocabulary), len(old))) @ vectors
            sums = as_csr(sums, "The centroids") if sp.issparse(sums) else sums
            self._centroids = self._make_index(sums, _CENTROID_FEATURES)
            self._centroid_lengths: Array = row_norms(sums).astype(VALUE)
        voters = self._labels
        voters = make_csr(voters.data, voters.indices, voters.indptr, len(vocabulary))
        self._labels = rows_in_use(voters, vocabulary)
        super()._grow_labels(vocabulary)

    def add_features(self, n_features: int) -> Self:
        """Take sparse rows with so many more columns from now on, after the old ones."""
        width = count_more_features(self, n_features)
        if not isinstance(self._centroids, SparseIndex):
            raise ValueError("add_features needs a model that was fitted on sparse rows.")
        self._centroids = self._centroids.widened(width)
        self._rows, self.n_features_in_ = self._rows and self._rows.widened(width), width
        return self

    def _index(self, X: Any, labels: Csr, weights: Array | None) -> None:
        numbers = np.arange(X.shape[0], dtype=INDEX) + self._n_rows_given
        self._n_rows_given += X.shape[0]
        if weights is None:
            weights = np.ones(X.shape[0])
        else:
            X, labels, numbers, weights = (
                part[weights > 0] for part in (X, labels, numbers, weights)
            )
        jobs = [(self._index_centroids, X, labels, weights), (self._index_rows, X)]
        (self._centroids, self._centroid_lengths), self._rows = run_on_threads(
            _call, jobs, self.n_jobs
        )
        if self._rows is not None:
            old = self._labels
            widened = make_csr(old.data, old.indices, old.indptr, labels.shape[1])
            self._labels = stack_rows([widened, labels.astype(bool)])
            self._weights = np.append(self._weights, weights.astype(VALUE))
            self._row_numbers = np.append(self._row_numbers, numbers)

    def _index_rows(self, X: Any) -> Any:
        if self._centroids is None:
            return self._make_index(X, _ROW_FEATURES) if self.n_neighbors else None
        return self._rows and (self._rows.with_more(X, _ROW_FEATURES))

    def _index_centroids(self, X: Any, labels: Csr, weights: Array) -> tuple[Any, Array]:
        """Return the index of each label's sum of rows, and the length of each sum."""
        by_label = labels.T.tocsr().astype(VALUE)
        by_label.data = weights[by_label.indices].astype(VALUE)
        if sp.issparse(X):
            rows, in_use = unit_rows(keep_largest(X, _SUMMED_FEATURES)), row_lengths(by_label) > 0
            best = top_products(by_label[in_use], rows, _CENTROID_FEATURES)
            sums = padded_to_csr(*best, X.shape[1])
            sums = make_csr(sums.data, sums.indices, sums.indptr[offsets_of(in_use)], X.shape[1])
        else:
            sums = by_label @ unit_rows(X)
        if self._centroids is not None:
            lengths = self._centroid_lengths
            scaling = sp.diags_array(lengths, shape=(labels.shape[1], len(lengths)))
            earlier = scaling @ self._centroids.matrix(X.shape[1])
            sums = as_csr(sums + earlier, "X") if sp.issparse(X) else sums + earlier
        return self._make_index(sums, _CENTROID_FEATURES), row_norms(sums).astype(VALUE)

    @property
    def _signals(self) -> tuple[str, ...]:  # type: ignore[override]
        return _OF_CENTROIDS + _OF_VOTES * (self._rows is not None)

    @derived("_labels", "_weights")
    def _voters(self) -> tuple[Lists, Array]:
        return as_lists(self._labels), readonly(self._weights)

    def _propose(self, X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        queries, width = self._centroids.prepare(X), int(n_proposals or _N_PROPOSALS)
        by_centroid = self._centroids.search(queries, width)[0]
        if self._rows is None:
            return by_centroid, (queries, None)
        nearest = self._rows.search(queries, self.n_neighbors or 1)
        (labels, weights), zeros = self._voters(), borrow_zeros(self.classes_.size)
        by_votes, votes = _propose_by_votes(labels, weights, nearest, NOTHING, zeros, width)
        return np.concatenate([by_centroid, by_votes], 1), (queries, (labels, nearest, votes))

    def _describe(self, found: Any, pairs: Pairs, out: Array) -> Array:
        queries, voting = found
        if voting is not None:
            _vote(*voting, pairs, borrow_zeros(self.classes_.size), out[len(_OF_CENTROIDS) :])
        return _judge(self._centroids.cosines(queries, pairs), pairs, out)

    def nearest_rows(self, X: Any, rows: Any, columns: Any) -> list[list[tuple[int, float]]]:
        """Return the training rows that voted for label ``columns[i]`` in row ``rows[i]`` of ``X``.

        Each pair gets a list of (row number in ``fit``, cosine), the nearest first.
        """
        return [told["nearest_rows"] for told in self._explain(*self._read_pairs(X, rows, columns))]

    def _explain(self, X: Any, rows: Array, columns: Array, *names: Any) -> list[dict[str, Any]]:
        if self._rows is None:
            return [{"nearest_rows": []} for _ in rows]
        neighbors, cosines = self._rows.search(self._rows.prepare(X), self.n_neighbors or 1)
        order = np.lexsort((neighbors, -cosines))
        neighbors, cosines = (np.take_along_axis(one, order, 1) for one in (neighbors, cosines))
        numbers, labels = self._row_numbers[neighbors], self._labels

        def voters_for(row: int, column: int) -> list[tuple[int, float]]:
            return [
                (int(numbers[row, rank]), float(cosines[row, rank]))
                for rank, voter in enumerate(neighbors[row])
                if voter >= 0 and column in labels.indices[slice(*labels.indptr[voter : voter + 2])]
            ]

        return [{"nearest_rows": voters} for voters in map(voters_for, rows, columns)]

    def _check_loaded(self) -> None:
        if not hasattr(self, "_centroids"):
            return
        n_labels, sound = len(self.classes_), True
        indexes = filter(None, (self._rows, self._centroids))
        if self._rows is not None:
            is_canonical(self._labels, "The saved labels")
            sound = self._labels.shape == (self._rows.vectors.shape[0], n_labels)
            check_saved_array(self._weights, "weights", VALUE, self._labels.shape[:1])
        if (
            not sound
            or self._centroids.vectors.shape[0] != n_labels
            or not all(index.takes(self.n_features_in_) for index in indexes)
        ):
            raise ValueError("its parts differ in size")


class ExactNeighbors(LabelNeighbors):
    """For an encoder's vectors, beside whose cost a search of all the rows is cheap."""

    _make_index = staticmethod(exact_index)


def _call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)
