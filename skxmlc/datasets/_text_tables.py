"""Recognise the format of a text, and find the header and delimiter of a delimited one."""

import re
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from skxmlc.datasets._by_line import (
    is_fasttext,
    is_json,
    numbered_lines,
    read_fasttext,
    read_json,
    read_lines,
)
from skxmlc.datasets._cells import PREFIX
from skxmlc.datasets._columns import Columns, tidy
from skxmlc.datasets._delimited import (
    DELIMITERS,
    WHOLE_LINE,
    first_lines,
    first_records,
    read_delimited,
    split_line,
)
from skxmlc.datasets._grid import (
    as_columns,
    caution_of_skipped,
    find_named_header,
    first_full_row,
    header_strength,
    is_header_of_flags,
)
from skxmlc.datasets._options import LABEL_NAMES, TEXT_NAMES, Options
from skxmlc.datasets._roles import guess_positions
from skxmlc.datasets._streams import caution, fault, suffix_of
from skxmlc.labels import preview_names

_TABLE_ENDINGS = (".csv", ".tsv")


def _delimiters(options: Options) -> list[str]:
    earlier = options.like.get("delimiter") or ""
    return list(dict.fromkeys(options.delimiter or DELIMITERS + earlier))


def _named_header(
    text: str, options: Options, anywhere: bool = False
) -> tuple[int, str, int] | None:
    """Return the lines above a header with known names, its delimiter and its strength."""
    lines, found = first_lines(text), []
    for mark in _delimiters(options):
        rows = [split_line(line, mark) for line in lines]
        if (at := find_named_header(rows, options, anywhere=anywhere)) is not None:
            found.append((header_strength(rows[at], options), len(rows[at]), at, mark))
    if not found:
        return None
    strength, width, at, mark = max(found, key=lambda one: (one[0], -one[2], one[1]))
    return at, mark if width > 1 else WHOLE_LINE, strength


def _common_delimiter(text: str, options: Options) -> str:
    """Return the delimiter that splits most of the first records equally."""

    def n_equal(mark: str) -> float:
        widths = [len(row) for row in first_records(text, mark) if row]
        width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
        # Commas and bars are common inside cells, and tabs are not.
        return (count if width > 1 and 2 * count > len(widths) else 0) * (1 + (mark == "\t"))

    mark = max(_delimiters(options), key=n_equal)
    return mark if n_equal(mark) or options.delimiter else WHOLE_LINE


def _read_table(
    source: Any, text: str, options: Options, n_above: int, mark: str, has_header: bool
) -> Columns:
    lines = first_lines(text)
    above = [split_line(line, mark) for line in lines[:n_above]]
    spaced = any(len(row) > 1 and not any(row) for row in above)
    shape = partial(
        as_columns, source, "delimited", options=options, has_header=has_header, spaced=spaced
    )
    columns = read_delimited(source, text, n_above, mark, shape)
    caution_of_skipped(source, above, columns.names)
    if above and not has_header and any(any(row) for row in above):
        caution(source, n_above + 1, "the table starts here, and the lines above it are skipped.")
    columns.delimiter = None if mark == WHOLE_LINE else mark
    columns.padded = not (has_header and lines[n_above].startswith('"'))
    return columns


def _read_unnamed(source: Any, text: str, options: Options) -> Columns | None:
    """Read a table that has no header, or one without any known name."""
    mark = _common_delimiter(text, options)
    rows = [split_line(line, mark) for line in first_lines(text)]
    start = first_full_row(rows)
    if options.header or (options.header is None and is_header_of_flags(rows[start:])):
        return _read_table(source, text, options, start, mark, True)
    like_earlier = options.like.get("header") is False and mark == options.like.get("delimiter")
    if options.header is False or options.by_position:
        return _read_table(source, text, options, start if options.labelled else 0, mark, False)
    if not (like_earlier or mark == "\t") or options.text_column or options.label_column:
        return None
    if options.labelled:
        columns = _read_table(source, text, options, start, mark, False)
        return columns if guess_positions(columns, options) else None
    with suppress(ValueError):
        columns = _read_table(source, text, options, 0, mark, False)
        if guess_positions(columns, options):
            return columns
    caution(
        source,
        None,
        "each whole line is taken for one text. If the lines have columns, give the position of "
        "the text (--text-column).",
    )
    return read_lines(source, text)


def _read_texts_or_table(source: Any, text: str, options: Options, header: Any) -> Columns | None:
    """In a file that may hold one text per line, only an unmistakable header counts."""
    n_above, mark, strength = header
    first, is_txt = first_lines(text)[n_above], suffix_of(source) == ".txt"
    if strength == 2 and not (is_txt and n_above and mark != "\t"):
        return _read_table(source, text, options, n_above, mark, True)
    if n_above:
        if strength == 2:
            doubt = "this is read as a text. If it is a header, name the text (--text-column)."
            caution(source, n_above + 1, doubt)
        return None
    if mark != WHOLE_LINE and f"{mark} " not in first:
        with suppress(ValueError):
            return _read_table(source, text, options, 0, mark, True)
    elif first in ("text", *options.like.get("text_column", ())) and not is_txt:
        return _read_table(source, text, options, 0, mark, True)
    if first == tidy(first):
        doubt = f"{first!r} is read as a text. If it is a header, say so (--header)."
        caution(source, 1, doubt)
    return None


def read_text_table(source: Any, text: str, options: Options) -> Columns:
    """Recognise the format of a text, and read it."""
    is_table = bool(
        options.labelled
        or options.text_column
        or options.id_column
        or options.delimiter
        or options.header
        or suffix_of(source) in _TABLE_ENDINGS
    )
    if not text or (text.isspace() and is_table):
        raise fault(source, None, "the file is empty.")
    if is_json(source, text, options):
        return read_json(source, text)
    header = None if options.header is False else _named_header(text, options)
    if is_fasttext(text, options) and not (header and (header[0] == 0 or header[2] == 2)):
        return read_fasttext(source, text, options)
    if options.header is False and not is_table:
        return read_lines(source, text)
    if header and is_table:
        return _read_table(source, text, options, header[0], header[1], True)
    columns = _read_texts_or_table(source, text, options, header) if header else None
    if columns is None and (is_table or "\t" in text[:100_000]):
        columns = _read_unnamed(source, text, options)
    if columns is not None:
        return columns
    if not is_table:
        if found := re.search(rf"^{PREFIX}\S", text[:100_000], re.MULTILINE):
            doubt = "few lines have fastText's labels, so each whole line is taken for one text."
            caution(source, text.count("\n", 0, found.start()) + 1, doubt)
        return read_lines(source, text)
    if header := _named_header(text, options, anywhere=True):
        return _read_table(source, text, options, header[0], header[1], True)
    line, first = next(numbered_lines(text))
    wanted = options.label_column or LABEL_NAMES if options.labelled else None
    raise fault(
        source,
        line,
        "found no header with a column named "
        f"{preview_names(wanted or options.text_column or TEXT_NAMES)}; the file starts "
        f"{first[:60]!r}. Add a header, or give the columns' names or positions (--text-column, "
        "--label-column).",
    )
