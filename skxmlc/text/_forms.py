"""The ways in which a label may be written in a text."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import OFFSET, Array, offsets_of
from skxmlc.labels import LabelVocabulary, synonyms_of
from skxmlc.text._markup import without_html

_QUALIFIER = re.compile(r"[(<\[]([^()<>\[\]]*)[)>\]]")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_NOT_PLAIN = re.compile(r"[(<\[\uff08]|[a-z][A-Z]")
_LONG_WORD = re.compile(r"[^\W\d_]{7}")  # Too long for most acronyms.
_LONGEST_ABBREVIATION = 10
_MOST_NAMESAKES = 2  # What more names have in their brackets, such as "(US)", only qualifies them.


class Written(NamedTuple):
    """The forms of all the labels. Every label has at least one."""

    first: Array  # Of each label.
    forms: list[str]  # The words that a text should hold.
    qualifiers: dict[int, str]  # The words that only qualify a form, by its place.


def _name_from_id(label: Any) -> str:
    """A number says nothing of a label, and of a URI only the end does."""
    if not isinstance(label, str) or label.isdecimal():
        return ""
    return re.split("[/#]", label.rstrip("/"))[-1] if "://" in label else label


def main_names(vocabulary: LabelVocabulary) -> list[str]:
    """Return each label's name, or else the words in its id."""
    named = zip(vocabulary, vocabulary.names, strict=True)
    return [_name_from_id(label) if name == str(label) else name for label, name in named]


def _abbreviates(short: str, long: str) -> bool:
    """Tell whether `short` is in capitals, and made of the letters and some initials of `long`."""
    if " " in short or not 2 <= sum(map(str.isupper, short)) <= len(short) <= _LONGEST_ABBREVIATION:
        return False
    letters = "".join(filter(str.isalpha, short.removesuffix("s").casefold()))
    words, rest = re.findall(r"\w+", long.casefold()), iter(long.casefold())
    if len(long) < 2 * len(letters) or not all(letter in rest for letter in letters):
        return False
    initials = Counter(word[0] for word in words) & Counter(letters)
    return initials.total() >= 2 or (len(letters) > 2 and letters[0] == words[0][0])


def _parts(name: str) -> tuple[str, list[str]]:
    """Return a name without its brackets, and what they hold."""
    name = name.replace("\uff08", "(").replace("\uff09", ")")  # The brackets of East Asian scripts.
    return _QUALIFIER.sub(" ", name).strip() or name, _QUALIFIER.findall(name)


def _forms_of_name(name: str, uses: Mapping[str, int]) -> list[tuple[str, str]]:
    """Return each form with its qualifier. `uses` counts the labels that have each qualifier."""
    if not _NOT_PLAIN.search(name):
        return [(name, "")]
    main, inner = _parts(name)
    aliases = [
        one
        for one in inner
        if uses[one] <= _MOST_NAMESAKES
        if _abbreviates(one, main) or _abbreviates(main, one)
    ]
    qualifier = " ".join(one for one in inner if one not in aliases)
    return [(spelt, qualifier) for spelt in (main, _CAMEL_HUMP.sub(" ", main), *aliases)]


def _as_meant(names: list[str], first: Array) -> list[str]:
    """Drop HTML, and the capitals of a vocabulary that writes ordinary words in them too."""
    names = [without_html(name) if "<" in name or "&" in name else name for name in names]
    main = [names[at] for at in first[:-1].tolist()]
    n_shouted = len([*filter(_LONG_WORD.search, filter(str.isupper, main))])
    if not n_shouted or 2 * n_shouted <= len([*filter(_LONG_WORD.search, main)]):
        return names
    return list(map(_unshouted, names))


def _unshouted(name: str) -> str:
    """Put all but the brackets, which may hold an abbreviation, in lower case."""
    main, bracket, rest = name.partition("(")
    return main.lower() + bracket + rest if name.isupper() else name


def names_of(vocabulary: LabelVocabulary) -> tuple[list[str], Array]:
    """Return each label's name followed by its synonyms, and where each label's start."""
    synonyms = synonyms_of(vocabulary)
    named = zip(zip(main_names(vocabulary)), synonyms, strict=True)
    names = list(chain.from_iterable(chain.from_iterable(named)))
    return names, offsets_of([1 + len(more) for more in synonyms])


def forms_of(vocabulary: LabelVocabulary) -> Written:
    """Return the forms of each label's name and synonyms."""
    names, first = names_of(vocabulary)
    return forms_of_names(_as_meant(names, first), first)


def forms_of_names(
    names: list[str], first: Array, uses: Mapping[str, int] | None = None
) -> Written:
    """Most names are plain, and are their own only form."""

    def by_label() -> Iterator[list[str]]:
        return (names[start:stop] for start, stop in pairwise(first.tolist()))

    are_plain = set(filter(_NOT_PLAIN.search, names)).isdisjoint
    if uses is None:
        others = (" ".join(own) for own in by_label() if not are_plain(own))
        uses = Counter(one for own in others for one in set(_QUALIFIER.findall(own)))
    forms: list[str] = []
    ends, qualifiers = [0], {}
    for own in by_label():
        if are_plain(own):
            forms += dict.fromkeys(own)
        else:
            for form, qualifier in dict.fromkeys(f for n in own for f in _forms_of_name(n, uses)):
                if qualifier:
                    qualifiers[len(forms)] = qualifier
                forms.append(form)
        ends.append(len(forms))
    return Written(np.array(ends, OFFSET), forms, qualifiers)
