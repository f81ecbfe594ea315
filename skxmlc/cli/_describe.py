"""The `describe` command, and the descriptions that flags give."""

import json
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

from skxmlc.cli._sources import detect_format, reopener
from skxmlc.datasets import (
    TableDescription,
    VocabularyDescription,
    describe_table,
    describe_vocabulary,
    fault,
    load_vocabulary,
    read_text,
)

_TABLE_FLAGS = (
    "text_column", "label_column", "id_column", "label_separator", "delimiter", "encoding",
    "header", "sheet", "merge_rows", "drop_unknown",
)  # fmt: skip
_NUMBERS = ("skip_rows",)  # Any other digits are a name, or a position from 1.


def _setting(entry: str) -> dict[str, Any]:
    """Read KEY=VALUE. The value is text, unless it is true, false or a list in JSON."""
    key, _, text = entry.partition("=")
    key = key.strip().replace("-", "_")
    if text.lower() in ("true", "false"):
        return {key: text.lower() == "true"}
    is_json = text.startswith('["') or key in _NUMBERS
    return {key: json.loads(text) if is_json else text.replace("\\t", "\t").replace("\\n", "\n")}


def _settings(flag: str, entries: list[str] | None, keys: Collection[str]) -> dict[str, Any]:
    """Join the files and settings of a flag. Later ones override earlier ones."""
    settings: dict[str, Any] = {}
    for entry in entries or ():
        is_file = "=" not in entry or Path(entry).is_file()
        try:
            found = json.loads(read_text(entry, None)) if is_file else _setting(entry)
        except json.JSONDecodeError as error:
            raise fault(f"{flag} {entry}", None, f"this is not valid JSON ({error}).") from None
        if not isinstance(found, dict) or not set(found) <= set(keys):
            unknown = sorted(set(found) - set(keys)) if isinstance(found, dict) else [found]
            cause = f"{unknown[0]!r:.40} is no setting. The settings are {', '.join(keys)}."
            raise fault(f"{flag} {entry}", None, cause)
        settings |= found
    return settings


def table_settings(args: Namespace) -> dict[str, Any]:
    """Return what --read-as says of a table, and over it what the other flags say."""
    flags = {name: getattr(args, name) for name in _TABLE_FLAGS if getattr(args, name) is not None}
    return _settings("--read-as", args.read_as, TableDescription.SETTINGS) | flags


def vocabulary_settings(args: Namespace) -> dict[str, Any]:
    settings = _settings("--vocabulary-as", args.vocabulary_as, VocabularyDescription.SETTINGS)
    flags = {"language": args.language} if args.language else {}
    return {"encoding": args.encoding} | settings | flags


def describe(args: Namespace) -> None:
    if args.data is None and args.vocabulary is None:
        raise ValueError("There is nothing to describe: give DATA or --vocabulary FILE.")
    if args.data is None:
        found = describe_vocabulary(args.vocabulary, **vocabulary_settings(args))
    else:
        source, settings = reopener(args.data), table_settings(args)
        is_told = args.input_format == "table" or "format" in settings
        if not is_told and detect_format(source(), None, args.no_labels, False) != "table":
            raise fault(source(), None, "this holds features, and is no table. Try `skxmlc stats`.")
        classes = args.vocabulary and load_vocabulary(args.vocabulary, **vocabulary_settings(args))
        found = describe_table(source(), classes, labelled=not args.no_labels, **settings)
    lines = [f"  {json.dumps(key)}: {json.dumps(found[key], ensure_ascii=False)}" for key in found]
    print("{\n" + ",\n".join(lines) + "\n}")
