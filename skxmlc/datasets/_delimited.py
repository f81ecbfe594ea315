"""Split delimited text into records, and make columns of those or of a worksheet's rows."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from skxmlc.datasets._columns import Columns, is_empty, tidy
from skxmlc.datasets._description import Description
from skxmlc.datasets._streams import caution, fault

NUMBERED_LABEL = re.compile(
    r"((label|tag|target|subject|topic|keyword)s?|categor(y|ies)|class(es)?)[ _./-]?\d+"
)
_field_limit = threading.Lock()


class Records(NamedTuple):
    lines: list[int]
    rows: list[Any]  # Each is a sequence of cells. An empty line has none.


def n_filled(row: Sequence[Any]) -> int:
    return sum(not is_empty(cell) for cell in row)


@contextmanager
def csv_reader(text: str, delimiter: Any, quoting: Any, strict: bool = False) -> Iterator[Any]:
    """Give a reader for fields of any length. The limit is the process's, so it is put back."""
    with _field_limit:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            yield csv.reader(
                io.StringIO(text),
                delimiter=delimiter or "\0",  # No text holds this one.
                quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
                skipinitialspace=bool(quoting) and delimiter != " ",
                strict=strict,
            )
        finally:
            csv.field_size_limit(limit)


def split_records(source: Any, text: str, description: Description) -> Records:
    """Return the records below the skipped lines."""
    n_above = description.skip_rows or 0
    text = "".join(text.split("\n", n_above)[n_above:])
    lines, rows = [n_above + 1], []
    with csv_reader(text, description.delimiter, description.quoting, strict=True) as reader:
        try:
            for cells in reader:
                rows.append(tuple(cells))  # The garbage collector soon leaves tuples of text alone.
                lines.append(n_above + reader.line_num + 1)
        except csv.Error as error:
            cause = f'a quoted field is broken ({error}). Close its ", and double each " inside it.'
            raise fault(source, lines[-1], cause) from None
    return Records(lines[:-1], rows)


def as_columns(source: Any, records: Records, description: Description, ragged: bool) -> Columns:
    """Give every record the table's width, and drop what is not a record.

    If the table is `ragged`, any row may end early. Otherwise only numbered label columns after the
    first may be left off.
    """
    lines, rows = records
    if not any(rows):
        raise fault(source, None, "there are no rows below those that are skipped.")
    header = rows[0] if description.header else None
    widths = Counter(map(len, filter(None, rows)))
    width = len(header) if header else max(widths) if ragged else widths.most_common(1)[0][0]
    names = [str(name).strip() for name in header or range(1, width + 1)]
    named = [at for at, name in enumerate(names) if name]
    optional = [at for at in named if NUMBERED_LABEL.fullmatch(tidy(names[at]))][1:]
    least = 1 if ragged else max(set(named).difference(optional), default=0) + 1
    keeps_empty, start = not description.skip_empty_rows, int(header is not None)
    lines, rows, repeat = lines[start:], rows[start:], header if width > 1 else None
    while rows and not any(rows[-1]) and len(rows[-1]) < width:
        del lines[-1], rows[-1]
    odd = [
        at
        for at, row in enumerate(rows)
        if len(row) != width or is_empty(row[0]) or row == repeat  # Few rows need a closer look.
    ]
    dropped = set()
    for at in odd:
        row = rows[at]
        if not n_filled(row) and not (keeps_empty and (len(row) >= width or width == 1)):
            dropped.add(at)
        elif row == repeat:
            dropped.add(at)
            if keeps_empty:
                caution(source, lines[at], "this repeats the header, so it is not a record.")
        elif (len(row) < least and width > 1) or n_filled(row[width:]):
            usual = f"{'the header has' if header else 'most rows have'} {width}"
            advice = "Put quotes round a field that holds the delimiter or a line break."
            raise fault(source, lines[at], f"there are {len(row)} fields, but {usual}. {advice}")
        else:
            rows[at] = (*row, *[""] * width)[:width]
    if dropped:
        lines, rows = ([x for at, x in enumerate(xs) if at not in dropped] for xs in (lines, rows))
    cells: list[Sequence[Any]] = [[row[at] for row in rows] for at in range(width)]
    return Columns(source, names, cells, lines, records.lines[0])
