"""Count the terms of texts: words, their beginnings, pairs of them and pieces of them.

A term is known only by a 64-bit key, whose top bits say which of these views it belongs to. Keys
are part of saved models, so the way that they are computed may never change. A key ignores case and
accents. The term's marks tell how it was spelt.
"""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, Array, readonly
from skxmlc._core.hashing import extend, mix, numbered, table_size
from skxmlc._core.jit import frozen, helper, routine, subroutine
from skxmlc._core.lanes import prefetch
from skxmlc._core.sparse import row_ids
from skxmlc.text._tokens import IN_CAPITALS, IN_DOUBT, Tokens, tokenize

# A stem is a word's first five letters, a pair is two stems in a row, and a gram is any four
# letters of a word. A root is a name's word without the ending that inflection may change. It
# matches any word of a text that starts with it, so a text lists all the PREFIXES of its words.
# SPELLINGS lists a word once more, as it is written, if it has accents or is an acronym.
# COMPOUNDS lists the grams of long words alone.
WORDS, STEMS, PAIRS, GRAMS, ROOTS, PREFIXES, SPELLINGS, COMPOUNDS = range(8)
N_VIEWS = 5
EVERYWHERE = 2**31 - 1
HALF_EARLY = 20  # A term that first occurs after this many words counts as half early.
_STEM, _GRAM, _SHORTEST_ROOT, _LONGEST_ROOT, _SHORTEST_COMPOUND = 5, 4, 4, 24, 13

# A term's marks are bits. Each occurrence of a word or root sets one of the ACCENTS: the lowest if
# it has none, and else one that they choose. It may also be in CAPITALS, or stand where its case
# leaves open whether it is an acronym.
ACCENTS, CAPITALS, MAYBE_ACRONYM = 2**30 - 1, 2**30, 2**31
MARKS = np.uint32
_WAY = np.uint64(0xFF)  # A spelling's key is its word's but for these bits, whose last is CAPITALS.
_LOW = np.uint64(0xFFFFFFFF)


class Terms(NamedTuple):
    """A CSR matrix of texts by their distinct terms, in no order."""

    keys: Array  # Of each column.
    indptr: Array
    columns: Array
    counts: Array
    firsts: Array  # The position of the first token that has the term.
    marks: Array


def views_of(keys: Array) -> Array:
    return (keys >> np.uint64(61)).astype(np.uint8)


def are_telling(keys: Array, counts: Array) -> Array:
    """Tell which terms are worth a feature, from their sorted keys and their numbers of texts.

    A pair must occur twice. Accents count only in a word that is spelt in several ways, since a
    text that leaves them out would otherwise lose a feature for nothing.
    """
    views = views_of(keys)
    least = (views == PAIRS).astype(counts.dtype)
    accented = np.flatnonzero((views == SPELLINGS) & (keys % np.uint64(2) == 0))
    words = np.searchsorted(keys, keys[accented] << np.uint64(3) >> np.uint64(3) & ~_WAY)
    least[accented] = counts[accented] * (counts[accented] >= counts[words])
    return counts > least


def reach(limits: dict[int, int]) -> Array:
    """Say from how many of a text's first tokens each view is taken."""
    return readonly([limits.get(view, 0) for view in range(COMPOUNDS + 1)], OFFSET)


# A long text holds nearly every common gram somewhere, so past its opening only compounds' count.
WHOLE_TEXT = dict.fromkeys([WORDS, STEMS, PAIRS, PREFIXES, COMPOUNDS], EVERYWHERE) | {GRAMS: 120}


class Lexicon(NamedTuple):
    """The sorted keys that a model knows, and a hash table that finds their places.

    A slot holds 32 bits of a key's hash, its place plus one, and whether it is only an acronym.
    """

    keys: Array
    slots: Array


EVERY_TERM = Lexicon(readonly([], np.uint64), readonly([], np.uint64))


@routine
def _fill_slots(keys: Array, are_acronyms: Array) -> Array:
    slots = np.zeros(table_size(len(keys)), np.uint64)
    mask = np.uint64(len(slots) - 1)
    for place, key in enumerate(keys):
        prefetch(slots, np.int64(mix(keys[min(place + 16, len(keys) - 1)]) & mask))
        at = mix(key) & mask
        while slots[at]:
            at = (at + np.uint64(1)) & mask
        slots[at] = mix(key) & ~_LOW | np.uint64(2 * (place + 1) + are_acronyms[place])
    return frozen(slots)


def lexicon_of(keys: Array, acronyms: Array = EVERY_TERM.keys) -> Lexicon:
    """Index keys. An ordinary word is not taken for one of the `acronyms`, as "sad" for SAD."""
    are_acronyms = np.zeros(len(keys) + 1, bool)
    are_acronyms[find_keys(keys, acronyms)] = True
    return Lexicon(readonly(keys), _fill_slots(readonly(keys), are_acronyms))


