"""Texts with their labels: CSV, TSV, JSON Lines and fastText."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from skxmlc.datasets._delimited import find_header, read_records, tidy
from skxmlc.datasets._streams import fault, read_text, suffix_of
from skxmlc.labels import LabelSets, as_vocabulary, preview_names

_TEXT_NAMES = (
    "text", "texts", "title", "content", "abstract", "body", "description", "document", "summary",
    "sentence",
)  # fmt: skip
_ID_NAMES = ("id", "uid")
_LABEL_NAMES = (
    "labels", "label", "tags", "tag", "target_ind", "targets", "target", "categories", "category",
    "subjects", "topics", "keywords", "classes", "class",
)  # fmt: skip
_SEPARATORS = ",;|"
PREFIX = "__label__"

Row = tuple[int, str, Any]  # A line number, the text, and the labels as they stand in the file.


class _Columns:
    """Picks the text and label columns from a list of names."""

    def __init__(self, text: Any, label: str | None, labelled: bool) -> None:
        self.texts = [tidy(name) for name in ([text] if isinstance(text, str) else text or [])]
        self.labels = [tidy(label)] if label else list(_LABEL_NAMES)
        self.labelled = labelled

    def is_header(self, names: list[str]) -> bool:
        has_labels = any(name in self.labels for name in names) and len(names) > 1
        has_text = any(name in (self.texts or _TEXT_NAMES) for name in names)
        id_and_text = len(names) == 2 and names[0] in _ID_NAMES
        return has_labels or (not self.labelled and (has_text or id_and_text))

    def pick(self, source: Any, line: int, names: list[str]) -> tuple[list[int], int | None]:
        labels = [
            at for at, name in enumerate(names) if name in self.labels and name not in self.texts
        ]
        if self.labelled and len(labels) != 1:
            raise fault(
                source,
                line,
                f"cannot tell which of {preview_names(names)} holds the labels. Name the label "
                "column.",
            )
        others = [
            at for at, name in enumerate(names) if at not in labels and name not in ("", *_ID_NAMES)
        ]
        if missing := [name for name in self.texts if name not in names]:
            raise fault(
                source,
                line,
                f"there is no column {preview_names(missing)} among {preview_names(names)}.",
            )
        texts = [names.index(name) for name in self.texts] or [
            at for at in others if names[at] in _TEXT_NAMES
        ]
        if not texts and len(others) != 1:
            raise fault(
                source,
                line,
                f"cannot tell which of {preview_names(names)} holds the text. Name the text "
                "column.",
            )
        return texts or others, labels[0] if self.labelled else None


def _names_both(names: list[str]) -> bool:
    return all(set(names) & set(known) for known in (_TEXT_NAMES, _LABEL_NAMES))


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_rows(source: Any, text: str, columns: _Columns) -> Iterator[Row]:
    for line, content in _numbered_lines(text):
        try:
            record = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise fault(
                source, line, f"this is not one JSON object on one line ({error})."
            ) from None
        if not isinstance(record, dict):
            raise fault(
                source, line, f"expected a JSON object, but found {content.strip()[:30]!r}."
            )
        texts, label = columns.pick(source, line, list(map(tidy, record)))
        values = list(record.values())
        parts = [str(values[at]) for at in texts if values[at] not in (None, "")]
        yield line, " ".join(parts), None if label is None else values[label]


def _fasttext_rows(text: str) -> Iterator[Row]:
    for line, content in _numbered_lines(text):
        words = content.split()
        labels = [word.removeprefix(PREFIX) for word in words if word.startswith(PREFIX)]
        yield line, " ".join(word for word in words if not word.startswith(PREFIX)), labels


def _rows(source: Any, columns: _Columns, delimiter: str | None, encoding: str | None) -> list[Row]:
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, not {delimiter!r}.")
    text = read_text(source, encoding)
    if not text or text.isspace():
        raise fault(source, None, "the file is empty.")
    if suffix_of(source) in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"', text):
        return list(_json_rows(source, text, columns))
    header = find_header(text, delimiter, columns.is_header)
    is_fasttext = re.search(rf"(^|\s){PREFIX}\S", text[:100_000]) is not None
    # In a file of plain lines, only the first can be taken for a header.
    is_table = columns.labelled or columns.texts or suffix_of(source) in (".csv", ".tsv")
    is_table = is_table or find_header(text, delimiter, _names_both) is not None
    if header and (header[0] == 0 or (is_table and not is_fasttext)):
        n_above, mark = header
        one_column = mark not in text.split("\n", n_above + 1)[n_above]
        (line, names), *records = read_records(source, text, n_above, "\t" if one_column else mark)
        texts, label = columns.pick(source, line, list(map(tidy, names)))
        return [
            (
                line,
                " ".join(filter(None, (cells[at].strip() for at in texts))),
                None if label is None else cells[label],
            )
            for line, cells in records
        ]
    if is_fasttext:
        return list(_fasttext_rows(text))
    if not is_table:
        return [
            (line, content, None)
            for line, content in enumerate(text.removesuffix("\n").split("\n"), 1)
        ]
    line, first = next(_numbered_lines(text))
    wanted = columns.labels if columns.labelled else columns.texts or _TEXT_NAMES
    raise fault(
        source,
        line,
        f"found no header with a column named {preview_names(wanted)}; the file starts "
        f"{first[:60]!r}. Add a header, or name the columns.",
    )


def _as_list(cell: Any) -> Any:
    """Read a list that a data frame wrote into a cell, such as ['a', 'b']."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[\s*(['\"\d].*)?\]\s*", cell, re.DOTALL):
        try:
            return [str(name) for name in ast.literal_eval(cell.strip())]
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            return cell
    return cell


