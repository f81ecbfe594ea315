"""What cells look like. This is the evidence for a guess where names do not say enough."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from skxmlc.datasets._cells import as_flag
from skxmlc.datasets._columns import Columns, as_text, is_empty

_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")
_BETWEEN = re.compile(r"[\s,;|\[\]'\"]+")
_TOKENS = {
    "numbers": re.compile(r"[-+]?\d[-+\d.:/eE]*"),
    "uris": re.compile(r"(?i)(<[^<>]+>)+|([a-z]+://|urn:).+"),
    "codes": re.compile(r"(?=.*\d)[\w.:/#-]+", re.ASCII),
}
CODED = tuple(_TOKENS)


def _look_of_cell(cell: Any) -> str:
    tokens = list(filter(None, _BETWEEN.split(as_text(cell)[:2000])))[:5]
    looks = (look for look, token in _TOKENS.items() if all(map(token.fullmatch, tokens)))
    return next(looks, "words") if tokens else "empty"


def look_of(cells: Sequence[Any]) -> str:
    """Return "numbers", "uris" or "codes" if nearly all cells hold such, "words" or "empty"."""
    looks = Counter(look for look in map(_look_of_cell, cells) if look != "empty")
    most = max(looks, key=looks.__getitem__, default="empty")
    return "words" if 10 * looks["words"] > looks.total() else most


def share_distinct(cells: Sequence[Any]) -> float:
    return len(set(map(as_text, cells))) / max(len(cells), 1)


def text_signs(cells: Sequence[Any]) -> tuple[float, ...]:
    """Measure what a text has more of than labels: words, length, and parts that never repeat."""
    starts = [as_text(cell)[:300] for cell in cells]
    words = {word for start in starts for word in _BETWEEN.split(start)}
    parts = [part.strip(" []'\"") for start in starts for part in re.split("[,;|]", start)]
    return len(words), sum(map(len, starts)) / max(len(starts), 1), share_distinct(parts)


def holds_ids(cells: Sequence[Any]) -> bool:
    """Tell whether each row has one word of its own here."""
    words = [str(cell).strip() for cell in cells if not is_empty(cell)]
    return len(set(words)) == len(words) and not any(re.search(r"[\s,;|]", one) for one in words)


def holds_flags(cells: Sequence[Any]) -> bool:
    """Tell whether cells are mostly 0 and 1. A stray value among them is refused later."""
    flags = [as_flag(cell) is not None for cell in cells]
    return bool(flags) and (all(flags) or (len(flags) > 5 and sum(flags) >= 0.8 * len(flags)))


def compare_row(row: Sequence[Any], below: Sequence[Sequence[Any]]) -> int:
    """Return how many of a row's cells stand out from the rows below, as a header's do.

    If none does, return -1 where one is coded as its column is or comes again in it, and else 0.
    """
    body = [other for other in below if len(other) == len(row) and tuple(other) != tuple(row)]
    n_unlike, is_like = 0, False
    for name, *cells in zip(row, *body, strict=True):
        cells = [cell for cell in cells if not is_empty(cell)]
        look, own = look_of(cells), _look_of_cell(name)
        if own != "empty" and cells:
            is_flag_name = holds_flags(cells) and as_flag(name) is None
            n_unlike += is_flag_name or (look in CODED and own == "words")
            parts = {part.strip() for cell in cells for part in re.split("[,;|]", as_text(cell))}
            is_like |= own == look != "words" or name in cells or as_text(name) in parts
    return n_unlike or -is_like


def unused_text(columns: Columns, taken: list[int], least_words: float = 1.5) -> list[int]:
    """Return the other columns that have this many words a cell, or by default words that vary."""
    found = []
    for at in columns.others(taken):
        text = " ".join(starts := [as_text(cell)[:500] for cell in columns.sample(at)])
        n_words = len(re.findall(r"[^\W\d]\S*", text)) + len(_UNSPACED_SCRIPT.findall(text)) / 2
        varies = least_words < 2 and len(starts) > 3 and share_distinct(starts) > 0.5
        if look_of(starts) == "words" and (varies or n_words >= least_words * len(starts)):
            found.append(at)
    return found
