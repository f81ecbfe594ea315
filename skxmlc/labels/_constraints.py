"""The one object that tells every rule what a row may be given, and its arguments' readers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_budget, check_k, keys_of
from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.select import keep_entries, store_all, top_k
from skxmlc._core.sparse import Rows, as_csr, make_csr, row_blocks
from skxmlc.labels._frames import frame_values, frame_vocabulary, is_frame, per_label, unwrap_rows
from skxmlc.labels._ids import is_collection
from skxmlc.labels._label_sets import LabelSets, flatten_rows, is_multi_hot
from skxmlc.labels._matching import Kind, match_labels, refuse_unknown, shares_labels
from skxmlc.labels._ranking import Ranking, make_ranking
from skxmlc.labels._succession import rows_in_use, with_retired
from skxmlc.labels._target import read_target
from skxmlc.labels._vocabulary import LabelVocabulary, as_vocabulary

DEFAULT_K = 5

_MOST_PLACES = 1_000_000_000  # The limit on k times the rows.


@kernel
def _mark_excluded(
    excluded: Rows, indptr: Array, columns: Array, last_row: Array, marks: Array
) -> None:
    for row in range(len(indptr) - 1):
        for at in range(excluded.indptr[row], excluded.indptr[row + 1]):
            last_row[np.uint32(excluded.indices[at])] = row
        for at in range(indptr[row], indptr[row + 1]):
            marks[at] |= last_row[np.uint32(columns[at])] == row


@kernel
def _fill(excluded: Rows, budgets: Array, spares: Array, last_row: Array, columns: Array) -> None:
    for row in range(len(columns)):
        size = 0
        while size < budgets[row] and columns[row, size] >= 0:
            last_row[columns[row, size]] = row
            size += 1
        if size == budgets[row]:
            continue
        for at in range(excluded.indptr[row], excluded.indptr[row + 1]):
            last_row[excluded.indices[at]] = row
        for label in spares:
            if size == budgets[row]:
                break
            if last_row[label] != row:
                columns[row, size] = label
                size += 1


@dataclass(frozen=True)
class Constraints:
    """What each row of a batch may be given. `Constraints(k)` is a plain budget."""

    k: int | None  # The largest budget, and so the width of a ranking. None is no budget.
    budgets: Array | None = None  # Each row's budget, if the user gave one per row.
    barred: Array | None = None  # A mask of the labels that are excluded from all rows.
    excluded: Csr | None = None  # Each row's other excluded labels.
    # Each label's least probability, unless all are 0. It is float32, as probabilities are kept, so
    # that 0.7 is not below 0.7.
    min_proba: Array | None = None

    @property
    def excludes(self) -> bool:
        return self.barred is not None or self.excluded is not None

    @property
    def is_plain(self) -> bool:
        return self.budgets is None and not self.excludes and self.min_proba is None

    @property
    def budget(self) -> Any:
        """The budget as it was asked for: a number, one for each row, or None."""
        return self.k if self.budgets is None else self.budgets

    @property
    def mean_budget(self) -> Any:
        """What precision divides a batch's hits per row by."""
        return self.k if self.budgets is None else float(self.budgets.mean()) or 1

    def take(self, rows: Any) -> "Constraints":
        """Return the constraints of some of the rows."""
        return replace(
            self,
            budgets=None if self.budgets is None else self.budgets[rows],
            excluded=None if self.excluded is None else self.excluded[rows],
        )

    def row_budgets(self, n_rows: int, width: int) -> Array:
        """Return each row's budget, where no row can have more than `width` labels."""
        budgets = np.full(n_rows, self.k or width) if self.budgets is None else self.budgets
        return np.minimum(budgets, width).astype(INDEX)

    def count_excluded(self, n_rows: int) -> Array:
        counts = np.full(n_rows, 0 if self.barred is None else self.barred.sum(), np.int64)
        return counts if self.excluded is None else counts + np.diff(self.excluded.indptr)

    def excluded_rows(self, n_rows: int) -> Rows:
        """Return the exclusions by row as a kernel takes them, which reads no values."""
        indptr, indices = np.zeros(n_rows + 1, np.int64), np.empty(0, INDEX)
        if self.excluded is not None:
            indptr, indices = self.excluded.indptr, self.excluded.indices
        return Rows(readonly(indptr, np.int64), readonly(indices, INDEX), readonly([], VALUE))

    def is_excluded(self, indptr: Array, columns: Array) -> Array:
        """Tell for each row's run of columns which of them are excluded."""
        marks = np.zeros(len(columns), bool) if self.barred is None else self.barred[columns]
        if self.excluded is not None:
            n_rows, n_labels = self.excluded.shape
            if len(indptr) != n_rows + 1:
                raise ValueError(f"exclude has {n_rows} rows, but {len(indptr) - 1} are scored.")
            runs = readonly(indptr, np.int64), readonly(columns, INDEX)
            _mark_excluded(self.excluded_rows(n_rows), *runs, np.full(n_labels, -1, INDEX), marks)
        return marks

    def without_excluded(self, matrix: Csr) -> Csr:
        if not self.excludes:
            return matrix
        return keep_entries(matrix, ~self.is_excluded(matrix.indptr, matrix.indices))

    def floors(self, columns: Any) -> Any:
        """Return the least probability of each of these labels."""
        return VALUE(0) if self.min_proba is None else self.min_proba[columns]

    def is_likely(self, candidates: Csr) -> Array:
        """Tell which of the stored probabilities reach their label's least one."""
        return candidates.data.astype(VALUE, copy=False) >= self.floors(candidates.indices)

    def offered(self, candidates: Csr) -> Csr:
        """Return the candidates that a rule may choose from."""
        if self.min_proba is not None:
            candidates = keep_entries(candidates, self.is_likely(candidates))
        return self.without_excluded(candidates)

    def cut(self, columns: Array, scores: Array) -> None:
        """Replace the labels beyond each row's own budget with padding, in place."""
        if self.budgets is not None:
            beyond = np.arange(columns.shape[1]) >= self.budgets[:, None]
            columns[beyond], scores[beyond] = -1, 0

    def fill(self, columns: Array, n_labels: int, preference: Array | None = None) -> None:
        """Fill short rows with the allowed labels of highest preference, or else of lowest column.

        Such a label has no probability, so under `min_proba` there is none.
        """
        if self.min_proba is not None or not np.logical_or.reduce(columns[:, -1:] < 0, None):
            return
        n_rows, width = columns.shape
        n_spares = min(n_labels, width + int(self.count_excluded(n_rows).max()))
        spares = (
            np.arange(n_spares) if preference is None else top_k(preference[None], n_spares)[0][0]
        )
        spares = readonly(spares if self.barred is None else spares[~self.barred[spares]], INDEX)
        budgets, last_row = self.row_budgets(n_rows, width), np.full(n_labels, -1, INDEX)
        _fill(self.excluded_rows(n_rows), budgets, spares, last_row, columns)

    def best(self, scores: Any) -> tuple[Array, Array]:
        """Return the columns and scores of each row's best allowed labels, best first.

        `scores` is an ndarray or canonical CSR, or `Rows` under a plain budget. Without a budget it
        must be CSR, and every allowed entry is returned.
        """
        if type(scores) is Rows:
            columns, values = top_k(scores, self.k or 0)
        elif sp.issparse(scores):
            offered = self.offered(scores)
            columns, values = top_k(offered, self.k or np.diff(offered.indptr).max())
        elif self.is_plain:
            columns, values = top_k(scores, self.k or 0)
        else:
            parts = [self.take(r).best(store_all(scores[r])) for r in row_blocks(scores)]
            columns, values = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
        self.cut(columns, values)
        return columns, values

    def rank(
        self, scores: Any, labels: LabelVocabulary, *, fill: bool = True, probable: bool = True
    ) -> Ranking:
        """Return the ranking of each row's `best` labels.

        With `fill`, other labels fill up a row that has fewer than its budget. `probable` says
        that the scores are probabilities.
        """
        columns, values = self.best(scores)
        if fill and self.k:
            self.fill(columns, labels.ids.size)
        return make_ranking(
            columns, values, values.copy() if probable else None, labels, self.budget
        )


