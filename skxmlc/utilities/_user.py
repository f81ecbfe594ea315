"""Run a user's function of the counts on arrays, and from compiled code."""

import ctypes
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np

from skxmlc._core.dtypes import Array

_C_FUNCTION = ctypes.CFUNCTYPE(*[ctypes.c_double] * 5)


class UserFunction:
    """Wraps `f(tp, pp, cp, n)`. A result that is not finite, such as 0 / 0, counts as 0."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = getattr(function, "py_func", function)
        self._error: BaseException | None = None

    def __call__(self, tp: Array, pp: Array, cp: Array, n: float) -> Array:
        with np.errstate(all="ignore"):
            try:
                values = np.asarray(self.function(tp, pp, cp, n), dtype=np.float64)
            except Exception:  # Written for scalars. A real fault shows again below.
                values = None
            if values is None or values.shape != tp.shape:
                values = np.array([self._scalar(*one, n) for one in zip(tp, pp, cp, strict=True)])
        return np.where(np.isfinite(values), values, 0.0)

    def _scalar(self, *counts: float) -> float:
        try:
            value = self.function(*map(np.float64, counts))
        except ZeroDivisionError:
            return 0.0
        if np.ndim(value) or value is None:
            raise ValueError(
                f"A utility must return one number for one label's counts, not {value!r:.40}. To "
                "weigh labels, use Utility(function, label_weights=...)."
            )
        return float(value)

    def _guarded(self, *counts: float) -> float:
        """An exception cannot cross compiled code, so it waits for `raise_pending`."""
        try:
            with np.errstate(all="ignore"):
                return self._scalar(*counts) if self._error is None else 0.0
        except BaseException as error:
            self._error = error
            return 0.0

    @cached_property
    def _callback(self) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return numba.cfunc("f8(f8, f8, f8, f8)", error_model="numpy")(self.function)
        except Exception:  # numba has no one exception for code that it cannot take.
            return _C_FUNCTION(self._guarded)

    @property
    def is_compiled(self) -> bool:
        return hasattr(self._callback, "address")

    @property
    def address(self) -> int:
        """Of a C function that lives as long as this object."""
        if self.is_compiled:
            return self._callback.address
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def raise_pending(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error
