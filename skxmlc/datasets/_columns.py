"""What every reader yields: named columns of cells, with no meaning given to them yet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from skxmlc.datasets._streams import caution, fault

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()  # A key that an object lacks.
_SAMPLE_SIZE = 500


def tidy(name: Any) -> str:
    return str(name).strip().strip('"').strip().lower()


def is_unnamed(name: str) -> bool:
    """pandas makes up a name for a column that has none."""
    return re.fullmatch(r"|unnamed: \d+|__index_level_\d+__", tidy(name)) is not None


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is ABSENT or (isinstance(cell, float) and cell != cell)


def as_text(cell: Any) -> str:
    if isinstance(cell, list):
        return " ".join(map(as_text, cell))
    if isinstance(cell, bytes):
        return cell.decode()
    return cell if isinstance(cell, str) else "" if is_empty(cell) else str(cell)


@dataclass
class Columns:
    """A table. Without a header, its columns are called "1", "2" and so on."""

    source: Any
    format: str
    names: list[str]
    cells: list[Sequence[Any]]  # One sequence for each column.
    lines: Sequence[int]  # Where each row stands in the file.
    header_line: int | None = None
    delimiter: str | None = None
    has_header: bool = True
    padded: bool = True  # Spaces round a text are layout, and not content.
    keys: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.keys = [tidy(name) for name in self.names]

    def __len__(self) -> int:
        return len(self.lines)

    def sample(self, column: int) -> list[Any]:
        """Return filled cells from all over a column."""
        cells = self.cells[column][:: 1 + len(self) // _SAMPLE_SIZE]
        return [cell for cell in cells if not is_empty(cell)]

    def fault(self, row: int | None, cause: str) -> ValueError:
        """Return an error about a row, or about the header."""
        return fault(self.source, self.header_line if row is None else self.lines[row], cause)

    def caution(self, row: int | None, doubt: str) -> None:
        caution(self.source, None if row is None else self.lines[row], doubt)


def numbered_names(n_columns: int) -> list[str]:
    return [str(number + 1) for number in range(n_columns)]
