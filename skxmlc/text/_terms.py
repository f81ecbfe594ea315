"""Count the terms of texts: words, their beginnings, pairs of them and pieces of them.

A term is known only by a 64-bit key, whose top bits say which of these views it belongs to. Keys
are part of saved models, so the way that they are computed may never change.
"""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, Array, readonly
from skxmlc._core.hashing import mix
from skxmlc._core.jit import helper, kernel
from skxmlc.text._tokens import Tokens

# A stem is a word's first five letters, a pair is two stems in a row, and a gram is any four
# letters of a word. A root is a name's word without the ending that inflection may change. It
# matches any word of a text that starts with it, so a text lists all the PREFIXES of its words.
WORDS, STEMS, PAIRS, GRAMS, ROOTS, PREFIXES = range(6)
N_VIEWS = 5
EVERYWHERE = 2**31 - 1
HALF_EARLY = 20  # A term that first occurs after this many words counts as half early.
_STEM, _GRAM, _SHORTEST_ROOT, _LONGEST_ROOT = 5, 4, 4, 24
_PRIME = 0x100000001B3


class Terms(NamedTuple):
    """A CSR matrix of texts by their distinct terms, in no order."""

    keys: Array  # Of each column.
    indptr: Array
    columns: Array
    counts: Array
    firsts: Array  # The position of the first token that has the term.


def views_of(keys: Array) -> Array:
    return (keys >> np.uint64(61)).astype(np.uint8)


def reach(limits: dict[int, int]) -> Array:
    """Say from how many of a text's first tokens each view is taken."""
    return readonly([limits.get(view, 0) for view in range(PREFIXES + 1)], OFFSET)


@helper
def _extend(state: Any, code: Any) -> Any:
    return (state + np.uint64(code) + np.uint64(1)) * np.uint64(_PRIME)


@helper
def _hash(codes: Array, start: int, stop: int) -> Any:
    state = np.uint64(0)
    for at in range(start, stop):
        state = _extend(state, codes[np.uint64(at)])
    return state


@helper
def _emit(keys: Array, positions: Array, size: int, view: int, state: Any, position: int) -> int:
    keys[np.uint64(size)] = mix(state) >> np.uint64(3) | np.uint64(view) << np.uint64(61)
    positions[np.uint64(size)] = position
    return size + 1


