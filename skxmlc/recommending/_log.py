"""Put a log on a model's items, tell what time it is, and keep the log of the known users."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import count_of, warn
from skxmlc._core.records import Records
from skxmlc._core.sparse import look_up, make_csr, row_ids, rows_of
from skxmlc.labels import (
    READ_A_LOG,
    LabelSets,
    LabelVocabulary,
    Log,
    Target,
    for_users,
    hint_at_ids,
    is_frame,
    is_numbering,
    match_labels,
    on_joined_labels,
    ones_like,
    preview_names,
    read_log,
    users_of,
    with_values,
)

_PATIENCE = 2.5  # A user who is silent for so many of their usual gaps has left.
_TELLING_ITEMS = 8  # Users with fewer often have the same ones by chance.


def scaled(matrix: Csr, rows: Array | None = None, columns: Array | None = None) -> Csr:
    """Multiply each entry by the factors of its row and of its column."""
    values = matrix.data if rows is None else matrix.data * rows[row_ids(matrix)]
    return with_values(matrix, values if columns is None else values * columns[matrix.indices])


def is_in(log: Csr, entries: Csr) -> Array:
    """Mark the entries that the same row of the log has."""
    return look_up(rows_of(log), entries.indptr, entries.indices) > 0


# Reading.


def log_on(X: Any, known: LabelVocabulary) -> Log:
    """Return the log in a model's columns, and warn of the items that the model lacks."""
    log, items = read_log(X, known)
    own = items.vocabulary
    by_id = own.has_ids and (known.has_ids or len(own) != len(known) or own.ids.dtype.kind in "iu")
    match = match_labels(own, known, "X", "ids" if by_id else "labels")
    if len(unknown := match.unknown(log.weights.indices)):
        warn(
            f"X holds {count_of(len(unknown), 'item')} that the model does not know, and passes "
            f"over: {preview_names(unknown)}. It knows {preview_names(known)}."
            f"{hint_at_ids(unknown, known) or ' partial_fit adds items.'}"
        )
    return log.moved(match.columns, len(known)).in_use(known)


def _on_joined(log: Log, items: Target, known: LabelVocabulary) -> tuple[Log, LabelVocabulary]:
    """Return the log on the `known` items followed by its own others, and all those items."""
    each = sp.eye_array(len(items.vocabulary), dtype=np.int8, format="csr")
    moves = on_joined_labels(items._replace(indicator=each), known)
    return log.moved(moves.indicator.indices, len(moves.vocabulary)), moves.vocabulary


def read_logs(X: Any, y: Any, known: LabelVocabulary | None) -> tuple[Log, Log | None, Target]:
    """Return the log of X, that of y unless it has the same items, and the items of X as labels.

    All three have the same columns: the `known` items, followed by any others.
    """
    (log, items), later = read_log(X, known), None
    n_users, n_items = log.weights.shape
    if y is not None:
        later, theirs = read_log(for_users(y, X, "y"), known)
        if later.weights.shape[0] != n_users:
            raise ValueError(
                f"X has {n_users} rows, but y has {later.weights.shape[0]}. y must hold later "
                "items of the same users, in the same order."
            )
        named = theirs.vocabulary
        are_columns = named.ids.dtype.kind in "iu" and not isinstance(y, LabelSets)
        names_columns = not are_columns or is_numbering(named.ids)
        if not items.vocabulary.has_ids and names_columns and len(named) == n_items:
            items = items._replace(vocabulary=named)
        if known is not None:  # A rule has put the new items of y in this order.
            known = on_joined_labels(theirs, known).vocabulary
        items = items._replace(form=theirs.form, dtype=theirs.dtype)
    log, vocabulary = (log, items.vocabulary) if known is None else _on_joined(log, items, known)
    if later is not None:
        later, vocabulary = _on_joined(later, theirs, vocabulary)
        log = log.in_use(vocabulary)
        later = later if (ones_like(later.weights) != ones_like(log.weights)).nnz else None
    return log, later, Target(ones_like(log.weights, np.int8), vocabulary, items.form, items.dtype)


def refuse_table_of_pairs(X: Any, weights: Csr) -> None:
    """Refuse a dense table that nearly has no zeros, whose numbers must be ids and not weights."""
    is_full = weights.nnz > 0.9 * weights.shape[0] * weights.shape[1]
    if is_full and (is_frame(X) or isinstance(X, np.ndarray)) and weights.data.max() > 1:
        raise ValueError(
            f"X is a table of shape {weights.shape} with hardly any zeros, so it cannot have a row "
            f"for each user and a column for each item. {READ_A_LOG}"
        )


# Time.


def by_row(reduce: np.ufunc, log: Log, empty: float) -> Array:
    """Return each user's first or last time."""
    indptr, found = log.weights.indptr, np.full(log.weights.shape[0], empty)
    filled = np.diff(indptr) > 0
    found[filled] = reduce.reduceat(log.times, indptr[:-1][filled])
    return found


def _gaps(log: Log) -> Array:
    """Return the mean time between each user's items, or 0."""
    spans = by_row(np.maximum, log, 0.0) - by_row(np.minimum, log, 0.0)
    return spans / (np.diff(log.weights.indptr) - 1).clip(1)


def tells_order(log: Log) -> bool:
    """Tell whether a log has times, and they are not the same for all of each user's items."""
    return log.times is not None and bool(_gaps(log).any())


