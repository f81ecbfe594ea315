"""Turn any source into named columns of cells, as its description says."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import narwhals.stable.v1 as narwhals

from skxmlc._core.checks import MAX_TEXT_LENGTH
from skxmlc._core.messages import require
from skxmlc.datasets._description import Description, Role, listed, role_of, tidy
from skxmlc.datasets._files import File, caution, fault, naming, opened, parse_json
from skxmlc.labels import preview_names

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()  # A key that an object lacks.
_SAMPLE_SIZE = 500
_MOST_COLUMNS, _MOST_PADDING = 200_000, 10_000_000
PREFIX = "__label__"
PREFIXED = re.compile(rf"(?<!\S){PREFIX}(\S+)[ \t]?")
COMMENT = r"[#%](?:[ #%!].*)?$"
TOO_LONG = f"is longer than the limit of {MAX_TEXT_LENGTH:,} characters."
Records = dict[int, Any]  # By the line on which each starts.
_field_limit = threading.Lock()


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is ABSENT or (isinstance(cell, float) and cell != cell)


def as_text(cell: Any) -> str:
    if isinstance(cell, list):
        return " ".join(map(as_text, cell))
    if isinstance(cell, bytes):  # Such as a UUID.
        return cell.hex()
    return cell if isinstance(cell, str) else "" if is_empty(cell) else str(cell)


@dataclass
class Columns:
    """A table. Without a header, its columns are called "1", "2" and so on."""

    source: Any
    names: list[str]
    cells: list[Sequence[Any]]  # One sequence for each column.
    lines: Sequence[int]  # Where each row stands in the file.
    header_line: int | None = None
    kind: str = "rows"  # Which roles the names can tell.
    parsed: dict[int, Any] = field(default_factory=dict)  # The label cells of a column, once read.

    def __post_init__(self) -> None:
        self.keys = [tidy(name) for name in self.names]

    def __len__(self) -> int:
        return len(self.lines)

    def sample(self, column: int) -> list[Any]:
        """Return filled cells from all over a column."""
        cells = self.cells[column][:: 1 + len(self) // _SAMPLE_SIZE]
        return [cell for cell in cells if not is_empty(cell)]

    def place_of(self, wanted: str | int) -> int | None:
        if wanted in self.names:
            return self.names.index(str(wanted))
        if isinstance(wanted, str):
            if tidy(wanted) in self.keys:
                return self.keys.index(tidy(wanted))
            if not wanted.isdecimal() or not int(wanted):
                return None
            wanted = int(wanted) - 1
        return wanted % len(self.keys) if -len(self.keys) <= wanted < len(self.keys) else None

    def find(self, given: Any) -> list[int]:
        """Return the places of the columns that a description gives.

        An integer counts from 0. Digits that are no column's name count from 1, as flags do.
        """
        found = {one: self.place_of(one) for one in listed(given)}
        if missing := [one for one, at in found.items() if at is None]:
            cause = f"there is no column {preview_names(missing)} among {self.show()}."
            raise self.fault(None, cause)
        return list(dict.fromkeys(at for at in found.values() if at is not None))

    def refer(self, places: Iterable[int]) -> list[str | int]:
        """Return what `find` takes for these columns: a name, or a position if that is unclear."""
        counts, names = Counter(self.names), self.names
        return [names[at] if names[at] and counts[names[at]] == 1 else at for at in places]

    def role(self, column: int) -> Role:
        return role_of(self.names[column], self.kind)

    def named(self, role: str | None, among: Iterable[int]) -> list[int]:
        """Return the columns whose names tell this role, with the best names first."""
        found = (at for at in among if self.role(at).name == role)
        return sorted(found, key=lambda at: self.role(at).rank)

    def others(self, taken: Iterable[int] = ()) -> list[int]:
        return sorted(set(range(len(self.keys))).difference(taken))

    def show(self, places: Iterable[int] | None = None) -> str:
        """List the names of some columns, or of all, for a message."""
        names = [self.names[at] or str(at + 1) for at in places or self.others()]
        return ", ".join(map(repr, names[:30])) + f" and {len(names) - 30} more" * (len(names) > 30)

    def fault(self, row: int | None, cause: str) -> ValueError:
        """Return an error about a row, or about the header."""
        return fault(self.source, self.header_line if row is None else self.lines[row], cause)

    def caution(self, row: int | None, doubt: str, setting: str = "") -> None:
        caution(self.source, None if row is None else self.lines[row], doubt, setting)


def n_filled(row: Sequence[Any]) -> int:
    return sum(not is_empty(cell) for cell in row)


@contextmanager
def csv_reader(text: str, delimiter: Any, quoting: Any, strict: bool = False) -> Iterator[Any]:
    """Give a reader for long fields. The limit is the process's, so it is put back."""
    dialect: Any = {"delimiter": delimiter or "\0", "strict": strict}  # No text holds a NUL.
    dialect |= {"skipinitialspace": True} if quoting else {"quoting": csv.QUOTE_NONE}
    with _field_limit:
        limit = csv.field_size_limit(MAX_TEXT_LENGTH)
        try:
            yield csv.reader(io.StringIO(text), **dialect)
        finally:
            csv.field_size_limit(limit)


