"""The running counts of block coordinate ascent, and its order of work: a start, passes, caps."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, aligned_zeros, readonly
from skxmlc._core.parallel import progress
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import blocks, look_up_padded, make_csr, row_ids, rows_of
from skxmlc.inference import _label_table as layout
from skxmlc.inference._ascent_kernel import N_SPARES, sweep
from skxmlc.inference._caps import assign, check_room, complete_rows, count_uses, read_caps
from skxmlc.inference._label_table import Limits, Picks, State, Terms, make_scratch
from skxmlc.inference._linear import ROWS_PER_CALL, pick_linear, row_width, trimmed
from skxmlc.labels import Constraints, LabelVocabulary, Ranking, make_ranking, per_label
from skxmlc.metrics import Objective, Utility, formulas, make_objective

EXPECTATIONS = ("auto", "semi-empirical")
_NONE = np.empty(0)
# Under both expectations, one more prediction gains these a convex function of its probability.
_CONVEX = formulas.PRECISION, formulas.RECALL, formulas.FBETA, formulas.JACCARD, formulas.COVERAGE
STARTS = ("reweighted", "top_k", "random", "greedy")
_MAX_SHORT_PASSES = 8
_MAX_EXCHANGES = 4
_LEAST_POSITIVES = 0.1  # Keeps a reweighted start from chasing hopeless labels.


class Batch(NamedTuple):
    """Some rows with their constraints. An excluded label counts as neither given nor true."""

    candidates: Csr  # Without the excluded ones.
    constraints: Constraints
    excluded_mass: Array  # By row, or empty: the summed probability of the excluded ones.
    caps: Array | None = None  # By label: the most rows that may have it.

    def new_picks(self) -> Picks:
        shape = self.candidates.shape[0], row_width(self.candidates, self.constraints.k)
        contested = np.zeros(shape[0], bool)
        return Picks(np.full(shape, -1, INDEX), np.zeros(shape, VALUE), np.zeros(shape), contested)

    def store(self, picks: Picks, columns: Array) -> None:
        """Put these columns, with their probabilities, in the first places of the picks."""
        width = columns.shape[1]
        picks.columns[:, :width] = columns
        picks.probabilities[:, :width] = look_up_padded(rows_of(self.candidates), columns)

    def ranking(self, picks: Picks, labels: LabelVocabulary) -> Ranking:
        arrays = picks.columns, picks.gains, picks.probabilities.astype(np.float64)
        columns, gains, probabilities = trimmed(self.constraints.k, *arrays)
        return make_ranking(columns, gains, probabilities, labels, self.constraints.budget)


def make_batch(candidates: Csr, constraints: Constraints, caps: Array | None = None) -> Batch:
    if not constraints.excludes:
        return Batch(candidates, constraints, _NONE, caps)
    excluded = constraints.is_excluded(candidates.indptr, candidates.indices)
    dropped = keep_entries(candidates, excluded)
    mass = np.bincount(row_ids(dropped), dropped.data, dropped.shape[0])
    return Batch(keep_entries(candidates, ~excluded), constraints, mass, caps)


class Ascent:
    """Expected confusion counts, and the moves that raise their utility.

    A batch and a stream are both set up here. `k` is what precision divides by, and the other
    arguments are those of `block_coordinate_ascent`.
    """

    def __init__(
        self, classes: LabelVocabulary, k: Any, *, utility: Utility, expectation: str, priors: Any,
        smoothing: float, at_most: bool, max_per_label: Any,
    ) -> None:  # fmt: skip
        if expectation not in EXPECTATIONS:
            raise ValueError(f"expectation must be one of {EXPECTATIONS}, not {expectation!r}.")
        objective = make_objective(utility, classes, k, smoothing)
        n_labels, corrected = len(classes), expectation == "auto"
        priors = per_label(priors if corrected and priors is not None else 0, classes, "priors", 0)
        if priors.min() < 0 or priors.max() > 1 + 1e-9:
            raise ValueError("priors must be each label's share of the training rows, from 0 to 1.")
        self.objective, self.terms = objective, _terms_of(objective, corrected)
        table, total = aligned_zeros((n_labels, 8), np.float64), float(priors.sum())
        table[:, layout.MISS] = 1
        lines = np.zeros(n_labels, VALUE)
        self.state = State(table, np.zeros(8), lines, readonly(priors / (total or 1)), total)
        self.at_most, self._caps = at_most, read_caps(max_per_label, classes)
        self._by_offset = readonly(np.argsort(-objective.offsets, kind="stable"), INDEX)

    def fills(self, constraints: Constraints) -> bool:
        """Tell whether a row with too few candidates is filled with other labels."""
        return constraints.k is not None and not self.at_most and constraints.min_proba is None

    def admit(self, candidates: Csr, constraints: Constraints) -> Batch:
        """Return new rows as a batch, or refuse them if the caps have too little room left."""
        if self._caps is not None and self.fills(constraints):
            room = self._caps - self.state.table[:, layout.PP].round()
            check_room(room, constraints, candidates.shape[0])
        return make_batch(candidates, constraints, self._caps)

    def _limits(self, batch: Batch) -> Limits:
        constraints, caps, floors = batch.constraints, batch.caps, batch.constraints.min_proba
        floor = -np.inf if constraints.k and not self.at_most else 0.0
        spares = self._by_offset if self.fills(constraints) else self._by_offset[:0]
        if caps is None and constraints.is_plain:
            return Limits(floor, spares)
        if constraints.barred is not None:
            caps = np.where(constraints.barred, 0, np.inf if caps is None else caps)
        return Limits(
            floor=floor,
            spares=spares,
            budgets=readonly(_NONE if constraints.budgets is None else constraints.budgets, INDEX),
            caps=readonly(_NONE if caps is None else caps, np.float64),
            min_proba=readonly(_NONE if floors is None else floors, VALUE),
            excluded=constraints.excluded_rows(batch.candidates.shape[0]),
            excluded_mass=readonly(batch.excluded_mass, np.float64),
        )

    def sweep(
        self, batch: Batch, order: Array, picks: Picks, *, online: bool, all_gains: Array = _NONE
    ) -> None:
        n_offered = row_width(batch.candidates, None) + N_SPARES + picks.columns.shape[1]
        scratch = make_scratch(picks.columns.shape[1] + n_offered)
        rows, order = rows_of(batch.candidates), readonly(order, INDEX)
        rest = online, self._limits(batch), scratch, all_gains
        for part in blocks(len(order), ROWS_PER_CALL):
            sweep(rows, order[part], self.terms, self.state, picks, *rest)
            self._raise_user_errors()

    def _raise_user_errors(self) -> None:
        for term in self.objective.macro:
            if term.user:
                term.user.raise_pending()

    def add_positives(self, probabilities: Csr, sign: int) -> float:
        """Add or remove rows' probabilities or true labels, and return their sum."""
        _, labels, values = rows_of(probabilities)
        total = layout.count_positives(self.state.table, layout.CP, labels, values, float(sign))
        self.state.totals[layout.CP] += sign * total
        return total

    def add_picks(self, columns: Array, probabilities: Array, sign: int) -> None:
        picked = readonly(columns, INDEX).ravel(), readonly(probabilities, VALUE).ravel()
        layout.count_picks(self.terms, self.state, *picked, float(sign))

    def start_batch(self, batch: Batch) -> Array:
        """Count and return each label's positives, unlisted ones too, with nothing predicted."""
        candidates, state = batch.candidates, self.state
        _, labels, values = rows_of(candidates)
        positives = np.zeros((len(state.table), 2))  # It stays in the cache better than the table.
        total = layout.count_positives(positives, 0, labels, values, 1.0)
        listed = total + batch.excluded_mass.sum()
        unlisted = max(candidates.shape[0] * state.labels_per_row - listed, 0)
        if unlisted:
            positives += unlisted * state.shares[:, None]
        state.totals[:] = 0
        state.totals[[layout.N_ROWS, layout.CP]] = candidates.shape[0], total + unlisted
        layout.reset_labels(state.table, positives)
        return positives[:, 0]

    def count_picks(self, picks: Picks) -> None:
        """Count a batch's first picks."""
        self.add_picks(picks.columns, picks.probabilities, 1)
        layout.refresh_labels(self.terms, self.state)
        self._raise_user_errors()

    def utility(self) -> float:
        """Return the expected utility of a batch's present picks."""
        table, totals, objective = self.state.table, self.state.totals, self.objective
        constant = sum(t.weights.sum() for t in objective.macro if t.kind == formulas.COVERAGE)
        tp, pp, cp = (table[:, column] for column in (layout.TP, layout.PP, layout.CP))
        shared = objective.shared_value(tp, pp, cp, totals[layout.N_ROWS])
        return float(totals[layout.VALUE] + constant + shared)


