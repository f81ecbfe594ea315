"""Read and write the text formats that have one sparse row per line."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.sparse import is_canonical, make_csr, row_ids
from skxmlc.datasets._line_parser import COMMENT, EMPTY, MAX_SIZE, Parsed, parse_lines
from skxmlc.datasets._streams import as_text_file, create_bytes, fault, open_content

_CHUNK_BYTES = 1 << 22
_COMMENTS_AND_BLANKS = re.compile(rb"(?:(?:#[^\n]*)?\n)*+")
_TWO_NUMBERS = re.compile(_COMMENTS_AND_BLANKS.pattern + rb"[ \t]*\d+[ \t]+\d+[ \t]*\n")


class SparseText(NamedTuple):
    source: Any
    header: list[int] | None
    lines: Array  # The line number of each row.
    label_starts: Array
    labels: Array
    value_starts: Array
    columns: Array
    values: Array

    def _check_range(self, starts: Array, ids: Array, low: int, high: int, noun: str) -> None:
        if len(ids) and (ids.min() < low or ids.max() >= high):
            at = np.argmax((ids < low) | (ids >= high))
            line = self.lines[np.searchsorted(starts, at, side="right") - 1]
            cause = f"{noun} {ids[at]} is outside the range {low} to {high - 1}."
            raise fault(self.source, line, cause)

    def label_matrix(self, n_labels: int) -> Csr:
        self._check_range(self.label_starts, self.labels, 0, n_labels, "label")
        ones = np.ones(len(self.labels), np.int32)
        matrix = make_csr(ones, self.labels, self.label_starts, n_labels)
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix

    def value_matrix(self, n_columns: int, noun: str, first: int = 0) -> Csr:
        self._check_range(self.value_starts, self.columns, first, n_columns + first, noun)
        columns = self.columns - first if first else self.columns
        matrix = make_csr(self.values, columns, self.value_starts, n_columns)
        matrix.sort_indices()
        if not is_canonical(matrix, noun):
            rows = row_ids(matrix)
            at = np.argmax((np.diff(matrix.indices) == 0) & (np.diff(rows) == 0))
            cause = f"{noun} {matrix.indices[at] + first} has two values."
            raise fault(self.source, self.lines[rows[at]], cause)
        return matrix


def _chunks(file: Any) -> Iterator[bytes]:
    """Yield runs of whole lines, each ending in a newline."""
    with as_text_file(file, errors="replace") as reader:
        while lines := reader.read(_CHUNK_BYTES):
            lines += "" if lines.endswith("\n") else reader.readline()
            yield (lines if lines.endswith("\n") else lines + "\n").encode()


def _take_header(source: Any, text: bytes, n_numbers: int) -> tuple[list[int] | None, int]:
    """Return the header's numbers, if there is one, and where the rows start."""
    start = _COMMENTS_AND_BLANKS.match(text).end()  # type: ignore[union-attr]
    end = text.find(b"\n", start) + 1
    tokens = text[start:end].split(maxsplit=n_numbers)
    if len(tokens) != n_numbers or not all(token.isdigit() for token in tokens):
        return None, 0
    if any(len(token) > 18 or int(token) > MAX_SIZE for token in tokens):
        line = text.count(b"\n", 0, end)
        raise fault(source, line, f"the header claims a size above the limit of {MAX_SIZE:,}.")
    return [int(token) for token in tokens], end


def _parse(source: Any, text: bytes, first_line: int, takes_labels: bool) -> Parsed:
    n_lines, n_values = text.count(b"\n"), text.count(b":")
    counts = [np.zeros(n_lines, INDEX) for _ in range(3)]
    ids = np.empty(len(text) // 2, INDEX), np.empty(n_values, INDEX)
    out = Parsed._make([*counts, *ids, np.empty(n_values, VALUE)])
    at = parse_lines(readonly(np.frombuffer(text, np.uint8)), takes_labels, out)
    if at >= 0:
        token = re.split(rb"[ \t\n]", text[at : at + 40])[0].decode("utf-8", "replace")
        expected = "labels such as 3,17 and then pairs" if takes_labels else "pairs"
        cause = f"found {token!r}, but expected {expected} such as 12:0.5, with finite values and"
        line = first_line + text.count(b"\n", 0, at)
        raise fault(source, line, f"{cause} ids below {MAX_SIZE:,}.")
    labels, n_values = out.labels[: out.n_labels.sum()].copy(), out.n_values.sum()
    return out._replace(labels=labels, columns=out.columns[:n_values], values=out.values[:n_values])


def _find_rows(source: Any, parsed: Parsed, header: list[int] | None, empty_is_row: bool) -> Array:
    """Return which lines are rows. Where a header counts them, that settles what empty ones are."""
    rows = np.flatnonzero(parsed.kinds != COMMENT)
    filled = rows[parsed.kinds[rows] != EMPTY]
    if header is None:
        return rows if empty_is_row else filled
    if len(rows) >= header[0] and not (parsed.n_labels + parsed.n_values)[rows[header[0] :]].any():
        return rows[: header[0]]
    if len(filled) == header[0]:
        return filled
    cause = f"the header promises {header[0]} rows, but the file has {len(rows)}."
    raise fault(source, None, cause)


def read_sparse_text(source: Any, *, takes_labels: bool) -> SparseText:
    """The header has three numbers in a file with labels, and two in one without."""
    header, parts = None, list[Parsed]()
    first_line = line = 1
    with open_content(source) as file:
        for text in _chunks(file):
            start = 0
            if not parts:
                header, start = _take_header(source, text, 3 if takes_labels else 2)
                has_two_numbers = _TWO_NUMBERS.match(text)
                first_line = line = 1 + text.count(b"\n", 0, start)
            parts.append(_parse(source, text[start:], line, takes_labels))
            line += len(parts[-1].kinds)
    if not parts:
        raise fault(source, None, "the file is empty.")
    parsed = Parsed(*map(np.concatenate, zip(*parts, strict=True)))
    # A matrix's header reads as a row with two labels, but no other row would have any.
    if takes_labels and has_two_numbers and len(parsed.labels) == 2 and len(parsed.kinds) > 1:
        cause = "this is one matrix with the header 'rows columns', and not features with labels."
        advice = "Read it with load_scores, or with its label matrix by load_matrices (--labels)."
        raise fault(source, None, f"{cause} {advice}")
    rows = _find_rows(source, parsed, header, empty_is_row=not takes_labels)
    labels = offsets_of(parsed.n_labels[rows]), parsed.labels
    values = offsets_of(parsed.n_values[rows]), parsed.columns, parsed.values
    return SparseText(source, header, rows + first_line, *labels, *values)


def size_of(ids: Array) -> int:
    return int(ids.max(initial=-1)) + 1


def write_sparse_text(
    path: Any, header: tuple, values: Csr, labels: Csr | None, first: int = 0
) -> None:
    if not np.isfinite(values.data).all():
        raise ValueError("The matrix contains NaN or infinity, which this format cannot hold.")
    with create_bytes(path) as file:
        if header:
            file.write((" ".join(map(str, header)) + "\n").encode())
        for row in range(values.shape[0]):
            span = slice(*values.indptr[row : row + 2])
            columns = (values.indices[span] + first).tolist()
            pairs = zip(columns, values.data[span].tolist(), strict=True)
            line = " ".join(f"{column}:{value:.9g}" for column, value in pairs)
            if labels is not None:
                ids = labels.indices[labels.indptr[row] : labels.indptr[row + 1]].tolist()
                line = ",".join(map(str, ids)) + " " + line
            file.write(line.encode() + b"\n")
