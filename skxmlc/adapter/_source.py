"""One view of whatever gives scores: an estimator, a frozen one, or a ready matrix."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import has_fit_parameter, validate_data

from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.sklearn_private import safe_indexing
from skxmlc._core.sparse import check_intact, stack_rows
from skxmlc.adapter._fitting import fit_clone
from skxmlc.adapter._reaching import final_estimator, final_inputs, last_step, vocabulary_of
from skxmlc.adapter._scores import N_CANDIDATES, best_scores, score_blocks, scoring_method
from skxmlc.labels import (
    NAMES,
    LabelVocabulary,
    Target,
    column_numbers,
    frame_values,
    frame_vocabulary,
    labelled_matrix,
    move_columns,
    preview_names,
)

PRECOMPUTED = "precomputed"
_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


class Source:
    """An estimator that is fitted anew on the rows that it is given."""

    is_fixed = False  # Whether `fit` leaves it as it is.

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def output_name(self) -> str:
        """What to call the scores in a message."""
        return f"The output of {type(self.model).__name__}.{scoring_method(self.model)}"

    @property
    def gives_margins(self) -> bool:
        """Whether its scores are known not to be probabilities."""
        return scoring_method(self.model) == "decision_function"

    @property
    def usual_candidates(self) -> int:
        last = final_estimator(self.model)
        return last._usual_candidates() if hasattr(last, "_usual_candidates") else N_CANDIDATES

    def seeded(self, seed: int) -> "Source":
        """Return an unfitted copy in which `seed` fills every `random_state` that was unset."""
        model = clone(self.model)
        unset = [
            name
            for name, value in model.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        return Source(model.set_params(**dict.fromkeys(unset, seed)))

    def weight_params(self, weights: Array, owner: str) -> dict[str, Any]:
        """Return the arguments that take row weights to the last step's `fit`."""
        prefix, last = last_step(self.model)
        if has_fit_parameter(last, "sample_weight"):
            return {f"{prefix}sample_weight": weights}
        warn(
            f"{type(last).__name__}.fit takes no sample_weight, so the weights reach only {owner} "
            "itself."
        )
        return {}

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

    def fit(self, X: Any, target: Target, params: dict[str, Any]) -> "Source":
        return Source(fit_clone(self.model, X, target, params))

    def align(self, X: Any, target: Target) -> Target:
        """Put the labels in this fitted source's columns. It may hold a fixed source itself."""
        own = getattr(final_estimator(self.model), "label_vocabulary_", None)
        return target if own is None else target.on_labels(own)

    def training_counts(self) -> tuple[Array, float] | None:
        """Return each label's number of training rows and the number of rows, if they are kept."""
        last = final_estimator(self.model)
        kept = hasattr(last, "label_counts_") and hasattr(last, "n_samples_fit_")
        return (last.label_counts_, last.n_samples_fit_) if kept else None

    def input_attributes(self, X: Any) -> dict[str, Any]:
        """Return what scikit-learn expects a wrapper to say of its input."""
        return {n: getattr(self.model, n) for n in _INPUT_ATTRIBUTES if hasattr(self.model, n)}

    def check_input(self, X: Any, owner: Any, probabilities: bool) -> None:
        """Refuse rows unlike those that `owner` was fitted on. An estimator does that itself."""

    def share_seen(self, X: Any) -> float:
        """Estimate the share of these rows that it was trained on; 0 if it cannot tell."""
        last = final_estimator(self.model)
        return (
            last._share_seen(final_inputs(self.model, X)) if hasattr(last, "_share_seen") else 0.0
        )

    def was_trained_on(self, X: Any) -> bool:
        """Tell whether it ends in a frozen estimator that recognises most of these rows."""
        return isinstance(last_step(self.model)[1], FrozenEstimator) and self.share_seen(X) > 0.5

    def candidates(
        self, X: Any, vocabulary: LabelVocabulary | None, n_candidates: int | None = None
    ) -> Csr:
        """Return each row's best scores, in the columns of `vocabulary` or else in its own."""
        blocks = score_blocks(self.model, X, n_candidates)
        scores = stack_rows([best_scores(b, n_candidates, self.output_name) for b in blocks])
        if vocabulary is None or scores.shape[1] == len(vocabulary):
            return scores
        if len(vocabulary) == 1 and scores.shape[1] == 2:  # It took one label for two classes.
            return scores[:, [1]]
        own = vocabulary_of(self.model)  # With one class per row, a fold may lack some classes.
        columns = np.array([-1]) if own is None else vocabulary.columns_of(own.ids)
        if len(columns) != scores.shape[1] or (columns < 0).any():
            raise ValueError(
                f"{type(self.model).__name__} scores {scores.shape[1]} labels, but y has "
                f"{len(vocabulary)}."
            )
        return move_columns(scores, columns, len(vocabulary))


