"""The estimator that finds labels by their names."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from skxmlc._core.checks import check_fitted
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.logistic import regress
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.sklearn_private import fit_context
from skxmlc._core.sparse import check_intact, look_up, row_ids, rows_of
from skxmlc.adapter import Proposals, pairs_of, relative_to_best, row_maxima
from skxmlc.labels import (
    LabelVocabulary,
    as_vocabulary,
    joined,
    succession_of,
    with_declared_labels,
    with_inherited_names,
)
from skxmlc.stacking import PairClassifier, with_verdict
from skxmlc.text._encoder import ENCODER, SharesEncoder
from skxmlc.text._meanings import Meanings
from skxmlc.text._name_index import NameIndex
from skxmlc.text._tokens import read_texts, text_blocks, text_tags, warn_of_empty_rows

_SAMPLE_CHARACTERS, _SAMPLE_TEXTS = 4_000_000, 30_000  # They show which terms are common.
_JUDGED_ROWS = 400  # They show how far a match can be trusted in general.
_RIDGE = 2.0
# The weight of each signal before any row is seen. Saved coefficients follow this order.
_PRIOR = {
    "bias": -7.5, "words": 0.7, "roots": 1.0, "whole": 1.0, "pairs": 0.7, "grams": 2.0,
    "most_grams": 1.5, "roots_early": 0.7, "roots_often": 0.4, "qualifier": 0.7, "qualified": -0.4,
    "mass": 0.3, "trust": 0.0, "whole_trust": 0.5, "log_count": 0.3, "need": 0.0,
    "meaning": 2.0, "meaning_rel": 1.0,
}  # fmt: skip
_USUAL_TRUST = 0.1  # The share of whole matches that are right, for a label without any.
_USUAL_LOGIT = logit(_USUAL_TRUST)


class NameMatcher(SharesEncoder, PairClassifier):
    """Score labels by finding their names and synonyms in a text.

    A label needs no training row. Matching sees through case, endings, compounds, word order and
    qualifiers in brackets, in any script, and needs no language data. Training rows teach it how
    far a match can be trusted, in general and for each label. The names come from the
    :class:`LabelVocabulary` of ``y``; a label without one is matched by its id.

    Parameters
    ----------
    encoder : str, path, TextEncoder, object with ``encode`` or transformer, default=None
        Also match by meaning: by the cosine of the vectors of a text and a name. See
        :class:`TextEncoder`. A scikit-learn transformer is fitted on the names and texts.
    k : int or None, default=5
        How many labels ``predict`` gives a row. None gives those with a probability above 0.5.
    n_candidates : int, default=100
        The most labels that a row has in a sparse ``predict_proba``.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    n_jobs : int, default=None
        The number of threads; -1 is all. Results do not depend on it.

    Attributes
    ----------
    classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`PLTClassifier`.

    Examples
    --------
    >>> from skxmlc import LabelSets, NameMatcher
    >>> y = LabelSets([["fishing"]], classes=["fishing", "neural_networks", "salt-tax"])
    >>> matcher = NameMatcher(k=1).fit(["Fishing quotas"], y)
    >>> matcher.predict(["New taxes on salt", "A neural network"]).tolist()
    [['salt-tax'], ['neural_networks']]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **PairClassifier._parameter_constraints,
        "encoder": [*ENCODER, None],
    }
    only_counts: ClassVar[bool] = True  # So a stack gives it more rows in place of a new fit.

    def __init__(
        self,
        encoder: Any = None,
        *,
        k: int | None = 5,
        n_candidates: int = 100,
        sparse_output: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.encoder = encoder
        self.k = k
        self.n_candidates = n_candidates
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs

    def _inputs(self, X: Any) -> list[str]:
        return read_texts(X)

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the labels' names, and learn how far a match can be trusted.

        Parameters
        ----------
        X : sequence of str
            The texts.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            A weight of 2 counts a row twice.
        """
        with self._all_or_nothing():
            texts = read_texts(X)
            target, weights = self._read_target(texts, y, sample_weight)
            weights = np.ones(len(texts)) if weights is None else weights
            order = np.random.RandomState(0).permutation(np.flatnonzero(weights))
            sample = [texts[row] for row in order[:_SAMPLE_TEXTS]]
            sample = sample[
                : 1 + np.searchsorted(np.cumsum(list(map(len, sample))), _SAMPLE_CHARACTERS)
            ]
            self._index = NameIndex(with_inherited_names(target.vocabulary), sample)
            self._meanings = (
                None if self.encoder is None else Meanings(self.encoder, target.vocabulary, sample)
            )
            self._matches = np.zeros((2, len(self.classes_)))
            self._root_counts = np.zeros((2, len(self._index.keys)))
            self._count_matches(texts, target.indicator, weights)
            judged = order[: min(_JUDGED_ROWS, len(sample))]
            self._coefficients = self._judge_matches(
                sample[: len(judged)], target.indicator[judged], weights[judged]
            )
        return self

    def _count_matches(self, texts: list[str], labels: Csr, weights: Array) -> None:
        tasks = ((texts[rows], labels[rows], weights[rows]) for rows in text_blocks(texts))
        for by_label, by_root in run_on_threads(self._index.count_matches, tasks, self.n_jobs):
            self._matches, self._root_counts = self._matches + by_label, self._root_counts + by_root
        self._odds = self._index.root_odds(self._root_counts)

    def add_labels(self, vocabulary: Any) -> Self:
        """Match new labels, or old ones by new names; see :meth:`TextTagger.add_labels`."""
        check_fitted(self)
        with self._all_or_nothing():
            self._grow_labels(
                joined(self.label_vocabulary_, as_vocabulary(vocabulary, "vocabulary"))
            )
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Count more texts. The parameters are those of :meth:`PLTClassifier.partial_fit`."""
        if not hasattr(self, "classes_"):
            return self.fit(X, with_declared_labels(y, classes), sample_weight)
        texts = self._inputs(X)
        target, weights = self._read_chunk(texts, y, classes, sample_weight)
        with self._all_or_nothing():
            self._count_more(target, weights)
            weights = np.ones(len(texts)) if weights is None else weights
            self._count_matches(texts, target.indicator, weights)
        return self

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        """Index the names anew if they have changed, and keep what was counted of them."""
        if vocabulary is not self.label_vocabulary_ and vocabulary != self.label_vocabulary_:
            older, n_new = self._index, len(vocabulary) - len(self.classes_)
            self._index = NameIndex(with_inherited_names(vocabulary), [], older)
            self._root_counts = self._index.carried_over(older, self._root_counts)
            self._odds = self._index.root_odds(self._root_counts)
            self._matches = np.pad(self._matches, ((0, 0), (0, n_new)))
            if (succession := succession_of(vocabulary)) is not None:
                self._matches = np.array([succession.totals(counts) for counts in self._matches])
            self._meanings = self._meanings and self._meanings.of_labels(vocabulary)
        super()._grow_labels(vocabulary)

    def _judge_matches(self, texts: list[str], labels: Csr, weights: Array) -> Array:
        """Regress on some training rows, each judged by the counts of all the other rows."""
        proposals, describe = self._propose(texts)
        pairs = pairs_of(proposals, len(self.classes_))
        signals, weights = describe(pairs), weights[row_ids(pairs)]
        hits, whole = (
            look_up(rows_of(labels), pairs.indptr, pairs.indices),
            signals["roots"] > 0.999,
        )
        counts = np.vstack([self._matches, self.label_counts_])[:, pairs.indices]
        others = (counts - weights * np.array([whole, whole * hits, hits])).clip(0)
        design = _design(signals | _trust(*others)).astype(np.float64)
        return regress(design, hits, weights, np.array(list(_PRIOR.values())), _RIDGE, tol=1e-2)

    def propose(self, X: Any, n_candidates: int | None = None) -> Proposals:
        """Return proposals and signals for a stack; see :doc:`/own-source`."""
        return with_verdict(self, X, n_candidates)

    def _propose(self, X: Any, n_proposals: int | None = None) -> Proposals:
        terms = self._index.terms_of(X)
        by_meaning = self._meanings and self._meanings.propose(X, n_proposals)

        def describe(pairs: Csr) -> dict[str, Array]:
            signals = self._index.measure(terms, pairs, self._odds)
            signals["grams_rel"] = relative_to_best(
                signals["grams_early"] * signals["length"], pairs
            )
            signals["odds_behind"] = row_maxima(signals["odds"], pairs) - signals["odds"]
            signals |= self._trust_in(pairs.indices)
            return signals | (by_meaning[1](pairs) if by_meaning else {})

        proposals = self._index.propose(terms, n_proposals)
        return np.hstack([proposals, by_meaning[0]]) if by_meaning else proposals, describe

    def _trust_in(self, labels: Array) -> dict[str, Array]:
        """Work it out for each pair or for each label, whichever are fewer."""
        counts = *self._matches, self.label_counts_
        if len(labels) < len(self.classes_):
            return _trust(*(values[labels] for values in counts))
        return {name: values[labels] for name, values in _trust(*counts).items()}

    def _probabilities(self, signals: dict[str, Array], pairs: Csr) -> Array:
        return expit((self._coefficients[:, None] * _design(signals)).sum(axis=0))

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        found = super()._candidates(X, n_candidates)
        warn_of_empty_rows(found, "hold no word of any label's name, so their labels mean nothing")
        return found

    def matched_words(self, X: Any, rows: Any, columns: Any) -> list[list[str]]:
        """Return the words of text ``rows[i]`` that match a name of label ``columns[i]``."""
        texts, rows, columns = self._read_pairs(X, rows, columns)
        pairs = zip(rows, columns, strict=True)
        return [self._index.matched_words(texts[row], column) for row, column in pairs]

    def _check_loaded(self) -> None:
        if hasattr(self, "_index"):
            check_intact(self._odds[0], "the odds of the roots")
            n_labels = {len(self.classes_), len(self._index.first_form) - 1}
            n_labels |= {self._meanings.index.vectors.shape[0]} if self._meanings else set()
            if len(n_labels) > 1 or self._odds[0].shape != self._index.roots.shape:
                raise ValueError("its parts differ in size")

    def __sklearn_tags__(self) -> Any:
        return text_tags(super().__sklearn_tags__())


def may_know_a_word(estimator: Any, texts: list[str]) -> Array:
    """Tell which texts an estimator may make something of. Only a matcher's words are known."""
    if isinstance(estimator, NameMatcher):
        return estimator._index.knows_a_word(texts)
    return np.array([bool(text.strip()) for text in texts])


def _trust(n_matches: Array, n_right: Array, count: Array) -> dict[str, Array]:
    """Say how often a whole match meant the label, and how often the label came with one."""
    n_right = np.minimum(n_right, np.minimum(n_matches, count))
    signals = {
        "trust": logit((n_right + 2 * _USUAL_TRUST) / (n_matches + 2)) - _USUAL_LOGIT,
        "log_matches": np.log1p(n_matches),
        "need": (n_right + 0.5) / (count + 1),
        "log_count": np.log1p(count),
    }
    return {name: values.astype(VALUE) for name, values in signals.items()}


def _design(signals: dict[str, Array]) -> Array:
    whole = (signals["roots"] > 0.999).astype(VALUE)
    absent = np.zeros(len(whole), VALUE)
    derived = {
        "bias": absent + 1,
        "whole": whole,
        "whole_trust": whole * signals["trust"],
        "most_grams": signals["grams"] ** 4,
    }
    every = signals | derived
    return np.array([every.get(name, absent) for name in _PRIOR])
