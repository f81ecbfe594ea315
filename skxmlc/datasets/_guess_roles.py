"""Guess which columns hold the text, the labels and the ids."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from skxmlc.datasets._columns import ABSENT, Columns, as_text, is_empty, is_unnamed, tidy
from skxmlc.datasets._delimited import NUMBERED_LABEL
from skxmlc.datasets._description import TableDescription, listed
from skxmlc.datasets._looks import (
    CODED,
    holds_flags,
    holds_ids,
    look_of,
    mean_length,
    mean_words,
    share_distinct,
    unused_text,
)
from skxmlc.labels import preview_names

TEXT_NAMES = (
    "text", "texts", "title", "content", "abstract", "body", "description", "document", "summary",
    "sentence",
)  # fmt: skip
LABEL_NAMES = (
    "labels", "label", "tags", "tag", "target_ind", "targets", "target", "categories", "category",
    "subjects", "topics", "keywords", "classes", "class", "subject_uris", "subject uris",
)  # fmt: skip
_LABEL_STEMS = "|".join([*LABEL_NAMES, "subject", "topic", "keyword"])
_ID = re.compile(rf"(?!({_LABEL_STEMS})[ _]?id$)(.*[ _]|u|uu|doc|document)?id")
# Beside more columns of 0 and 1 than this, a column called "label" is just one of many labels.
_MOST_OTHER_FLAGS = 3
_NAME_BOTH = "name the columns (--text-column, --label-column)"


class Positions(NamedTuple):
    texts: list[int]
    labels: list[int]
    ids: list[int]
    is_firm: bool = True


def is_id(key: str) -> bool:
    return _ID.fullmatch(key) is not None


def _remembered(columns: Columns, like: Mapping[str, Any], role: str, header: bool) -> list[int]:
    """Return the columns that had this role in the earlier file, if this one has them."""
    if like.get("header") != header or (not header and like.get("n_columns") != len(columns.keys)):
        return []
    keys = [tidy(name) for name in listed(like.get(role))]
    found = [columns.keys.index(key) for key in keys if key in columns.keys]
    if found and len(found) < len(keys):
        if role != "text_column":
            return []
        missing = preview_names(key for key in keys if key not in columns.keys)
        columns.caution(None, f"it lacks {missing}, which training's text had (--text-column).")
    return found


def _text_signs(cells: list[Any]) -> tuple[float, ...]:
    """Measure what a text has more of than labels: words, length, and parts that never repeat."""
    starts = [as_text(cell)[:300] for cell in cells]
    words = {word for start in starts for word in re.split(r"[\s,;|]+", start)}
    parts = [part.strip() for start in starts for part in re.split("[,;|]", start)]
    return len(words), mean_length(cells), share_distinct(parts)


def guess_positions(columns: Columns, labelled: bool, like: Mapping[str, Any]) -> Positions | None:
    """Recognise the tables without a header that Annif, LibMultiLabel and PECOS use."""
    if texts := _remembered(columns, like, "text_column", False):
        return Positions(texts, _remembered(columns, like, "label_column", False), [])
    samples = [columns.sample(at) for at in columns.others([])]
    looks = list(map(look_of, samples))
    width = max([2, *(at + 1 for at, look in enumerate(looks) if look != "empty")])
    if width > len(looks):
        return None
    has_id = width == 3 and holds_ids(columns.cells[0])
    if looks[:2] == ["words", "uris"] and (labelled or width == 2 or not has_id):
        has_own_links = "<" not in as_text(samples[1][0]) and holds_ids(samples[1])
        if not has_own_links or len(samples[1]) <= 5:
            return Positions([0], [1], [], not has_own_links)  # Annif ignores further columns.
    if width != 2 + has_id:
        return None
    pair = [width - 2, width - 1]
    coded = [at for at in pair if looks[at] in CODED or looks[at] == "empty"]
    if not labelled and not has_id and not (coded == [0] and looks[0] in ("numbers", "uris")):
        return None  # A number or a word at the end of a line may be part of its text.
    signs = {at: _text_signs(samples[at]) for at in pair}
    labels = coded[0] if len(coded) == 1 else min(pair, key=signs.__getitem__)
    text = sum(pair) - labels
    if labelled and len(samples[labels]) > 5 and holds_ids(columns.cells[labels]):
        return None
    all_agree = all(a >= b for a, b in zip(signs[text], signs[labels], strict=True))
    is_firm = len(coded) == 1 or (all_agree and signs[text][1] > 1.5 * signs[labels][1])
    is_firm &= not has_id or looks[0] in CODED
    return Positions([text], [labels], [0] * has_id, is_firm)


def _are_alternative_keys(columns: Columns, several: list[int]) -> bool:
    """Tell whether JSON objects call the same thing by different keys."""
    rows = zip(*(columns.cells[at] for at in several), strict=True)
    return all(sum(cell is not ABSENT for cell in row) < 2 for row in rows)


def _unnamed_label_columns(columns: Columns, last: int) -> list[int]:
    """Return the filled columns without a name that follow the labels at the table's end."""
    after = range(last + 1, len(columns.keys))
    if not all(is_unnamed(columns.keys[at]) and "index" not in columns.keys[at] for at in after):
        return []
    if filled := [at for at in after if not all(map(is_empty, columns.cells[at]))]:
        doubt = f"the unnamed columns after {columns.names[last]!r} are read as more labels."
        columns.caution(None, f"{doubt} If they are not, name the label column (--label-column).")
    return filled


