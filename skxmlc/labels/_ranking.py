"""An ordered decision."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, Array, Csr
from skxmlc._core.saving import Versioned
from skxmlc._core.select import padded_to_csr
from skxmlc.labels._encoding import check_classes
from skxmlc.labels._label_sets import preview


class Ranking(Versioned):
    """The labels chosen for each row, best first.

    Indexing with an integer gives that row's names; any other index gives a ``Ranking``.

    Parameters
    ----------
    indices : array-like of shape (n_rows, k)
        Columns of ``classes``. A shorter row ends in -1.
    scores : array-like of shape (n_rows, k)
        What the labels were ranked by: a probability, or a decision rule's gain. 0 at padding.
    classes : sequence
        The name of each column.

    Examples
    --------
    >>> from skxmlc import Ranking
    >>> Ranking([[2, 0], [1, -1]], [[0.9, 0.4], [0.7, 0.0]], ["a", "b", "c"]).labels
    [['c', 'a'], ['b']]
    """

    def __init__(self, indices: Any, scores: Any, classes: Any) -> None:
        indices, scores = np.asarray(indices), np.asarray(scores, dtype=np.float64)
        classes = check_classes(classes)
        if indices.ndim != 2 or indices.shape != scores.shape:
            raise ValueError(
                f"indices and scores must both be rows x k, but have shapes {indices.shape} and "
                f"{scores.shape}."
            )
        if indices.size:
            _check_columns(indices, len(classes))
        self.indices: Array = indices.astype(INDEX)
        self.scores: Array = scores
        self.classes: Array = classes
        self._numbered = False

    @classmethod
    def _wrap(cls, indices: Array, scores: Array, classes: Array, numbered: bool) -> "Ranking":
        """Share arrays that are known to be valid. `numbered` classes only count the columns."""
        ranking = cls.__new__(cls)
        ranking.indices, ranking.scores, ranking.classes = indices, scores, classes
        ranking._numbered = numbered
        return ranking

    @property
    def labels(self) -> list[list[Any]]:
        """Each row's names, best first."""
        return list(self)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of ``indices``."""
        return len(self), self.indices.shape[1]

    def to_indicator(self) -> Csr:
        """Return a CSR array of 0 and 1, whose columns follow ``classes``."""
        return padded_to_csr(self.indices, np.ones(self.shape, np.int32), len(self.classes))

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[list[Any]]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        indices = self.indices[key]
        if isinstance(key, Integral):
            return self.classes[indices[indices >= 0]].tolist()
        return self._wrap(indices, self.scores[key], self.classes, self._numbered)

    def __repr__(self) -> str:
        return f"Ranking({preview(self)}, shape={self.shape})"


def _check_columns(indices: Array, n_labels: int) -> None:
    if indices.dtype.kind not in "iu" or indices.min() < -1 or indices.max() >= n_labels:
        raise ValueError(f"indices must be integers from -1 (padding) to {n_labels - 1}.")
    if ((indices[:, :-1] < 0) & (indices[:, 1:] >= 0)).any():
        raise ValueError("indices may hold -1 only at the end of a row.")
    ascending = np.sort(indices, axis=1)
    if ((ascending[:, 1:] == ascending[:, :-1]) & (ascending[:, 1:] >= 0)).any():
        raise ValueError("indices holds the same label twice in one row.")
