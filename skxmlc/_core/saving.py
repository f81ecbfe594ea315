"""The format version that every saved object carries."""

from typing import Any

FORMAT_VERSION = 1
_KEY = "_skxmlc_format"


class Versioned:
    """Stamps pickled state with the format version, and refuses state from a newer one.

    A change to any saved attribute raises `FORMAT_VERSION` and migrates older state here.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _KEY: FORMAT_VERSION}  # type: ignore[dict-item]

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_format(state.pop(_KEY), f"This {type(self).__name__}")
        restore = getattr(super(), "__setstate__", self.__dict__.update)
        restore(state)


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{what} was saved in format {version} by a newer skxmlc; this one reads formats up "
            f"to {FORMAT_VERSION}. Upgrade skxmlc to load it."
        )
