"""Read the files that the flags name, and the commands `stats` and `describe`, which show how."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skxmlc import datasets
from skxmlc._core.messages import format_table
from skxmlc._core.sparse import column_sums, row_ids
from skxmlc.cli._main import unescaped
from skxmlc.cli._outputs import as_json, show
from skxmlc.datasets import SETTINGS, Data, Exclusions, File, Reader, fault, naming, open_input
from skxmlc.labels import LabelVocabulary, preview_names, without_retirements

_FORMATS = {
    "jsonl": "JSON Lines", "fasttext": "fastText's format", "parquet": "Parquet",
    "workbook": "a workbook", "folder": "a folder of texts", "arff": "ARFF", "matrix": "a matrix",
    "xmlc": "sparse rows whose features count from 0",
    "libsvm": "sparse rows whose features count from 1",
}  # fmt: skip
_LAYOUTS = {"multi-hot": ", as lists of 0 and 1", "column per label": ", with a column for each"}
_NUMBERS = ("skip_rows", "n_columns", "first_number", "min_rating")  # Other digits are names.


def _setting(entry: str) -> dict[str, Any]:
    """Read KEY=VALUE. The value is text, unless it is true, false or a list in JSON."""
    key, _, text = entry.partition("=")
    key = key.strip().replace("-", "_")
    if text.lower() in ("true", "false"):
        return {key: text.lower() == "true"}
    return {key: json.loads(text) if text.startswith('["') or key in _NUMBERS else unescaped(text)}


def _settings(flag: str, entries: list[str] | None, keys: dict[str, Any]) -> dict[str, Any]:
    """Join the files and settings of a flag. Later ones override earlier ones."""
    settings: dict[str, Any] = {}
    for entry in entries or ():
        is_file = "=" not in entry or Path(entry).is_file()
        with naming(f"{flag} {entry}", "this is not valid JSON ({})."):
            found = datasets.parse_json(File(entry).text) if is_file else _setting(entry)
        if unknown := sorted(found.keys() - keys) if isinstance(found, dict) else [found]:
            cause = f"{unknown[0]!r:.40} is no setting. The settings are {', '.join(keys)}."
            raise fault(f"{flag} {entry}", None, cause)
        settings |= found
    return settings


def reader_of(args: Namespace) -> Reader:
    """Follow --read-as, and over it the flags that are called as settings are."""
    keys = SETTINGS["rows"] | SETTINGS["log"]
    flags = {key: getattr(args, key, None) for key in keys if key != "format"}
    flags |= {"rating_column": False} if args.rating_column == "none" else {}
    given = {key: value for key, value in flags.items() if value is not None}
    settings = _settings("--read-as", args.read_as, keys) | given
    return Reader(settings, args.input_format, args.labels)


def _vocabulary_settings(args: Namespace) -> dict[str, Any]:
    settings = _settings("--vocabulary-as", args.vocabulary_as, SETTINGS["vocabulary"])
    flags = {"language": args.language} if args.language else {}
    return {"encoding": args.encoding} | settings | flags


def read_vocabulary(args: Namespace) -> LabelVocabulary | None:
    path = args.vocabulary
    return None if path is None else datasets.load_vocabulary(path, **_vocabulary_settings(args))


def read_classes(args: Namespace) -> LabelVocabulary | None:
    """Return the labels of --classes, or else of --vocabulary, with the vocabulary's names."""
    vocabulary = read_vocabulary(args)
    if args.classes is None:
        return vocabulary
    listed = datasets.read_classes(open_input(args.classes, args.encoding))
    return listed if vocabulary is None else listed.described_by(vocabulary)


def named_by_flag(args: Namespace, own: LabelVocabulary) -> LabelVocabulary:
    """Let --vocabulary name the labels of a saved model."""
    if (names := read_vocabulary(args)) is None:
        return own
    if (names.columns_of(own.ids) < 0).all():
        cause = f"it has none of the model's labels ({preview_names(own)})."
        raise fault(args.vocabulary, None, cause)
    return own.described_by(without_retirements(names))


def read_excluded(
    args: Namespace, n_rows: int, labels: LabelVocabulary, width: int | None, truth: Any = None
) -> Exclusions:
    """Read --exclude. `width` is that of the matrix whose column numbers the labels are, if any."""
    if args.exclude is None:
        return Exclusions()
    if args.exclude == "-":
        raise ValueError("--exclude takes a file, and not standard input.")
    file = open_input(args.exclude, args.encoding)
    return datasets.read_excluded(file, n_rows, labels, truth, width)


