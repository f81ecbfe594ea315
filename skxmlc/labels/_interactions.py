"""A log of users and items: its container, its other forms, and the hiding of some items."""

from contextlib import suppress
from datetime import UTC, date, datetime
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import draw_seed
from skxmlc._core.dtypes import VALUE, Array, Csr, offsets_of
from skxmlc._core.messages import count_of, warn
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import as_csr, check_intact, make_csr, row_ids
from skxmlc.labels._frames import frame_values, frame_vocabulary, is_frame, unwrap_rows
from skxmlc.labels._ids import preview_names
from skxmlc.labels._label_sets import LabelSets, is_multi_hot
from skxmlc.labels._ranking import Ranking
from skxmlc.labels._succession import columns_in_use
from skxmlc.labels._target import CLASSES, DENSE, SPARSE_ARRAY, SPARSE_MATRIX, Target, read_target
from skxmlc.labels._vocabulary import LabelVocabulary, column_numbers

READ_A_LOG = "Read a table with a line per user and item by skxmlc.datasets.load_interactions."


class Log(NamedTuple):
    """Each user's items as canonical CSR of weights, and the time of each entry if it is known."""

    weights: Csr
    times: Any = None  # An array of float64, or None.

    @classmethod
    def of_entries(cls, rows: Array, items: Array, weights: Array, times: Any, shape: Any) -> "Log":
        """Make a log in which a repeated entry has its largest weight and its first time."""
        keys = rows.astype(np.int64) * shape[1] + items
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        indptr = np.searchsorted(rows[order[starts]], np.arange(shape[0] + 1))
        largest = np.maximum.reduceat(weights[order], starts).astype(VALUE)
        first = None if times is None else np.minimum.reduceat(times[order], starts)
        return cls(make_csr(largest, items[order[starts]], indptr, shape[1]), first)

    def keep(self, kept: Array) -> "Log":
        """Return the entries that a mask keeps."""
        times = None if self.times is None else self.times[kept]
        return Log(keep_entries(self.weights, kept), times)

    def moved(self, columns: Array, n_items: int) -> "Log":
        """Move the item in column j to `columns[j]`, or drop it where that is -1."""
        old, n_users = self.weights, self.weights.shape[0]
        if np.array_equal(items := columns[old.indices], old.indices):
            return Log(make_csr(old.data, old.indices, old.indptr, n_items), self.times)
        known, times = self.keep(items >= 0)
        entries = row_ids(known), items[items >= 0], known.data, times
        return Log.of_entries(*entries, (n_users, n_items))

    def in_use(self, items: LabelVocabulary) -> "Log":
        """Return the log on all these items, with its successor in place of a replaced one."""
        if self.weights.shape[1] == len(items) and not items.replaced_by:
            return self
        return self.moved(columns_in_use(items), len(items))


class Interactions(LabelSets):
    """Each user's items, as :func:`skxmlc.datasets.load_interactions` returns them.

    It is a :class:`LabelSets` whose rows are users and whose labels are items. A slice keeps its
    users' ids, times and weights. The metrics match its rows to those of a prediction by user, and
    leave out the users who have no item in it.

    Attributes
    ----------
    users : ndarray of shape (n_users,)
        The id of each row. The items' ids are in ``classes``.
    times, weights : ndarray of shape (n_pairs,) or None
        For each entry of ``to_indicator()``, in order, when the user first had the item, and how
        much it counts for a :class:`Recommender`. Dates are seconds since 1970.

    Examples
    --------
    >>> from skxmlc.datasets import Interactions
    >>> log = Interactions([["tea", "jam"], ["tea"]], users=["ann", "bob"])
    >>> log[1:].users.tolist(), log[0]
    (['bob'], ['jam', 'tea'])
    """

    def __init__(
        self, items: Any, users: Any, *, times: Any = None, weights: Any = None, classes: Any = None
    ) -> None:
        super().__init__(items, classes)
        self.users = np.asarray(users)
        self.times = None if times is None else _as_times(times, "times")
        self.weights = None if weights is None else np.asarray(weights)
        is_moved = sp.issparse(items) and bool(self.vocabulary.replaced_by)
        given = as_csr(items, "items") if is_moved else self._view()
        for name, size in {"users": len(self), "times": given.nnz, "weights": given.nnz}.items():
            if (values := getattr(self, name)) is not None and values.shape != (size,):
                raise ValueError(f"{name} must have shape ({size},), but has {values.shape}.")
        if is_moved:  # Successors have taken the places of some items.
            if self.weights is not None:
                given = with_values(given, self.weights, self.weights.dtype)
            moved, self.times = Log(given, self.times).in_use(self.vocabulary)
            self.weights = None if weights is None else moved.data

    def _take(self, rows: Array) -> "Interactions":
        return self._with_entries(self._places()[rows], self.users[rows])

    def _places(self) -> Csr:
        return with_values(self._view(), np.arange(len(self._indices)), np.intp)

    def _with_entries(self, places: Csr, users: Array) -> "Interactions":
        """Return the log of these users, from a matrix of the places of their entries."""
        times, weights = (v if v is None else v[places.data] for v in (self.times, self.weights))
        items = ones_like(places, np.int8)
        return Interactions(items, users, times=times, weights=weights, classes=self.vocabulary)


