"""Grow a model's labels: by those of further rows, and by a new edition of the vocabulary."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.messages import warn
from skxmlc._core.saving import shallow_copy
from skxmlc.labels._ids import is_numbering, preview_names, warn_of_twins
from skxmlc.labels._matching import hint_at_ids, match_labels
from skxmlc.labels._succession import merge_columns
from skxmlc.labels._target import CLASSES, Target, read_target
from skxmlc.labels._vocabulary import (
    LabelVocabulary,
    as_vocabulary,
    column_numbers,
    overlay,
    plain_vocabulary,
)

_FAR_FEWER = 0.75  # Of the usual number of labels in a row.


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
    if own.has_ids and (known.has_ids or target.form == CLASSES or own.ids.dtype.kind in "iu"):
        more = own
        if known.replaced_by:  # An id that only `replaced_by` knows needs no column.
            more = own.select(
                own.ids[(known.columns_of(own) >= 0) | (known._columns_in_use(own.ids) < 0)]
            )
        vocabulary = joined(known, more)
        columns = vocabulary._columns_in_use(own.ids)
    elif len(own) == len(known):
        vocabulary, columns = known, match_labels(own, known, "One side").columns
    elif not own.has_ids and len(own) > len(known) and is_numbering(known.ids):
        vocabulary, columns = joined(known, own), np.arange(len(own))
    else:
        raise ValueError(
            f"y has {len(own)} columns and the model has {len(known)} labels, and one side has no "
            "ids to match them by. Give y all the model's columns, in order, or name the columns "
            "of both with LabelSets(y, classes=...)."
        )
    indicator = merge_columns(target.indicator, columns, len(vocabulary))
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
    words = [label for label in target.vocabulary.ids[len(known) :] if isinstance(label, str)]
    if odd := [w for w in words if all(p in known or not p for p in re.split(r"\s*[,;|]\s*", w))]:
        warn(
            f"y adds labels that are empty or look like old labels joined: {preview_names(odd)}. "
            "Give each row a list of its labels."
        )
    if words and known.has_names and (new := set(words).intersection(known.names)):
        warn(
            f"y adds labels whose ids are the names of old labels: {preview_names(sorted(new))}. "
            "If they are the same labels, y must hold their ids."
        )
    return target


def has_far_fewer_labels(target: Target, weights: Array | None, usual: float) -> bool:
    """Tell whether rows have far fewer labels than the `usual` number each, and not by chance."""
    lengths = target.row_lengths(weights)
    expected = usual * len(lengths)
    return lengths.sum() < min(_FAR_FEWER * expected, expected - 3 * np.sqrt(expected))


def warn_of_fewer_labels(target: Target, weights: Array | None, usual: float) -> None:
    """Say how far the labels of an update fall short of the `usual` number, and what to do."""
    if not has_far_fewer_labels(target, weights, usual):
        return
    lengths = target.row_lengths(weights)
    n_empty = int((lengths == 0).sum())
    empty = f" {n_empty:,} of the {len(lengths):,} rows have no label." if n_empty else ""
    warn(
        f"These {len(lengths):,} rows have {lengths.mean():.1f} labels on average, and the earlier "
        f"rows had {usual:.1f}.{empty} They teach that the other labels do not apply. Leave out "
        "rows that are not fully labelled yet. If they are complete, and new rows will be like "
        "them, train anew with them, since a small update does not move all probabilities."
    )


def under_edition(known: LabelVocabulary, edition: Any) -> tuple[LabelVocabulary, dict[str, Any]]:
    """Return the `known` labels and then the added ones, as the edition has them, and a report.

    The edition decides which labels are in use. It also decides their synonyms and parents, unless
    it gives none at all. A retired label keeps its names, by which its successor is still found.
    """
    edition = as_vocabulary(edition, "vocabulary")
    _refuse_unrelated(known, edition)
    old = known if known.has_ids else plain_vocabulary(known.ids)
    labels = joined(without_retirements(old), without_retirements(edition))
    columns = edition.columns_of(labels.ids)
    is_gone = np.isin(columns, [-1, *edition.columns_of(edition.retired)])
    if is_gone.all():
        raise ValueError("The new edition retires every label, so none could be suggested.")
    in_use, moved = plain_vocabulary(labels.ids[~is_gone]), shallow_copy(labels)
    if any(edition._synonyms):
        own = zip(labels._synonyms, columns.tolist(), strict=True)
        moved._synonyms = [cell if at < 0 else edition._synonyms[at] for cell, at in own]
    gone = np.where(is_gone, old.columns_of(labels.ids), -1)
    moved._names = overlay(moved._names, old._names, gone, "")
    moved._synonyms = overlay(moved._synonyms, old._synonyms, gone, [])
    if any(edition._hierarchy.values()):  # A label in use then has only the edition's parents.
        kept = {node: above for node, above in old._hierarchy.items() if node not in in_use}
        moved._hierarchy = kept | plain_vocabulary(labels.ids).described_by(edition)._hierarchy
    replaced_by = {label: new for label, new in old.replaced_by.items() if label not in in_use}
    moved._retire(labels.ids[is_gone].tolist(), replaced_by | edition.replaced_by)
    return moved, _changes(old, moved, edition)


def _refuse_unrelated(known: LabelVocabulary, edition: LabelVocabulary) -> None:
    """Refuse an edition that shares no id, such as URIs for codes: it would retire every label."""
    if (known.columns_of([*edition, *edition.replaced_by]) < 0).all():
        raise ValueError(
            f"The new edition has none of the model's labels. The model has {preview_names(known)}"
            f", and the edition has {preview_names(edition)}. If the ids have changed, give each "
            f"old id its new one in replaced_by.{hint_at_ids(edition, known)}"
        )


def _changes(
    old: LabelVocabulary, new: LabelVocabulary, edition: LabelVocabulary
) -> dict[str, Any]:
    was_gone, is_gone = set(old.retired), set(new.retired)
    earlier, now = old.replaced_by, new.replaced_by
    replaced = {
        label: now[label] for label in old if now.get(label) not in (None, earlier.get(label))
    }
    left = [label for label in old if label in is_gone and label not in was_gone]
    pairs = zip(old, old.names, new.names, strict=False)
    return {
        "added": [label for label in new.ids[len(old) :].tolist() if label not in is_gone],
        "renamed": {label: name for label, before, name in pairs if before != name},
        "replaced": replaced,
        "retired": [label for label in left if label in edition and label not in replaced],
        "missing": [label for label in left if label not in edition and label not in replaced],
        "restored": [label for label in old.retired if label not in is_gone],
    }


def published_vocabulary(
    names: dict[str, list[str]],
    parents: Mapping[str, list[str]],
    retired: list[str],
    replaced_by: dict[str, list[str]],
) -> LabelVocabulary:
    """Make a vocabulary of what a parser found, without the slow checks of a user's arguments.

    `names` has each label's name and then its synonyms. The others may also speak of other nodes.
    """
    result = plain_vocabulary(np.fromiter(names, object, len(names)))
    result._synonyms = list(map(list, map(dict.fromkeys, names.values())))
    result._names = [called.pop(0).strip() if called else "" for called in result._synonyms]
    result._hierarchy = dict(parents)
    if retired or replaced_by:
        others = {old: [new for new in some if new != old] for old, some in replaced_by.items()}
        result._read_retirements([label for label in retired if label in names], others)
    return result


def _retiring(labels: LabelVocabulary, retired: list[Any], replaced_by: dict) -> LabelVocabulary:
    """Return a copy in which only these labels are retired or replaced."""
    copy = shallow_copy(labels)
    copy._retire(retired, replaced_by)
    return copy


def without_retirements(vocabulary: LabelVocabulary) -> LabelVocabulary:
    """Return the same labels and names, with all of them in use."""
    is_plain = not (vocabulary.retired or vocabulary.replaced_by)
    return vocabulary if is_plain else _retiring(vocabulary, [], {})


def with_restored(vocabulary: LabelVocabulary, columns: Array) -> LabelVocabulary:
    """Return the vocabulary with the retired labels of these columns in use again."""
    if not len(columns):
        return vocabulary
    still = set(vocabulary.retired) - set(vocabulary.ids[columns].tolist())
    return _retiring(vocabulary, list(still), vocabulary.replaced_by)


def newly_retired(old: LabelVocabulary, new: LabelVocabulary) -> Array:
    """Return the columns in use in `old` that its new edition retires without a successor."""
    columns = old.columns_of([label for label in new.retired if label not in new.replaced_by])
    return np.setdiff1d(columns, [-1, *old.columns_of(old.retired)])


def only_additions(listed: LabelVocabulary, known: LabelVocabulary) -> LabelVocabulary:
    """Return the listed labels in use, which can name the known ones but retire none of them."""
    if not (gone := set(listed.retired)) and not listed.replaced_by:
        return listed
    kept = listed.select([label for label in listed if label not in gone])
    kept._retire([], {old: new for old, new in listed.replaced_by.items() if old not in known})
    return kept


def with_inherited_names(vocabulary: LabelVocabulary) -> LabelVocabulary:
    """Return the names to look for in a text, where a replaced label's now mean its successor."""
    if not (retired := vocabulary.retired):
        return vocabulary
    names, synonyms, result = vocabulary.names, vocabulary.synonyms, without_retirements(vocabulary)
    gone, heirs = vocabulary.columns_of(retired), vocabulary._columns_in_use(retired)
    for column, heir in zip(gone, heirs, strict=True):
        is_code = names[column] == str(vocabulary.ids[column]) and vocabulary.has_names
        synonyms[heir] += [names[column]] * (not is_code) + synonyms[column]
    for column in gone:
        names[column], synonyms[column] = "-", []  # It has no word to be found by.
    result._names, result._synonyms = names, synonyms
    return result
