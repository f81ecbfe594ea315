"""Choose the lowest threshold whose labels are sure to reach a precision.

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
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc

from skxmlc._core.checks import check_k, check_row_weights
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.messages import count_of, warn
from skxmlc._core.saving import Versioned
from skxmlc._core.select import keep_entries, top_k
from skxmlc._core.sparse import look_up_padded, row_lengths, rows_of
from skxmlc.adapter import PRECOMPUTED, as_source
from skxmlc.inference._linear import row_width
from skxmlc.labels import read_scores, read_target

_FIRST_SHARE = 0.3  # Of the risk, the least that the first starting point gets.
_LEAST_TO_JUDGE = 30  # Labels. Fewer say too little of how further rows would turn out.
_COPIES = np.geomspace(1.25, 100, 32)
_N_TRIED = 400  # Thresholds, among which the first starting point is found.
_PLAINLY = 0.01  # A p-value.
_MOST_LABELS = 20  # Of a row, with k=None. The test needs a limit that is known in advance.
_FEW_LABELS = 5  # The limit that is suggested if a higher one is out of reach.
_FEW_CUT = 0.01  # Of the accepted labels. That limit may cost so many without a warning.
_STALE = "\nThe model's labels have changed since then, so tune it again on held-out rows."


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


@dataclass(frozen=True)
class Promise(Versioned):
    """A threshold, and what its tuning rows show of it. Printing it says so in words.

    Attributes
    ----------
    threshold : float
        The least score of an accepted label. It is infinite if the precision is out of reach.
    precision, confidence
        What was asked for.
    k : int or None
        The promise covers each row's k best labels. It is None if it covers all of them.
    n_rows, n_accepted : int
        The number of tuning rows, and of their labels that reach the threshold.
    observed_precision : float
        The share of those labels that are right, or 0 if there are none.
    reachable_precision : float or None
        If the precision is out of reach, a lower one that these rows can show, or else 0.
    n_rows_needed : int or None
        If it is out of reach, about how many rows would show it if they turned out like these. It
        is None if these rows do not tell.
    stale : bool
        Whether the model's labels have changed since the threshold was tuned.
    """

    threshold: float
    precision: float
    confidence: float
    k: int | None
    n_rows: int
    n_accepted: int = 0
    observed_precision: float = 0.0
    reachable_precision: float | None = None
    n_rows_needed: int | None = None
    stale: bool = False

    def __str__(self) -> str:
        goal = f"{100 * self.precision:g}% precision with {100 * self.confidence:g}% confidence"
        rows = count_of(self.n_rows, "tuning row")
        if self.n_accepted:
            return (
                f"Scores from {self.threshold:.3g} are accepted, for {goal}.\nOn {rows} that is "
                f"{count_of(self.n_accepted, 'label')}, of which {self.observed_precision:.1%} are "
                f"right.{_STALE * self.stale}"
            )
        text = f"No label is accepted, since {rows} cannot show {goal}. "
        if self.reachable_precision:
            text += f"A precision of {self.reachable_precision:g} can be promised. "
        if needed := self.n_rows_needed:
            return f"{text}About {needed:,} rows would do if they turned out like these."
        return f"{text}Too few of their highest scores are right to tell how many rows would do."


def precision_threshold(
    scores: Any,
    y_true: Any,
    *,
    precision: float = 0.8,
    confidence: float = 0.9,
    k: int | None = None,
    sample_weight: Any = None,
) -> Promise:
    """Find the lowest threshold that reaches a precision on further rows like these.

    If the rows cannot show that for any threshold, there is a warning that says what they can show.

    Parameters
    ----------
    scores : array-like, sparse matrix or Ranking of shape (n_rows, n_labels)
        Scores for rows that their model was not trained on. They need not be probabilities.
    y_true : LabelSets or indicator matrix
        Those rows' true labels, with the same columns.
    precision, confidence, k
        As for :class:`skxmlc.PrecisionThreshold`. Give a row only those of its ``promise.k`` best
        labels that reach the threshold.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row's labels count in the precision. A heavy row is still only one row of
        evidence.

    Examples
    --------
    >>> from skxmlc.inference import precision_threshold
    >>> scores, y = [[7, 2], [1, 6]] * 50, [[1, 0], [0, 1]] * 50
    >>> print(precision_threshold(scores, y))
    Scores from 6 are accepted, for 80% precision with 90% confidence.
    On 100 tuning rows that is 100 labels, of which 100.0% are right.
    """
    for name, value in ("precision", precision), ("confidence", confidence):
        if not isinstance(value, Real) or not 0 < float(value) < 1:
            raise ValueError(f"{name} must lie between 0 and 1, but is {value!r}.")
    target = read_target(y_true, "y_true")
    scores, vocabulary = read_scores(scores, None, "scores", width_of=target.vocabulary)
    truth, n_rows = target.on_columns_of(vocabulary).indicator, scores.shape[0]
    if truth.shape[0] != n_rows:
        raise ValueError(f"scores has {n_rows} rows, but y_true has {truth.shape[0]}.")
    candidates = as_source(PRECOMPUTED, view="scores").candidates(scores, len(vocabulary))
    weights = check_row_weights(sample_weight, n_rows)
    weights = np.ones(n_rows) if weights is None else weights
    return find_promise(candidates, truth, weights, precision, confidence, check_k(k))


def _best_first(scores: Csr, truth: Csr, k: int | None) -> tuple[Array, Array, Array]:
    """Return each row's best scores, which of them are right, and which places are filled."""
    columns, values = top_k(scores, min(row_width(scores, k), row_width(scores, None)))
    return values, (look_up_padded(rows_of(truth), columns) > 0).astype(np.int32), columns >= 0


