"""Find where a document begins, if a licence or a cover page stands in front of it.

Two things mark that place. The words after it are like the training texts' openings, and the rare
words before it do not come back after it.
"""

from os.path import commonprefix

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, borrow_zeros, readonly
from skxmlc._core.hashing import extend, mix
from skxmlc._core.jit import helper, routine, subroutine
from skxmlc._core.lanes import LANES, load, total
from skxmlc._core.saving import Versioned, check_saved_array, derived
from skxmlc.text._tokens import STARTS_LINE, STARTS_LOWER, Tokens, tokenize

_N_SLOTS = 1 << 16  # Stems are known only by so many hashes.
_OPENING = LANES  # Words.
_FADING = readonly(1 - np.arange(_OPENING) / _OPENING, VALUE)
_LEAST_FRONT, _LEAST_BODY = 20, 30
_LEAST_TEXTS, _SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 60, 2000, 3_000_000
_SHORTEST_TEXT, _LONGEST_TEXT = 300, 20_000  # In characters.
_COMMON_SHARE = 0.1  # A stem that more texts have ties no two passages together.
_MOST_APART, _NEW_LINE = 8.0, 2.0  # Evidence, in nats.
_HOPELESS, _SURE_OPENING = -_MOST_APART - _NEW_LINE, 3.0
_FALSE_ALARMS, _NEEDED = 0.005, (2.5, 8.0)  # More evidence in a training text is real front matter.
_MOST_REPEATS = 8


@subroutine
def _list_slots(tokens: Tokens) -> Array:
    """Return the slot of each token's first six letters."""
    of_words, slots = np.empty(len(tokens.starts), INDEX), np.empty(len(tokens.words), INDEX)
    for word, start in enumerate(tokens.starts):
        state = np.uint64(0)
        for at in range(start, min(tokens.ends[word], start + 6)):
            state = extend(state, tokens.bare[at] - 1)
        of_words[word] = mix(state) % np.uint64(_N_SLOTS)
    for token, word in enumerate(tokens.words):
        slots[token] = of_words[np.uint32(word)]
    return slots


@routine
def _slots_of(tokens: Tokens) -> Array:
    return _list_slots(tokens)


@helper
def _chain(slots: Array, is_rare: Array, seen: Array, changes: Array, n_repeated: Array) -> None:
    """Note where each rare stem first and last occurs, and count the stems by their repeats.

    `seen` is zero, and counts each slot's occurrences so far and in all.
    """
    for slot in slots:
        seen[np.uint32(slot), 1] += 1
    for count in range(len(n_repeated)):
        n_repeated[count] = 0
    for place, signed in enumerate(slots):
        slot = np.uint32(signed)
        before, total = seen[slot, 0], seen[slot, 1]
        is_last = before + 1 == total
        changes[place] = is_rare[slot] * (np.int32(before == 0) - np.int32(is_last))
        n_repeated[np.uint32(min(total, _MOST_REPEATS))] += is_rare[slot] & is_last
        seen[slot, 0], seen[slot, 1] = (before + 1) * (not is_last), total * (not is_last)


@helper
def _best_beginning(
    codes: tuple, openings: Array, is_rare: Array, seen: Array, changes: Array, n_repeated: Array
) -> tuple[int, float]:
    """Return a text's likeliest later beginning, and the evidence for it against its start.

    `codes` are its tokens' slots and styles. `openings` says how much likelier each place reads.
    """
    (slots, styles), n_crossing, best, found = codes, 0, -np.inf, (0, -np.inf)
    _chain(slots, is_rare, seen, changes, n_repeated)
    for place in range(1, len(openings)):
        n_crossing += changes[place - 1]
        if openings[place] < _HOPELESS:
            continue
        share, by_chance, before, after = place / len(slots), 0.0, 1.0, 1.0
        for count in range(1, _MOST_REPEATS + 1):
            before, after = before * share, after * (1 - share)
            by_chance += n_repeated[count] * (1 - before - after)
        apart = 0.4 * by_chance - 1.6 * n_crossing  # Poisson, at rates of 0.1 against 0.5.
        score = openings[place] + min(max(apart, -_MOST_APART), _MOST_APART)
        score += _NEW_LINE * (styles[place] & STARTS_LINE != 0)
        if score + 0.1 * apart / (1 + by_chance) ** 0.5 > best:
            best, found = score + 0.1 * apart / (1 + by_chance) ** 0.5, (place, score)
    return found


@helper
def _judge_openings(codes: tuple, likeness: Array, own: Array, openings: Array) -> bool:
    """Write how much more each place reads like an opening than the first. Tell if any may be."""
    (slots, styles), highest = codes, -np.inf
    for place in range(_OPENING):
        own[place] = likeness[slots[place]]
    at_start = total(load(own, 0) * load(_FADING, 0))
    if at_start > _SURE_OPENING:  # A later one is then only a title that the text cites.
        return False
    for place, slot in enumerate(slots):
        own[place] = likeness[np.uint32(slot)]
    for place in range(len(openings)):
        gain = total(load(own, place) * load(_FADING, 0)) - at_start
        may_open = (place >= _LEAST_FRONT) & (styles[place] & STARTS_LOWER == 0)
        openings[place] = gain if may_open else -np.inf
        highest = max(highest, openings[place])
    return highest >= _HOPELESS


