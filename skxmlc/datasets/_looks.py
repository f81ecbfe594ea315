"""What the cells of a column look like, for tables whose names do not say enough."""

import re

from skxmlc.datasets._cells import as_flag
from skxmlc.datasets._columns import Columns, is_empty

_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")


def mean_length(columns: Columns, at: int) -> float:
    cells = columns.sample(at)
    return sum(len(str(cell)) for cell in cells) / max(len(cells), 1)


def is_prose(columns: Columns, at: int) -> bool:
    """Tell whether a column's cells have several words each."""
    cells = [cell for cell in columns.sample(at) if isinstance(cell, str)]
    n_words = sum(
        len(re.findall(r"[^\W\d]\S*", cell[:500])) + len(_UNSPACED_SCRIPT.findall(cell[:500])) / 2
        for cell in cells
    )
    return bool(cells) and n_words >= 3 * len(cells)


def all_match(columns: Columns, at: int, pattern: str) -> bool:
    return all(re.fullmatch(pattern, str(cell)) for cell in columns.sample(at))


def holds_ids(columns: Columns, at: int) -> bool:
    """Tell whether each row has one word of its own here."""
    cells = [str(cell).strip() for cell in columns.cells[at] if not is_empty(cell)]
    return len(set(cells)) == len(cells) and not any(re.search(r"[\s,;|]", c) for c in cells)


def n_words(columns: Columns, at: int) -> int:
    return len({word for cell in columns.sample(at) for word in re.split(r"[\s,;|]+", str(cell))})


def flag_columns(columns: Columns, free: list[int]) -> list[int]:
    """Return the columns that are mostly 0 and 1. A stray value in one is refused later."""
    found = []
    for at in free:
        flags = [as_flag(cell) is not None for cell in columns.sample(at)]
        if flags and (all(flags) or (len(flags) > 5 and sum(flags) >= 0.8 * len(flags))):
            found.append(at)
    return found