def read_budgets(k: Any, n_rows: int) -> tuple[int | None, Array | None]:
    """Return the largest budget, and each row's if `k` has one for each row."""
    if isinstance(k, int) or not is_collection(k) or getattr(k, "ndim", 1) == 0:
        return check_k(k), None
    budgets = np.asarray(k)
    if budgets.shape != (n_rows,):
        raise ValueError(
            f"k has shape {budgets.shape}, but there are {n_rows} rows. Give one integer, or one "
            "for each row."
        )
    if budgets.dtype.kind not in "iu":
        raise ValueError(f"k must hold integers, but holds {budgets.dtype}.")
    if budgets.min(initial=0) < 0:
        raise ValueError(
            f"k may not be negative, but is {budgets.min()} in row {budgets.argmin()}."
        )
    budgets = np.minimum(budgets.astype(np.uint64), np.iinfo(INDEX).max).astype(np.int64)
    return int(budgets.max(initial=1)), budgets


def read_exclusions(
    exclude: Any, vocabulary: LabelVocabulary, n_rows: int, *, strict: bool = True
) -> tuple[Array | None, Csr | None]:
    """Return the `barred` and `excluded` of `Constraints`. `strict` refuses unknown labels."""
    if exclude is None:
        return None, None
    chosen: Any = read_label_choice(exclude, vocabulary, n_rows, "exclude", strict=strict)
    if sp.issparse(chosen):
        return None, chosen if chosen.nnz else None
    return chosen if chosen.any() else None, None


