"""Guess how a table writes its labels: the layout, the separator, and a row for each label."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from skxmlc.datasets._cells import Exact, ExactNumber, as_flag, split
from skxmlc.datasets._columns import Columns
from skxmlc.datasets._delimited import NUMBERED_LABEL
from skxmlc.datasets._description import TableDescription
from skxmlc.datasets._guess_rows import Hints
from skxmlc.datasets._layouts import (
    first_rows,
    is_one_bracketed_word,
    read_cells,
    read_label_cells,
)

_SURE = ",;|"
_LIKELY = ("#", " ", "\t", "/", "+", "&", ":")  # A label may hold these too.
_NUMBERS = re.compile(r"\d+(\s+\d+)*")
_FLAG_WORDS = {"0", "1", "0.0", "1.0", "true", "false"}
_NAME_IT = "name the label separator (--label-separator)."


def _looks_joined(cells: Mapping[str, int], mark: str) -> bool:
    """Tell whether cells are many combinations of few parts, or of parts that also stand alone."""
    parts = {cell: set(split(cell, mark)) for cell in cells}
    several = [found for found in parts.values() if len(found) > 1]
    uses = Counter(part for found in parts.values() for part in found)
    alone = {part for found in parts.values() if len(found) == 1 for part in found}
    n_shared = sum(any(uses[part] > 1 for part in found) for found in several)
    rarely_repeat = 2 * len(cells) > sum(cells.values())
    return bool(several) and (
        len(uses) < len(cells)
        or 2 * sum(found <= alone for found in several) >= len(several)
        or (rarely_repeat and 2 * n_shared >= len(several))
    )


def _usual_separator(cells: Mapping[str, int]) -> tuple[str | None, str | None]:
    """Return the line break, comma, semicolon or bar that the cells hold, and any doubt of it."""
    found = [mark for mark in _SURE if any(mark in cell for cell in cells)]
    if broken := [cell for cell in cells if "\n" in cell]:
        if len(found) == 1 and all(f"{found[0]}\n" in cell for cell in broken):
            return found[0], None  # A long cell was wrapped.
        doubt = f"each line of a cell is read as one label, although some hold {''.join(found)!r}."
        return "\n", doubt if found else None
    if len(found) > 1:
        raise ValueError(found)
    if found == [","] and 2 * len(cells) <= sum(cells.values()) >= 10:
        example = next((cell for cell in cells if ", " in cell), None)
        if example and not _looks_joined(cells, ","):
            return ",", f"{example!r:.60} is split at ',', although its parts always come together."
    return next(iter(found), None), None


def _guess_separator(columns: Columns, at: int, description: TableDescription, hints: Hints) -> Any:
    """Return what stands between the labels of a column's cells, or False."""
    keys, read = read_cells(columns, at, description.keep_brackets)
    values = list(map(read.__getitem__, keys))
    cells = Counter([value for value in values if isinstance(value, str)])
    earlier, known = hints.like.get("label_separator"), hints.known

    def row_with(mark: str) -> int:
        return values.index(next(cell for cell in cells if mark in cell))

    if cells and known is not None:
        for mark in dict.fromkeys([earlier, None, *_SURE, "\n", *_LIKELY]):
            if all(label in known for cell in cells for label in split(cell, mark)):
                return mark or False
    if earlier and any(earlier in cell for cell in cells):
        return earlier
    try:
        mark, doubt = _usual_separator(cells)
    except ValueError as error:
        marks = error.args[0]
        cause = f"the labels hold both {' and '.join(map(repr, marks))}, so {_NAME_IT}"
        raise columns.fault(max(map(row_with, marks)), cause) from None
    if mark and earlier:
        doubt = f"the labels are split at {mark!r}, but training's were split at {earlier!r}."
    if not mark and any(" " in cell for cell in cells):
        is_first = any(map(columns.sample, range(at + 1, len(columns.keys))))
        if all(map(_NUMBERS.fullmatch, cells)):
            mark = " "
        elif is_first and description.header is False:  # LibMultiLabel's form.
            mark, doubt = " ", None if _looks_joined(cells, " ") else "labels are split at spaces."
    if mark and doubt:
        columns.caution(row_with(mark), f"{doubt} If that is wrong, {_NAME_IT}")
    for likely in () if mark else _LIKELY:
        example = next((cell for cell in cells if likely in cell.strip(likely)), None)
        if example is not None and "://" not in example and _looks_joined(cells, likely):
            doubt = f"{example!r:.60} is read as one label. If it is several, name the label "
            columns.caution(
                values.index(example), f"{doubt}separator (--label-separator {likely!r})."
            )
            break
    return mark or False


