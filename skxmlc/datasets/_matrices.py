"""Files of features, labels, scores and candidates, and the filter files that go with them."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_count, check_probabilities
from skxmlc._core.dtypes import MAX_INDEX, VALUE, Csr
from skxmlc._core.files import draft_of
from skxmlc._core.saving import FORMAT_VERSION, check_format
from skxmlc._core.select import padded_to_csr
from skxmlc._core.sklearn_private import num_samples, safe_indexing
from skxmlc._core.sparse import as_csr, blocks, is_canonical, make_csr
from skxmlc.adapter import as_source
from skxmlc.datasets._files import File, create_bytes, fault, naming, opened, suffix_of
from skxmlc.datasets._sparse_text import MAX_SIZE, SparseText, size_of, write_sparse_text
from skxmlc.labels import Ranking, frame_values, read_target

_MOST_EMPTY_ROWS = 10_000_000  # A binary file can claim any number of them at no cost.
_WRONG_LINE = re.compile(r"^(?![ \t]*(?:[0-9]{1,18}[ \t]+[0-9]{1,18}[ \t]*)?$).+", re.MULTILINE)
_DTYPES = {"data": "<f4", "indices": "<i4", "indptr": "<i8"}


def load_xmlc(
    path: Any, *, n_features: int | None = None, n_labels: int | None = None
) -> tuple[Csr, Csr]:
    """Read a file of the Extreme Classification Repository.

    An optional header ``rows features labels`` fixes the shape. Each line is then
    ``label,label feature:value feature:value``, with all ids from 0.

    Parameters
    ----------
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
    text = SparseText(path, takes_labels=True)
    sizes = text.header[1:] if text.header else (size_of(text.columns), size_of(text.labels))
    for noun, asked, found in ("features", n_features, sizes[0]), ("labels", n_labels, sizes[1]):
        if text.header and asked not in (None, found):
            raise fault(text.source, None, f"the header has {found} {noun}, and not {asked}.")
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
    texts = [SparseText(path, takes_labels=True) for path in paths]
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


def load_scores(path: Any, *, n_labels: int | None = None) -> Csr:
    """Read a matrix of scores, with a row for each instance and a column for each label.

    A name that ends in .npz is SciPy's sparse format, and .npy a dense NumPy array. Anything else
    is text: a header ``rows columns``, then one line of ``column:value`` pairs for each row. The
    pairs may be in any order.

    Parameters
    ----------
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
    if (file := opened(path)).suffix in (".npz", ".npy"):
        scores = _load_binary(file)
    else:
        text = SparseText(file, takes_labels=False)
        width = text.header[1] if text.header else n_labels or size_of(text.columns)
        scores = text.value_matrix(width, "column")
    if n_labels not in (None, width := scores.shape[1]):
        raise fault(file, None, f"it has {width} columns, but there are {n_labels} labels.")
    return scores


def as_labels(path: Any, matrix: Csr) -> Csr:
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
    features, labels = opened(features), opened(labels)
    X, Y = load_scores(features), as_labels(labels, load_scores(labels))
    if X.shape[0] != Y.shape[0]:
        cause = f"it has {Y.shape[0]} rows, but {features} has {X.shape[0]}."
        raise fault(labels, None, cause)
    return X, Y


def _load_binary(path: File) -> Csr:
    load: Any = sp.load_npz if (suffix := path.suffix) == ".npz" else np.load  # No pickles.
    # Damage surfaces from zipfile, zlib, NumPy and SciPy alike.
    with naming(path, f"this is not a readable {suffix} matrix ({{}}).", Exception):
        matrix = load(io.BytesIO(path.content))
        is_known = getattr(matrix, "format", "csr") in ("csr", "csc", "coo")
        usable = is_known and matrix.dtype.kind in "biuf"
    if not usable or matrix.ndim != 2 or max(matrix.shape) > MAX_SIZE:
        cause = f"expected a dense, CSR, CSC or COO matrix of numbers with sides up to {MAX_SIZE:,}"
        raise fault(path, None, f"{cause}, but found {matrix.dtype} of shape {matrix.shape}.")
    if matrix.shape[0] > _MOST_EMPTY_ROWS + matrix.size:
        cause = f"it has {matrix.shape[0]:,} rows, but only {matrix.size:,} values"
        raise fault(path, None, f"{cause}. At most {_MOST_EMPTY_ROWS:,} rows may be empty.")
    scores = as_csr(matrix, path.name)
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


def load_filter(path: Any, shape: tuple[int, int]) -> Csr:
    """Read a file such as ``filter_labels_test.txt``, to pass as ``exclude``.

    Each line holds a row and a label, both counted from 0.

    Parameters
    ----------
    shape : (int, int)
        The number of rows and of labels, such as ``Y_test.shape``. The file does not tell them.

    Returns
    -------
    CSR array of 0 and 1

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_filter
    >>> load_filter(io.StringIO("0 2\\n1 0\\n"), (2, 3)).toarray().tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be the number of rows and of labels, not {shape!r:.60}.")
    sizes = tuple(check_count(size, "Each side of shape") for size in shape)
    path = opened(path)
    text = path.text
    if wrong := _WRONG_LINE.search(text):
        cause = f"expected a row and a label, as two whole numbers, but found {wrong[0]!r:.60}."
        raise fault(path, text.count("\n", 0, wrong.start()) + 1, cause)
    pairs = np.array(text.split(), np.int64).reshape(-1, 2)
    if len(outside := np.argwhere(pairs >= sizes)):
        pair, side = outside[0]
        lines = [number for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        noun, last = ("row", "label")[side], sizes[side] - 1
        cause = f"there is {noun} {pairs[pair, side]}, but {noun}s count from 0 to {last}."
        raise fault(path, lines[pair], cause)
    entries = np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])
    return as_csr(sp.coo_array(entries, shape=sizes), "The filter", bool).astype(np.int32)