def read_floors(min_proba: Any, vocabulary: LabelVocabulary) -> Array | None:
    """Return the `min_proba` of `Constraints`. A label that a dict leaves out has no floor."""
    if min_proba is None:
        return None
    wanted = "min_proba must be a number from 0 to 1, or one for each label"
    if not (isinstance(min_proba, Mapping) or is_collection(min_proba)) and (
        isinstance(min_proba, bool) or not isinstance(min_proba, Real) or np.isnan(float(min_proba))
    ):
        raise ValueError(f"{wanted}, but is {min_proba!r:.60}.")
    if isinstance(min_proba, Real) and 0 <= float(min_proba) <= 1:
        return np.broadcast_to(VALUE(min_proba), len(vocabulary)) if min_proba else None
    floors = per_label(min_proba, vocabulary, "min_proba", missing=0)
    if (outside := (floors < 0) | (floors > 1)).any():
        raise ValueError(f"{wanted}, but holds {floors[outside][0]:g}.")
    return readonly(floors, VALUE) if floors.any() else None


def make_constraints(
    vocabulary: LabelVocabulary, n_rows: int, k: Any, exclude: Any = None, min_proba: Any = None,
    never: Csr | None = None,
) -> Constraints:  # fmt: skip
    """Check a user's arguments against a batch, and bar the retired labels.

    `never` is canonical CSR of the labels that the model itself excludes from each row.
    """
    k, budgets = read_budgets(k, n_rows)
    k = check_budget(k, len(vocabulary))
    if k is not None and k * n_rows > _MOST_PLACES:
        raise ValueError(
            f"k={k:,} labels for each of {n_rows:,} rows is above the limit of {_MOST_PLACES:,} in "
            "one call. Lower k, or pass the rows in parts."
        )
    floors = read_floors(min_proba, vocabulary)
    barred, excluded = read_exclusions(exclude, vocabulary, n_rows)
    barred = with_retired(barred, vocabulary)
    excluded = None if excluded is None else rows_in_use(excluded, vocabulary)
    if never is not None and never.nnz:
        excluded = never if excluded is None else excluded.astype(bool) + never
    if barred is not None and excluded is not None:
        excluded = keep_entries(excluded, ~barred[excluded.indices])
    budgets = None if budgets is None else np.minimum(budgets, len(vocabulary))
    return Constraints(k, budgets, barred, excluded, floors)


def read_label_choice(
    labels: Any, vocabulary: LabelVocabulary, n_rows: int, name: str, *, strict: bool = True
) -> Array | Csr:
    """Return a mask of the labels that are named for all rows, or canonical CSR of each row's.

    Labels that the vocabulary lacks are refused if `strict`, and are otherwise passed over.
    """
    if isinstance(labels, Mapping | Iterator):  # An iterator would be empty when read again.
        raise ValueError(
            f"{name} must be a list of labels, or have a list of labels for each row, but is a "
            f"{type(labels).__name__}."
        )
    labels = unwrap_rows(labels)
    if isinstance(labels, LabelSets | Ranking):
        target = read_target(labels, name)
        chosen = _by_id(target.indicator, target.vocabulary, vocabulary, name, strict)
    elif sp.issparse(labels) or is_frame(labels):
        chosen = _from_matrix(labels, vocabulary, name, strict)
    else:
        if not isinstance(labels, np.ndarray) or labels.ndim < 2:
            single = not is_collection(labels) or getattr(labels, "ndim", 1) == 0
            keys, labels = keys_of(labels), [np.asarray(labels).item()] if single else list(labels)
            if not any(map(is_collection, labels)):
                return _for_all_rows(labels, keys, vocabulary, name, strict)
        chosen = _from_rows(labels, vocabulary, name, strict)
    if chosen.shape[0] != n_rows:
        raise ValueError(
            f"{name} has {chosen.shape[0]} rows, but there are {n_rows} rows to label. Give it one "
            "row for each, or a flat list of labels that holds for all rows."
        )
    return chosen


