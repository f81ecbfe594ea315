"""Guess how a source becomes columns: its format, encoding, sheet, delimiter and header.

Like every guess, these fill in only what the description leaves open, and caution where the
evidence is not firm.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from skxmlc.datasets._delimited import csv_reader, n_filled, split_records
from skxmlc.datasets._looks import compare_row
from skxmlc.datasets._readers import File
from skxmlc.datasets._streams import caution, fault, guess_encoding, suffix_of
from skxmlc.labels import preview_names

DELIMITERS = "\t,;|"
HEADER_SEARCH = 50  # How many lines are searched, since titles and notes may stand above a header.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"[^"\t\n]*+(?:""[^"\t\n]*+)*+"(?![^\t\n])')
_OTHER_FORMAT = re.compile(
    r"\s*(<\?xml|<!doctype|<(html|rdf:RDF)\b|%PDF-|\{\\rtf|@(prefix|base|relation)\s|%YAML"
    r"|prefix\s+\w*:\s*<|format-version:)",
    re.IGNORECASE,
)
_OTHER_ENDINGS = re.compile(
    r"\.(x?html?|xml|rdfs?|owl|ofn|omn|ttl|n[3tq]|trig|obo|jsonld|ya?ml|toml|pdf|rtf|mr[ck]|sql|bib)"
)

# Takes a row. Returns 2 if its names make it a header, 1 if they may, and else 0.
Strength = Callable[[Sequence[Any]], int]


class Start(NamedTuple):
    """Where a table starts, and how strongly that row's names say that it is a header."""

    delimiter: Any
    rows: list[Any]  # The file's first rows.
    at: int
    strength: int

    @property
    def n_unlike(self) -> int:
        return compare_row(self.rows[self.at], self.rows[self.at + 1 :])


def first_lines(text: str) -> list[str]:
    return text[: 1 << 20].split("\n", HEADER_SEARCH)[:HEADER_SEARCH]


def refuse_other_format(source: Any, text: str, advice: str, also: Any = None) -> None:
    """Refuse to take the lines of a file in another format for a list of labels or texts.

    `also` is a line in which the caller has found such a format's syntax.
    """
    if also or _OTHER_FORMAT.match(text) or _OTHER_ENDINGS.fullmatch(suffix_of(source)):
        line = also or text.lstrip().partition("\n")[0]
        cause = f"this is no table or plain list, but a format that is not read here: {line!r:.60}."
        raise fault(source, None, f"{cause} {advice}")


def _guess_sheet(file: File, earlier: Any) -> str:
    filled = [name for name, (sheet, _) in file.sheets.items() if sheet.height]
    visible = [name for name in filled if file.sheets[name][1]]
    if earlier in file.sheets or not filled:
        return earlier if filled else next(iter(file.sheets), "")
    if not visible:
        cause = f"the sheets with content, {preview_names(filled)}, are hidden. Name one (--sheet)."
        raise fault(file.source, None, cause)
    if len(visible) > 1:
        doubt = f"only the first of the sheets {preview_names(visible)} is read."
        caution(file.source, None, f"{doubt} Name one (--sheet).")
    return visible[0]


def _is_parquet_folder(folder: Path) -> bool:
    if any(folder.glob("[!.]*.txt")) or not (parts := list(folder.rglob("*.parquet"))):
        return False
    splits = {word for part in parts for word in re.findall("train|test|valid", part.name)}
    if len(splits) > 1:
        doubt = f"the files of {preview_names(sorted(splits))} are read as one table."
        caution(folder, None, f"{doubt} To keep them apart, name each file.")
    return True