@helper
def _look_up(slots: Array, keys: Array, found: Array) -> None:
    """Write twice each key's place, plus 1 for an acronym; or a negative number."""
    mask = np.uint64(len(slots) - 1)
    for place, key in enumerate(keys):
        prefetch(slots, np.int64(mix(keys[np.uint64(min(place + 24, len(keys) - 1))]) & mask))
        code = mix(key)
        at = code & mask
        while (slots[at] != 0) & (slots[at] ^ code > _LOW):
            at = (at + np.uint64(1)) & mask
        found[place] = np.int64(slots[at] & _LOW) - 2


@helper
def _hash(codes: Array, start: int, stop: int) -> Any:
    state = np.uint64(0)
    for at in range(start, stop):
        state = extend(state, codes[np.uint64(at)])
    return state


@helper
def _key(view: int, state: Any) -> Any:
    return mix(state) >> np.uint64(3) | np.uint64(view) << np.uint64(61)


@helper
def _emit(out: tuple, size: int, view: int, state: Any, limit: int, marks: int) -> int:
    at = np.uint64(size)
    out[0][at], out[1][at], out[2][at] = _key(view, state), limit, marks
    return size + 1


@helper
def _accents(tokens: Tokens, start: int, stop: int) -> int:
    """Return the mark for the accents of these characters."""
    total = 0
    for at in range(np.uint64(start), np.uint64(stop)):
        total += np.int64(tokens.codes[at] ^ tokens.bare[at]) * (np.int64(at) - start + 1)
    return 2 << total % 29 if total else 1


class _Words(NamedTuple):
    """What a block's texts need of each of their words."""

    earliest: Array  # Its first place in any text.
    marks: Array
    stems: Array
    indptr: Array  # Of its terms.


@helper
def _list_terms(tokens: Tokens, limits: Array, words: _Words, out: tuple) -> int:
    """Write each word's terms: the key, the place in a text up to which it counts, the marks."""
    for text in range(len(tokens.indptr) - 1):
        for token in range(tokens.indptr[text], tokens.indptr[text + 1]):
            word = np.uint32(tokens.words[token])
            words.earliest[word] = min(words.earliest[word], token - tokens.indptr[text])
            words.marks[word] = CAPITALS * (tokens.styles[token] & IN_CAPITALS)
    codes, size = tokens.bare, np.int64(0)
    for word, place in enumerate(words.earliest):
        start, stop = np.int64(tokens.starts[word]), np.int64(tokens.ends[word])
        length, case, words.indptr[word] = stop - start, np.int64(words.marks[word]), size
        marks = words.marks[word] = case | _accents(tokens, start, stop)
        plural = 3 < length <= _STEM and codes[stop - 1] == 115  # A short word loses its "s".
        stem = words.stems[word] = _hash(codes, start, start + min(length - plural, _STEM))
        whole = _hash(codes, start, stop)
        if place < limits[WORDS]:
            size = _emit(out, size, np.int64(WORDS), whole, limits[WORDS], marks)
        if place < limits[SPELLINGS] and marks != 1:
            size = _emit(out, size, np.int64(SPELLINGS), whole, limits[SPELLINGS], marks)
            way = np.uint64(2 * ((marks & ACCENTS) % 107) + (marks & CAPITALS > 0))
            out[0][size - 1] = out[0][size - 1] & ~_WAY | way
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
def _drop_unknown(columns: Array, indptr: Array, listed: tuple) -> int:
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
    out: Terms, entries: Array, first: int, size: int, column: int, place: int, marks: int
) -> int:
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


@subroutine
def _new_terms(keys: Array, n_texts: int, room: int) -> Terms:
    by_entry = np.empty(room, INDEX), np.empty(room, INDEX), np.empty(room, INDEX)
    return Terms(frozen(keys), np.empty(n_texts + 1, OFFSET), *by_entry, np.empty(room, MARKS))


@subroutine
def _finished(keys: Array, terms: Terms) -> Terms:
    size = terms.indptr[-1]
    return Terms(
        keys, frozen(terms.indptr), frozen(terms.columns[:size]), frozen(terms.counts[:size]),
        frozen(terms.firsts[:size]), frozen(terms.marks[:size]),
    )  # fmt: skip


@helper
def _keep_known(terms: Terms, found: Array, out: Terms) -> None:
    """Copy the entries whose keys were `found`, but no ordinary word for an acronym."""
    size, start = np.uint64(0), np.uint64(0)
    out.indptr[0] = 0
    for text in range(1, len(terms.indptr)):
        stop = np.uint64(terms.indptr[text])
        for at in range(start, stop):
            own, marks = found[np.uint32(terms.columns[at])], terms.marks[at]
            out.columns[size], out.marks[size] = own >> 1, marks
            out.counts[size], out.firsts[size] = terms.counts[at], terms.firsts[at]
            size += np.uint64((own >= 0) & ((own & 1 == 0) | (marks >= CAPITALS)))
        start, out.indptr[text] = stop, size


