"""Split delimited text into records, with the csv module."""

import csv
import io
import re
from collections.abc import Callable
from itertools import chain, islice
from typing import Any, NamedTuple

from skxmlc.datasets._streams import caution, fault

DELIMITERS = "\t,;|"
WHOLE_LINE = "\0"  # The delimiter of a table with one column. No text holds it.
HEADER_SEARCH = 50  # How many lines are searched, since titles and notes may stand above a header.
_QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')


class Records(NamedTuple):
    lines: list[int]
    rows: list[Any]  # Each is a sequence of cells. An empty line has none.


def _reader(text: str, delimiter: str, **dialect: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    return csv.reader(io.StringIO(text), delimiter=delimiter, **dialect)


def first_lines(text: str) -> list[str]:
    return [line.rstrip("\n") for line in islice(io.StringIO(text[: 1 << 20]), HEADER_SEARCH)]


def split_line(line: str, delimiter: str) -> list[str]:
    return next(_reader(line, delimiter, skipinitialspace=delimiter != " "), [])


def first_records(text: str, delimiter: str) -> list[list[str]]:
    """Return the first records, however the quotes are broken."""
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    return list(islice(_reader(text[: 1 << 20], delimiter, quoting=quoting), HEADER_SEARCH))


def _quoted_records(source: Any, text: str, n_above: int, delimiter: str) -> Records:
    reader = _reader(text, delimiter, strict=True, skipinitialspace=delimiter != " ")
    lines, rows = [n_above + 1], []
    try:
        for cells in reader:
            rows.append(tuple(cells))  # The garbage collector soon leaves tuples of text alone.
            lines.append(n_above + reader.line_num + 1)
    except csv.Error as error:
        cause = (
            f'a quoted field is broken ({error}). Close its ", and write each " inside it as "".'
        )
        raise fault(source, lines[-1], cause) from None
    return Records(lines[:-1], rows)


def _plain_records(text: str, n_above: int, delimiter: str) -> Records:
    """Quotes are plain text, unless every one belongs to a quoted field."""
    rows = list(map(tuple, _reader(text, delimiter, quoting=csv.QUOTE_NONE)))
    if '"' in text and all(_QUOTED.fullmatch(c) for c in chain.from_iterable(rows) if '"' in c):
        rows = [tuple(c[1:-1].replace('""', '"') if '"' in c else c for c in row) for row in rows]
    return Records(list(range(n_above + 1, n_above + 1 + len(rows))), rows)


def read_delimited(
    source: Any, text: str, n_above: int, delimiter: str, shape: Callable[[Records], Any]
) -> Any:
    """Return what `shape` makes of the records below `n_above` lines. It refuses ragged ones.

    Programs write tab-separated text without quoting, and spreadsheets with it, so both are tried.
    """
    text = text.split("\n", n_above)[-1] if n_above else text
    if delimiter == "\t":
        try:
            return shape(_plain_records(text, n_above, delimiter))
        except ValueError as plain_fault:
            try:
                return shape(_quoted_records(source, text, n_above, delimiter))
            except ValueError:
                raise plain_fault from None
    try:
        records = _quoted_records(source, text, n_above, delimiter)
    except ValueError:
        if delimiter != WHOLE_LINE:
            raise
        caution(source, None, "its quotes do not follow CSV's rules, so each line is one record.")
        records = _plain_records(text, n_above, delimiter)
    return shape(records)