def _find_separator(source: Any, rows: list[Row]) -> str:
    first_lines = {
        mark: line
        for line, _, cell in reversed(rows)
        if isinstance(cell, str)
        for mark in _SEPARATORS
        if mark in cell
    }
    if len(first_lines) > 1:
        marks = " and ".join(map(repr, sorted(first_lines)))
        raise fault(
            source,
            max(first_lines.values()),
            f"the labels hold both {marks}. Name the label separator.",
        )
    return next(iter(first_lines), ",")


def _names_in(source: Any, line: int, cell: Any, separator: str) -> list[Any]:
    names = (
        cell.split(separator)
        if isinstance(cell, str)
        else cell
        if isinstance(cell, list)
        else [cell]
    )
    if wrong := [name for name in names if name is not None and type(name) not in (str, int)]:
        raise fault(
            source, line, f"labels must be strings or integers, but found {wrong[0]!r:.40}."
        )
    names = [name.strip() if isinstance(name, str) else name for name in names]
    return [name for name in names if name not in ("", None)]


def load_table(
    path: Any,
    classes: Any = None,
    *,
    text_column: Any = None,
    label_column: str | None = None,
    label_separator: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> tuple[list[str], LabelSets]:
    """Read texts and their labels from CSV, TSV, JSON Lines or fastText's format.

    Parameters
    ----------
    path : path or open file
        Plain, gz, bz2 or xz.
    classes : LabelVocabulary or sequence, default=None
        Every label, in column order; by default the sorted labels of the file.
    text_column : str or list of str, default=None
        The columns to join into the text; by default those with names such as "text", "title",
        "content" or "abstract", or the only other column.
    label_column : str, default=None
        By default the one with a name such as "labels", "tags" or "target_ind".
    label_separator : str, default=None
        By default whichever of ``,`` ``;`` ``|`` the labels hold.
    delimiter : str, default=None
        By default the tab, ``,`` ``;`` or ``|`` that the header has.
    encoding : str, default=None
        By default UTF-8, UTF-16, UTF-32 or Windows-1252, whichever fits.

    Returns
    -------
    texts : list of str
    labels : LabelSets

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_table
    >>> texts, y = load_table(io.StringIO("Title;Tags\\nCod quotas;fish, law\\n"))
    >>> texts, y.tolist()
    (['Cod quotas'], [['fish', 'law']])
    """
    if label_separator == "":
        raise ValueError("label_separator may not be empty.")
    rows = _rows(path, _Columns(text_column, label_column, True), delimiter, encoding)
    if not rows:
        raise fault(path, None, "there are no rows below the header.")
    rows = [(line, text, _as_list(cell)) for line, text, cell in rows]
    separator = label_separator or _find_separator(path, rows)
    names = [_names_in(path, line, cell, separator) for line, _, cell in rows]
    if classes is not None:
        classes = as_vocabulary(classes)
        for (line, _, _), row in zip(rows, names, strict=True):
            if not all(map(classes.__contains__, row)):
                raise fault(
                    path,
                    line,
                    f"classes lacks {preview_names(name for name in row if name not in classes)}.",
                )
    else:
        # A file has no types. Labels "0" to "11" are column numbers, so "2" comes before "10".
        found = {name for row in names for name in row}
        numbers = [str(number) for number in range(len(found))]
        classes = numbers if found == set(numbers) else None
    return [text for _, text, _ in rows], LabelSets(names, classes)


def load_texts(
    path: Any, *, text_column: Any = None, delimiter: str | None = None, encoding: str | None = None
) -> list[str]:
    """Read texts to label: from any file that :func:`load_table` reads, or one text a line.

    Labels need not be present, and are ignored. The parameters are those of :func:`load_table`.

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_texts
    >>> load_texts(io.StringIO("Cod quotas\\nA tax on salt, again\\n"))
    ['Cod quotas', 'A tax on salt, again']
    """
    return [
        text for _, text, _ in _rows(path, _Columns(text_column, None, False), delimiter, encoding)
    ]