def _is_column_per_label(
    columns: Columns, flags: list[int], named: list[int], free: list[int]
) -> bool:
    """Decide whether columns of 0 and 1 are labels, although one may have a label column's name."""

    def caution(several: list[int], doubt: str) -> None:
        advice = "If that is wrong, name them (--label-column)."
        columns.caution(None, f"{columns.show(several)} {doubt}. {advice}")

    if len(named) == 1 and len(flags) <= _MOST_OTHER_FLAGS + 1:
        caution(named, "is the only label column, although others hold 0 and 1 too")
        return False
    if named:
        caution(named, f"is read as one of {len(flags)} labels that have a column each")
    if between := set(range(flags[0], flags[-1])) & set(free) - set(flags):
        caution(sorted(between), "stands among the label columns, but does not hold 0 and 1")
    return True


def _label_columns(columns: Columns, free: list[int], labelled: bool, earlier: Any) -> list[int]:
    keys = columns.keys
    named = [at for at in free if keys[at] in LABEL_NAMES]
    numbered = [at for at in free if NUMBERED_LABEL.fullmatch(keys[at])]
    flags = [at for at in free if not (is_id(keys[at]) or is_unnamed(keys[at]))]
    flags = [at for at in flags if keys[at] not in TEXT_NAMES and holds_flags(columns.sample(at))]
    if not labelled:
        return named + numbered + (flags if 1 < len(flags) < len(free) else [])
    are_all_flags = len(flags) > 1 and set(named + numbered) <= set(flags)
    if are_all_flags and _is_column_per_label(columns, flags, named, free):
        return flags
    if named and _are_alternative_keys(columns, named):
        if numbered:
            doubt = f"the labels are read from {columns.show(named)} alone, and not from"
            columns.caution(None, f"{doubt} {columns.show(numbered)} (--label-column).")
        return named + _unnamed_label_columns(columns, named[-1])
    if (numbered and not named) or len(earlier) == 1:
        return numbered if numbered and not named else earlier
    cause = f"cannot tell which of {columns.show()} holds the labels."
    raise columns.fault(None, f"{cause} Name the label column (--label-column).")


def _text_columns(columns: Columns, free: list[int]) -> list[int]:
    """Return the columns with a text's name, or else the only one that could be a text."""
    keys = columns.keys
    others = [at for at in free if not is_id(keys[at]) and not is_unnamed(keys[at])]
    if named := [at for at in others if keys[at] in TEXT_NAMES]:
        return named
    prose = [at for at in free if mean_words(columns.sample(at)) >= 3]
    worded = [at for at in others if not holds_flags(columns.sample(at))]
    lone = [at for at in free if len(free) == 1 and keys[at] not in ("", "id", "uid")]
    texts = next((found for found in (others, prose, worded, lone) if len(found) == 1), [])
    if texts or (others and _are_alternative_keys(columns, others)):
        return texts or others
    cause = f"cannot tell which of {columns.show()} holds the text."
    raise columns.fault(None, f"{cause} Name the text column (--text-column).")


