"""Count the terms of a block of texts. A word's terms are listed once, however often it occurs."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, Array
from skxmlc._core.hashing import extend, mix, numbered
from skxmlc._core.jit import helper, routine
from skxmlc.text._terms import (
    ACCENTS,
    CAPITALS,
    COMPOUNDS,
    EVERYWHERE,
    GRAMS,
    MARKS,
    MAYBE_ACRONYM,
    PAIRS,
    PREFIXES,
    ROOTS,
    SPELLINGS,
    STEMS,
    WAY,
    WORDS,
    Lexicon,
    Terms,
    find_places,
    finished_terms,
    keep_known,
    new_terms,
    reach,
)
from skxmlc.text._tokens import IN_CAPITALS, IN_DOUBT, Tokens, tokenize

_STEM, _GRAM, _SHORTEST_ROOT, _LONGEST_ROOT, _SHORTEST_COMPOUND = 5, 4, 4, 24, 13


@helper
def _hash(codes: Array, start: Any, stop: Any) -> Any:
    state = np.uint64(0)
    for at in range(start, stop):
        state = extend(state, codes[np.uint64(at)])
    return state


@helper
def _key(view: Any, state: Any) -> Any:
    return mix(state) >> np.uint64(3) | np.uint64(view) << np.uint64(61)


@helper
def _emit(out: tuple, size: Any, view: Any, state: Any, limit: int, marks: Any) -> Any:
    at = np.uint64(size)
    out[0][at], out[1][at], out[2][at] = _key(view, state), limit, marks
    return size + 1


@helper
def _accents(tokens: Tokens, start: Any, stop: Any) -> int:
    """Return the mark for the accents of these characters."""
    total = 0
    for at in range(np.uint64(start), np.uint64(stop)):
        total += np.int64(tokens.codes[at] ^ tokens.bare[at]) * (np.int64(at) - start + 1)
    return 2 << total % 29 if total else 1


@helper
def _hash_word(tokens: Tokens, start: Any, stop: Any, n_first: Any) -> tuple[Any, Any, bool]:
    """Return the hashes of a word and of its first letters, and whether it has accents."""
    whole, first, has_accents = np.uint64(0), np.uint64(0), False
    for at in range(np.uint64(start), np.uint64(stop)):
        whole = extend(whole, tokens.bare[at])
        first = whole if np.int64(at) - start < n_first else first
        has_accents |= tokens.bare[at] != tokens.codes[at]
    return whole, first, has_accents


class _Words(NamedTuple):
    """What a block's texts need of each of their words."""

    earliest: Array  # Its first place in any text.
    marks: Array
    stems: Array
    indptr: Array  # Of its terms.


