"""Recognise the form of `y`, match it to a model's labels, and give answers back in it."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import is_fitting_a_part, warn
from skxmlc._core.sparse import make_csr
from skxmlc.labels._carriers import carried_vocabulary
from skxmlc.labels._frames import frame_values, frame_vocabulary, is_frame, unwrap_rows
from skxmlc.labels._ids import is_collection, preview_names
from skxmlc.labels._label_sets import LabelSets, is_multi_hot, read_indicator
from skxmlc.labels._matching import (
    Match,
    hint_at_ids,
    match_labels,
    shares_labels,
    warn_of_position,
)
from skxmlc.labels._ranking import Ranking
from skxmlc.labels._succession import rows_in_use
from skxmlc.labels._vocabulary import LabelVocabulary, column_numbers, plain_vocabulary

# These strings are part of the saved format.
SPARSE_ARRAY, SPARSE_MATRIX, NAMES, DENSE, CLASSES = "array", "matrix", "names", "dense", "classes"
_MANY_UNLABELLED = 0.1  # Of the rows.


class Target(NamedTuple):
    """A `y` as one sparse indicator, with its labels and the form in which it was given."""

    indicator: Csr
    vocabulary: LabelVocabulary
    form: str
    dtype: str = "int32"

    def as_label_sets(self) -> LabelSets:
        return LabelSets._wrap(self.indicator, self.vocabulary)

    def take(self, rows: Array) -> "Target":
        return self._replace(indicator=self.indicator[rows])

    def row_lengths(self, weights: Array | None) -> Array:
        """Return the number of labels in each row that has a weight."""
        return np.diff(self.indicator.indptr)[slice(None) if weights is None else weights > 0]

    def warn_of_rows_without_labels(self, weights: Array | None) -> None:
        """Say how many rows of a fit have no label, if they are many. Only the user knows why."""
        lengths = self.row_lengths(weights)
        n_empty = int((lengths == 0).sum())
        if n_empty > max(_MANY_UNLABELLED * len(lengths), 9) and not is_fitting_a_part():
            warn(
                f"{n_empty:,} of the {len(lengths):,} rows have no label. They teach that none "
                "applies, which lowers all probabilities. Keep them if that is so, and leave them "
                "out if they are only not labelled yet."
            )

    def as_given(self) -> Any:
        """Return the labels in their form. One class per row needs exactly one entry in each."""
        if self.form == NAMES:
            return self.as_label_sets()
        if self.form == CLASSES:
            return self.vocabulary.ids[self.indicator.indices]
        indicator = self.indicator.astype(self.dtype)
        if self.form == DENSE:
            return indicator.toarray()
        return sp.csr_matrix(indicator) if self.form == SPARSE_MATRIX else indicator

    def match(self, vocabulary: LabelVocabulary) -> Match:
        """Match these labels to a model's."""
        # Another library's classes 0, 1, 2 cannot be told from column numbers.
        listed = self.form == CLASSES and self.vocabulary.ids.dtype.kind in "biuf"
        return match_labels(self.vocabulary, vocabulary, "y", "ids" if listed else "labels")

    def on_columns_of(self, columns: LabelVocabulary) -> "Target":
        """Put the labels in the columns of a score matrix, whose headings may not be labels."""
        labels = self.vocabulary
        if labels.has_ids and columns.has_ids and not shares_labels(labels, columns):
            warn_of_position(columns.ids, labels, "The table of scores")
            columns = column_numbers(len(columns))
        if self.form == CLASSES and not columns.has_ids and len(columns) == len(labels):
            return self
        return self.on_labels(columns)

    def on_labels(self, vocabulary: LabelVocabulary, *, any_known: bool = True) -> "Target":
        """Put the labels in a model's columns, and warn of those that the model does not have.

        With `any_known`, a target none of whose labels the model has is refused.
        """
        own, match = self.vocabulary, self.match(vocabulary).with_successors()
        unknown = match.unknown()
        if not vocabulary.has_ids and self.form != CLASSES and len(unknown):
            raise ValueError(
                f"y holds {preview_names(unknown)}, but the columns count from 0 to "
                f"{len(vocabulary) - 1}. Name every column, in order, with "
                "LabelSets(y, classes=...)."
            )
        if any_known and len(unknown) == len(own) > 0:
            raise ValueError(
                f"None of the labels of y ({preview_names(own)}) is among "
                f"{preview_names(vocabulary)}.{hint_at_ids(own, vocabulary)}"
            )
        if match.is_identity:
            return self.on_vocabulary(self.indicator, match.labels)
        if len(dropped := match.unknown(self.indicator.indices)):
            warn(
                f"The model has no column for {len(dropped)} of the labels in y, so they are left "
                f"out: {preview_names(dropped)}."
            )
        if not vocabulary.has_ids:  # Its column numbers have just served as ids.
            vocabulary = plain_vocabulary(vocabulary.ids)
        return self.on_vocabulary(match.move_rows(self.indicator), vocabulary.described_by(own))

    def on_vocabulary(self, indicator: Csr, vocabulary: LabelVocabulary) -> "Target":
        """Return a target of the same form, in which a replaced label's rows have its successor."""
        return self._replace(indicator=rows_in_use(indicator, vocabulary), vocabulary=vocabulary)


