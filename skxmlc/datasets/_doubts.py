"""Warn of signs that a table which could be read is not what its author meant."""

import re
from typing import Any

from skxmlc.datasets._columns import ABSENT, Columns, is_empty
from skxmlc.datasets._options import LABEL_NAMES, Options
from skxmlc.datasets._roles import Roles
from skxmlc.labels import find_twins, preview_names, show_twins


def _warn_of_absent_keys(columns: Columns, several: list[int], what: str) -> None:
    rows = zip(*(columns.cells[at] for at in several), strict=True)
    absent = [row for row, cells in enumerate(rows) if all(cell is ABSENT for cell in cells)]
    if absent:
        name = columns.names[several[0]]
        doubt = f"{len(absent)} objects lack the key {name!r}, and are read as having no {what}."
        columns.caution(absent[0], doubt)


def _warn_of_first_row(columns: Columns, roles: Roles) -> None:
    """In a table without a header, the first row may be a header or a title after all."""
    first = [columns.cells[at][0] for at in roles.texts + roles.labels]
    later = columns.cells[roles.labels[-1]][1:]
    is_title = is_empty(first[-1]) and 10 * sum(map(is_empty, later)) < len(later) - 10
    is_header = all(re.fullmatch(r"[A-Za-z][\w-]*( \w+)?", str(cell).strip()) for cell in first)
    if is_title or (is_header and not any(str(first[-1]) in str(cell) for cell in later)):
        columns.caution(
            0,
            f"{preview_names(first)} is read as data. If it is a header, say so (--header); if it "
            "is a title, remove it.",
        )


def _warn_of_empty_rows(columns: Columns, roles: Roles) -> None:
    texts = columns.cells[roles.texts[0]]
    suspects = (row for row, text in enumerate(texts) if is_empty(text))
    if empty := [row for row in suspects if all(is_empty(cells[row]) for cells in columns.cells)]:
        columns.caution(
            empty[0],
            f"{len(empty)} rows are empty. They are kept here as empty texts, but are skipped "
            "where the labels are read.",
        )


def warn_of_odd_rows(columns: Columns, roles: Roles, options: Options) -> None:
    if columns.format == "jsonl" and options.labelled:
        _warn_of_absent_keys(columns, roles.texts, "text")
        _warn_of_absent_keys(columns, roles.labels, "labels")
    if not columns.has_header and options.header is None and roles.labels:
        _warn_of_first_row(columns, roles)
    is_grid = columns.format in ("delimited", "workbook")
    if is_grid and not options.labelled and set(columns.keys) & set(LABEL_NAMES):
        _warn_of_empty_rows(columns, roles)


def warn_of_similar_labels(columns: Columns, labels: list[Any]) -> None:
    """Labels are never merged, but two that differ only in how they are typed are named."""
    if twins := find_twins(labels):
        columns.caution(
            None,
            f"{len(twins)} labels are spelt in several ways, such as "
            f"{show_twins(*twins[0][:2])}. Each spelling is kept as a label of its own.",
        )
