"""Assign rows to nodes, and share the groups of siblings out among workers."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, offsets_of
from skxmlc._core.lanes import LANES
from skxmlc._core.parallel import count_workers, progress, run_tasks, shares_memory
from skxmlc._core.sparse import make_csr
from skxmlc.plt._node_fit import Examples, Job, Settings, Siblings, Trained, train_job
from skxmlc.plt._weights import GROUP_SIZE, Weights, count_groups, join_groups
from skxmlc.tree import Forest, label_paths


def list_examples(
    X: Csr, indicator: Csr, weights: Array | None, reduction: str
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


def _estimate_work(groups: list[Siblings], positives: Csr) -> Array:
    sizes = np.diff(positives.indptr)
    work = np.ones(len(groups))
    for at, (_, parent, first, width) in enumerate(groups):
        children = sizes[first : first + width]
        n_lanes = np.count_nonzero((children > 0) & (children < sizes[parent]))
        work[at] += sizes[parent] * (1 + -(-n_lanes // LANES)) if n_lanes else 0
    return work


def _only_what_it_needs(job: Job) -> Job:
    """Cut a job down to its own nodes and rows, to send it to another process."""
    spans = [[g.parent, *range(g.first, g.first + g.width)] for g in job.groups]
    nodes = np.unique(np.concatenate(spans))
    positives = job.positives[nodes]
    used, indices = np.unique(positives.indices, return_inverse=True)
    rows, places = np.unique(job.examples.rows[used], return_inverse=True)
    examples = Examples(job.examples.X[rows], places.astype(INDEX), job.examples.weights[used])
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
    )


def train_forest(
    forest: Forest,
    examples: Examples,
    indicator: Csr,
    settings: Settings,
    n_jobs: int | None,
    verbose: int,
) -> tuple[Weights, int, int]:
    """Return the weights, the most iterations of any node, and how many did not converge."""
    positives = assign_examples(forest, indicator)
    first_group = count_groups(forest.first_child)
    groups = list(list_groups(forest, first_group))
    work = _estimate_work(groups, positives)
    local = shares_memory(n_jobs)
    n_parts = (32 if local else 4) * count_workers(n_jobs)
    cuts = np.searchsorted(offsets_of(work), np.linspace(0, work.sum(), n_parts + 1))
    parts = [slice(*ends) for ends in pairwise(np.unique(cuts))]
    jobs = (Job(examples, positives, groups[part], settings) for part in parts)
    tasks = ((job if local else _only_what_it_needs(job),) for job in jobs)
    trained: list[Trained] = []
    with progress("Training", work.sum(), verbose) as advance:
        for results, part in zip(run_tasks(train_job, tasks, n_jobs), parts, strict=True):
            trained += results
            results.clear()
            advance(work[part].sum())
    trained = [trained[at] for at in np.argsort([group.number for group in groups])]
    return join_trained(trained, first_group)


def join_trained(trained: list[Trained], first_group: Array) -> tuple[Weights, int, int]:
    """Join groups that are in the order of their numbers, and empty the list."""
    biases = np.concatenate([np.array([np.inf], VALUE), *(one.biases for one in trained)])
    n_iter, n_failed = max(one.n_iter for one in trained), sum(one.n_failed for one in trained)
    packed = [one.group for one in trained]
    trained.clear()
    return join_groups(biases, first_group, packed), max(n_iter, 1), n_failed
