"""A file that lists labels with their names."""

import re
from functools import partial
from typing import Any

from skxmlc.datasets._columns import Columns, as_text, tidy
from skxmlc.datasets._delimited import (
    DELIMITERS,
    HEADER_SEARCH,
    WHOLE_LINE,
    Records,
    first_lines,
    read_delimited,
    split_line,
)
from skxmlc.datasets._grid import as_columns
from skxmlc.datasets._looks import is_prose, mean_length
from skxmlc.datasets._options import LABEL_NAMES, TEXT_NAMES, Options
from skxmlc.datasets._readers import (
    is_frame_source,
    is_parquet,
    is_workbook,
    read_columns,
    read_parquet,
    read_sheet,
)
from skxmlc.datasets._streams import decode, fault, read_bytes, suffix_of
from skxmlc.labels import LabelVocabulary, preview_names

# The first found is taken. "*_id" and "*_name" stand for such names as subject_id; see `_keys`.
_IDS = ("id", "uri", "label_id", "identifier", "code", "*_id", "label", "tag")
_NAMES = ("name", "preflabel", "label_name", "title", "term", "label", "*_name")
_SYNONYMS = ("synonyms", "synonym", "altlabel", "altlabels", "aliases")
_PARENTS = ("parents", "parent", "parent_id", "broader")
_KNOWN = {*_IDS, *_NAMES, *_SYNONYMS, *_PARENTS}
_SURE_HEADERS = {*_IDS, "name"} - {"*_id"}  # A label is seldom called by one of these alone.
_LIST_HEADERS = {*_IDS, "name", "labels", "tags"}  # Of a table with one column.
_IN_A_LANGUAGE = re.compile(r"(?:label|name)_([a-z]{2,3}(?:-\w+)?)")  # Annif's label_en.
_SOME_ID = re.compile(r"(?!parent|broader)[a-z]+[ _-](id|uri|code)")
_SOME_NAME = re.compile(r"(?!parent|broader)[a-z]+[ _-]name")
_MACHINE_ID = re.compile(r"\d|^<.*>$|://")
_LONGEST_ID = 80  # Ids of several words that are longer than this on average are texts.


def _without_brackets(label: str) -> str:
    """Annif writes a URI between angle brackets."""
    label = label.strip()
    return label[1:-1] if re.fullmatch(r"<[^<>\s]+>", label) else label


def _keys(names: Any) -> list[str]:
    """Return the columns' names as the lists above have them."""
    keys = [tidy(name) for name in names]
    # In a later column, a name such as wikidata_id is more likely a link to something else.
    if keys and keys[0] not in _KNOWN and _SOME_ID.fullmatch(keys[0]):
        keys[0] = "*_id"
    return ["*_name" if key not in _KNOWN and _SOME_NAME.fullmatch(key) else key for key in keys]


def _is_training_table(keys: set[str]) -> bool:
    """A vocabulary with ids may well have titles and keywords, but has no column text or labels."""
    has_both = bool(keys & set(TEXT_NAMES) and keys & (set(LABEL_NAMES) - set(_IDS)))
    return has_both and bool(keys & {"text", "labels"} or not keys & set(_IDS))


def _is_header(row: Any, *, is_first: bool) -> bool:
    """Below a title, a header must name the ids and something else. A first line needs less."""
    keys = _keys(row)
    known = set(keys) & _KNOWN
    if len(known) > 1 and known & set(_IDS):
        return True
    if not is_first or len(keys) < 2 or _MACHINE_ID.search(keys[0]):
        return False
    return bool(known & _SURE_HEADERS) or _is_training_table(set(keys))


def _find_header(rows: list[Any]) -> int | None:
    start = next((at for at, row in enumerate(rows) if any(row)), 0)
    return next((at for at, row in enumerate(rows) if _is_header(row, is_first=at == start)), None)


def _shape(path: Any, records: Records) -> Columns:
    return as_columns(path, "delimited", records, Options(), has_header=True, spaced=True)


def _shape_list(path: Any, records: Records) -> Columns:
    """Each line is an id, and perhaps a name. A third cell is Annif's notation, and no name."""
    rows = [("id", "name"), *((*row, "", "")[:2] for row in records.rows)]
    columns = _shape(path, Records([0, *records.lines], rows))
    if len(columns):
        _warn_of_misread_list(columns)
    return columns


def _warn_of_misread_list(columns: Columns) -> None:
    """Any text is a valid list, so look for signs that this file was meant as something else."""
    first_line = [as_text(cells[0]) for cells in columns.cells]
    by_machine = [bool(_MACHINE_ID.search(as_text(cell))) for cell in columns.cells[0][:100]]
    stands_out = len(by_machine) > 2 and all(by_machine[1:])
    has_column_name = all(first_line) and not _KNOWN.isdisjoint(_keys(first_line))
    if is_prose(columns, 0) and (columns.sample(1) or mean_length(columns, 0) > _LONGEST_ID):
        columns.caution(
            None,
            "its lines start with texts, as training rows do, but each is read as a label's id. "
            "If that is right, add a header that calls the column id.",
        )
    elif not by_machine[0] and (stands_out or has_column_name):
        columns.caution(
            0,
            f"this line looks like a header, but {first_line[0]!r:.60} is read as a label's id. "
            "To settle it, start the file with a header that calls the columns id and name.",
        )


