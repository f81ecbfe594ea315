"""Propose labels for a block of rows, and then judge each pair of a row and a label."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from skxmlc._base import BudgetedClassifier, Labelled
from skxmlc._core.checks import check_fitted, check_pairs
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.pairs import Pairs, as_proposals, pairs_in, pairs_of
from skxmlc._core.parallel import progress, run_on_threads
from skxmlc._core.select import keep_entries
from skxmlc._core.sklearn_private import Interval, StrOptions
from skxmlc._core.sparse import Rows, blocks, csr_of, join_rows, rows_of
from skxmlc.adapter import Proposals
from skxmlc.labels import (
    Constraints,
    LabelVocabulary,
    Ranking,
    Target,
    count_rows,
    proposals_in_use,
    retired_mask,
    succession_of,
    take_rows,
)
from skxmlc.stacking._products import largest

_BLOCK_ROWS = 1024
_BLOCK_PAIRS = 1 << 18


class Judge(Labelled):
    """Proposes labels for a block of checked rows, and gives any pairs a probability."""

    @abstractmethod
    def _propose(self, X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        """Return each row's columns, padded with -1, and what was found out about the rows.

        Without a number, propose as many as a stack needs.
        """

    @abstractmethod
    def _probabilities(self, found: Any, pairs: Pairs) -> Array:
        """Return the float32 probability of each pair."""

    @abstractmethod
    def _named_signals(self, found: Any, pairs: Pairs) -> dict[str, Array]:
        """Return what a user's stack learns from."""

    def _judge(self, X: Any, n_proposals: int | None, asked: Callable | None = None) -> Rows:
        """Return the probabilities of the proposals that are in use, and of any further columns.

        `asked` gives those in the form of proposals, for a number of rows.
        """
        proposals, found = self._propose(X, n_proposals)
        if (succession := succession_of(self.label_vocabulary_)) is not None:
            proposals = self._to_judge(proposals)
        if asked is not None:
            proposals = np.hstack([proposals, asked(len(proposals))])
        pairs = pairs_of(proposals)
        judged = pairs.with_values(self._probabilities(found, pairs))
        if succession is None:
            return judged
        scores = csr_of(judged, len(self.classes_))
        return rows_of(keep_entries(scores, ~succession.retired[scores.indices]))

    def _judged_labels(self) -> LabelVocabulary:
        """Return the labels as they are while pairs are judged. A stack retires some only later."""
        return self.label_vocabulary_

    def _to_judge(self, columns: Array) -> Array:
        return proposals_in_use(columns, self._judged_labels())

    def _pair_scores(self, X: Any, rows: Array, columns: Array) -> Array:
        asked = partial(as_proposals, rows, columns)
        judged = csr_of(self._judge(X, self._n_proposals(None), asked), len(self.classes_))
        return judged[rows, columns]

    def _n_proposals(self, n_candidates: int | None) -> int | None:
        """Return how many labels to propose for so many candidates, or for the usual number."""
        n_wanted = n_candidates or getattr(self, "n_candidates", None)
        if n_wanted is None or (succession := succession_of(self.label_vocabulary_)) is None:
            return n_wanted
        return n_wanted + min(int((succession.heirs < 0).sum()), 16 * n_wanted)  # They are dropped.


class Scorer(Judge):
    """A source of our own. It takes checked arrays, and writes its signals into a stack's table."""

    _signals: tuple[str, ...]  # The first is "logit", its verdict.
    only_counts: ClassVar[bool] = False  # Whether `_learn_more` is as good as a new fit.
    _takes_labels: ClassVar[bool] = True  # Whether it has something to say of a label without rows.

    @abstractmethod
    def _learn(self, X: Any, target: Target, weights: Array | None) -> None:
        """Fit the rows, and remember their labels."""

    @abstractmethod
    def _learn_more(self, X: Any, target: Target, weights: Array | None) -> None:
        """Add rows. It replaces attributes and changes none in place, so a copy may share them."""

    @abstractmethod
    def _describe(self, found: Any, pairs: Pairs, out: Array) -> Array:
        """Fill a row of `out` for each signal, and return the pairs' probabilities."""

    @abstractmethod
    def _explain(
        self, X: Any, rows: Array, columns: Array, names: Any, vocabulary: LabelVocabulary
    ) -> list[dict[str, Any]]:
        """Return fields of `Evidence` for each pair, given the names of features and labels."""

    def _probabilities(self, found: Any, pairs: Pairs) -> Array:
        table = np.empty((len(self._signals), pairs.labels.size), VALUE)
        return self._describe(found, pairs, table).astype(VALUE)

    def _named_signals(self, found: Any, pairs: Pairs) -> dict[str, Array]:
        table = np.empty((len(self._signals), pairs.labels.size), VALUE)
        self._describe(found, pairs, table)
        return dict(zip(self._signals, table, strict=True))