def _are_flag_columns(columns: Columns, several: list[int]) -> bool:
    flags = [as_flag(cell) is not None for at in several for cell in columns.sample(at)]
    numbered = all(NUMBERED_LABEL.fullmatch(columns.keys[at]) for at in several)
    return bool(flags) and sum(flags) >= (0.98 if numbered else 0.8) * len(flags)


def _is_flag_word(label: Any) -> bool:
    return not isinstance(label, Exact | ExactNumber) and str(label).lower() in _FLAG_WORDS


def _is_multi_hot(columns: Columns, at: int, description: TableDescription) -> bool:
    """Tell whether cells are lists of 0 and 1 that could not all be the ids 0 and 1."""
    for cell in read_cells(columns, at, description.keep_brackets)[1].values():
        labels = re.findall(r"[\w.]+", cell) if isinstance(cell, str) else cell
        if not all(map(_is_flag_word, labels)):
            return False
    flags = [[as_flag(label) for label in row] for row in read_label_cells(columns, description)]
    widths = {len(row) for row in flags if row}
    is_one_hot = widths == {2} and [True, False] in flags and [False, True] in flags
    has_repeats = any(len(set(row)) < len(row) for row in flags)
    return (is_one_hot or has_repeats) and (max(widths) > 2 or len(widths) == 1)


def guess_layout(columns: Columns, description: TableDescription, hints: Hints) -> None:
    """Settle all that reading the labels of each row needs."""
    several = columns.find(description.label_column)
    if description.layout is None and len(several) > 1 and _are_flag_columns(columns, several):
        description.layout = "column per label"
    if description.layout == "column per label":
        return
    if description.keep_brackets is None:
        cells = [cell for at in several for cell in read_cells(columns, at, False)[1].values()]
        has_bare_labels = str in set(map(type, cells))
        description.keep_brackets = has_bare_labels and any(map(is_one_bracketed_word, cells))
    if description.label_separator is None:
        marks = [
            not (len(several) > 1 and NUMBERED_LABEL.fullmatch(columns.keys[at]))
            and _guess_separator(columns, at, description, hints)
            for at in several
        ]
        description.label_separator = marks[0] if len(set(marks)) == 1 else marks
    if description.layout is None:
        is_multi_hot = len(several) == 1 and _is_multi_hot(columns, several[0], description)
        description.layout = "multi-hot" if is_multi_hot else "cell"


def guess_merging(
    columns: Columns, description: TableDescription, texts: list[str], rows: list[list[Any]]
) -> bool:
    """Tell whether a document has a row for each of its labels. Only its id is firm evidence."""
    id_column = columns.find(description.id_column)
    ids = columns.cells[id_column[0]] if id_column else texts
    single = max(map(len, rows)) < 2
    in_one_cell = description.layout == "cell" and len(description.label_column) == 1
    if not in_one_cell or not (single or id_column) or len(set(map(str, ids))) == len(ids):
        return False
    new = [row for row, first in enumerate(first_rows(ids, texts)) if rows[row] != rows[first]]
    if new and not (single and id_column) and (id_column or 20 * len(new) > len(texts)):
        columns.caution(
            new[0],
            f"{len(new):,} rows repeat an earlier row's text with other labels, and are kept as "
            "rows of their own. If a document has a row for each label, merge them (--merge-rows).",
        )
    return bool(new and single and id_column)
