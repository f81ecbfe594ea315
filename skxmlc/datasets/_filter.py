"""The Extreme Classification Repository's filter files, which list pairs not to predict."""

import re
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_count
from skxmlc._core.dtypes import Csr
from skxmlc._core.sparse import as_csr
from skxmlc.datasets._streams import fault, read_text

_WRONG_LINE = re.compile(r"^(?![ \t]*(?:[0-9]{1,18}[ \t]+[0-9]{1,18}[ \t]*)?$).+", re.MULTILINE)


def load_filter(path: Any, shape: tuple[int, int]) -> Csr:
    """Read a file such as ``filter_labels_test.txt``, to pass as ``exclude``.

    Each line holds a row and a label, both counted from 0.

    Parameters
    ----------
    path : path or open file
        Plain, gz, bz2 or xz.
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
    text = read_text(path, None)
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
