"""Put a chunk's labels in a model's columns, and give the new ones columns after those."""

import re
from typing import Any

import numpy as np

from skxmlc._core.messages import warn
from skxmlc.labels._ids import is_numbering, preview_names, warn_of_twins
from skxmlc.labels._matching import match_labels, move_columns
from skxmlc.labels._target import CLASSES, Target, read_target
from skxmlc.labels._vocabulary import (
    LabelVocabulary,
    as_vocabulary,
    column_numbers,
    plain_vocabulary,
)


def joined(known: LabelVocabulary, more: LabelVocabulary) -> LabelVocabulary:
    """Return the union, whose ids keep their dtype. Column numbers stay column numbers."""
    union = known.union(more)
    if len(union) == len(known):
        return union if known.has_ids else known
    warn_of_twins(known.ids, union.ids[len(known) :])
    if not known.has_ids:
        if not is_numbering(union.ids):
            raise ValueError(
                f"The model knows its labels only as the columns 0 to {len(known) - 1}, so new "
                "ones must be the next numbers. To add labels by id, fit with a LabelSets."
            )
        return column_numbers(len(union))
    if known.ids.dtype.kind != more.ids.dtype.kind or union.ids.dtype == known.ids.dtype:
        return union
    ids = np.concatenate([known.ids, more.ids[known.columns_of(more.ids) < 0]])
    return plain_vocabulary(ids).described_by(union)


def on_joined_labels(target: Target, known: LabelVocabulary) -> Target:
    """Return the target with the columns of `known`, followed by its own other labels."""
    own = target.vocabulary
    if own.has_ids and known.replaced_by:  # An id that only `replaced_by` knows needs no column.
        is_new = known._columns_in_use(own.ids) < 0
        labels = joined(known, plain_vocabulary(own.ids[is_new])).described_by(own)
        match = match_labels(own, labels, "y", "ids").with_successors()
        return target.on_vocabulary(match.move_rows(target.indicator), labels)
    if own.has_ids and (known.has_ids or target.form == CLASSES or own.ids.dtype.kind in "iu"):
        vocabulary = joined(known, own)
        columns = vocabulary.columns_of(own.ids)
    elif len(own) == len(known):
        vocabulary, columns = known, known.align(own)
    elif not own.has_ids and len(own) > len(known) and is_numbering(known.ids):
        vocabulary, columns = joined(known, own), np.arange(len(own))
    else:
        raise ValueError(
            f"y has {len(own)} columns and the model has {len(known)} labels, and one side has no "
            "ids to match them by. Give y all the model's columns, in order, or name the columns "
            "of both with LabelSets(y, classes=...)."
        )
    indicator = move_columns(target.indicator, columns, len(vocabulary))
    return target.on_vocabulary(indicator, vocabulary)


def read_classes(classes: Any, target: Target) -> LabelVocabulary:
    """Return the labels that a first call declares, with ids of the kind that its `y` has."""
    vocabulary, ids = as_vocabulary(classes), target.vocabulary.ids
    if target.form == CLASSES and not isinstance(classes, LabelVocabulary):
        declared = np.asarray(vocabulary.ids.tolist())
        if declared.dtype.kind == ids.dtype.kind:
            return plain_vocabulary(declared)
    if not target.vocabulary.has_ids and is_numbering(vocabulary.ids):
        return column_numbers(len(vocabulary))
    return vocabulary


def with_declared_labels(y: Any, classes: Any) -> Any:
    """Return the `y` of a first `partial_fit`, with a column for each of `classes` too."""
    if classes is None:
        return y
    target = read_target(y)
    return on_joined_labels(target, read_classes(classes, target)).as_given()


def read_chunk(
    y: Any, n_rows: int, known: LabelVocabulary, classes: Any, one_class_per_row: bool
) -> Target:
    """Check the `y` of an update, and return it on the known labels, `classes` and its own."""
    target = read_target(y)
    if target.indicator.shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but y has "
            f"{target.indicator.shape[0]}."
        )
    if one_class_per_row and (np.diff(target.indicator.indptr) != 1).any():
        raise ValueError(
            "The model was fitted with one class per row, but y has rows with several labels or "
            "none. Give each row one class, or call fit to start again."
        )
    if classes is not None:
        known = joined(known, read_classes(classes, target))
    target = on_joined_labels(target, known)
    if (n_empty := int((np.diff(target.indicator.indptr) == 0).sum())) > max(n_rows / 2, 9):
        warn(
            f"{n_empty:,} of the {n_rows:,} rows of y have no label, and teach that none applies. "
            "Leave out rows that are only not labelled yet."
        )
    words = (label for label in target.vocabulary.ids[len(known) :] if isinstance(label, str))
    if odd := [w for w in words if all(p in known or not p for p in re.split(r"\s*[,;|]\s*", w))]:
        warn(
            f"y adds labels that are empty or look like old labels joined: {preview_names(odd)}. "
            "Give each row a list of its labels."
        )
    if known.has_names and (new := set(target.vocabulary.ids[len(known) :]) & set(known.names)):
        warn(
            f"y adds labels whose ids are the names of old labels: {preview_names(sorted(new))}. "
            "If they are the same labels, y must hold their ids."
        )
    return target
