"""The place of our own scorers and trees in a stack, which calls them without the adapter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skxmlc._core.dtypes import VALUE, Array
from skxmlc._core.pairs import Pairs, known_pairs, padded_columns
from skxmlc._core.saving import shallow_copy
from skxmlc._core.sparse import Rows, csr_of
from skxmlc.adapter import N_PROPOSALS, SCORE_SIGNALS, Bound, Source, describe_probabilities
from skxmlc.labels import LabelVocabulary, Target
from skxmlc.stacking._products import largest


@dataclass(frozen=True, eq=False)
class OwnSource(Source):
    """A `Scorer`. Its columns are the stack's first ones, so it may lack only the latest labels."""

    asking: str = "scorer"
    fits_on_any_thread = True

    def _changed(self, change: Callable[[Any], Any], labels: LabelVocabulary | None) -> Self:
        change(model := shallow_copy(self.model))
        return replace(self, model=model, labels=labels)

    def offers(self, method: str) -> bool:
        flag = {"add_labels": "_takes_labels", "only_counts": "only_counts"}.get(method, "")
        return getattr(self.model, flag, method == "partial_fit")

    def seeded(self, seed: int) -> Self:
        if not hasattr(self.model, "random_state"):
            return self
        return self._changed(lambda model: setattr(model, "random_state", seed), self.labels)

    def given(self, weights: Array | None, groups: Any, params: dict[str, Any]) -> Self:
        return self

    def seen_rows(self, X: Any, only_frozen: bool = False) -> Any:
        return False  # Its stack keeps the records.

    def fit(self, X: Any, target: Target, weights: Array | None = None) -> Self:
        return self._changed(lambda model: model._learn(X, target, weights), target.vocabulary)

    def partial_fit(self, X: Any, target: Target, weights: Array | None) -> Self:
        return self._changed(lambda model: model._learn_more(X, target, weights), target.vocabulary)

    def set_vocabulary(self, labels: LabelVocabulary, *, even_if_frozen: bool = False) -> Self:
        return self._changed(lambda model: model._take_edition(labels), labels)

    def add_labels(self, vocabulary: LabelVocabulary) -> Self:
        retires_more = vocabulary.retired != self.model.label_vocabulary_.retired
        if retires_more or self.offers("add_labels"):
            return self.set_vocabulary(vocabulary)
        return self.under(vocabulary)

    def add_features(self, n_features: int) -> Self:
        return self._changed(lambda model: model.add_features(n_features), self.labels)

    def under(self, labels: LabelVocabulary) -> Self:
        return replace(self, labels=labels)

    def bind(self, counts: Array) -> Bound:
        model, n_own = self.model, len(self.model.classes_)

        def describe_known(found: Any, pairs: Pairs, out: Array) -> None:
            known, spread = known_pairs(pairs, np.where(pairs.labels < n_own, pairs.labels, -1))
            model._describe(found, known, own := np.empty((len(out), len(known.labels)), VALUE))
            out[:] = [*map(spread, own, model._signals)]

        describe = model._describe if n_own == len(counts) else describe_known
        return Bound(model._signals, model._propose, describe)

    def explain(self, X: Any, rows: Array, columns: Array, names: Any = None) -> list:
        known, told = np.flatnonzero(columns < len(self.model.classes_)), {}
        if len(known):
            scores, fields = self._evidence(X, rows[known], columns[known], names)
            told = {at: {"score": float(s)} | own for at, s, own in zip(known, scores, fields)}  # noqa: B905
        return [told.get(at) for at in np.arange(len(rows))]

    def _evidence(self, X: Any, rows: Array, columns: Array, names: Any) -> tuple:
        scores = self.model._pair_scores(X, rows, columns)
        return scores, self.model._explain(X, rows, columns, names, self.labels)


@dataclass(frozen=True, eq=False)
class TreeSource(OwnSource):
    """A `PLTClassifier`, whose signals come from its best labels alone.

    Scoring the other sources' proposals would triple the tree's time, and gains nothing.
    """

    asking: str = "tree"
    fits_on_any_thread = False

    def bind(self, counts: Array) -> Bound:
        tree = self.model

        def propose(X: Any, n_proposals: int | None) -> tuple[Array, Any]:
            width = max(int(n_proposals or 0), N_PROPOSALS)
            listed = largest(tree._best(tree._scaled(X), width), width, False)
            top = listed if width == N_PROPOSALS else largest(listed, N_PROPOSALS, False)
            return padded_columns(listed, width), top

        def describe(top: Rows, pairs: Pairs, out: Array) -> None:
            describe_probabilities(top, counts, pairs, out)

        return Bound(SCORE_SIGNALS, propose, describe)

    def _evidence(self, X: Any, rows: Array, columns: Array, names: Any) -> tuple:
        tree = self.model
        X = tree._scaled(csr_of(X, tree.n_features_in_) if type(X) is Rows else X)
        labels = tree.label_vocabulary_.described_by(self.labels)
        return tree._pair_scores(X, rows, columns), tree._explain(X, rows, columns, names, labels)


OWN_KINDS = {kind.asking: kind for kind in (OwnSource, TreeSource)}
