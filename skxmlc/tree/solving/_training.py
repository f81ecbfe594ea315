"""Train each group of siblings on its parent's rows, and share the groups out among workers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import (
    INDEX,
    OFFSET,
    VALUE,
    Array,
    Csr,
    aligned_zeros,
    offsets_of,
    readonly,
)
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES
from skxmlc._core.parallel import check_cancelled, count_workers, progress, run_tasks, shares_memory
from skxmlc._core.sparse import Rows, make_csr, rows_of
from skxmlc.tree.shape._forest import Forest, label_paths
from skxmlc.tree.solving._dense_dual import (
    DenseProblem,
    as_sparse,
    make_dense_problem,
    run_dense_passes,
)
from skxmlc.tree.solving._dual import ENTRIES_PER_CALL, Blocks, run_passes
from skxmlc.tree.solving._primal import solve_primal
from skxmlc.tree.solving._problem import Problem, make_problem, make_workspace
from skxmlc.tree.solving._regularisation import imbalance_factors
from skxmlc.tree.solving._unbiased import Correction, correct_siblings
from skxmlc.tree.solving._weights import (
    GROUP_SIZE,
    Group,
    Weights,
    WeightWriter,
    count_groups,
    make_group,
    pack_group,
    padded,
)

_MAX_DUAL_STIFFNESS = 2000.0  # Of the mean of C times a row's squared length.
_PASSES_BEFORE_PRIMAL = 100  # The default `max_iter`. A lower one asks for a quick, rough fit.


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
    """Solve each block of sixteen: in the dual where that is quick, else in the primal.

    The primal solver starts afresh and costs far more. So it takes over from the dual one only
    after many passes, which show that the block is hard.
    """
    n_rows, lanes = masks.shape[1], np.ones((len(masks), LANES), VALUE)
    lanes.ravel()[: len(factors)] = factors
    stiffness = np.sum(problem.costs * problem.squares, dtype=np.float64) / n_rows
    widths = [min(LANES, len(factors) - first) for first in range(0, len(factors), LANES)]
    used, order = np.array([(1 << width) - 1 for width in widths]), np.empty(n_rows, INDEX)
    seed, n_passes = settings.seed + (number << 32), np.zeros(len(masks), np.int64)
    blocks = Blocks(masks, lanes, used, settings.hinge, order, solutions, seed, n_passes)
    quick = stiffness * lanes.max(axis=1) < _MAX_DUAL_STIFFNESS
    solve_dual(problem, blocks, np.flatnonzero(quick), settings.tol, settings.max_iter)
    if n_passes.all():
        return int(n_passes.max()), 0
    hard = np.flatnonzero(n_passes == 0 if settings.max_iter >= _PASSES_BEFORE_PRIMAL else ~quick)
    if len(hard):
        rows = as_sparse(problem) if isinstance(problem, DenseProblem) else problem
        limits = settings.hinge, settings.tol, settings.max_iter
        for at in hard:
            n_passes[at] = solve_primal(
                rows, masks[at], lanes[at, : widths[at]], solutions[at], *limits
            )
    n_failed = int(np.dot(widths, n_passes == 0))
    return settings.max_iter if n_failed else int(n_passes.max()), n_failed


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


def list_examples(
    X: Csr | Array, indicator: Csr, weights: Array | None, reduction: str
) -> tuple[Examples, Csr]:
    """Drop rows of weight zero. To pick one label, share a row's weight among its labels."""
    rows = np.arange(X.shape[0], dtype=INDEX)
    if weights is None:
        weights = np.ones(len(rows))
    else:
        rows = rows[weights > 1e-12 * weights.max()]
        weights, indicator = weights[rows], indicator[rows]
    if reduction == "pick_one_label":
        n_labels = np.diff(indicator.indptr)
        copies = np.maximum(n_labels, 1)
        indptr = np.concatenate(([0], np.cumsum(np.repeat(n_labels > 0, copies))))
        indicator = make_csr(indicator.data, indicator.indices, indptr, indicator.shape[1])
        rows, weights = np.repeat(rows, copies), np.repeat(weights / copies, copies)
    return Examples(X, rows, weights), indicator


def assign_examples(forest: Forest, indicator: Csr) -> Csr:
    """Return the nodes x examples indicator of having a label at or below the node.

    A node trains on its parent's positives. Node 0 has all examples, so those without a label
    teach the roots.
    """
    below = (indicator.astype(bool) @ label_paths(forest)).T.tocsr()
    n_examples = indicator.shape[0]
    indices = np.concatenate([np.arange(n_examples, dtype=INDEX), below.indices])
    indptr = np.concatenate([[0], below.indptr[1:].astype(OFFSET) + n_examples])
    return make_csr(np.ones(len(indices), bool), indices, indptr, n_examples)