def contradict(scores: Csr, truth: Csr, weights: Array, promise: Promise) -> bool:
    """Tell whether further rows show that the promised precision does not hold for their kind."""
    values, hits, listed = _best_first(scores, truth, promise.k)
    accepted = listed & (values >= promise.threshold)
    mistakes = make_steps(values, 1 - hits, accepted, weights, int(accepted.sum(axis=1).max()))
    return bool((p_values(mistakes, 1 - promise.precision)[-1:] < _PLAINLY).any())


def _steps(scores: Csr, truth: Csr, weights: Array, k: int | None) -> Steps:
    n_labels = scores.shape[1]
    return make_steps(*_best_first(scores, truth, k), weights, min(k or n_labels, n_labels))


def find_promise(
    scores: Csr, truth: Csr, weights: Array, precision: float, confidence: float, k: int | None
) -> Promise:
    """Like `precision_threshold`, for checked arguments."""
    limit = _MOST_LABELS if k is None and scores.shape[1] > _MOST_LABELS else k
    steps, risk = _steps(scores, truth, weights, limit), 1 - confidence
    asked = float(precision), float(confidence), limit, int(np.count_nonzero(weights))
    if (last := last_certain(steps, precision, risk)) is not None:
        observed = np.average(steps.hits[: last + 1], weights=steps.weights[: last + 1])
        promise = Promise(_least_rounding_to(steps.scores[last]), *asked, last + 1, float(observed))
        if limit != k:
            _warn_of_cut_rows(scores, promise)
        return promise
    copies = copies_needed(steps, precision, risk)
    needed = None if copies is None else int(float(f"{np.ceil(copies * asked[-1]):.2g}"))
    lower = reachable_precision(steps, precision, risk)
    promise = Promise(np.inf, *asked, reachable_precision=lower, n_rows_needed=needed)
    message = str(promise)
    if steps.most > _FEW_LABELS:
        fewer = _steps(scores, truth, weights, _FEW_LABELS)
        if last_certain(fewer, precision, risk) is not None:
            message += f" With at most k={_FEW_LABELS} labels a row, these rows would do."
    warn(message)
    return promise


def _warn_of_cut_rows(scores: Csr, promise: Promise) -> None:
    lengths = row_lengths(keep_entries(scores, scores.data >= promise.threshold))
    if (n_cut := int((lengths - _MOST_LABELS).clip(0).sum())) > _FEW_CUT * promise.n_accepted:
        warn(
            f"With k=None the promise covers a row's {_MOST_LABELS} best labels, which leaves out "
            f"{count_of(n_cut, 'label')} above the threshold. Give a larger k to accept more."
        )


def _least_rounding_to(score: float) -> float:
    """Scores are kept as float32. This lets a user's float64 ones fall on the same side."""
    below = float(np.nextafter(VALUE(score), VALUE(-np.inf)))
    return float(np.nextafter((below + score) / 2, np.inf))