class _Frozen(Source):
    """An estimator that is already fitted, and is never fitted again."""

    is_fixed = True

    def seeded(self, seed: int) -> Source:
        return self

    def weight_params(self, weights: Array, owner: str) -> dict[str, Any]:
        return {}

    def fit(self, X: Any, target: Target, params: dict[str, Any]) -> Source:
        return self

    def align(self, X: Any, target: Target) -> Target:
        own = vocabulary_of(self.model)
        return target if own is None else target.on_labels(own)


class _Precomputed(_Frozen):
    """No estimator: X is the matrix of scores."""

    output_name = "X"
    gives_margins = False

    def align(self, X: Any, target: Target) -> Target:
        own, n_columns = frame_vocabulary(X), _read_scores(X).shape[1]
        if own is None and target.form != NAMES and n_columns != len(target.vocabulary):
            raise ValueError(
                f"y has {len(target.vocabulary)} labels, but the probabilities have {n_columns} "
                "columns. Name every column, in order, with LabelSets(y, classes=...)."
            )
        return target.on_columns_of(own or column_numbers(n_columns))

    def input_attributes(self, X: Any) -> dict[str, Any]:
        own, found = frame_vocabulary(X), {"n_features_in_": _read_scores(X).shape[1]}
        named = own is not None and all(isinstance(label, str) for label in own)
        return found | {"feature_names_in_": own.ids} if own and named else found

    def check_input(self, X: Any, owner: Any, probabilities: bool) -> None:
        scores, own, labels = _read_scores(X), frame_vocabulary(X), owner.label_vocabulary_
        if own is None or not labels.has_ids or (labels.columns_of(own.ids) < 0).any():
            validate_data(owner, X, reset=False, skip_check_array=True)
        if probabilities:
            check_probabilities(scores.data if sp.issparse(scores) else scores, "X")

    def candidates(
        self, X: Any, vocabulary: LabelVocabulary | None, n_candidates: int | None = None
    ) -> Csr:
        if (own := frame_vocabulary(X)) is not None and vocabulary is not None:
            X = labelled_matrix(X, vocabulary, "X")[0]
            known = vocabulary.columns_of(own.ids) >= 0
            if vocabulary.has_ids and known.any() and not known.all():
                raise ValueError(
                    f"X has columns that the model does not: {preview_names(own.ids[~known])}."
                )
        scores = _read_scores(X)
        if vocabulary is not None and scores.shape[1] != len(vocabulary):
            raise ValueError(
                f"X has {scores.shape[1]} features, but the model is expecting {len(vocabulary)} "
                "features as input: one score for each label."
            )
        return best_scores(scores, n_candidates, "X")


def _read_scores(X: Any) -> Any:
    X = frame_values(X)
    if sp.issparse(X):
        check_intact(X, "X")
    return check_array(X, accept_sparse=["csr", "csc", "coo"], dtype="numeric", input_name="X")


def as_source(model: Any) -> Source:
    if isinstance(model, str):
        return _Precomputed(model)
    return _Frozen(model) if isinstance(model, FrozenEstimator) else Source(model)
