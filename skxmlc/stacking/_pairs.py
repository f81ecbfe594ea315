"""The base of estimators that propose labels for a row, and then judge each pair."""

from abc import abstractmethod
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from skxmlc._base import BudgetedClassifier
from skxmlc._core.checks import check_fitted, check_pairs
from skxmlc._core.dtypes import VALUE, Array, Csr, within
from skxmlc._core.parallel import progress, run_on_threads
from skxmlc._core.select import keep_top, without_zeros
from skxmlc._core.sklearn_private import Interval, StrOptions
from skxmlc._core.sparse import blocks, make_csr, row_ids, stack_rows
from skxmlc.adapter import Proposals, pairs_of
from skxmlc.labels import count_rows, succession_of, take_rows

_BLOCK_ROWS = 1024
_BLOCK_PAIRS = 1 << 18


def row_blocks_for(n_rows: int, n_proposals: int | None) -> list[slice]:
    """Cut rows into blocks whose signals take a bounded amount of memory."""
    return list(blocks(n_rows, min(_BLOCK_ROWS, _BLOCK_PAIRS // (n_proposals or 1))))


class PairClassifier(BudgetedClassifier):
    """Works a block of rows at a time. Subclasses give signals, and make them a probability."""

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

    @abstractmethod
    def _propose(self, X: Any, n_proposals: int | None = None) -> Proposals:
        """Look at a block of checked rows. Without a number, propose as many as a stack needs."""

    @abstractmethod
    def _probabilities(self, signals: dict[str, Array], pairs: Csr) -> Array:
        """Return the probability of each pair."""

    def _n_proposals(self, n_candidates: int) -> int | None:
        return n_candidates

    def _judge(self, X: Any, n_proposals: int | None, asked: Csr | None = None) -> Csr:
        """Return the probabilities of a block's own proposals, and of any pairs that are asked."""
        proposals, describe = self._propose(X, n_proposals)
        pairs = pairs_of(proposals, len(self.classes_))
        pairs = pairs if asked is None else pairs + asked
        return self._as_matrix(describe(pairs), pairs) if pairs.nnz else pairs

    def _as_matrix(self, signals: dict[str, Array], pairs: Csr) -> Csr:
        values = self._probabilities(signals, pairs)
        return make_csr(values.astype(VALUE), pairs.indices, pairs.indptr, pairs.shape[1])

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        X = self._inputs(X)
        n_candidates = min(n_candidates or self.n_candidates, len(self.classes_))
        n_rows, n_proposals = count_rows(X), self._n_proposals(n_candidates)
        every_label = n_candidates == len(self.classes_) and self._wants_dense()

        def best_of(rows: slice) -> Csr:
            shape = rows.stop - rows.start, n_candidates
            asked = sp.csr_array(np.ones(shape, VALUE)) if every_label else None
            block = X if shape[0] == n_rows else take_rows(X, rows)
            found = keep_top(self._judge(block, n_proposals, asked), n_candidates)
            return without_zeros(found)

        parts, tasks = [], row_blocks_for(n_rows, n_proposals)
        if len(tasks) == 1:
            return best_of(tasks[0])
        verbose = getattr(self, "verbose", 0) and n_rows > _BLOCK_ROWS
        with progress("Scoring labels", n_rows, verbose) as advance:
            for part in run_on_threads(best_of, zip(tasks), self.n_jobs):
                parts.append(part)
                advance(part.shape[0])
        return stack_rows(parts)

    def _read_pairs(self, X: Any, rows: Any, columns: Any) -> tuple[Any, Array, Array]:
        check_fitted(self)
        X = self._inputs(X)
        return X, *check_pairs(rows, columns, count_rows(X), len(self.classes_))

    def predict_pairs(self, X: Any, rows: Any, columns: Any) -> Array:
        """Return the probability of label ``columns[i]`` for row ``rows[i]`` of ``X``.

        ``columns`` are positions in ``classes_``. A label need not be among the row's candidates.
        """
        X, rows, columns = self._read_pairs(X, rows, columns)
        n_proposals, out = self._n_proposals(self.n_candidates), np.empty(len(rows), VALUE)
        for block in row_blocks_for(count_rows(X), n_proposals):
            chosen = np.flatnonzero((rows >= block.start) & (rows < block.stop))
            if len(chosen):
                places = rows[chosen] - block.start, columns[chosen]
                shape = block.stop - block.start, len(self.classes_)
                asked = sp.coo_array((np.ones(len(chosen), VALUE), places), shape).tocsr()
                out[chosen] = self._judge(take_rows(X, block), n_proposals, asked)[places]
        if (succession := succession_of(self.label_vocabulary_)) is not None:
            out[succession.retired[columns]] = 0
        return out


def with_verdict(estimator: PairClassifier, X: Any, n_proposals: int | None) -> Proposals:
    """Return an estimator's proposals, with its own probability as the signal "logit"."""
    check_fitted(estimator)
    proposals, describe_own = estimator._propose(estimator._inputs(X), n_proposals)

    def describe(pairs: Csr) -> dict[str, Array]:
        signals = describe_own(pairs)
        chance = within(estimator._probabilities(signals, pairs).astype(VALUE), 1e-5, 1 - 1e-3)
        return {"logit": np.log(chance / (1 - chance)), **signals}

    return proposals, describe


def sum_to_one(scores: Csr) -> Csr:
    """Scale each full row to a sum of 1, and a part of one to 1 at most, for one class per row."""
    rows, is_full = row_ids(scores), np.diff(scores.indptr) == scores.shape[1]
    totals = np.bincount(rows, scores.data, len(is_full))
    scores.data /= np.where(is_full, totals, np.maximum(totals, 1))[rows].astype(scores.dtype)
    return scores
