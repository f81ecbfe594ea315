"""Ask one fitted source of a stack for its proposals and its signals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.select import keep_top, top_k
from skxmlc._core.sparse import look_up, row_ids, rows_of
from skxmlc.adapter import Evidence, Source, as_source, final_estimator, final_inputs, vocabulary_of
from skxmlc.labels import LabelVocabulary, move_columns
from skxmlc.stacking._scores import are_probabilities, as_logits, describe_rows

N_PROPOSALS = 50  # Of a source that gives only scores.
_N_KNOWN = 1000  # A source that cannot score single pairs is asked for this many labels per row.
_ROW_SIGNALS = ("row_total", "row_highest", "row_rare", "row_count")


class Member(NamedTuple):
    """A source, with the rows that it is to be asked about."""

    source: Source
    X: Any
    vocabulary: LabelVocabulary  # The stack's.
    columns: Array | None  # Where the source's columns are in the stack, unless they are the same.
    asks_pairs: bool  # Else a label outside its proposals counts as the weakest of them.

    def scores(self, n_candidates: int) -> Csr:
        if self.columns is None:
            return self.source.candidates(self.X, self.vocabulary, n_candidates)
        scores = self.source.candidates(self.X, None, n_candidates)
        return move_columns(scores, self.columns, len(self.vocabulary))

    def measure_scale(self) -> dict[str, Any]:
        """Find out what kind of scores the source gives, and so how they become logits."""
        if hasattr(final_estimator(self.source.model), "predict_candidates"):
            return {"probabilities": True}
        values = self.scores(N_PROPOSALS).data.astype(np.float64)
        if not self.source.gives_margins and are_probabilities(values):
            return {"probabilities": True}
        centre, spread = float(values.mean()), float(values.std()) or 1.0
        return {"probabilities": False, "centre": centre, "spread": spread}

    def evidence(
        self, scale: dict[str, Any], n_proposals: int | None, counts_at: Callable[[Csr], Array]
    ) -> Evidence:
        """The first signal is always "logit", the source's own verdict."""
        model, last = self.source.model, final_estimator(self.source.model)
        n_own = len(getattr(last, "classes_", ()))
        same_columns = self.columns is None and n_own == len(self.vocabulary)
        if same_columns and getattr(last, "_shares_signals", False):
            return _own_evidence(last, final_inputs(model, self.X), n_proposals)
        scores_pairs = self.asks_pairs and same_columns and hasattr(last, "predict_pairs")
        asked = self
        if scores_pairs:  # It is asked twice, and a pipeline should transform the rows once.
            asked = self._replace(source=as_source(last), X=final_inputs(model, self.X))
        n_listed = max(n_proposals or 0, N_PROPOSALS)
        known = asked.scores(max(n_listed, _N_KNOWN * (self.asks_pairs and not scores_pairs)))
        top = keep_top(known, N_PROPOSALS)

        def describe(pairs: Csr) -> dict[str, Array]:
            rows = row_ids(pairs)
            if scores_pairs:
                values = np.asarray(last.predict_pairs(asked.X, rows, pairs.indices))
                logits = as_logits(values, scale).clip(-20)
            else:
                listed = known if self.asks_pairs else top
                values = look_up(rows_of(listed), pairs.indptr, pairs.indices)
                logits = _floors(listed, scale)[rows]
                logits[values != 0] = as_logits(values[values != 0], scale)
            summaries = describe_rows(top, counts_at(top), scale).astype(VALUE)
            logits = logits.astype(VALUE)
            return {
                "logit": logits,
                "root": 1 / np.sqrt(1 + np.exp(-logits)),
                "listed": (values != 0).astype(VALUE),
                **{name: row[rows] for name, row in zip(_ROW_SIGNALS, summaries, strict=True)},
            }

        return Evidence(top_k(known, min(n_listed, known.shape[1]))[0], describe)


def columns_in(vocabulary: LabelVocabulary, source: Source) -> Array | None:
    """Return where a fixed source's columns are in a vocabulary, unless they are the same."""
    own = vocabulary_of(source.model) if source.is_fixed else None
    if own is None or not (own.has_ids and vocabulary.has_ids):
        return None
    columns = vocabulary.align(own)
    return None if np.array_equal(columns, np.arange(len(vocabulary))) else columns


def _floors(scores: Csr, scale: dict[str, Any]) -> Array:
    """Return a logit for the labels that a row does not list: below all that it does."""
    filled, floors = np.diff(scores.indptr) > 0, np.full(scores.shape[0], -8.0)
    if filled.any():
        lowest = np.minimum.reduceat(scores.data, scores.indptr[:-1][filled])
        floors[filled] = np.minimum(as_logits(lowest, scale), -4)
    return floors


def _own_evidence(estimator: Any, X: Any, n_proposals: int | None) -> Evidence:
    evidence = estimator._evidence(estimator._inputs(X), n_proposals)

    def describe(pairs: Csr) -> dict[str, Array]:
        signals = evidence.describe(pairs)
        chance = estimator._probabilities(signals, pairs).astype(VALUE).clip(1e-5, 1 - 1e-3)
        return {"logit": np.log(chance / (1 - chance)), **signals}

    return evidence._replace(describe=describe)
