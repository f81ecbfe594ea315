"""The Extreme Classification Repository's format, and LIBSVM's multi-label one."""

from typing import Any

from skxmlc._core.dtypes import Csr
from skxmlc._core.sparse import as_csr
from skxmlc.datasets._sparse_text import read_sparse_text, size_of, write_sparse_text
from skxmlc.datasets._streams import fault
from skxmlc.labels import read_target


def load_xmlc(
    path: Any, *, n_features: int | None = None, n_labels: int | None = None
) -> tuple[Csr, Csr]:
    """Read a file of the Extreme Classification Repository.

    An optional header ``rows features labels`` fixes the shape. Each line is then
    ``label,label feature:value feature:value``, with all ids from 0.

    Parameters
    ----------
    path : path or open file
        Plain, gz, bz2 or xz.
    n_features, n_labels : int, default=None
        The shape of a file without a header; by default just enough for its ids.

    Returns
    -------
    X, Y : CSR arrays

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_xmlc
    >>> X, Y = load_xmlc(io.StringIO("2 3 4\\n0,2 1:0.5\\n 0:1\\n"))
    >>> Y.toarray().tolist()
    [[1, 0, 1, 0], [0, 0, 0, 0]]
    """
    text = read_sparse_text(path, takes_labels=True)
    sizes = text.header[1:] if text.header else (size_of(text.columns), size_of(text.labels))
    for noun, asked, found in ("features", n_features, sizes[0]), ("labels", n_labels, sizes[1]):
        if text.header and asked not in (None, found):
            raise fault(path, None, f"the header has {found} {noun}, but {asked} are expected.")
    X = text.value_matrix(n_features or sizes[0], "feature")
    return X, text.label_matrix(n_labels or sizes[1])


def load_libsvm(
    *paths: Any, n_features: int | None = None, n_labels: int | None = None
) -> list[Csr]:
    """Read LIBSVM's multi-label files, whose features count from 1, onto the same columns.

    Parameters
    ----------
    *paths : paths or open files
        For example a training and a test file; plain, gz, bz2 or xz.
    n_features, n_labels : int, default=None
        The shape; by default just enough for all the files. Label j is column j.

    Returns
    -------
    list of CSR arrays
        X and Y of the first file, then X and Y of the next.

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_libsvm
    >>> X, Y, X_test, Y_test = load_libsvm(io.StringIO("0 1:1\\n"), io.StringIO("2 5:1\\n"))
    >>> X.shape, X_test.shape
    ((1, 5), (1, 5))
    """
    if not paths:
        raise ValueError("load_libsvm needs at least one file.")
    texts = [read_sparse_text(path, takes_labels=True) for path in paths]
    if headed := [text.source for text in texts if text.header]:
        raise fault(headed[0], None, "LIBSVM files have no header; this is one for load_xmlc.")
    n_features = n_features or max(1, *(size_of(text.columns) - 1 for text in texts))
    n_labels = n_labels or max(size_of(text.labels) for text in texts)
    pairs = ((t.value_matrix(n_features, "feature", 1), t.label_matrix(n_labels)) for t in texts)
    return [matrix for pair in pairs for matrix in pair]


def _matrices(X: Any, y: Any) -> tuple[Csr, Csr]:
    X, Y = as_csr(X, "X"), read_target(y).indicator
    if X.shape[0] != Y.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but y has {Y.shape[0]}.")
    return X, Y


def dump_xmlc(X: Any, y: Any, path: Any) -> None:
    """Write what :func:`load_xmlc` reads, with a header. Labels are written as column numbers.

    An ending of .gz, .bz2 or .xz compresses it. The file is written whole or not at all.
    """
    X, Y = _matrices(X, y)
    write_sparse_text(path, (*X.shape, Y.shape[1]), X, Y)


def dump_libsvm(X: Any, y: Any, path: Any) -> None:
    """Write what :func:`load_libsvm` reads; otherwise like :func:`dump_xmlc`."""
    write_sparse_text(path, (), *_matrices(X, y), first=1)