class PairClassifier(Judge, BudgetedClassifier):
    """Checks the rows once, and then judges them a block at a time."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BudgetedClassifier._parameter_constraints,
        "n_candidates": [Interval(Integral, 1, None, closed="left")],
        "sparse_output": [StrOptions({"auto"}), "boolean"],
        "n_jobs": [Integral, None],
    }
    n_candidates: int
    n_jobs: int | None

    @abstractmethod
    def _inputs(self, X: Any) -> Any:
        """Check X, and return it in a form that `take_rows` can cut into blocks."""

    def _read(self, block: Any) -> Any:
        """Return a block of inputs in the form that `_propose` takes."""
        return block

    def _blocks(self, X: Any, n_proposals: int | None) -> list[slice]:
        """Cut the inputs into blocks whose signals take a bounded amount of memory."""
        return list(blocks(count_rows(X), min(_BLOCK_ROWS, _BLOCK_PAIRS // (n_proposals or 1))))

    def _blank_rows(self, block: Any, judged: Rows) -> Array | None:
        """Mark the rows of a block that told nothing, if the user should be warned of them."""
        return None

    def _warn_of_blank_rows(self, blank: Array) -> None:
        """Warn of the rows of a whole batch that `_blank_rows` has marked."""

    def _every_label(self, n_rows: int) -> Array:
        return np.tile(self._to_judge(np.arange(len(self.classes_))), (n_rows, 1))

    def _best(self, X: Any, n_candidates: int | None) -> Rows:
        """Return each row's highest probabilities."""
        X, n_labels = self._inputs(X), self.classes_.size
        n_kept = min(n_candidates or self.n_candidates, n_labels)
        n_rows, n_proposals = count_rows(X), self._n_proposals(n_kept)
        asked = self._every_label if n_kept == n_labels and self._wants_dense() else None

        def best_of(block: Any) -> tuple[Rows, Array | None]:
            judged = self._judge(block := self._read(block), n_proposals, asked)
            return largest(judged, int(n_kept), False), self._blank_rows(block, judged)

        if n_rows == 1:  # Starting threads and a progress bar would take as long as the work.
            best, blank = best_of(X)
        else:
            parts, verbose = [], getattr(self, "verbose", 0) and n_rows > _BLOCK_ROWS
            tasks = zip(self._blocks(X, n_proposals))
            with progress("Scoring labels", n_rows, verbose) as advance:
                for part in run_on_threads(
                    lambda at: best_of(take_rows(X, at)), tasks, self.n_jobs
                ):
                    parts.append(part)
                    advance(len(part[0].indptr) - 1)
            best = join_rows([rows for rows, _ in parts])
            blank = None if parts[0][1] is None else np.hstack([marks for _, marks in parts])
        if blank is not None:
            self._warn_of_blank_rows(blank)
        return best

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        return csr_of(self._best(X, n_candidates), self.classes_.size)

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        if constraints.is_plain and 0 < (constraints.k or 0) <= self._usual_candidates():
            return constraints.rank(self._best(X, None), self.label_vocabulary_)
        return super()._rank(X, constraints)

    def _read_pairs(self, X: Any, rows: Any, columns: Any) -> tuple[Any, Array, Array]:
        check_fitted(self)
        X = self._inputs(X)
        return X, *check_pairs(rows, columns, count_rows(X), len(self.classes_))

    def predict_pairs(self, X: Any, rows: Any, columns: Any) -> Array:
        """Return the probability of label ``columns[i]`` for row ``rows[i]`` of ``X``.

        ``columns`` are positions in ``classes_``. A label need not be among the row's candidates.
        """
        X, rows, columns = self._read_pairs(X, rows, columns)
        out = np.empty(len(rows), VALUE)
        for block in self._blocks(X, self._n_proposals(None)):
            if len(at := np.flatnonzero((rows >= block.start) & (rows < block.stop))):
                inputs = self._read(take_rows(X, block))
                out[at] = self._pair_scores(inputs, rows[at] - block.start, columns[at])
        out[retired_mask(self.label_vocabulary_)[columns]] = 0
        return out

    def _n_for_stack(self, n_candidates: int | None) -> int | None:
        return n_candidates and self._n_proposals(n_candidates)

    def propose(self, X: Any, n_candidates: int | None = None) -> Proposals:
        """Return proposals and signals for a stack; see :doc:`/own-source`."""
        check_fitted(self)
        n_proposals = self._n_for_stack(n_candidates)
        proposals, found = self._propose(self._read(self._inputs(X)), n_proposals)
        proposals = proposals_in_use(proposals, self.label_vocabulary_)
        return proposals, lambda pairs: self._named_signals(found, pairs_in(pairs))


def sum_to_one(scores: Array, pairs: Pairs, n_labels: int) -> Array:
    """Scale each full row to a sum of 1, and a part of one to 1 at most, for one class per row."""
    is_full = np.diff(pairs.indptr) == n_labels
    totals = np.bincount(pairs.rows, scores, len(is_full))
    return scores / np.where(is_full, totals, np.maximum(totals, 1))[pairs.rows].astype(VALUE)