def _is_json(file: File, may_be_lines: bool) -> bool:
    text, suffix = file.text, suffix_of(file.source)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\[\s*\{\s*"', text):
        return not (may_be_lines and suffix == ".txt")
    all_objects = all(line.lstrip()[:1] in "{" for line in first_lines(text))
    return bool(re.match(r'\s*\{\s*"', text)) and (all_objects or not may_be_lines)


def guess_container(file: File, like: Any, *, may_be_lines: bool = False) -> None:
    """Settle the sheet, the encoding, and the format unless the file is text other than JSON."""
    content, description = file.content, file.description
    if isinstance(content, Path):
        if description.format is None:
            description.format = "parquet" if _is_parquet_folder(content) else "folder"
    elif not isinstance(content, bytes | str):
        description.settle(format="frame")
    elif content[:4] == b"PAR1" and 0 in content[:4096]:  # type: ignore[operator]
        description.settle(format="parquet")
    elif content[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        description.settle(format="workbook")
    else:
        if description.encoding is None:
            description.encoding = guess_encoding(file.source, content, like.get("encoding"))
        if not file.text or (file.text.isspace() and not may_be_lines):
            raise fault(file.source, None, "the file is empty.")
        if description.format is None and _is_json(file, may_be_lines):
            description.format = "jsonl"
    if description.format == "workbook" and description.sheet is None:
        description.sheet = _guess_sheet(file, like.get("sheet"))


def _split_line(line: str, delimiter: Any) -> list[str]:
    with csv_reader(line, delimiter, quoting=True) as reader:
        return next(reader, [])


def _named_header(rows: list[Any], strength: Strength, most_above: int) -> tuple[int, int] | None:
    """Return the row whose names make it a header, and their strength.

    Weak names count only below `most_above` rows as wide, and not in a row that is like the data.
    """
    strengths, filled = list(map(strength, rows)), list(map(n_filled, rows))
    for at, found in enumerate(strengths):
        if found == 1:
            is_title = filled[at] == 1 and 2 in strengths[at:] and len(rows[strengths.index(2)]) > 1
            is_deep = sum(n >= filled[at] for n in filled[:at]) > most_above
            is_data = len(rows[at]) > 1 and compare_row(rows[at], rows[at + 1 :]) < 0
            found = not (is_title or is_deep or is_data)
        if found:
            return at, int(found)
    return None


def _first_full_row(rows: list[Any]) -> int:
    """Return where a table starts whose header, if it has one, has no known name."""
    widths = Counter(len(row) for row in rows if n_filled(row))
    width = max(widths, key=lambda n: (widths[n], n), default=0)
    least = 1 if n_filled(rows[0]) and width <= 3 else 2
    full = (at for at, row in enumerate(rows) if len(row) >= width and n_filled(row) >= least)
    return next(full, 0)


def _evenness(text: str, delimiter: Any) -> int:
    """Count the first records that a delimiter splits equally, if most are."""
    with csv_reader(text[: 1 << 20], delimiter, quoting=delimiter != "\t") as reader:
        widths = [len(row) for row in islice(reader, HEADER_SEARCH) if row]
    width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
    # Commas and bars are common inside cells, and tabs are not.
    return count * (width > 1 and 2 * count > len(widths)) * (1 + (delimiter == "\t"))


def find_start(file: File, strength: Strength, most_above: int, marks: str = DELIMITERS) -> Start:
    """Find a header by its names, under any delimiter; or else the first row of a full table."""
    description, given = file.description, file.description.delimiter
    skipped = description.skip_rows or 0
    if description.format == "workbook":
        tops: dict[Any, list[Any]] = {None: file.sheet_rows[skipped:][:HEADER_SEARCH]}
    else:
        text = "".join(file.text.split("\n", skipped)[skipped:]) if skipped else file.text
        lines, tried = first_lines(text), marks if given is None else [given]
        tops = {mark: [_split_line(line, mark) for line in lines] for mark in tried}
    starts = []
    for mark, rows in tops.items() if description.header is not False else ():
        found = _named_header(rows, strength, most_above)
        if found and (description.skip_rows is None or not found[0]):
            starts.append(Start(mark if len(rows[found[0]]) > 1 else False, rows, *found))
    if starts:
        return max(starts, key=lambda one: (one.strength, -one.at, len(one.rows[one.at])))
    mark = next(iter(tops)) if len(tops) == 1 else max(tops, key=lambda one: _evenness(text, one))
    rows = tops[mark] or [[]]
    is_even = len(tops) == 1 or _evenness(text, mark)
    at = _first_full_row(rows) if is_even and description.skip_rows is None else 0
    return Start(mark if is_even else False, rows, at, 0)


def _guess_quoting(file: File) -> bool:
    """Programs write tab-separated text without quoting, and spreadsheets with it."""
    description = file.description
    if description.delimiter not in ("\t", False):
        return True
    body = file.text.split("\n", description.skip_rows)[-1]
    if '"' not in body:
        return not description.delimiter
    if description.delimiter:
        if '"' not in _QUOTED_CELL.sub("", body):
            return True
        if len({line.count("\t") for line in body.split("\n") if line.strip()}) == 1:
            return False
    try:
        rows = split_records(file.source, file.text, replace(description, quoting=True)).rows
    except ValueError:
        if not description.delimiter:
            doubt = "its quotes do not follow CSV's rules, so each line is one record (quoting)."
            caution(file.source, None, doubt)
        return False
    return not description.delimiter or any(re.search("[\t\n]", "".join(row)) for row in rows)


def settle_start(file: File, start: Start, has_header: bool) -> None:
    """Describe a table that starts here. Titles are narrower than it, and unlike its rows."""
    description, above, first = file.description, start.rows[: start.at], start.rows[start.at]
    description.settle(skip_rows=start.at, header=has_header)
    if description.format == "delimited":
        description.settle(delimiter=start.delimiter)
        if description.quoting is None:
            description.quoting = _guess_quoting(file)
    least, below = max(n_filled(first), 2) if description.header else 1, start.rows[start.at + 1 :]
    wide = [row for row in above if n_filled(row) >= least]
    if len(wide) > (start.strength == 2) or (wide and compare_row(wide[0], below) < 0):
        caution(
            file.source,
            start.at + 1,
            f"this is taken for the {'header' if description.header else 'first row'}, and the "
            f"{start.at} lines above it are skipped. If they are data, say that there is no header "
            "(--no-header), or how many lines to skip (skip_rows).",
        )
