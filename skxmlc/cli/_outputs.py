"""Print labels, figures and progress."""

import csv
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from skxmlc.datasets._streams import create_bytes, suffix_of
from skxmlc.labels import Ranking

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tell(args: Namespace, message: str) -> None:
    if not args.quiet:
        print(message, file=sys.stderr, flush=True)


def show(args: Namespace, figures: Any, text: str) -> None:
    print(json.dumps(figures) if args.json else text)


def _cell(label: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label as a formula."""
    return f"'{label}" if isinstance(label, str) and label.startswith(_FORMULA_STARTS) else label


def _lines(ranking: Ranking, probabilities: Any, form: str) -> Iterator[str]:
    # writerow returns what `write` does, which here is the line itself.
    writer = csv.writer(
        SimpleNamespace(write=str), delimiter="," if form == "csv" else "\t", lineterminator="\n"
    )
    width = ranking.shape[1]
    if form != "jsonl":
        yield writer.writerow(
            ["row", *(f"{name}_{at + 1}" for at in range(width) for name in ("label", "score"))]
        )
    for row, labels in enumerate(ranking):
        scores = [float(f"{score:.6g}") for score in probabilities[row, : len(labels)]]
        if form == "jsonl":
            yield (
                json.dumps({"row": row + 1, "labels": labels, "scores": scores}, ensure_ascii=False)
                + "\n"
            )
        else:
            cells = [
                c
                for pair in zip(
                    map(_cell, labels) if form == "csv" else labels, scores, strict=True
                )
                for c in pair
            ]
            yield writer.writerow([row + 1, *cells, *[""] * (2 * width - len(cells))])


def write_labels(args: Namespace, ranking: Ranking, probabilities: Any) -> None:
    by_ending = {".csv": "csv", ".jsonl": "jsonl", ".json": "jsonl"}.get(
        suffix_of(args.output or ""), "tsv"
    )
    lines = _lines(ranking, probabilities, args.format or ("jsonl" if args.json else by_ending))
    if args.output in (None, "-"):
        sys.stdout.buffer.writelines(line.encode() for line in lines)
        return
    with create_bytes(args.output) as file:
        file.writelines(line.encode() for line in lines)
