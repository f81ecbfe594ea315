"""Probabilities that remember which labels each row must never be given.

An absent entry only says that a label is unlikely, so a stream or a rule that is fed a plain matrix
might fill a short row with it. These matrices keep the exclusions, also when rows are taken.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Csr
from skxmlc.labels._carriers import takes_whole_rows


class _Excluding:
    excluded: Csr | None = None

    def __getitem__(self, key: Any) -> Any:
        part: Any = super().__getitem__(key)  # type: ignore[misc]
        if self.excluded is None or not takes_whole_rows(key) or np.ndim(part) != 2:
            return part
        rows = np.arange(self.excluded.shape[0])[key[0] if isinstance(key, tuple) else key]
        return carry_exclusions(part, self.excluded[rows.ravel()])

    def copy(self, *args: Any, **options: Any) -> Any:
        return carry_exclusions(super().copy(*args, **options), self.excluded)  # type: ignore[misc]


class _ExcludingArray(_Excluding, sp.csr_array):
    pass


class _ExcludingMatrix(_Excluding, sp.csr_matrix):
    pass


class _ExcludingDense(_Excluding, np.ndarray):
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]  # What is computed from it is a plain array or number.

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return carry_exclusions, (np.asarray(self), self.excluded)


def carry_exclusions(scores: Any, excluded: Csr | None) -> Any:
    """Return the same CSR or dense scores, from which `carried_exclusions` gets `excluded`."""
    if excluded is None:
        return scores
    if sp.issparse(scores):
        scores = (_ExcludingMatrix if isinstance(scores, sp.spmatrix) else _ExcludingArray)(scores)
    else:
        scores = scores.view(_ExcludingDense)
    scores.excluded = excluded
    return scores


def carried_exclusions(scores: Any) -> Csr | None:
    return scores.excluded if isinstance(scores, _Excluding) else None
