"""Decide which columns hold the text, the labels and the ids."""

from collections.abc import Iterable
from typing import NamedTuple

from skxmlc.datasets._columns import ABSENT, Columns, is_empty, is_unnamed, tidy
from skxmlc.datasets._looks import (
    all_match,
    flag_columns,
    holds_ids,
    is_prose,
    mean_length,
    n_words,
)
from skxmlc.datasets._options import (
    LABEL_NAMES,
    TEXT_NAMES,
    Options,
    as_columns,
    is_id,
    is_numbered_label,
)
from skxmlc.labels import preview_names

_URIS = r"(\s*<[^<>\s]+>)+\s*"
_MACHINE_LABELS = rf"{_URIS}|[\d, ]+"
# Beside more columns of 0 and 1 than this, a column called "label" is just one of many labels.
_MOST_OTHER_FLAGS = 3


class Roles(NamedTuple):
    texts: list[int]
    labels: list[int]
    id: int | None


def _find(columns: Columns, wanted: str | int) -> int | None:
    """An integer counts from 0. Digits that are no column's name count from 1, as flags do."""
    if isinstance(wanted, str):
        if wanted in columns.names:
            return columns.names.index(wanted)
        if tidy(wanted) in columns.keys:
            return columns.keys.index(tidy(wanted))
        if not wanted.isdecimal() or not int(wanted):
            return None
        wanted = int(wanted) - 1
    return wanted % len(columns.keys) if -len(columns.keys) <= wanted < len(columns.keys) else None


def _others(columns: Columns, taken: list[int]) -> list[int]:
    return sorted(set(range(len(columns.keys))) - set(taken))


def _given(columns: Columns, options: Options, role: str) -> list[int]:
    wanted = getattr(options, role)
    found = [_find(columns, one) for one in wanted]
    if missing := [one for one, at in zip(wanted, found, strict=True) if at is None]:
        raise columns.fault(
            None,
            f"there is no column {preview_names(missing)} among {preview_names(columns.names)}.",
        )
    return list(dict.fromkeys(at for at in found if at is not None))


def _remembered(columns: Columns, options: Options, role: str) -> list[int]:
    """Return the columns that had this role in the earlier file, if this one has them all."""
    like = options.like
    keys = [tidy(name) for name in as_columns(like.get(role), role)]
    same_kind = like.get("header") == columns.has_header
    if not same_kind or (not columns.has_header and like.get("n_columns") != len(columns.keys)):
        return []
    if set(keys) <= set(columns.keys):
        return [columns.keys.index(key) for key in keys]
    if role == "text_column" and set(keys) & set(columns.keys):
        missing = preview_names(key for key in keys if key not in columns.keys)
        columns.caution(None, f"it lacks {missing}, which training's text had (--text-column).")
        return [columns.keys.index(key) for key in keys if key in columns.keys]
    return []


def guess_positions(columns: Columns, options: Options) -> Roles | None:
    """Recognise the tables without a header that Annif, LibMultiLabel and PECOS use."""
    if texts := _remembered(columns, options, "text_column"):
        return Roles(texts, _remembered(columns, options, "label_column"), None)
    width = max([2, *(at + 1 for at in range(len(columns.keys)) if columns.sample(at))])
    if width > len(columns.keys):
        return None
    if width > 2 and all_match(columns, 1, _URIS) and not holds_ids(columns, 0):
        return Roles([0], [1], None)  # Annif ignores any further columns.
    has_id = width == 3 and holds_ids(columns, 0)
    if width != 2 + has_id:
        return None
    pair, id_column = [width - 2, width - 1], 0 if has_id else None
    coded = [at for at in pair if all_match(columns, at, _MACHINE_LABELS)]
    if coded == [1] and not options.labelled and not has_id and not all_match(columns, 1, _URIS):
        return None  # A number at the end of a line may be part of its text.
    if len(coded) == 1:
        labels = coded[0]
    elif has_id:
        labels = min(pair, key=lambda at: mean_length(columns, at))
    elif options.labelled:
        labels = min(pair, key=lambda at: (n_words(columns, at), mean_length(columns, at)))
    else:
        return None
    if options.labelled and len(columns.sample(labels)) > 5 and holds_ids(columns, labels):
        return None
    return Roles([at for at in pair if at != labels], [labels], id_column)


def _are_alternative_keys(columns: Columns, several: list[int]) -> bool:
    """JSON objects may call the same thing by different keys."""
    rows = zip(*(columns.cells[at] for at in several), strict=True)
    return columns.format == "jsonl" and all(sum(c is not ABSENT for c in row) < 2 for row in rows)


def _unnamed_label_columns(columns: Columns, last: int) -> list[int]:
    """Return the filled columns without a name that follow the labels at the table's end."""
    after = range(last + 1, len(columns.keys))
    if not all(is_unnamed(columns.keys[at]) and "index" not in columns.keys[at] for at in after):
        return []
    filled = [at for at in after if not all(map(is_empty, columns.cells[at]))]
    if filled:
        columns.caution(
            None,
            f"the unnamed columns after {columns.names[last]!r} are read as more labels. If they "
            "are not, name the label column (--label-column).",
        )
    return filled


