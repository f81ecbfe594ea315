"""What a file means: its settings, and the names that tell the role of a column.

The user or a guess fills in the settings, and reading then follows them.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any, NamedTuple

from skxmlc._core.features import TEXT_NAMES

_TABLES = ("delimited", "workbook", "jsonl", "lines", "parquet", "frame")
ONTOLOGY_FORMATS = ("turtle", "n-triples", "rdf/xml", "json-ld", "obo")
_LABEL = r"((label|tag|target|subject|topic|keyword)s?|categor(y|ies)|class(es)?)"
_GOODS = "movie|product|book|track|song|artist|article|business|venue|location|place|game|video"
# A column has the first role whose pattern fits its name's words. Earlier patterns are preferred.
ROLES = {
    "rows": {
        "text": ["|".join(TEXT_NAMES)],
        "label": [r"(label|tag|target)s?|target ind|categor(y|ies)|class(es)?|subject uris"
                  r"|subjects|topics|keywords"],
        "numbered": [rf"{_LABEL} ?\d+"],
        "id": [rf"(?!{_LABEL} ?id$)(.* |u|uu|doc|document)?id"],
    },
    "vocabulary": {
        "level": [r"(level|tier|lvl|l|category|cat) ?\d+( name)?|(main |sub ?)*category"],
        "row number": [r"(row|line|record)( id| number| no)?|index"],
        "replaced_by": [r".*\b((replac|supersed)ed by|successors?|replacement|use instead)\b.*"],
        "retired": [r".*\b(deprecated|obsolete|retired|inactive)", "(.+ )?status",
                    "(is )?active"],
        "parent": ["(parents?|broader)( (id|uri|code)s?)?", r".*\b(parents?|broader)\b.*|is a"],
        "link": [r".*\b(narrower|child|children|related|match|replaces|scheme)\b.*"],
        "synonym": [r".*\b(synonyms?|alias|aliases|(alt|alternat\w+|hidden) ?(label|name|term)s?)"],
        "figure": [r"(.+ )?(count|frequency|freq|weight|level|depth|rank|year|size)|(n|num)( .+)?"],
        "path": [r"(.+ )?path|breadcrumbs?|hierarchy"],
        "id": ["id", "uri|iri", "label id", "identifier", "code",
               r".+ (id|ui|uri|iri|code)|notation|(item|movie|product)id"],
        "name": ["name", r"pref(erred)? ?(label|name|term)", "label name", "title", "term", "label",
                 r".+ (name|title|label|term)"],
    },
    "log": {
        "user": ["user( ?id)?|uid", "(customer|visitor|reviewer|member|reader|client)( ?id)?"
                 "|user ?name", "(session|basket|order)( ?id)?"],
        "item": ["item(s| ?ids?)?( list)?|iid", f"({_GOODS}|anime) ?ids?|(parent ?)?asin|isbn|sku"
                 "|(stock|item|product) ?code", f"({_GOODS})s?"],
        "time": ["time ?stamp|ts|unix.*time|date ?time", "date|t dat", "time",
                 "(event|check ?in|order"
                 "|invoice|purchase|review|rating|transaction|utc) ?(date ?)?(date|time( ?stamp)?)"
                 r"|\w+ed ?(at|on)|date (added|read)|day"],
        "rating": ["(book ?|user ?)?rating", "score|stars|overall|weight|count|plays|play ?count"],
        "label": ["label|target|feedback|vote|thumbs( up)?|(is ?)?(liked?|click(ed)?|recommended"
                  "|purchased|bought|relevant)", "(event|action|interaction|reaction)( type)?"],
    },
}  # fmt: skip
_TYPE = re.compile(r"(?i):(token|float)([_ ]seq)?$")  # RecBole ends each name with its type.
_IN_A_LANGUAGE = re.compile(r"(.*(?:label|name|term)s?) (?!id$|uri$|iri$)([a-z]{2,3}(?: \w+)?)")


class Role(NamedTuple):
    name: str | None
    rank: int = 0  # The place of the pattern among the role's.
    language: str | None = None


def tidy(name: Any) -> str:
    """Return a column's name as it is compared with the one that a user gives."""
    return _TYPE.sub("", str(name).strip().strip('"').strip().lower())


def words_of(name: Any) -> str:
    """Return "pref label en" for a name such as skos:prefLabel@en."""
    last = re.sub(r"^\w+://.*[/#]|^\w+:(?=\S)", "", _TYPE.sub("", str(name).strip()[:100]))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", last))).lower()


@lru_cache(1 << 14)
def role_of(name: str, kind: str) -> Role:
    """Return the role that a column's name tells in a file of this kind."""
    if re.fullmatch(r"|unnamed: [\d.]+|__index_level_\d+__", tidy(name)):  # As pandas has it.
        return Role("row number")
    words, language = words_of(name), None
    if kind == "vocabulary" and (found := _IN_A_LANGUAGE.fullmatch(words)):
        words, language = found.groups()
    for role, patterns in ROLES[kind].items():
        for rank, pattern in enumerate(patterns):
            if re.fullmatch(pattern, words):
                return Role(role, len(patterns) if language else rank, language)
    return Role(None)


def listed(given: Any) -> list[Any]:
    """Return a list of one value or several. None and False stand for no value."""
    if isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1:
        return list(given)
    return [] if given is None or given is False else [given]


def _one_of(*choices: Any) -> tuple[str, Any]:
    return " or ".join(map(repr, choices)), choices.__contains__


