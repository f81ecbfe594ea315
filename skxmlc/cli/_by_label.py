"""What `evaluate` tells of single labels."""

import csv
import io
import json
from argparse import Namespace
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.tables import format_table
from skxmlc.cli._outputs import _cell
from skxmlc.cli._sources import check_output
from skxmlc.datasets import create_bytes, suffix_of
from skxmlc.metrics import LabelReport

_N_WORST = 5
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", "": "\t", ".jsonl": None}


def check_by_label(args: Namespace) -> None:
    if args.by_label is None:
        return
    if args.by_label == "-" or suffix_of(args.by_label) not in _DELIMITERS:
        raise ValueError(f"Cannot write {args.by_label}: end its name in .tsv, .csv or .jsonl.")
    check_output(args, args.by_label, args.model)


def write_by_label(path: str, report: LabelReport) -> None:
    columns, text = report.to_dict(), io.StringIO()
    for share in "precision", "recall", "f1":
        columns[share] = [round(value, 6) for value in columns[share]]
    lines = zip(*columns.values(), strict=True)
    if (delimiter := _DELIMITERS[suffix_of(path)]) is None:
        records = (dict(zip(columns, line, strict=True)) for line in lines)
        text.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    else:
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerows([list(columns), *(map(_cell, line) for line in lines)])
    with create_bytes(path) as file:
        file.write(text.getvalue().encode())


def _worst(report: LabelReport, **counts: Array) -> list[dict[str, Any]]:
    """Return the labels that have most of the first count, with all of the counts."""
    faults = next(iter(counts.values()))
    return [
        {"label": report.label.item(at), "name": report.name[at]}
        | {name: int(values[at]) for name, values in counts.items()}
        for at in np.argsort(-faults, kind="stable")[:_N_WORST]
        if faults[at]
    ]


def worst_labels(report: LabelReport, retired: list[Any]) -> tuple[dict[str, Any], str]:
    """Return the labels that are most often missed and most often wrong, as data and as tables."""
    in_use = ~np.isin(report.label, retired)  # The others are never given.
    missed = _worst(report, missed=report.missed * in_use, rows=report.right + report.missed)
    wrong = _worst(report, wrong=report.given - report.right, given=report.given)
    tables = (
        format_table(header, [list(label.values())[1:] for label in labels])
        for header, labels in (
            (["Labels missed most often", "missed", "of rows"], missed),
            (["Labels wrong most often", "wrong", "of given"], wrong),
        )
    )
    return {"most_missed": missed, "most_wrong": wrong}, "\n\n".join(tables)
