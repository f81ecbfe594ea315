"""Choose the reader for a source, and read those that are not text: frames, workbooks, folders."""

import io
import os
from pathlib import Path
from typing import Any

import narwhals.stable.v1 as narwhals

from skxmlc._core.extras import require
from skxmlc.datasets._columns import Columns, is_empty
from skxmlc.datasets._delimited import HEADER_SEARCH, Records
from skxmlc.datasets._grid import (
    as_columns,
    caution_of_skipped,
    find_named_header,
    first_full_row,
)
from skxmlc.datasets._options import Options
from skxmlc.datasets._streams import caution, decode, fault, read_bytes, read_text
from skxmlc.datasets._text_tables import read_text_table
from skxmlc.labels import preview_names

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_frame_source(source: Any) -> bool:
    is_file = hasattr(source, "read") and not hasattr(source, "columns")
    return not is_file and not isinstance(source, str | bytes | os.PathLike)


def is_workbook(content: bytes) -> bool:
    return content.startswith(_WORKBOOK_STARTS)


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1") and b"\0" in content[:4096]


def _read_frame(source: Any, form: str, table: Any) -> Columns:
    if hasattr(table, "iloc") and any(name is not None for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)  # A named index often holds the ids.
    try:
        frame = narwhals.from_native(table)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Expected a path, an open file or a data frame, but got {type(table).__name__} "
            f"({error})."
        ) from None
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    cells: list[Any] = []
    for name in frame.columns:
        column = frame.get_column(name)
        pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
        cells.append([None if is_null else _plain(cell) for cell, is_null in pairs])
    names, rows = [str(name) for name in frame.columns], range(1, len(frame) + 1)
    return Columns(source, form, names, cells, rows, padded=False)


def _plain(cell: Any) -> Any:
    """Return Python's own types. A column of integers with gaps has become floats."""
    if type(cell) is str:
        return cell
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | set | frozenset):
        return [_plain(entry) for entry in cell]
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def read_parquet(source: Any, content: Any) -> Columns:
    parquet, arrow = require("pyarrow.parquet", "parquet"), require("pyarrow", "parquet")
    try:
        table = parquet.ParquetFile(arrow.BufferReader(content)).read()
    except (arrow.ArrowException, OSError) as error:
        raise fault(source, None, f"this is not a readable Parquet file ({error}).") from None
    return _read_frame(source, "parquet", table)


def read_sheet(source: Any, content: bytes, sheet: str | None, earlier: Any = None) -> list[Any]:
    """Return the rows of the named worksheet, or else of the first one that is not empty."""
    calamine = require("python_calamine", "excel")
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except calamine.CalamineError as error:
        cause = f"this is not a readable workbook ({error}). Export it as CSV, or unpack it."
        raise fault(source, None, cause) from None
    sheet = sheet or (earlier if earlier in sheets else None)
    filled = [name for name, one in sheets.items() if one.height]
    if sheet is not None and sheet not in sheets:
        raise fault(source, None, f"there is no sheet {sheet!r} among {preview_names(sheets)}.")
    if not filled or (sheet or filled[0]) not in filled:
        raise fault(source, None, "the sheet is empty.")
    if sheet is None and len(filled) > 1:
        doubt = f"only the first of the sheets {preview_names(filled)} is read. Name one (--sheet)."
        caution(source, None, doubt)
    rows = sheets[sheet or filled[0]].to_python(skip_empty_area=False)
    # A whole number is the text that it shows, as it would be in CSV.
    return [tuple(str(c) if type(c) is int else c for c in map(_plain, row)) for row in rows]


def _read_workbook(source: Any, content: bytes, options: Options) -> Columns:
    rows = read_sheet(source, content, options.sheet, options.like.get("sheet"))
    top = rows[:HEADER_SEARCH]
    named = None if options.header is False else find_named_header(top, options)
    start = first_full_row(top) if named is None else named
    has_header = named is not None or not options.by_position
    has_header = has_header if options.header is None else options.header
    caution_of_skipped(source, rows[:start], rows[start])
    records = Records(list(range(start + 1, len(rows) + 1)), rows[start:])
    return as_columns(source, "workbook", records, options, has_header=has_header, spaced=False)


def _read_folder(folder: Path, options: Options) -> Columns:
    """Annif's full-text corpus: each a.txt has its subjects in a.tsv or a.key, one per line."""
    paths = sorted(path for path in folder.glob("*.txt") if not path.name.startswith("."))
    if not paths:
        raise fault(folder, None, "the folder has no .txt files.")
    labels: list[Any] = []
    for path in paths if options.labelled else ():
        found = [p for p in map(path.with_suffix, (".tsv", ".key")) if p.is_file()]
        if not found:
            raise fault(path, None, f"its labels are missing: there is no {path.stem}.tsv or .key.")
        lines = read_text(found[0], options.encoding).split("\n")
        labels.append([line.split("\t")[0] for line in lines if not is_empty(line)])
    texts = [read_text(path, options.encoding) for path in paths]
    cells: list[Any] = [[path.stem for path in paths], texts, labels or [None] * len(paths)]
    return Columns(folder, "folder", ["id", "text", "labels"], cells, [0] * len(paths))


def read_columns(source: Any, options: Options) -> Columns:
    """Read any table that `load_table` takes."""
    if is_frame_source(source):
        return _read_frame("The table", "frame", source)
    if not hasattr(source, "read") and os.path.isdir(source):
        return _read_folder(Path(os.fsdecode(source)), options)
    content = read_bytes(source)
    if is_parquet(content):
        return read_parquet(source, content)
    if is_workbook(content):
        return _read_workbook(source, content, options)
    text = decode(source, content, options.encoding, options.like.get("encoding"))
    return read_text_table(source, text, options)
