"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.split('.')[0]}, from skxmlc's {extra!r} extra. In skxmlc's "
            f"folder, run: pip install '.[{extra}]'"
        ) from error
