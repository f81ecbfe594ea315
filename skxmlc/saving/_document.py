"""Write a model as a JSON document and a list of arrays, and read it back.

None, booleans, numbers, strings and lists are themselves. Anything else is an object with one
key, which says what it is. Arrays and instances are numbered in the order in which they end, and
one that occurs again is written as {"same": number}.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array
from skxmlc._core.sparse import check_intact
from skxmlc.saving._classes import find_class, path_of, rebuild, state_of

_PLAIN = {type(None), bool, int, float, str}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_SPARSE = {
    kind.__name__: kind for kind in (sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix)
}
_NUMBER_TYPES = {kind.__name__: kind for kind in (bool, int, float)}
_STORED_KINDS = "biufcSUMm"  # Of the dtypes that .npy holds without a pickle.


class Encoder:
    """Call `encode` once; `arrays` then lists what the document refers to."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # The value is kept so that its id stays.
        self._unfinished: set[int] = set()

    def encode(self, value: Any, where: str) -> Any:
        """`where` is the way to the value from the model, for an error message."""
        if type(value) in _PLAIN:
            return value
        if id(value) in self._numbers:
            return {"same": self._numbers[id(value)][0]}
        if id(value) in self._unfinished:
            raise ValueError(f"Cannot save {where}: it contains itself.")
        self._unfinished.add(id(value))
        encoded = self._describe(value, where)
        self._unfinished.remove(id(value))
        if isinstance(encoded, dict) and encoded.keys() & {"array", "objects", "instance"}:
            self._numbers[id(value)] = len(self._numbers), value
        return encoded

    def _describe(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind is list:
            return self._items(value, where)
        if kind in _COLLECTIONS.values():
            items = value if kind is tuple else sorted(value, key=repr)
            return {kind.__name__: self._items(list(items), where)}
        if kind is dict:
            keys = list(value)
            return {"dict": [self._items(keys, where), self._items([*value.values()], where, keys)]}
        if kind in (np.ndarray, np.memmap) and value.dtype.kind == "O":
            return {"objects": [value.shape, self._items(value.ravel().tolist(), where)]}
        if kind in (np.ndarray, np.memmap) and value.dtype.kind in _STORED_KINDS:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, np.generic) and value.dtype.kind in _STORED_KINDS:
            return {"scalar": self.encode(np.array(value), where)}
        if kind in _SPARSE.values():
            arrays = self._items([value.data, value.indices, value.indptr], where)
            return {"sparse": [kind.__name__, [int(size) for size in value.shape], *arrays]}
        if path := path_of(kind):
            state = state_of(value)
            values = [self.encode(item, f"{where}.{name}") for name, item in state.items()]
            return {"instance": [path, list(state), values]}
        return self._describe_setting(value, where)

    def _items(self, items: list[Any], where: str, keys: list[Any] | None = None) -> Any:
        kinds = set(map(type, items))
        if kinds <= _PLAIN:
            return items
        if len(kinds) == 1 and isinstance(items[0], np.number | np.str_):  # A vectoriser's columns.
            return {"scalars": self.encode(np.array(items), where)}
        places = range(len(items)) if keys is None else keys
        return [
            self.encode(item, f"{where}[{at!r}]") for at, item in zip(places, items, strict=True)
        ]

    def _describe_setting(self, value: Any, where: str) -> Any:
        """Describe the rarer values that parameters have."""
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if type(value) is range:
            return {"range": [value.start, value.stop, value.step]}
        if type(value) is np.random.RandomState:
            state = value.get_state(legacy=False)
            if state["bit_generator"] == "MT19937":
                return {"random_state": self.encode(state, where)}
        if isinstance(value, np.dtype) and value.kind in _STORED_KINDS:
            return {"dtype": value.str}
        if isinstance(value, type):
            if issubclass(value, np.number | np.bool_):
                return {"numpy_type": np.dtype(value).str}
            if value in _NUMBER_TYPES.values():
                return {"number_type": value.__name__}
            if path := path_of(value):
                return {"class": path}
        named = value if hasattr(value, "__qualname__") else type(value)
        raise TypeError(
            f"Cannot save {where}, which is {getattr(named, '__module__', None) or 'the function'}"
            f".{named.__qualname__}. A model file holds data, skxmlc's own classes and a few of "
            "scikit-learn's, but no other code. Replace that part, or use joblib.dump."
        )


def decode(document: bytes, read_array: Callable[[int], Array]) -> Any:
    """Rebuild what `Encoder` described. The parser calls back for inner values first."""
    numbered: list[Any] = []

    def number(value: Any) -> Any:
        numbered.append(value)
        return value

    readers: dict[str, Callable[[Any], Any]] = {
        **_COLLECTIONS,
        "same": numbered.__getitem__,
        "array": lambda position: number(read_array(position)),
        "objects": lambda parts: number(np.fromiter(parts[1], object).reshape(parts[0])),
        "instance": lambda parts: number(rebuild(_class(parts[0]), _dict(parts[1:]))),
        "dict": _dict,
        "scalar": lambda array: array[()],
        "scalars": lambda array: list(np.asarray(array)),
        "sparse": lambda parts: _sparse(*parts),
        "bytes": bytes.fromhex,
        "range": lambda parts: range(*parts),
        "random_state": _random_state,
        "dtype": np.dtype,
        "numpy_type": lambda name: np.dtype(name).type,
        "number_type": _NUMBER_TYPES.__getitem__,
        "class": _class,
    }

    def read(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        return readers[tag](content)

    return json.loads(document, object_hook=read)


def _dict(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(*parts, strict=True))


def _class(path: str) -> type:
    cls = find_class(path)
    if cls is None:
        raise ValueError(f"It names {path}, which is not a class that this skxmlc loads.")
    return cls


def _sparse(kind: str, shape: list[int], data: Array, indices: Array, indptr: Array) -> Any:
    matrix = _SPARSE[kind](tuple(shape), dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr  # SciPy might copy them.
    check_intact(matrix, "A part of the model")
    return matrix


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    if not 0 <= state["state"]["pos"] <= len(state["state"]["key"]) == 624:  # NumPy trusts these.
        raise ValueError("The state of its random number generator is not valid.")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator
