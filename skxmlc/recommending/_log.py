"""Read each user's items, in any of their forms, into one matrix of weights."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.messages import count_of, warn
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import as_csr, check_intact, make_csr, row_ids
from skxmlc.labels import (
    CLASSES,
    DENSE,
    LabelSets,
    LabelVocabulary,
    Target,
    frame_values,
    frame_vocabulary,
    hint_at_ids,
    is_frame,
    is_multi_hot,
    is_numbering,
    match_labels,
    on_joined_labels,
    preview_names,
    read_target,
    succession_of,
    unwrap_rows,
)
from skxmlc.recommending._interactions import Interactions, with_entries

_READ_IT = "Read a table with a line per user and item by skxmlc.datasets.load_interactions."


def with_values(matrix: Csr, values: Array) -> Csr:
    return make_csr(
        values.astype(VALUE, copy=False), matrix.indices, matrix.indptr, matrix.shape[1]
    )


def ones_like(matrix: Csr, dtype: Any = VALUE) -> Csr:
    return make_csr(np.ones(matrix.nnz, dtype), matrix.indices, matrix.indptr, matrix.shape[1])


def scaled(matrix: Csr, rows: Array | None = None, columns: Array | None = None) -> Csr:
    """Multiply each entry by the factors of its row and of its column."""
    values = matrix.data if rows is None else matrix.data * rows[row_ids(matrix)]
    return with_values(matrix, values if columns is None else values * columns[matrix.indices])


def sizes_of(log: Csr) -> tuple[Array, Array]:
    """Return each user's number of items and each item's number of users, 1 at least."""
    counts = np.diff(log.indptr), np.bincount(log.indices, minlength=log.shape[1])
    return counts[0].clip(1).astype(VALUE), counts[1].clip(1).astype(VALUE)


def damped(log: Csr) -> Csr:
    """Put weights on a scale where a user's usual one is 1, and a far larger one is only a few."""
    if (log.data == 1).all():
        return log
    rows, logs = row_ids(log), np.log(log.data)
    usual = np.bincount(rows, logs, log.shape[0]) / np.diff(log.indptr).clip(1)
    return with_values(log, np.logaddexp2(0, (logs - usual[rows]).clip(-5) / np.log(2)))


