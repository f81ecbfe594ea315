"""Guess the format of a file of texts, and where its table starts."""

import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

from skxmlc.datasets._by_line import PREFIXED
from skxmlc.datasets._cells import PREFIX, as_flag
from skxmlc.datasets._columns import is_empty, tidy
from skxmlc.datasets._delimited import NUMBERED_LABEL, n_filled
from skxmlc.datasets._description import TableDescription, listed
from skxmlc.datasets._guess_format import (
    DELIMITERS,
    HEADER_SEARCH,
    Start,
    find_start,
    first_lines,
    guess_container,
    refuse_other_format,
    settle_start,
)
from skxmlc.datasets._guess_roles import LABEL_NAMES, TEXT_NAMES, guess_positions, is_id
from skxmlc.datasets._looks import holds_flags
from skxmlc.datasets._readers import File, read_columns
from skxmlc.datasets._streams import caution, fault, suffix_of
from skxmlc.labels import preview_names

_PREFIX_AT_AN_END = re.compile(rf"^\s*{PREFIX}\S|\s{PREFIX}\S+\s*$")
_AS_LINES = "Convert it, or to read each line as a text, say so (--read-as format=lines)."


class Hints(NamedTuple):
    """What helps a guess, besides the file."""

    labelled: bool
    like: Mapping[str, Any]  # How an earlier file was read. It counts wherever it fits.
    known: Container[Any] | None  # The labels that the caller expects.


def _header_strength(description: TableDescription, hints: Hints) -> Any:
    """Return a function that is 2 for a row that names a text and labels, and 1 for either."""

    def names(role: str, usual: tuple[str, ...]) -> set[str]:
        earlier = hints.like.get(role) if hints.like.get("header") else None
        given = [*listed(getattr(description, role)), *listed(earlier)]
        return {*usual, *(tidy(one) for one in given if not str(one).lstrip("-").isdecimal())}

    texts, labels = names("text_column", TEXT_NAMES), names("label_column", LABEL_NAMES)

    def strength(row: Sequence[Any]) -> int:
        keys, is_wide = [tidy(cell) for cell in row], len(row) > 1
        has_text = not texts.isdisjoint(keys)
        has_labels = is_wide and any(key in labels or NUMBERED_LABEL.fullmatch(key) for key in keys)
        if has_text and has_labels:
            return 2
        has_id = is_wide and is_id(keys[0]) and " " not in keys[0]
        has_name = has_labels or has_id or (has_text and (is_wide or not hints.labelled))
        return int(has_name and all(len(key) <= 200 for key in keys))

    return strength


def _stands_over_flags(start: Start) -> bool:
    """Tell whether the first row names at least two columns of 0 and 1."""
    first, *body = start.rows[start.at :]
    columns = zip(first, *(row for row in body if len(row) == len(first)), strict=True)
    filled = [(name, [cell for cell in cells if not is_empty(cell)]) for name, *cells in columns]
    n_flags = sum(as_flag(name) is None and holds_flags(cells) for name, cells in filled)
    return 2 <= n_flags < len(first)


def _is_fasttext(text: str, labelled: bool) -> bool:
    if labelled:
        return PREFIXED.search(text[:100_000]) is not None
    lines = [line for line in first_lines(text) if line.strip()]
    return 2 * sum(_PREFIX_AT_AN_END.search(line) is not None for line in lines) > len(lines)


def _has_known_form(file: File, start: Start, hints: Hints) -> bool:
    """Tell whether lines are the rows of a table, with this header or in a form without one."""
    trial = copy(file)
    trial.description = copy(file.description)
    trial.description.settle(format="delimited")
    with suppress(ValueError):
        settle_start(trial, start._replace(at=0), bool(start.strength))
        columns = read_columns(trial)
        return bool(start.strength or guess_positions(columns, False, hints.like))
    return False


def _is_table_of_texts(file: File, start: Start, hints: Hints) -> bool:
    """Tell a table from one text per line. Only an unmistakable header or form counts."""
    mark, first = start.delimiter, first_lines(file.text)[start.at]
    is_txt, line, doubt = suffix_of(file.source) == ".txt", start.at + 1, None
    if start.strength == 2:
        if not (is_txt and start.at and mark != "\t"):
            return True
        doubt = "this is read as a text. If it is a header, name the text (--text-column)."
    elif start.strength and not start.at:
        if mark and f"{mark} " not in first and _has_known_form(file, start, hints):
            return True
        if not is_txt and first in ("text", *hints.like.get("text_column", ())):
            return True
        if first == tidy(first):
            doubt = f"{first!r} is read as a text. If it is a header, say so (--header)."
    elif mark == "\t" and not start.strength:
        if _stands_over_flags(start) or _has_known_form(file, start, hints):
            return True
        doubt = "each whole line is taken for one text. If the lines have columns, give the "
        doubt += "position of the text (--text-column)."
    if found := re.search(rf"^{PREFIX}\S", file.text[:100_000], re.MULTILINE):
        line = file.text.count("\n", 0, found.start()) + 1
        doubt = "few lines have fastText's labels, so each whole line is taken for one text."
    if doubt:
        caution(file.source, line, doubt)
    return False