def _read_text(path: Any, text: str) -> Columns:
    lines = first_lines(text)
    filled = [(at, line) for at, line in enumerate(lines) if line.strip()]
    if not filled:
        raise fault(path, None, "the file is empty.")
    headers = []
    for mark in DELIMITERS:
        rows = [split_line(line, mark) for line in lines]
        if (at := _find_header(rows)) is not None:
            headers.append((at, -len(rows[at]), mark))
    (start, first), suffix = filled[0], suffix_of(path)
    if not headers and _keys([first])[0] in _LIST_HEADERS and suffix in (".csv", ".tsv"):
        headers.append((start, 1, WHOLE_LINE))
    if headers:
        n_above, _, mark = min(headers)
        return read_delimited(path, text, n_above, mark, partial(_shape, path))
    if suffix == ".csv" and all(re.search("[,;]", line) for _, line in filled):
        raise fault(path, start + 1, "found no header. Start the file with the line id,name.")
    return read_delimited(path, text, 0, "\t", partial(_shape_list, path))


def _read(path: Any, encoding: str | None) -> Columns:
    if is_frame_source(path):
        return read_columns(path, Options())
    content = read_bytes(path)
    if is_parquet(content):
        return read_parquet(path, content)
    if not is_workbook(content):
        return _read_text(path, decode(path, content, encoding))
    rows = read_sheet(path, content, None)
    at = _find_header(rows[:HEADER_SEARCH])
    records = Records(list(range((at or 0) + 1, len(rows) + 1)), rows[at:])
    return _shape_list(path, records) if at is None else _shape(path, records)


def _pick(names: list[str], wanted: tuple[str, ...], taken: int | None = None) -> int | None:
    places = (names.index(name) for name in wanted if name in names)
    return next((place for place in places if place != taken), None)


def _name_columns(columns: Columns, id_column: int, language: str | None) -> list[int]:
    """Return the column of names, and then those of the same names in other languages."""
    names = _keys(columns.names)
    languages = {
        found[1]: place
        for place, name in enumerate(names)
        if (found := _IN_A_LANGUAGE.fullmatch(name)) and place != id_column
    }
    if language is not None and language.lower() not in languages:
        raise columns.fault(
            None, f"there is no column label_{language} among {preview_names(columns.names)}."
        )
    first = _pick(names, _NAMES, id_column) if language is None else languages[language.lower()]
    if first is None and not languages and len(names) == 2:
        first = None if names[1 - id_column] in (*_SYNONYMS, *_PARENTS) else 1 - id_column
    return list(dict.fromkeys(place for place in (first, *languages.values()) if place is not None))


def _split(cell: Any, separators: str) -> list[str]:
    parts = map(as_text, cell) if isinstance(cell, list) else re.split(separators, as_text(cell))
    return [part.strip() for part in parts if part.strip()]


def load_vocabulary(
    path: Any, *, language: str | None = None, encoding: str | None = None
) -> LabelVocabulary:
    """Read the labels of a task, with their names, synonyms and parents.

    The source is a table with a header (CSV, TSV, Parquet, a workbook or a data frame), one of
    Annif's vocabularies (TSV or CSV), or a list with one label per line.

    Parameters
    ----------
    path : path, open file or data frame
        Plain, gz, bz2 or xz. A table's ids are in the column ``id``, ``uri`` or ``label``, or else
        in the first. It may also have ``name``, ``synonyms`` (separated by ``|`` or ``;``) and
        ``parents`` (separated by those or by commas). A table of training rows is refused.
    language : str, default=None
        Which of columns such as ``label_en`` and ``label_fi`` gives the names; by default the
        first. The others become synonyms.
    encoding : str, default=None
        As for :func:`load_table`.

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_vocabulary
    >>> vocabulary = load_vocabulary(io.StringIO("id,name,synonyms\\np1,cod,Gadus|codfish\\n"))
    >>> list(vocabulary), vocabulary.names, vocabulary.synonyms
    (['p1'], ['cod'], [['Gadus', 'codfish']])
    """
    columns = _read(path, encoding)
    path, names = columns.source, _keys(columns.names)
    if _is_training_table(set(names)):
        raise columns.fault(
            None,
            f"the columns {preview_names(columns.names)} are those of training rows. A vocabulary "
            "has a line for each label, with columns such as id and name.",
        )
    id_column = _pick(names, _IDS) or 0
    name_columns = _name_columns(columns, id_column, language)
    synonym_column, parent_column = _pick(names, _SYNONYMS), _pick(names, _PARENTS)
    called: dict[str, list[str]] = {}  # A label's name, and then its synonyms.
    parents: dict[str, list[str]] = {}
    for line, *cells in zip(columns.lines, *columns.cells, strict=True):
        label = _without_brackets(as_text(cells[id_column]))
        if not label:
            raise fault(path, line, "the label has no id.")
        if label in called:
            raise fault(path, line, f"the id {label!r} is listed a second time.")
        in_languages = (as_text(cells[place]).strip() for place in name_columns)
        called[label] = [name for name in in_languages if name] or [""]
        if synonym_column is not None:
            called[label] += _split(cells[synonym_column], r"[|;\n]")
        if parent_column is not None:
            parents[label] = [
                _without_brackets(node) for node in _split(cells[parent_column], r"[|;,\n]")
            ]
    if not called:
        raise fault(path, None, "there are no labels below the header.")
    return LabelVocabulary(
        list(called),
        names=[all_names[0] for all_names in called.values()],
        synonyms=[all_names[1:] for all_names in called.values()],
        parents=parents,
    )
