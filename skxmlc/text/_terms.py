"""The terms of texts: words, their beginnings, pairs of them and pieces of them.

A term is known only by a 64-bit key, whose top bits say which of these views it belongs to. Keys
are part of saved models, so the way that they are computed may never change. A key ignores case and
accents. The term's marks tell how it was spelt.
"""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, Array, readonly
from skxmlc._core.hashing import mix, table_size
from skxmlc._core.jit import frozen, helper, kernel, routine, subroutine
from skxmlc._core.lanes import prefetch
from skxmlc._core.sparse import row_ids
from skxmlc.text._tokens import Tokens

# A stem is a word's first five letters, a pair is two stems in a row, and a gram is any four
# letters of a word. A root is a name's word without the ending that inflection may change. It
# matches any word of a text that starts with it, so a text lists all the PREFIXES of its words.
# SPELLINGS lists a word once more, as it is written, if it has accents or is an acronym.
# COMPOUNDS lists the grams of long words alone.
WORDS, STEMS, PAIRS, GRAMS, ROOTS, PREFIXES, SPELLINGS, COMPOUNDS = range(8)
N_VIEWS = 5
EVERYWHERE = 2**31 - 1
HALF_EARLY = 20  # A term that first occurs after this many words counts as half early.

# A term's marks are bits. Each occurrence of a word or root sets one of the ACCENTS: the lowest if
# it has none, and else one that they choose. It may also be in CAPITALS, or stand where its case
# leaves open whether it is an acronym.
ACCENTS, CAPITALS, MAYBE_ACRONYM = 2**30 - 1, 2**30, 2**31
MARKS = np.uint32
WAY = np.uint64(0xFF)  # A spelling's key is its word's but for these bits, whose last is CAPITALS.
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
    words = np.searchsorted(keys, keys[accented] << np.uint64(3) >> np.uint64(3) & ~WAY)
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
def find_places(slots: Array, keys: Array, found: Array) -> None:
    """Write twice each key's place, plus 1 for an acronym; or a negative number."""
    mask = np.uint64(len(slots) - 1)
    for place, key in enumerate(keys):
        prefetch(slots, np.int64(mix(keys[np.uint64(min(place + 24, len(keys) - 1))]) & mask))
        code = mix(key)
        at = code & mask
        while (slots[at] != 0) & (slots[at] ^ code > _LOW):
            at = (at + np.uint64(1)) & mask
        found[place] = np.int64(slots[at] & _LOW) - 2


@subroutine
def new_terms(keys: Array, n_texts: int, room: int) -> Terms:
    by_entry = np.empty(room, INDEX), np.empty(room, INDEX), np.empty(room, INDEX)
    return Terms(frozen(keys), np.empty(n_texts + 1, OFFSET), *by_entry, np.empty(room, MARKS))


@subroutine
def finished_terms(keys: Array, terms: Terms) -> Terms:
    size = terms.indptr[-1]
    return Terms(
        keys, frozen(terms.indptr), frozen(terms.columns[:size]), frozen(terms.counts[:size]),
        frozen(terms.firsts[:size]), frozen(terms.marks[:size]),
    )  # fmt: skip


@helper
def keep_known(terms: Terms, found: Array, out: Terms) -> None:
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
def known_terms(terms: Terms, known: Lexicon) -> Terms:
    """Keep the terms that are `known`, whose keys become the columns."""
    found = np.empty(len(terms.keys), INDEX)
    find_places(known.slots, terms.keys, found)
    out = new_terms(known.keys, len(terms.indptr) - 1, len(terms.columns))
    keep_known(terms, found, out)
    return finished_terms(known.keys, out)


@routine
def places_in(known: Lexicon, keys: Array) -> Array:
    """Return the place of each key, all of which are `known`."""
    found = np.empty(len(keys), INDEX)
    find_places(known.slots, keys, found)
    for at in range(len(found)):
        found[at] >>= 1
    return found


def narrowed(terms: Terms) -> Terms:
    """Return a copy in the fewest bytes, whose marks tell only of capitals. See `widened`."""
    by_entry = *terms[2:5], terms.marks >> MARKS(30)
    narrow = (part.astype(np.min_scalar_type(part.max(initial=0))) for part in by_entry)
    return Terms(terms.keys, terms.indptr, *narrow)


def widened(terms: Terms) -> Terms:
    """Return terms, which may have been `narrowed`, as kernels take them."""
    if terms.marks.dtype == MARKS:
        return terms
    columns, counts, firsts = (readonly(part, INDEX) for part in terms[2:5])
    marks = readonly(terms.marks.astype(MARKS) << 30)
    return Terms(terms.keys, terms.indptr, columns, counts, firsts, marks)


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
    found = [part.keys[part.columns[part.marks & CAPITALS != 0]] for part in map(widened, names)]
    known = lexicon_of(np.unique(np.concatenate([EVERY_TERM.keys, *found])))
    is_acronym = np.ones(len(known.keys), bool)
    for part in [*names, *texts] if len(known.keys) else ():
        terms = known_terms(widened(part), known)
        is_acronym[terms.columns[terms.marks < CAPITALS]] = False
    return known.keys[is_acronym]


@routine
def _add_texts(keys: Array, columns: Array, known: Lexicon, counts: Array) -> None:
    found, own = np.empty(len(keys), INDEX), np.zeros(len(keys), INDEX)
    find_places(known.slots, keys, found)
    for column in columns:
        own[np.uint32(column)] += 1
    for column, count in enumerate(own):
        counts[np.uint32(found[column] >> 1)] += count


@kernel
def _keep_distinct(keys: Array, least: int) -> int:
    size, run, previous = 0, 0, np.uint64(0)
    for at in range(len(keys)):
        run = run + 1 if keys[at] == previous else 1
        previous = keys[size] = keys[at]
        size += run == least
    return size


def distinct_keys(keys: Array, least: int = 1) -> Array:
    """Return the keys that occur at least so often, in order. The given array is overwritten."""
    keys.sort()
    return keys[: _keep_distinct(keys, least)].copy()


def text_frequencies(parts: list[Terms]) -> tuple[Array, Array]:
    """Return all the keys in order, and the number of texts that have each."""
    known = lexicon_of(distinct_keys(np.concatenate([part.keys for part in parts])))
    counts = np.zeros(len(known.keys), INDEX)
    for part in parts:
        _add_texts(part.keys, readonly(part.columns, INDEX), known, counts)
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
