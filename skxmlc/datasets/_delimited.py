"""Split CSV and TSV text, as people really save it, into a header and records."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from skxmlc.datasets._streams import fault

Record = tuple[int, list[str]]  # A line number and its cells.

_DELIMITERS = "\t,;|"
_HEADER_SEARCH = 50  # Lines; titles and notes may stand above the header.
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def tidy(name: str) -> str:
    return name.strip().strip('"').strip().lower()


def find_header(
    text: str, delimiter: str | None, is_header: Callable[[list[str]], bool]
) -> tuple[int, str] | None:
    """Return the number of lines above the header, and the delimiter that splits it most."""
    for n_above, line in enumerate(islice(io.StringIO(text[: 1 << 20]), _HEADER_SEARCH)):
        options = [(line.split(mark), mark) for mark in delimiter or _DELIMITERS]
        fitting = [
            (len(cells), mark) for cells, mark in options if is_header(list(map(tidy, cells)))
        ]
        if fitting:
            return n_above, max(fitting, key=lambda option: option[0])[1]
    return None


def _is_blank(cells: list[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def _quoted_records(source: Any, text: str, n_above: int, delimiter: str) -> Iterator[Record]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=delimiter != " "
    )
    line = n_above + 1
    try:
        for cells in reader:
            yield line, cells
            line = n_above + reader.line_num + 1
    except csv.Error as error:
        cause = (
            f'a quoted field is broken ({error}). Close its ", and write each " inside it as "".'
        )
        raise fault(source, line, cause) from None


def _plain_records(text: str, n_above: int) -> list[Record]:
    """Split at tabs alone. Quotes are plain text, unless every one belongs to a quoted field."""
    records = [(line, row.split("\t")) for line, row in enumerate(text.split("\n"), n_above + 1)]
    if all(_QUOTED.fullmatch(cell) for _, cells in records for cell in cells if '"' in cell):
        for _, cells in records:
            cells[:] = [cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells]
    return records


def _checked(source: Any, records: list[Record]) -> list[Record]:
    """Drop empty rows and repeats of the header, and give every record the header's width."""
    header = records[0][1]
    width = max(at for at, name in enumerate(header) if name.strip()) + 1
    kept = [records[0]]
    for line, cells in records[1:]:
        if _is_blank(cells) or cells == header:
            continue
        if len(cells) < width or not _is_blank(cells[len(header) :]):
            raise fault(
                source,
                line,
                f"there are {len(cells)} fields, but the header has {len(header)}. Put quotes "
                "round a field that holds the delimiter or a line break.",
            )
        kept.append((line, cells))
    return [(line, cells[:width]) for line, cells in kept]


def read_records(source: Any, text: str, n_above: int, delimiter: str) -> list[Record]:
    """Return the header, and then the rows."""
    text = text.split("\n", n_above)[-1]
    plain_fault = None
    if delimiter == "\t":
        try:
            return _checked(source, _plain_records(text, n_above))
        except (
            ValueError
        ) as error:  # A spreadsheet quotes the fields that hold tabs or line breaks.
            plain_fault = error
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    try:
        return _checked(source, list(_quoted_records(source, text, n_above, delimiter)))
    except ValueError as error:
        raise plain_fault or error from None
