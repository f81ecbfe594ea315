"""The groups of arrays that the kernel of block coordinate ascent works on."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, readonly
from skxmlc._core.lanes import LANES
from skxmlc._core.sparse import Rows


class Terms(NamedTuple):
    """An `Objective`, as arrays."""

    kinds: Array
    betas: Array
    addresses: Array  # Of users' functions.
    weights: Array  # (macro terms, labels), or one column if all labels weigh the same.
    micro: Array  # A row of kind, beta and weight for each micro term.
    slopes: Array  # Empty, like `offsets`, if there is no linear part.
    offsets: Array
    smoothing: float
    corrected: bool
    needs_miss: bool
    convex: bool  # Whether each label's gain is convex in its probability, and so has a bound.


class State(NamedTuple):
    table: Array
    totals: Array
    lines: Array  # By label: a line in p that its gain does not exceed; see `pack_line`.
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
    min_proba: Array = readonly([], VALUE)  # By label.
    # Excluded labels are not among the candidates, so they matter only when a row is filled.
    excluded: Rows = Rows(readonly([], OFFSET), readonly([], INDEX), readonly([], VALUE))
    excluded_mass: Array = readonly([], np.float64)  # By row: their summed probability.


class Scratch(NamedTuple):
    """Room for the work on one row. An entry is a label that the row had or that it may get."""

    lines: Array  # By offered label.
    offered: Array  # By offered label: its probability, with room to read whole lanes.
    bounds: Array  # By offered label: what it gains at most.
    places: Array  # By rival: its place among the offered labels.
    held_lines: Array  # By label that the row has.
    labels: Array  # By entry, like the next two.
    probabilities: Array
    changes: Array  # 1 if the row gains the label, and -1 if it loses it.
    items: Array  # Of the heap of the best entries.
    spares: Array
    readonly_spares: Array  # The same memory, with the type that the candidates have.
    zeros: Array  # The probabilities of the spares.


def make_scratch(room: int) -> Scratch:
    spares = np.empty(room, INDEX)
    return Scratch(
        lines=np.zeros(room + LANES, VALUE),
        offered=np.zeros(room + LANES, VALUE),
        bounds=np.zeros(room + LANES, VALUE),
        places=np.empty(room, np.uint32),
        held_lines=np.empty(room, VALUE),
        labels=np.empty(room, INDEX),
        probabilities=np.empty(room, VALUE),
        changes=np.empty(room, INDEX),
        items=np.empty(room, np.int64),
        spares=spares,
        readonly_spares=readonly(spares),
        zeros=readonly(np.zeros(room), VALUE),
    )
