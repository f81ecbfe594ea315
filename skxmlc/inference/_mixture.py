"""A randomised rule: each row gets one of several linear rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skxmlc._core.checks import check_k, draw_seed, is_auto
from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr
from skxmlc._core.hashing import mix
from skxmlc._core.saving import Versioned, check_saved_array
from skxmlc._core.select import keep_entries, padded_to_csr, top_k
from skxmlc._core.sparse import row_ids
from skxmlc.inference._linear import constraints_on, pick_linear, read_candidates
from skxmlc.labels import (
    Constraints,
    LabelVocabulary,
    Ranking,
    column_numbers,
    make_ranking,
    match_labels,
)

KEY_LENGTH = 8  # How many of a row's top candidates its draw is keyed on.


class Mixture(Versioned):
    """Linear rules, of which each row draws one. :func:`frank_wolfe` finds them.

    If it was tuned on labels with ids, and later gets the same labels in another order, it matches
    them by id. Otherwise it reads the columns by position.

    Parameters
    ----------
    slopes, offsets : array-like of shape (n_rules, n_labels)
        Each rule ranks labels by ``slopes * probability + offsets``. They are kept as float32.
    weights : array-like of shape (n_rules,)
        The chance of each rule.
    k : int or None, default=5
        The budget.
    at_most : bool, default=False
        Leave out labels whose gain is not positive.

    Examples
    --------
    >>> from skxmlc.inference import Mixture
    >>> mixture = Mixture([[1, 1], [1, 9]], [[0, 0], [0, 0]], [0.75, 0.25], k=1)
    >>> mixture.marginals([[0.6, 0.2]]).toarray().tolist()
    [[0.75, 0.25]]
    """

    def __init__(
        self, slopes: Any, offsets: Any, weights: Any, *, k: int | None = 5, at_most: bool = False
    ) -> None:
        self.slopes, self.offsets = np.asarray(slopes, VALUE), np.asarray(offsets, VALUE)
        weights = np.asarray(weights, np.float64)
        shape = self.slopes.shape
        if len(shape) != 2 or self.offsets.shape != shape or weights.shape != shape[:1]:
            raise ValueError(
                "slopes and offsets must be rules x labels, with a weight for each rule."
            )
        finite = all(np.isfinite(part).all() for part in (self.slopes, self.offsets, weights))
        if not finite or (weights < 0).any() or not weights.any():
            raise ValueError("A mixture must be finite, and its weights not negative nor all zero.")
        self.weights: Array = weights / weights.sum()
        self.k, self.at_most = check_k(k), at_most
        self._vocabulary: LabelVocabulary | None = None  # That of the rows it was tuned on.

    def _check_loaded(self) -> None:
        check_saved_array(self.slopes, "slopes", VALUE, (len(self.weights), None))
        check_saved_array(self.offsets, "offsets", VALUE, self.slopes.shape)

    def _read(
        self, proba: Any, classes: Any, k: Any, exclude: Any, min_proba: Any
    ) -> tuple["Mixture", Csr, Constraints, LabelVocabulary]:
        """Check a call's arguments, and put the rules in the order of its labels."""
        rules, n_labels = self, self.slopes.shape[1]
        candidates, labels = read_candidates(proba, classes, width_of=column_numbers(n_labels))
        if len(labels) != n_labels:
            raise ValueError(f"proba has {len(labels)} columns, but the mixture has {n_labels}.")
        constraints = constraints_on(proba, labels, self.k if is_auto(k) else k, exclude, min_proba)
        if self._vocabulary is not None:
            match = match_labels(labels, self._vocabulary, "proba", "renamed").refuse_unknown()
            if not match.is_identity:
                rules = with_rules(self, lambda values: values.take(match.columns, axis=1))
        return rules, candidates, constraints, labels

    def predict(
        self,
        proba: Any,
        *,
        random_state: Any = 0,
        classes: Any = None,
        k: Any = "auto",
        exclude: Any = None,
        min_proba: Any = None,
    ) -> Ranking:
        """Draw a rule for each row and apply it.

        With an integer ``random_state`` a row gets the same answer alone or in any batch. ``k``,
        ``exclude`` and ``min_proba`` are as for :func:`skxmlc.predict_ranking`.
        """
        rules, candidates, constraints, labels = self._read(proba, classes, k, exclude, min_proba)
        columns, gains = pick_by_mixture(rules, candidates, constraints, draw_seed(random_state))
        return make_ranking(columns, gains, candidates, labels, constraints.budget)

    def marginals(
        self,
        proba: Any,
        *,
        classes: Any = None,
        k: Any = "auto",
        exclude: Any = None,
        min_proba: Any = None,
    ) -> Csr:
        """Return the chance that :meth:`predict` gives each label to each row, as CSR."""
        return mixture_marginals(*self._read(proba, classes, k, exclude, min_proba)[:3])

    def __repr__(self) -> str:
        return f"Mixture(n_rules={len(self.weights)}, n_labels={self.slopes.shape[1]}, k={self.k})"


