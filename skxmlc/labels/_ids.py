"""Label ids: arrays of them, finding them as numbers or as text, and chains of replaced ones."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import count, repeat
from typing import Any

import numpy as np

from skxmlc._core.checks import normal_form
from skxmlc._core.dtypes import INDEX, Array
from skxmlc._core.messages import count_of, warn

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def is_collection(row: Any) -> bool:
    return isinstance(row, Iterable) and not isinstance(row, str | bytes | Mapping)


def _plain(ids: Iterable[Any]) -> list[Any]:
    return [label.item() if isinstance(label, np.generic) else label for label in ids]


def preview_names(names: Iterable[Any]) -> str:
    """Show the first few names, for a message."""
    names = _plain(names)
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def id_array(ids: Iterable[Any]) -> Array:
    """Hold ids in an array without changing them: int64 for numbers, else objects."""
    ids = ids if isinstance(ids, list) and set(map(type, ids)) <= {int, str} else _plain(ids)
    if set(map(type, ids)) <= {int} and max(map(abs, ids), default=0) < 2**63:
        return np.array(ids, dtype=np.int64)
    return np.fromiter(ids, dtype=object, count=len(ids))


def check_ids(ids: Any, name: str = "classes") -> Array:
    """Return distinct ids, in their given order."""
    if len(getattr(ids, "shape", ())) > 1:
        ids = _headings_as_ids(ids, name)
    if not is_collection(ids) or isinstance(ids, set | frozenset):
        raise ValueError(f"{name} must be a sequence of label names in order, not {ids!r:.60}.")
    ids = id_array(ids.to_pylist() if hasattr(ids, "to_pylist") else ids)
    if len(set(ids.tolist())) < len(ids):
        repeated = [label for label, n_times in Counter(ids.tolist()).items() if n_times > 1]
        raise ValueError(f"{name} lists these labels more than once: {preview_names(repeated)}.")
    return ids


def _headings_as_ids(table: Any, name: str) -> Any:
    """Return the headings of an indicator or of probabilities, and refuse any other table."""
    values = np.asarray(table) if hasattr(table, "iloc") and table.shape[1] > 1 else np.array("")
    if values.dtype.kind not in "biuf" or ((values < 0) | (values > 1)).any():
        raise ValueError(
            f"{name} must be a sequence of labels, but is a table of shape {table.shape}. Pass its "
            "column of ids, or read it with skxmlc.datasets.load_vocabulary."
        )
    warn(f"{name} is a table, so its headings are taken as the labels. Pass its columns instead.")
    return table.columns


def are_numbers(ids: Array) -> bool:
    return ids.dtype.kind in "iu" or all(type(as_number(label)) is int for label in ids.tolist())


def find_twins(labels: Iterable[Any]) -> list[list[str]]:
    """Return the groups of labels that differ only in case, spaces, Unicode form or a last dot."""
    words = [label for label in labels if isinstance(label, str) and "\0" not in label]
    # One long text is normalised ten times as fast as its parts.
    text = " ".join(normal_form("NFKC", "\0".join(words)).casefold().split())
    plain = [word.strip().rstrip(".") for word in text.split("\0")]
    spellings: dict[str, list[str]] = {}
    if len(set(plain)) < len(words):
        for key, word in zip(plain, words, strict=True):
            spellings.setdefault(key, []).append(word)
    return [several for several in spellings.values() if len(several) > 1]


def show_twins(first: str, second: str) -> str:
    """Show two spellings, with escapes if they would look the same."""
    same_look = normal_form("NFC", first) == normal_form("NFC", second)
    return " and ".join(map(ascii if same_look else repr, (first, second)))


def warn_of_twins(known: Array, new: Array) -> None:
    """Warn of new labels that only respell another. Labels are never merged."""
    words = {label for label in new.tolist() if isinstance(label, str)}
    groups = find_twins([*known.tolist(), *new.tolist()]) if words else []
    if twins := [several for several in groups if several[-1] in words]:
        warn(
            f"{len(twins)} of the new labels only respell another, such as "
            f"{show_twins(twins[0][0], twins[0][-1])}. Each spelling is a label of its own."
        )


def as_number(label: Any) -> Any:
    """Return 7 for "7", which is the same label read from another file. "007" stays text."""
    return int(label) if isinstance(label, str) and _INTEGER.fullmatch(label) else label


def sorted_ids(ids: Iterable[Any]) -> Array:
    """Return the distinct ids in order, numbers first. Of 7 and "7", only the number is kept."""
    distinct = set(ids)
    distinct -= {str(label) for label in distinct if not isinstance(label, str)}
    return id_array(sorted(distinct, key=lambda label: (isinstance(label, str), label)))


def _is_whole(label: Any) -> bool:
    """Tell a whole number, also as a float: pandas makes those of ids beside a missing value."""
    return type(label) is int or (type(label) is float and label.is_integer())


def index_ids(ids: Array, first_column: int = 0) -> dict[Any, int]:
    """Map each id to its column, under both spellings if it is a number."""
    exact = dict(zip(ids.tolist(), count(first_column)))
    if set(map(type, exact)) == {str} and not any(map(_INTEGER.fullmatch, exact)):
        return exact
    respelt = {
        str(int(label)) if _is_whole(label) else as_number(label): column
        for label, column in exact.items()
    }
    return respelt | exact


def find_ids(ids: Any, index: dict[Any, int]) -> Array:
    """Return each id's column in an index, or -1."""
    ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
    return np.fromiter(map(index.get, ids, repeat(-1)), INDEX, len(ids))


def is_numbering(ids: Array) -> bool:
    """Tell whether the ids are just 0, 1, 2, ..., as the columns of an indicator are."""
    return ids.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids)))


def last_successors(replaced_by: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the end of each chain of replacements, and refuse a chain that has none."""
    last: dict[Any, Any] = {}
    for label in replaced_by:
        chain: dict[Any, None] = {}
        while label in replaced_by and label not in last:
            if label in chain:
                circle = list(chain)[list(chain).index(label) :]
                raise ValueError(
                    f"replaced_by goes in a circle through {preview_names(circle)}. One of these "
                    "labels must stay in use."
                )
            chain[label], label = None, replaced_by[label]
        last |= dict.fromkeys(chain, last.get(label, label))
    return last


def single_successors(cells: dict[Any, list[Any]]) -> dict[Any, Any]:
    """Return the successor of each label that has exactly one.

    Nothing says to which part of a split label its rows belong, so it gets no successor.
    """
    if split := [label for label, successors in cells.items() if len(successors) > 1]:
        warn(
            f"{count_of(len(split), 'label')} with several successors will be retired without "
            f"one: {preview_names(split)}."
        )
    return {label: successors[0] for label, successors in cells.items() if len(successors) == 1}


def listed_ids(retired: Any, ids: list[Any]) -> list[Any]:
    """Return the ids that `retired` means, be it one id, several, or a flag for each label."""
    if isinstance(retired, Mapping):
        raise ValueError("retired must list ids. Pass their successors as replaced_by.")
    listed = list(retired) if is_collection(retired) else [retired]
    if not listed or not all(isinstance(entry, bool | np.bool_) for entry in listed):
        return listed
    if len(listed) != len(ids):
        raise ValueError(f"retired has {len(listed)} flags, but there are {len(ids)} ids.")
    return [label for label, flag in zip(ids, listed, strict=True) if flag]
