"""Print labels, figures and progress."""

import csv
import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from skxmlc._core.select import padded_to_csr
from skxmlc._core.sparse import make_csr
from skxmlc.cli._sources import check_output
from skxmlc.datasets import create_bytes, dump_scores, suffix_of
from skxmlc.labels import Ranking

_FORMULA = re.compile(r"[\t\r]|\s*(?!-\d+\Z)[-=+@]")


def tell(args: Namespace, message: str) -> None:
    if not args.quiet:
        print(message, file=sys.stderr, flush=True)


def show(args: Namespace, figures: Any, text: str) -> None:
    print(json.dumps(figures) if args.json else text)


def _cell(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label or an id as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _scores_of(ranking: Ranking) -> Any:
    return ranking.scores if ranking.probabilities is None else ranking.probabilities


def _chosen(ranking: Ranking) -> Iterator[dict[str, Any]]:
    """Yield each row's labels, their names if they have any, and their probabilities."""
    named = ranking.vocabulary.has_names
    for row, labels in enumerate(ranking):
        columns, scores = (a[row, : len(labels)] for a in (ranking.indices, _scores_of(ranking)))
        names = {"names": ranking.vocabulary.names_at(columns)} if named else {}
        yield {"labels": labels, **names, "scores": [float(f"{score:.6g}") for score in scores]}


def records_of(ranking: Ranking, ids: list[Any] | None) -> Iterator[dict[str, Any]]:
    """Yield each row's number, id and chosen labels, and any that are for review."""
    reviews = None if ranking.review is None else _chosen(ranking.review)
    for row, chosen in enumerate(_chosen(ranking)):
        own_id = {} if ids is None else {"id": ids[row]}
        review = {} if reviews is None else {"review": next(reviews)}
        yield {"row": row + 1, **own_id, **chosen, **review}


def _by_rank(chosen: dict[str, Any], fields: tuple[str, ...], width: int) -> list[Any]:
    by_rank = zip(*(chosen[f"{field}s"] for field in fields), strict=True)
    cells = [cell for rank in by_rank for cell in rank]
    return cells + [""] * (width * len(fields) - len(cells))


def _lines(ranking: Ranking, ids: list[Any] | None, form: str) -> Iterator[str]:
    records = records_of(ranking, ids)
    if form == "json":
        yield "["
        for row, record in enumerate(records):
            yield "," * (row > 0) + "\n" + json.dumps(record, ensure_ascii=False)
        yield "\n]\n"
        return
    if form == "jsonl":
        yield from (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        return
    # writerow returns what `write` does. It quotes a cell that holds a character of its line
    # ending, so that is "\r\n" here, and is then replaced.
    writer = csv.writer(
        SimpleNamespace(write=lambda line: line[:-2] + "\n"),
        delimiter={"csv": ",", "tsv": "\t"}[form],
    )
    keys = ["row"] if ids is None else ["row", "id"]
    fields = ("label", "name", "score") if ranking.vocabulary.has_names else ("label", "score")
    widths = {"": ranking.shape[1]}
    widths["review_"] = 0 if ranking.review is None else ranking.review.shape[1]
    header = [
        f"{part}{f}_{rank + 1}" for part, n in widths.items() for rank in range(n) for f in fields
    ]
    yield writer.writerow(keys + header)
    for record in records:
        cells = [*(record[key] for key in keys), *_by_rank(record, fields, widths[""])]
        if "review" in record:
            cells += _by_rank(record["review"], fields, widths["review_"])
        yield writer.writerow(map(_cell, cells))


def _output_format(args: Namespace) -> str:
    ending = suffix_of(args.output or "")
    if ending in (".npz", ".npy"):
        return "scores"
    by_ending = {".csv": "csv", ".jsonl": "jsonl", ".json": "json"}.get(ending, "tsv")
    return args.format or ("jsonl" if args.json and by_ending != "json" else by_ending)


def check_labels_output(args: Namespace, *more_inputs: str) -> None:
    check_output(args, args.output, *more_inputs)
    if _output_format(args) == "scores" and (args.format or args.id_column):
        raise ValueError(
            f"{args.output} would be a matrix of scores, which takes neither --format nor "
            "--id-column. Give the output another ending."
        )
    if not args.format and suffix_of(args.output or "") in (".parquet", ".xlsx", ".xls", ".ods"):
        raise ValueError(
            f"Cannot write {args.output}: end it in .tsv, .csv, .json, .jsonl or .npz."
        )


def write_labels(
    args: Namespace, ranking: Ranking, ids: list[Any] | None = None, width: int | None = None
) -> None:
    """`width` is that of the matrix whose column numbers the labels are, if they are."""
    if _output_format(args) == "scores":
        chosen = padded_to_csr(ranking.indices, _scores_of(ranking), len(ranking.classes))
        if width is not None and width > chosen.shape[1]:
            chosen = make_csr(chosen.data, ranking.classes[chosen.indices], chosen.indptr, width)
        dump_scores(chosen, args.output)
        return
    lines = _lines(ranking, ids, _output_format(args))
    if args.output in (None, "-"):
        sys.stdout.writelines(lines)
        return
    with create_bytes(args.output) as file:
        file.writelines(line.encode() for line in lines)
