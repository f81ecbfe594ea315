"""What every saved object carries: the format version, and a checksum of its state."""

import json
import sys
import weakref
import zlib
from abc import ABC
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter, is_
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

import skxmlc

FORMAT_VERSION = 4
Result = TypeVar("Result")
_KEY = "_skxmlc_format"
_CHECKSUM_KEY = "_skxmlc_checksum"
# What a checksum covers of a scikit-learn object inside ours. Any version restores these as is.
_SKLEARN_STATE = (
    "steps", "transformer_list", "estimator", "vocabulary_", "_tfidf", "idf_", "coef_",
    "intercept_",
)  # fmt: skip
# Importing these defines every class that can be saved. The last one needs an extra.
_PACKAGES = (
    "_core.records", "labels", "metrics", "inference", "model_selection", "tree", "stacking",
    "text", "meta", "recommending", "explanations", "plotting", "saving.migrations", "neural",
)  # fmt: skip


@cache
def find_by_name(name: str) -> Any:
    """Return the class or function that has this name, in whichever module it is today."""
    for package in _PACKAGES:
        if package == "neural" and not find_spec("torch"):
            break
        import_module(prefix := f"skxmlc.{package}")
        for module in [
            module for path, module in [*sys.modules.items()] if path.startswith(prefix)
        ]:
            if getattr(found := vars(module).get(name), "__module__", None) == module.__name__:
                return found
    return None


def class_named(name: str) -> type:
    if not isinstance(cls := find_by_name(name), type):
        raise ValueError(
            f"This skxmlc has no class {name}. It may need a newer release, or the extra torch."
        )
    return cls


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("skxmlc.")


def by_name(reduced: Any) -> tuple:
    """Make a pickle name one of our classes without its module, so that the class may move."""
    make, arguments, *rest = reduced
    if is_ours(cls := arguments[0]) and find_by_name(cls.__name__) is cls:
        make, arguments = skxmlc._blank, (cls.__name__,)
    return make, arguments, *rest


class Versioned(ABC):  # noqa: B024
    """Stamps saved state with the format version, and refuses state that is newer or damaged.

    State of an older format first goes through `skxmlc.saving.migrations`, so a class knows only
    today's state.
    """

    def __getstate__(self) -> dict[str, Any]:
        return stamped(super().__getstate__())

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return with_checksum(super().__reduce_ex__(protocol))

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state, getattr(super(), "__setstate__", self.__dict__.update))

    def _check_loaded(self) -> None:  # noqa: B027
        """Raise ValueError if restored state has arrays that a kernel could not trust.

        The object may be unfitted, and its arrays may be read-only. The objects inside it have
        been checked already. The message is put into a sentence that names the class.
        """


def derived(*names: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Keep what a function makes of an object, until one of the named attributes is replaced.

    The result is kept outside the object, so it is never saved, and predicting changes nothing. It
    must not refer to the object, which would then never be freed, nor depend on further arguments.
    """

    def decorate(make: Callable[..., Result]) -> Callable[..., Result]:
        made: dict[int, tuple[tuple, Result]] = {}
        parts_of = attrgetter("__class__", *names)

        @wraps(make)
        def get(instance: Any, *how: Any) -> Result:
            key, parts = id(instance), parts_of(instance)
            if key not in made:
                weakref.finalize(instance, made.pop, key, None)
            elif False not in map(is_, parts, (known := made[key])[0]):
                return known[1]
            made[key] = parts, (result := make(instance, *how))
            return result

        return get

    return decorate


def shallow_copy(model: Any) -> Any:
    """Copy an object but not its attributes, without the checks that `copy.copy` would run."""
    copy = object.__new__(type(model))
    copy.__dict__.update(vars(model))
    return copy


def stamped(state: Any) -> dict[str, Any]:
    return {**state, _KEY: FORMAT_VERSION}


def with_checksum(reduced: Any) -> tuple:
    """Add the checksum to a pickle. Zip files, such as skops's and ours, have their own."""
    make, arguments, state, *rest = by_name(reduced)
    return make, arguments, {**state, _CHECKSUM_KEY: _checksum(state)}, *rest


def restore(instance: Any, state: dict[str, Any], keep: Callable[[dict[str, Any]], Any]) -> None:
    """Check saved state, bring it to the present format, and hand it to `keep`."""
    state, what = dict(state), f"This {type(instance).__name__}"
    checksum, version = state.pop(_CHECKSUM_KEY, None), state.get(_KEY)
    if not isinstance(version, int) or version < 1:
        raise damaged(what, "it has no format version")
    check_format(version, what)
    if checksum is not None and checksum != _checksum(state):
        raise damaged(what, "its checksum does not match its content")
    del state[_KEY]
    try:
        if version < FORMAT_VERSION:  # The migrations import every package, so they come late.
            import_module("skxmlc.saving.migrations").migrate(instance, state, version)
        keep(state)
        instance._check_loaded()
    except ValueError as error:
        raise damaged(what, str(error)) from None
    except (AttributeError, LookupError, TypeError) as error:
        raise damaged(what, f"a part is missing or of the wrong kind ({error!r})") from error


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{what} was saved in format {version} by a newer skxmlc; this one reads formats up "
            f"to {FORMAT_VERSION}. Upgrade skxmlc to load it."
        )


def damaged(what: str, reason: str) -> ValueError:
    return ValueError(
        f"{what} is damaged: {reason.rstrip('.')}. Copy the file again, or use a backup."
    )


def check_saved_array(array: Any, name: str, dtype: Any, shape: tuple[int | None, ...]) -> None:
    """Refuse anything but an array of this dtype and shape, in which None is any length."""
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        raise ValueError(f"{name} is not an array of {np.dtype(dtype).name}")
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {array.shape}, which does not fit the other arrays")


def _checksum(state: Any) -> int:
    """Return a checksum that is the same in any process, and under any dependencies."""
    return zlib.crc32(json.dumps(state, skipkeys=True, default=_summarise).encode())


def _summarise(value: Any) -> Any:
    """Stand in for what JSON cannot write. Our own objects have a checksum each."""
    if isinstance(value, np.integer | np.floating | np.bool_):
        return float(value) if isinstance(value, np.floating) else int(value)
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
        if array.dtype.hasobject or array.dtype.names:
            return array.tolist()
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        return array.dtype.str, array.shape, zlib.crc32(array.reshape(-1).view(np.uint8).data)
    if sp.issparse(value) and value.format in ("csr", "csc"):
        return value.format, value.shape, value.indptr, value.indices, value.data
    if type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__"):
        return [vars(value).get(name) for name in _SKLEARN_STATE]
    return None
