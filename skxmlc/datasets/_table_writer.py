"""Write texts with their labels."""

import csv
import io
import json
import re
from typing import Any

from skxmlc.datasets._streams import create_bytes, suffix_of
from skxmlc.datasets._table import PREFIX
from skxmlc.labels import read_target


def _label_cell(names: list[Any]) -> str:
    """Join with commas, or write a list where that would not read back."""
    names = [str(name) for name in names]
    plain = not any(re.search(r"[,;|\[\t\n\r]", name) for name in names)
    return ",".join(names) if plain else json.dumps(names, ensure_ascii=False)


def dump_table(texts: Any, y: Any, path: Any) -> None:
    """Write what :func:`load_table` reads, in the format of the name's ending.

    The endings are .csv, .tsv, .jsonl and, for fastText, .txt; add .gz, .bz2 or .xz to compress.
    Only JSON Lines keeps integer labels, spaces round a text and rows with neither text nor
    labels. What else a format cannot hold is refused.
    """
    texts, labels, suffix = list(texts), read_target(y).as_label_sets(), suffix_of(path)
    if len(texts) != len(labels):
        raise ValueError(f"There are {len(texts)} texts, but y has {len(labels)} rows.")
    if suffix not in (".csv", ".tsv", ".jsonl", ".txt"):
        raise ValueError(f"Cannot tell the format of {path}: end it in .csv, .tsv, .jsonl or .txt.")
    out = io.StringIO()
    writer = csv.writer(out, delimiter="," if suffix == ".csv" else "\t", lineterminator="\n")
    if suffix in (".csv", ".tsv"):
        writer.writerow(["text", "labels"])
    banned = {".csv": r"[\r\0]", ".tsv": r"[\t\n\r\0]", ".txt": rf"[\n\r\0]|{PREFIX}"}.get(suffix)
    for row, (text, names) in enumerate(zip(texts, labels, strict=True)):
        spaced = suffix == ".txt" and any(re.search(r"\s", str(name)) for name in names)
        if spaced or (banned and re.search(banned, text)):
            raise ValueError(
                f"Row {row} holds a character that {suffix} cannot; use .jsonl instead."
            )
        if suffix == ".jsonl":
            out.write(json.dumps({"text": text, "labels": names}, ensure_ascii=False) + "\n")
        elif suffix == ".txt":
            out.write(" ".join([*(f"{PREFIX}{name}" for name in names), text]) + "\n")
        else:
            writer.writerow([text, _label_cell(names)])
    with create_bytes(path) as file:
        file.write(out.getvalue().encode())