def body_of(file: File, how: Description) -> str:
    """Return the text below the skipped lines. A comment that is skipped leaves an empty line."""
    text = re.sub(f"(?m)^{COMMENT}", "", file.text) if how.skip_comments else file.text
    return "".join(text.split("\n", n_above)[n_above:]) if (n_above := how.skip_rows) else text


def split_records(file: File, how: Description, quoting: Any) -> Records:
    """Return the cells of each record of a delimited text. An empty line has none."""
    text, records, line = body_of(file, how), {}, (first := (how.skip_rows or 0) + 1)
    if how.delimiter and len(how.delimiter) > 1:  # The last column takes the rest of its line.
        lines, most = enumerate(text.split("\n"), first), (how.n_columns or 0) - 1
        return {at: tuple(one.split(how.delimiter, most)) if one else () for at, one in lines}
    with csv_reader(text, how.delimiter, quoting, strict=True) as reader:
        try:
            for cells in reader:  # The garbage collector soon leaves tuples of text alone.
                records[line], line = tuple(cells), first + reader.line_num
        except csv.Error as error:
            cause = f'a quoted field is broken ({error}). Close its ", and double each " inside it.'
            raise fault(file, line, f"a field {TOO_LONG}" if "limit" in cause else cause) from None
    return records


def _check_size(file: File, width: int, sizes: list[int]) -> None:
    """Refuse a table that is too wide, or whose rows of these sizes would be nearly all padding."""
    if width > _MOST_COLUMNS:
        raise fault(file, None, f"it has {width:,} columns, but the limit is {_MOST_COLUMNS:,}.")
    if width * len(sizes) > _MOST_PADDING + 20 * sum(sizes):
        cause = f"it has {width:,} columns or keys, but most rows have far fewer."
        raise fault(file, None, f"{cause} Give them all the same ones.")


def _as_columns(source: File, rows: Records, how: Description) -> Columns:
    """Give every row the table's width, and drop what is not a record.

    A row may end early in a workbook, in a list of labels, and among numbered columns.
    """
    if not (widths := Counter(map(len, filter(None, rows.values())))):
        raise fault(source, None, "there are no rows below those that are skipped.")
    start, keeps_empty = min(rows), not how.skip_empty_rows
    header = rows.pop(start) if how.header else None
    if how.kind == "log" and how.layout == "user per line":
        rows = {at: row for at, row in rows.items() if any(row)}
        users = [str(row[0]).removesuffix(":") for row in rows.values()]
        items = [list(filter(None, row[1:])) for row in rows.values()]
        return Columns(source, ["1", "2"], [users, items], list(rows))
    ragged = how.format == "workbook" or (how.kind == "vocabulary" and not header)
    usual_width = max(widths) if ragged else widths.most_common(1)[0][0]
    width = len(header) if header else how.n_columns or usual_width
    _check_size(source, width, list(map(len, rows.values())))
    names = [str(name).strip() for name in header or range(1, width + 1)]
    roles = [role_of(name, how.kind).name for name in names]
    optional = [at for at, role in enumerate(roles) if role in ("numbered", "level")][1:]
    least = max((at + 1 for at, name in enumerate(names) if name and at not in optional), default=1)
    while rows and not any(last := next(reversed(rows.values()))) and len(last) < width:
        rows.popitem()
    odd = [n for n, row in rows.items() if len(row) != width or is_empty(row[0]) or row == header]
    for line, row in [(line, rows[line]) for line in odd]:
        if not n_filled(row) and not (keeps_empty and (len(row) >= width or width == 1)):
            del rows[line]
        elif row == header and width > 1:
            del rows[line]
            if keeps_empty:
                caution(source, line, "this repeats the header, so it is not a record.")
        elif (len(row) < least and width > 1 and not ragged) or n_filled(row[width:]):
            usual = f"{'the header has' if header else 'most rows have'} {width}"
            advice = "Put quotes round a field that holds the delimiter or a line break."
            raise fault(source, line, f"there are {len(row)} fields, but {usual}. {advice}")
        else:
            rows[line] = (*row, *[""] * width)[:width]
    cells: list[Any] = [[row[at] for row in rows.values()] for at in range(width)]
    return Columns(source, names, cells, list(rows), start)


