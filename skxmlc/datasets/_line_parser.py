"""A compiled parser for lines of the form `label,label column:value column:value`."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper, kernel

MAX_SIZE = 200_000_000  # The limit on the number of rows, of features and of labels.
_NEWLINE, _SPACE, _TAB, _COMMA, _COLON, _HASH, _POINT, _PLUS, _MINUS, _ZERO, _E = b"\n \t,:#.+-0e"
_POWERS = 10.0 ** np.arange(309)
ROW, EMPTY, COMMENT = range(3)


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