def with_rules(mixture: Mixture, change: Callable[[Array], Array]) -> Mixture:
    """Return a mixture whose slopes and offsets are `change` of these."""
    slopes, offsets = change(mixture.slopes), change(mixture.offsets)
    return Mixture(slopes, offsets, mixture.weights, k=mixture.k, at_most=mixture.at_most)


def madow_sample(marginals: Any, *, random_state: Any = None) -> Csr:
    """Draw a set of labels for each row, in which each label has exactly its given chance.

    A row whose marginals sum to k always gets k labels.

    Parameters
    ----------
    marginals : array-like or sparse matrix of shape (n_rows, n_labels)
        Chances, such as :meth:`Mixture.marginals` gives.
    random_state : int, RandomState or None, default=None
        Seeds the draw.

    Returns
    -------
    CSR array of 0 and 1

    Examples
    --------
    >>> from skxmlc.inference import madow_sample
    >>> int(madow_sample([[1.0, 0.5, 0.25, 0.25]], random_state=0).sum())
    2
    """
    chances = read_candidates(marginals, name="marginals")[0]
    rows, unit = row_ids(chances), 1 << 24
    # In whole units the sums are exact. Rounding up, then capping a row at its whole total, keeps
    # rounding errors from adding or losing a label.
    sums = np.bincount(rows, chances.data, chances.shape[0])
    widths = np.minimum(np.ceil(chances.data.astype(np.float64) * unit) + 1, unit).astype(np.int64)
    ends = np.concatenate(([0], np.cumsum(widths)))
    caps = np.where(np.abs(sums - sums.round()) < 1e-5, sums.round(), sums + 1)
    draws = check_random_state(random_state).randint(unit, size=len(sums))
    starts = draws - ends[chances.indptr[:-1]]
    before, after = ((edge + starts[rows]) // unit for edge in (ends[:-1], ends[1:]))
    sample = keep_entries(chances, (after > before) & (before < caps[rows]))
    return sample.astype(bool).astype(np.int32)


def by_drawn_rules(mixture: Mixture, candidates: Csr, seed: int, pick: Callable) -> tuple:
    """Draw each row's rule, and join the arrays that `pick(rows, slopes, offsets)` gives for each.

    The draw is a hash of the seed and of a row's top candidates. Their ids are the same in any
    batch, where probabilities may differ in their last bits. Only where a row has too few ids to
    tell it from others does its top probability help, coarsely.
    """
    columns, scores = top_k(candidates, KEY_LENGTH)
    coarse = np.where(columns[:, -1] < 0, np.floor(scores[:, 0] * 255.3), 0)
    keys = mix(mix(np.full(len(columns), seed, np.uint64)) + coarse.astype(np.uint64))
    for ids in columns.T:
        keys = mix(keys + (ids + 1).astype(np.uint64))
    rules = np.searchsorted(np.cumsum(mixture.weights)[:-1], keys / 2.0**64, side="right")
    drawn = {rule: np.flatnonzero(rules == rule) for rule in np.unique(rules)}
    parts = [pick(drawn[rule], mixture.slopes[rule], mixture.offsets[rule]) for rule in drawn]
    shape = len(rules), max(part[0].shape[1] for part in parts)
    joined = np.full(shape, -1, INDEX), *(np.zeros(shape) for _ in parts[0][1:])
    for rows, part in zip(drawn.values(), parts, strict=True):
        for whole, array in zip(joined, part, strict=True):
            whole[rows, : array.shape[1]] = array
    return joined


def pick_by_mixture(mixture: Mixture, candidates: Csr, constraints: Constraints, seed: int) -> Any:
    """Return each row's columns and gains under the rule that it draws."""

    def pick(rows: Array, slopes: Array, offsets: Array) -> tuple[Array, ...]:
        return pick_linear(candidates, slopes, offsets, constraints, mixture.at_most, rows)

    return by_drawn_rules(mixture, candidates, seed, pick)


def mixture_marginals(mixture: Mixture, candidates: Csr, constraints: Constraints) -> Csr:
    total: Any = 0
    for rule, weight in enumerate(mixture.weights):
        slopes, offsets = mixture.slopes[rule], mixture.offsets[rule]
        columns, _ = pick_linear(candidates, slopes, offsets, constraints, mixture.at_most)
        total = total + padded_to_csr(columns, np.full(columns.shape, weight), len(slopes))
    return total
