"""Block coordinate ascent and its one-pass greedy form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skxmlc._core.checks import check_budget, check_count
from skxmlc._core.dtypes import Csr
from skxmlc._core.parallel import progress
from skxmlc._core.sparse import look_up_padded, make_csr, rows_of
from skxmlc.inference._ascent import Ascent, empty_picks
from skxmlc.inference._ascent_kernel import Picks
from skxmlc.inference._candidates import read_candidates, row_width, trimmed
from skxmlc.inference._linear import pick_linear
from skxmlc.labels import Ranking, in_column_order, make_ranking
from skxmlc.utilities import as_utility, make_objective

STARTS = ("reweighted", "top_k", "random", "greedy")
_MAX_SHORT_PASSES = 8
_LEAST_POSITIVES = 0.1  # Keeps a reweighted start from chasing hopeless labels.


@dataclass(frozen=True)
class Decision:
    """The labels chosen for a batch.

    Attributes
    ----------
    ranking : Ranking
        Each row's labels, in the order of what they add to the utility.
    history : list of float
        The expected utility at the start and after each pass, which ends with a few more
        visits to the rows whose choice was close.
    converged : bool
        Whether the last pass gained no more than the tolerance.
    """

    ranking: Ranking
    history: list[float]
    converged: bool


def _first_picks(ascent: Ascent, candidates: Csr, start: str, rng: np.random.RandomState) -> Picks:
    """Return the first prediction, and leave `ascent` with its counts."""
    (n_rows, n_labels), k = candidates.shape, ascent.objective.k
    picks = empty_picks(n_rows, row_width(candidates, k))
    if start == "greedy":
        ascent.sweep(candidates, np.arange(n_rows), picks, online=True)
    positives = ascent.start_batch(candidates)
    if start != "greedy":
        scores, slopes = candidates, np.ones(n_labels)
        if start == "random":
            draws = np.random.default_rng(rng.randint(2**31 - 1)).random(candidates.nnz, np.float32)
            scores = make_csr(draws, candidates.indices, candidates.indptr, n_labels)
        elif start == "reweighted" and k:
            slopes /= positives + _LEAST_POSITIVES
        offsets = np.full(n_labels, 0.0 if k else -0.5)
        columns, _ = pick_linear(scores, slopes, offsets, k, ascent.floor == 0)
        picks.columns[:, : columns.shape[1]] = columns
        picks.probabilities[:, : columns.shape[1]] = look_up_padded(rows_of(candidates), columns)
    ascent.count_picks(picks)
    return picks


def _settle_contested(
    ascent: Ascent, candidates: Csr, picks: Picks, tol: float, rng: np.random.RandomState
) -> None:
    """Most of what is left to gain is in the few rows that nearly chose otherwise."""
    for _ in range(_MAX_SHORT_PASSES):
        before, rows = ascent.utility(), np.flatnonzero(picks.contested)
        ascent.sweep(candidates, rng.permutation(rows), picks, online=False)
        if ascent.utility() - before <= tol:
            return


def _decide(
    proba: Any, k: Any, utility: Any, smoothing: float, settings: tuple, start: str, max_iter: int,
    tol: float, random_state: Any, classes: Any, verbose: int,
) -> Decision:  # fmt: skip
    candidates, vocabulary = read_candidates(proba, classes)
    expectation, priors, at_most = settings
    priors = in_column_order(priors, vocabulary, "priors", missing=0)
    n_rows, n_labels = candidates.shape
    k, rng = check_budget(k, n_labels), check_random_state(random_state)
    ascent = Ascent(make_objective(utility, vocabulary, k, smoothing), expectation, priors, at_most)
    picks = _first_picks(ascent, candidates, start, rng)
    history, converged = [ascent.utility()], max_iter == 0
    with progress("Choosing labels", max_iter, verbose) as advance:
        while not converged and len(history) <= max_iter:
            ascent.sweep(candidates, rng.permutation(n_rows), picks, online=False)
            converged = ascent.utility() - history[-1] <= tol
            if not converged:
                _settle_contested(ascent, candidates, picks, tol, rng)
            history.append(ascent.utility())
            advance(max_iter if converged else 1)
    ranking = make_ranking(*trimmed(picks.columns, picks.gains, k), candidates, vocabulary)
    return Decision(ranking, history, converged)


def block_coordinate_ascent(
    proba: Any,
    *,
    k: int | None = 5,
    utility: Any = "macro_f1",
    macro_weight: float = 1.0,
    expectation: str = "auto",
    priors: Any = None,
    smoothing: float = 0.0,
    at_most: bool = False,
    init: str = "reweighted",
    tol: float = 1e-5,
    max_iter: int = 100,
    random_state: Any = None,
    classes: Any = None,
    verbose: int = 0,
) -> Decision:
    """Choose the labels of a whole batch so that its expected utility is highest.

    Each step gives one row its best labels while the others keep theirs, so a row's answer
    depends on the rest of the batch.

    Parameters
    ----------
    proba : array-like or sparse matrix of shape (n_rows, n_labels)
        Label probabilities.
    k : int or None, default=5
        The budget. None picks every candidate that raises the utility.
    utility : str, callable or Utility, default="macro_f1"
        What to maximise; see :class:`skxmlc.Utility`.
    macro_weight : float, default=1.0
        Maximise ``(1 - macro_weight) * precision@k + macro_weight * utility``.
    expectation : {"auto", "semi-empirical"}, default="auto"
        "semi-empirical" is the utility of the expected counts, as published. "auto" corrects it
        for labels that expect few positives, wherever the utility is a built-in one.
    priors : array-like of shape (n_labels,), default=None
        Each label's share of the training rows. With it "auto" also counts the positives that
        lie outside the candidates.
    smoothing : float, default=0.0
        A count added to the denominators of built-in macro utilities.
    at_most : bool, default=False
        Leave out labels that gain nothing.
    init : {"reweighted", "top_k", "random", "greedy"}, default="reweighted"
        The first prediction. "reweighted" divides each probability by its label's expected
        positives; from there the ascent tends to be shorter and to end higher.
    tol : float, default=1e-5
        Stop when a pass gains no more than this.
    max_iter : int, default=100
        The most passes.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows.
    classes : LabelVocabulary or sequence, default=None
        The label of each column; by default a data frame's columns, or else their numbers.
    verbose : int, default=0
        Show progress on standard error.

    Examples
    --------
    >>> from skxmlc.inference import block_coordinate_ascent
    >>> block_coordinate_ascent([[0.9, 0.1], [0.9, 0.1], [0.6, 0.5]], k=1).ranking.labels
    [[0], [0], [1]]
    """
    if init not in STARTS:
        raise ValueError(f"init must be one of {STARTS}, not {init!r}.")
    return _decide(
        proba, k, as_utility(utility, macro_weight), smoothing, (expectation, priors, at_most),
        init, check_count(max_iter, "max_iter"), tol, random_state, classes, verbose,
    )  # fmt: skip


def greedy(
    proba: Any,
    *,
    k: int | None = 5,
    utility: Any = "macro_f1",
    macro_weight: float = 1.0,
    expectation: str = "auto",
    priors: Any = None,
    smoothing: float = 0.0,
    at_most: bool = False,
    classes: Any = None,
) -> Decision:
    """Choose each row's labels once, in order, from the counts of the rows before it.

    The parameters are those of :func:`block_coordinate_ascent`. :class:`GreedyStream` does the
    same a batch at a time.

    Examples
    --------
    >>> from skxmlc.inference import greedy
    >>> greedy([[0.9, 0.1], [0.9, 0.1], [0.6, 0.5]], k=1).ranking.labels
    [[0], [0], [1]]
    """
    return _decide(
        proba, k, as_utility(utility, macro_weight), smoothing, (expectation, priors, at_most),
        "greedy", 0, 0.0, 0, classes, 0,
    )  # fmt: skip