def read_target(y: Any, name: str = "y") -> Target:
    if y is None:
        raise ValueError(f"This requires y to be passed, but the target {name} is None.")
    if isinstance(y, LabelSets):
        return Target(y._view(), y.vocabulary, NAMES)
    if isinstance(y, Ranking):
        return Target(y.to_indicator(), y.vocabulary, NAMES)
    y = unwrap_rows(y)
    if _holds_lists(y):
        # As in scikit-learn, a rectangular list of 0 and 1 is an indicator.
        if not is_multi_hot(y, least_width=1 if isinstance(y, list | tuple) else 2):
            return read_target(LabelSets(y))
        y = np.array([list(row) for row in y])
    vocabulary, values = frame_vocabulary(y) or carried_vocabulary(y), frame_values(y)
    if sp.issparse(values):
        form = SPARSE_MATRIX if isinstance(values, sp.spmatrix) else SPARSE_ARRAY
    else:
        form, values = DENSE, np.asarray(values)
        if values.ndim != 2 or (values.shape[1] == 1 and carried_vocabulary(y) is None):
            return _read_classes(values, name)
    dtype = values.dtype.name if values.dtype.kind in "biuf" else "int64"
    indicator = read_indicator(values, name)
    return Target(indicator, vocabulary or column_numbers(indicator.shape[1]), form, dtype)


def _holds_lists(y: Any) -> bool:
    """Tell rows that are lists from a matrix and from one class per row."""
    if is_frame(y) or sp.issparse(y) or not is_collection(y):
        return False
    if isinstance(y, np.ndarray) and y.ndim != 1:
        return y.ndim == 2 and y.dtype.kind == "U" and y.shape[1] > 1
    if not hasattr(y, "__len__"):
        raise ValueError(f"y must be a sequence, not {type(y).__name__}; wrap it in list().")
    return getattr(getattr(y, "dtype", None), "kind", "O") == "O" and any(map(is_collection, y))


def _read_classes(y: Array, name: str) -> Target:
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    classes, columns = np.unique(y, return_inverse=True)
    if classes.dtype.kind in "OU":
        _warn_of_joined_labels([str(label) for label in classes], name)
    indicator = make_csr(np.ones(len(y), np.int8), columns, np.arange(len(y) + 1), len(classes))
    return Target(indicator, plain_vocabulary(classes), CLASSES)


def _warn_of_joined_labels(classes: list[str], name: str) -> None:
    """Warn of classes such as "a, b" and "a, c", whose shared part suggests joined labels."""
    for separator in r"\s*[,;|\n]\s*", r"\s+":
        parts = [{p.strip("[]'\" ") for p in re.split(separator, label)} for label in classes]
        uses = Counter(part for several in parts for part in several if part)
        # Names of classes often share a word, but then there are more words than classes.
        if separator == r"\s+" and len(uses) >= len(classes):
            return
        for label, several in zip(classes, parts, strict=True):
            if len(several) > 1 and any(uses[part] > 1 for part in several):
                warn(
                    f"{name} has one string per row, so each of its {len(classes)} distinct "
                    f"strings is one class, but some look like joined labels, such as {label!r:.60}"
                    ". If they are, split them into lists, or read the file with load_table."
                )
                return
