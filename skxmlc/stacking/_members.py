"""Ask one fitted source of a stack for its proposals and its signals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.select import keep_top, top_k
from skxmlc._core.sparse import look_up, row_ids, rows_of
from skxmlc.adapter import Evidence, Source, final_estimator, final_inputs, vocabulary_of
from skxmlc.labels import LabelVocabulary, move_columns
from skxmlc.stacking._scores import are_probabilities, as_logits, describe_rows

N_PROPOSALS = 50  # Of a source that gives only scores.
_N_KNOWN = 1000  # A source that cannot score single pairs is asked for this many labels per row.
_PROBABILITIES = {"probabilities": True}
_ROW_SIGNALS = ("row_total", "row_highest", "row_rare", "row_count")


class Member(NamedTuple):
    source: Source
    vocabulary: LabelVocabulary  # The stack's.
    scale: dict[str, Any]  # How its scores become logits.
    asks_pairs: bool  # Else a label outside its proposals counts as the weakest of them.

    def _columns(self) -> Array | None:
        """Return where a fixed source's columns are in the stack, unless they are the same."""
        own = vocabulary_of(self.source.model) if self.source.is_fixed else None
        if own is None or not (own.has_ids and self.vocabulary.has_ids):
            return None
        columns = self.vocabulary.align(own)
        return None if np.array_equal(columns, np.arange(len(self.vocabulary))) else columns

    def scores(self, X: Any, n_candidates: int) -> Csr:
        if (columns := self._columns()) is None:
            return self.source.candidates(X, self.vocabulary, n_candidates)
        scores = self.source.candidates(X, None, n_candidates)
        return move_columns(scores, columns, len(self.vocabulary))

    def scaled_on(self, X: Any) -> "Member":
        """Find out from some rows what kind of scores the source gives."""
        if hasattr(final_estimator(self.source.model), "predict_candidates"):
            return self._replace(scale=dict(_PROBABILITIES))
        values = self.scores(X, N_PROPOSALS).data.astype(np.float64)
        if not self.source.gives_margins and are_probabilities(values):
            return self._replace(scale=dict(_PROBABILITIES))
        centre, spread = float(values.mean()), float(values.std()) or 1.0
        return self._replace(scale={"probabilities": False, "centre": centre, "spread": spread})

    def evidence(
        self, X: Any, n_proposals: int | None, counts_at: Callable[[Csr], Array]
    ) -> Evidence:
        """The first signal is always "logit", the source's own verdict."""
        model, same_columns = self.source.model, self._columns() is None
        last = final_estimator(model)
        same_columns &= len(getattr(last, "classes_", ())) == len(self.vocabulary)
        if same_columns and getattr(last, "_shares_signals", False):
            return _own_evidence(last, final_inputs(model, X), n_proposals)
        scores_pairs = self.asks_pairs and same_columns and hasattr(last, "predict_pairs")
        n_listed = max(n_proposals or 0, N_PROPOSALS)
        known = self.scores(X, max(n_listed, _N_KNOWN * (self.asks_pairs and not scores_pairs)))
        top = keep_top(known, N_PROPOSALS)

        def describe(pairs: Csr) -> dict[str, Array]:
            rows = row_ids(pairs)
            if scores_pairs:
                values = np.asarray(last.predict_pairs(final_inputs(model, X), rows, pairs.indices))
                logits = as_logits(values, self.scale).clip(-20)
            else:
                values = look_up(
                    rows_of(known if self.asks_pairs else top), pairs.indptr, pairs.indices
                )
                logits = self._floors(known if self.asks_pairs else top)[rows]
                logits[values != 0] = as_logits(values[values != 0], self.scale)
            summaries = describe_rows(top, counts_at(top), self.scale).astype(VALUE)
            logits = logits.astype(VALUE)
            return {
                "logit": logits,
                "root": 1 / np.sqrt(1 + np.exp(-logits)),
                "listed": (values != 0).astype(VALUE),
                **{name: row[rows] for name, row in zip(_ROW_SIGNALS, summaries, strict=True)},
            }

        return Evidence(top_k(known, min(n_listed, known.shape[1]))[0], describe)

    def _floors(self, scores: Csr) -> Array:
        """Return a logit for the labels that a row does not list: below all that it does."""
        filled, floors = np.diff(scores.indptr) > 0, np.full(scores.shape[0], -8.0)
        if filled.any():
            lowest = np.minimum.reduceat(scores.data, scores.indptr[:-1][filled])
            floors[filled] = np.minimum(as_logits(lowest, self.scale), -4)
        return floors


def _own_evidence(estimator: Any, X: Any, n_proposals: int | None) -> Evidence:
    evidence = estimator._evidence(estimator._inputs(X), n_proposals)

    def describe(pairs: Csr) -> dict[str, Array]:
        signals = evidence.describe(pairs)
        chance = estimator._probabilities(signals, pairs).astype(VALUE).clip(1e-5, 1 - 1e-3)
        return {"logit": np.log(chance / (1 - chance)), **signals}

    return evidence._replace(describe=describe)