@routine
def count_terms(tokens: Tokens, limits: Array, known: Lexicon) -> Terms:
    """Count the `known` terms, whose keys become the columns, or else `EVERY_TERM`.

    Terms are listed and looked up once for each word, however often it occurs.
    """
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
        _look_up(known.slots, listed[0][: len(found)], found)
    pairs = found[words.indptr[-1] :]
    columns, firsts = numbered(listed[0][: _drop_unknown(found, words.indptr, listed)])
    keys, room = np.empty(len(firsts), np.uint64), 1 + len(pairs)
    for column, first in enumerate(firsts):
        keys[column] = listed[0][first]
    for word in tokens.words:
        room += words.indptr[word + 1] - words.indptr[word]
    out = _new_terms(keys, len(tokens.indptr) - 1, room)
    _count(tokens, limits[PAIRS], words, listed, pairs, columns, np.zeros(len(keys), INDEX), out)
    if len(known.slots):
        _look_up(known.slots, keys, firsts)
        _keep_known(out, firsts, out)
    return _finished(known.keys if len(known.slots) else out.keys, out)


@routine
def known_terms(terms: Terms, known: Lexicon) -> Terms:
    """Keep the terms that are `known`, whose keys become the columns."""
    found = np.empty(len(terms.keys), INDEX)
    _look_up(known.slots, terms.keys, found)
    out = _new_terms(known.keys, len(terms.indptr) - 1, len(terms.columns))
    _keep_known(terms, found, out)
    return _finished(known.keys, out)


def compact(terms: Terms) -> Terms:
    """Return a copy to keep, without the spare room that lies behind the arrays."""
    return Terms(*(readonly(part.copy()) for part in terms))


def tokens_for(texts: list[str], known: Lexicon) -> Tokens:
    """Cut texts into tokens for a model, whose `known` words help to mend broken ones."""

    def knows(words: list[str]) -> list[bool]:
        return (np.diff(count_terms(tokenize(words), reach({WORDS: 1}), known).indptr) > 0).tolist()

    return tokenize(texts, knows)


class Reading(NamedTuple):
    """A block of texts, cut into tokens once for all the sources."""

    texts: list[str]
    tokens: Tokens


def find_keys(known: Array, keys: Array) -> Array:
    """Return each key's place among the sorted `known` ones, or -1."""
    if not len(known):
        return np.full(len(keys), -1, INDEX)
    order, found = keys.argsort(), np.empty(len(keys), INDEX)  # A sorted search stays in cache.
    ascending = keys[order]
    places = known[:-1].searchsorted(ascending)
    found[order] = np.where(known[places] == ascending, places, -1)
    return found


def acronyms_among(names: list[Terms], texts: list[Terms]) -> Array:
    """Return the sorted keys that some name has in capitals, and no text as an ordinary word."""
    found = [part.keys[part.columns[part.marks & CAPITALS != 0]] for part in names]
    known = lexicon_of(np.unique(np.concatenate([EVERY_TERM.keys, *found])))
    is_acronym = np.ones(len(known.keys), bool)
    for part in [*names, *texts] if len(known.keys) else ():
        terms = known_terms(part, known)
        is_acronym[terms.columns[terms.marks < CAPITALS]] = False
    return known.keys[is_acronym]


@routine
def _add_texts(terms: Terms, known: Lexicon, counts: Array) -> None:
    found, own = np.empty(len(terms.keys), INDEX), np.zeros(len(terms.keys), INDEX)
    _look_up(known.slots, terms.keys, found)
    for column in terms.columns:
        own[column] += 1
    for column, count in enumerate(own):
        counts[found[column] >> 1] += count


def distinct_keys(keys: Array, least: int = 1) -> Array:
    """Sort the keys in place, and return those that occur at least so often, which is 1 or 2."""
    keys.sort()
    keys = keys if least == 1 else keys[1:][keys[1:] == keys[:-1]]
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def text_frequencies(parts: list[Terms]) -> tuple[Array, Array]:
    """Return all the keys in order, and the number of texts that have each."""
    known = lexicon_of(distinct_keys(np.concatenate([part.keys for part in parts])))
    counts = np.zeros(len(known.keys), INDEX)
    for part in parts:
        _add_texts(part, known, counts)
    return known.keys, counts


def name_terms(tokens: Tokens, terms: Terms, n_columns: int) -> Array:
    """Spell each column's term as the first text that has it does, and leave the others ""."""
    names, rows = np.full(n_columns, "", object), row_ids(terms)
    for at in np.unique(terms.columns, return_index=True)[1]:
        column, word = terms.columns[at], tokens.word(rows[at], terms.firsts[at])
        view = views_of(terms.keys[column])
        if view == PAIRS:
            word += " " + tokens.word(rows[at], terms.firsts[at] + 1)
        names[column] = {STEMS: f"{word[:5]}*", SPELLINGS: f'"{word}"'}.get(int(view), word)
    return names
