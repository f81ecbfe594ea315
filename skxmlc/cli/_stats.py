"""The `stats` command, and the account of what was read from a file."""

from argparse import Namespace
from typing import Any

import numpy as np

from skxmlc._core.sparse import column_sums
from skxmlc._core.tables import format_table
from skxmlc.cli._data import Data, read_data
from skxmlc.cli._labels import read_vocabulary
from skxmlc.cli._logs import describe_log
from skxmlc.cli._outputs import show
from skxmlc.labels import preview_names

_FORMATS = {
    "jsonl": "JSON Lines", "fasttext": "fastText's format", "parquet": "Parquet",
    "workbook": "a workbook", "folder": "a folder of texts", "arff": "ARFF", "matrix": "a matrix",
    "xmlc": "sparse rows whose features count from 0",
    "libsvm": "sparse rows whose features count from 1",
}  # fmt: skip
_LAYOUTS = {
    "multi-hot": ", as lists of 0 and 1",
    "column per label": ", with a column for each label",
    "row per label": ", with a row for each document and label",
}


def first_row(data: Data) -> dict[str, Any]:
    text = {"text": data.X[0]} if isinstance(data.X, list) else {}
    return text | {"labels": data.y[0]}


def describe_reading(path: str, data: Data) -> str:
    """Say what was read, so that a wrong column or separator shows at once."""
    if data.reading["format"] == "log":
        return describe_log(path, data.X)
    reading, (n_rows, n_labels) = data.reading, data.y.shape
    form = _FORMATS.get(reading["format"]) or f"a table delimited by {reading['delimiter']!r}"
    form += " without a header" * (reading.get("header") is False)
    lines = [f"Read {n_rows:,} rows with {n_labels:,} labels from {path}, as {form}."]
    if isinstance(data.X, list):
        separator = reading["label_separator"]
        how = _LAYOUTS.get(reading["layout"], f", split at {separator!r}" if separator else "")
        text = data.X[0] if len(data.X[0]) <= 70 else data.X[0][:67] + "..."
        lines += [
            f"  Text columns:  {preview_names(reading['text_column'])}",
            f"  Label columns: {preview_names(reading['label_column'])}{how}",
            f"  First text:    {text!r}",
        ]
    elif data.X is not None:
        lines.append(f"  Features:      {data.X.shape[1]:,}")
    return "\n".join([*lines, f"  First labels:  {preview_names(data.y[0]) or 'none'}"])


def stats(args: Namespace) -> None:
    classes = read_vocabulary(args)
    data = read_data(args, args.data, needs="labels", classes=classes, labels=args.labels)
    indicator, n_rows = data.y.to_indicator(), len(data.y)
    counts = np.sort(column_sums(indicator))[::-1]
    if not counts.any():
        raise ValueError(f"{args.data} holds no labels.")
    described = {
        "n_rows": ("Rows", n_rows),
        "n_rows_without_labels": (
            "Rows without labels",
            int((np.diff(indicator.indptr) == 0).sum()),
        ),
        "n_labels": ("Labels", len(counts)),
        "labels_per_row": ("Labels per row, mean", float(counts.sum() / n_rows)),
        "median_count": ("Rows per label, median", float(np.median(counts))),
        "max_count": ("Rows per label, most", int(counts[0])),
        # A label without rows would make the ratio infinite.
        "ilir": ("Imbalance ratio (ILIR)", float(counts[0] / counts[counts > 0][-1])),
        "n_labels_under_2": ("Labels on fewer than 2 rows", int((counts < 2).sum())),
        "n_labels_under_5": ("Labels on fewer than 5 rows", int((counts < 5).sum())),
        "n_labels_under_20": ("Labels on fewer than 20 rows", int((counts < 20).sum())),
        "head_percent": (
            "% of positives in the top fifth of labels",
            float(100 * counts[: -(-len(counts) // 5)].sum() / counts.sum()),
        ),
    }
    figures = {key: value for key, (_, value) in described.items()}
    table = format_table([args.data, ""], list(described.values()))
    figures_read = {"read": data.reading, "first_row": first_row(data)}
    show(args, figures | figures_read, f"{describe_reading(args.data, data)}\n\n{table}")
