"""Find what stands between the labels of a cell."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from skxmlc.datasets._cells import labels_in
from skxmlc.datasets._options import Options

_SURE = ",;|"
_LIKELY = ("#", " ", "\t", "/", "+", "&", ":")  # A label may hold these too.
_NUMBERS = re.compile(r"\d+(\s+\d+)*")

Complain = Callable[[str, str], Any]  # Takes a cell, and what is wrong with it.


def split(cell: str, separator: str | None) -> list[Any]:
    parts = (
        [str(cell)] if separator is None else cell.split(None if separator == " " else separator)
    )
    return labels_in(parts) if "<" in cell else list(filter(None, map(str.strip, parts)))


def _all_known(cells: Mapping[str, int], separator: str | None, known: Any) -> bool:
    return all(label in known for cell in cells for label in split(cell, separator))


def _looks_joined(cells: Mapping[str, int], mark: str) -> bool:
    """Joined labels are many combinations of few parts, or parts that also stand alone."""
    parts = {cell: set(split(cell, mark)) for cell in cells}
    several = [found for found in parts.values() if len(found) > 1]
    uses = Counter(part for found in parts.values() for part in found)
    alone = {part for found in parts.values() if len(found) == 1 for part in found}
    n_shared = sum(any(uses[part] > 1 for part in found) for found in several)
    rarely_repeat = 2 * len(cells) > sum(cells.values())
    return bool(several) and (
        len(uses) < len(cells)
        or 2 * sum(found <= alone for found in several) >= len(several)
        or (rarely_repeat and 2 * n_shared >= len(several))
    )


def _unmistakable_separator(
    cells: Mapping[str, int], refuse: Complain, caution: Complain
) -> str | None:
    firsts = {mark: next((c for c in cells if mark in c), None) for mark in "\n" + _SURE}
    found = {mark: cell for mark, cell in firsts.items() if cell is not None}
    if "\n" in found:
        marks = [mark for mark in found if mark != "\n"]
        if len(marks) == 1 and all(f"{marks[0]}\n" in c for c in cells if "\n" in c):
            return marks[0]  # A long cell was wrapped.
        if marks:
            doubt = f"each line of a cell is read as one label, although some hold {marks[0]!r}."
            caution(found[marks[0]], f"{doubt} Name the label separator (--label-separator).")
        return "\n"
    if len(found) > 1:
        marks_found = " and ".join(map(repr, sorted(found)))
        last = max(found.values(), key=list(cells).index)
        cause = f"the labels hold both {marks_found}. Name the label separator (--label-separator)."
        refuse(last, cause)
    return next(iter(found), None)


def find_separator(
    cells: Mapping[str, int], options: Options, spaced: bool, refuse: Complain, caution: Complain
) -> str | None:
    """Return the separator of these cells, which come with their counts; None if there is none.

    `spaced` says that the file's format puts spaces between labels unless it uses commas.
    """
    if options.label_separator or not cells:
        return options.label_separator
    earlier, known = options.like.get("label_separator"), options.known
    if known is not None:
        for mark in dict.fromkeys([earlier, None, *_SURE, "\n", *_LIKELY]):
            if _all_known(cells, mark, known):
                return mark
    if earlier and any(earlier in cell for cell in cells):
        return earlier
    if sure := _unmistakable_separator(cells, refuse, caution):
        if earlier:
            caution(
                next(cell for cell in cells if sure in cell),
                f"the labels are split at {sure!r}, but training's were split at {earlier!r}. If "
                "that is wrong, name the label separator (--label-separator).",
            )
        return sure
    if any(" " in cell for cell in cells) and (spaced or all(map(_NUMBERS.fullmatch, cells))):
        return " "
    for mark in _LIKELY:
        example = next((cell for cell in cells if mark in cell.strip(mark)), None)
        if example is not None and "://" not in example and _looks_joined(cells, mark):
            caution(
                example,
                f"{example!r:.60} is read as one label. If it is several, name the label separator "
                f"(--label-separator {mark!r}).",
            )
            break
    return None