def _guess_text_format(file: File, start: Start, hints: Hints, is_table: bool) -> str:
    has_header = start.strength == 2 or (start.strength and not start.at)
    if not has_header and _is_fasttext(file.text, hints.labelled):
        return "fasttext"
    if not has_header:
        refuse_other_format(file.source, file.text, "Convert it." if is_table else _AS_LINES)
    if is_table or (file.description.header is None and _is_table_of_texts(file, start, hints)):
        return "delimited"
    return "lines"


def _settle_table(file: File, start: Start, hints: Hints, by_position: bool) -> None:
    """Settle whether there is a header. Only tabs, or the user, make a table without one."""
    description, like = file.description, hints.like
    has_header = bool(start.strength) or _stands_over_flags(start)
    like_earlier = like.get("header") is False and start.delimiter == like.get("delimiter")
    by_name = not by_position and (description.text_column or description.label_column)
    may_lack_one = by_position or (
        not by_name and (like_earlier or start.delimiter in ("\t", None))
    )
    is_open = description.header is None
    if is_open and not has_header and not may_lack_one:
        start = find_start(file, _header_strength(description, hints), HEADER_SEARCH)
        if not (has_header := bool(start.strength)):
            wanted = description.label_column or LABEL_NAMES if hints.labelled else None
            raise fault(
                file.source,
                start.at + 1,
                "found no header with a column named "
                f"{preview_names(wanted or description.text_column or TEXT_NAMES)}; the file "
                f"starts with {preview_names(str(cell)[:60] for cell in start.rows[start.at])}. "
                "Add one, or give the columns' names or positions (--text-column, --label-column).",
            )
    if not (hints.labelled or has_header or description.header):
        start = start._replace(at=0)  # Every record gets an answer.
    first, below = start.rows[start.at], start.rows[start.at + 1 :]
    shown, may_be_data = preview_names(first), is_open and may_lack_one and len(first) > 1
    if may_be_data and start.strength == 1 and start.n_unlike < 1:
        if any(" " in tidy(cell) and tidy(cell) not in LABEL_NAMES for cell in first):
            doubt = f"{shown} is taken for a header. If it is a row, say so (--no-header)."
            caution(file.source, start.at + 1, doubt)
    elif may_be_data and not has_header and hints.labelled:
        is_title = n_filled(first) == 1 and sum(n_filled(row) == 1 for row in below) < (
            len(below) / 10 - 1
        )
        are_names = all(re.fullmatch(r"([A-Za-z][\w-]*( \w+)?)?", tidy(cell)) for cell in first)
        if is_title or start.n_unlike > 0 or (are_names and not start.n_unlike):
            doubt = f"{shown} is read as data. If it is a header, say so (--header); if it is a "
            caution(file.source, start.at + 1, doubt + "title, skip it (--read-as skip_rows=1).")
    settle_start(file, start, has_header)
    is_spaced = any(len(row) > 1 and not any(row) for row in start.rows[: start.at])
    description.settle(skip_empty_rows=hints.labelled or is_spaced)
    if description.format == "delimited" and description.header:
        # A file that quotes every field means the spaces round a text.
        description.settle(strip=file.text.split("\n", description.skip_rows)[-1][:1] != '"')


def guess_table_format(file: File, hints: Hints) -> None:
    """Settle all that reading the columns of a file of texts needs."""
    description = file.description
    given = [*listed(description.text_column), *listed(description.label_column)]
    by_position = bool(given) and all(isinstance(one, int) or one.isdecimal() for one in given)
    says_table = description.text_column or description.id_column not in (None, False)
    is_table = bool(hints.labelled or says_table or description.delimiter or description.header)
    is_table |= suffix_of(file.source) in (".csv", ".tsv")
    guess_container(file, hints.like, may_be_lines=not is_table or description.format == "lines")
    if description.format in (None, "delimited", "workbook"):
        marks = DELIMITERS + (hints.like.get("delimiter") or "")
        start = find_start(file, _header_strength(description, hints), int(not by_position), marks)
        if description.format is None:
            description.format = _guess_text_format(file, start, hints, is_table)
        if description.format in ("delimited", "workbook"):
            _settle_table(file, start, hints, by_position)
    if description.format in ("lines", "fasttext"):
        description.settle(skip_empty_rows=hints.labelled)
    if description.format == "folder" and not hints.labelled:
        description.label_column = False
    description.settle(strip=description.format not in ("lines", "jsonl", "parquet", "frame"))
