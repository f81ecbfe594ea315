"""Texts with their labels, from any table: a reader yields columns, and a layout reads them."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from skxmlc.datasets._columns import Columns, as_text
from skxmlc.datasets._doubts import warn_of_odd_rows, warn_of_similar_labels
from skxmlc.datasets._layouts import Labels, find_documents, read_labels
from skxmlc.datasets._options import Options
from skxmlc.datasets._readers import read_columns
from skxmlc.datasets._roles import Roles, find_roles
from skxmlc.datasets._streams import fault
from skxmlc.labels import LabelSets, LabelVocabulary, as_vocabulary, preview_names


class Table(NamedTuple):
    texts: list[str]
    labels: LabelSets | None
    ids: list[Any] | None  # The cells of `id_column`, if one was named.
    reading: dict[str, Any]  # How the table was read, as plain data.


def _texts(columns: Columns, several: list[int]) -> list[str]:
    parts = [[c if type(c) is str else as_text(c) for c in columns.cells[at]] for at in several]
    parts = [list(map(str.strip, part)) for part in parts] if columns.padded else parts
    if len(parts) == 1:
        return parts[0]
    return [" ".join(filter(None, row)) for row in zip(*parts, strict=True)]


def _label_sets(columns: Columns, labels: Labels, classes: LabelVocabulary | None) -> LabelSets:
    rows, found = labels.rows, set(chain.from_iterable(labels.rows))
    kinds = set(map(type, chain.from_iterable(rows)))
    if kinds & {bool, float}:
        row = next(at for at, row in enumerate(rows) if {bool, float} & set(map(type, row)))
        raise columns.fault(
            row, f"labels must be strings or integers, but found {rows[row]!r:.40}."
        )
    if kinds - {str, int}:
        rows = [[int(one) if isinstance(one, int) else str(one) for one in row] for row in rows]
    if classes is None:
        # A file has no types. Labels "0" to "11" are column numbers, so "2" comes before "10".
        numbers = [str(number) for number in range(len(found))]
        return LabelSets(rows, labels.classes or (numbers if found == set(numbers) else None))
    if labels.layout == "multi-hot" and len(labels.classes or ()) == len(classes):
        return LabelSets(LabelSets(rows, labels.classes).to_indicator(), classes)
    if unknown := {label for label in found if label not in classes}:
        row = next(at for at, row in enumerate(rows) if not unknown.isdisjoint(row))
        lacking = preview_names(label for label in rows[row] if label in unknown)
        raise columns.fault(row, f"classes lacks {lacking}.")
    return LabelSets(rows, classes)


def _merged(y: LabelSets, firsts: list[int]) -> LabelSets:
    documents: dict[int, list[Any]] = {}
    for first, row in zip(firsts, y, strict=True):
        documents.setdefault(first, []).extend(row)
    return LabelSets(list(documents.values()), y.vocabulary)


def _describe(columns: Columns, roles: Roles, options: Options) -> dict[str, Any]:
    return {
        "format": columns.format,
        "header": columns.has_header,
        "n_columns": len(columns.names),
        "delimiter": columns.delimiter,
        "encoding": options.encoding,
        "sheet": options.sheet,
        "text_column": [columns.names[at] for at in roles.texts],
        "label_column": [columns.names[at] for at in roles.labels],
        "label_column_named": bool(options.label_column),
        "id_column": None if roles.id is None else columns.names[roles.id],
        "merge_rows": options.merge_rows,
    }


def read_table(source: Any, classes: Any = None, **given: Any) -> Table:
    """Read as `load_table` does, and say how. `given` are the fields of `Options`."""
    classes = None if classes is None else as_vocabulary(classes)
    if classes is not None:
        given["known"] = classes
    options = Options(**given)
    columns = read_columns(source, options)
    if not len(columns):
        raise fault(columns.source, None, "there are no rows below the header.")
    roles = find_roles(columns, options)
    warn_of_odd_rows(columns, roles, options)
    texts, reading = _texts(columns, roles.texts), _describe(columns, roles, options)
    ids = None
    if options.id_column and roles.id is not None:
        ids = [c if type(c) is int else as_text(c).strip() for c in columns.cells[roles.id]]
    if not options.labelled:
        return Table(texts, None, ids, reading)
    labels = read_labels(columns, roles, options)
    y = _label_sets(columns, labels, classes)
    if classes is None:
        warn_of_similar_labels(columns, y.classes.tolist())
    reading |= {"layout": labels.layout, "label_separator": labels.separator}
    if firsts := find_documents(columns, roles, texts, labels, options):
        kept = list(dict.fromkeys(firsts))
        texts, ids = [texts[row] for row in kept], ids and [ids[row] for row in kept]
        y, reading["layout"] = _merged(y, firsts), "row per label"
    return Table(texts, y, ids, reading)


def load_table(
    path: Any,
    classes: Any = None,
    *,
    text_column: Any = None,
    label_column: Any = None,
    label_separator: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    id_column: str | int | None = None,
    merge_rows: bool | None = None,
    sheet: str | None = None,
    like: Mapping[str, Any] | None = None,
) -> tuple[list[str], LabelSets]:
    """Read texts and their labels from a table.

    A reading that is only likely comes with a warning. It names the command line's flag, such as
    ``--label-separator``, which is the parameter of the same name here.

    Parameters
    ----------
    path : path, open file or data frame
        CSV, TSV, JSON Lines, fastText's format, Parquet or a workbook, plain or as gz, bz2 or xz;
        a folder in Annif's full-text format; or a pandas, polars or Arrow table.
    classes : LabelVocabulary or sequence, default=None
        Every label, in column order; by default the sorted labels of the file.
    text_column : str, int or list of them, default=None
        The columns to join into the text; by default those with names such as "text", "title",
        "content" or "abstract", or the only other column. An integer is a position from 0.
    label_column : str, int or list of them, default=None
        By default the one with a name such as "labels" or "tags", numbered ones such as "label_1",
        or all that hold 0 and 1. Several columns either hold labels, or each mark one label.
    label_separator : str, default=None
        By default the line break, ``,`` ``;`` or ``|`` that the labels hold.
    delimiter : str, default=None
        By default the tab, ``,`` ``;`` or ``|`` that the header has.
    encoding : str, default=None
        By default UTF-8, UTF-16, UTF-32 or Windows-1252, whichever fits.
    header : bool, default=None
        Whether the table has a header; by default, whether one is recognised.
    id_column : str or int, default=None
        The column that identifies a document; by default one with a name such as "id".
    merge_rows : bool, default=None
        Whether rows with the same id and text are one document. By default they are if the table
        has ids and one label per row. True also merges equal texts that have no ids.
    sheet : str, default=None
        A workbook's sheet; by default the first that is not empty.
    like : dict, default=None
        The ``read_options_`` of a model that the command line saved. The table is read as that
        model's training file was, wherever that fits and no other parameter says otherwise.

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
    table = read_table(
        path, classes, text_column=text_column, label_column=label_column,
        label_separator=label_separator, delimiter=delimiter, encoding=encoding, header=header,
        id_column=id_column, merge_rows=merge_rows, sheet=sheet, like=like or {},
    )  # fmt: skip
    assert table.labels is not None
    return table.texts, table.labels


def load_texts(
    path: Any,
    *,
    text_column: Any = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    like: Mapping[str, Any] | None = None,
) -> list[str]:
    """Read texts to label: from anything that :func:`load_table` reads, or one text per line.

    Each record gives one text, in its place, even if it is empty. Labels need not be present, and
    are ignored. The parameters are those of :func:`load_table`.

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_texts
    >>> load_texts(io.StringIO("Cod quotas\\n\\nA tax on salt, again\\n"))
    ['Cod quotas', '', 'A tax on salt, again']
    """
    return read_table(
        path, labelled=False, text_column=text_column, delimiter=delimiter, encoding=encoding,
        header=header, sheet=sheet, like=like or {},
    ).texts  # fmt: skip
