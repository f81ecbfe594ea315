"""Indicators that carry their vocabulary through other libraries' estimators.

A `Pipeline` hands the same `y` to every step. A step such as `chi2` needs a plain matrix, while the
last one may need to know the labels. These matrices serve both, also when cut into folds.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Csr
from skxmlc.labels._vocabulary import LabelVocabulary


def takes_whole_rows(key: Any) -> bool:
    if not isinstance(key, tuple):
        return True
    return all(
        part is Ellipsis or (type(part) is slice and part == slice(None)) for part in key[1:]
    )


class _Carrier:
    vocabulary: LabelVocabulary | None = None

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)  # type: ignore[misc]
        if isinstance(part, _Carrier) and takes_whole_rows(key):
            part.vocabulary = self.vocabulary
        return part


class _SparseCarrier(_Carrier, sp.csr_array):
    pass


class _DenseCarrier(_Carrier, np.ndarray):
    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _carry_dense, (np.asarray(self), self.vocabulary)


def _carry_dense(indicator: Any, vocabulary: LabelVocabulary | None) -> Any:
    carrier = indicator.view(_DenseCarrier)
    carrier.vocabulary = vocabulary
    return carrier


def carry_vocabulary(indicator: Csr, vocabulary: LabelVocabulary) -> Any:
    """Return the same sparse or dense indicator, from which `read_target` gets the vocabulary."""
    if not sp.issparse(indicator):
        return _carry_dense(indicator, vocabulary)
    carrier = _SparseCarrier(indicator)
    carrier.vocabulary = vocabulary
    return carrier


def carried_vocabulary(y: Any) -> LabelVocabulary | None:
    return y.vocabulary if isinstance(y, _Carrier) else None
