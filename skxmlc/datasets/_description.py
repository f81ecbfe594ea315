"""What a file means. The user or a guess says it, and reading then follows it."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

_TABLES = ("delimited", "workbook", "jsonl", "lines", "parquet", "frame")
PUBLISHED_FORMATS = ("turtle", "n-triples", "rdf/xml", "obo")
_SWITCHES = (
    "header", "quoting", "skip_empty_rows", "strip", "keep_brackets", "merge_rows",
    "retire_unnamed", "drop_unknown",
)  # fmt: skip
_SINGLE_COLUMNS = ("id_column", "parent_column", "retired_column", "replaced_by_column")


def listed(given: Any) -> list[Any]:
    """Return a list of one value or several. None and False stand for no value."""
    if isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1:
        return list(given)
    return [] if given is None or given is False else [given]


def _checked(key: str, value: Any, choices: tuple[Any, ...] | None) -> Any:
    """Return a setting as plain data, or say what it must be."""
    several, wanted = listed(value), None
    if choices is not None and (isinstance(value, list) or value not in choices):
        wanted = " or ".join(map(repr, choices))
    elif key.endswith("_column"):
        if any(isinstance(one, bool) or not isinstance(one, str | Integral) for one in several):
            wanted = "a column's name or position"
        elif key in _SINGLE_COLUMNS and len(several) > 1:
            wanted = "one column"
        elif value is not False:
            several = [str(one) if isinstance(one, str) else int(one) for one in several]
            return next(iter(several), None) if key in _SINGLE_COLUMNS else several
    elif key == "delimiter" and value is not False:
        if not isinstance(value, str) or len(value) != 1 or value in '"\r\n':
            wanted = "one character, and no quote or line break"
    elif key == "skip_rows" and (type(value) is not int or value < 0):
        wanted = "a whole number from 0"
    elif key == "label_separator":
        if not all(one is False or (isinstance(one, str) and one) for one in several):
            wanted = "a text that is not empty, or False"
    elif key in ("encoding", "sheet", "language") and not isinstance(value, str):
        wanted = "a name"
    if wanted:
        raise ValueError(f"{key} must be {wanted}, not {value!r:.60}.")
    return bool(value) if key in _SWITCHES else value


@dataclass
class Description:
    """How a source becomes columns. None is not known yet, and False is "there is none"."""

    CHOICES = {"format": _TABLES}  # noqa: RUF012

    format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: Any = None
    quoting: bool | None = None
    skip_rows: int | None = None
    header: bool | None = None
    skip_empty_rows: bool | None = None

    def __post_init__(self) -> None:
        choices = dict.fromkeys(_SWITCHES, (True, False)) | self.CHOICES
        for key, value in self.as_dict().items():
            setattr(self, key, _checked(key, value, choices.get(key)))

    @classmethod
    def keys(cls) -> list[str]:
        return [one.name for one in fields(cls)]

    def settle(self, **guesses: Any) -> None:
        """Fill in the settings that are still unknown."""
        vars(self).update({key: one for key, one in guesses.items() if vars(self)[key] is None})

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass
class TableDescription(Description):
    """Also how the columns become texts and labels. `describe_table` explains each setting."""

    CHOICES = {  # noqa: RUF012
        "format": (*_TABLES, "fasttext", "folder"),
        "layout": ("cell", "multi-hot", "column per label"),
    }

    text_column: Any = None
    strip: bool | None = None
    label_column: Any = None
    layout: str | None = None
    label_separator: Any = None
    keep_brackets: bool | None = None
    id_column: Any = None
    merge_rows: bool | None = None
    drop_unknown: bool | None = None


@dataclass
class VocabularyDescription(Description):
    """Also how the columns become labels. `describe_vocabulary` explains each setting."""

    CHOICES = {"format": (*_TABLES, *PUBLISHED_FORMATS)}  # noqa: RUF012

    language: str | None = None
    id_column: Any = None
    name_column: Any = None
    synonym_column: Any = None
    parent_column: Any = None
    retired_column: Any = None
    retired_values: Any = None
    replaced_by_column: Any = None
    retire_unnamed: bool | None = None
