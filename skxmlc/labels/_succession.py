"""Apply an edition: hand the rows, counts and scores of replaced labels to their successors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, offsets_of
from skxmlc._core.saving import derived
from skxmlc._core.sparse import make_csr, row_ids
from skxmlc.labels._vocabulary import LabelVocabulary

PairScorer = Callable[[Array, Array], Array]  # Takes rows and columns; gives each pair's score.
# What scores are, which says how those of merged labels add up; see `combine`.
PROBABILITIES, EXCLUSIVE, MARGINS = "probabilities", "exclusive", "margins"


class Succession(NamedTuple):
    """What has become of each column of a vocabulary that retires some labels."""

    successors: Array  # The column in which each label's rows count, which is mostly its own.
    retired: Array  # A mask.
    heirs: Array  # The column that is suggested in each label's place, or -1 if none is.

    def in_use(self, columns: Array) -> Array:
        """Return the heirs of some columns, among which -1 is padding."""
        return np.where(columns >= 0, self.heirs[columns], -1)

    def totals(self, by_label: Array) -> Array:
        """Add each replaced label's count to its successor's, and leave it none."""
        return np.bincount(self.successors, by_label, len(by_label))

    def scores(self, matrix: Csr, kind: str = PROBABILITIES) -> Csr:
        """Return canonical CSR in which heirs have the scores, and no retired label has any."""
        if not self.retired[matrix.indices].any():
            return matrix
        heirs, (n_rows, n_labels) = self.heirs[matrix.indices], matrix.shape
        keys = (row_ids(matrix).astype(OFFSET) * n_labels + heirs)[heirs >= 0]
        keys, groups = np.unique(keys, return_inverse=True)
        values = combine(matrix.data[heirs >= 0], groups, len(keys), kind).astype(matrix.dtype)
        indptr = offsets_of(np.bincount(keys // n_labels, minlength=n_rows))
        return make_csr(values, keys % n_labels, indptr, n_labels)

    def members(self, columns: Array) -> tuple[Array, Array]:
        """List the labels that each of `columns` stands for: its place, and each one's column."""
        kept = np.flatnonzero(self.heirs >= 0)
        by_heir = kept[np.argsort(self.heirs[kept], kind="stable")]
        starts = offsets_of(np.bincount(self.heirs[kept], minlength=len(self.heirs)))
        sizes = starts[columns + 1] - starts[columns]
        places = np.repeat(np.arange(len(columns)), sizes)
        within = np.arange(len(places)) - offsets_of(sizes)[places]
        return places, by_heir[starts[columns][places] + within].astype(INDEX)

    def pair_scores(
        self, score: PairScorer, rows: Array, columns: Array, kind: str = PROBABILITIES
    ) -> Array:
        """Score each pair by all the labels that its column stands for; a retired one gets 0."""
        places, members = self.members(columns)
        values = score(rows[places], members) if len(places) else np.empty(0, VALUE)
        return combine(values, places, len(rows), kind).astype(values.dtype)

    def best_members(self, score: PairScorer, rows: Array, columns: Array) -> Array:
        """Return the column that adds most to each pair's score, or its own if none adds any."""
        places, members = self.members(columns)
        best = np.array(columns)
        if (members != columns[places]).any():
            values = score(rows[places], members)
            order = np.flatnonzero(values)[np.argsort(values[values != 0], kind="stable")]
            best[places[order]] = members[order]  # The last write, of the highest, stays.
        return best


def succession_of(vocabulary: LabelVocabulary | None) -> Succession | None:
    """Return what has become of each label, or None if all are in use."""
    return None if vocabulary is None or not vocabulary._retired else _succession_of(vocabulary)


@derived("_retired")
def _succession_of(vocabulary: LabelVocabulary) -> Succession:
    retired = np.zeros(len(vocabulary), bool)
    retired[vocabulary.columns_of(vocabulary._retired)] = True
    successors = vocabulary._columns_in_use(vocabulary.ids)
    return Succession(successors, retired, np.where(retired[successors], -1, successors))


def columns_in_use(vocabulary: LabelVocabulary) -> Array:
    """Return the column in which each label's rows count, which is mostly its own."""
    succession = succession_of(vocabulary)
    return np.arange(len(vocabulary)) if succession is None else succession.successors


def retired_mask(vocabulary: LabelVocabulary) -> Array:
    succession = succession_of(vocabulary)
    return np.zeros(len(vocabulary), bool) if succession is None else succession.retired