def _terms_of(objective: Objective, corrected: bool) -> Terms:
    macro, linear = objective.macro, objective.slopes.any() or objective.offsets.any()
    micro = [(term.kind, term.beta, term.weight) for term in objective.micro]
    weights = np.array([term.weights for term in macro]).reshape(-1, objective.n_labels)
    return Terms(
        kinds=np.array([term.kind for term in macro], np.int64),
        betas=np.array([term.beta for term in macro], np.float64),
        addresses=np.array([term.user.address if term.user else 0 for term in macro], np.int64),
        weights=weights[:, :1].copy() if (weights == weights[:, :1]).all() else weights,
        micro=np.array(micro, np.float64).reshape(-1, 3),
        slopes=objective.slopes if linear else np.empty(0),
        offsets=objective.offsets if linear else np.empty(0),
        smoothing=objective.smoothing,
        corrected=corrected,
        needs_miss=objective.has(formulas.COVERAGE, formulas.G_MEAN, formulas.H_MEAN),
        convex=not micro and all(term.kind in _CONVEX for term in macro),
    )


class Schedule(NamedTuple):
    start: str
    tol: float
    max_iter: int
    rng: Any
    verbose: int


ONE_PASS = Schedule("greedy", tol=0.0, max_iter=0, rng=None, verbose=0)  # The greedy rule.