def dump_candidates(
    model: Any, X: Any, folder: Any, *, n_candidates: int | None = None, block_size: int = 50_000
) -> Csr:
    """Predict probabilities a block of rows at a time, and write them to a new folder.

    Parameters
    ----------
    model : estimator
        A fitted model with ``predict_proba``; a whole ``Pipeline`` too.
    X : rows, or an iterator of blocks of rows
        Anything that can be sliced, such as a memory-mapped array; or a generator of batches.
    folder : path
        It must not exist yet, and appears only when it is complete.
    n_candidates : int, default=None
        How many labels a row keeps: by default all of a sparse output, and 100 of a dense one.
    block_size : int, default=50_000
        The rows in a block, unless ``X`` is an iterator.

    Returns
    -------
    CSR array
        What :func:`load_candidates` gives.
    """
    target, size = Path(folder), check_count(block_size, "block_size")
    if target.exists():
        raise FileExistsError(f"{folder} exists already; choose a new name or remove it.")
    if not isinstance(batches := X, Iterator):
        batches = (safe_indexing(X, rows) for rows in blocks(num_samples(X), size))
    parts = (as_source(model).candidates(batch, n_candidates) for batch in batches)
    with draft_of(target) as draft:
        draft.mkdir()
        _write(parts, draft)
        draft.rename(target)
    return load_candidates(target)


def _write(parts: Iterator[Csr], folder: Path) -> None:
    n_rows = n_entries = n_labels = 0
    np.zeros(1, _DTYPES["indptr"]).tofile(folder / "indptr")
    for part in parts:
        check_probabilities(part.data, "The model's output")
        if n_entries + part.nnz > MAX_INDEX:
            raise ValueError(f"One folder holds at most {MAX_INDEX:,} candidates; use several.")
        arrays = part.data, part.indices, part.indptr[1:].astype(np.int64) + n_entries
        for (name, dtype), array in zip(_DTYPES.items(), arrays, strict=True):
            with open(folder / name, "ab") as file:
                array.astype(dtype, copy=False).tofile(file)
        n_rows, n_entries, n_labels = n_rows + part.shape[0], n_entries + part.nnz, part.shape[1]
    if not n_entries:
        raise ValueError("X has no rows, or the model gave no candidates for any.")
    description = {"format": FORMAT_VERSION, "shape": [n_rows, n_labels]}
    (folder / "shape.json").write_text(json.dumps(description))


def load_candidates(folder: Any) -> Csr:
    """Return what :func:`dump_candidates` wrote, as a read-only memory-mapped CSR array.

    The functions of :mod:`skxmlc.inference` and "precomputed" estimators read it without a copy.
    """
    description = json.loads((Path(folder) / "shape.json").read_text())
    check_format(description["format"], str(folder))
    data, indices, indptr = (np.memmap(Path(folder, n), dtype, "r") for n, dtype in _DTYPES.items())
    n_rows, n_labels = description["shape"]
    if len(indptr) != n_rows + 1 or not len(data) == len(indices) == indptr[-1]:
        raise fault(folder, None, "the files are damaged or cut short.")
    candidates = make_csr(data, indices, indptr, n_labels)
    is_canonical(candidates, str(folder))
    return candidates
