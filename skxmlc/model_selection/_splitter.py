"""Folds that share out each label's rows evenly."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from skxmlc._core.checks import check_count, is_null
from skxmlc._core.dtypes import INDEX, Array, Csr, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.records import Records
from skxmlc._core.saving import by_name
from skxmlc._core.sklearn_private import num_samples
from skxmlc._core.sparse import Rows, rows_of
from skxmlc.labels import read_target


@kernel
def _deal(
    labels_of: Rows, sizes: Array, order: Array, rarest: Array, room: Array, counts: Array,
    folds: Array,
) -> None:  # fmt: skip
    """Give each group to the fold with the fewest of its rarest label, then the most room.

    Folds in which it would not fit come last.
    """
    for row in order:
        best, label, lowest = 0, rarest[row], (np.inf, np.inf)
        for fold in range(len(room)):
            cost = counts[label, fold] if room[fold] >= sizes[row] else np.inf, -1.0 * room[fold]
            if cost < lowest:
                best, lowest = fold, cost
        folds[row] = best
        room[best] -= sizes[row]
        for at in range(labels_of.indptr[row], labels_of.indptr[row + 1]):
            counts[labels_of.indices[at], best] += 1


def join_groups(firsts: Array, groups: Any) -> Array:
    """Number the sets of rows that belong together, as copies or in a user's `groups`.

    A row whose group is missing is on its own.
    """
    if groups is None:
        return np.unique(firsts, return_inverse=True)[1]
    n_rows, numbers = len(firsts), {}  # type: ignore[var-annotated]
    if np.ndim(groups) != 1 or len(groups) != n_rows:
        raise ValueError(f"groups must have one value for each of the {n_rows} rows.")
    named = [
        row if is_null(group) else numbers.setdefault(group, row)
        for row, group in enumerate(np.asarray(groups, object).tolist())
    ]
    ends = np.tile(np.arange(n_rows), 2), np.append(firsts, named)
    links = sp.coo_array((np.ones(2 * n_rows), ends), (n_rows, n_rows))
    return connected_components(links, directed=False)[1]


def stratified_folds(indicator: Csr, groups: Array, n_folds: int, random_state: Any) -> Array:
    """Return the fold of each row. `groups` are numbered from 0."""
    (n_rows, n_labels), sizes = indicator.shape, np.bincount(groups)
    if len(sizes) < n_folds:
        what = f"n_samples={n_rows} rows" if len(sizes) == n_rows else f"{len(sizes)} groups"
        raise ValueError(f"Cannot make n_splits={n_folds} folds of {what}.")
    members = sp.csr_array((np.ones(n_rows, bool), (groups, np.arange(n_rows))))
    indicator, rng = members @ indicator.astype(bool), check_random_state(random_state)
    by_rarity = np.argsort(np.bincount(indicator.indices, minlength=n_labels), kind="stable")
    ranks = np.full(len(sizes), n_labels)  # Rows without labels come last, and even out the sizes.
    labelled = np.diff(indicator.indptr) > 0
    ranks[labelled] = np.minimum.reduceat(
        np.argsort(by_rarity)[indicator.indices], indicator.indptr[:-1][labelled]
    )
    large = sizes * (sizes > max(n_rows / (10 * n_folds), 1))  # They come first, while all fit.
    order = readonly(np.lexsort((rng.permutation(len(sizes)), ranks, -large)), INDEX)
    rarest = readonly(np.append(by_rarity, n_labels)[ranks], INDEX)
    room = np.bincount(np.arange(n_rows) % n_folds).astype(INDEX)
    counts, folds = np.zeros((n_labels + 1, n_folds), INDEX), np.empty(len(sizes), INDEX)
    _deal(rows_of(indicator), readonly(sizes, INDEX), order, rarest, room, counts, folds)
    for empty in np.setdiff1d(np.arange(n_folds), folds):  # A few large groups may leave one so.
        folds[np.flatnonzero(folds == np.bincount(folds).argmax())[0]] = empty
    return folds[groups]


class MultilabelStratifiedKFold(BaseCrossValidator):
    """K folds of equal size that spread each label's rows evenly, rarest labels first.

    It follows the iterative stratification of Sechidis et al. (2011), on sparse labels. Copies
    and near copies of a row stay in one fold, and so do the rows of any ``groups``, which may make
    the sizes differ.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    random_state : int, RandomState or None, default=0
        Seeds the order of the rows.

    References
    ----------
    K. Sechidis, G. Tsoumakas and I. Vlahavas, "On the stratification of multi-label data",
    ECML PKDD 2011.

    Examples
    --------
    >>> from skxmlc.model_selection import MultilabelStratifiedKFold
    >>> y = [["rare"], ["rare"], ["common"], ["common"]]
    >>> [sorted(y[i] for i in test) for _, test in MultilabelStratifiedKFold(2).split(y, y)]
    [[['common'], ['rare']], [['common'], ['rare']]]
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(self, n_splits: int = 5, *, random_state: Any = 0) -> None:
        self.n_splits = check_count(n_splits, "n_splits", 2)
        self.random_state = random_state

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return by_name(super().__reduce_ex__(protocol))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield the training and test rows of each fold."""
        indicator = read_target(y).indicator
        n_rows = indicator.shape[0]
        if num_samples(X) != n_rows:
            raise ValueError(f"X has {num_samples(X)} rows, but y has {n_rows}.")
        joined = join_groups(Records(X).first_copies(indicator), groups)
        folds = stratified_folds(indicator, joined, self.n_splits, self.random_state)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
