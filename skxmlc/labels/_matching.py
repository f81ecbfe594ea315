"""Decide which of a model's labels a key, a heading or a column is. Nothing else decides that."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from skxmlc._core.checks import normal_form
from skxmlc._core.dtypes import INDEX, Array, Csr
from skxmlc._core.messages import count_of, warn
from skxmlc.labels._ids import are_numbers, as_number, is_numbering, preview_names
from skxmlc.labels._succession import merge_columns, move_columns
from skxmlc.labels._vocabulary import LabelVocabulary, hint_at_ids, refuse_unknown

Rows = list[list[Any]]
Kind = Literal["labels", "ids", "keys", "headings", "renamed"]
_spelt = partial(normal_form, "NFC")


def unknown_among(labels: Iterable[Any], vocabulary: LabelVocabulary) -> list[Any]:
    """Return the distinct labels that have no column, and no successor with one."""
    labels = list(dict.fromkeys(labels))
    columns = vocabulary._columns_in_use(labels).tolist()
    return [label for label, column in zip(labels, columns, strict=True) if column < 0]


def _ids_of_names(names: list[str], vocabulary: LabelVocabulary) -> dict[str, Any]:
    """Return the id of each name that means one label.

    A label's own name comes before another's synonym, and a label in use before a retired one.
    """
    found: dict[str, set[tuple[bool, bool, int]]] = {_spelt(name): set() for name in names}
    retired = set(vocabulary.columns_of(vocabulary.retired).tolist())
    columns = vocabulary._columns_in_use(vocabulary.ids).tolist()
    for column, name, others in zip(columns, vocabulary.names, vocabulary.synonyms, strict=True):
        for place, called in enumerate(map(_spelt, [name, *others])):
            if called in found:
                found[called].add((column in retired, place > 0, column))
    ids = {}
    for name in names:
        best = sorted(found[_spelt(name)])[:2]
        if len(best) == 1 or (best and best[0][:2] != best[1][:2]):
            ids[name] = vocabulary.ids.item(best[0][2])
    return ids


def with_ids_for_names(rows: Rows, vocabulary: LabelVocabulary) -> Rows:
    """Return the rows with an id in place of each label that is no id, but one label's name."""
    unknown = unknown_among(chain.from_iterable(rows), vocabulary)
    names = [label for label in unknown if isinstance(label, str)]
    if names and are_numbers(vocabulary.ids):  # "1984" is then more likely an id that is missing.
        names = [name for name in names if isinstance(as_number(name), str)]
    if not (ids := names and _ids_of_names(names, vocabulary)):
        return rows
    return [[ids.get(label, label) for label in row] for row in rows]


def without_unknown(rows: Rows, vocabulary: LabelVocabulary) -> Rows:
    """Return the rows without the labels that the vocabulary lacks, and warn of their number."""
    uses = Counter(chain.from_iterable(rows))
    if not (unknown := unknown_among([label for label, _ in uses.most_common()], vocabulary)):
        return rows
    if len(unknown) == len(uses):
        raise ValueError(
            f"The vocabulary has none of these labels: {preview_names(unknown)}. Its ids are "
            f"{preview_names(vocabulary)}."
        )
    dropped = set(unknown)
    kept = [[label for label in row if label not in dropped] for row in rows]
    n_uses = sum(uses[label] for label in unknown)
    n_emptied = sum(map(bool, rows)) - sum(map(bool, kept))
    warn(
        f"Dropped {count_of(len(unknown), 'label')} that the vocabulary lacks "
        f"({preview_names(unknown)}), with {n_uses:,} of the {uses.total():,} "
        f"uses of all labels. That leaves {count_of(n_emptied, 'row')} without any."
    )
    return kept


class Match(NamedTuple):
    """The column among the `known` labels of each `given` one, or -1. `name` is the argument's."""

    columns: Array
    given: LabelVocabulary
    known: LabelVocabulary
    name: str
    by_position: bool = False

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.columns, np.arange(len(self.known)))

    @property
    def places(self) -> Array:
        """Where each known label is among the given ones, or -1."""
        places, found = np.full(len(self.known), -1, INDEX), np.flatnonzero(self.columns >= 0)
        places[self.columns[found]] = found
        return places

    @property
    def labels(self) -> LabelVocabulary:
        """What to call the columns of an identity: by the given ids, if they name them anew."""
        renames = self.given.has_ids and (self.by_position or not self.known.has_ids)
        return self.given if renames else self.known.described_by(self.given)

    def unknown(self, used: Array | None = None) -> Array:
        """Return the given ids that are not known, of all or of those in the places `used`."""
        lost = self.columns < 0
        return self.given.ids[lost if used is None else np.unique(used[lost[used]])]

    def refuse_unknown(self, used: Array | None = None) -> "Match":
        refuse_unknown(self.unknown(used), self.known, self.name)
        return self

    def refuse_missing(self) -> "Match":
        if len(missing := self.known.ids[self.places < 0]):
            raise ValueError(
                f"{self.name} has no entry for {len(missing)} of the {len(self.known)} labels: "
                f"{preview_names(missing)}.{hint_at_ids(self.unknown(), self.known)}"
            )
        return self

    def warn_of_mistaken_keys(self) -> "Match":
        """Warn if some keys are unknown while some labels have none, as a misspelling makes it."""
        if len(unknown := self.unknown()) and len(missing := self.known.ids[self.places < 0]):
            warn(
                f"{self.name} has {count_of(len(unknown), 'unknown label')} "
                f"({preview_names(unknown)}), and no entry for {count_of(len(missing), 'label')} "
                f"({preview_names(missing)}).{hint_at_ids(unknown, self.known)}"
            )
        return self

    def move(self, matrix: Csr) -> Csr:
        """Return a matrix of the given labels on the known ones, without the unknown columns."""
        return matrix if self.is_identity else move_columns(matrix, self.columns, len(self.known))

    def with_successors(self) -> "Match":
        """Return the match for true labels, in which a replaced one is its successor."""
        if not self.known.replaced_by:
            return self
        ids = self.known.ids[self.columns] if self.by_position else self.given.ids
        return self._replace(columns=self.known._columns_in_use(ids))

    def move_rows(self, indicator: Csr) -> Csr:
        """Like `move`, for an indicator of which several columns may be the same label."""
        return (
            indicator
            if self.is_identity
            else merge_columns(indicator, self.columns, len(self.known))
        )