class Outcome(NamedTuple):
    picks: Picks
    history: list[float]
    converged: bool


def decide_in_order(ascent: Ascent, batch: Batch) -> Picks:
    """Give new rows their labels one after another, and add them to the counts."""
    picks, order, state = batch.new_picks(), np.arange(batch.candidates.shape[0]), ascent.state
    if batch.caps is None or not ascent.fills(batch.constraints):
        ascent.sweep(batch, order, picks, online=True)
        return picks
    table, totals = state.table.copy(), state.totals.copy()
    ascent.sweep(batch, order, picks, online=True)
    columns, room = picks.columns.copy(), batch.caps - table[:, layout.PP].round()
    try:  # Early rows may have taken the only labels that a later one can have.
        complete_rows(columns, picks.gains, room, batch.constraints)
    except ValueError:
        state.table[:], state.totals[:] = table, totals
        raise
    if (columns != picks.columns).any():
        ascent.add_picks(picks.columns, picks.probabilities, -1)
        batch.store(picks, columns)
        ascent.add_picks(picks.columns, picks.probabilities, 1)
    return picks


def _first_picks(ascent: Ascent, batch: Batch, schedule: Schedule) -> Picks:
    """Return the first prediction, and leave `ascent` with its counts."""
    constraints, start = batch.constraints, schedule.start
    picks = decide_in_order(ascent, batch) if start == "greedy" else batch.new_picks()
    positives = ascent.start_batch(batch)
    if start != "greedy":
        scores, slopes = batch.candidates, np.ones(len(positives))
        if start == "random":
            rng = np.random.default_rng(schedule.rng.randint(2**31 - 1))
            scores = constraints.offered(scores)
            draws = rng.random(scores.nnz, np.float32).clip(constraints.floors(scores.indices))
            scores = make_csr(draws, scores.indices, scores.indptr, len(slopes))
        elif start == "reweighted" and constraints.k:
            slopes /= positives + _LEAST_POSITIVES
        offsets = np.full(len(slopes), 0.0 if constraints.k else -0.5)
        batch.store(picks, pick_linear(scores, slopes, offsets, constraints, ascent.at_most)[0])
    ascent.count_picks(picks)
    return picks


