"""The running counts that block coordinate ascent and the greedy rule share."""

from typing import Any

import numpy as np

from skxmlc._core.checks import check_per_label
from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, aligned_zeros, readonly
from skxmlc._core.sparse import blocks, rows_of
from skxmlc.inference import _ascent_kernel as at
from skxmlc.inference._ascent_kernel import Picks, Scratch, State, Terms, sweep
from skxmlc.inference._candidates import row_width
from skxmlc.inference._linear import ROWS_PER_CALL
from skxmlc.utilities import Objective, formulas

EXPECTATIONS = ("auto", "semi-empirical")
_N_SPARES = 1024  # A short row is filled with the best of this many other labels.


def empty_picks(n_rows: int, width: int) -> Picks:
    shape = n_rows, width
    return Picks(
        np.full(shape, -1, INDEX), np.zeros(shape, VALUE), np.zeros(shape), np.zeros(n_rows, bool)
    )


class Ascent:
    """Expected confusion counts, and the moves that raise their utility."""

    def __init__(self, objective: Objective, expectation: str, priors: Any, at_most: bool) -> None:
        if expectation not in EXPECTATIONS:
            raise ValueError(f"expectation must be one of {EXPECTATIONS}, not {expectation!r}.")
        n_labels, corrected = objective.n_labels, expectation == "auto"
        priors = check_per_label(
            0 if priors is None or not corrected else priors, n_labels, "priors"
        )
        if priors.min() < 0 or priors.max() > 1 + 1e-9:
            raise ValueError("priors must be each label's share of the training rows, from 0 to 1.")
        self.objective, self.terms = objective, _terms_of(objective, corrected)
        table, total = aligned_zeros((n_labels, 8), np.float64), float(priors.sum())
        table[:, at.MISS] = 1
        self.state = State(table, np.zeros(8), readonly(priors / (total or 1)), total)
        self.floor = -np.inf if objective.k and not at_most else 0.0
        by_offset = np.argsort(-objective.offsets, kind="stable")
        self.spares = readonly(by_offset[: _N_SPARES + (objective.k or 0)], INDEX)

    def sweep(self, candidates: Csr, order: Array, picks: Picks, *, online: bool) -> None:
        room = max(row_width(candidates, None), len(self.spares))
        rows, order = rows_of(candidates), readonly(order, INDEX)
        scratch = Scratch(
            np.empty(room),
            np.empty(room, INDEX),
            np.empty(room, INDEX),
            readonly(np.zeros(room), VALUE),
        )
        rest = online, self.floor, self.spares, scratch
        for part in blocks(len(order), ROWS_PER_CALL):
            sweep(rows, order[part], self.terms, self.state, picks, *rest)
            for term in self.objective.macro:
                if term.user:
                    term.user.raise_pending()

    def add_positives(self, probabilities: Csr, sign: int) -> float:
        """Add or remove rows' probabilities or true labels, and return their sum."""
        _, labels, values = rows_of(probabilities)
        total = at.count_positives(self.state.table, labels, values, float(sign))
        self.state.totals[at.CP] += sign * total
        return total

    def add_picks(self, columns: Array, probabilities: Array, sign: int) -> None:
        table, present = self.state.table, columns >= 0
        labels, p = columns[present].astype(np.intp), probabilities[present].astype(np.float64)
        parts = {at.TP: p, at.PP: None, at.SQUARES: p * p}
        if self.terms.needs_miss:
            parts[at.LOG_MISS] = np.log(np.maximum(1 - p, at.LEAST_MISS))
        for column, values in parts.items():
            table[:, column] += sign * np.bincount(labels, values, len(table))
        if self.terms.needs_miss:
            table[:, at.MISS] = np.exp(np.minimum(table[:, at.LOG_MISS], 0))
        self.state.totals[[at.TP, at.PP]] += sign * p.sum(), sign * len(p)

    def start_batch(self, candidates: Csr) -> Array:
        """Count and return each label's positives, unlisted ones too, with nothing predicted."""
        table, totals = self.state.table, self.state.totals
        table[:], totals[:] = 0, 0
        table[:, at.MISS], totals[at.N_ROWS] = 1, candidates.shape[0]
        listed = self.add_positives(candidates, 1)
        unlisted = max(candidates.shape[0] * self.state.labels_per_row - listed, 0)
        table[:, [at.CP, at.VARIANCE]] += unlisted * self.state.shares[:, None]
        totals[at.CP] += unlisted
        return table[:, at.CP]

    def count_picks(self, picks: Picks) -> None:
        """Count a batch's first picks."""
        table = self.state.table
        self.add_picks(picks.columns, picks.probabilities, 1)
        tp, pp, squares, _, miss, cp, variance, _ = np.ascontiguousarray(table.T)
        objective, n = self.objective, self.state.totals[at.N_ROWS]
        values = np.zeros(len(table))
        for term in objective.macro:
            if term.kind == formulas.COVERAGE:
                by_label = -miss
            elif self.terms.corrected and not term.user:
                counts = tp, pp, cp, n, objective.smoothing, squares, variance, miss
                by_label = formulas.corrected_expectation(term.kind, term.beta, *counts)
            else:
                by_label = objective.by_label(term, tp, pp, cp, n)
            values += term.weights * by_label
        table[:, at.VALUE] = values

    def utility(self) -> float:
        """Return the expected utility of a batch's present picks."""
        table, objective = self.state.table, self.objective
        constant = sum(
            term.weights.sum() for term in objective.macro if term.kind == formulas.COVERAGE
        )
        counts = table[:, at.TP], table[:, at.PP], table[:, at.CP], self.state.totals[at.N_ROWS]
        return float(table[:, at.VALUE].sum() + constant + objective.shared_value(*counts))


def _terms_of(objective: Objective, corrected: bool) -> Terms:
    macro, linear = objective.macro, objective.slopes.any() or objective.offsets.any()
    micro = [(term.kind, term.beta, term.weights[0]) for term in objective.micro]
    return Terms(
        kinds=np.array([term.kind for term in macro], np.int64),
        betas=np.array([term.beta for term in macro], np.float64),
        addresses=np.array([term.user.address if term.user else 0 for term in macro], np.int64),
        weights=np.array([term.weights for term in macro]).reshape(-1, objective.n_labels),
        micro=np.array(micro, np.float64).reshape(-1, 3),
        slopes=objective.slopes if linear else np.empty(0),
        offsets=objective.offsets if linear else np.empty(0),
        smoothing=objective.smoothing,
        corrected=corrected,
        needs_miss=objective.has(formulas.COVERAGE, formulas.G_MEAN, formulas.H_MEAN),
    )
