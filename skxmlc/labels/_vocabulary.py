"""Which label each column is, and what it is called."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from skxmlc._core.checks import is_null, keys_of
from skxmlc._core.dtypes import INDEX, Array
from skxmlc._core.messages import count_of, warn
from skxmlc._core.saving import Versioned
from skxmlc.labels._ids import (
    check_ids,
    find_ids,
    id_array,
    index_ids,
    is_collection,
    last_successors,
    listed_ids,
    preview_names,
    single_successors,
)


class LabelVocabulary(Versioned):
    """The labels of a task in column order, with their names, synonyms and parents.

    It is accepted wherever ``classes`` is. Give it to :class:`LabelSets`, and it reaches every
    estimator through ``y``. The id 7 and the id "7" are the same label.

    Parameters
    ----------
    ids : sequence of str or int
        What identifies each label in the data, in column order.
    names : sequence or mapping from ids, default=None
        What people call each label. A label without a name is called by its id.
    synonyms : sequence or mapping from ids, default=None
        Each label's other names: one string, or a list of them.
    parents : sequence or mapping from ids, default=None
        The id of each label's parent, or a list of them. A parent need not be a label, and a
        mapping may give the parents of such nodes too.
    retired : sequence of ids, default=None
        The labels that are no longer in use. They keep their columns, and are never suggested.
    replaced_by : mapping from ids, or sequence, default=None
        The successor of each label that has one, which retires it. Rows that carry the old id
        count for its successor, or for the last of a chain. The old id need not be among ``ids``.

    Attributes
    ----------
    ids : ndarray of shape (n_labels,)
        The id of each column.
    has_ids : bool
        False if the labels came as a bare matrix, so that ``ids`` only counts its columns.
    retired : list
        The ids of the retired labels, in column order. The replaced ones are among them.
    replaced_by : dict
        The successor of each replaced id.

    Examples
    --------
    >>> from skxmlc import LabelSets, LabelVocabulary
    >>> vocabulary = LabelVocabulary([30, 20], names={30: "fishing"}, synonyms={30: "angling"})
    >>> vocabulary.names, vocabulary.synonyms
    (['fishing', '20'], [['angling'], []])
    >>> vocabulary.columns_of(["20", 30, 99]).tolist()
    [1, 0, -1]
    >>> LabelSets([[20], [20, 30]], classes=vocabulary).to_indicator().toarray().tolist()
    [[0, 1], [1, 1]]
    """

    _names: list[str]  # Empty, or one for each label with "" where it has none.
    _synonyms: list[list[str]]
    _hierarchy: dict[Any, list[Any]]
    _retired: list[Any]
    _replaced_by: dict[Any, Any]

    def __init__(
        self,
        ids: Any,
        *,
        names: Any = None,
        synonyms: Any = None,
        parents: Any = None,
        retired: Any = None,
        replaced_by: Any = None,
    ) -> None:
        self._store(check_ids(ids, "ids"), has_ids=True)
        if names is not None:
            cells = [_as_texts(cell, "names") for cell in self._by_column(names, "names")]
            if any(len(cell) > 1 for cell in cells):
                raise ValueError("names must give each label one name; pass the rest as synonyms.")
            self._names = [cell[0] if cell else "" for cell in cells]
        if synonyms is not None:
            cells = self._by_column(synonyms, "synonyms")
            self._synonyms = [_as_texts(cell, "synonyms") for cell in cells]
        if parents is not None:
            self._hierarchy = self._links(parents, "parents")
        if retired is not None or replaced_by is not None:
            self._read_retirements(retired, replaced_by)

    def _links(self, cells: Any, name: str) -> dict[Any, list[Any]]:
        """Return the ids that each id points to, from a mapping or from a cell for each label."""
        if keys_of(cells) is None:
            cells = dict(zip(self, self._by_column(cells, name), strict=True))
        return {
            self._spelling(node): [self._spelling(other) for other in as_list(cell)]
            for node, cell in cells.items()
        }

    def _read_retirements(self, retired: Any, replaced_by: Any) -> None:
        retired = [] if retired is None else listed_ids(retired, list(self))
        refuse_unknown([label for label in retired if label not in self], self, "retired")
        cells = {} if replaced_by is None else self._links(replaced_by, "replaced_by")
        self._retire([*retired, *filter(cells.get, cells)], single_successors(cells))
        last = last_successors(self._replaced_by).values()
        if absent := dict.fromkeys(label for label in last if label not in self):
            warn(
                f"replaced_by has {count_of(len(absent), 'successor')} that the ids lack, so the "
                f"old labels are only retired: {preview_names(absent)}."
            )

    def _retire(self, retired: list[Any], replaced_by: Mapping[Any, Any]) -> None:
        """Keep the replacements, and those of the retired and replaced ids that are labels."""
        spelt = {self._spelling(old): self._spelling(new) for old, new in replaced_by.items()}
        columns = self.columns_of([*retired, *last_successors(spelt)])
        self._retired = self.ids[np.unique(columns[columns >= 0])].tolist()
        self._replaced_by = spelt

    def _store(self, ids: Array, has_ids: bool) -> None:
        self.ids, self.has_ids = ids, has_ids
        self._names, self._synonyms, self._hierarchy = [], [], {}
        self._retired, self._replaced_by = [], {}

    def _by_column(self, values: Any, name: str) -> list[Any]:
        if (keys := keys_of(values)) is not None:
            cells = [cell for _, cell in values.items()]
            columns = self.columns_of(keys)
            if (columns < 0).any():
                unknown = preview_names(id_array(keys)[columns < 0])
                raise ValueError(f"{name} has entries for {unknown}, which are not among the ids.")
            given = dict(zip(columns.tolist(), cells, strict=True))
            return [given.get(column) for column in range(len(self))]
        if not is_collection(values) or len(values := list(values)) != len(self):
            raise ValueError(
                f"{name} must have one entry for each of the {len(self)} ids, or be a mapping from "
                f"ids, but is {values!r:.60}."
            )
        return values

    def _spelling(self, label: Any) -> Any:
        """Return a label's id as this vocabulary writes it; any other node stays as it is."""
        column = self._index.get(label)
        if column is None:
            return label.item() if isinstance(label, np.generic) else label
        return self.ids.item(column)

    def _respelt(self, hierarchy: dict[Any, list[Any]]) -> dict[Any, list[Any]]:
        """Return a hierarchy whose nodes are spelt as these ids are. It mostly is already."""
        aliases = hierarchy and self._index.keys() - self.ids.tolist()
        if not aliases or set(aliases).isdisjoint(chain(hierarchy, *hierarchy.values())):
            return hierarchy
        return self._links(hierarchy, "parents")

    @cached_property
    def _index(self) -> dict[Any, int]:
        return index_ids(self.ids)

    def _columns_in_use(self, ids: Any) -> Array:
        """Return the column in which the rows of each id count: its successor's, or its own."""
        columns = self.columns_of(ids)
        if not self._replaced_by:
            return columns
        last = last_successors(self._replaced_by)
        places = find_ids(ids, index_ids(id_array(last)))
        successors = np.append(self.columns_of(last.values()), -1)[places].astype(columns.dtype)
        return np.where(successors >= 0, successors, columns)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_index"}

    @property
    def has_names(self) -> bool:
        """Whether any label has a name besides its id."""
        return any(self._names)

    @property
    def names(self) -> list[str]:
        """What each label is called: its name, or else its id as text."""
        is_named = self._names and all(self._names)
        return list(self._names) if is_named else self.names_at(range(len(self)))

    def names_at(self, columns: Any) -> list[str]:
        """Return what the labels in these columns are called."""
        names = self._names
        return [(names and names[column]) or str(self.ids[column]) for column in columns]

    @property
    def synonyms(self) -> list[list[str]]:
        """Each label's other names."""
        return [list(cell) for cell in self._synonyms] or [[] for _ in range(len(self))]

    @property
    def parents(self) -> list[list[Any]]:
        """The ids of each label's parents."""
        return [list(self._hierarchy.get(label, ())) for label in self]

    @property
    def hierarchy(self) -> dict[Any, list[Any]]:
        """The parents of every label, and of the nodes above the labels."""
        above = {node: list(parents) for node, parents in self._hierarchy.items()}
        nodes = [*(parent for parents in above.values() for parent in parents), *self]
        return above | {node: [] for node in nodes if node not in above}

    @property
    def retired(self) -> list[Any]:
        """The ids of the labels that are no longer in use, in column order."""
        return list(self._retired)

    @property
    def replaced_by(self) -> dict[Any, Any]:
        """The successor of each replaced id."""
        return dict(self._replaced_by)

    def columns_of(self, ids: Any) -> Array:
        """Return the column of each of these ids, or -1 for one that is not here."""
        return find_ids(ids if isinstance(ids, list | np.ndarray) else list(ids), self._index)

    def select(self, ids: Any) -> "LabelVocabulary":
        """Return a vocabulary of only these labels, in this order. The hierarchy stays whole."""
        ids = check_ids(ids, "ids")
        columns = self.columns_of(ids)
        if (columns < 0).any():
            unknown = ids[columns < 0]
            raise ValueError(
                f"The vocabulary lacks {preview_names(unknown)}.{hint_at_ids(unknown, self)}"
            )
        return plain_vocabulary(self.ids[columns]).described_by(self)

    def leaves(self) -> "LabelVocabulary":
        """Return the labels that are no label's parent, for a list that also has its headings."""
        inner = {parent for parents in self._hierarchy.values() for parent in parents}
        return self.select([label for label in self if label not in inner])

    def union(self, other: Any) -> "LabelVocabulary":
        """Return these labels in their columns, followed by those that only ``other`` has."""
        other = as_vocabulary(other)
        new = other.ids[self.columns_of(other.ids) < 0]
        if not len(new):
            return self.described_by(other)
        grown, n_new = plain_vocabulary(id_array(self.ids.tolist() + new.tolist())), len(new)
        grown._index = self._index | index_ids(new, len(self))
        grown._names = self._names and self._names + [""] * n_new
        grown._synonyms = self._synonyms and self._synonyms + [[]] * n_new
        grown._hierarchy = grown._respelt(self._hierarchy)
        grown._retire(self._retired, self._replaced_by)
        return grown.described_by(other)

    def described_by(self, other: "LabelVocabulary") -> "LabelVocabulary":
        """Return the same labels, with the names, synonyms and parents that ``other`` gives them.

        A label keeps what it has wherever ``other`` says nothing, and is retired if either says so.
        """
        retires = other._retired or other._replaced_by
        if other is self or not (other._names or other._synonyms or other._hierarchy or retires):
            return self
        columns, result = other.columns_of(self.ids), plain_vocabulary(self.ids)
        result._index = self._index
        result._names = overlay(self._names, other._names, columns, "")
        result._synonyms = overlay(self._synonyms, other._synonyms, columns, [])
        result._hierarchy = self._hierarchy | self._respelt(other._hierarchy)
        result._retire([*self._retired, *other._retired], self._replaced_by | other._replaced_by)
        return result

    def align(self, other: "LabelVocabulary") -> Array:
        """Return the column here of each label of ``other``, or -1 for one that is not here.

        Labels are matched by id. Where one side only counts its columns, they are matched by
        position if the sides are equally long, and otherwise as column numbers.
        """
        if len(self) == len(other) and not (self.has_ids and other.has_ids):
            return np.arange(len(self), dtype=INDEX)
        return self.columns_of(other.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ids.tolist())

    def __contains__(self, label: Any) -> bool:
        return label in self._index

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LabelVocabulary):
            return NotImplemented
        if self is other or len(self) != len(other):
            return self is other
        return (
            (self.has_ids, self._retired, self._replaced_by)
            == (other.has_ids, other._retired, other._replaced_by)
            and starts_with(self, other)
            and (self._hierarchy == other._hierarchy or self.hierarchy == other.hierarchy)
        )

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.names_at(range(min(len(self), 3)))))
        return f"LabelVocabulary({len(self)} labels: {shown}{', ...' * (len(self) > 3)})"


