"""Turn the label columns of a table into each row's labels, in the described layout."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from statistics import mode
from typing import Any, NamedTuple

from skxmlc.datasets._cells import Bracketed, Joined, as_flag, read_cell, split
from skxmlc.datasets._columns import Columns, is_empty
from skxmlc.datasets._description import Description


class Labels(NamedTuple):
    rows: list[list[Any]]  # Rows with the same cell share one list.
    classes: list[Any] | None = None  # Every label in order, if the layout lists them.


def is_bracketed_word(value: Any) -> bool:
    """Tell whether a cell such as "[deleted]" or "<br>" may be a label just as it stands."""
    if type(value) is Bracketed:
        return len(value) == 1 and ":" not in value[0]
    return type(value) is Joined and "," not in value


def read_cells(columns: Columns, at: int, keep_brackets: Any) -> tuple[list[Any], dict[Any, Any]]:
    """Return a key for each row, and each key's reading. Equal texts are read only once."""
    if at not in columns.parsed:
        cells = columns.cells[at]
        keys: list[Any] = [cell if type(cell) is str else row for row, cell in enumerate(cells)]
        read: dict[Any, Any] = dict.fromkeys(keys)
        for key in read:
            try:
                read[key] = read_cell(key if type(key) is str else cells[key])
            except (ValueError, RecursionError) as error:
                raise columns.fault(keys.index(key), str(error)) from None
        columns.parsed[at] = keys, read
    keys, read = columns.parsed[at]
    if keep_brackets:
        read = read | {key: key.strip() for key, one in read.items() if is_bracketed_word(one)}
    return keys, read


def read_label_cells(columns: Columns, description: Description) -> list[list[Any]]:
    """Return what each row's label cells list, from all the label columns."""
    several, marks, parts = columns.find(description.label_column), description.label_separator, []
    marks = marks if isinstance(marks, list) else [marks] * len(several)
    if len(marks) != len(several):
        raise columns.fault(None, f"label_separator must be one, or a list of {len(several)}.")
    for at, mark in zip(several, marks, strict=True):
        keys, read = read_cells(columns, at, description.keep_brackets)
        joined = {key: one for key, one in read.items() if isinstance(one, str)}
        read = read | {k: split(s, mark or (type(s) is Joined and ",")) for k, s in joined.items()}
        parts.append(list(map(read.__getitem__, keys)))
    return parts[0] if len(parts) == 1 else [[*chain(*row)] for row in zip(*parts, strict=True)]


def _from_multi_hot(columns: Columns, rows: list[list[Any]]) -> Labels:
    flags = [[as_flag(label) for label in row] for row in rows]
    width = mode([len(row) for row in flags if row] or [0])
    for number, row in enumerate(flags):
        if len(row) not in (0, width) or None in row:
            cause = f"expected {width} flags, but {rows[number]!r:.40} has {len(row)} entries."
            raise columns.fault(number, cause)
    return Labels([[at for at, flag in enumerate(row) if flag] for row in flags], [*range(width)])


def _from_flag_columns(columns: Columns, several: list[int]) -> Labels:
    names = [columns.names[at] for at in several]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise columns.fault(None, f"two label columns are called {repeated[0]!r}.")
    rows: list[list[Any]] = [[] for _ in range(len(columns))]
    for name, at in zip(names, several, strict=True):
        for row, cell in enumerate(columns.cells[at]):
            if cell != "0" and (flag := as_flag(cell)) is not False:
                if flag is None:
                    cause = f"the column {name!r} holds {cell!r:.30} among its 0 and 1. Mend it, or"
                    raise columns.fault(row, f"{cause} name the label columns (--label-column).")
                rows[row].append(name)
    return Labels(rows, names)


def read_labels(columns: Columns, description: Description) -> Labels:
    if description.layout == "column per label":
        return _from_flag_columns(columns, columns.find(description.label_column))
    rows = read_label_cells(columns, description)
    return _from_multi_hot(columns, rows) if description.layout == "multi-hot" else Labels(rows)


def first_rows(ids: Sequence[Any], texts: list[str]) -> list[int]:
    """Return the first row of each row's document. Its later rows may leave the text out."""
    by_id: dict[Any, int] = {}
    by_both: dict[Any, int] = {}
    firsts = []
    for row, (key, text) in enumerate(zip(ids, texts, strict=True)):
        name = row if is_empty(key) else str(key).strip()
        first = by_id.setdefault(name, row)
        firsts.append(by_both.setdefault((name, text), row) if text else first)
    return firsts