def proposals_in_use(columns: Array, vocabulary: LabelVocabulary | None) -> Array:
    """Put successors in place of the retired labels among some columns, or -1 if they have none."""
    return (
        columns if (succession := succession_of(vocabulary)) is None else succession.in_use(columns)
    )


def counts_in_use(counts: Array, vocabulary: LabelVocabulary, n_rows: float) -> Array:
    """Add each replaced label's number of rows to its successor's, which has `n_rows` at most."""
    succession = succession_of(vocabulary)
    return counts if succession is None else np.minimum(succession.totals(counts), n_rows)


def rows_in_use(indicator: Csr, vocabulary: LabelVocabulary) -> Csr:
    """Return an indicator in which the rows of each replaced label have its successor instead."""
    succession = succession_of(vocabulary)
    if succession is None or not succession.retired[indicator.indices].any():
        return indicator
    return merge_columns(indicator, succession.successors, len(vocabulary))


def scores_in_use(proba: Csr, vocabulary: LabelVocabulary) -> Csr:
    """Return probabilities from elsewhere with successors in place of the retired labels."""
    return proba if (succession := succession_of(vocabulary)) is None else succession.scores(proba)


def with_retired(barred: Array | None, vocabulary: LabelVocabulary) -> Array | None:
    """Add the retired labels to a mask, in which a replaced label means its successor."""
    if (succession := succession_of(vocabulary)) is None:
        return barred
    return succession.retired | (False if barred is None else succession.totals(barred) > 0)


def largest_predecessors(vocabulary: LabelVocabulary, counts: Array) -> Array:
    """Swap each successor without rows with the column of the largest label that it stands for."""
    takers, swapped = np.flatnonzero(counts == 0), np.arange(len(counts))
    if (succession := succession_of(vocabulary)) is not None:
        givers = succession.best_members(lambda _, columns: counts[columns], takers, takers)
        swapped[takers], swapped[givers] = givers, takers
    return swapped


def carried_over(values: Array, counts: Array, old: LabelVocabulary, new: LabelVocabulary) -> Array:
    """Return for the `new` labels what was learnt of the `old` ones, which have these `counts`.

    `values` has a column for each label. A new label gets the median of the rarest old labels in
    use. A successor gets the column of the most frequent label that it stands for.
    """
    gone, n_new = succession_of(old), len(new) - len(old)
    rarity = counts if gone is None else np.where(gone.retired, np.inf, counts)
    typical = np.median(values[:, rarity == rarity.min()], axis=1, keepdims=True)
    values = np.hstack([values, typical.repeat(n_new, axis=1)])
    if (succession := succession_of(new)) is None:
        return values
    counts, columns = np.pad(counts, (0, n_new)), np.arange(len(new))
    return values.take(succession.best_members(lambda _, j: counts[j], columns, columns), axis=1)


def combine(values: Array, groups: Array, n_groups: int, kind: str) -> Array:
    """Return one score for each group of labels that have become one. A 0 is no score.

    Probabilities give the chance of any of the labels, taken as independent, or their sum if the
    labels exclude each other. Of other scores the highest counts.
    """
    values, groups = values[values != 0].astype(np.float64), groups[values != 0]
    sizes, highest = np.bincount(groups, minlength=n_groups), np.full(n_groups, -np.inf)
    np.maximum.at(highest, groups, values)
    highest[sizes == 0] = 0
    if kind == MARGINS:
        return highest
    if kind == EXCLUSIVE:
        any_of = np.bincount(groups, values, n_groups).clip(max=1)
    else:
        any_of = -np.expm1(np.bincount(groups, np.log1p(-values.clip(0, 1 - 1e-16)), n_groups))
    n_outside = np.bincount(groups, (values < 0) | (values > 1), n_groups)
    return np.where((sizes > 1) & (n_outside == 0), any_of, highest)


def move_columns(matrix: Csr, columns: Array, n_columns: int) -> Csr:
    """Return a copy whose column j has moved to `columns[j]`, or is dropped where that is -1."""
    indices = columns[matrix.indices]
    kept = indices >= 0
    moved = make_csr(matrix.data[kept], indices[kept], offsets_of(kept)[matrix.indptr], n_columns)
    moved.sort_indices()
    return moved


def merge_columns(indicator: Csr, columns: Array, n_columns: int) -> Csr:
    """Like `move_columns`, for an indicator of which several columns may become one."""
    merged = move_columns(indicator, columns, n_columns)
    merged.sum_duplicates()
    merged.data[:] = 1
    return merged
