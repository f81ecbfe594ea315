"""The transport problem of caps, solved by an auction.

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

from typing import NamedTuple

import numpy as np

from skxmlc._core import heap
from skxmlc._core.dtypes import INDEX, Array, Csr, offsets_of
from skxmlc._core.jit import kernel
from skxmlc._core.select import keep_entries, padded_to_csr, top_k
from skxmlc._core.sparse import Rows, make_csr, row_ids, rows_of
from skxmlc.constraints import Constraints
from skxmlc.inference._candidates import row_width
from skxmlc.inference._caps import complete_rows

_INCREMENT = (
    0.002  # As a share of the mean gain of a seat, which bounds both the loss and the work.
)
_BIDS_PER_CALL = 1 << 18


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
        bar, top = heap.kth_lower_bound(own, n_wanted + 1), best[: n_wanted + 1]
        n_found = heap.choose(own, bar, reserve, scratch, best_profits[: n_wanted + 1], top)
        next_best = best_profits[n_wanted] if n_found > n_wanted else reserve
        for at in range(min(n_found, n_wanted)):
            offer = start + top[at]
            label, bid = offers.indices[offer], offers.data[offer] - next_best + increment
            first, stop = market.first_seat[label], market.first_seat[label + 1]
            bids, bidders = market.bids[first:stop], market.bidders[first:stop]
            if market.n_taken[label] < len(bids):
                market.n_taken[label] = heap.push(bids, bidders, market.n_taken[label], bid, offer)
            else:
                loser = market.row_of[bidders[0]]
                market.won[bidders[0]] = False
                market.missing[loser] += 1
                if not market.is_waiting[loser]:
                    market.waiting[tail % len(market.waiting)] = loser
                    market.is_waiting[loser] = True
                    tail += 1
                heap.replace_top(bids, bidders, len(bids), bid, offer)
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