def list_groups(forest: Forest, first_group: Array) -> Iterator[Siblings]:
    """Go depth first, so that a run of groups is nearly a subtree, whose nodes share rows."""
    stack = [0]
    while stack:
        parent = stack.pop()
        start, stop = forest.first_child[parent : parent + 2].tolist()
        for number, first in enumerate(range(start, stop, GROUP_SIZE), int(first_group[parent])):
            yield Siblings(number, parent, first, min(GROUP_SIZE, stop - first))
        stack += (start + np.flatnonzero(forest.columns[start:stop] < 0))[::-1].tolist()


def _estimate_work(forest: Forest, groups: list[Siblings], positives: Csr) -> Array:
    """Return each group's rows, times one more than its blocks of siblings that need a model."""
    _, parents, firsts, widths = np.array(groups).T
    sizes = np.diff(positives.indptr)
    n_before = offsets_of((sizes > 0) & (sizes < sizes[forest.parents]))
    n_lanes = n_before[firsts + widths] - n_before[firsts]
    return 1.0 + np.where(n_lanes, sizes[parents] * (1 + -(-n_lanes // LANES)), 0)


def _renumber(items: Array, n_items: int) -> tuple[Array, Array]:
    """Return the distinct items and each one's place among them, without sorting."""
    is_used = np.zeros(n_items, bool)
    is_used[items] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=INDEX) - 1)[items]


def _only_what_it_needs(job: Job) -> Job:
    """Cut a job down to its own nodes and rows, to send it to another process."""
    children = [np.arange(group.first, group.first + group.width) for group in job.groups]
    nodes = np.union1d([group.parent for group in job.groups], np.concatenate(children))
    positives = job.positives[nodes]
    used, indices = _renumber(positives.indices, positives.shape[1])
    rows, places = _renumber(job.examples.rows[used], job.examples.X.shape[0])
    X = job.examples.X if len(rows) == job.examples.X.shape[0] else job.examples.X[rows]
    examples = Examples(X, places, job.examples.weights[used])
    groups = [
        group._replace(
            parent=int(nodes.searchsorted(group.parent)), first=int(nodes.searchsorted(group.first))
        )
        for group in job.groups
    ]
    return Job(
        examples,
        make_csr(positives.data, indices, positives.indptr, len(used)),
        groups,
        job.settings,
        None if job.correction is None else job.correction.take(nodes),
    )


def train_forest(
    forest: Forest,
    examples: Examples,
    indicator: Csr,
    settings: Settings,
    correction: Correction | None,
    n_jobs: int | None,
    verbose: int,
) -> tuple[Weights, int, int]:
    """Return the weights, the most iterations of any node, and how many did not converge."""
    positives = assign_examples(forest, indicator)
    first_group = count_groups(forest.first_child)
    groups, local = list(list_groups(forest, first_group)), shares_memory(n_jobs)
    if local:  # In the order of their numbers, groups can be joined as they come.
        groups.sort()
    work = _estimate_work(forest, groups, positives)
    n_parts = (32 if local else 4) * count_workers(n_jobs)
    cuts = np.searchsorted(offsets_of(work), np.linspace(0, work.sum(), n_parts + 1))
    parts = [slice(*ends) for ends in pairwise(np.unique(cuts))]
    jobs = (Job(examples, positives, groups[part], settings, correction) for part in parts)
    tasks = ((job if local else _only_what_it_needs(job),) for job in jobs)

    def trained() -> Iterator[Trained]:
        with progress("Training", work.sum(), verbose) as advance:
            for results, part in zip(run_tasks(train_job, tasks, n_jobs), parts, strict=True):
                yield from results
                advance(work[part].sum())

    if local:
        return join_trained(trained(), first_group)
    by_group = dict(zip(groups, trained(), strict=True))
    return join_trained(map(by_group.pop, sorted(groups)), first_group)


def join_trained(trained: Iterable[Trained], first_group: Array) -> tuple[Weights, int, int]:
    """Join groups as they come, in the order of their numbers."""
    biases, writer, n_iter, n_failed = [np.array([np.inf], VALUE)], WeightWriter(), 1, 0
    for one in trained:
        biases.append(one.biases)
        writer.add(one.group)
        n_iter, n_failed = max(n_iter, one.n_iter), n_failed + one.n_failed
    return writer.finish(np.concatenate(biases), first_group), n_iter, n_failed
