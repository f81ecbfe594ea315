"""How sure tuning rows make it that the labels above a threshold reach a precision.

The precision is at least p if a row's margin, `right - p * given`, has a mean of at least 0. Rows
are the units, because the labels of one row are often right or wrong together.

References
----------
N. Gaffke, "Three test statistics for a nonparametric one-sided hypothesis on the mean of a
nonnegative variable", Mathematical Methods of Statistics 14(4), 2005.

E. Learned-Miller and P. S. Thomas, "A new confidence interval for the mean of a bounded random
variable", arXiv:1905.06208, 2019.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from skxmlc._core.dtypes import Array

_FIRST_SHARE = 0.3  # Of the risk, the least that the first starting point gets.
_LEAST_TO_JUDGE = 30  # Labels. Fewer say too little of how further rows would turn out.
_COPIES = np.geomspace(1.25, 100, 32)
_N_TRIED = 400  # Thresholds, among which the first starting point is found.


class Steps(NamedTuple):
    """Scored labels from the highest score down, each with its row's counts once it is given."""

    scores: Array
    hits: Array
    right: Array
    given: Array
    weights: Array  # Of the label's row.
    ends: Array  # The last step at each distinct score. These scores are the thresholds.
    most: int  # The most labels that any row can get, also one that is not among these.


def make_steps(scores: Array, hits: Array, listed: Array, weights: Array, most: int) -> Steps:
    """The first three have a row for each tuning row, with its labels best first."""
    rows, places = np.nonzero(listed & (weights > 0)[:, None])
    order = np.argsort(-scores[rows, places], kind="stable")
    pairs = rows, places = rows[order], places[order]
    ends = np.flatnonzero(np.diff(scores[pairs], append=-np.inf))
    counts = hits[pairs], hits.cumsum(axis=1)[pairs], places + 1
    return Steps(scores[pairs], *counts, weights[rows] / weights.max(), ends, most)


def p_values(steps: Steps, precision: float, copies: float = 1.0) -> Array:
    """Return for each threshold how likely such margins are if the precision falls short.

    This is Gaffke's test. It adds the worst row that there can be, and asks how often the margins
    sum to less than 0 when each is weighted by an exponential number. It takes the sums of the
    gains and of the losses as gamma variables of the same means and variances. With one label a row
    that is exact, and is the binomial test. `copies` counts each row that many times.
    """
    after = steps.weights * (steps.right - precision * steps.given)
    before = after - steps.weights * (steps.hits - precision)

    def total(sign: int, power: int) -> Array:
        changes = (sign * after).clip(0) ** power - (sign * before).clip(0) ** power
        return copies * changes.cumsum()[steps.ends].clip(1e-12)

    worst = precision * steps.most
    gain, loss = total(1, 1), total(-1, 1) + worst
    found, ahead = np.ones(len(gain)), gain > loss
    gain_scale, loss_scale = total(1, 2) / gain, (total(-1, 2) + worst**2) / loss
    arguments = gain / gain_scale, loss / loss_scale, loss_scale / (gain_scale + loss_scale)
    found[ahead] = betainc(*(argument[ahead] for argument in arguments))
    return found


def _starts(steps: Steps, precision: float, risk: float, copies: float) -> Array:
    """Return the thresholds at which a walk may start, without looking at what is right.

    The first is about the highest that would pass if all of its labels were right, and each
    further one has twice as many labels.
    """
    tried = steps.ends[np.unique(np.geomspace(1, len(steps.ends), _N_TRIED).astype(int)) - 1]
    flawless = steps._replace(hits=np.ones(len(steps.hits)), right=steps.given, ends=tried)
    possible = p_values(flawless, precision, copies) <= _FIRST_SHARE * risk
    n_given = steps.ends + 1
    first = tried[possible.argmax()] + 1 if possible.any() else n_given[-1]
    sizes = first * 2 ** np.arange(1 + int(np.log2(n_given[-1] / first)))
    return np.unique(np.searchsorted(n_given, sizes))


def last_certain(steps: Steps, precision: float, risk: float, copies: float = 1.0) -> int | None:
    """Return the step of the lowest threshold that is shown to reach the precision, if any is.

    A walk goes down the thresholds until one fails. It has several starting points, so that a thin
    or unlucky top does not end the search. Each has its share of the risk, and the walk may spend
    the shares of those behind it. So the chances of walking through the threshold at which the
    precision falls short, and of starting beyond it, sum to `risk`.
    """
    if not len(steps.ends):
        return None
    starts = _starts(steps, precision, risk, copies)
    shares = 0.55 ** np.arange(-1, len(starts) - 1).clip(0)  # The first passes only if flawless.
    own = np.bincount(starts, risk * shares / shares.sum(), len(steps.ends))
    found = p_values(steps, precision, copies)
    passed = starts[found[starts] <= own[starts]]
    if not len(passed):
        return None
    fails = np.append(found > own.cumsum(), True)
    return int(steps.ends[passed[-1] + fails[passed[-1] :].argmax() - 1])


def reachable_precision(steps: Steps, precision: float, risk: float) -> float:
    """Return a whole percentage below the precision that can be shown, and one more cannot."""
    percents = range(1, int(np.ceil(100 * precision - 1e-9)))
    best = bisect_left(percents, True, key=lambda p: last_certain(steps, p / 100, risk) is None)
    return best / 100


def copies_needed(steps: Steps, precision: float, risk: float) -> float | None:
    """Return how many copies of the rows would show the precision, unless a hundred would not."""
    least = min(_LEAST_TO_JUDGE, steps.hits.sum())
    steps = steps._replace(ends=steps.ends[steps.ends + 1 >= least])
    at = bisect_left(
        _COPIES, True, key=lambda copies: last_certain(steps, precision, risk, copies) is not None
    )
    return float(_COPIES[at]) if at < len(_COPIES) else None