@helper
def _list_terms(tokens: Tokens, limits: Array, words: _Words, out: tuple) -> Any:
    """Write each word's terms: the key, the place in a text up to which it counts, the marks."""
    for text in range(len(tokens.indptr) - 1):
        for token in range(tokens.indptr[text], tokens.indptr[text + 1]):
            number = np.uint32(tokens.words[token])
            words.earliest[number] = min(words.earliest[number], token - tokens.indptr[text])
            words.marks[number] = CAPITALS * (tokens.styles[token] & IN_CAPITALS)
    codes, size = tokens.bare, np.int64(0)
    start: Any
    stop: Any
    for word, place in enumerate(words.earliest):
        start, stop = np.int64(tokens.starts[word]), np.int64(tokens.ends[word])
        length, case, words.indptr[word] = stop - start, np.int64(words.marks[word]), size
        if place == EVERYWHERE:
            continue
        plural = 3 < length <= _STEM and codes[stop - 1] == 115  # A short word loses its "s".
        whole, stem, has_accents = _hash_word(tokens, start, stop, min(length - plural, _STEM))
        marks = case | (_accents(tokens, start, stop) if has_accents else 1)
        words.marks[word], words.stems[word] = marks, stem
        if place < limits[WORDS]:
            size = _emit(out, size, np.int64(WORDS), whole, limits[WORDS], marks)
        if place < limits[SPELLINGS] and marks != 1:
            size = _emit(out, size, np.int64(SPELLINGS), whole, limits[SPELLINGS], marks)
            way = np.uint64(2 * ((marks & ACCENTS) % 107) + (marks & CAPITALS > 0))
            out[0][size - 1] = out[0][size - 1] & ~WAY | way
        if place < limits[STEMS]:
            size = _emit(out, size, np.int64(STEMS), stem, limits[STEMS], marks)
        shortest = min(length - plural, _SHORTEST_ROOT)
        if place < limits[ROOTS]:
            end = start + min(max((3 * length + 2) // 4, shortest), _LONGEST_ROOT)
            root, own = _hash(codes, start, end), case | _accents(tokens, start, end)
            size = _emit(out, size, np.int64(ROOTS), root, limits[ROOTS], own)
        if place < limits[PREFIXES]:
            state = _hash(codes, start, start + shortest - 1)
            for at in range(start + shortest - 1, min(stop, start + _LONGEST_ROOT)):
                state = extend(state, codes[at])
                own = marks if marks & 1 else case | _accents(tokens, start, at + 1)
                size = _emit(out, size, np.int64(ROOTS), state, limits[PREFIXES], own)
        limit = max(limits[GRAMS], limits[COMPOUNDS] * (length >= _SHORTEST_COMPOUND))
        if place < limit:  # The word has a space on each side.
            for first in range(start - 1, max(stop + 2 - _GRAM, start)):
                state = np.uint64(0)
                for at in range(first, first + _GRAM):
                    state = extend(state, codes[at] if start <= at < stop else np.uint32(32))
                size = _emit(out, size, np.int64(GRAMS), state, limit, marks)
    words.indptr[-1] = size
    for text in range(len(tokens.indptr) - 1):  # The pairs follow, in the order of the texts.
        own_words = tokens.words[tokens.indptr[text] : tokens.indptr[text + 1]][: limits[PAIRS]]
        for place in range(1, len(own_words)):
            state = mix(words.stems[own_words[place - 1]]) + words.stems[own_words[place]]
            out[0][size] = _key(np.int64(PAIRS), state)
            size += 1
    return size


@helper
def _drop_unknown(columns: Array, indptr: Array, listed: tuple) -> Any:
    """Move the terms that have a column to the front. A pair's column becomes its new place."""
    (keys, limits, marks), size, start = listed, np.uint64(0), np.uint64(0)
    for word in range(1, len(indptr)):
        for at in range(start, np.uint64(indptr[word])):
            keys[size], limits[size], marks[size] = keys[at], limits[at], marks[at]
            size += np.uint64(columns[at] >= 0)
        start, indptr[word] = np.uint64(indptr[word]), size
    for at in range(start, np.uint64(len(columns))):
        is_known, keys[size] = columns[at] >= 0, keys[at]
        columns[at] = np.int64(size) if is_known else -1
        size += np.uint64(is_known)
    return np.int64(size)


@helper
def _add(
    out: Terms, entries: Array, first: Any, size: Any, column: int, place: int, marks: int
) -> Any:
    """Count an occurrence, without a branch. `entries` notes where each column was last written."""
    end, is_new = np.uint64(size), entries[np.uint32(column)] <= first
    out.columns[end], out.counts[end], out.firsts[end], out.marks[end] = column, 0, place, 0
    at = np.uint32(size if is_new else entries[np.uint32(column)] - 1)
    entries[np.uint32(column)] = at + 1
    out.counts[at] += 1
    out.marks[at] |= marks
    return size + is_new


@helper
def _count(
    tokens: Tokens, n_paired: int, words: _Words, listed: tuple, pairs: Array, columns: Array,
    entries: Array, out: Terms,
) -> None:  # fmt: skip
    (_, limits, marks), size, pair = listed, np.int64(0), np.uint64(0)
    out.indptr[0] = 0
    for text in range(len(tokens.indptr) - 1):
        first = size
        for place in range(tokens.indptr[text + 1] - tokens.indptr[text]):
            token = np.uint64(tokens.indptr[text] + place)
            word = np.uint32(tokens.words[token])
            doubt = MAYBE_ACRONYM * (tokens.styles[token] & IN_DOUBT != 0)
            if 0 < place < n_paired:
                if pairs[pair] >= 0:
                    own = words.marks[word] | doubt
                    size = _add(out, entries, first, size, columns[pairs[pair]], place - 1, own)
                pair += np.uint64(1)
            for at in range(np.uint64(words.indptr[word]), np.uint64(words.indptr[word + 1])):
                if place < limits[at]:
                    size = _add(out, entries, first, size, columns[at], place, marks[at] | doubt)
        out.indptr[text + 1] = size


@routine
def count_terms(tokens: Tokens, limits: Array, known: Lexicon) -> Terms:
    """Count the `known` terms, whose keys become the columns, or else `EVERY_TERM`."""
    n_words, room = len(tokens.starts), len(tokens.words)
    for word in range(n_words):  # A letter starts a gram, and ends a prefix.
        room += 5 + 2 * (tokens.ends[word] - tokens.starts[word])
    words = _Words(
        np.full(n_words, EVERYWHERE, INDEX), np.empty(n_words, MARKS),
        np.empty(n_words, np.uint64), np.empty(n_words + 1, INDEX),
    )  # fmt: skip
    listed = np.empty(room, np.uint64), np.empty(room, INDEX), np.empty(room, MARKS)
    found = np.zeros(_list_terms(tokens, limits, words, listed), INDEX)
    if len(known.slots):
        find_places(known.slots, listed[0][: len(found)], found)
    pairs = found[words.indptr[-1] :]
    columns, firsts = numbered(listed[0][: _drop_unknown(found, words.indptr, listed)])
    keys, room = np.empty(len(firsts), np.uint64), 1 + len(pairs)
    for column, first in enumerate(firsts):
        keys[column] = listed[0][first]
    for word in tokens.words:
        room += words.indptr[word + 1] - words.indptr[word]
    out = new_terms(keys, len(tokens.indptr) - 1, room)
    _count(tokens, limits[PAIRS], words, listed, pairs, columns, np.zeros(len(keys), INDEX), out)
    if len(known.slots):
        find_places(known.slots, keys, firsts)
        keep_known(out, firsts, out)
    return finished_terms(known.keys if len(known.slots) else out.keys, out)


@routine
def without_words(tokens: Tokens, words: Lexicon) -> Tokens:
    """Return the texts without these words."""
    keys, found = np.empty(len(tokens.starts), np.uint64), np.empty(len(tokens.starts), INDEX)
    for word, start in enumerate(tokens.starts):
        keys[word] = _key(
            np.int64(WORDS), _hash(tokens.bare, np.int64(start), np.int64(tokens.ends[word]))
        )
    find_places(words.slots, keys, found)
    indptr, size = np.zeros(len(tokens.indptr), OFFSET), np.uint64(0)
    kept, styles = np.empty(len(tokens.words), INDEX), np.empty(len(tokens.words), np.uint8)
    for text in range(1, len(indptr)):
        for token in range(np.uint64(tokens.indptr[text - 1]), np.uint64(tokens.indptr[text])):
            kept[size], styles[size] = tokens.words[token], tokens.styles[token]
            size += np.uint64(found[np.uint32(tokens.words[token])] < 0)
        indptr[text] = size
    return Tokens(indptr, kept[:size], styles[:size], *tokens[3:])


def tokens_for(texts: list[str], known: Lexicon) -> Tokens:
    """Cut texts into tokens for a model, whose `known` words help to mend broken ones."""

    def knows(words: list[str]) -> list[bool]:
        return (np.diff(count_terms(tokenize(words), reach({WORDS: 1}), known).indptr) > 0).tolist()

    return tokenize(texts, knows)