def with_values(matrix: Csr, values: Array, dtype: Any = VALUE) -> Csr:
    """Return the same entries with other values."""
    values = values.astype(dtype, copy=False)
    return make_csr(values, matrix.indices, matrix.indptr, matrix.shape[1])


def ones_like(matrix: Csr, dtype: Any = VALUE) -> Csr:
    return with_values(matrix, np.ones(matrix.nnz, dtype), dtype)


def _as_times(given: Any, name: str) -> Array:
    """Return numbers as they are, and dates as seconds since 1970. A date is in UTC by default."""

    def seconds(one: Any) -> float:
        moment = datetime.fromisoformat(one.isoformat() if isinstance(one, date) else one)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    times = np.asarray(given)
    if times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif times.dtype.kind in "OU":
        with suppress(TypeError, ValueError):
            times = np.vectorize(seconds, [float])(times.astype(object))
    if times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise ValueError(f"{name} takes finite numbers or dates such as '2024-12-31'.")
    return times


# Matching by user.


def rows_of_users(log: Any, users: Any) -> Array:
    """Return the row of each user, or -1. The ids 7 and "7" are the same user."""
    rows = {str(user): row for row, user in enumerate(log.users.tolist())}
    if len(rows) < len(log):
        raise ValueError("A log lists a user in several rows, so it cannot be matched by user.")
    return np.array([rows.get(str(user), -1) for user in users.tolist()], np.intp)


def for_users(log: Any, other: Any, name: str | None = None) -> Any:
    """Return a log with a row for each user of `other`, if both know their users.

    A log that has a `name` must share some users with the other, and the loss of any is warned of.
    """
    users = users_of(other)
    if users is None or not isinstance(log, Interactions) or np.array_equal(log.users, users):
        return log
    rows, lengths = rows_of_users(log, users), np.zeros(len(users), np.int64)
    if name and (rows < 0).all():
        raise ValueError(
            f"{name} has none of the users {preview_names(users)}, but only "
            f"{preview_names(log.users)}."
        )
    lost = np.setdiff1d(np.flatnonzero(np.diff(log._indptr)), rows)
    if name and len(lost):
        warn(
            f"{name} has {count_of(len(lost), 'user')} whom the other side lacks, and who are left "
            f"out: {preview_names(log.users[lost])}."
        )
    places = log._places()[rows[rows >= 0]]
    lengths[rows >= 0] = np.diff(places.indptr)
    spread = make_csr(places.data, places.indices, offsets_of(lengths), places.shape[1])
    return log._with_entries(spread, users)


def users_of(rows: Any) -> Array | None:
    """Return the users' ids of a log, or of a ranking that was made for one."""
    return rows.users if isinstance(rows, Interactions | Ranking) else None


# The other forms of a log.


def _weights_in(matrix: Any) -> Csr:
    """Return a matrix's values. Of an entry that is stored twice, the larger one counts."""
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, with a column for each item. {READ_A_LOG}")
    weights = as_csr(matrix, "X")
    if sp.issparse(matrix) and weights.nnz < matrix.nnz:
        entries = matrix.tocoo()
        _check_weights(entries.data)
        once = Log.of_entries(entries.row, entries.col, entries.data, None, matrix.shape)
        return as_csr(once.weights, "X")
    return weights


