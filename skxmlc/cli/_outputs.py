"""Print labels, figures and progress, and check first that an output can be written."""

import csv
import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np

from skxmlc._core.files import check_writable
from skxmlc._core.messages import printable
from skxmlc._core.select import padded_to_csr
from skxmlc._core.sparse import make_csr
from skxmlc.datasets import create_bytes, dump_scores, files_beside, suffix_of
from skxmlc.labels import Ranking

_FORMULA = re.compile(r"[\t\r]|\s*(?!-\d+\Z)[-=+@]")
_CONTROL = re.compile("[\x7f-\x9f]")  # JSON may hold these as they are, but a terminal obeys them.
_BY_ENDING = {".csv": "csv", ".jsonl": "jsonl", ".json": "json", ".npz": "scores", ".npy": "scores"}
# The flags that name an input file.
_INPUTS = (
    "data", "train", "test", "scores", "held_out", "classes", "vocabulary", "labels", "test_labels",
    "blend", "exclude", "history", "base", "read_as", "vocabulary_as",
)  # fmt: skip


def as_json(value: Any) -> str:
    """Return valid JSON, which has null for a number that is not finite."""
    text = json.dumps(value, ensure_ascii=False)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def tell(args: Namespace, message: str) -> None:
    if message and not args.quiet:
        print(printable(message.rstrip("\n"), "\n"), file=sys.stderr, flush=True)


def show(args: Namespace, figures: Any, text: str) -> None:
    print(as_json(figures) if args.json else printable(text, "\n"))


def check_output(args: Namespace, output: str | None, *more_inputs: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if output not in (None, "-"):
        values = (np.ravel(np.array(getattr(args, name, None), object)) for name in _INPUTS)
        inputs = list(filter(None, chain(*values)))
        check_writable(output, [*more_inputs, *inputs, *chain(*map(files_beside, inputs))])


def output_format(args: Namespace, path: str | None, *more_inputs: str) -> str:
    """Check an output for records, and return "tsv", "csv", "jsonl", "json" or "scores"."""
    check_output(args, path, *more_inputs)
    ending, asked = suffix_of(path or ""), getattr(args, "format", None)
    if not asked and ending in (".parquet", ".xlsx", ".xls", ".ods"):
        raise ValueError(f"Cannot write {path}: end it in .tsv, .csv, .json or .jsonl.")
    form = _BY_ENDING.get(ending, "tsv")
    if form == "scores" and (asked or args.id_column or "format" not in args):
        raise ValueError(
            f"{path} would be a matrix of scores, which takes neither --format nor --id-column, "
            "and holds no report. Give the output another ending."
        )
    wants_lines = args.json and "format" in args and form in ("tsv", "csv")
    return asked or ("jsonl" if wants_lines else form)


def _cell(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label or an id as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_records(
    path: str | None, form: str, records: Iterable[Any], header: Sequence[str], cells_of: Any
) -> None:
    """Write records as JSON, or as a table with the `cells_of` each, to a file or the terminal."""
    lines: Iterable[str]
    if form == "jsonl":
        lines = (f"{as_json(record)}\n" for record in records)
    elif form == "json":
        lines = ["[\n", ",\n".join(map(as_json, records)), "\n]\n"]
    else:
        # writerow returns what `write` does. It quotes a cell that holds a character of its line
        # ending, so that is "\r\n" here, and is then replaced.
        ending = SimpleNamespace(write=lambda line: line[:-2] + "\n")
        write = csv.writer(ending, delimiter="," if form == "csv" else "\t").writerow
        lines = chain([write(header)], (write(map(_cell, cells_of(one))) for one in records))
    if path in (None, "-"):
        is_seen = sys.stdout.isatty()
        sys.stdout.writelines(printable(line, "\t\n") if is_seen else line for line in lines)
        return
    with create_bytes(path) as file:
        file.writelines(line.encode(errors="backslashreplace") for line in lines)


def _scores_of(ranking: Ranking) -> Any:
    return ranking.scores if ranking.probabilities is None else ranking.probabilities


def _chosen(ranking: Ranking, names: Any) -> Iterator[dict[str, Any]]:
    """Yield each row's labels, their names if they have any, and their probabilities."""
    for row, labels in enumerate(ranking):
        columns, scores = (a[row, : len(labels)] for a in (ranking.indices, _scores_of(ranking)))
        named = {"names": names.names_at(columns)} if names.has_names else {}
        yield {"labels": labels, **named, "scores": [float(f"{score:.6g}") for score in scores]}


def records_of(ranking: Ranking, names: Any, ids: list[Any] | None) -> Iterator[dict[str, Any]]:
    """Yield each row's number, id and chosen labels, and any that are for review."""
    reviews = None if ranking.review is None else _chosen(ranking.review, names)
    for row, chosen in enumerate(_chosen(ranking, names)):
        own_id = {} if ids is None else {"id": ids[row]}
        review = {} if reviews is None else {"review": next(reviews)}
        yield {"row": row + 1, **own_id, **chosen, **review}


def write_labels(
    path: str | None, form: str, ranking: Ranking, names: Any, ids: Any, width: int | None
) -> None:
    """Write a decision, with the labels' `names` and the rows' `ids`, or as a matrix of scores.

    `width` is that of the matrix whose column numbers the labels are, if they are.
    """
    if form == "scores":
        chosen = padded_to_csr(ranking.indices, _scores_of(ranking), len(ranking.classes))
        if width is not None and width > chosen.shape[1]:
            chosen = make_csr(chosen.data, ranking.classes[chosen.indices], chosen.indptr, width)
        return dump_scores(chosen, path)
    keys = ["row"] if ids is None else ["row", "id"]
    fields = ("label", "name", "score") if names.has_names else ("label", "score")
    sizes = {
        "": ranking.shape[1],
        "review_": 0 if ranking.review is None else ranking.review.shape[1],
    }

    def cells_of(record: dict[str, Any]) -> Iterator[Any]:
        yield from map(record.get, keys)
        for part, size in zip((record, record.get("review", {})), sizes.values(), strict=True):
            if size:
                yield from chain(*zip(*(part[f"{field}s"] for field in fields), strict=True))
                yield from [""] * (len(fields) * (size - len(part["labels"])))

    ranks = [f"{part}{f}_{at + 1}" for part, n in sizes.items() for at in range(n) for f in fields]
    write_records(path, form, records_of(ranking, names, ids), keys + ranks, cells_of)