def read_scores(args: Namespace, k: int, paths: list[str], truth: str | None) -> datasets.Scores:
    return datasets.read_scores(reader_of(args), paths, read_classes(args), args.train, truth, k)


def what_was_read(data: Data) -> dict[str, Any]:
    text = {"text": data.X[0]} if isinstance(data.X, list) else {}
    return {"read": data.reading, "first_row": text | {"labels": data.y[0]}}


def describe_reading(data: Data) -> str:
    """Say what was read, so that a wrong column or separator shows at once."""
    path, reading, (n_rows, n_labels) = data.path, data.reading, data.y.shape
    first = preview_names(data.y[0]) or "none"
    if data.kind == "log":
        pairs = f"{data.y.to_indicator().nnz:,} pairs of {n_rows:,} users and {n_labels:,} items"
        user = data.y.users.item(0)
        return f"Read {pairs} from {path}.\n  First user:    {user!r}\n  First items:   {first}"
    form = _FORMATS.get(reading["format"]) or f"a table delimited by {reading['delimiter']!r}"
    form += " without a header" * (reading.get("header") is False)
    lines = [f"Read {n_rows:,} rows with {n_labels:,} labels from {path}, as {form}."]
    if isinstance(data.X, list):
        separator = reading.get("label_separator")
        how = _LAYOUTS.get(reading["layout"], f", split at {separator!r}" if separator else "")
        how += ", with a row for each document and label" * data.description["merge_rows"]
        text = data.X[0] if len(data.X[0]) <= 70 else data.X[0][:67] + "..."
        lines += [
            f"  Text columns:  {preview_names(reading['text_column'])}",
            f"  Label columns: {preview_names(reading['label_column'])}{how}",
            f"  First text:    {text!r}",
        ]
    elif data.X is not None:
        lines.append(f"  Features:      {data.X.shape[1]:,}")
    return "\n".join([*lines, f"  First labels:  {first}"])


def stats(args: Namespace) -> None:
    data = reader_of(args).read(args.data, "labels", read_vocabulary(args))
    indicator, n_rows = data.y.to_indicator(), len(data.y)
    counts = np.sort(column_sums(indicator))[::-1]
    if not counts.any():
        raise ValueError(f"{args.data} holds no labels.")
    head = counts[: -(-len(counts) // 5)].sum() / counts.sum()
    described = {
        "n_rows": ("Rows", n_rows),
        "n_rows_without_labels": ("Rows without labels", n_rows - len(set(row_ids(indicator)))),
        "n_labels": ("Labels", len(counts)),
        "labels_per_row": ("Labels per row, mean", float(counts.sum() / n_rows)),
        "median_count": ("Rows per label, median", float(np.median(counts))),
        "max_count": ("Rows per label, most", int(counts[0])),
        # A label without rows would make the ratio infinite.
        "ilir": ("Imbalance ratio (ILIR)", float(counts[0] / counts[counts > 0][-1])),
    }
    for n in 2, 5, 20:
        described[f"n_labels_under_{n}"] = f"Labels on fewer than {n} rows", int((counts < n).sum())
    described["head_percent"] = "% of positives in the top fifth of labels", float(100 * head)
    figures = {key: value for key, (_, value) in described.items()}
    table = format_table([args.data, ""], list(described.values()))
    show(args, figures | what_was_read(data), f"{describe_reading(data)}\n\n{table}")


def describe(args: Namespace) -> None:
    if args.data is not None:
        needs, kind = ("rows", "texts") if args.no_labels else ("both", None)
        found = replace(reader_of(args), kind=kind).read(args.data, needs, read_vocabulary(args))
        if not (description := found.description):
            raise ValueError(f"{args.data} holds features, and is no table. Try `skxmlc stats`.")
    elif args.vocabulary is not None:
        description = datasets.describe_vocabulary(args.vocabulary, **_vocabulary_settings(args))
    else:
        raise ValueError("There is nothing to describe: give DATA or --vocabulary FILE.")
    lines = [f"  {as_json(key)}: {as_json(value)}" for key, value in description.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