def _check_weights(values: Array) -> None:
    if len(wrong := values[~(np.isfinite(values) & (values >= 0))]):
        raise ValueError(
            f"X holds {wrong[0]}, but the weight of an item must be finite and not negative. "
            "Write 0 for an item that a user does not have."
        )


def _refuse_pairs(rows: Any, known: LabelVocabulary | None) -> None:
    """Refuse rows that are the lines of a log: a user, an item, and perhaps a rating and a time.

    Such rows are equally long and mostly distinct, and their first cells repeat. Those cells are
    never items, unless users and items are both numbered.
    """
    widths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in rows}
    if len(widths) != 1 or not 2 <= (width := widths.pop()) <= 4:
        return
    users, items = ([str(row[at]) for row in rows] for at in (0, 1))
    if len(set(users)) == len(rows) or 4 * len({*zip(users, items, strict=True)}) <= len(rows):
        return
    are_tuples, are_many = isinstance(rows[0], tuple), len(rows) >= 20
    if isinstance(rows[0][0], Real):
        is_log = are_many and (width == 2 or are_tuples or set(users).isdisjoint(items))
        is_log |= are_tuples and known is None
    else:
        are_items = known is not None and all(user in known for user in users)
        is_log = (are_many or are_tuples) and not are_items and set(users).isdisjoint(items)
    if is_log:
        raise ValueError(
            f"X seems to list pairs of a user and an item, such as {rows[0]!r:.60}. {READ_A_LOG} "
            "It takes pandas.DataFrame(X, columns=['user', 'item']) too. If each row holds one "
            "user's items, pass LabelSets(X)."
        )


