"""Give each character of a text its lower-case form, its form without accents, and its case."""

import re
import unicodedata
from functools import cache
from itertools import accumulate

import numpy as np

from skxmlc._core.dtypes import OFFSET, Array, readonly
from skxmlc._core.jit import kernel
from skxmlc.text._markup import without_footnotes

UNCASED, LOWER, UPPER, DIGIT = range(4)
_N_CODES = 0x20000  # No later character has a case or an accent.
_DOUBLED = {"ß": "ss", "œ": "oe", "æ": "ae"}
_DOTLESS_I = "\u0131"  # Its capital is the plain I.
# Marks that writers may leave out: accents, and the vowel points of Hebrew and Arabic.
_ACCENT = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]"
)
_UNSEEN = "\xad\u2060\ufeff"
_STROKED = re.compile(r"LATIN SMALL LETTER ([A-Z]) WITH ")  # Such as ø and ł.
_INNER_DOT = re.compile(r"\.(?<=(?<![\w'\u2019])[^\W\d_]\.)(?:(?=[^\W\d_]s?\b)| (?=[^\W\d_]\.))")


def _describe(character: str) -> tuple[int, int, int, int]:
    """Return the lower-case code, the bare one, a code that follows or 0, and the case."""
    if character in _UNSEEN or _ACCENT.match(character):
        return 0, 0, 0, UNCASED
    folded = character.casefold() if len(character.casefold()) == 1 else character.lower()[0]
    lower, second = list(_DOUBLED.get(folded, folded + "\0"))
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", lower)).replace(_DOTLESS_I, "i")
    if stroked := _STROKED.match(unicodedata.name(lower, "")):
        bare = stroked[1].lower()
    case = LOWER * character.islower() + UPPER * character.isupper() or DIGIT * character.isdigit()
    return ord(lower), ord(bare if len(bare) == 1 else lower), ord(second), case


@cache
def _table() -> Array:
    table = np.zeros((_N_CODES, 4), np.uint32)
    table[:, :2] = np.arange(_N_CODES)[:, None]
    table[0, :2] = ord(" ")  # A lower-case code of 0 drops the character.
    for code, character in enumerate(map(chr, range(1, _N_CODES)), 1):
        if code < 0x700 or character in _UNSEEN or character.swapcase() != character:
            table[code] = _describe(character)
    return readonly(table)


@kernel
def _look_up(
    given: Array, table: Array, bounds: Array, codes: Array, bare: Array, cases: Array
) -> None:
    """Write each character's forms, and move the `bounds` of the texts to where they then lie."""
    start, size = np.uint64(0), np.uint64(0)
    for text in range(1, len(bounds)):
        stop = np.uint64(bounds[text])
        for at in range(start, stop):
            code = given[at]
            if code >= len(table):
                codes[size], bare[size], cases[size] = code, code, UNCASED
                size += np.uint64(1)
                continue
            codes[size], bare[size], cases[size] = table[code, 0], table[code, 1], table[code, 3]
            size += np.uint64(table[code, 0] != 0)
            if table[code, 2]:
                codes[size] = bare[size] = table[code, 2]
                cases[size] = table[code, 3]
                size += np.uint64(1)
        start, bounds[text] = stop, size


def _codes_of(texts: list[str]) -> tuple[Array, Array]:
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    return readonly(codes), np.array([0, *accumulate(map(len, texts))], OFFSET)


def _normalise(text: str) -> str:
    """Make spellings equal that differ in their encoding, or by dots as U.K. and UK do."""
    if not text.isascii() and not unicodedata.is_normalized("NFKC", text):
        text = unicodedata.normalize("NFKC", without_footnotes(text))
    return _INNER_DOT.sub("", text) if "." in text else text


def letters_of(texts: list[str]) -> tuple[Array, Array, Array, Array]:
    """Return the lower-case codes, the bare codes and the cases, and the bounds of the texts."""
    given, bounds = _codes_of(list(map(_normalise, texts)))
    forms, cases = np.empty((2, 2 * len(given)), np.uint32), np.empty(2 * len(given), np.uint8)
    _look_up(given, _table(), bounds, forms[0], forms[1], cases)
    forms, size = readonly(forms), bounds[-1]
    return forms[0, :size], forms[1, :size], readonly(cases[:size]), bounds


def literal_letters_of(texts: list[str]) -> tuple[Array, Array, Array, Array]:
    """Do as `letters_of` for models of formats 1 and 2, which ignore only case and encoding."""
    folded = (unicodedata.normalize("NFKC", text).casefold() for text in texts)
    codes, bounds = _codes_of([t.replace("\xad", "").replace("i\u0307", "i") for t in folded])
    return codes, codes, readonly(np.zeros(len(codes), np.uint8)), bounds
