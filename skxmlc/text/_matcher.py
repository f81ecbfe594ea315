"""The estimator that finds labels by their names."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from skxmlc._base import with_parameters
from skxmlc._core.checks import check_fitted
from skxmlc._core.dtypes import VALUE, Array, Csr, borrow_zeros, readonly
from skxmlc._core.jit import kernel, routine
from skxmlc._core.logistic import regress
from skxmlc._core.pairs import Pairs, pairs_of, write_gap_to_best, write_logits, write_share_of_best
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import check_saved_array, derived
from skxmlc._core.sklearn_private import fit_context
from skxmlc._core.sparse import (
    Rows,
    look_up,
    row_blocks,
    row_lengths,
    rows_of,
    stack_rows,
)
from skxmlc.labels import (
    LabelVocabulary,
    Target,
    as_vocabulary,
    joined,
    succession_of,
    with_declared_labels,
)
from skxmlc.stacking import PairClassifier, Scorer
from skxmlc.text._counting import count_terms, tokens_for
from skxmlc.text._encoder import ENCODER, SharesEncoder
from skxmlc.text._name_index import (
    SIGNALS,
    NameIndex,
    Names,
    in_sample,
    moved_counts,
    parse_names,
    search_texts,
    shares_of_forms,
)
from skxmlc.text._name_kernels import Forms, Odds, measure_forms
from skxmlc.text._space import Meanings
from skxmlc.text._terms import WHOLE_TEXT, Reading, lexicon_of, reach
from skxmlc.text._tokens import blocks_of_texts, read_texts, text_blocks, text_tags, warn_of_texts

_ENCODER_TEXTS = 30_000  # On which a scikit-learn transformer is fitted.
_JUDGED_ROWS, _JUDGED_CHARACTERS = (
    400,
    4_000_000,
)  # They show how far a match can be trusted in general.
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
_OF_TRUST = ("trust", "log_matches", "need", "log_count")
_SIGNALS = ("logit", *SIGNALS, "grams_rel", "odds_behind", *_OF_TRUST, "meaning", "meaning_rel")
_AT = {name: row for row, name in enumerate(_SIGNALS)}
_TRUST = slice(_AT["trust"], _AT["meaning"])
_ROOTS, _GRAMS, _GRAMS_EARLY, _LENGTH, _GRAMS_REL, _ODDS, _ODDS_BEHIND, _FIRST_OF_TRUST = map(
    _SIGNALS.index,
    ("roots", "grams", "grams_early", "length", "grams_rel", "odds", "odds_behind", "trust"),
)
_WEIGHED = np.array([_AT.get(name, 0) for name in _PRIOR])  # 0 for one that is made of others.
_BIAS, _WHOLE, _WHOLE_TRUST, _MOST_GRAMS = map(
    list(_PRIOR).index, ("bias", "whole", "whole_trust", "most_grams")
)


@kernel
def _compare_and_trust(pairs: Pairs, trust: Array, table: Array) -> None:
    """Write the signals that follow the measured ones, but for those of meanings."""
    for pair, label in enumerate(pairs.labels):
        table[_GRAMS_REL, pair] = table[_GRAMS_EARLY, pair] * table[_LENGTH, pair]
        for signal in range(trust.shape[1]):
            table[_FIRST_OF_TRUST + signal, pair] = trust[label, signal]
    write_share_of_best(table[_GRAMS_REL], pairs, table[_GRAMS_REL])
    write_gap_to_best(table[_ODDS], pairs, table[_ODDS_BEHIND])


@routine
def _margins(table: Array, weights: Array) -> Array:
    """Return each pair's sum under weights like the `_PRIOR`. The table may lack the meanings."""
    margins = np.empty(table.shape[1], np.float64)
    for pair in range(len(margins)):
        whole = weights[_WHOLE] + weights[_WHOLE_TRUST] * table[_FIRST_OF_TRUST, pair]
        margins[pair] = weights[_BIAS] + (table[_ROOTS, pair] > np.float32(0.999)) * whole
        margins[pair] += weights[_MOST_GRAMS] * table[_GRAMS, pair] ** 4
    for weight, row in enumerate(_WEIGHED):
        for pair in range(len(margins) if 0 < row < len(table) else 0):
            margins[pair] += weights[weight] * table[row, pair]
    return margins


@routine
def _judge(table: Array, weights: Array) -> Array:
    chances = np.empty(table.shape[1], VALUE)
    for pair, margin in enumerate(_margins(table, weights)):
        chances[pair] = 1 / (1 + np.exp(-margin))
    write_logits(chances, table[0])
    return chances