def plain_vocabulary(ids: Array, *, has_ids: bool = True) -> LabelVocabulary:
    """Make a vocabulary of ids that are known to be distinct, without copying or converting."""
    vocabulary = LabelVocabulary.__new__(LabelVocabulary)
    vocabulary._store(ids, has_ids)
    return vocabulary


def starts_with(vocabulary: LabelVocabulary, old: LabelVocabulary) -> bool:
    """Tell whether the first labels are the `old` ones, with the same names and synonyms."""
    n_old = len(old)
    synonyms = vocabulary._synonyms[:n_old]
    return (
        vocabulary.ids[:n_old].tolist() == old.ids.tolist()
        and (vocabulary._names[:n_old] == old._names or vocabulary.names[:n_old] == old.names)
        and (synonyms == old._synonyms or not any(synonyms + old._synonyms))
    )


def parents_of(vocabulary: LabelVocabulary) -> Iterator[list[Any] | None]:
    """Go through the labels' parents without copying them. None stands for no parents."""
    return map(vocabulary._hierarchy.get, vocabulary)


def synonyms_of(vocabulary: LabelVocabulary) -> list[list[str]]:
    """Return the labels' synonyms without copying them."""
    return vocabulary._synonyms or [[]] * len(vocabulary)


def column_numbers(n_labels: int) -> LabelVocabulary:
    """Return the vocabulary of a matrix whose columns have no ids."""
    return plain_vocabulary(np.arange(n_labels), has_ids=False)


