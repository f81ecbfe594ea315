"""Candidates for more rows than fit in memory."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skxmlc._core.checks import check_count, check_probabilities
from skxmlc._core.dtypes import MAX_INDEX, Csr
from skxmlc._core.files import cleaning_up
from skxmlc._core.saving import FORMAT_VERSION, check_format
from skxmlc._core.sklearn_private import num_samples, safe_indexing
from skxmlc._core.sparse import blocks, is_canonical, make_csr
from skxmlc.adapter import as_source
from skxmlc.datasets._streams import fault

_DTYPES = {"data": "<f4", "indices": "<i4", "indptr": "<i8"}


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
    scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    with cleaning_up(lambda: shutil.rmtree(scratch, ignore_errors=True)):
        (scratch / "new").mkdir()
        _write(parts, scratch / "new")
        (scratch / "new").rename(target)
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
