"""Find the table in rows of cells, from delimited text or a worksheet: its header and its body."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from skxmlc.datasets._cells import as_flag
from skxmlc.datasets._columns import Columns, is_empty, numbered_names, tidy
from skxmlc.datasets._delimited import Records
from skxmlc.datasets._options import Options, is_id, is_numbered_label
from skxmlc.datasets._streams import caution, fault


def _n_filled(row: Sequence[Any]) -> int:
    return sum(not is_empty(cell) for cell in row)


def header_strength(row: Sequence[Any], options: Options) -> int:
    """Return 2 for a row that names a text and labels, 1 if it may be a header, and else 0."""
    keys = [tidy(cell) for cell in row]
    text, labels = options.names_text(keys), options.names_labels(keys)
    if text and labels:
        return 2
    if not all(len(key) <= 200 for key in keys):
        return 0
    with_id = len(keys) > 1 and is_id(keys[0]) and " " not in keys[0]
    return int(labels or with_id or (text and (len(keys) > 1 or not options.labelled)))


def find_named_header(
    rows: Sequence[Sequence[Any]], options: Options, *, anywhere: bool = False
) -> int | None:
    """Return which row is a header, by the names in it. Titles and notes may stand above it."""
    strengths = [header_strength(row, options) for row in rows]
    filled = [_n_filled(row) for row in rows]
    for at, strength in enumerate(strengths):
        is_title = filled[at] == 1 and 2 in strengths[at:] and len(rows[strengths.index(2)]) > 1
        # Below several rows that are as wide, a cell such as "class" is a label and not a name.
        n_as_wide = 0 if anywhere else sum(n >= filled[at] for n in filled[:at])
        if strength == 2 or (strength and not is_title and n_as_wide <= (not options.by_position)):
            return at
    return None


def first_full_row(rows: Sequence[Sequence[Any]]) -> int:
    """Return where a table starts whose header, if it has one, has no known name."""
    widths = Counter(len(row) for row in rows if _n_filled(row))
    width = max(widths, key=lambda n: (widths[n], n), default=0)
    least = 1 if len(rows) and _n_filled(rows[0]) and width <= 3 else 2
    full = (at for at, row in enumerate(rows) if len(row) >= width and _n_filled(row) >= least)
    return next(full, 0)


def is_header_of_flags(rows: Sequence[Sequence[Any]]) -> bool:
    """Tell whether the first row stands above at least two columns of 0 and 1."""
    first, *body = [row for row in rows if _n_filled(row)] or [()]
    columns = zip(first, *(row for row in body if len(row) == len(first)), strict=False)
    n_flags = sum(
        as_flag(name) is None and _n_filled(cells) > 0 and None not in map(as_flag, cells)
        for name, *cells in columns
    )
    return 2 <= n_flags < len(first)


def as_columns(
    source: Any, form: str, records: Records, options: Options, *, has_header: bool, spaced: bool
) -> Columns:
    """Give every record the table's width, and drop what is not a record.

    `spaced` says that the file uses rows of empty cells for spacing, as it does above its header.
    """
    lines, rows = records
    header = list(rows[0]) if has_header else None
    width = (
        len(rows[0]) if has_header else Counter(map(len, filter(None, rows))).most_common()[0][0]
    )
    names = [str(name).strip() for name in header] if header else numbered_names(width)
    named = [at for at, name in enumerate(names) if name]
    # Rows may end early only in numbered label columns, after the first of them.
    optional = set([at for at in named if is_numbered_label(tidy(names[at]))][1:])
    least = 1 if form == "workbook" else max(set(named) - optional, default=0) + 1
    keeps_empty = not options.labelled and not spaced
    start = int(has_header)
    lines, rows, first = lines[start:], rows[start:], rows[0] if has_header and width > 1 else None
    while rows and not any(rows[-1]) and len(rows[-1]) < width:
        del lines[-1], rows[-1]
    odd = [
        at
        for at, row in enumerate(rows)
        if len(row) != width or is_empty(row[0]) or row == first  # Few rows need a closer look.
    ]
    dropped = set()
    for at in odd:
        row = rows[at]
        if not _n_filled(row) and not (keeps_empty and (len(row) >= width or width == 1)):
            dropped.add(at)
        elif row == first:
            dropped.add(at)
            if not options.labelled:
                caution(source, lines[at], "this repeats the header, so it is not a record.")
        elif (len(row) < least and width > 1) or _n_filled(row[width:]):
            usual = f"the header has {width}" if header else f"most rows have {width}"
            raise fault(
                source,
                lines[at],
                f"there are {len(row)} fields, but {usual}. Put quotes round a field that holds "
                "the delimiter or a line break.",
            )
        else:
            rows[at] = (*row, *[""] * width)[:width]
    if dropped:
        lines, rows = ([x for at, x in enumerate(xs) if at not in dropped] for xs in (lines, rows))
    cells: list[Sequence[Any]] = [[row[at] for row in rows] for at in range(width)]
    return Columns(source, form, names, cells, lines, records.lines[0], has_header=has_header)


def caution_of_skipped(source: Any, above: Sequence[Sequence[Any]], header: Sequence[Any]) -> None:
    """Titles are narrower than the table. Anything else above it may have been data."""
    wide = [row for row in above if _n_filled(row) >= max(_n_filled(header), 2)]
    if len(wide) > 1:
        caution(
            source,
            len(above) + 1,
            f"this is taken for the header, and the {len(above)} lines above it are skipped. If "
            "they are data, say that there is no header (--no-header).",
        )