def as_vocabulary(classes: Any, name: str = "classes") -> LabelVocabulary:
    if isinstance(classes, LabelVocabulary):
        return classes
    return plain_vocabulary(check_ids(classes, name))


def refuse_unknown(ids: Any, known: LabelVocabulary, name: str) -> None:
    if len(ids := dict.fromkeys(ids)):
        advice = hint_at_ids(ids, known) or (
            f" Labels go by their ids, which are {preview_names(known)}."
        )
        raise ValueError(
            f"{name} holds unknown labels: {preview_names(ids)} ({len(ids)} in all).{advice}"
        )


def hint_at_ids(unknown: Any, vocabulary: LabelVocabulary) -> str:
    """Return a sentence that gives the ids of those unknown labels that are names, or else ""."""
    wanted = {label.casefold(): label for label in unknown if isinstance(label, str)}
    if not wanted:
        return ""
    ids: dict[str, list[Any]] = {}
    for label, name, others in zip(vocabulary, vocabulary.names, vocabulary.synonyms, strict=True):
        for called in dict.fromkeys(map(str.casefold, [name, *others])):
            if called in wanted:
                ids.setdefault(wanted[called], []).append(label)
    swaps = [f"{' or '.join(map(repr, own[:3]))} for {name!r}" for name, own in ids.items()]
    return f" Labels go by their ids, so write {', '.join(swaps[:5])}." if swaps else ""


def as_list(cell: Any) -> list[Any]:
    """Return the distinct entries of a cell that may hold one, several or none."""
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    entries = cell if is_collection(cell) else [cell]
    return list(dict.fromkeys(entry for entry in entries if not _is_empty(entry)))


def _is_empty(entry: Any) -> bool:
    """A table's empty cell arrives as None, "", NaN or pandas' NA."""
    return entry == "" if isinstance(entry, str) else is_null(entry)


def _as_texts(cell: Any, name: str) -> list[str]:
    entries = as_list(cell)
    if wrong := [entry for entry in entries if not isinstance(entry, str)]:
        raise ValueError(f"{name} must hold strings, but holds {wrong[0]!r:.60}.")
    return [str(entry) for entry in entries]


def overlay(ours: list[Any], theirs: list[Any], columns: Array, blank: Any) -> list[Any]:
    """Return our cells, but their cell in `columns` wherever that is there and is not empty."""
    if not theirs:
        return ours
    cells, shared = list(ours or [blank] * len(columns)), np.flatnonzero(columns >= 0)
    for place, at in zip(shared.tolist(), columns[shared].tolist(), strict=True):
        cells[place] = theirs[at] or cells[place]
    return cells