@with_parameters
class NameMatcher(SharesEncoder, Scorer, PairClassifier):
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
    only_counts = True

    encoder: Any = None
    _: KW_ONLY
    k: int | None = 5
    n_candidates: int = 100
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None

    def _inputs(self, X: Any) -> list[str]:
        return read_texts(X)

    def _blocks(self, X: list[str], n_proposals: int | None) -> list[slice]:
        return blocks_of_texts(X, super()._blocks(X, n_proposals))

    def _read(self, block: list[str]) -> Reading:
        return Reading(block, self._index.tokens_of(block))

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
            names, parts = parse_names(target.vocabulary, self.n_jobs), list(text_blocks(texts))
            known = lexicon_of(names.keys)

            def search(rows: slice, is_sample: bool) -> tuple[Csr, Csr | None]:
                return search_texts(tokens_for(texts[rows], known), known, is_sample)

            tasks = zip(parts, in_sample(len(parts)), strict=True)
            found = list(run_on_threads(search, tasks, self.n_jobs))
            roots = self._index_names(names, found, parts, weights)
            self._learn({"texts": texts, "roots": roots}, target, weights)
        return self

    def _index_names(
        self, names: Names, found: list[tuple[Csr, Csr | None]], parts: list[slice], weights: Any
    ) -> Csr:
        """Index the names, given what `search_texts` has found in each part of the texts.

        Return the roots in all the texts. With those, any of the rows can be learnt unread.
        """
        frequencies, n_texts = np.zeros(len(names.keys)), 0
        for (_, terms), rows in zip(found, parts, strict=True):
            if terms is not None:
                terms = terms if weights is None else terms[weights[rows] > 0]
                frequencies += np.bincount(terms.indices, minlength=len(frequencies))
                n_texts += terms.shape[0]
        self._index, self._reach = (
            NameIndex(names, frequencies, n_texts, self.n_jobs),
            reach(WHOLE_TEXT),
        )
        self._coefficients: Any = None
        return stack_rows([roots for roots, _ in found])

    def _learn(self, X: dict[str, Any], target: Target, weights: Array | None) -> None:
        """Learn the "texts" and their "roots", once the names are indexed.

        The few weights of the signals are learnt once for an index, and serve all folds.
        """
        self._start_from(target, weights)
        weights = np.ones(len(X["texts"])) if weights is None else weights
        order = np.random.RandomState(0).permutation(np.flatnonzero(weights))
        self._meanings = None
        if self.encoder is not None:
            sample = [X["texts"][row] for row in order[:_ENCODER_TEXTS]]
            self._meanings = Meanings(self.encoder, target.vocabulary, sample)
        self._matches = np.zeros((2, len(self.classes_)), VALUE)
        self._root_counts = np.zeros((2, len(self._index.root_keys)), VALUE)
        self._count_matches(X["roots"], target.indicator, weights)
        if self._coefficients is not None:
            return
        judged = [X["texts"][row] for row in order[:_JUDGED_ROWS]]
        rows = order[: 1 + np.searchsorted(np.cumsum([*map(len, judged)]), _JUDGED_CHARACTERS)][
            : len(judged)
        ]
        self._coefficients = self._judge_matches(
            judged[: len(rows)], target.indicator[rows], weights[rows]
        )

    def _learn_more(self, X: dict[str, Any], target: Target, weights: Array | None) -> None:
        self._count_more(target, weights)
        roots = X["roots"] if "roots" in X else self._index.roots_in(X["texts"])
        self._count_matches(
            roots, target.indicator, np.ones(roots.shape[0]) if weights is None else weights
        )

    def _count_matches(self, roots: Csr, labels: Csr, weights: Array) -> None:
        tasks = ((roots[rows], labels[rows], weights[rows]) for rows in row_blocks(roots))
        for by_label, by_root in run_on_threads(self._index.count_matches, tasks, self.n_jobs):
            self._matches = self._matches + by_label.astype(VALUE)
            self._root_counts = self._root_counts + by_root.astype(VALUE)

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
        with self._all_or_nothing():
            self._learn_more({"texts": texts}, *self._read_chunk(texts, y, classes, sample_weight))
        return self

    def _grow_labels(self, vocabulary: LabelVocabulary, shares_of: Callable | None = None) -> None:
        """Index the names anew if they have changed, and keep what was counted of them.

        `shares_of` tells how common terms were in the training texts. A new name whose root mostly
        began other words there, as "Oman" does in "omankielinen", starts with those false matches.
        """
        if vocabulary != self.label_vocabulary_:
            older, n_new = self._index, len(vocabulary) - len(self.classes_)
            names = older.names_of(vocabulary, self.label_vocabulary_)
            self._index = older.of_names(names, shares_of, self.n_jobs)
            self._root_counts = moved_counts(
                self._root_counts, older.root_keys, self._index.root_keys
            )
            self._matches = np.pad(self._matches, ((0, 0), (0, n_new)))
            if shares_of is not None and n_new:
                first = names.first_form[-1 - n_new : -1]
                by_roots, by_words = shares_of_forms(names.terms[first[0] :], names.keys, shares_of)
                false = np.maximum.reduceat((by_roots - by_words).clip(0), first - first[0])
                self._matches[0, -n_new:] = self.n_samples_fit_ * false
            if (succession := succession_of(vocabulary)) is not None:
                self._matches = np.array(
                    [succession.totals(counts) for counts in self._matches], VALUE
                )
            self._meanings = self._meanings and self._meanings.of_labels(vocabulary)
        super()._grow_labels(vocabulary)

    def _judge_matches(self, texts: list[str], labels: Csr, weights: Array) -> Array:
        """Regress on some training rows, each judged by the counts of all the other rows."""
        proposals, found = self._propose(self._read(texts), None)
        pairs = pairs_of(proposals)
        table, weights = np.empty((len(self._signals), len(pairs.rows)), VALUE), weights[pairs.rows]
        self._measure(found, pairs, table)
        hits, whole = (
            look_up(rows_of(labels), pairs.indptr, pairs.labels),
            table[_AT["roots"]] > 0.999,
        )
        counts = np.vstack([self._matches, self.label_counts_])[:, pairs.labels]
        table[_TRUST] = _trust(*(counts - weights * np.array([whole, whole * hits, hits])).clip(0))
        design = np.array([_margins(table, one) for one in readonly(np.eye(len(_PRIOR)))])
        return regress(design, hits, weights, np.array(list(_PRIOR.values())), _RIDGE, tol=1e-2)

    @property
    def _signals(self) -> tuple[str, ...]:  # type: ignore[override]
        return _SIGNALS if self._meanings else _SIGNALS[:-2]

    @derived("_root_counts", "_matches", "label_counts_")
    def _tables(self) -> tuple[tuple, tuple[Forms, Odds], Array]:
        """Return how to count a text's terms, the forms, and the signals of trust in each label."""
        trust = _trust(*np.vstack([self._matches, self.label_counts_])).T.copy()
        return (
            (readonly(self._reach), self._index.lexicon()),
            (self._index.weighed()[0], self._index.root_odds(self._root_counts)),
            trust,
        )

    def _propose(self, X: Reading, n_proposals: int | None) -> tuple[Array, Any]:
        terms = count_terms(X.tokens, *self._tables()[0])
        proposals, queries = self._index.propose(terms, n_proposals), None
        if self._meanings:
            by_meaning, queries = self._meanings.propose(X.texts, n_proposals)
            proposals = np.hstack([proposals, by_meaning])
        return proposals, (terms, queries)

    def _measure(self, found: Any, pairs: Pairs, out: Array) -> None:
        """Write all the signals but the verdict."""
        (terms, queries), (_, forms, trust) = found, self._tables()
        measure_forms(terms, *forms, pairs, borrow_zeros(terms.keys.size), out[1:])
        _compare_and_trust(pairs, trust, out)
        if self._meanings:
            self._meanings.describe(queries, pairs, out[-2:])

    def _describe(self, found: Any, pairs: Pairs, out: Array) -> Array:
        self._measure(found, pairs, out)
        return _judge(out, readonly(self._coefficients))

    def _blank_rows(self, block: Any, judged: Rows) -> Array:
        return row_lengths(judged) == 0

    def _warn_of_blank_rows(self, blank: Array) -> None:
        warn_of_texts(blank, "hold no word of any label's name, so their labels mean nothing")

    def matched_words(self, X: Any, rows: Any, columns: Any) -> list[list[str]]:
        """Return the words of text ``rows[i]`` that match a name of label ``columns[i]``."""
        texts, rows, columns = self._read_pairs(X, rows, columns)
        return [*map(self._index.matched_words, (texts[row] for row in rows), columns)]

    def _explain(
        self, X: Reading, rows: Array, columns: Array, *names: Any
    ) -> list[dict[str, Any]]:
        found = map(self._index.matched_words, (X.texts[row] for row in rows), columns)
        return [{"matched_words": words} for words in found]

    def _check_loaded(self) -> None:
        if hasattr(self, "_index"):
            check_saved_array(
                self._root_counts, "root counts", VALUE, (2, len(self._index.root_keys))
            )
            n_labels = {len(self.classes_), len(self._index.first_form) - 1}
            n_labels |= {self._meanings.index.vectors.shape[0]} if self._meanings else set()
            if len(n_labels) > 1:
                raise ValueError("its parts differ in size")

    def __sklearn_tags__(self) -> Any:
        return text_tags(super().__sklearn_tags__())


def may_know_a_word(estimator: Any, texts: list[str]) -> Array:
    """Tell which texts an estimator may make something of. Only a matcher's words are known."""
    if isinstance(estimator, NameMatcher):
        return row_lengths(estimator._index.roots_in(texts)) > 0
    return np.array([bool(text.strip()) for text in texts])


def _trust(n_matches: Array, n_right: Array, count: Array) -> Array:
    """Say how often a whole match meant the label, and how often the label came with one."""
    n_right = np.minimum(n_right, np.minimum(n_matches, count))
    trust = logit((n_right + 2 * _USUAL_TRUST) / (n_matches + 2)) - _USUAL_LOGIT
    need = (n_right + 0.5) / (count + 1)
    return np.array([trust, np.log1p(n_matches), need, np.log1p(count)], VALUE)
