"""What a source knows about pairs of a row and a label."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr, offsets_of
from skxmlc._core.sparse import make_csr


class Evidence(NamedTuple):
    """A source's answer for a block of rows, in two steps that share their work."""

    proposals: Array  # Each row's columns, in no order. -1 is padding, and a column may repeat.
    describe: Callable[[Csr], dict[str, Array]]  # Named signals for each entry of any CSR pattern.


def pairs_of(proposals: Array, n_labels: int) -> Csr:
    """Return the canonical CSR pattern of each row's distinct proposals."""
    ascending = np.sort(proposals, axis=1)
    kept = ascending >= 0
    kept[:, 1:] &= ascending[:, 1:] != ascending[:, :-1]
    columns = ascending[kept]
    return make_csr(np.ones(len(columns), VALUE), columns, offsets_of(kept.sum(axis=1)), n_labels)


def row_maxima(values: Array, pairs: Csr) -> Array:
    """Return the highest value in each pair's row."""
    sizes = np.diff(pairs.indptr)
    filled = sizes > 0
    highest = np.maximum.reduceat(values, pairs.indptr[:-1][filled]) if len(values) else values
    return np.repeat(highest, sizes[filled])


def relative_to_best(values: Array, pairs: Csr) -> Array:
    return values / np.maximum(row_maxima(values, pairs), VALUE(1e-6))
