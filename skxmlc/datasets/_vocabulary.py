"""A file that lists labels with their names."""

import re
from typing import Any

from skxmlc.datasets._delimited import Record, find_header, read_records, tidy
from skxmlc.datasets._streams import fault, read_text, suffix_of
from skxmlc.labels import LabelVocabulary, preview_names

_IDS = ("id", "uri", "label_id", "identifier", "code", "label", "tag")  # The first found is taken.
_NAMES = ("name", "preflabel", "label_name", "title", "term", "label")
_SYNONYMS = ("synonyms", "synonym", "altlabel", "altlabels", "aliases")
_PARENTS = ("parents", "parent", "parent_id", "broader")
_IN_A_LANGUAGE = re.compile(r"(?:label|name)_([a-z]{2,3}(?:-\w+)?)")  # Annif's label_en.


def _bare(label: str) -> str:
    """Annif writes a URI between angle brackets."""
    label = label.strip()
    return label[1:-1] if re.fullmatch(r"<[^<>\s]+>", label) else label


def _is_header(names: list[str]) -> bool:
    return bool(set(names) & set(_IDS))


def _records(path: Any, text: str) -> list[Record]:
    """Return a header and the rows. A file without a header is given the one that it implies."""
    header = find_header(text, None, _is_header)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise fault(path, None, "the file is empty.")
    if header is not None:
        n_above, delimiter = header
        names = [tidy(name) for name in text.split("\n")[n_above].split(delimiter)]
        described = set(names) & {*_NAMES, *_SYNONYMS, *_PARENTS}
        if len(names) > 1 and (
            n_above < lines[0][0] or len(described | set(names) & set(_IDS)) > 1
        ):
            return read_records(path, text, n_above, delimiter)
        if n_above < lines[0][0] and suffix_of(path) in (".csv", ".tsv"):
            return read_records(path, text, n_above, "\t")
    if suffix_of(path) == ".csv" and all(re.search("[,;]", line) for _, line in lines):
        raise fault(path, lines[0][0], "found no header. Start the file with the line id,name.")
    # A third column is Annif's notation, which is no name.
    return [(0, ["id", "name"]), *((n, [*line.split("\t"), ""][:2]) for n, line in lines)]


def _pick(names: list[str], wanted: tuple[str, ...], taken: int | None = None) -> int | None:
    places = (names.index(name) for name in wanted if name in names)
    return next((place for place in places if place != taken), None)


def _name_columns(path: Any, names: list[str], id_column: int, language: str | None) -> list[int]:
    """Return the column of names, and then those of the same names in other languages."""
    languages = {
        found[1]: place
        for place, name in enumerate(names)
        if (found := _IN_A_LANGUAGE.fullmatch(name)) and place != id_column
    }
    if language is not None and language.lower() not in languages:
        raise fault(
            path, None, f"there is no column label_{language} among {preview_names(names)}."
        )
    first = _pick(names, _NAMES, id_column) if language is None else languages[language.lower()]
    if first is None and not languages and len(names) == 2:
        first = None if names[1 - id_column] in (*_SYNONYMS, *_PARENTS) else 1 - id_column
    return list(dict.fromkeys(place for place in (first, *languages.values()) if place is not None))


def _split(cell: str, separators: str) -> list[str]:
    return [part.strip() for part in re.split(separators, cell) if part.strip()]


def load_vocabulary(
    path: Any, *, language: str | None = None, encoding: str | None = None
) -> LabelVocabulary:
    """Read the labels of a task, with their names, synonyms and parents.

    The file is a CSV or TSV table with a header, one of Annif's vocabularies (TSV or CSV), or a
    list with one label per line.

    Parameters
    ----------
    path : path or open file
        Plain, gz, bz2 or xz. A table's ids are in the column ``id``, ``uri`` or ``label``. It may
        also have ``name``, ``synonyms`` (separated by ``|`` or ``;``) and ``parents`` (separated by
        those or by commas).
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
    (_, header), *rows = _records(path, read_text(path, encoding))
    names = [tidy(name) for name in header]
    id_column = _pick(names, _IDS) or 0
    name_columns = _name_columns(path, names, id_column, language)
    synonym_column, parent_column = _pick(names, _SYNONYMS), _pick(names, _PARENTS)
    called: dict[str, list[str]] = {}  # A label's name, and then its synonyms.
    parents: dict[str, list[str]] = {}
    for line, cells in rows:
        label = _bare(cells[id_column])
        if not label:
            raise fault(path, line, "the label has no id.")
        if label in called:
            raise fault(path, line, f"the id {label!r} is listed a second time.")
        called[label] = [cells[place].strip() for place in name_columns if cells[place].strip()]
        called[label] = called[label] or [""]
        if synonym_column is not None:
            called[label] += _split(cells[synonym_column], r"[|;\n]")
        if parent_column is not None:
            parents[label] = [_bare(node) for node in _split(cells[parent_column], r"[|;,\n]")]
    if not called:
        raise fault(path, None, "there are no labels below the header.")
    return LabelVocabulary(
        list(called),
        names=[all_names[0] for all_names in called.values()],
        synonyms=[all_names[1:] for all_names in called.values()],
        parents=parents,
    )
