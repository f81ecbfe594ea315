"""Assign rows to nodes, and share the groups of siblings out among workers."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, offsets_of
from skxmlc._core.lanes import LANES
from skxmlc._core.parallel import count_workers, progress, run_tasks, shares_memory
from skxmlc._core.sparse import make_csr
from skxmlc.plt._node_fit import Examples, Job, Settings, Siblings, Trained, train_job
from skxmlc.plt._unbiased import Correction
from skxmlc.plt._weights import GROUP_SIZE, Weights, WeightWriter, count_groups
from skxmlc.tree import Forest, label_paths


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
