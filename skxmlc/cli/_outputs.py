"""Print labels, figures and progress."""

import csv
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from skxmlc.datasets import create_bytes, suffix_of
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


def _records(ranking: Ranking) -> Iterator[dict[str, Any]]:
    """Yield each row's number and labels, their names if they have any, and their probabilities."""
    named = ranking.vocabulary.has_names
    for row, labels in enumerate(ranking):
        columns, scores = (a[row, : len(labels)] for a in (ranking.indices, ranking.probabilities))
        names = {"names": ranking.vocabulary.names_at(columns)} if named else {}
        scores = [float(f"{score:.6g}") for score in scores]
        yield {"row": row + 1, "labels": labels, **names, "scores": scores}


def _lines(ranking: Ranking, form: str) -> Iterator[str]:
    if form == "jsonl":
        yield from (json.dumps(record, ensure_ascii=False) + "\n" for record in _records(ranking))
        return
    # writerow returns what `write` does, which here is the line itself.
    writer = csv.writer(
        SimpleNamespace(write=str), delimiter="," if form == "csv" else "\t", lineterminator="\n"
    )
    fields = ("label", "name", "score") if ranking.vocabulary.has_names else ("label", "score")
    header = [f"{field}_{rank + 1}" for rank in range(ranking.shape[1]) for field in fields]
    yield writer.writerow(["row", *header])
    for record in _records(ranking):
        by_rank = zip(*(record[f"{field}s"] for field in fields), strict=True)
        cells = [_cell(cell) if form == "csv" else cell for rank in by_rank for cell in rank]
        yield writer.writerow([record["row"], *cells, *[""] * (len(header) - len(cells))])


def write_labels(args: Namespace, ranking: Ranking) -> None:
    by_ending = {".csv": "csv", ".jsonl": "jsonl", ".json": "jsonl"}.get(
        suffix_of(args.output or ""), "tsv"
    )
    lines = _lines(ranking, args.format or ("jsonl" if args.json else by_ending))
    if args.output in (None, "-"):
        sys.stdout.buffer.writelines(line.encode() for line in lines)
        return
    with create_bytes(args.output) as file:
        file.writelines(line.encode() for line in lines)
