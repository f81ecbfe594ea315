"""Train one group of siblings."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, aligned_zeros, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES
from skxmlc._core.parallel import check_cancelled
from skxmlc._core.sparse import Rows, rows_of
from skxmlc.plt._dense_dual import DenseProblem, as_sparse, make_dense_problem, run_dense_passes
from skxmlc.plt._dual import Blocks, run_passes
from skxmlc.plt._dual_step import ENTRIES_PER_CALL
from skxmlc.plt._primal import solve_primal
from skxmlc.plt._problem import Problem, make_problem, make_workspace
from skxmlc.plt._regularisation import imbalance_factors
from skxmlc.plt._unbiased import Correction, correct_siblings
from skxmlc.plt._weights import Group, make_group, pack_group, padded

_MAX_DUAL_STIFFNESS = 2000.0  # Of the mean of C times a row's squared length.


class Settings(NamedTuple):
    C: float
    by_imbalance: bool
    intercept: float  # The value of the constant feature.
    hinge: bool
    tol: float
    max_iter: int
    weight_threshold: float
    seed: int = 0


class Examples(NamedTuple):
    """What is trained on: weighted rows of X, of which one may occur several times."""

    X: Csr | Array
    rows: Array
    weights: Array


class Siblings(NamedTuple):
    """One group to train. `parent` and `first` are rows of the job's `positives`."""

    number: int
    parent: int
    first: int
    width: int


class Job(NamedTuple):
    examples: Examples
    positives: Csr  # nodes x examples
    groups: list[Siblings]
    settings: Settings
    correction: Correction | None  # By row of `positives`, if labels went unrecorded.


class Trained(NamedTuple):
    group: Group
    biases: Array
    n_iter: int
    n_failed: int


def train_job(job: Job) -> list[Trained]:
    X = job.examples.X
    problem_of: Callable[..., tuple]
    if isinstance(X, np.ndarray):
        problem_of = partial(make_dense_problem, readonly(X))
    else:
        problem_of = partial(make_problem, rows_of(X), work=make_workspace(X.shape[1]))
    positives, places = rows_of(job.positives, bool), np.empty(job.positives.shape[1], INDEX)
    return [_train_group(job, siblings, problem_of, positives, places) for siblings in job.groups]


@kernel
def _mark_positives(
    members: Array, positives: Rows, children: Array, weights: Array, places: Array, masks: Array,
    totals: Array,
) -> None:  # fmt: skip
    """Set bit b of `masks[a, i]` if member i is positive for child 16 a + b; sum their weights."""
    for i in range(len(members)):
        places[members[i]] = i
    for lane in range(len(children)):
        for at in range(positives.indptr[children[lane]], positives.indptr[children[lane] + 1]):
            i = places[positives.indices[at]]
            masks[lane // LANES, i] |= 1 << (lane % LANES)
            totals[lane] += weights[i]


def _train_group(
    job: Job, siblings: Siblings, problem_of: Callable[..., tuple], positives: Rows, places: Array
) -> Trained:
    settings, (number, parent, first, width) = job.settings, siblings
    members = positives.indices[positives.indptr[parent] : positives.indptr[parent + 1]]
    n_positives = np.diff(positives.indptr[first : first + width + 1])
    biases = np.where(n_positives > 0, np.inf, -np.inf).astype(VALUE)
    slots = np.flatnonzero((n_positives > 0) & (n_positives < len(members)))
    if not len(slots):
        return Trained(make_group(), biases, 0, 0)
    weights, totals = job.examples.weights[members], np.zeros(len(slots))
    masks = np.zeros((padded(len(slots)) // LANES, len(members)), np.uint16)
    _mark_positives(members, positives, first + slots, weights, places, masks, totals)
    factors = np.ones(len(slots))
    if settings.by_imbalance:
        factors = imbalance_factors(weights.sum(), totals)
    problem, features, n_columns = problem_of(
        job.examples.rows[members], settings.C * weights, settings.intercept
    )
    solutions = aligned_zeros((len(masks), n_columns + len(members), LANES))
    n_iter, n_failed = _solve(problem, masks, factors, solutions, settings, number)
    if job.correction is not None:
        limits = settings.tol, settings.max_iter, settings.seed + (number << 32)
        correction = job.correction.take(first + slots)
        n_failed += correct_siblings(problem, masks, factors, solutions, correction, *limits)
    biases[slots] = settings.intercept * solutions[:, 0].ravel()[: len(slots)]
    n_features = job.examples.X.shape[1]
    group = pack_group(solutions, features, slots, width, n_features, settings.weight_threshold)
    return Trained(group, biases, n_iter, n_failed)


def _solve(
    problem: Problem | DenseProblem, masks: Array, factors: Array, solutions: Array,
    settings: Settings, number: int,
) -> tuple[int, int]:  # fmt: skip
    """Solve each block of sixteen: in the dual where that is quick, else in the primal."""
    n_rows, lanes = masks.shape[1], np.ones((len(masks), LANES), VALUE)
    lanes.ravel()[: len(factors)] = factors
    stiffness = np.sum(problem.costs * problem.squares, dtype=np.float64) / n_rows
    widths = [min(LANES, len(factors) - first) for first in range(0, len(factors), LANES)]
    used, order = np.array([(1 << width) - 1 for width in widths]), np.empty(n_rows, INDEX)
    seed, n_passes = settings.seed + (number << 32), np.zeros(len(masks), np.int64)
    blocks = Blocks(masks, lanes, used, settings.hinge, order, solutions, seed, n_passes)
    quick = np.flatnonzero(stiffness * lanes.max(axis=1) < _MAX_DUAL_STIFFNESS)
    solve_dual(problem, blocks, quick, settings.tol, settings.max_iter)
    if n_passes.all():
        return int(n_passes.max()), 0
    rows = as_sparse(problem) if isinstance(problem, DenseProblem) else problem
    limits = settings.hinge, settings.tol, settings.max_iter
    most = n_failed = 0
    for at, (width, n_iter) in enumerate(zip(widths, n_passes.tolist(), strict=True)):
        if not n_iter:
            n_iter = solve_primal(rows, masks[at], lanes[at, :width], solutions[at], *limits)
        most = max(most, n_iter or settings.max_iter)
        n_failed += 0 if n_iter else width
    return most, n_failed


def solve_dual(
    problem: Problem | DenseProblem, blocks: Blocks, chosen: Array, tol: float, max_iter: int
) -> None:
    """Fill the zero solutions of the chosen blocks, and note their numbers of passes.

    A large block takes several calls of the kernel. Small ones share a call, since after each call
    a thread may have to wait for the interpreter.
    """
    if isinstance(problem, DenseProblem):
        run, n_entries = partial(run_dense_passes, problem), len(problem.rows) * problem.X.shape[1]
    else:
        run, n_entries = partial(run_passes, problem), len(problem.columns)
    per_call = max(1, ENTRIES_PER_CALL // n_entries)
    together = max(1, per_call // max_iter)
    for start in range(0, len(chosen), together):
        for first in range(0, max_iter, per_call):
            check_cancelled()
            schedule = tol, first, min(first + per_call, max_iter)
            run(blocks, chosen[start : start + together], schedule)
            if blocks.n_passes[chosen[start]]:
                break
