"""Recognise training rows from a few of their hashes, without keeping any."""

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.hashing import mix
from skxmlc._core.sparse import row_blocks

_N_HASHES = 256
_MIN_SAMPLE = 5


def _row_hashes(X: Csr) -> Array:
    hashes = []
    for rows in row_blocks(X):
        indptr = X.indptr[rows.start : rows.stop + 1]
        starts, stops = indptr[:-1][np.diff(indptr) > 0], indptr[1:][np.diff(indptr) > 0]
        summary = (stops - starts).astype(np.uint64)
        for at in (starts, starts + (stops - starts) // 2, stops - 1):
            bits = X.data[at].astype(VALUE).view(np.uint32).astype(np.uint64)
            summary = mix(summary + (bits << np.uint64(32)) + X.indices[at].astype(np.uint64))
        hashes.append(summary)
    return np.unique(np.concatenate(hashes))


def fingerprint(X: Csr) -> Array:
    """Return the smallest hashes of the rows, which are a fair sample of them."""
    return _row_hashes(X)[:_N_HASHES].copy()


def extend_fingerprint(known: Array, X: Csr) -> Array:
    """Return the fingerprint of the known rows and these together."""
    return np.union1d(known, fingerprint(X))[:_N_HASHES].copy()


def share_seen(known: Array, X: Csr) -> float:
    """Estimate the share of X's distinct rows that the fingerprinted matrix had too."""
    sample = _row_hashes(X)
    if len(known) == _N_HASHES:
        sample = sample[sample <= known[-1]]
    return float(np.isin(sample, known).mean()) if len(sample) >= _MIN_SAMPLE else 0.0
