"""Look through pipelines, searches and frozen estimators, to read scores or to teach a copy."""

import os
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.messages import InnerWarning, warn
from skxmlc._core.saving import is_ours, shallow_copy
from skxmlc._core.select import keep_top, without_zeros
from skxmlc._core.sklearn_private import safe_indexing
from skxmlc._core.sparse import as_csr, blocks, row_blocks, stack_rows
from skxmlc.labels import (
    CLASSES,
    DEFAULT_K,
    DENSE,
    LabelVocabulary,
    Target,
    carry_vocabulary,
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
_DENSE_COPIES = 4  # Estimators make several float64 copies of a dense y.
# scikit-learn says "sparse". NumPy takes a sparse matrix for one object without dimensions.
_ABOUT_SPARSE = re.compile(r"sparse|dense|csr_|dimensions|0-d|with a sequence|shape \(\)", re.I)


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


def _memory_bytes() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 8 << 30


def _may_be_about_sparse_labels(error: Exception) -> bool:
    """A ValueError is an estimator's verdict on its input, so it counts only if it says so."""
    return not isinstance(error, ValueError) or _ABOUT_SPARSE.search(str(error)) is not None


def teach(
    estimator: Any, target: Target, learn: Callable[[Any], Any], probe: Callable[[Any], Any]
) -> Any:
    """Return `learn(y)`, with a sparse y, or a dense one only if the estimator refuses that.

    Some estimators take a sparse y and fail only when they are asked for scores, as `probe` does.
    """
    if hasattr(estimator, "predict_candidates") and target.form != CLASSES:
        return learn(target.as_label_sets() if target.vocabulary.has_ids else target.indicator)
    if target.form == CLASSES:
        return learn(target.as_given())
    indicator, fitted = target.indicator.astype(np.int32), None
    takes_ids = any(hasattr(part, "predict_candidates") for part in estimator.get_params().values())

    def learn_from(y: Any) -> Any:
        return learn(carry_vocabulary(y, target.vocabulary) if takes_ids else y)

    if target.form != DENSE:
        try:
            probe(fitted := learn_from(indicator))
            return fitted
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            if fitted is None and not _may_be_about_sparse_labels(error):
                raise
            _check_room_for_dense(estimator, indicator.shape, error)
    return learn_from(indicator.toarray())


def learn_more(source: Any, inputs: Any, target: Target, weights: Array | None) -> Any:
    """Return a copy of a source's model, whose last step has had `partial_fit`."""
    last, params = source.last_step, {} if weights is None else {"sample_weight": weights}
    if params and "sample_weight" not in signature(last.partial_fit).parameters:
        warn(f"{source.title} takes no sample_weight, so it learns unweighted rows.", InnerWarning)
        params = {}

    def learn(y: Any) -> Any:
        return changed_copy(source.model, last, "partial_fit", inputs, y, **params)

    try:
        return teach(last, target, learn, lambda model: None)
    except (TypeError, ValueError, LookupError) as error:
        if is_ours(type(last)):
            raise
        raise ValueError(f"{source.title} could not learn these rows: {error}") from error


def _check_room_for_dense(estimator: Any, shape: tuple[int, int], error: Exception) -> None:
    size = 8 * shape[0] * shape[1]
    if _DENSE_COPIES * size > _memory_bytes():
        raise ValueError(
            f"{type(estimator).__name__} failed on a sparse y ({error}), and a dense one of shape "
            f"{shape} would take {size / 1e9:.1f} GB. Use an estimator that takes sparse labels, "
            "such as PLTClassifier, or fewer labels."
        ) from error


def changed_copy(model: Any, layer: Any, method: str, *args: Any, **params: Any) -> Any:
    """Return a copy of a model in which one layer has had this call, so that the model stays whole.

    Our own estimators replace their arrays and never write into them, so these are not copied.
    """
    copy = shallow_copy(layer) if is_ours(type(layer)) else deepcopy(layer)
    getattr(copy, method)(*args, **params)
    return with_estimator(model, copy, layer)


def with_estimator(model: Any, estimator: Any, layer: Any = None) -> Any:
    """Return a copy of a model's wrappers, around this estimator in place of one layer.

    That is the innermost layer by default.
    """
    if model is (Wrapped(model).estimator if layer is None else layer):
        return estimator
    copy = shallow_copy(model)
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        copy.steps = [*model.steps[:-1], (name, with_estimator(last, estimator, layer))]
    else:
        inner = "estimator" if isinstance(model, FrozenEstimator) else "best_estimator_"
        setattr(copy, inner, with_estimator(getattr(model, inner), estimator, layer))
    return copy
