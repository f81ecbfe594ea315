"""Update one group of siblings with more rows."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr, aligned_zeros
from skxmlc._core.lanes import LANES
from skxmlc.plt._anchors import append_rows, make_anchors, typical_row
from skxmlc.plt._merging import merge_group
from skxmlc.plt._node_fit import Settings, Trained
from skxmlc.plt._problem import Problem, make_problem, make_workspace
from skxmlc.plt._proximal import Block, Task, solve_proximal
from skxmlc.plt._regularisation import imbalance_factors
from skxmlc.plt._thawing import Stored, margins_of
from skxmlc.plt._weights import padded

_TINY = 1e-12
_MAX_FIRST_BIAS = 3.0
# An anchor weighs less than the rows that it stands for, most of which were far from the boundary.
_ANCHOR_POWER = 0.6
# The model was surer of the rows that it trained on than of new ones, so their loss bent less.
_CURVATURE_SHARE = 0.3
# New rows resemble old ones closely only for a node with many positives, so only there do they
# weigh much as anchors.
_MANY_POSITIVES = 500.0
_MAX_OLD_PER_NEW = 20.0  # A small chunk's curvature is too noisy to scale up further.


class Past(NamedTuple):
    """What is known of a group's earlier rows."""

    stored: Stored
    biases: Array  # By slot; infinite where those rows were all alike.
    counts: Array  # By slot: about how many of them were positive.
    n_rows: float


class Chunk(NamedTuple):
    """A group's new rows."""

    X: Csr
    weights: Array
    targets: Array  # Rows x slots.
    redundancy: float  # These three describe all rows, not only the group's.
    row_length: float
    signed: bool


def update_group(chunk: Chunk, past: Past, settings: Settings, number: int) -> Trained:
    """Return the group after the chunk, which has at least one row."""
    (n_real, width), n_features = chunk.targets.shape, chunk.X.shape[1]
    biases, n_positives = past.biases.copy(), chunk.targets.sum(axis=0)
    if not past.n_rows:
        biases[n_positives > 0] = np.inf
    anchored = np.isfinite(biases)
    used = anchored | np.where(biases > 0, n_positives < n_real, n_positives > 0)
    entries, first_biases = past.stored.entries(), _first_biases(biases, past.n_rows)
    n_new, new_counts = chunk.weights.sum(), chunk.weights @ chunk.targets
    likeness = _overlap(past.counts, new_counts)

    typical = typical_row(chunk.X, chunk.weights / n_new, entries, width, likeness)
    anchors = make_anchors(
        chunk.X, past.stored, entries, first_biases, typical, chunk.row_length, chunk.signed
    )
    anchor_weights = np.append(past.counts, past.n_rows) ** _ANCHOR_POWER
    anchor_targets = np.eye(width + 1, width, dtype=bool) | (biases == np.inf)
    X, costs = append_rows(chunk.X, anchors), np.append(chunk.weights, anchor_weights) * settings.C
    problem, features, n_columns = make_problem(
        X, np.arange(len(costs)), costs, settings.intercept, make_workspace(n_features)
    )
    factors = np.ones(padded(width), VALUE)
    if settings.by_imbalance:
        totals = np.maximum(past.counts + new_counts, _TINY)
        factors[:width] = imbalance_factors(past.n_rows + n_new, totals)
    n_old_per_new = min(past.n_rows / n_new, _MAX_OLD_PER_NEW)
    holds = (
        chunk.redundancy * n_old_per_new * anchored * past.counts / (past.counts + _MANY_POSITIVES)
    )
    task = Task(
        problem=problem,
        squared=problem._replace(values=np.square(problem.values[: problem.indptr[-1]])),
        n_real=n_real,
        margins=margins_of(past.stored, X, np.append(first_biases, np.zeros(-width % LANES))),
        positives=_lane_bits(np.vstack([chunk.targets, anchor_targets])),
        factors=factors,
        holds=np.append(holds, np.zeros(-width % LANES)).astype(VALUE),
        trust=_trust(problem, n_real, n_columns, n_old_per_new),
        hinge=settings.hinge,
    )

    changes = aligned_zeros((len(factors) // LANES, n_columns + len(costs), LANES))
    most = n_failed = 0
    for block in _list_blocks(used, anchored, anchor_weights, n_real):
        seed = settings.seed + (number << 32) + (block.number << 24)
        limits = settings.tol, settings.max_iter, seed
        n_iter = solve_proximal(task, block, changes[block.number], *limits)
        most = max(most, n_iter or settings.max_iter)
        n_failed += 0 if n_iter else block.used.bit_count()
    biases[used] = (first_biases + settings.intercept * changes[:, 0].ravel()[:width])[used]
    group = merge_group(entries, changes, features, n_features, settings.weight_threshold)
    return Trained(group, biases, most, n_failed)


def _first_biases(biases: Array, n_rows: float) -> Array:
    """A node without positives starts like its siblings, and one without negatives nearly sure."""
    finite = biases[np.isfinite(biases)]
    if len(finite) == len(biases):
        return biases.copy()
    low = min(0.0, np.median(finite)) if len(finite) else -min(np.log1p(n_rows), _MAX_FIRST_BIAS)
    return np.nan_to_num(biases, neginf=low, posinf=min(np.log1p(n_rows), _MAX_FIRST_BIAS))


def _overlap(old_counts: Array, new_counts: Array) -> float:
    """Return how far the new rows can speak for the old: 1 if they have the same mix of labels."""
    shares = (counts / max(counts.sum(), _TINY) for counts in (old_counts, new_counts))
    return float(np.minimum(*shares).sum())


def _trust(problem: Problem, n_real: int, n_columns: int, n_old_per_new: float) -> Array:
    """Leave out one use of each feature: its being in one new row says nothing of the old."""
    uses = np.bincount(problem.columns[: problem.indptr[n_real]], minlength=n_columns)
    multiple = _CURVATURE_SHARE * n_old_per_new
    return (multiple * (1 - 1 / np.maximum(uses, 1))).astype(VALUE)


def _lane_bits(flags: Array) -> Array:
    """Turn rows x slots into rows x blocks, with a bit for each lane."""
    lanes = np.zeros((len(flags), padded(flags.shape[1])), bool)
    lanes[:, : flags.shape[1]] = flags
    return np.packbits(lanes, axis=1, bitorder="little").view("<u2")


def _list_blocks(used: Array, anchored: Array, anchor_weights: Array, n_real: int) -> list[Block]:
    """A block takes its own lanes' anchors and the typical row. New lanes need all as negatives."""
    blocks, real, anchors = [], np.arange(n_real), np.flatnonzero(anchor_weights > _TINY)
    for number, (in_use, old) in enumerate(_lane_bits(np.array([used, anchored])).T.tolist()):
        own = (anchors // LANES == number) | (anchors == len(used)) | (in_use != old)
        if in_use:
            blocks.append(Block(number, in_use, old, np.append(real, n_real + anchors[own])))
    return blocks
