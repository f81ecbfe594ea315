"""Turn the label columns of a table into each row's labels, whatever their layout."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from skxmlc.datasets._cells import Bracketed, Exact, ExactNumber, Joined, as_flag, read_cell
from skxmlc.datasets._columns import Columns, is_empty
from skxmlc.datasets._options import Options, is_numbered_label
from skxmlc.datasets._roles import Roles
from skxmlc.datasets._separators import find_separator, split

_FLAG_WORDS = {"0", "1", "0.0", "1.0", "true", "false"}


class Labels(NamedTuple):
    rows: list[list[Any]]  # Rows with the same cell share one list.
    layout: str
    separator: str | None = None
    classes: list[Any] | None = None  # Every label in order, if the layout lists them.


def _is_single_label(value: Any) -> bool:
    """Among labels without brackets, "[deleted]" and "<br>" are labels just as they stand."""
    if type(value) is Bracketed:
        return len(value) == 1 and ":" not in value[0]
    return type(value) is Joined and "," not in value


def _read_cells(columns: Columns, at: int) -> tuple[list[Any], dict[Any, Any]]:
    """Return a key for each row, and each key's reading. Equal texts are read only once."""
    cells = columns.cells[at]
    keys: list[Any] = [cell if type(cell) is str else row for row, cell in enumerate(cells)]
    read: dict[Any, Any] = dict.fromkeys(keys)
    for key in read:
        try:
            read[key] = read_cell(key if type(key) is str else cells[key])
        except (ValueError, RecursionError) as error:
            raise columns.fault(keys.index(key), str(error)) from None
    kinds = set(map(type, read.values()))
    if str in kinds and kinds & {Joined, Bracketed}:
        read.update([(key, key.strip()) for key, value in read.items() if _is_single_label(value)])
    return keys, read


def _from_cells(columns: Columns, at: int, options: Options, *, may_split: bool = True) -> Labels:
    keys, read = _read_cells(columns, at)
    values = list(map(read.__getitem__, keys))

    def refuse(cell: str, cause: str) -> None:
        raise columns.fault(values.index(cell), cause)

    def caution(cell: str, doubt: str) -> None:
        columns.caution(values.index(cell), doubt)

    separator = options.label_separator
    if may_split:
        counts = Counter([value for value in values if isinstance(value, str)])
        spaced = not columns.has_header and any(
            map(columns.sample, range(at + 1, len(columns.keys)))
        )
        separator = find_separator(counts, options, spaced, refuse, caution)
    for key, value in read.items():
        if isinstance(value, str):
            read[key] = split(value, separator or ("," if type(value) is Joined else None))
    return Labels(list(map(read.__getitem__, keys)), "cell", separator)


def _is_flag_word(label: Any) -> bool:
    return not isinstance(label, Exact | ExactNumber) and str(label).lower() in _FLAG_WORDS


def _from_multi_hot(columns: Columns, labels: Labels) -> Labels:
    """Lists of 0 and 1 mark columns, unless they could all be the ids 0 and 1."""
    if not all(_is_flag_word(label) for row in labels.rows for label in row):
        return labels
    flags = [[as_flag(label) for label in row] for row in labels.rows]
    widths = Counter(len(row) for row in flags if row)
    is_one_hot = set(widths) == {2} and [True, False] in flags and [False, True] in flags
    if not is_one_hot and all(len(set(row)) == len(row) for row in flags):
        return labels
    width = widths.most_common(1)[0][0]
    if max(widths) < 3 and len(widths) > 1:
        return labels
    for number, row in enumerate(flags):
        if len(row) not in (0, width):
            cause = f"this list of 0 and 1 has {len(row)} entries, but most have {width}."
            raise columns.fault(number, cause)
    rows = [[column for column, flag in enumerate(row) if flag] for row in flags]
    return Labels(rows, "multi-hot", labels.separator, list(range(width)))


def _from_flag_columns(columns: Columns, several: list[int]) -> Labels:
    names = [columns.names[at] for at in several]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise columns.fault(None, f"two label columns are called {repeated[0]!r}.")
    rows: list[list[Any]] = [[] for _ in range(len(columns))]
    for name, at in zip(names, several, strict=True):
        for row, cell in enumerate(columns.cells[at]):
            if cell != "0" and (flag := as_flag(cell)) is not False:
                if flag is None:
                    raise columns.fault(
                        row,
                        f"the column {name!r} holds {cell!r:.30} among its 0 and 1. Mend it, or "
                        "name the label columns (--label-column).",
                    )
                rows[row].append(name)
    return Labels(rows, "column per label", classes=names)


def _are_flag_columns(columns: Columns, several: list[int]) -> bool:
    flags = [as_flag(cell) is not None for at in several for cell in columns.sample(at)]
    numbered = all(is_numbered_label(columns.keys[at]) for at in several)
    return bool(flags) and sum(flags) >= (0.98 if numbered else 0.8) * len(flags)


def read_labels(columns: Columns, roles: Roles, options: Options) -> Labels:
    several = roles.labels
    if len(several) == 1:
        labels = _from_multi_hot(columns, _from_cells(columns, several[0], options))
    elif _are_flag_columns(columns, several):
        labels = _from_flag_columns(columns, several)
    else:
        parts = [
            _from_cells(columns, at, options, may_split=not is_numbered_label(columns.keys[at]))
            for at in several
        ]
        by_row = zip(*(part.rows for part in parts), strict=True)
        rows = [[label for cell in cells for label in cell] for cells in by_row]
        separator = next((part.separator for part in parts if part.separator), None)
        labels = Labels(rows, "several columns", separator)
    return labels


def _first_rows(ids: Sequence[Any], texts: list[str]) -> list[int]:
    """Return the first row of each row's document. Its later rows may leave the text out."""
    by_id: dict[str, int] = {}
    by_both: dict[tuple[str, str], int] = {}
    firsts = []
    for row, (key, text) in enumerate(zip(ids, texts, strict=True)):
        if is_empty(key):
            firsts.append(row)
            continue
        first = by_id.setdefault(str(key).strip(), row)
        firsts.append(by_both.setdefault((str(key).strip(), text), row) if text else first)
    return firsts


def find_documents(
    columns: Columns, roles: Roles, texts: list[str], labels: Labels, options: Options
) -> list[int] | None:
    """Return each row's document, as its first row, if there is a row per document and label."""
    merge = options.merge_rows
    if merge is None and options.like.get("merge_rows") is not None:
        merge = options.like["merge_rows"]
    ids = texts if roles.id is None else columns.cells[roles.id]
    if merge is False or (not merge and labels.layout != "cell"):
        return None
    single = max(map(len, labels.rows)) < 2
    if not merge and (not (single or roles.id is not None) or len(set(map(str, ids))) == len(ids)):
        return None
    firsts = _first_rows(ids, texts)
    new = [row for row, first in enumerate(firsts) if labels.rows[row] != labels.rows[first]]
    if merge or (new and single and roles.id is not None):
        return firsts
    if new and (roles.id is not None or 20 * len(new) > len(texts)):
        columns.caution(
            new[0],
            f"{len(new):,} rows repeat an earlier row's text with other labels, and are kept as "
            "rows of their own. If a document has a row for each label, merge them (--merge-rows).",
        )
    return None