def _is_column_per_label(
    columns: Columns, flags: list[int], named: list[int], free: list[int]
) -> bool:
    """Decide whether columns of 0 and 1 are labels, although one may have a label column's name."""

    def caution(several: Iterable[int], doubt: str) -> None:
        names = preview_names(columns.names[at] for at in several)
        columns.caution(None, f"{names} {doubt}. If that is wrong, name them (--label-column).")

    if len(named) == 1 and len(flags) <= _MOST_OTHER_FLAGS + 1:
        caution(named, "is the only label column, although others hold 0 and 1 too")
        return False
    if named:
        caution(named, f"is read as one of {len(flags)} labels that have a column each")
    if between := set(range(flags[0], flags[-1])) & set(free) - set(flags):
        caution(sorted(between), "stands among the label columns, but does not hold 0 and 1")
    return True


def _label_columns(columns: Columns, options: Options, taken: list[int]) -> list[int]:
    free = _others(columns, taken)
    earlier = _remembered(columns, options, "label_column")
    if earlier and (options.like.get("label_column_named") or not options.labelled):
        return earlier
    named = [at for at in free if columns.keys[at] in LABEL_NAMES]
    numbered = [at for at in free if is_numbered_label(columns.keys[at])]
    keys = columns.keys
    flags = flag_columns(columns, [at for at in free if not is_id(keys[at]) and keys[at]])
    flags = [at for at in flags if not is_unnamed(keys[at]) and keys[at] not in TEXT_NAMES]
    if not options.labelled:
        return named + numbered + (flags if 1 < len(flags) < len(free) else [])
    are_all_flags = len(flags) > 1 and set(named + numbered) <= set(flags)
    if are_all_flags and _is_column_per_label(columns, flags, named, free):
        return flags
    if len(named) == 1 or (named and _are_alternative_keys(columns, named)):
        if numbered:
            columns.caution(
                None,
                f"the labels are read from {columns.names[named[0]]!r} alone, and not from "
                f"{preview_names(columns.names[at] for at in numbered)} (--label-column).",
            )
        return named + _unnamed_label_columns(columns, named[-1])
    if numbered and not named:
        return numbered
    if len(earlier) == 1:
        return earlier
    raise columns.fault(
        None,
        f"cannot tell which of {preview_names(columns.names)} holds the labels. Name the label "
        "column (--label-column).",
    )


def _text_columns(columns: Columns, taken: list[int]) -> list[int]:
    keys = columns.keys
    free = _others(columns, taken)
    others = [at for at in free if not is_id(keys[at]) and not is_unnamed(keys[at])]
    prose = [at for at in free if keys[at] not in TEXT_NAMES and is_prose(columns, at)]
    texts = [at for at in others if keys[at] in TEXT_NAMES] or (others if len(others) == 1 else [])
    worded = sorted(set(others) - set(flag_columns(columns, others)))
    texts = texts or next((found for found in (prose, worded) if len(found) == 1), [])
    if not texts and others and _are_alternative_keys(columns, others):
        texts = others
    if not texts and len(free) == 1 and keys[free[0]] not in ("", "id", "uid"):
        texts = free
    if not texts:
        raise columns.fault(
            None,
            f"cannot tell which of {preview_names(columns.names)} holds the text. Name the text "
            "column (--text-column).",
        )
    if left_out := [columns.names[at] or str(at + 1) for at in prose if at not in texts]:
        columns.caution(
            None,
            f"the text is read from {preview_names(columns.names[at] for at in texts)}, and "
            f"{preview_names(left_out)} is left out. Name every column to use (--text-column).",
        )
    return texts


def find_roles(columns: Columns, options: Options) -> Roles:
    """What the caller names comes first, then what fits of an earlier file, and then a guess."""
    texts, labels, ids = (
        _given(columns, options, role) for role in ("text_column", "label_column", "id_column")
    )
    if both := [columns.names[at] for at in texts if at in labels]:
        raise columns.fault(None, f"{preview_names(both)} cannot be both the text and the labels.")
    guess = None if columns.has_header else guess_positions(columns, options)
    if guess and set(texts) <= set(guess.texts) and set(labels) <= set(guess.labels):
        texts, labels = guess.texts, guess.labels
        ids = ids or ([] if guess.id is None else [guess.id])
    texts = texts or [at for at in _remembered(columns, options, "text_column") if at not in labels]
    labels = labels or _label_columns(columns, options, texts + ids)
    texts = texts or _text_columns(columns, labels + ids)
    ids = ids or _remembered(columns, options, "id_column")
    ids = ids or [at for at in _others(columns, texts + labels) if is_id(columns.keys[at])]
    return Roles(texts, labels, ids[0] if ids else None)