def match_labels(
    given: LabelVocabulary, known: LabelVocabulary, name: str, kind: Kind = "labels"
) -> Match:
    """Match labels by id, or by position where one side only counts its columns.

    Whole numbers serve as column numbers of a side without ids. Two equally long sides with ids go
    by position only with a warning, and only where the `kind` of what was given allows it:

    - "labels" of another model or target: if they are words, and the known ones 0, 1, 2...
    - "ids", a few that are listed: never, not even against a side without ids.
    - "keys" of numbers for each label: if they are a filtered table's row numbers.
    - "headings" of a frame: if none of them is a label.
    - "renamed", headings that the user may be naming anew: if they only count the columns, or
      no label among them is out of place.
    """
    in_order = Match(np.arange(len(known), dtype=INDEX), given, known, name, by_position=True)
    same_size = len(given) == len(known)
    if kind != "ids" and not given.has_ids:
        if not same_size:
            raise _unnamed(given, known, name)
        _warn_of_numbers_sorted_as_text(known)
        return in_order
    if given is known or (
        given.ids.dtype == known.ids.dtype and np.array_equal(given.ids, known.ids)
    ):
        return in_order._replace(by_position=False)
    by_id = Match(known.columns_of(given.ids), given, known, name)
    if kind == "ids":
        return by_id
    found = by_id.columns >= 0
    if known.has_ids:
        if not (same_size and _may_be_in_order(by_id, kind)):
            return by_id
    elif kind == "keys" or not same_size:
        if not (found.all() if kind == "keys" else are_numbers(given.ids)):
            raise _unnamed(given, known, name)
        return by_id
    elif found.all() and (kind != "labels" or by_id.is_identity):
        return by_id
    elif _warn_of_numbers_sorted_as_text(given) or (kind != "renamed" and not found.all()):
        return in_order
    warn_of_position(by_id.unknown() if not found.all() else given.ids, known, name)
    return in_order


def _may_be_in_order(by_id: Match, kind: Kind) -> bool:
    given, known, found = by_id.given.ids, by_id.known.ids, np.flatnonzero(by_id.columns >= 0)
    if kind == "renamed":
        counts = all(as_number(label) == at for at, label in enumerate(given.tolist()))
        return len(found) < len(given) and (counts or np.array_equal(by_id.columns[found], found))
    if len(found):
        return False
    if kind == "keys":
        return given.dtype != object and not are_numbers(known)
    words = (isinstance(as_number(label), str) for label in given.tolist())
    return kind == "headings" or (is_numbering(known) and all(words))


def shares_labels(given: LabelVocabulary, known: LabelVocabulary) -> bool:
    """Tell whether both sides have ids, and some of them are the same."""
    return given.has_ids and known.has_ids and bool((known.columns_of(given.ids) >= 0).any())


def warn_of_position(keys: Array, known: LabelVocabulary, name: str) -> None:
    ours = preview_names(known) if known.has_ids else "only column numbers"
    warn(
        f"{name} is matched by position, since {len(keys)} of its keys ({preview_names(keys)}) "
        f"cannot be told to be labels, which are {ours}. Give both the same ids, or pass the "
        "numbers without their keys."
    )


def _unnamed(given: LabelVocabulary, known: LabelVocabulary, name: str) -> ValueError:
    keyed = f" and is keyed by name ({preview_names(given)})" if given.has_ids else ""
    return ValueError(
        f"{name} has {len(given)} labels{keyed}, and the other side has {len(known)}, but one of "
        "them has only column numbers. Give both the same columns in the same order, or name every "
        "column with LabelSets(y, classes=...)."
    )


def _warn_of_numbers_sorted_as_text(vocabulary: LabelVocabulary) -> bool:
    if are_so := len(vocabulary) > 10 and vocabulary.ids[:3].tolist() == ["0", "1", "10"]:
        warn(
            "The labels are numbers sorted as text ('0', '1', '10', ...), and are matched to a "
            "matrix by position, so '10' is column 2. If they are column numbers, convert them to "
            "integers."
        )
    return are_so
