"""Find the mixture of linear rules whose confusion counts have the highest utility."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from skxmlc._core.checks import check_budget, check_count, check_row_weights
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.parallel import progress
from skxmlc._core.sparse import column_sums, look_up_padded, rows_of
from skxmlc.inference._linear import pick_linear, read_labelled
from skxmlc.inference._mixture import Mixture
from skxmlc.labels import Constraints, per_label
from skxmlc.metrics import COVERAGE, Objective, as_utility, make_objective

STEPS = ("line_search", "fixed")
COUNTS = ("observed", "expected", "pooled")


@dataclass(frozen=True)
class FrankWolfeResult:
    """A tuned randomised rule.

    Attributes
    ----------
    mixture : Mixture
        The rule.
    history : list of float
        The smoothed utility on the tuning rows, at the start and after each iteration.
    converged : bool
        Whether a stopping rule ended the search before ``max_iter`` did.
    """

    mixture: Mixture
    history: list[float]
    converged: bool


class TuningRows:
    """Candidates with their true labels.

    With "expected" counts, a prediction counts as its probability of being a hit. A rare label's
    few real hits are mostly noise, which a rule would fit. Its positives are then the more of those
    seen and those expected, so that they are never fewer than the hits.

    "pooled" counts are expected ones, drawn towards the mean of the labels with a similar prior.
    The fewer positives a label has among these rows, the more it is drawn.
    """

    def __init__(
        self, candidates: Csr, truth: Csr, weights: Array | None, counts: str, priors: Any = None
    ) -> None:
        expected = counts != "observed"
        self.candidates, self._weights = candidates, weights
        self._truth = rows_of(candidates if expected else truth)
        self.positives = column_sums(truth, weights)
        if expected:
            self.positives = np.maximum(self.positives, column_sums(candidates, weights))
        self.n_rows = float(candidates.shape[0] if weights is None else weights.sum())
        self._peers = None
        if counts == "pooled":
            share = self.positives / self.n_rows if priors is None else priors
            rarest = share[share > 0].min(initial=1)
            bands = np.floor(2 * np.log2(1 + share / rarest))
            self._peers = np.unique(bands, return_inverse=True)[1]
            self._own_share = share * self.n_rows / (share * self.n_rows + 1)
            self.positives = self._pool(self.positives)
        self.seen = (self.positives if priors is None else priors) > 0

    def _pool(self, counts: Array) -> Array:
        if self._peers is None:
            return counts
        means = np.bincount(self._peers, counts) / np.bincount(self._peers)
        return self._own_share * counts + (1 - self._own_share) * means[self._peers]

    def count(self, columns: Array) -> Array:
        """Return each label's true and predicted positives, as two rows."""
        hits, labels = look_up_padded(self._truth, columns).ravel(), columns.ravel() + 1
        weights = None if self._weights is None else np.repeat(self._weights, columns.shape[1])
        parts = hits if weights is None else hits * weights, weights
        counts = (np.bincount(labels, part, len(self.positives) + 1)[1:] for part in parts)
        return np.array(list(map(self._pool, counts)), float)

    def value(self, objective: Objective, counts: Array) -> float:
        return objective.value(counts[0], counts[1], self.positives, self.n_rows)


def refuse_coverage(objective: Objective) -> None:
    if objective.has(COVERAGE):
        raise ValueError(
            "Frank-Wolfe cannot maximise coverage: over a whole population even random guesses "
            "cover every label, so it has meaning only for a given batch. Use BCAPredictor."
        )


def _next_rule(objective: Objective, rows: TuningRows, counts: Array) -> Array:
    """Return the gradient as a linear rule, scaled to fit float32."""
    rule = np.array(objective.gradient(counts[0], counts[1], rows.positives, rows.n_rows))
    seen = rows.seen  # A count of zero would make a slope far the steepest, so it is capped.
    if (steepest := rule[0, seen].max(initial=0)) > 0:
        rule[:, ~seen] /= np.maximum(rule[0, ~seen] / steepest, 1)
    return (rule / (np.abs(rule).max() or 1)).astype(VALUE)


def _best_step(objective: Objective, rows: TuningRows, counts: Array, change: Array) -> float:
    def loss(step: float) -> float:
        return -rows.value(objective, counts + step * change)

    inner = minimize_scalar(loss, bounds=(0, 1), method="bounded", options={"xatol": 1e-4})
    losses = {1.0: loss(1.0), float(inner.x): inner.fun, 0.0: loss(0.0)}
    return min(losses, key=losses.__getitem__)