@routine
def _beginnings(tokens: Tokens, likeness: Array, is_rare: Array, zeros: Array) -> tuple:
    """Return each text's `_best_beginning`."""
    slots, seen = _list_slots(tokens), zeros[: 2 * _N_SLOTS].view(INDEX).reshape(_N_SLOTS, 2)
    own, openings = np.empty(len(slots), VALUE), np.empty(len(slots), VALUE)
    work = np.empty(len(slots), INDEX), np.empty(_MOST_REPEATS + 1, INDEX)
    places = np.zeros(len(tokens.indptr) - 1, OFFSET)
    evidence = np.zeros(len(places), np.float64)
    for text in range(len(places)):
        first, stop = tokens.indptr[text], tokens.indptr[text + 1]
        codes, later = (slots[first:stop], tokens.styles[first:stop]), stop - first - _LEAST_BODY
        if later > _LEAST_FRONT and _judge_openings(codes, likeness, own, openings[:later]):
            found = _best_beginning(codes, openings[:later], is_rare, seen, *work)
            places[text], evidence[text] = found
    return places, evidence


class FrontMatter(Versioned):
    """Knows how the training texts open, and how much evidence they give by chance."""

    def __init__(self, taught: Tokens, checked: Tokens) -> None:
        slots, lengths = _slots_of(taught), np.diff(taught.indptr)
        texts = np.repeat(np.arange(len(lengths)), lengths)
        early = np.arange(len(slots)) - taught.indptr[texts] < _OPENING
        anywhere, in_opening = (
            np.bincount(some, minlength=_N_SLOTS) for some in (slots, slots[early])
        )
        self.likeness = np.log((in_opening + 0.5) / (anywhere * early.mean() + 0.5)).astype(VALUE)
        n_texts = np.bincount(np.unique(texts * _N_SLOTS + slots) % _N_SLOTS, minlength=_N_SLOTS)
        self.is_rare = n_texts <= _COMMON_SHARE * len(lengths)
        by_chance = self._beginnings(checked)[1].clip(0)
        self.least_evidence = float(np.quantile(by_chance, 1 - _FALSE_ALARMS).clip(*_NEEDED))

    @derived("likeness")
    def _arrays(self) -> tuple[Array, Array]:
        return readonly(self.likeness), readonly(self.is_rare)

    def _beginnings(self, tokens: Tokens) -> tuple[Array, Array]:
        return _beginnings(tokens, *self._arrays(), borrow_zeros(2 * _N_SLOTS))

    def moved_back(self, tokens: Tokens) -> tuple[Tokens, Array | None]:
        """Return the tokens with any front matter moved to the end, and the documents' lengths."""
        places, evidence = self._beginnings(tokens)
        if max(evidence.tolist()) <= self.least_evidence:
            return tokens, None
        has_front = evidence > self.least_evidence
        order, bounds = np.arange(tokens.words.size), tokens.indptr
        for text in np.flatnonzero(has_front):
            own = slice(bounds[text], bounds[text + 1])
            order[own] = np.roll(order[own], -places[text])
        moved = tokens._replace(words=tokens.words[order], styles=tokens.styles[order])
        return moved, np.diff(bounds) - places * has_front

    def _check_loaded(self) -> None:
        check_saved_array(self.likeness, "likeness", VALUE, (_N_SLOTS,))
        check_saved_array(self.is_rare, "is_rare", bool, (_N_SLOTS,))


def _without_notices(texts: list[str]) -> list[str]:
    """Drop a long opening that several texts share, which would pass for a usual one."""
    alike: dict[str, list[str]] = {}
    for text in texts:
        alike.setdefault(text[:_SHORTEST_TEXT], []).append(text)
    notices = {start: commonprefix(some) for start, some in alike.items() if len(some) > 2}  # noqa: RUF071
    lengths = {
        start: notice.rfind("\n") + 1 or notice.rfind(" ") + 1 for start, notice in notices.items()
    }
    return [text[lengths.get(text[:_SHORTEST_TEXT], 0) :] for text in texts]


def learn_front_matter(texts: list[str]) -> FrontMatter | None:
    """Learn from a sample of the texts, unless few are long enough to tell."""
    sample = _without_notices([*dict.fromkeys(texts[:: -(-len(texts) // _SAMPLE_TEXTS)])])
    long = [text[:_LONGEST_TEXT] for text in sample if len(text) > _SHORTEST_TEXT]
    if len(long) < _LEAST_TEXTS:
        return None
    step = min(-(-sum(map(len, long)) // _SAMPLE_CHARACTERS), len(long) // (4 * _LEAST_TEXTS)) or 1
    return FrontMatter(tokenize(long[:: 2 * step]), tokenize(long[step :: 2 * step]))