def _doubt_texts(columns: Columns, texts: list[int], labels: list[int], ids: list[int]) -> None:
    """Name a guessed text whose cells speak against it, and the columns of text left out."""
    samples = {at: columns.sample(at) for at in texts}
    coded = [at for at in texts if look_of(samples[at]) in CODED]
    is_named = all(columns.keys[at] in TEXT_NAMES for at in texts)
    if coded and not (is_named and coded == texts):
        doubt = f"{columns.show(coded)} is read as text, but holds {look_of(samples[coded[0]])}."
        columns.caution(None, f"{doubt} If that is wrong, name the text (--text-column).")
    elif not is_named and len(labels) == 1:
        signs = zip(*map(_text_signs, (samples[texts[0]], columns.sample(labels[0]))), strict=True)
        if all(ours < theirs for ours, theirs in signs):
            doubt = f"{columns.show(texts)} is read as the text, but looks more like the labels."
            columns.caution(None, f"{doubt} If that is wrong, {_NAME_BOTH}.")
    if left_out := unused_text(columns, texts + labels + ids):
        doubt = f"the text is read from {columns.show(texts)}, and {columns.show(left_out)} is"
        columns.caution(None, f"{doubt} left out. Name every column to use (--text-column).")


def guess_roles(
    columns: Columns, description: TableDescription, labelled: bool, like: Mapping[str, Any]
) -> None:
    """Settle the roles: as described, or else as in an earlier file, or else by a guess."""
    roles = "text_column", "label_column", "id_column"
    texts, labels, ids = (columns.find(getattr(description, role)) for role in roles)
    if both := [at for at in texts if at in labels]:
        raise columns.fault(None, f"{columns.show(both)} cannot be both the text and the labels.")
    header, is_guess = description.header is not False, not texts
    if not header and not (texts and (labels or not labelled)):
        found = guess_positions(columns, labelled, like)
        if found and set(texts) <= set(found.texts) and set(labels) <= set(found.labels):
            if not (found.is_firm or texts or labels):
                shown = f"{columns.show(found.texts)} and the labels {columns.show(found.labels)}"
                doubt = f"there is no header, and the text is taken to be column {shown}."
                columns.caution(0, f"{doubt} If that is wrong, {_NAME_BOTH}.")
            texts, labels, ids = found.texts, found.labels, ids or found.ids
        elif labelled and not texts and not labels:
            cells = preview_names(as_text(cells[0])[:60] for cells in columns.cells)
            cause = f"found no header, and cannot tell the text and the labels among {cells}."
            raise columns.fault(0, f"{cause} Add a header, or {_NAME_BOTH}.")
    earlier = {role: _remembered(columns, like, role, header) for role in roles[not is_guess :]}
    if remembered := [at for at in earlier.get("text_column", ()) if at not in labels]:
        texts, is_guess = remembered, False
    if not labels and (like.get("label_column_named") or not labelled):
        labels = earlier["label_column"]
    if not labels and (labelled or description.label_column is None):
        free = columns.others(texts + ids)
        labels = _label_columns(columns, free, labelled, earlier["label_column"])
    texts = texts or _text_columns(columns, columns.others(labels + ids))
    ids = ids or earlier["id_column"]
    ids = ids or [at for at in columns.others(texts + labels) if is_id(columns.keys[at])]
    if is_guess and description.format not in ("lines", "fasttext", "folder"):
        _doubt_texts(columns, texts, labels, ids)
    description.text_column = columns.refer(texts)
    description.label_column = columns.refer(labels) or False
    description.settle(id_column=next(iter(columns.refer(ids)), False))
