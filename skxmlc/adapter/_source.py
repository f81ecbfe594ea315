"""The adapter: one view of any estimator that gives scores, whatever it is wrapped in."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from skxmlc._core.checks import check_fitted
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import InnerWarning, fitting_a_part, quietly, warn
from skxmlc._core.saving import is_ours
from skxmlc._core.select import keep_top
from skxmlc._core.sparse import as_csr, blocks, row_lengths, stack_rows
from skxmlc.adapter._wrapped import (
    Wrapped,
    as_matrix,
    best_scores,
    changed_copy,
    in_blocks,
    learn_more,
    teach,
)
from skxmlc.labels import (
    CLASSES,
    EXCLUSIVE,
    MARGINS,
    NAMES,
    PROBABILITIES,
    LabelVocabulary,
    Succession,
    Target,
    count_rows,
    deepen,
    move_columns,
    rows_in_use,
    shares_labels,
    succession_of,
    take_rows,
)

_ENTRIES_PER_BLOCK = 1 << 21


@dataclass(frozen=True, eq=False)
class Source(Wrapped):
    """An estimator, with its place in the stack or rule that holds it.

    It looks through pipelines, fitted searches and frozen estimators, finds the optional methods
    of the contract, and answers in its owner's columns.
    """

    name: str = "estimator"
    view: str = "X"  # Which of the owner's views of the rows it takes.
    labels: LabelVocabulary | None = None  # The owner's. None leaves the source in its own columns.
    own: LabelVocabulary | None = None  # The label of each of its columns, if those may differ.
    asking: str | None = None  # How a stack asks it; see `bind`.
    scale: dict[str, Any] | None = None  # How its scores become logits; see `as_logits`.
    signals: tuple[str, ...] = ()  # What a stack learns from, with "logit" first.
    params: dict[str, Any] = field(default_factory=dict)  # For its `fit`.
    stacked: bool = False  # Whether its owner is a stack.
    exclusive: bool = False  # Whether a row has exactly one label.
    fits_on_any_thread: ClassVar[bool] = False  # joblib's backend holds only for the caller's.

    @cached_property
    def bare(self) -> Self:
        """The same source without its wrappers, which takes `inputs(X)`."""
        return replace(self, model=self.estimator)

    @property
    def title(self) -> str:
        return f"The source {self.name!r} ({type(self.last_step).__name__})"

    # Learning.

    @property
    def learns_in_parts(self) -> bool:
        """Whether `partial_fit` on further rows is as good as a new fit on all."""
        return self.model is self.estimator and not self.params and self.offers("only_counts")

    def fit(self, X: Any, target: Target, weights: Array | None = None) -> Self:
        """Return a fitted clone, which gets weights only in `params`. A fixed source is kept."""
        if self.is_fixed:
            return self

        @fitting_a_part()
        def learn(y: Any) -> Any:
            if (fitted := clone(self.model).fit(X, y, **self.params)) is None:
                raise ValueError(f"{type(self.model).__name__}.fit must return the estimator.")
            return fitted

        def probe(model: Any) -> None:
            if not (fitted := Source(model)).offers("predict_candidates"):
                next(fitted.score_blocks(take_rows(X, slice(0, 2))))

        model = teach(self.model, self._form_of(target), learn, probe)
        return self._taught(model, target.vocabulary)

    def given(self, weights: Array | None, groups: Any, params: dict[str, Any]) -> Self:
        """Return the source with these arguments for its `fit`, if it takes the first two."""
        last, params = self.last_step, dict(params)
        prefix = "".join(
            f"{outer.steps[-1][0]}__" for outer in self._layers[: self._layers.index(last)]
        )
        if weights is not None and not self.is_fixed:
            if has_fit_parameter(last, "sample_weight"):
                params[f"{prefix}sample_weight"] = np.array(weights)
            else:
                name = type(last).__name__
                warn(f"{name}.fit takes no sample_weight, so the weights reach only what wraps it.")
        if groups is not None and not self.is_fixed and has_fit_parameter(last, "groups"):
            params[f"{prefix}groups"] = groups
        return replace(self, params=params)

    def _form_of(self, target: Target) -> Target:
        """In a stack, turn one class per row into sets, so that no fold loses a column."""
        takes_sets = self.stacked and self.offers("predict_candidates")
        return target._replace(form=NAMES) if takes_sets and target.form == CLASSES else target

    def _taught(self, model: Any, labels: LabelVocabulary) -> Self:
        """Return the source with a model that was given these labels, and may keep others."""
        own = Source(model).ids(None)
        differs = own and not np.array_equal(own.ids, labels.ids) and shares_labels(own, labels)
        return replace(self, model=model, labels=labels, own=own if differs else None, params={})

    def partial_fit(self, X: Any, target: Target, weights: Array | None) -> Self:
        """Return a copy that has learnt more rows. The steps before its last stay as they are."""
        if self.is_frozen:
            return self.under(target.vocabulary)
        grown, inputs = self.under(target.vocabulary), self.inputs(X)
        if not type(self.last_step).__module__.startswith("sklearn.") or grown.own is None:
            model = learn_more(self, inputs, self._form_of(target), weights)
            return self._taught(model, target.vocabulary)
        # scikit-learn's estimators keep their first labels, and some drop others unasked.
        own = grown.own_columns(np.arange(len(target.vocabulary)))
        labels = move_columns(target.indicator, own, len(grown.own))
        if labels.nnz < target.indicator.nnz:
            warn(
                f"{self.title} cannot take new labels, so it learns only its old ones.",
                InnerWarning,
            )
        rows = np.flatnonzero(np.diff(labels.indptr) | (target.form != CLASSES))
        if not len(rows):
            return grown
        known = target._replace(indicator=labels, vocabulary=grown.own).take(rows)
        weights = None if weights is None else weights[rows]
        return replace(grown, model=learn_more(self, take_rows(inputs, rows), known, weights))

    def add_labels(self, vocabulary: LabelVocabulary) -> Self:
        """Return a copy with these labels, if it can take them, and else with its old ones."""
        if not self.offers("add_labels"):
            return self.under(vocabulary)
        model = changed_copy(self.model, self.last_step, "add_labels", vocabulary)
        return self._taught(model, vocabulary)

    def set_vocabulary(self, labels: LabelVocabulary, *, even_if_frozen: bool = False) -> Self:
        """Return a copy under a new edition. If it cannot take one, its answers are translated."""
        if self.offers("set_vocabulary") and (even_if_frozen or not self.is_frozen):
            model = changed_copy(self.model, self.estimator, "set_vocabulary", labels)
            return replace(self, model=model, labels=labels, own=None)
        return self.add_labels(labels)

    def copy_with_labels(self, new: LabelVocabulary) -> Self:
        """Return a frozen source as a copy that also has these labels, if it can take them."""
        if not (self.is_frozen and self.own and self.bare.offers("add_labels")):
            return self
        model = changed_copy(self.model, self.estimator, "add_labels", new)
        return replace(self, model=model, own=Source(model).vocabulary())

    # Whose columns are whose.

    @cached_property
    def succession(self) -> Succession | None:
        """The map from retired labels to successors, or None if the source applies it."""
        if (succession := succession_of(self.labels)) is None or self.labels is None:
            return None
        own = self.vocabulary() if self.offers("set_vocabulary") else None
        if own is not None and self.columns is None and (known := succession_of(own)):
            return None if np.array_equal(known.heirs, succession.heirs) else succession
        return succession

    @property
    def _kind(self) -> str:
        is_scaled = self.scale is not None and not self.scale["probabilities"]
        if is_scaled or self.gives_margins:
            return MARGINS
        return EXCLUSIVE if self.exclusive else PROBABILITIES

    def align(self, X: Any, target: Target) -> Target:
        """Put the labels in this fitted source's columns, if it may have others than y had."""
        known = self.is_fixed or hasattr(self.estimator, "label_vocabulary_")
        own = self.vocabulary() if known else None
        return target if own is None else target.on_labels(own)

    def under(self, labels: LabelVocabulary) -> Self:
        """Return the same source for an owner whose labels have grown to these."""
        has_grown = len(labels) > len(self.labels or ())
        return replace(self, labels=labels, own=self.own or (self.labels if has_grown else None))

    @cached_property
    def columns(self) -> Array | None:
        """The owner's column for each of its own, unless they are the same."""
        if self.own is None or self.labels is None:
            return None
        columns = np.arange(len(self.own))  # Unless they share ids, `align` went by position.
        if shares_labels(self.own, self.labels):
            columns = self.labels.columns_of(self.own.ids)
        return None if np.array_equal(columns, np.arange(len(self.labels))) else columns

    @cached_property
    def _places(self) -> Array:
        places = np.full(len(self.labels or ()), -1)
        shared = np.flatnonzero(self.columns >= 0)  # type: ignore[operator]
        places[self.columns[shared]] = shared  # type: ignore[index]
        return places

    def own_columns(self, columns: Array) -> Array:
        """Return its own column for each of the owner's, or -1 for a label that it lacks."""
        return columns if self.columns is None else self._places[columns]

    # Answering.

    def score_blocks(self, X: Any, n_candidates: int | None = None) -> Iterator[Any]:
        """Yield its scores as they come, sparse or dense, the dense ones in bounded blocks."""
        method, last = self.method, self.estimator
        if method == "predict_candidates":
            found = last.predict_candidates(self.inputs(X), n_candidates)
            return iter([as_matrix(found, last, margins=False)])
        score = getattr(self.model, method)
        return in_blocks(lambda rows: as_matrix(score(rows), last, self.gives_margins), X)

    def candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Return each row's best scores, with successors in place of the retired labels.

        A row that falls short through this is asked about again. Without a number, it is short once
        it has lost half of its candidates.
        """
        found, succession, n = self._listed(X, n_candidates), self.succession, n_candidates
        if succession is None or not succession.retired[found.indices].any():
            return found
        lengths = row_lengths(found)  # A row that is shorter than `n` has listed all that it has.
        wanted = np.where(lengths >= n, n, 0) if n else (lengths + 1) // 2
        in_use = partial(succession.scores, kind=self._kind)
        n_retired = np.full(len(lengths), succession.retired.sum())
        found = deepen(
            self._listed, X, found, wanted, n_retired, lambda part, _: row_lengths(in_use(part))
        )
        return keep_top(in_use(found), n) if n else in_use(found)

    def _listed(self, X: Any, n_candidates: int | None) -> Csr:
        if is_ours(type(last := self.estimator)):  # Its answer needs no checks.
            check_fitted(last)
            scores = last._candidates(last._prepared(self.inputs(X)), n_candidates)
        else:
            found = self.score_blocks(X, n_candidates)
            scores = stack_rows([best_scores(one, n_candidates, self.output_name) for one in found])
        if self.labels is None:
            return scores
        columns, n_own = self.columns, len(self.own or self.labels)
        if n_own == 1 and scores.shape[1] == 2:  # It took one label for two classes.
            scores = scores[:, [1]]
        if scores.shape[1] != n_own:  # With one class per row, a fold may lack some classes.
            own = self.vocabulary()
            columns = np.array([-1]) if own is None else self.labels.columns_of(own.ids)
            if len(columns) != scores.shape[1] or (columns < 0).any():
                raise ValueError(
                    f"{type(self.model).__name__} scores {scores.shape[1]} labels, but y has "
                    f"{n_own}."
                )
        return scores if columns is None else move_columns(scores, columns, len(self.labels))

    def all_scores(self, X: Any, rows: Array, fetch: Any = None) -> Iterator[tuple[Array, Csr]]:
        """Yield some of these rows at a time, with every score that it has for them."""
        n_labels = len(self.labels or ())
        for block in blocks(len(rows), _ENTRIES_PER_BLOCK // n_labels):
            yield rows[block], (fetch or self.candidates)(take_rows(X, rows[block]), n_labels)

    def pair_scores(self, X: Any, rows: Array, columns: Array) -> Array:
        """Return its score for each pair of a row and a column; 0 for a label that it lacks."""
        if self.succession is None:
            return self._own_scores(X, rows, columns)
        return self.succession.pair_scores(partial(self._own_scores, X), rows, columns, self._kind)

    def _own_scores(self, X: Any, rows: Array, columns: Array) -> Array:
        """Score each pair by that very label, and by none that it has replaced."""
        found, own = np.zeros(len(rows)), self.own_columns(columns)
        if not self.offers("predict_pairs"):
            for block, scores in self.all_scores(X, np.unique(rows), self._listed):
                at = np.flatnonzero(np.isin(rows, block))
                found[at] = scores[np.searchsorted(block, rows[at]), columns[at]]
        elif (known := own >= 0).any():
            found[known] = self.estimator.predict_pairs(self.inputs(X), rows[known], own[known])
        return found

    def explain(self, X: Any, rows: Array, columns: Array, names: Any = None) -> list[dict | None]:
        """Return its score and what else it tells of each pair; None for a label that it lacks.

        `names` are those of the features of X.
        """
        found: list[dict | None] = [None] * len(rows)
        wanted_columns = columns
        if self.succession is not None:  # A successor's reasons are those of the label it replaces.
            columns = self.succession.best_members(partial(self._own_scores, X), rows, columns)
        known = np.flatnonzero(self.own_columns(columns) >= 0)
        if not len(known):
            return found
        rows, columns, last = rows[known], columns[known], self.estimator
        scores = self.pair_scores(X, rows, wanted_columns[known])
        told: list[dict] = [{"score": float(score)} for score in scores]
        asked = self.inputs(X), rows, self.own_columns(columns)
        for method in filter(self.offers, ("matched_words", "nearest_rows")):
            for one, answer in zip(told, getattr(last, method)(*asked), strict=True):
                one[method] = answer
        if self.offers("explain_pairs"):
            own = self.own.described_by(self.labels) if self.own and self.labels else self.labels
            context = {"feature_names": self.feature_names(X, names), "vocabulary": own}
            wanted = context.keys() & signature(last.explain_pairs).parameters
            answers = last.explain_pairs(*asked, **{name: context[name] for name in wanted})
            for one, answer in zip(told, answers, strict=True):
                reasons = [answer] if isinstance(answer, str) else answer
                one |= answer if isinstance(answer, dict) else {"reasons": reasons}
        for at, one in zip(known, told, strict=True):
            found[at] = one
        return found

    def excluded(self, X: Any) -> Csr | None:
        """Return canonical CSR of the labels that each row must never be given, or None."""
        if not self.offers("excluded_labels"):
            return None
        found = self.estimator.excluded_labels(self.inputs(X))
        return None if found is None else self._in_owners_columns(found, count_rows(X))

    def _in_owners_columns(self, excluded: Any, n_rows: int) -> Csr:
        excluded = as_csr(excluded, "The excluded labels", bool)
        own = self.own or self.labels or self.vocabulary()
        if excluded.shape != (shape := (n_rows, len(own) if own else excluded.shape[1])):
            raise ValueError(f"The excluded labels have shape {excluded.shape}, and not {shape}.")
        if self.columns is not None:
            excluded = move_columns(excluded, self.columns, len(self.labels or ()))
        if self.succession is not None and self.labels is not None:
            excluded = excluded + rows_in_use(excluded, self.labels)  # Successors are had too.
        return excluded

    def hide_labels(self, X: Any, y: Any) -> tuple[Any, Any] | None:
        """Return inputs of `bare` and labels on which to score it, if X gives `y` away."""
        return self.estimator.hide_labels(self.inputs(X), y) if self.offers("hide_labels") else None

    def fair_test(self, X: Any, y: Any) -> tuple[Any, Any, Any]:
        """Return the model to score, its rows and their truth, which the rows do not hold."""
        if (hidden := self.hide_labels(X, y)) is None:
            return self.model, X, y
        if self.share_seen(X) > 0.5:
            warn(
                f"{type(self.estimator).__name__} is scored on labels that are hidden from its "
                "training rows, so it knows them and the score is too high. Use other "
                "rows, or hide the labels before fit with skxmlc.datasets.split_interactions."
            )
        return self.estimator, *hidden

    def seen_rows(self, X: Any, only_frozen: bool = False) -> Array:
        """Mark the rows that it is known to have been trained on.

        `only_frozen` asks only about the parts that a new fit would leave as they are.
        """
        own, seen = self.estimator, None
        if hasattr(own, "_seen_rows") and hasattr(own, "label_vocabulary_"):
            with quietly():
                seen = own._seen_rows(self.inputs(X), only_frozen and not self.is_frozen)
        return np.zeros(count_rows(X), bool) if seen is None else seen

    def share_seen(self, X: Any) -> float:
        """Estimate the share of these rows that it was trained on; 0 if it cannot tell."""
        return self.estimator.share_seen(self.inputs(X)) if self.offers("share_seen") else 0.0