def _read_json(file: File) -> Columns:
    """Read an object from each line, or else all of them from one array."""
    lines, records, names = [], [], dict[str, Any]()
    is_array = re.match(r"\s*\[", file.text) is not None
    for line, content in [(0, file.text)] if is_array else enumerate(file.text.split("\n"), 1):
        try:
            values = parse_json(content) if is_array else content.strip() and [parse_json(content)]
        except ValueError as error:
            expected = "one JSON array" if is_array else "one JSON object on a line"
            raise fault(file, line, f"this is not {expected} ({error}).") from None
        for record in values:
            if not isinstance(record, dict):
                raise fault(file, line, f"expected a JSON object, but found {record!r:.30}.")
            lines.append(line)
            records.append(record)
            names.update(record)
    _check_size(file, len(names), list(map(len, records)))
    cells: list[Any] = [[record.get(name, ABSENT) for record in records] for name in names]
    return Columns(file, list(names), cells, lines, lines[0] if lines else None)


def _read_lines(file: File, how: Description) -> Columns:
    """Read a record from each line. In fastText's format, the words with its prefix are labels."""
    every = enumerate(body_of(file, how).removesuffix("\n").split("\n"), (how.skip_rows or 0) + 1)
    rows = {at: line for at, line in every if line.strip() or not how.skip_empty_rows}
    if long := [at for at, line in rows.items() if len(line) > MAX_TEXT_LENGTH]:
        raise fault(file, long[0], f"the line {TOO_LONG}")
    if how.format == "lines":
        return Columns(file, ["1"], [list(rows.values())], list(rows))
    labels = [
        [part.rstrip(",;") for word in words for part in re.split(f"[,;|]?{PREFIX}", word)]
        for words in map(PREFIXED.findall, rows.values())
    ]
    texts = [PREFIXED.sub("", line) for line in rows.values()]
    return Columns(file, ["text", "labels"], [texts, labels], list(rows))


def _plain(cell: Any) -> Any:
    """Return Python's own types. A column of integers with gaps has become floats."""
    if type(cell) in (str, int):
        return cell
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | set | frozenset):
        return [_plain(entry) for entry in cell]
    if isinstance(cell, bytes):
        text = cell.decode(errors="replace")
        return cell if "\ufffd" in text or "\0" in text else text
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def sheets_of(file: File) -> dict[str, tuple[Any, bool]]:
    """Return a workbook's sheets that have content, and whether each is visible."""
    if "sheets" not in file.parsed:
        calamine, sheets = require("python_calamine", "excel"), {}
        cause = "this is not a readable workbook ({}). Export it as CSV."
        with naming(file, cause, (calamine.CalamineError, TypeError)):
            book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.content))
            for about in book.sheets_metadata:
                if (sheet := book.get_sheet_by_name(about.name, load_merged_cells=False)).height:
                    sheets[about.name] = sheet, about.visible == calamine.SheetVisibleEnum.Visible
        file.parsed["sheets"] = sheets
    return file.parsed["sheets"]


def sheet_rows(file: File, name: str, n_rows: int | None = None) -> list[Any]:
    """Return the first rows of a sheet. A number is the text that it would be in CSV."""
    if name not in (sheets := sheets_of(file)):
        cause = f"there is no sheet {name!r} among those with content, {preview_names(sheets)}."
        raise fault(file, None, cause)
    as_shown: Any = {int: str, float: "{:.15g}".format}
    rows = (map(_plain, row) for row in sheets[name][0].to_python(False, n_rows))
    return [tuple(as_shown.get(type(cell), _plain)(cell) for cell in row) for row in rows]