class Calendar(NamedTuple):
    """When a log ends, and how long its usual user waits between two items."""

    end: float
    usual_gap: float

    @classmethod
    def of(cls, log: Log) -> "Calendar":
        gaps = _gaps(log)[np.diff(log.weights.indptr) > 1]
        return cls(float(np.max(log.times)), float(np.median(gaps)) if len(gaps) else 0.0)

    def presents(self, log: Log) -> Array:
        """Return the time at which each user is served: the log's end, unless they left before."""
        if log.times is None:
            return np.full(log.weights.shape[0], self.end)
        last, gaps = by_row(np.maximum, log, self.end), np.maximum(_gaps(log), self.usual_gap)
        return np.maximum(last, np.minimum(last + _PATIENCE * gaps, self.end))


def as_views(log: Log, presents: Array | None) -> dict[str, Any]:
    """Return a log in a form that can be cut into blocks. Items without times are all recent."""
    weights = log.weights
    if presents is None:
        return {"weights": weights}
    times = presents[row_ids(weights)] if log.times is None else log.times
    timed = make_csr(times, weights.indices, weights.indptr, weights.shape[1])
    return {"weights": weights, "times": timed, "presents": presents}


# Users.


def keys_of_users(X: Any, n_users: int) -> Array:
    """Return a 64-bit digest of each user's id, or 0 where X has no ids."""
    if (users := users_of(X)) is None:
        return np.zeros(n_users, np.uint64)
    ids = (str(user).encode(errors="surrogatepass") for user in users.tolist())
    digests = bytearray().join(blake2b(one, digest_size=8).digest() for one in ids)
    return np.frombuffer(digests, "<u8")


def _rows_of_keys(known: Array, keys: Array) -> Array:
    """Return the first row of `known` that has each key, or -1. The key 0 is nobody's."""
    order = np.argsort(known, kind="stable")
    rows = order[np.searchsorted(known, keys, sorter=order).clip(max=len(known) - 1)]
    return np.where((known[rows] == keys) & (keys != 0), rows, -1)


def _merged(log: Log, more: Log, rows: Array, now: Any) -> Log:
    """Add each row of `more` to one of these `rows`, which may lie past the log's end.

    If only the log has times, a row's new items get the time `now`, which may differ by row.
    """
    old, new, times = log.weights, more.weights, None
    if log.times is not None:
        usual = np.broadcast_to(now, len(rows))[row_ids(new)]
        times = np.r_[log.times, usual if more.times is None else more.times]
    entries = np.r_[row_ids(old), rows[row_ids(new)]], np.r_[old.indices, new.indices]
    shape = max(old.shape[0], rows.max(initial=0) + 1), new.shape[1]
    return Log.of_entries(*entries, np.r_[old.data, new.data], times, shape)


def with_later(log: Log, later: Log | None) -> Log:
    """Return both parts as one log. A later item has its user's mean weight."""
    if later is None:
        return log
    lengths, new = np.diff(log.weights.indptr), later.keep(~is_in(log.weights, later.weights))
    usual = np.where(lengths, log.weights.sum(axis=1) / lengths.clip(1), 1)
    new = new._replace(weights=scaled(ones_like(new.weights), rows=usual))
    now = Calendar.of(log).presents(log) if log.times is not None and log.weights.nnz else 0.0
    return _merged(log, new, np.arange(len(lengths)), now)


@dataclass(frozen=True, eq=False)
class KnownUsers:
    """The log that a model has learnt, which recognises its users by their ids or their items."""

    keys: Array
    log: Log

    @cached_property
    def calendar(self) -> Calendar | None:
        return None if self.log.times is None else Calendar.of(self.log)

    @cached_property
    def _records(self) -> Records:
        return Records(ones_like(self.log.weights))

    def _have_twins(self, items: Csr) -> Array:
        """Mark the rows that have the items of a known user, or nearly so."""
        return self._records.repeats_in(ones_like(items[:, : self.log.weights.shape[1]]))

    def count_known(self, X: Any, items: Csr) -> Array:
        """Count the `items` in each row that are stored under the id that the row has in X."""
        rows = _rows_of_keys(self.keys, keys_of_users(X, items.shape[0]))
        counts = np.bincount(row_ids(items), is_in(self.log.weights[rows], items), len(rows))
        return counts.astype(int) * (rows >= 0)

    def recognise(self, X: Any, items: Csr) -> Array:
        """Mark the known users: by their id and any item, or else by all their `items`."""
        is_twin = self._have_twins(items)
        if users_of(X) is not None and self.keys.all():
            is_twin &= np.diff(items.indptr) >= _TELLING_ITEMS
        return is_twin | (self.count_known(X, items) > 0)

    def with_more(self, X: Any, log: Log, later: Log | None) -> tuple[Array, Log]:
        """Return the keys and the log after further events. New users follow the known ones."""
        keys = keys_of_users(X, log.weights.shape[0])
        is_new = _rows_of_keys(self.keys, keys) < 0
        is_telling = is_new & (np.diff(log.weights.indptr) >= _TELLING_ITEMS)
        if is_telling.mean() > 0.5 and self._have_twins(log.weights)[is_telling].mean() > 0.5:
            warn("Most of these users are in the model already, and will now count twice.")
        is_new &= (keys == 0) | (_rows_of_keys(keys, keys) == np.arange(len(keys)))
        everyone = np.r_[self.keys, keys[is_new]]
        rows = np.where(is_new, len(self.keys) + is_new.cumsum() - 1, _rows_of_keys(everyone, keys))
        now = self.calendar and self.calendar.end
        return everyone, _merged(self.log, with_later(log, later), rows, now)
