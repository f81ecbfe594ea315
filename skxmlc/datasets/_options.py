"""What the caller says about a table, and the column names that are recognised by default."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from skxmlc.datasets._columns import tidy

TEXT_NAMES = (
    "text", "texts", "title", "content", "abstract", "body", "description", "document", "summary",
    "sentence",
)  # fmt: skip
LABEL_NAMES = (
    "labels", "label", "tags", "tag", "target_ind", "targets", "target", "categories", "category",
    "subjects", "topics", "keywords", "classes", "class", "subject_uris", "subject uris",
)  # fmt: skip
_LABEL_STEMS = "|".join([*LABEL_NAMES, "subject", "topic", "keyword"])
_NUMBERED = re.compile(rf"({_LABEL_STEMS})[ _./-]?\d+")
_ID = re.compile(rf"(?!({_LABEL_STEMS})[ _]?id$)(.*[ _]|u|uu|doc|document)?id")


def is_numbered_label(key: str) -> bool:
    return _NUMBERED.fullmatch(key) is not None


def is_id(key: str) -> bool:
    return _ID.fullmatch(key) is not None


def as_columns(given: Any, name: str) -> list[str | int]:
    """Return a list of column names and positions, from one, several or None."""
    several = isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1
    columns = list(given) if several else [] if given is None else [given]
    if any(isinstance(one, bool) or not isinstance(one, str | Integral) for one in columns):
        raise ValueError(f"{name} must be a column's name or position, not {given!r:.60}.")
    return [str(one) if isinstance(one, str) else int(one) for one in columns]


@dataclass
class Options:
    """The arguments of `load_table`.

    `like` is how an earlier file was read. It fills in what is not given, wherever it fits.
    `known` holds the labels that the caller expects, and helps to choose a separator.
    """

    labelled: bool = True
    text_column: Any = None
    label_column: Any = None
    id_column: Any = None
    label_separator: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    merge_rows: bool | None = None
    like: Mapping[str, Any] = field(default_factory=dict)
    known: Container[Any] | None = None

    def __post_init__(self) -> None:
        if self.label_separator == "":
            raise ValueError("label_separator may not be empty.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(
                f"delimiter must be one character, and no quote or line break: {self.delimiter!r}."
            )
        for name in "text_column", "label_column", "id_column":
            setattr(self, name, as_columns(getattr(self, name), name))
        if len(self.id_column) > 1:
            raise ValueError(f"id_column must be one column, not {self.id_column!r}.")

    def _keys(self, role: str) -> set[str]:
        earlier = self.like.get(role) if self.like.get("header") else None
        names = [*getattr(self, role), *as_columns(earlier, role)]
        return {tidy(name) for name in names if isinstance(name, str) and not name.isdecimal()}

    def names_text(self, keys: list[str]) -> bool:
        return not {*TEXT_NAMES, *self._keys("text_column")}.isdisjoint(keys)

    def names_labels(self, keys: list[str]) -> bool:
        wanted = {*LABEL_NAMES, *self._keys("label_column")}
        return len(keys) > 1 and any(key in wanted or is_numbered_label(key) for key in keys)

    @property
    def by_position(self) -> bool:
        given = [*self.text_column, *self.label_column]
        return bool(given) and all(isinstance(one, int) or one.isdecimal() for one in given)