def _read_frame(file: File, is_parquet: bool, n_rows: int | None) -> Columns:
    table = file.content
    if is_parquet:
        parquet, arrow = require("pyarrow.parquet", "parquet"), require("pyarrow", "parquet")
        errors = arrow.ArrowException, OSError, TypeError
        with naming(file, "this is not a readable Parquet file ({}).", errors):
            if isinstance(table, Path):
                table = parquet.read_table(table)
            else:
                table = parquet.ParquetFile(arrow.BufferReader(table)).read()
    if hasattr(table, "iloc") and any(name is not None for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)  # A named index often holds the ids.
    if type(table).__module__.startswith("pyarrow") and hasattr(table, "schema"):
        table = require("pyarrow", "parquet").table(table)  # Such as a batch, or a reader of them.
    try:
        frame = narwhals.from_native(table)
    except (TypeError, ValueError) as error:
        expected = "Expected a path, an open file or a data frame"
        raise ValueError(f"{expected}, but got {type(table).__name__} ({error}).") from None
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    cells: list[Any] = []
    for column in map((frame := frame[:n_rows]).get_column, frame.columns):
        values = column.to_list()
        if not set(map(type, values)) <= {str, int}:
            pairs = zip(values, column.is_null().to_list(), strict=True)
            values = [None if is_null else _plain(cell) for cell, is_null in pairs]
        cells.append(values)
    return Columns(file, [str(name) for name in frame.columns], cells, range(1, len(frame) + 1))


def without_brackets(label: str) -> str:
    """Return an id without the angle brackets in which Annif writes it."""
    label = label.strip()
    return label[1:-1] if re.fullmatch(r"<[^<>\s]+>", label) else label


def _read_document(path: Path, encoding: str | None, labelled: bool) -> tuple[Any, ...] | None:
    """Return the id, text and labels of a .txt or .json document of Annif's."""
    text = opened(path, encoding).text
    if path.suffix.lower() == ".json":
        with naming(path, "this is not valid JSON ({})."):
            document = parse_json(text)
        if not isinstance(document, dict) or "text" not in document:
            caution(path, None, "it has no key 'text', so it is skipped.")
            return None
        if labelled and "subjects" not in document:
            raise fault(path, None, "its labels are missing: there is no key 'subjects'.")
        entries = listed(document.get("subjects")) if labelled else []
        labels = [one.get("uri", one) if isinstance(one, dict) else one for one in entries]
        labels = [without_brackets(one) if isinstance(one, str) else one for one in labels]
        return document.get("document_id") or path.stem, as_text(document["text"]), labels
    found = [one for one in map(path.with_suffix, (".tsv", ".key")) if one.is_file()]
    if labelled and not found:
        raise fault(path, None, f"its labels are missing: there is no {path.stem}.tsv or .key.")
    lines = opened(found[0], encoding).text.split("\n") if labelled else []
    uris = (line.split("\t")[0] for line in lines if line.strip())
    return path.stem, text, list(map(without_brackets, uris))


def _read_folder(file: File, how: Description) -> Columns:
    """Read Annif's corpus of full texts."""
    if how.kind != "rows" or not file.path:
        raise fault(file, None, f"a {how.kind} is a file, and not a folder.")
    paths = sorted(p for p in file.path.glob("[!.]*") if p.suffix.lower() in (".txt", ".json"))
    documents = [_read_document(path, how.encoding, how.labelled) for path in paths]
    if not any(documents):
        raise fault(file, None, "it has no .txt or .json documents, and no Parquet files.")
    cells: list[Any] = list(zip(*filter(None, documents), strict=True))
    return Columns(file, ["id", "text", "labels"], cells, [0] * len(cells[0]))


def read_columns(file: File, how: Description, n_rows: int | None = None) -> Columns:
    """Read a file whose description is settled. Of a frame or a workbook `n_rows` are enough."""
    if how.format in ("frame", "parquet"):
        return _read_frame(file, how.format == "parquet", n_rows)
    if how.format == "folder":
        return _read_folder(file, how)
    if how.format == "workbook":
        rows = sheet_rows(file, how.sheet, n_rows)[how.skip_rows :]
        return _as_columns(file, dict(enumerate(rows, how.skip_rows + 1)), how)
    if how.format == "delimited":
        return _as_columns(file, split_records(file, how, how.quoting), how)
    return _read_json(file) if how.format == "jsonl" else _read_lines(file, how)
