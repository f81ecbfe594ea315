"""Train one group of siblings."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr, aligned_zeros
from skxmlc._core.lanes import LANES
from skxmlc._core.sparse import Rows, rows_of
from skxmlc.plt._dual import solve_dual
from skxmlc.plt._primal import solve_primal
from skxmlc.plt._problem import Problem, Workspace, make_problem, make_workspace, mark_positives
from skxmlc.plt._regularisation import imbalance_factors
from skxmlc.plt._weights import Group, make_group, pack_group

_MAX_DUAL_STIFFNESS = 2000.0  # Of the mean of C times a row's squared length.


class Settings(NamedTuple):
    C: float
    by_imbalance: bool
    intercept: float  # The value of the constant feature.
    hinge: bool
    tol: float
    max_iter: int
    weight_threshold: float
    seed: int


class Examples(NamedTuple):
    """What is trained on: weighted rows of X, of which one may occur several times."""

    X: Csr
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


class Trained(NamedTuple):
    group: Group
    biases: Array
    n_iter: int
    n_failed: int


def train_job(job: Job) -> list[Trained]:
    X, work = rows_of(job.examples.X), make_workspace(job.examples.X.shape[1])
    positives = rows_of(job.positives, bool)
    return [_train_group(job, X, positives, siblings, work) for siblings in job.groups]


def _train_group(
    job: Job, X: Rows, positives: Rows, siblings: Siblings, work: Workspace
) -> Trained:
    settings, weights, (number, parent, first, width) = job.settings, job.examples.weights, siblings
    members = positives.indices[positives.indptr[parent] : positives.indptr[parent + 1]]
    bounds = positives.indptr[first : first + width + 1]
    n_positives = np.diff(bounds)
    biases = np.where(n_positives > 0, np.inf, -np.inf).astype(VALUE)
    slots = np.flatnonzero((n_positives > 0) & (n_positives < len(members)))
    if not len(slots):
        return Trained(make_group(), biases, 0, 0)
    factors = np.ones(len(slots))
    if settings.by_imbalance:
        by_child = weights[positives.indices[bounds[0] : bounds[-1]]]
        totals = np.bincount(np.repeat(np.arange(width), n_positives), by_child, width)
        factors = imbalance_factors(weights[members].sum(), totals[slots])
    problem, features, n_columns = make_problem(
        X, job.examples.rows[members], settings.C * weights[members], settings.intercept, work
    )
    masks = mark_positives(members, positives, first + slots)
    solutions = aligned_zeros((len(masks), n_columns + len(members), LANES))
    n_iter, n_failed = _solve(problem, masks, factors, solutions, settings, number)
    biases[slots] = settings.intercept * solutions[:, 0].ravel()[: len(slots)]
    n_features = job.examples.X.shape[1]
    group = pack_group(solutions, features, slots, width, n_features, settings.weight_threshold)
    return Trained(group, biases, n_iter, n_failed)


def _solve(
    problem: Problem,
    masks: Array,
    factors: Array,
    solutions: Array,
    settings: Settings,
    number: int,
) -> tuple[int, int]:
    """Solve each block of sixteen: in the dual where that is quick, else in the primal."""
    stiffness = np.mean(problem.costs * problem.squares, dtype=np.float64)
    limits = settings.hinge, settings.tol, settings.max_iter
    most = n_failed = 0
    for block, (mask, solution) in enumerate(zip(masks, solutions, strict=True)):
        lanes = factors[LANES * block : LANES * (block + 1)]
        n_iter = 0
        if stiffness * lanes.max() < _MAX_DUAL_STIFFNESS:
            seed = settings.seed + (number << 32) + (block << 24)
            n_iter = solve_dual(problem, mask, lanes, solution, *limits, seed)
        n_iter = n_iter or solve_primal(problem, mask, lanes, solution, *limits)
        most = max(most, n_iter or settings.max_iter)
        n_failed += 0 if n_iter else len(lanes)
    return most, n_failed