def read_log(X: Any, known: LabelVocabulary | None = None) -> tuple[Log, Target]:
    """Return each user's items as a log, and as labels in the form of X.

    A model's `known` items help to tell rows of items from pairs of a user and an item.
    """
    X = unwrap_rows(X)
    if isinstance(X, list | tuple) and is_multi_hot(X, 1):
        X = X if is_multi_hot(X, 3) else LabelSets(X)  # So short a row lists the items 0 and 1.
    elif isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind in "OU"):
        _refuse_pairs(X, known)
    if sp.issparse(X) or is_frame(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf"):
        values, form = frame_values(X), DENSE
        if sp.issparse(values):
            check_intact(values, "X")
            form = SPARSE_MATRIX if isinstance(values, sp.spmatrix) else SPARSE_ARRAY
        weights = _weights_in(values)
        vocabulary = frame_vocabulary(X) or column_numbers(weights.shape[1])
        items = Target(ones_like(weights, np.int8), vocabulary, form)
    elif X is None or isinstance(X, str | dict) or (items := read_target(X, "X")).form == CLASSES:
        raise ValueError(
            "X must have a row of items for each user: a sparse matrix, LabelSets or a list of "
            f"lists. Write [items] for a single user. {READ_A_LOG}"
        )
    elif isinstance(X, Interactions) and X.weights is not None:
        _check_weights(X.weights)
        weights = with_values(items.indicator, np.maximum(X.weights, np.finfo(VALUE).tiny))
    else:
        weights = ones_like(items.indicator)
    _check_weights(weights.data)
    has_times = isinstance(X, Interactions) and X.times is not None
    return Log(weights, X.times.astype(np.float64) if has_times else None), items


# Hiding items.


def choose_hidden(log: Log, size: float | int, rng: np.random.Generator) -> Array:
    """Return a mask of each row's last entries, or of random ones if the log has no times.

    `size` is their number or their share. A share is rounded up or down by chance, so that it is
    right on average for short rows too. A row always keeps one entry.
    """
    rows, lengths, times = row_ids(log.weights), np.diff(log.weights.indptr), log.times
    wanted = size if isinstance(size, int) else np.floor(size * lengths + rng.random(len(lengths)))
    n_kept = np.maximum(lengths - wanted, 1)
    chance = rng.random(len(rows))
    order = np.argsort(rows + chance / 2) if times is None else np.lexsort((chance, times, rows))
    hidden = np.empty(len(rows), bool)
    hidden[order] = np.arange(len(rows)) >= (offsets_of(lengths)[:-1] + n_kept)[rows]
    return hidden


def parts_of(X: Any, hidden: Array) -> tuple[Any, Any]:
    """Return the shown and the hidden entries in the form of X. A hidden matrix has no weights."""
    if isinstance(X, Interactions):
        shown, later = (keep_entries(X._places(), kept) for kept in (~hidden, hidden))
        return X._with_entries(shown, X.users), X._with_entries(later, X.users)
    log, items = read_log(X)
    shown, later = log.keep(~hidden).weights, ones_like(log.keep(hidden).weights)
    if items.vocabulary.has_ids:
        sets = (items._replace(indicator=ones_like(part, np.int8)) for part in (shown, later))
        return tuple(map(Target.as_label_sets, sets))  # type: ignore[return-value]
    items = items._replace(dtype="float32")
    return items._replace(indicator=shown).as_given(), items._replace(indicator=later).as_given()


def split_interactions(
    X: Any,
    test_size: float | int = 0.2,
    *,
    by: str = "auto",
    at: Any = None,
    random_state: Any = None,
) -> tuple[Any, Any]:
    """Hide a part of each user's items, or all from some time on, to measure a recommender on.

    Parameters
    ----------
    X : Interactions, LabelSets, rows of item ids or sparse matrix
        Each user's items.
    test_size : float or int, default=0.2
        The share of a user's items to hide, or their number. A share is rounded up or down by
        chance. Every user keeps at least one item.
    by : {"auto", "last", "random"}, default="auto"
        Which items to hide. "last" needs a log with times, and breaks ties by chance. "auto" is
        "last" for such a log, and else "random".
    at : number, date or str, default=None
        Hide every item from this time on, in place of ``test_size``. A date such as "2024-12-31"
        is in UTC unless it has an offset.
    random_state : int, RandomState or None, default=None
        Seeds the chances.

    Returns
    -------
    shown, hidden
        Both have all the rows and columns of ``X``, in its form. A hidden matrix is an indicator.

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_interactions, split_interactions
    >>> lines = "user,item,time\\nann,tea,1\\nann,jam,2\\nbob,tea,3\\n"
    >>> log = load_interactions(io.StringIO(lines))
    >>> [part.tolist() for part in split_interactions(log, 1)]
    [[['tea'], ['tea']], [['jam'], []]]
    >>> [part.tolist() for part in split_interactions(log, at=3)]
    [[['jam', 'tea'], []], [[], ['tea']]]
    """
    is_count = isinstance(test_size, Integral) and not isinstance(test_size, bool)
    if not isinstance(test_size, Real) or not 0 < float(test_size) < (np.inf if is_count else 1):
        raise ValueError(
            f"test_size must be a share between 0 and 1 or a number from 1, not {test_size!r:.60}."
        )
    if by not in ("auto", "last", "random"):
        raise ValueError(f"by must be 'auto', 'last' or 'random', not {by!r:.60}.")
    log = read_log(X)[0]
    if log.times is None and (by == "last" or at is not None):
        raise ValueError(
            f"{'at' if by != 'last' else f'by={by!r}'} needs a log that load_interactions has read "
            "with its times (time_column)."
        )
    if at is None:
        size = int(test_size) if is_count else float(test_size)  # type: ignore[call-overload]
        rng = np.random.default_rng(draw_seed(random_state))
        return parts_of(X, choose_hidden(Log(log.weights) if by == "random" else log, size, rng))
    if by == "random" or test_size != 0.2 or np.ndim(at):
        raise ValueError("at is one time from which all items are hidden. Drop test_size and by.")
    hidden = X.times >= (time := _as_times(at, "at"))
    if hidden.all() or not hidden.any():
        raise ValueError(
            f"at={at!r} is the time {time:.12g}, which leaves one part empty: the log's times go "
            f"from {X.times.min():.12g} to {X.times.max():.12g}."
        )
    return parts_of(X, hidden)
