"""Cut texts into words, in any script, without a Python object for each word."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import narwhals.stable.v1 as narwhals
import numpy as np

from skxmlc._core.checks import MAX_TEXT_LENGTH, is_null, normal_form
from skxmlc._core.dtypes import INDEX, OFFSET, Array, codes_of, readonly
from skxmlc._core.features import text_order
from skxmlc._core.hashing import extend, mix, numbered
from skxmlc._core.jit import frozen, helper, routine
from skxmlc._core.messages import warn
from skxmlc.text._markup import Knows, plain_texts, without_footnotes

UNCASED, LOWER, UPPER, DIGIT = range(4)
# The bits of a token's style. It is IN_DOUBT if its case leaves open whether it is an acronym.
IN_CAPITALS, IN_DOUBT, STARTS_LOWER, STARTS_LINE = 1, 2, 4, 8
_LONGEST_ACRONYM = 5  # A longer one, such as UNESCO, is hardly ever a common word too.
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
_GAP, _LETTER, _MARK, _UNSPACED, _SIGN = range(5)
# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han. Korean has
# spaces, but its words are too short for stems, and carry particles.
_UNSPACED_RANGES = (
    (0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3005, 0x3008), (0x3040, 0x3100),
    (0x3400, 0xA000), (0xAC00, 0xD7A4), (0xF900, 0xFB00), (0x20000, 0x40000),
)  # fmt: skip
_BLOCK_CHARACTERS = 1 << 18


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


@helper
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


def _normal_sentence(text: str) -> str:
    is_normal = unicodedata.is_normalized("NFKC", text)
    return text if is_normal else normal_form("NFKC", without_footnotes(text))


def _normalise(text: str) -> str:
    """Make spellings equal that differ in their encoding, or by dots as U.K. and UK do."""
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"A text is longer than the limit of {MAX_TEXT_LENGTH:,} characters.")
    if not text.isascii() and not unicodedata.is_normalized("NFKC", text):
        text = ". ".join(map(_normal_sentence, text.split(". ")))  # Most need no change.
    return _INNER_DOT.sub("", text) if "." in text else text


@routine
def _letters(given: Array, table: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """Return the lower-case codes, the bare codes and the cases. The `bounds` move with them."""
    codes, bare = np.empty(2 * len(given), np.uint32), np.empty(2 * len(given), np.uint32)
    cases = np.empty(2 * len(given), np.uint8)
    _look_up(given, table, bounds, codes, bare, cases)
    return frozen(codes), frozen(bare), frozen(cases)


class Tokens(NamedTuple):
    """Texts as runs of numbered words, so that a word's terms are worked out once for a block.

    Text i has the tokens `indptr[i]:indptr[i + 1]`. Word w is `codes[starts[w]:ends[w]]`. A word
    in capitals has a number of its own.
    """

    indptr: Array
    words: Array  # Of each token.
    styles: Array  # Of each token.
    starts: Array
    ends: Array
    codes: Array  # In lower case.
    bare: Array  # The same without accents.

    def word(self, text: int, position: int) -> str:
        word = self.words[self.indptr[text] + position]
        return "".join(map(chr, self.codes[self.starts[word] : self.ends[word]]))


def read_texts(X: Any) -> list[str]:
    """Return one string for each row. A missing text is an empty one.

    A data frame's columns are joined as the table readers join them, with the title first.
    """
    if isinstance(X, str | bytes) or not hasattr(X, "__len__") or hasattr(X, "nnz"):
        raise ValueError(f"X must be a sequence of texts, not {type(X).__name__}.")
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) < 2:
        texts = _read_column(X, "X")
    elif shape[1:] == (1,):
        texts = _read_column(np.asarray(X)[:, 0], "X")
    elif shape[1] and narwhals.dependencies.is_into_dataframe(X):
        frame = narwhals.from_native(X, eager_only=True)
        columns = [
            _read_column(frame.get_column(name).to_list(), f"X's column {name!r}")
            for name in sorted(frame.columns, key=text_order)
        ]
        texts = [" ".join(filter(None, row)) for row in zip(*columns, strict=True)]
    else:
        raise ValueError(
            f"X must hold one text for each row, but has shape {shape}. Pass the column of texts "
            "alone, or a data frame of text columns."
        )
    if not texts:
        raise ValueError("X holds no texts.")
    return texts


def _read_column(cells: Any, where: str) -> list[str]:
    texts = cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            if not is_null(text):
                advice = "" if where == "X" else " Pass only the columns of text."
                raise ValueError(
                    f"Row {row} of {where} is {text!r:.60}, but must be a text.{advice}"
                )
            texts[row] = ""
    return texts


def warn_of_texts(marked: Array, what: str) -> None:
    if np.count_nonzero(marked):
        warn(
            f"Some texts are empty or {what}: {marked.sum():,} of {len(marked):,}. The first has "
            f"the index {marked.argmax()}."
        )


def blocks_of_texts(texts: list[str], blocks: list[slice]) -> list[slice]:
    """Cut blocks of rows further where the texts are long."""
    return [
        slice(block.start + part.start, block.start + part.stop)
        for block in blocks
        for part in text_blocks(texts[block], 4 * _BLOCK_CHARACTERS)
    ]


def text_tags(tags: Any) -> Any:
    """Tell scikit-learn that an estimator takes texts."""
    tags.input_tags.string = True
    tags.input_tags.sparse = tags.input_tags.two_d_array = False
    return tags


def text_blocks(texts: list[str], n_characters: int = _BLOCK_CHARACTERS) -> Iterator[slice]:
    """Cut texts into runs that are small enough for the processor's cache."""
    if len(texts) == 1:
        return iter([slice(0, 1)])
    ends = np.cumsum(np.fromiter(map(len, texts), OFFSET, len(texts)) + 1)
    starts = np.flatnonzero(np.diff(ends // n_characters, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(texts)])


@cache
def _character_kinds() -> Array:
    by_category = {"L": _LETTER, "N": _LETTER, "M": _MARK}
    kinds = np.full(0x110000, _GAP, np.uint8)
    kinds[:0x20000] = [
        by_category.get(unicodedata.category(chr(c))[0], _GAP) for c in range(0x20000)
    ]
    kinds[0x20000:0x40000] = _LETTER
    for start, stop in _UNSPACED_RANGES:
        kinds[start:stop][kinds[start:stop] == _LETTER] = _UNSPACED
    kinds[[0x200C, 0x200D]] = _MARK  # They join or part letters inside Indic and Persian words.
    kinds[[ord("+"), ord("#")]] = _SIGN  # They end names such as C++.
    return readonly(kinds)


@helper
def _cut(codes: Array, bounds: Array, kinds: Array, indptr: Array, out: tuple) -> Any:
    """Write where each token starts and ends, and a hash of it.

    A word is a run of letters. Without spaces, each character and each two in a row is one.
    """
    (starts, ends, hashes), size = out, np.uint64(0)
    indptr[0], one = 0, np.uint64(1)
    for text in range(len(bounds) - 1):
        at, stop, follows = np.uint64(bounds[text]), np.uint64(bounds[text + 1]), False
        while at < stop:
            start, kind, state = at, kinds[codes[at]], extend(np.uint64(0), codes[at])
            at += one
            if kind != _LETTER and kind != _UNSPACED:
                follows = False
                continue
            while at < stop and (kinds[codes[at]] == kind == _LETTER or kinds[codes[at]] == _MARK):
                state = extend(state, codes[at])
                at += one
            if kind == _LETTER:
                signs, signed = at, state
                while signs < stop and kinds[codes[signs]] == _SIGN:
                    signed = extend(signed, codes[signs])
                    signs += one
                if signs > at and (
                    signs == stop or signs > at + one or kinds[codes[signs]] == _GAP
                ):
                    at, state = signs, signed
            elif follows:
                starts[size], ends[size] = starts[size - one], at
                hashes[size] = mix(hashes[size - one]) + state
                size += one
            starts[size], ends[size], hashes[size] = start, at, state
            size += one
            follows = kind == _UNSPACED
        indptr[text + 1] = size
    return np.int64(size)


@helper
def _capitals(cases: Array, starts: Array, ends: Array, token: int) -> int:
    """Return the style of a text's token that starts with a capital.

    A lone capital inside a sentence, as in "the Nato summit", may start an acronym.
    """
    start, n_upper = starts[token], 0
    for at in range(start, ends[token]):
        if cases[at] == DIGIT:
            return IN_DOUBT
        n_upper += cases[at] == UPPER and n_upper == at - start
    if n_upper > 1:
        return IN_CAPITALS if n_upper <= _LONGEST_ACRONYM else IN_DOUBT
    lone = token > 0 and ends[token - 1] + 1 == start and cases[starts[token - 1]] == LOWER
    return IN_DOUBT * (lone and (token == len(starts) - 1 or cases[starts[token + 1]] != UPPER))


@helper
def _style(codes: Array, cases: Array, indptr: Array, tokens: tuple, styles: Array) -> None:
    """Write each token's style, and finish its hash."""
    starts, ends, hashes = tokens
    for text in range(len(indptr) - 1):
        first, stop, is_cased = indptr[text], indptr[text + 1], False
        for token in range(np.uint64(first), np.uint64(stop)):
            start = np.uint32(starts[token])
            style = STARTS_LOWER * (cases[start] == LOWER)
            style += STARTS_LINE * (codes[np.uint32(start - (start > 0))] == 10)
            if cases[start] == UPPER:
                place, is_cased = np.int64(token) - first, True
                style += _capitals(cases, starts[first:stop], ends[first:stop], place)
            styles[token] = style
            hashes[token] = mix(hashes[token] + np.uint64(style & IN_CAPITALS))
        if not is_cased:  # A text without any capital may have acronyms anywhere.
            for at in range(first, stop):
                styles[at] |= IN_DOUBT


@routine
def _tokens(codes: Array, bare: Array, cases: Array, bounds: Array, kinds: Array) -> Tokens:
    room, indptr = 2 * bounds[-1], np.empty(len(bounds), OFFSET)
    found = np.empty(room, INDEX), np.empty(room, INDEX), np.empty(room, np.uint64)
    styles = np.empty(_cut(codes, bounds, kinds, indptr, found), np.uint8)
    _style(codes, cases, indptr, found, styles)
    words, firsts = numbered(found[2][: len(styles)])
    starts, ends = np.empty(len(firsts), INDEX), np.empty(len(firsts), INDEX)
    for word, token in enumerate(firsts):
        starts[word], ends[word] = found[0][token], found[1][token]
    return Tokens(indptr, words, styles, starts, ends, codes, bare)


def tokenize(texts: list[str], knows: Knows | None = None) -> Tokens:
    """Cut texts into tokens, without their markup. What a model `knows` mends broken words."""
    given, bounds = codes_of([*map(_normalise, plain_texts(texts, knows))])
    return _tokens(*_letters(given, _table(), bounds), bounds, _character_kinds())