def tune(
    rows: TuningRows, objective: Objective, *, at_most: bool, step: str, tol: float,
    min_step: float, max_iter: int, floors: Array | None = None, verbose: int = 0,
) -> FrankWolfeResult:  # fmt: skip
    """Tune a mixture that gives no label below its least probability in `floors`."""
    refuse_coverage(objective)
    k, ones = objective.k, np.ones(objective.n_labels, VALUE)
    rules = [np.array([ones, ones * (0 if k else -0.5)])]
    constraints = Constraints(k, min_proba=floors)
    offered = constraints.offered(rows.candidates)

    def counts_under(rule: Array) -> Array:
        return rows.count(pick_linear(offered, rule[0], rule[1], constraints, at_most)[0])

    counts = counts_under(rules[0])
    weights, history, converged = np.ones(1), [rows.value(objective, counts)], False
    with progress("Tuning the rule", max_iter, verbose) as advance:
        while not converged and len(history) <= max_iter:
            rule = _next_rule(objective, rows, counts)
            change = counts_under(rule) - counts
            size = 2 / (len(history) + 1)
            if step != "fixed":
                size = _best_step(objective, rows, counts, change)
            counts = counts + size * change
            history.append(rows.value(objective, counts))
            weights = np.append(weights * (1 - size), size)
            rules = [one for one, weight in zip([*rules, rule], weights, strict=True) if weight > 0]
            weights = weights[weights > 0]
            converged = abs(history[-1] - history[-2]) <= tol or size <= min_step
            advance(max_iter if converged else 1)
    slopes, offsets = (np.array([rule[part] for rule in rules]) for part in (0, 1))
    mixture = Mixture(slopes, offsets, weights, k=k, at_most=at_most)
    return FrankWolfeResult(mixture, history, converged)


def frank_wolfe(
    proba: Any,
    y_true: Any,
    *,
    k: int | None = 5,
    utility: Any = "macro_f1",
    macro_weight: float = 1.0,
    smoothing: float = 1.0,
    counts: str = "observed",
    priors: Any = None,
    at_most: bool = False,
    step: str = "line_search",
    tol: float = 1e-6,
    min_step: float = 1e-3,
    max_iter: int = 100,
    sample_weight: Any = None,
    verbose: int = 0,
) -> FrankWolfeResult:
    """Tune a randomised rule that then labels rows one at a time.

    Parameters
    ----------
    proba : array-like or sparse matrix of shape (n_rows, n_labels)
        Probabilities for rows that their model was not trained on.
    y_true : LabelSets or indicator matrix
        Those rows' true labels, with the same columns.
    k, utility, macro_weight, at_most, verbose
        As for :func:`block_coordinate_ascent`. Coverage is refused.
    smoothing : float, default=1.0
        A count added to the denominators of built-in macro utilities, against overfitting.
    counts : {"observed", "expected", "pooled"}, default="observed"
        Count a rule's real hits, as published, or the sum of its picks' probabilities, which is
        far less noisy for rare labels. "pooled" also lets rare labels of a similar prior share
        those sums, which suits few tuning rows.
    priors : array-like of shape (n_labels,), default=None
        Each label's share of the training rows; by default of ``y_true``. A label with none
        is weighted no higher than the others.
    step : {"line_search", "fixed"}, default="line_search"
        How much weight each new rule gets: the best, or 2 / (iteration + 1).
    tol : float, default=1e-6
        Stop when an iteration changes the utility by no more than this.
    min_step : float, default=1e-3
        Stop when a new rule's weight is no more than this.
    max_iter : int, default=100
        The most iterations.
    sample_weight : array-like of shape (n_rows,), default=None
        The weight of each row.

    Examples
    --------
    >>> from skxmlc.inference import frank_wolfe
    >>> proba, y = [[0.9, 0.1], [0.8, 0.1], [0.5, 0.4]], [[1, 0], [1, 0], [0, 1]]
    >>> frank_wolfe(proba, y, k=1).mixture.predict([[0.5, 0.45]]).labels
    [[1]]
    """
    if step not in STEPS:
        raise ValueError(f"step must be one of {STEPS}, not {step!r}.")
    if counts not in COUNTS:
        raise ValueError(f"counts must be one of {COUNTS}, not {counts!r}.")
    candidates, truth, vocabulary = read_labelled(proba, y_true)
    n_rows, n_labels = candidates.shape
    priors = None if priors is None else per_label(priors, vocabulary, "priors", missing=0)
    rows = TuningRows(candidates, truth, check_row_weights(sample_weight, n_rows), counts, priors)
    utility = as_utility(utility, macro_weight)
    objective = make_objective(utility, vocabulary, check_budget(k, n_labels), smoothing)
    result = tune(
        rows, objective, at_most=at_most, step=step, tol=tol, min_step=min_step,
        max_iter=check_count(max_iter, "max_iter"), verbose=verbose,
    )  # fmt: skip
    result.mixture._vocabulary = vocabulary if vocabulary.has_ids else None
    return result
