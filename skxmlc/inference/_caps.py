"""Caps on how often each label is given: read them, and give every row its budget within them."""

import heapq
from typing import Any

import numpy as np

from skxmlc._core.checks import as_vector, keys_of
from skxmlc._core.dtypes import Array
from skxmlc.constraints import Constraints, read_label_choice
from skxmlc.labels import LabelVocabulary, in_column_order, per_label

_NO_CAP = 2.0**50
_REMEDY = "Raise max_per_label, lower k, or let rows have fewer labels with at_most=True."


def read_caps(max_per_label: Any, vocabulary: LabelVocabulary) -> Array | None:
    """Return each label's cap as a float. A label without one gets more than any batch has rows."""
    name, keys = "max_per_label", keys_of(max_per_label)
    if max_per_label is None or keys == []:
        return None
    if keys is not None:
        read_label_choice(keys, vocabulary, 0, name)  # It refuses unknown labels.
    caps = as_vector(in_column_order(max_per_label, vocabulary, name, missing=np.inf), name)
    caps = per_label(np.minimum(caps, _NO_CAP), vocabulary, name)
    if (wrong := (caps < 0) | (caps != caps.round())).any():
        raise ValueError(f"{name} must be whole numbers of rows, but holds {caps[wrong][0]:g}.")
    return caps


def count_uses(columns: Array, n_labels: int) -> Array:
    return np.bincount(columns[columns >= 0], minlength=n_labels)


def _demands(constraints: Constraints, n_rows: int, n_labels: int) -> Array:
    """Return how many labels each row must get: its budget, or all that are not excluded."""
    budgets = constraints.row_budgets(n_rows, n_labels)
    return np.minimum(budgets, n_labels - constraints.count_excluded(n_rows))


def _usable(caps: Array, constraints: Constraints) -> Array:
    return caps if constraints.barred is None else np.where(constraints.barred, 0, caps)


def check_room(caps: Array, constraints: Constraints, n_rows: int) -> None:
    """Refuse caps whose sum is too small. `complete_rows` finds any subtler shortage."""
    demands = _demands(constraints, n_rows, len(caps))
    takers = np.full(len(caps), np.count_nonzero(demands))
    if constraints.excluded is not None:
        takers -= count_uses(constraints.excluded[demands > 0].indices, len(caps))
    supplies = np.minimum(_usable(caps, constraints), takers).astype(np.int64)
    if supplies.sum() < demands.sum():
        raise ValueError(
            f"max_per_label cannot be met: the budgets of {_as_sum(demands, 'rows')} places to "
            f"fill, but the caps of {_as_sum(supplies, 'labels')}. {_REMEDY}"
        )


def _as_sum(counts: Array, noun: str) -> str:
    counts = counts[counts > 0]
    product = f"{len(counts)} x {counts[0]} = " if len(set(counts.tolist())) == 1 else ""
    return f"{len(counts)} {noun} make {product}{counts.sum()}"


def _closed_to(row: int, columns: Array, constraints: Constraints) -> list[int]:
    """Return the labels that a row cannot take, since it has them or they are excluded."""
    held, excluded = columns[row], constraints.excluded
    closed = held[held >= 0].tolist()
    if excluded is not None:
        closed += excluded.indices[excluded.indptr[row] : excluded.indptr[row + 1]].tolist()
    return closed


def complete_rows(columns: Array, gains: Array, caps: Array, constraints: Constraints) -> bool:
    """Fill short rows within the caps; tell whether other rows had to give up labels for that.

    Labels with the most room go first, which keeps the choice wide for the later rows. A new
    label's gain is written as 0.
    """
    sizes, demands = (columns >= 0).sum(axis=1), _demands(constraints, len(columns), len(caps))
    if not len(short := np.flatnonzero(sizes < demands)):
        return False
    room = _usable(caps, constraints) - count_uses(columns, len(caps))
    roomiest = [(-left, label) for label, left in enumerate(room.tolist()) if left > 0]
    heapq.heapify(roomiest)
    for row in short.tolist():
        closed, visited = set(_closed_to(row, columns, constraints)), []
        while roomiest and sizes[row] < demands[row]:
            visited.append(label := heapq.heappop(roomiest)[1])
            if label not in closed:
                columns[row, sizes[row]], gains[row, sizes[row]] = label, 0
                sizes[row] += 1
                room[label] -= 1
        for label in visited:
            if room[label] > 0:
                heapq.heappush(roomiest, (-float(room[label]), label))
    stuck = np.repeat(short, (demands - sizes)[short])
    for row in stuck.tolist():
        _make_room(row, columns, gains, room, constraints, demands)
    return len(stuck) > 0


def _make_room(
    row: int, columns: Array, gains: Array, room: Array, constraints: Constraints, demands: Array
) -> None:
    """Give a row one more label by a chain of swaps that ends at a label with room.

    This is the breadth-first search for an augmenting path. Rows that would lose least go first.
    """
    takers = np.full(len(room), -1)  # By label: the row that takes it, if it is in the chain.
    gives_up = {row: int((columns[row] >= 0).sum())}  # By row: the place that it has to refill.
    unreached, frontier = np.ones(len(room), bool), [row]
    while frontier:
        before = unreached.copy()
        for taker in frontier:
            reached = unreached.copy()
            reached[_closed_to(taker, columns, constraints)] = False
            takers[reached], unreached = taker, unreached & ~reached
            if len(free := np.flatnonzero(reached & (room > 0))):
                label = free[0]
                room[label] -= 1
                while label >= 0:
                    place = takers[label], gives_up[takers[label]]
                    columns[place], label, gains[place] = label, columns[place], 0
                    _move_last(columns[place[0]], gains[place[0]], place[1])
                return
        holders, places = np.nonzero((before & ~unreached)[columns] & (columns >= 0))
        order, frontier = np.argsort(gains[holders, places], kind="stable"), []
        for holder, given in zip(holders[order].tolist(), places[order].tolist(), strict=True):
            if holder not in gives_up:
                gives_up[holder] = given
                frontier.append(holder)
    rows = list(gives_up)
    raise ValueError(
        f"max_per_label cannot be met: {len(rows)} of the rows, such as row {row}, have "
        f"{demands[rows].sum()} places to fill, but the labels that they may have can fill only "
        f"{(columns[rows] >= 0).sum()}. {_REMEDY}"
    )


def _move_last(columns: Array, gains: Array, place: int) -> None:
    """Put a row's new label after the ones that it was given for their gain."""
    size = (columns >= 0).sum()
    for array in columns, gains:
        array[place:size] = np.roll(array[place:size], -1)
