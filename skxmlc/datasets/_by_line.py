"""Formats with one record per line: JSON Lines, fastText's, and plain texts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from skxmlc.datasets._cells import PREFIX
from skxmlc.datasets._columns import ABSENT, Columns
from skxmlc.datasets._description import Description
from skxmlc.datasets._streams import fault

PREFIXED = re.compile(rf"(?<!\S){PREFIX}(\S+)[ \t]?")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_values(source: Any, text: str) -> Iterator[tuple[int, Any]]:
    with suppress(ValueError, RecursionError):
        if isinstance(whole := json.loads(text), list):  # One array holds all the objects.
            yield from ((0, value) for value in whole)
            return
    for line, content in numbered_lines(text):
        try:
            yield line, json.loads(content)
        except (ValueError, RecursionError) as error:
            cause = f"this is not one JSON object on one line ({error})."
            raise fault(source, line, cause) from None


def read_json(source: Any, text: str) -> Columns:
    lines, records, names = [], [], dict[str, str]()
    for line, record in _json_values(source, text):
        if not isinstance(record, dict):
            raise fault(source, line, f"expected a JSON object, but found {record!r:.30}.")
        lines.append(line)
        records.append(record)
        names.update(zip(record, record, strict=True))
    if len(names) > 1000 + 2 * max(map(len, records), default=0):
        cause = f"the objects have {len(names):,} different keys. Give them all the same ones."
        raise fault(source, None, cause)
    cells: list[Any] = [[record.get(name, ABSENT) for record in records] for name in names]
    return Columns(source, list(names), cells, lines, lines[0] if lines else None)


def _records(text: str, description: Description) -> tuple[list[int], list[str]]:
    """Return the numbers of the lines that are records, and those lines."""
    every = enumerate(text.removesuffix("\n").split("\n"), 1)
    rows = numbered_lines(text) if description.skip_empty_rows else every
    kept = {number: line for number, line in rows if number > (description.skip_rows or 0)}
    return list(kept), list(kept.values())


def read_fasttext(source: Any, text: str, description: Description) -> Columns:
    numbers, lines = _records(text, description)
    labels = [
        [part.rstrip(",;") for word in words for part in re.split(f"[,;|]?{PREFIX}", word)]
        for words in map(PREFIXED.findall, lines)
    ]
    texts = [PREFIXED.sub("", line) for line in lines]
    return Columns(source, ["text", "labels"], [texts, labels], numbers)


def read_lines(source: Any, text: str, description: Description) -> Columns:
    numbers, lines = _records(text, description)
    return Columns(source, ["1"], [lines], numbers)
