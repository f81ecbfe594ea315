"""Read and write the text formats that have one sparse row per line.

A compiled parser takes lines of the form `label,label column:value column:value`.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.sparse import is_canonical, make_csr, row_ids
from skxmlc.datasets._files import create_bytes, fault, opened

MAX_SIZE = 200_000_000  # The limit on the number of rows, of features and of labels.
_NEWLINE, _SPACE, _TAB, _COMMA, _COLON, _HASH, _POINT, _PLUS, _MINUS, _ZERO, _E = b"\n \t,:#.+-0e"
_POWERS = 10.0 ** np.arange(309)
ROW, EMPTY, COMMENT = range(3)
_CHUNK_BYTES = 1 << 22
_COMMENTS_AND_BLANKS = re.compile(rb"(?:(?:#[^\n]*)?\n)*+")
_TWO_NUMBERS = re.compile(_COMMENTS_AND_BLANKS.pattern + rb"[ \t]*\d+[ \t]+\d+[ \t]*\n")


class Parsed(NamedTuple):
    kinds: Array  # These three are by line.
    n_labels: Array
    n_values: Array
    labels: Array
    columns: Array
    values: Array


@helper
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@helper
def _integer(text: Array, at: int) -> tuple[int, int]:
    """Return the number, or -1 if there is none or it is too large, and where it ends."""
    number, start = 0, at
    while _is_digit(text[at]):
        number = min(10 * number + text[at] - _ZERO, MAX_SIZE)
        at += 1
    return (number if at > start and number < MAX_SIZE else -1), at


@helper
def _sign(text: Array, at: int) -> tuple[int, int]:
    return (-1 if text[at] == _MINUS else 1), at + (text[at] == _MINUS or text[at] == _PLUS)


@helper
def _decimal(text: Array, at: int) -> tuple[float, int]:
    """Return the number, or NaN if there is none, and where it ends."""
    sign, at = _sign(text, at)
    digits = n_digits = exponent = fraction = 0
    while _is_digit(text[at]) or (text[at] == _POINT and not fraction):
        if text[at] == _POINT:
            fraction = 1
        elif digits < 10**17:
            digits, n_digits = 10 * digits + text[at] - _ZERO, n_digits + 1
            exponent -= fraction
        else:
            exponent += 1 - fraction
        at += 1
    if text[at] | 32 == _E:
        direction, at = _sign(text, at + 1)
        power, at = _integer(text, at)
        n_digits *= power >= 0
        exponent += direction * power
    scale = _POWERS[min(abs(exponent), len(_POWERS) - 1)]
    return (sign * (digits * scale if exponent > 0 else digits / scale) if n_digits else np.nan), at


@helper
def _ends_token(byte: int) -> bool:
    return byte in (_SPACE, _NEWLINE, _TAB, _HASH)


@kernel
def parse_lines(text: Array, takes_labels: bool, out: Parsed) -> int:
    """Return -1, or where the first bad token starts. `text` ends in a newline.

    The per-line arrays are zero; the others have room for every token.
    """
    at = n_labels = n_values = np.int64(0)
    for line in range(len(out.kinds)):
        out.kinds[line] = EMPTY if text[at] == _NEWLINE else COMMENT if text[at] == _HASH else ROW
        while text[at] != _NEWLINE and text[at] != _HASH:
            start, before_values = at, not out.n_values[line]
            if text[at] == _SPACE or text[at] == _TAB or (text[at] == _COMMA and before_values):
                at += 1
                continue
            number, at = _integer(text, at)
            ends_label = text[at] == _COMMA or _ends_token(text[at])
            if number >= 0 and text[at] == _COLON:
                value, at = _decimal(text, at + 1)
                if not abs(value) < 3.4028235677e38 or not _ends_token(text[at]):
                    return start
                out.columns[n_values], out.values[n_values] = number, value
                n_values += 1
                out.n_values[line] += 1
            elif number >= 0 and takes_labels and before_values and ends_label:
                out.labels[n_labels] = number
                n_labels += 1
                out.n_labels[line] += 1
            else:
                return start
        while text[at] != _NEWLINE:
            at += 1
        at += 1
    return -1


def _chunks(content: bytes) -> Iterator[bytes]:
    """Yield runs of whole lines, each ending in a newline."""
    start = 0
    while start < len(content):
        end = content.find(b"\n", start + _CHUNK_BYTES) + 1 or len(content)
        lines, start = content[start:end], end
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in lines else lines
        yield lines if lines.endswith(b"\n") else lines + b"\n"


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


class SparseText:
    """A file's rows. Its header has three numbers if the rows have labels, and else two."""

    def __init__(self, source: Any, *, takes_labels: bool) -> None:
        chunks = _chunks((file := opened(source)).utf8())
        self.source, parts = file.name, list[Parsed]()
        del file  # So the content is freed before the parts are joined.
        if not (top := next(chunks, b"")):
            raise fault(self.source, None, "the file is empty.")
        self.header, start = _take_header(self.source, top, 3 if takes_labels else 2)
        first_line = line = 1 + top.count(b"\n", 0, start)
        for text in chain([top[start:]], chunks):
            parts.append(_parse(self.source, text, line, takes_labels))
            line += len(parts[-1].kinds)
        parsed = Parsed(*map(np.concatenate, zip(*parts, strict=True)))
        *_, self.labels, self.columns, self.values = parsed
        # A matrix's header reads as a row with two labels, but no other row would have any.
        if len(self.labels) == 2 and len(parsed.kinds) > 1 and _TWO_NUMBERS.match(top):
            raise ValueError(
                f"{self.source}: this is one matrix with the header 'rows columns', and not "
                "features with labels. Read it with load_scores, or with its label matrix by "
                "load_matrices (--labels)."
            )
        rows = _find_rows(self.source, parsed, self.header, empty_is_row=not takes_labels)
        self.lines, self.label_starts = rows + first_line, offsets_of(parsed.n_labels[rows])
        self.value_starts = offsets_of(parsed.n_values[rows])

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
