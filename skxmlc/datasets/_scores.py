"""Score matrices from other systems."""

import io
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import VALUE, Csr
from skxmlc._core.select import padded_to_csr
from skxmlc._core.sparse import as_csr
from skxmlc.datasets._line_parser import MAX_SIZE
from skxmlc.datasets._sparse_text import read_sparse_text, size_of, write_sparse_text
from skxmlc.datasets._streams import create_bytes, fault, name_of, read_content, suffix_of
from skxmlc.labels import Ranking, frame_values

_MOST_EMPTY_ROWS = 10_000_000  # A binary file can claim any number of them at no cost.


def load_scores(path: Any, *, n_labels: int | None = None) -> Csr:
    """Read a matrix of scores, with a row for each instance and a column for each label.

    A name that ends in .npz is SciPy's sparse format, and .npy a dense NumPy array. Anything else
    is text: a header ``rows columns``, then one line of ``column:value`` pairs for each row. The
    pairs may be in any order.

    Parameters
    ----------
    path : path or open file
        Plain, gz, bz2 or xz.
    n_labels : int, default=None
        The number of columns, for a text without a header.

    Returns
    -------
    CSR array of float32

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_scores
    >>> load_scores(io.StringIO("2 3\\n2:0.5 0:0.25\\n\\n")).toarray().tolist()
    [[0.25, 0.0, 0.5], [0.0, 0.0, 0.0]]
    """
    if suffix_of(path) in (".npz", ".npy"):
        scores = _load_binary(path)
    else:
        text = read_sparse_text(path, takes_labels=False)
        width = text.header[1] if text.header else n_labels or size_of(text.columns)
        scores = text.value_matrix(width, "column")
    if n_labels not in (None, width := scores.shape[1]):
        raise fault(path, None, f"it has {width} columns, but there are {n_labels} labels.")
    return scores


def as_label_matrix(path: Any, matrix: Csr) -> Csr:
    """Every positive value, such as a relevance, marks a label."""
    if (matrix.data < 0).any():
        raise fault(path, None, "it has negative values, so it is not a matrix of labels.")
    return (matrix > 0).astype(np.int32)


def load_matrices(features: Any, labels: Any) -> tuple[Csr, Csr]:
    """Read features and labels from two matrix files, such as trn_X_Xf.txt and trn_X_Y.txt.

    Parameters
    ----------
    features, labels : path or open file
        Each in any format that :func:`load_scores` reads. A positive value marks a label.

    Returns
    -------
    X, Y : CSR arrays

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_matrices
    >>> X, Y = load_matrices(io.StringIO("1 3\\n2:0.5\\n"), io.StringIO("1 2\\n1:1\\n"))
    >>> X.toarray().tolist(), Y.toarray().tolist()
    ([[0.0, 0.0, 0.5]], [[0, 1]])
    """
    X, Y = load_scores(features), as_label_matrix(labels, load_scores(labels))
    if X.shape[0] != Y.shape[0]:
        cause = f"it has {Y.shape[0]} rows, but {name_of(features)} has {X.shape[0]}."
        raise fault(labels, None, cause)
    return X, Y


def _load_binary(path: Any) -> Csr:
    stored: Any = read_content(path)
    load: Any = sp.load_npz if (suffix := suffix_of(path)) == ".npz" else np.load  # No pickles.
    try:
        matrix = load(io.BytesIO(stored))
        is_known = getattr(matrix, "format", "csr") in ("csr", "csc", "coo")
        usable = is_known and matrix.dtype.kind in "biuf"
    except Exception as error:  # Damage surfaces from zipfile, zlib, NumPy and SciPy alike.
        raise fault(path, None, f"this is not a readable {suffix} matrix ({error}).") from None
    if not usable or matrix.ndim != 2 or max(matrix.shape) > MAX_SIZE:
        cause = f"expected a dense, CSR, CSC or COO matrix of numbers with sides up to {MAX_SIZE:,}"
        raise fault(path, None, f"{cause}, but found {matrix.dtype} of shape {matrix.shape}.")
    if matrix.shape[0] > _MOST_EMPTY_ROWS + matrix.size:
        cause = f"it has {matrix.shape[0]:,} rows, but only {matrix.size:,} values"
        raise fault(path, None, f"{cause}. At most {_MOST_EMPTY_ROWS:,} rows may be empty.")
    scores = as_csr(matrix, name_of(path))
    if not np.isfinite(scores.data).all():
        raise fault(path, None, "the scores contain NaN or infinity.")
    return scores


def dump_scores(scores: Any, path: Any) -> None:
    """Write what :func:`load_scores` reads, as float32, in the format of the name's ending.

    For a :class:`skxmlc.Ranking` it writes the chosen labels' probabilities, or their scores if it
    has none.
    """
    if isinstance(scores, Ranking):
        values = scores.scores if scores.probabilities is None else scores.probabilities
        scores = padded_to_csr(scores.indices, values, len(scores.classes))
    scores = as_csr(frame_values(scores), "scores", VALUE)
    if suffix_of(path) not in (".npz", ".npy"):
        write_sparse_text(path, scores.shape, scores, None)
        return
    content = io.BytesIO()
    if suffix_of(path) == ".npz":
        sp.save_npz(content, scores)
    else:
        np.save(content, scores.toarray())
    with create_bytes(path) as file:
        file.write(content.getbuffer())