def _settle_contested(ascent: Ascent, batch: Batch, picks: Picks, schedule: Schedule) -> None:
    """Revisit the few rows that nearly chose otherwise, which hold most of what is left to gain."""
    for _ in range(_MAX_SHORT_PASSES):
        before, rows = ascent.utility(), np.flatnonzero(picks.contested)
        ascent.sweep(batch, schedule.rng.permutation(rows), picks, online=False)
        if ascent.utility() - before <= schedule.tol:
            return


def _improve(ascent: Ascent, batch: Batch, picks: Picks, schedule: Schedule) -> Outcome:
    """Pass over the rows until that gains nothing. `ascent` holds the counts of `picks`."""
    history, converged = [ascent.utility()], not schedule.max_iter
    with progress("Choosing labels", schedule.max_iter, schedule.verbose) as advance:
        while not converged and len(history) <= schedule.max_iter:
            ascent.sweep(batch, schedule.rng.permutation(len(picks.columns)), picks, online=False)
            converged = ascent.utility() - history[-1] <= schedule.tol
            if not converged:
                _settle_contested(ascent, batch, picks, schedule)
            history.append(ascent.utility())
            advance(schedule.max_iter if converged else 1)
    return Outcome(picks, history, converged)


def _share_out(ascent: Ascent, batch: Batch, picks: Picks, *, meets_caps: bool) -> Picks:
    """Return new picks within the caps, for which all rows bid what each label would now gain them.

    `ascent` holds the counts of `picks` before, and of the result after.
    """
    candidates, constraints, caps = batch.candidates, batch.constraints, np.asarray(batch.caps)
    picks, gains = Picks(*(array.copy() for array in picks)), np.zeros(candidates.nnz)
    sweeping = batch if meets_caps else batch._replace(caps=None)
    ascent.sweep(sweeping, np.arange(len(picks.columns)), picks, online=False, all_gains=gains)
    if meets_caps:  # A gain is known only for one use more or less.
        caps = np.minimum(caps, count_uses(picks.columns, len(caps)) + 1)
    offers = make_csr(gains, candidates.indices, candidates.indptr, candidates.shape[1])
    offers = keep_entries(offers, constraints.is_likely(candidates))
    at_most = ascent.at_most or constraints.k is None
    width = picks.columns.shape[1]
    batch.store(picks, assign(offers, caps, constraints, width, at_most))
    ascent.start_batch(batch)
    ascent.count_picks(picks)
    return picks


def ascend(ascent: Ascent, batch: Batch, schedule: Schedule) -> Outcome:
    """Find the best picks without the caps; if they break one, share the labels out anew."""
    free = batch if schedule is ONE_PASS else batch._replace(caps=None)  # One pass keeps the caps.
    best = _improve(ascent, free, _first_picks(ascent, free, schedule), schedule)
    if batch.caps is None or (count_uses(best.picks.columns, len(batch.caps)) <= batch.caps).all():
        return best
    picks = _share_out(ascent, batch, best.picks, meets_caps=False)
    best = _improve(ascent, batch, picks, schedule)
    # One row cannot take a full label from another, but all rows together can trade. Under a
    # linear utility the first bids were already the true gains.
    for _ in range(_MAX_EXCHANGES if ascent.objective.macro or ascent.objective.micro else 0):
        picks = _share_out(ascent, batch, best.picks, meets_caps=True)
        traded = _improve(ascent, batch, picks, schedule)
        if traded.history[-1] - best.history[-1] <= max(schedule.tol, 0):
            break
        best = traded._replace(history=best.history + traded.history[-1:])
    return best
