"""Guess how a table writes its labels: the layout, the separator, and a row for each label."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from skxmlc.datasets._cells import Exact, ExactNumber, as_flag, split
from skxmlc.datasets._columns import Columns, tidy
from skxmlc.datasets._description import Description
from skxmlc.datasets._guess_rows import Hints
from skxmlc.datasets._layouts import first_rows, is_bracketed_word, read_cells, read_label_cells
from skxmlc.datasets._records import NUMBERED_LABEL
from skxmlc.labels import preview_names

_SURE = ",;|"
_LIKELY = ("#", " ", "\t", "/", "+", "&", ":")  # A label may hold these too.
_FLAG_WORDS = {"0", "1", "0.0", "1.0", "true", "false"}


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


def _likeliest_separator(cells: Counter[str], marks: list[str], spaced: bool) -> tuple[Any, str]:
    """Return the separator, and any doubt of it. `spaced` says that the file's form has spaces."""
    if broken := [cell for cell in cells if "\n" in cell]:
        if len(marks) == 1 and all(f"{marks[0]}\n" in cell for cell in broken):
            return marks[0], ""  # A long cell was wrapped.
        return "\n", f"although some hold {marks[0]!r}" if marks else ""
    if marks:
        repeat = 2 * len(cells) <= cells.total() >= 10 and any(", " in cell for cell in cells)
        is_odd = repeat and not _looks_joined(cells, ",")
        return marks[0], "although the parts always come together" * is_odd
    is_numeric = all(re.fullmatch(r"[\d\s]+", cell) for cell in cells)
    if any(" " in cell for cell in cells) and (is_numeric or spaced):
        return " ", "as in LibMultiLabel's form" * (not (is_numeric or _looks_joined(cells, " ")))
    return False, ""


def _guess_separator(columns: Columns, at: int, description: Description, hints: Hints) -> Any:
    """Return what stands between the labels of a column's cells, or False."""
    keys, read = read_cells(columns, at, description.keep_brackets)
    values, earlier = list(map(read.__getitem__, keys)), hints.like.get("label_separator")
    cells = Counter([value for value in values if isinstance(value, str)])
    for mark in [earlier, None, *_SURE, "\n", *_LIKELY] if cells and hints.known else ():
        if all(label in hints.known for cell in cells for label in split(cell, mark)):
            return mark or False
    marks = [earlier or "\n", "\n", *_SURE, *_LIKELY]
    firsts = {mark: cell for mark in marks if (cell := next((c for c in cells if mark in c), ""))}
    if earlier in firsts:
        return earlier
    if len(sure := [mark for mark in _SURE if mark in firsts]) > 1 and "\n" not in firsts:
        cause = f"the labels hold both {preview_names(sure)}. Name one (--label-separator)."
        raise columns.fault(max(values.index(firsts[mark]) for mark in sure), cause)
    is_first = any(map(columns.sample, range(at + 1, len(columns.keys))))
    mark, doubt = _likeliest_separator(cells, sure, is_first and description.header is False)
    if mark and (doubt := f"but training's were split at {earlier!r}" if earlier else doubt):
        doubt = f"the labels are split at {mark!r}, {doubt}."
        columns.caution(values.index(firsts[mark]), doubt, "--label-separator")
    for likely in () if mark else _LIKELY:
        example = next((cell for cell in cells if likely in cell.strip(likely)), "://")
        if "://" not in example and _looks_joined(cells, likely):
            doubt = f"{example!r:.60} is read as one label, but may be several."
            columns.caution(values.index(example), doubt, f"--label-separator {likely!r}")
            break
    return mark


def _are_flag_columns(columns: Columns, several: list[int]) -> bool:
    flags = [as_flag(cell) is not None for at in several for cell in columns.sample(at)]
    numbered = all(NUMBERED_LABEL.fullmatch(columns.keys[at]) for at in several)
    return bool(flags) and sum(flags) >= (0.98 if numbered else 0.8) * len(flags)


def _is_multi_hot(columns: Columns, at: int, description: Description) -> bool:
    """Tell whether cells are lists of 0 and 1 that could not all be the ids 0 and 1."""
    for cell in read_cells(columns, at, description.keep_brackets)[1].values():
        labels = re.findall(r"[\w.]+", cell) if isinstance(cell, str) else cell
        if any(isinstance(x, Exact | ExactNumber) or tidy(x) not in _FLAG_WORDS for x in labels):
            return False
    flags = [[as_flag(label) for label in row] for row in read_label_cells(columns, description)]
    widths = {len(row) for row in flags if row}
    is_one_hot = widths == {2} and [True, False] in flags and [False, True] in flags
    has_repeats = any(len(set(row)) < len(row) for row in flags)
    return (is_one_hot or has_repeats) and (max(widths) > 2 or len(widths) == 1)


def guess_layout(columns: Columns, description: Description, hints: Hints) -> None:
    """Settle all that reading the labels of each row needs."""
    several = columns.find(description.label_column)
    if description.layout is None and len(several) > 1 and _are_flag_columns(columns, several):
        description.layout = "column per label"
    if description.layout == "column per label":
        return
    if description.keep_brackets is None:
        cells = [cell for at in several for cell in read_cells(columns, at, False)[1].values()]
        has_bare_labels = str in set(map(type, cells))
        description.keep_brackets = has_bare_labels and any(map(is_bracketed_word, cells))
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


def guess_merging(columns: Columns, description: Description, texts: Any, rows: Any) -> bool:
    """Tell whether a document has a row for each of its labels. Only its id is firm evidence."""
    id_column = columns.find(description.id_column)
    ids = columns.cells[id_column[0]] if id_column else texts
    single = max(map(len, rows)) < 2
    in_one_cell = description.layout == "cell" and len(description.label_column) == 1
    if not in_one_cell or not (single or id_column) or len(set(map(str, ids))) == len(ids):
        return False
    new = [row for row, first in enumerate(first_rows(ids, texts)) if rows[row] != rows[first]]
    if new and not (single and id_column) and (id_column or 20 * len(new) > len(texts)):
        doubt = f"{len(new):,} rows repeat an earlier row's text with other labels, and stay apart."
        columns.caution(new[0], doubt, "--merge-rows or --no-merge-rows")
    return bool(new and single and id_column)
