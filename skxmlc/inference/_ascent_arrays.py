"""The groups of arrays that the kernel of block coordinate ascent works on."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, readonly
from skxmlc._core.sparse import Rows


class Terms(NamedTuple):
    """An `Objective`, as arrays."""

    kinds: Array
    betas: Array
    addresses: Array  # Of users' functions.
    weights: Array  # (macro terms, labels)
    micro: Array  # A row of kind, beta and weight for each micro term.
    slopes: Array  # Empty, like `offsets`, if there is no linear part.
    offsets: Array
    smoothing: float
    corrected: bool
    needs_miss: bool


class State(NamedTuple):
    table: Array
    totals: Array
    shares: Array  # Of each label in the positives that are not among the candidates.
    labels_per_row: float  # In training; what the candidates leave of it is unlisted.


class Picks(NamedTuple):
    """(rows, width) each; a short row's columns end in -1."""

    columns: Array
    probabilities: Array
    gains: Array
    contested: Array  # By row: whether it came close to other picks when it was last seen.


class Limits(NamedTuple):
    """The constraints, as arrays. An empty array sets no limit."""

    floor: float  # What a label must gain. Under minus infinity, a short row is filled...
    spares: Array  # ...with the best of the first of these that it may have.
    budgets: Array = readonly([], INDEX)  # By row.
    caps: Array = readonly([], np.float64)  # By label; 0 for one that is excluded from all rows.
    min_proba: float = 0.0
    # Excluded labels are not among the candidates, so they matter only when a row is filled.
    excluded: Rows = Rows(readonly([], OFFSET), readonly([], INDEX), readonly([], VALUE))
    excluded_mass: Array = readonly([], np.float64)  # By row: their summed probability.


class Scratch(NamedTuple):
    """Each has room for a row's candidates, and for the spares."""

    gains: Array
    positions: Array
    labels: Array
    zeros: Array
