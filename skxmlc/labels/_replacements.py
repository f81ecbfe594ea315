"""Check which labels an edition has retired, and follow their replacements."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skxmlc._core.messages import count_of, warn
from skxmlc.labels._ids import is_collection, preview_names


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
