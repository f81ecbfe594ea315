"""Caps on how many rows may get a label, and the auction that meets them.

Each label has as many seats as its cap. A row bids for its best labels what they gain it beyond its
next best choice, plus a small increment, and the lowest bidder of a full label loses its seat. The
total gain ends within one increment per seat of the optimum.

References
----------
D. P. Bertsekas, "The auction algorithm: a distributed relaxation method for the assignment
problem", Annals of Operations Research 14, 1988.

D. P. Bertsekas and D. A. Castañon, "The auction algorithm for the transportation problem",
Annals of Operations Research 20, 1989.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core import select
from skxmlc._core.checks import as_vector, check_per_label, keys_of
from skxmlc._core.dtypes import INDEX, Array, Csr, offsets_of
from skxmlc._core.jit import kernel
from skxmlc._core.select import keep_entries, padded_to_csr, top_k
from skxmlc._core.sparse import Rows, make_csr, row_ids, rows_of
from skxmlc.inference._linear import row_width
from skxmlc.labels import Constraints, LabelVocabulary, in_column_order, read_label_choice

_NO_CAP = 2.0**50
_REMEDY = (
    "Raise max_per_label (--max-per-label), lower k, or let rows have fewer labels with at_most "
    "(--at-most) or min_proba (--min-proba)."
)
_INCREMENT = 0.002  # As a share of a seat's mean gain, which bounds both the loss and the work.
_BIDS_PER_CALL = 1 << 18


def read_caps(max_per_label: Any, vocabulary: LabelVocabulary) -> Array | None:
    """Return each label's cap as a float. A label without one gets more than any batch has rows."""
    name, keys = "max_per_label", keys_of(max_per_label)
    if max_per_label is None or keys == []:
        return None
    if keys is not None:
        read_label_choice(keys, vocabulary, 0, name)  # It refuses unknown labels.
    caps = as_vector(in_column_order(max_per_label, vocabulary, name, missing=np.inf), name)
    caps = check_per_label(np.minimum(caps, _NO_CAP), len(vocabulary), name)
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


class _Market(NamedTuple):
    row_of: Array  # By offer.
    won: Array  # By offer: whether it has a seat.
    missing: Array  # By row: its budget less its seats.
    waiting: Array  # A ring of the rows that have yet to bid...
    is_waiting: Array  # ...and by row, whether it is in that ring.
    first_seat: Array  # By label, with one more at the end.
    n_taken: Array  # By label.
    prices: Array  # By label: 0 while it has a free seat, and then its lowest bid.
    bids: Array  # By seat. Each label's seats are a heap, with the lowest bid on top...
    bidders: Array  # ...and the offer that made each.


@kernel
def _bid(
    offers: Rows, reserve: float, increment: float, market: _Market, head: int, tail: int,
    profits: Array, scratch: Array, best_profits: Array, best: Array,
) -> tuple[int, int]:  # fmt: skip
    """Let waiting rows bid for a while. A row takes no label whose profit is below `reserve`."""
    for _ in range(_BIDS_PER_CALL):
        if head == tail:
            break
        row = market.waiting[head % len(market.waiting)]
        head += 1
        market.is_waiting[row] = False
        start, n_wanted = offers.indptr[row], market.missing[row]
        own = profits[: offers.indptr[row + 1] - start]
        for at in range(len(own)):
            profit = offers.data[start + at] - market.prices[np.uint32(offers.indices[start + at])]
            own[at] = -np.inf if market.won[start + at] else profit
        bar, top = select.kth_lower_bound(own, n_wanted + 1), best[: n_wanted + 1]
        n_found = select.choose(own, bar, reserve, scratch, best_profits[: n_wanted + 1], top)
        next_best = best_profits[n_wanted] if n_found > n_wanted else reserve
        for at in range(min(n_found, n_wanted)):
            offer = start + top[at]
            label, bid = offers.indices[offer], offers.data[offer] - next_best + increment
            first, stop = market.first_seat[label], market.first_seat[label + 1]
            bids, bidders = market.bids[first:stop], market.bidders[first:stop]
            if market.n_taken[label] < len(bids):
                market.n_taken[label] = select.push(
                    bids, bidders, market.n_taken[label], bid, offer
                )
            else:
                loser = market.row_of[bidders[0]]
                market.won[bidders[0]] = False
                market.missing[loser] += 1
                if not market.is_waiting[loser]:
                    market.waiting[tail % len(market.waiting)] = loser
                    market.is_waiting[loser] = True
                    tail += 1
                select.replace_top(bids, bidders, len(bids), bid, offer)
            market.prices[label] = bids[0] if market.n_taken[label] == len(bids) else 0.0
            market.won[offer] = True
            market.missing[row] -= 1
    return head, tail


