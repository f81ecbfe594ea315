"""Look through pipelines, fitted searches and frozen estimators, and read the model's scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.select import keep_top, without_zeros
from skxmlc._core.sklearn_private import safe_indexing
from skxmlc._core.sparse import as_csr, blocks, row_blocks, stack_rows
from skxmlc.labels import (
    DEFAULT_K,
    LabelVocabulary,
    count_rows,
    is_frame,
    is_numbering,
    plain_vocabulary,
    take_rows,
)

_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")
N_CANDIDATES = 100
_DENSE_ENTRIES = 1 << 23
_FIRST_BLOCK = 256
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Wrapped:
    """Unwrap `Pipeline`, `FrozenEstimator` and fitted searches."""

    model: Any

    @cached_property
    def _layers(self) -> list[Any]:
        """The model, and each estimator that the one before it wraps."""
        layers = [self.model]
        while True:
            if isinstance(last := layers[-1], FrozenEstimator | Pipeline):
                layers.append(last.estimator if isinstance(last, FrozenEstimator) else last[-1])
            elif hasattr(last, "best_estimator_"):
                layers.append(last.best_estimator_)
            else:
                return layers

    @cached_property
    def estimator(self) -> Any:
        """The innermost estimator, which gives the scores."""
        return self._layers[-1]

    @property
    def last_step(self) -> Any:
        """The end of any nested pipelines, which is what learns."""
        return next(layer for layer in self._layers if not isinstance(layer, Pipeline))

    @cached_property
    def transformers(self) -> list[Any]:
        """The steps of all pipelines that come before the innermost estimator."""
        steps = (s for one in self._layers if isinstance(one, Pipeline) for _, s in one.steps[:-1])
        return [step for step in steps if step not in (None, "passthrough")]

    def inputs(self, X: Any) -> Any:
        """Return what the innermost estimator receives for X."""
        for step in self.transformers:
            X = step.transform(X)
        return X

    def prepared(self, X: Any) -> Any:
        """Return X in a form whose rows can be counted and taken, and which the model accepts."""
        is_ours = hasattr(self.estimator, "_prepared") and not self.transformers
        return self.estimator._prepared(X) if is_ours else X

    def feature_names(self, X: Any, names: Any) -> Any:
        """Return the names of `inputs(X)`, given those of X; None if a step cannot name them."""
        if names is None and is_frame(X) and all(isinstance(name, str) for name in X.columns):
            names = list(X.columns)
        for step in self.transformers:
            try:
                names = step.get_feature_names_out(names)
            except (AttributeError, ValueError):
                names = None
        return names

    @property
    def is_fixed(self) -> bool:
        """Whether `fit` leaves it as it is."""
        return isinstance(self.model, FrozenEstimator)

    @property
    def is_frozen(self) -> bool:
        """Whether its scoring part never learns, though a pipeline before that part may."""
        return self.is_fixed or isinstance(self.last_step, FrozenEstimator)

    def offers(self, method: str) -> bool:
        """Tell whether it has an optional method. What is frozen has none that would change it."""
        if method not in ("partial_fit", "add_labels"):
            return bool(getattr(self.estimator, method, False))
        if self.is_frozen or not hasattr(self.last_step, method):
            return False
        is_stack = method == "add_labels" and hasattr(self.last_step, "_places")
        return not is_stack or any(source.offers(method) for source in self.last_step._sources())

    @cached_property
    def method(self) -> str:
        """The best way to ask for scores. Only "decision_function" gives no probabilities."""
        if self.offers("predict_candidates"):
            return "predict_candidates"
        for method in ("predict_proba", "decision_function"):
            if hasattr(self.model, method):
                return method
        raise ValueError(
            f"{type(self.model).__name__} has no predict_proba or decision_function to rank by."
        )

    @property
    def gives_margins(self) -> bool:
        return self.method == "decision_function"

    @property
    def output_name(self) -> str:
        """What to call the scores in a message."""
        return f"The output of {type(self.model).__name__}.{self.method}"

    @property
    def k(self) -> int | None:
        """The budget of its own decision, fitted or not; 5 if it makes none."""
        if hasattr(self.estimator, "_own_k"):
            return self.estimator._own_k()
        decides = self.offers("predict_ranking")
        return getattr(self.estimator, "k", DEFAULT_K) if decides else DEFAULT_K

    def vocabulary(self, X: Any = None) -> LabelVocabulary | None:
        """Return the label of each of its columns, if it tells them."""
        if hasattr(self.estimator, "label_vocabulary_"):
            return self.estimator.label_vocabulary_
        classes = getattr(self.estimator, "classes_", None)
        if not isinstance(classes, np.ndarray) or classes.ndim != 1:
            return None
        return plain_vocabulary(classes, has_ids=not is_numbering(classes))

    def ids(self, X: Any) -> LabelVocabulary | None:
        """Return its vocabulary, unless that only counts its columns."""
        own = self.vocabulary(X)
        return own if own and own.has_ids else None

    def training_counts(self) -> tuple[Array, float] | None:
        """Return each label's number of training rows and the number of rows, if they are kept."""
        kept = [getattr(self.estimator, n, None) for n in ("label_counts_", "n_samples_fit_")]
        return None if kept[0] is None or kept[1] is None else (kept[0], kept[1])

    def input_attributes(self, X: Any) -> dict[str, Any]:
        """Return what scikit-learn expects a wrapper to say of its input."""
        return {n: getattr(self.model, n) for n in _INPUT_ATTRIBUTES if hasattr(self.model, n)}

    def seeded(self, seed: int) -> Self:
        """Return an unfitted copy in which `seed` fills every `random_state` that was unset."""
        if self.is_fixed:
            return self
        model = clone(self.model)
        unset = [
            name
            for name, value in model.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        return replace(self, model=model.set_params(**dict.fromkeys(unset, seed)))

    def inputs_of_fold(self, X: Any, train: Array) -> Any:
        """Return X. If it is a kernel or distances, keep only the columns of the `train` rows."""
        has_tags = not self.is_fixed and hasattr(self.model, "__sklearn_tags__")
        if not has_tags or not get_tags(self.model).input_tags.pairwise:
            return X
        X = X if hasattr(X, "shape") else np.asarray(X)
        if len(X.shape) != 2 or X.shape[0] != X.shape[1]:
            raise ValueError(
                f"{type(self.model).__name__} takes a precomputed kernel or distances, so X must "
                f"be square, but it has shape {X.shape}."
            )
        return safe_indexing(X, train, axis=1)


def as_matrix(output: Any, estimator: Any, margins: bool) -> Any:
    """Return what a scoring method gave as CSR or an array, with a column for each label."""
    if sp.issparse(output):
        return as_csr(output, "The model's scores", None, keep_zeros=margins)
    if isinstance(output, list):  # One array per label, with a column for each value that it took.
        pairs = zip(output, estimator.classes_, strict=True)
        return np.column_stack([scores[:, -1] * (taken[-1] != 0) for scores, taken in pairs])
    output = np.asarray(output)
    return np.column_stack([-output, output]) if output.ndim == 1 else output


def in_blocks(score: Callable[[Any], Any], X: Any) -> Iterator[Any]:
    """Yield the scores of a few rows, and then of the rest in blocks that fit in memory."""
    n_rows, X = count_rows(X), X.tocsr() if sp.issparse(X) else X
    first = score(X if n_rows <= _FIRST_BLOCK else take_rows(X, slice(0, _FIRST_BLOCK)))
    yield first
    size = n_rows if sp.issparse(first) else _DENSE_ENTRIES // first.shape[1]
    for rows in blocks(n_rows - _FIRST_BLOCK, size):
        yield score(take_rows(X, slice(rows.start + _FIRST_BLOCK, rows.stop + _FIRST_BLOCK)))


def _signed_csr(scores: Any, name: str) -> Csr:
    """Return float32 CSR of finite scores, without zeros.

    Beside negative scores, 0 is a high score and not the lack of one, so it becomes a tiny number.
    """
    if not sp.issparse(scores):
        signed = (scores < 0).any(axis=1, keepdims=True)
        scores = np.where(signed & (scores == 0), _TINY, scores) if signed.any() else scores
    scores = as_csr(scores, name, VALUE, keep_zeros=True)
    least, most = scores.data.min(initial=1), scores.data.max(initial=1)
    if not -np.inf < least <= most < np.inf:
        raise ValueError(f"{name} contains NaN or infinity.")
    if least < 0:
        scores.data = np.where(scores.data == 0, _TINY, scores.data)
    return without_zeros(scores)


def best_scores(scores: Any, n_candidates: int | None, name: str) -> Csr:
    """Return float32 CSR of each row's best non-zero scores: all of a sparse matrix, by default."""
    if sp.issparse(scores):
        return keep_top(_signed_csr(scores, name), n_candidates or scores.shape[1])
    parts = (_signed_csr(scores[rows], name) for rows in row_blocks(scores))
    return stack_rows([keep_top(part, n_candidates or N_CANDIDATES) for part in parts])