def _columns_of(ids: list[Any], vocabulary: LabelVocabulary, name: str, strict: bool) -> Array:
    columns = vocabulary.columns_of(ids)
    if strict:
        refuse_unknown([ids[at] for at in np.flatnonzero(columns < 0)], vocabulary, name)
    return columns


def _for_all_rows(
    ids: list[Any], keys: Any, vocabulary: LabelVocabulary, name: str, strict: bool
) -> Array:
    """Return the mask of listed ids, or of flags, which go by their `keys` if they have any."""
    flags = bool(ids) and all(isinstance(label, bool | np.bool_) for label in ids)
    if flags and vocabulary.ids.dtype != bool:
        if keys is not None:
            own = as_vocabulary(keys, name)
            kind: Kind = "keys" if shares_labels(own, vocabulary) else "renamed"
            match = match_labels(own, vocabulary, name, kind)
            if strict:
                match.refuse_unknown(np.flatnonzero(ids)).warn_of_mistaken_keys()
            return np.append(ids, False)[match.places]
        if len(ids) != len(vocabulary):
            raise ValueError(
                f"{name} is a mask of {len(ids)} entries, but there are {len(vocabulary)} labels."
            )
        return np.array(ids)
    if len(ids) == len(vocabulary) > 2 and is_multi_hot([ids], least_width=1):
        raise ValueError(
            f"{name} has a 0 or 1 for each label, so it may be a mask or ids. Pass booleans for a "
            "mask, or else each id once."
        )
    columns = _columns_of(ids, vocabulary, name, strict)
    return np.bincount(columns[columns >= 0], minlength=len(vocabulary)) > 0


def _from_rows(rows: Any, vocabulary: LabelVocabulary, name: str, strict: bool) -> Csr:
    """Read rows as lists of ids, or as a matrix if they are equally long runs of 0 and 1."""
    least_width = 2 if len(vocabulary) == 2 else 3
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf":
        flags = rows.shape[1] >= least_width and ((rows == 0) | (rows == 1)).all()
        if flags or rows.dtype.kind in "bf" or rows.ndim > 2:
            return _from_matrix(rows, vocabulary, name, strict)
        rows = rows if -1 in vocabulary else [row[row != -1] for row in rows]
    elif is_multi_hot(rows, least_width):
        return _from_matrix(np.array([list(row) for row in rows]), vocabulary, name, strict)
    ids, indptr = flatten_rows(rows, name)
    columns = _columns_of(ids, vocabulary, name, strict)
    return as_csr(make_csr(columns >= 0, columns.clip(0), indptr, len(vocabulary)), name, bool)


def _from_matrix(matrix: Any, vocabulary: LabelVocabulary, name: str, strict: bool) -> Csr:
    """Return the entries other than 0, so that ratings and counts serve as they are."""
    own, values = frame_vocabulary(matrix), frame_values(matrix)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} is a table, so it must hold numbers, with a column per label.")
    values = as_csr(values, name, np.float64 if values.dtype.kind == "f" else bool)
    if values.dtype.kind == "f" and np.isnan(values.data).any():
        raise ValueError(f"{name} contains NaN. Write 0 for the labels that it does not mean.")
    chosen = make_csr(np.ones(values.nnz, bool), values.indices, values.indptr, values.shape[1])
    if own is not None:
        return _by_id(chosen, own, vocabulary, name, strict)
    if chosen.shape[1] != len(vocabulary):
        raise ValueError(
            f"{name} has {chosen.shape[1]} columns, but there are {len(vocabulary)} labels. Give "
            f"it a column for each label, or name its columns with LabelSets({name}, classes=...)."
        )
    return chosen


def _by_id(
    chosen: Csr, own: LabelVocabulary, vocabulary: LabelVocabulary, name: str, strict: bool
) -> Csr:
    match = match_labels(own, vocabulary, name, "labels" if len(own) == len(vocabulary) else "ids")
    return (match.refuse_unknown(chosen.indices) if strict else match).move(chosen)
