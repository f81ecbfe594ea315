"""Formats with one record per line: JSON Lines, fastText's, and plain texts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from skxmlc.datasets._cells import PREFIX
from skxmlc.datasets._columns import ABSENT, Columns
from skxmlc.datasets._delimited import (
    first_lines,
)
from skxmlc.datasets._options import Options
from skxmlc.datasets._streams import fault, suffix_of

_PREFIXED = re.compile(rf"(?<!\S){PREFIX}(\S+)[ \t]?")
_PREFIX_AT_AN_END = re.compile(rf"^\s*{PREFIX}\S|\s{PREFIX}\S+\s*$")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_values(source: Any, text: str) -> Iterator[tuple[int, Any]]:
    if text.lstrip().startswith("["):  # One array holds all the objects.
        with suppress(ValueError, RecursionError):
            yield from ((0, value) for value in json.loads(text))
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
    first = lines[0] if lines else None
    return Columns(source, "jsonl", list(names), cells, lines, first, padded=False)


def read_fasttext(source: Any, text: str, options: Options) -> Columns:
    rows = numbered_lines(text) if options.labelled else enumerate(_all_lines(text), 1)
    lines, texts, labels = [], [], []
    for line, content in rows:
        lines.append(line)
        texts.append(_PREFIXED.sub("", content))
        found = _PREFIXED.findall(content)
        labels.append([part for word in found for part in re.split(f"[,;|]?{PREFIX}", word)])
        labels[-1] = [label.rstrip(",;") for label in labels[-1]]
    return Columns(source, "fasttext", ["text", "labels"], [texts, labels], lines)


def _all_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def read_lines(source: Any, text: str) -> Columns:
    lines = _all_lines(text)
    return Columns(source, "lines", ["text"], [lines], range(1, len(lines) + 1), padded=False)


def is_json(source: Any, text: str, options: Options) -> bool:
    if suffix_of(source) in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\[\s*\{\s*"', text):
        return options.labelled or suffix_of(source) != ".txt"
    if not re.match(r'\s*\{\s*"', text):
        return False
    lines = [line.strip() for line in first_lines(text) if line.strip()]
    return options.labelled or all(line.startswith("{") for line in lines)


def is_fasttext(text: str, options: Options) -> bool:
    if options.labelled:
        return _PREFIXED.search(text[:100_000]) is not None
    lines = [line for line in first_lines(text) if line.strip()]
    return 2 * sum(_PREFIX_AT_AN_END.search(line) is not None for line in lines) > len(lines)