def _are_columns(given: Any) -> bool:
    return all(isinstance(one, str | Integral) and one is not True for one in listed(given))


def _is_mark(one: Any, barred: str = "") -> bool:
    return one is False or (isinstance(one, str) and one != "" and set(one).isdisjoint(barred))


# What a setting must be, in words and as a test.
_SWITCH, _NAME = _one_of(True, False), ("a name", lambda one: isinstance(one, str))
_COLUMNS = "a column's name or position, or a list of them", _are_columns
_COLUMN = "one column's name or position", lambda one: _are_columns(one) and len(listed(one)) < 2
_DELIMITER = "a text without a quote or line break", lambda one: _is_mark(one, '"\r\n')
_SEPARATOR = "a text that is not empty, or False", lambda one: all(map(_is_mark, listed(one)))
_COUNT = "a whole number from 0", lambda one: isinstance(one, Integral) and int(one) >= 0
_COMMON = {
    "format": _one_of(*_TABLES), "encoding": _NAME, "sheet": _NAME, "delimiter": _DELIMITER,
    "quoting": _SWITCH, "skip_rows": _COUNT, "skip_comments": _SWITCH, "header": _SWITCH,
    "n_columns": _COUNT, "skip_empty_rows": _SWITCH,
}  # fmt: skip
SETTINGS: dict[str, dict[str, Any]] = {
    "rows": _COMMON | {
        "format": _one_of(*_TABLES, "fasttext", "folder"), "text_column": _COLUMNS,
        "strip": _SWITCH, "label_column": _COLUMNS, "id_column": _COLUMN, "merge_rows": _SWITCH,
        "layout": _one_of("cell", "multi-hot", "column per label"), "label_separator": _SEPARATOR,
        "keep_brackets": _SWITCH, "minus_one": _one_of("no", "skip"), "first_number": _COUNT,
        "drop_unknown": _SWITCH,
    },
    "vocabulary": _COMMON | {
        "format": _one_of(*_TABLES, *ONTOLOGY_FORMATS), "language": _NAME, "id_column": _COLUMN,
        "name_column": _COLUMNS, "synonym_column": _COLUMNS, "parent_column": _COLUMNS,
        "path_column": _COLUMNS, "path_separator": _NAME, "retired_column": _COLUMN,
        "retired_values": ("a list", lambda _: True), "replaced_by_column": _COLUMN,
        "retire_unnamed": _SWITCH,
    },
    "log": _COMMON | {
        "layout": _one_of("pairs", "user per line"), "user_column": _COLUMN, "item_column": _COLUMN,
        "item_separator": _SEPARATOR, "time_column": _COLUMNS, "day_first": _SWITCH,
        "rating_column": _COLUMN, "label_column": _COLUMN, "weights": _one_of("rating", "repeats"),
        "min_rating": ("a number", lambda one: isinstance(one, Real)),
    },
}  # fmt: skip


class Data(NamedTuple):
    """What was read from a file of rows."""

    X: Any  # A list of texts, a CSR array, a log, or None for a file that has only labels.
    y: Any  # LabelSets, or None if they were not asked for.
    ids: list[Any] | None
    reading: dict[str, Any]  # How the file was read, which `like` takes.
    description: Any = None  # That of a table or a log.
    had: Any = None  # The log with all its lines, if dislikes or low ratings were left out of X.
    path: Any = None  # A `Reader` adds this, and the kind: "texts", "features" or "log".
    kind: str | None = None


class Description(SimpleNamespace):
    """The settings of one `kind` of file. Each is None until it is given or guessed.

    It also holds what helps a guess: how an earlier file was read (`like`), whether the caller
    needs labels (`labelled`), and which labels the caller expects (`known`).
    """

    def __init__(
        self, kind: str, given: Mapping[str, Any], like: Any = None, labelled: bool = True,
        known: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(kind=kind, like=like or {}, labelled=labelled, known=known)
        vars(self).update(dict.fromkeys(settings := SETTINGS[kind]))
        for key, value in given.items():
            if key not in settings:
                raise TypeError(f"{key!r} is none of the settings {', '.join(settings)}.")
            if value is not None and not (rule := settings[key])[1](value):
                raise ValueError(f"{key} must be {rule[0]}, not {value!r:.60}.")
            if value is not None and key.endswith("_column"):
                value = [one if isinstance(one, str) else int(one) for one in listed(value)]
            setattr(self, key, bool(value) if value is not None and rule is _SWITCH else value)
        self.given = self.as_dict()

    def settle(self, **guesses: Any) -> None:
        """Fill in the settings that are still unknown."""
        vars(self).update({key: one for key, one in guesses.items() if vars(self)[key] is None})

    def as_dict(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in SETTINGS[self.kind] if vars(self)[key] is not None}

    def as_like(self, columns: Any) -> dict[str, Any]:
        """Return the description that a model saves, to try on later files as `like`.

        Columns go by their names. What was guessed only from the rows at hand is left out.
        """
        like = self.as_dict() | {"header": self.header is not False}
        for key, value in self.as_dict().items():
            is_of_rows = key == "merge_rows" or (
                not value and key.endswith(("column", "separator"))
            )
            if is_of_rows and key not in self.given:
                del like[key]
            elif key.endswith("_column"):
                like[key] = [columns.names[at] for at in columns.find(value)] or False
        return like | {"label_column_named": bool(self.given.get("label_column"))}