def _weights_in(matrix: Any) -> Csr:
    """Return a matrix's values. Of an entry that is stored twice, the larger one counts."""
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, with a column for each item. {_READ_IT}")
    weights = as_csr(matrix, "X")
    if sp.issparse(matrix) and weights.nnz < matrix.nnz:
        entries = matrix.tocoo()
        order = np.lexsort((-entries.data.astype(float), entries.col, entries.row))
        rows, columns, values = entries.row[order], entries.col[order], entries.data[order]
        _check_weights(values)
        first = (np.diff(rows, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
        once = sp.coo_array((values[first], (rows[first], columns[first])), matrix.shape)
        return as_csr(once, "X")
    return weights


def _check_weights(values: Array) -> None:
    if len(wrong := values[~(np.isfinite(values) & (values >= 0))]):
        raise ValueError(
            f"X holds {wrong[0]}, but the weight of an item must be finite and not negative. "
            "Write 0 for an item that a user does not have."
        )


def read_log(X: Any) -> tuple[Csr, Target]:
    """Return each user's items as canonical CSR of weights, and as labels in the form of X."""
    X = unwrap_rows(X)
    if isinstance(X, list | tuple) and is_multi_hot(X, 1) and not is_multi_hot(X, 3):
        X = LabelSets(X)  # So short a row lists the items 0 and 1, and is no indicator.
    if sp.issparse(X) or is_frame(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf"):
        values = frame_values(X)
        if sp.issparse(values):
            check_intact(values, "X")
        weights = _weights_in(values)
        if sp.issparse(values):
            kind = sp.csr_matrix if isinstance(values, sp.spmatrix) else sp.csr_array
            items = read_target(kind(ones_like(weights, np.int32)), "X")
        else:
            items = read_target(ones_like(weights, np.int32), "X")._replace(form=DENSE)
        items = items._replace(vocabulary=frame_vocabulary(X) or items.vocabulary)
    elif X is None or isinstance(X, str | dict) or (items := read_target(X, "X")).form == CLASSES:
        raise ValueError(
            "X must have a row of items for each user: a sparse matrix, LabelSets or a list of "
            f"lists. Write [items] for a single user. {_READ_IT}"
        )
    elif isinstance(X, Interactions) and X.weights is not None:
        _check_weights(X.weights)
        weights = with_values(items.indicator, np.maximum(X.weights, np.finfo(VALUE).tiny))
    else:
        weights = ones_like(items.indicator)
    _check_weights(weights.data)
    return weights, items


def log_on(X: Any, known: LabelVocabulary) -> Csr:
    """Return the weights in a model's columns, and warn of the items that the model lacks."""
    weights, items = read_log(X)
    own = items.vocabulary
    by_id = own.has_ids and (known.has_ids or len(own) != len(known) or own.ids.dtype.kind in "iu")
    match = match_labels(own, known, "X", "ids" if by_id else "labels")
    if len(unknown := match.unknown(weights.indices)):
        warn(
            f"X holds {count_of(len(unknown), 'item')} that the model does not know, and passes "
            f"over: {preview_names(unknown)}. It knows {preview_names(known)}."
            f"{hint_at_ids(unknown, known) or ' partial_fit adds items.'}"
        )
    return in_use(match.move(weights), known)


def in_use(log: Csr, items: LabelVocabulary) -> Csr:
    """Return the log in which a user of a replaced item has its successor instead."""
    if not items.replaced_by or (succession := succession_of(items)) is None:
        return log
    places = row_ids(log), succession.successors[log.indices]
    return _weights_in(sp.coo_array((log.data, places), log.shape))


def read_logs(X: Any, y: Any, known: LabelVocabulary | None) -> tuple[Csr, Target, Target | None]:
    """Return the weights, the items of X, and those of y unless they are the same.

    All three have the same columns: the `known` items, followed by any others.
    """
    weights, items = read_log(X)
    later = None if y is None else read_log(y)[1]
    if later is not None:
        if later.indicator.shape[0] != weights.shape[0]:
            raise ValueError(
                f"X has {weights.shape[0]} rows, but y has {later.indicator.shape[0]}. y must hold "
                "later items of the same users, in the same order, as load_interactions reads them "
                "with users=X.users."
            )
        if isinstance(X, Interactions) and isinstance(y, Interactions):
            _refuse_other_users(X.users, y.users)
        named = later.vocabulary
        are_columns = named.ids.dtype.kind in "iu" and not isinstance(y, LabelSets)
        names_columns = not are_columns or is_numbering(named.ids)
        if not items.vocabulary.has_ids and names_columns and len(named) == weights.shape[1]:
            items = items._replace(vocabulary=named)
        if known is not None:  # A rule has put the new items of y in this order.
            known = on_joined_labels(later, known).vocabulary
        items = items._replace(form=later.form, dtype=later.dtype)
    weighted = items._replace(indicator=weights)
    if known is not None:
        weighted = on_joined_labels(weighted, known)
    if later is not None:
        later = on_joined_labels(later, weighted.vocabulary)
        weighted = Target(widened(weighted.indicator, len(later.vocabulary)), *later[1:])
    weights = weighted.indicator
    items = weighted._replace(indicator=ones_like(weights, np.int8))
    is_same = later is None or not (later.indicator != items.indicator).nnz
    return weights, items, None if is_same else later


def _refuse_other_users(earlier: Array, later: Array) -> None:
    if len(rows := np.flatnonzero(earlier.astype(str) != later.astype(str))):
        raise ValueError(
            f"Row {rows[0]} is the user {earlier.item(rows[0])!r} in X, but {later.item(rows[0])!r}"
            " in y. Read the later items with load_interactions(path, users=X.users)."
        )


def widened(log: Csr, n_items: int) -> Csr:
    return make_csr(log.data, log.indices, log.indptr, n_items)


def refuse_table_of_pairs(X: Any, weights: Csr) -> None:
    """Refuse a dense table that nearly has no zeros, whose numbers must be ids and not weights."""
    is_full = weights.nnz > 0.9 * weights.shape[0] * weights.shape[1]
    if is_full and (is_frame(X) or isinstance(X, np.ndarray)) and weights.data.max() > 1:
        raise ValueError(
            f"X is a table of shape {weights.shape} with hardly any zeros, so it cannot have a row "
            f"for each user and a column for each item. {_READ_IT}"
        )


def as_given(X: Any, kept: Array, *, weighted: bool = True) -> Any:
    """Return X with only the entries of `read_log` that a mask keeps, in the same form.

    A matrix becomes an indicator unless it is to stay `weighted`.
    """
    weights, items = read_log(X)
    part = keep_entries(weights, kept)
    if isinstance(X, Interactions):
        return with_entries(X, slice(None), ones_like(part), np.flatnonzero(kept), X.vocabulary)
    if items.vocabulary.has_ids:
        return items._replace(indicator=ones_like(part, np.int8)).as_label_sets()
    part = part if weighted else ones_like(part)
    return items._replace(indicator=part, dtype="float32").as_given()
