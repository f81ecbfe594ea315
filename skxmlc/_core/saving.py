"""The format version that every saved object carries."""

from typing import Any

FORMAT_VERSION = 2
_KEY = "_skxmlc_format"


class Versioned:
    """Stamps pickled state with the format version, and refuses state from a newer one.

    A release that changes any saved attribute raises `FORMAT_VERSION`, and the class whose state
    changed brings older state up to date in `_migrate`.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _KEY: FORMAT_VERSION}  # type: ignore[dict-item]

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_KEY)
        check_format(version, f"This {type(self).__name__}")
        if version < FORMAT_VERSION:
            self._migrate(state, version)
        restore = getattr(super(), "__setstate__", self.__dict__.update)
        restore(state)

    def _migrate(self, state: dict[str, Any], version: int) -> None:
        """Change `state`, which was saved in an older format, into the present one."""


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{what} was saved in format {version} by a newer skxmlc; this one reads formats up "
            f"to {FORMAT_VERSION}. Upgrade skxmlc to load it."
        )