@kernel
def _list_terms(tokens: Tokens, limits: Array, indptr: Array, keys: Array, places: Array) -> None:
    codes, size = tokens.codes, np.int64(0)
    for text in range(len(indptr) - 1):
        previous = np.uint64(0)
        for place in range(tokens.indptr[text + 1] - tokens.indptr[text]):
            token = tokens.indptr[text] + place
            start, stop = np.int64(tokens.starts[token]), np.int64(tokens.ends[token])
            length = stop - start
            plural = 3 < length <= _STEM and codes[stop - 1] == 115  # A short word loses its "s".
            stem = _hash(codes, start, start + min(length - plural, _STEM))
            if place < limits[WORDS]:
                size = _emit(keys, places, size, np.int64(WORDS), _hash(codes, start, stop), place)
            if place < limits[STEMS]:
                size = _emit(keys, places, size, np.int64(STEMS), stem, place)
            if 0 < place < limits[PAIRS]:
                size = _emit(keys, places, size, np.int64(PAIRS), mix(previous) + stem, place - 1)
            previous = stem
            if place < limits[GRAMS]:  # The word has a space on each side.
                for first in range(start - 1, max(stop + 2 - _GRAM, start)):
                    state = np.uint64(0)
                    for at in range(first, first + _GRAM):
                        state = _extend(state, codes[at] if start <= at < stop else np.uint32(32))
                    size = _emit(keys, places, size, np.int64(GRAMS), state, place)
            shortest = min(length - plural, _SHORTEST_ROOT)
            if place < limits[ROOTS]:
                kept = min(max((3 * length + 2) // 4, shortest), _LONGEST_ROOT)
                root = _hash(codes, start, start + kept)
                size = _emit(keys, places, size, np.int64(ROOTS), root, place)
            if place < limits[PREFIXES]:
                state = _hash(codes, start, start + shortest - 1)
                for at in range(start + shortest - 1, min(stop, start + _LONGEST_ROOT)):
                    state = _extend(state, codes[at])
                    size = _emit(keys, places, size, np.int64(ROOTS), state, place)
        indptr[text + 1] = size


@kernel
def _count(
    listed: Array, keys: Array, places: Array, slots: Array, entries: Array, out: Terms
) -> int:
    """Return the number of distinct keys.

    `slots` is an empty hash table of columns plus one. `entries` notes where each column was last
    written, which tells whether the present text has it already.
    """
    n_keys, size, mask = 0, 0, np.uint64(len(slots) - 1)
    for text in range(len(listed) - 1):
        first = size
        for at in range(listed[text], listed[text + 1]):
            key = keys[at]
            slot = key & mask
            while slots[slot] and out.keys[np.uint32(slots[slot] - 1)] != key:
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot]:
                out.keys[n_keys], entries[n_keys] = key, -1
                n_keys += 1
                slots[slot] = n_keys
            column = np.uint32(slots[slot] - 1)
            if entries[column] >= first:
                out.counts[np.uint32(entries[column])] += 1
            else:
                out.columns[size], out.counts[size], out.firsts[size] = column, 1, places[at]
                entries[column] = size
                size += 1
        out.indptr[text + 1] = size
    return n_keys


def count_terms(tokens: Tokens, limits: Array) -> Terms:
    room = 4 * len(tokens.starts) + 2 * int((tokens.ends - tokens.starts).sum(dtype=OFFSET))
    listed = np.zeros(len(tokens.indptr), OFFSET)
    keys, places = np.empty(room, np.uint64), np.empty(room, INDEX)
    _list_terms(tokens, limits, listed, keys, places)
    size = int(listed[-1])
    columns, counts, firsts, entries = np.empty((4, size), INDEX)
    out = Terms(np.empty(size, np.uint64), np.zeros_like(listed), columns, counts, firsts)
    slots = np.zeros(1 << (size + size // 4).bit_length(), INDEX)
    n_keys = _count(listed, keys, places, slots, entries, out)
    by_entry = (part[: out.indptr[-1]].copy() for part in out[2:])
    return Terms(out.keys[:n_keys].copy(), out.indptr, *by_entry)


def find_keys(known: Array, keys: Array) -> Array:
    """Return each key's place among the sorted `known` ones, or -1."""
    if not len(known):
        return np.full(len(keys), -1, INDEX)
    order, found = np.argsort(keys), np.empty(len(keys), INDEX)  # A sorted search stays in cache.
    ascending = keys[order]
    places = np.minimum(np.searchsorted(known, ascending), len(known) - 1)
    found[order] = np.where(known[places] == ascending, places, -1)
    return found


def known_terms(terms: Terms, known: Array) -> Terms:
    """Keep the terms that are among the sorted `known` keys, which become the columns."""
    out = Terms(known, np.zeros_like(terms.indptr), *np.empty((3, len(terms.columns)), INDEX))
    _keep_found(terms[1:], find_keys(known, terms.keys), out[1:])
    return Terms(known, out.indptr, *(part[: out.indptr[-1]] for part in out[2:]))


@kernel
def _keep_found(terms: tuple, found: Array, out: tuple) -> None:
    (indptr, columns, counts, firsts), size = terms, np.uint64(0)
    for text in range(len(indptr) - 1):
        for at in range(indptr[text], indptr[text + 1]):
            column = found[np.uint32(columns[at])]
            out[1][size], out[2][size], out[3][size] = column, counts[at], firsts[at]
            size += np.uint64(column >= 0)
        out[0][text + 1] = size


def text_frequencies(parts: list[Terms]) -> tuple[Array, Array]:
    """Return all the keys in order, and the number of texts that have each."""
    keys = np.concatenate([part.keys for part in parts])
    counts = np.concatenate([np.bincount(part.columns, minlength=len(part.keys)) for part in parts])
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))[: len(keys)]
    return keys[starts], np.add.reduceat(counts[order], starts) if len(keys) else counts