def _auction(offers: Csr, caps: Array, budgets: Array, reserve: float, increment: float) -> Csr:
    """Return the offers that win a seat."""
    seats = np.minimum(caps, np.bincount(offers.indices, minlength=len(caps))).astype(np.int64)
    market = _Market(
        row_of=row_ids(offers),
        won=np.zeros(offers.nnz, bool),
        missing=budgets.astype(np.int64),
        waiting=np.argsort(budgets == 0, kind="stable").astype(INDEX),
        is_waiting=budgets > 0,
        first_seat=offsets_of(seats),
        n_taken=np.zeros(len(caps), np.int64),
        prices=np.where(seats > 0, 0.0, np.inf),
        bids=np.empty(seats.sum()),
        bidders=np.empty(seats.sum(), np.int64),
    )
    room = max(row_width(offers, None), budgets.max() + 1)
    scratch = np.empty(room), np.empty(room, INDEX), np.empty(room), np.empty(room, INDEX)
    rows, head, tail = rows_of(offers, np.float64), 0, int(np.count_nonzero(budgets))
    while head < tail:
        head, tail = _bid(rows, float(reserve), float(increment), market, head, tail, *scratch)
    return keep_entries(offers, market.won)


def assign(offers: Csr, caps: Array, constraints: Constraints, width: int, at_most: bool) -> Array:
    """Return each row's columns, so that the summed gain in `offers` is highest within the caps."""
    budgets = constraints.row_budgets(offers.shape[0], width)
    # A row that must be filled prefers any candidate to a label that is none.
    gains = offers.data - (0 if at_most else offers.data.min(initial=0) * (1 + 1e-9))
    gains = gains / (gains.max(initial=0) or 1)
    offers = make_csr(gains, offers.indices, offers.indptr, offers.shape[1])
    n_places = max(np.minimum(budgets, np.diff(offers.indptr)).sum(), 1)
    estimate = top_k(offers, width)[1].clip(0).sum()
    while True:  # The increment depends on the optimum, which is at first overestimated.
        increment = max(_INCREMENT * estimate / n_places, 1e-12)
        won = _auction(offers, caps, budgets, 0.0, increment)
        if not 0 < won.data.sum() < estimate / 3:
            break
        estimate = won.data.sum()
    columns, values = top_k(won, width)
    may_be_short = at_most or constraints.min_proba is not None
    if may_be_short or not complete_rows(columns, values, caps, constraints):
        return columns
    # The caps are so tight that full rows cost some gain. Bid again with no right to stay short,
    # among offers that are now known to hold a solution.
    held = padded_to_csr(columns, np.ones(columns.shape), len(caps))
    offers = offers + 1e-300 * held
    won = _auction(offers, caps, budgets, -float(width + 1), increment)
    other_columns, other_values = top_k(won, width)
    complete_rows(other_columns, other_values, caps, constraints)
    other = padded_to_csr(other_columns, np.ones(columns.shape), len(caps))
    return other_columns if offers.multiply(other - held).sum() > 0 else columns
