"""Block coordinate ascent as an estimator."""

from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import Array
from skxmlc._core.messages import count_of, warn
from skxmlc._core.sklearn_private import Interval, StrOptions
from skxmlc.inference import (
    EXPECTATIONS,
    ONE_PASS,
    STARTS,
    GreedyStream,
    Schedule,
    decide,
    read_candidates,
    read_caps,
)
from skxmlc.labels import Constraints, Ranking
from skxmlc.meta._base import NOT_NEGATIVE, MetaClassifier
from skxmlc.metrics import (
    Objective,
    Utility,
    as_utility,
    make_objective,
    propensities_of,
    utility_at_k,
)

MACRO_WEIGHT = 0.9  # A little precision stops a rule from spending places on long shots.
_SMALL_BATCH = 10


class MaximisesUtility:
    """The parameters and the goal of a rule that maximises a mixture of precision and a utility."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MetaClassifier._parameter_constraints,
        "utility": [str, callable, Utility],
        "macro_weight": [Interval(Real, 0, 1, closed="both")],
        "at_most": ["boolean"],
        "tol": [NOT_NEGATIVE],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "verbose": ["verbose"],
    }

    def _utility(self: Any, k: int | None) -> Utility:
        """Return the mixture that the rule maximises under this budget."""
        weight = 1.0 if k is None and self.macro_weight == MACRO_WEIGHT else self.macro_weight
        return as_utility(self.utility, weight, propensities_of(self))

    def _goal(self: Any, smoothing: float = 0.0) -> Objective:
        """Return that mixture for the rule's own labels and budget."""
        k = self._deciding_k()
        return make_objective(self._utility(k), self.label_vocabulary_, k, smoothing)

    def _priors(self: Any) -> Array:
        return (self.prior_scale_ * self.label_counts_ / self.n_samples_fit_).clip(0, 1)

    def _objective(self: Any, y: Any, ranking: Ranking, sample_weight: Any) -> float:
        """Return the named utility alone, so that different macro weights are comparable."""
        utility, k = as_utility(self.utility, propensities=propensities_of(self)), self._own_k()
        return utility_at_k(y, ranking, utility=utility, k=k, sample_weight=sample_weight)


@with_parameters
class BCAPredictor(MaximisesUtility, MetaClassifier):
    """Choose the labels of a whole batch so that its expected macro utility is highest.

    A row's answer depends on the other rows in the same ``predict`` call, so pass them all at
    once. For single rows use :class:`FrankWolfeClassifier`, or :meth:`make_stream`.

    Parameters
    ----------
    estimator : estimator, "precomputed" or None, default=None
        The base, which gives the probabilities. None stands for ``PLTClassifier()``. With
        "precomputed", ``X`` holds the probabilities. A ``FrozenEstimator`` is never refitted.
    k : int, None or "auto", default="auto"
        How many labels a row gets. "auto" takes the base's k, or 5 if it has none.
        With None it gets every candidate that raises the utility.
    utility : str, callable or Utility, default="macro_f1"
        The metric to maximise; see :class:`Utility`.
    macro_weight : float, default=0.9
        The rule maximises ``(1 - macro_weight) * precision@k + macro_weight * utility``. The
        published method has 1. Without a budget there is no precision at k, and the default is 1.
    expectation : {"auto", "semi-empirical"}, default="auto"
        "semi-empirical" is the utility of the expected counts, as published. "auto" corrects it
        for labels that expect few positives, and for positives outside the candidates.
    solver : {"bca", "greedy"}, default="bca"
        "bca" passes over the batch until nothing improves. "greedy" decides each row once, in
        order.
    init : {"reweighted", "top_k", "random", "greedy"}, default="reweighted"
        The decision that "bca" starts from. "reweighted" divides each probability by its label's
        expected positives, from where the ascent tends to be shorter and to end higher.
    smoothing : float, default=0.0
        A count added to the denominators of built-in macro utilities.
    at_most : bool, default=False
        Whether to leave out labels that gain nothing, so that a row may get fewer than k.
    min_proba : float, array-like of shape (n_labels,) or dict, default=None
        A label of lower probability is never given, so a row may get fewer than k. The argument
        of :meth:`predict_ranking` overrides it.
    max_per_label : int or array-like of shape (n_labels,), default=None
        The most rows of one batch, or of one stream, that may get each label. A dict or a Series
        caps only the labels in it. Caps that leave too few labels for the budgets are refused,
        unless rows may get fewer than k.
    tol : float, default=1e-5
        Stop when a pass gains no more than this.
    max_iter : int, default=100
        The largest number of passes over the batch.
    n_candidates : int, default=None
        How many of a row's most probable labels are considered. By default these are all the labels
        in a sparse output of the base, or the top 100 of a dense one.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    random_state : int, RandomState or None, default=None
        Seeds this estimator, and any part of the base that has no seed.
    verbose : int, default=0
        Show progress on standard error.

    Attributes
    ----------
    estimator_ : estimator or "precomputed"
        The fitted base.
    classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`PLTClassifier`. The counts are taken from the base if it keeps them.

    References
    ----------
    E. Schultheis, M. Wydmuch, W. Kotłowski, R. Babbar and K. Dembczyński, "Generalized test
    utilities for long-tail performance in extreme multi-label classification", NeurIPS 2023.

    Examples
    --------
    >>> from skxmlc import BCAPredictor
    >>> proba, y = [[0.9, 0.01]] * 11 + [[0.6, 0.5]], [[1, 0]] * 11 + [[0, 1]]
    >>> BCAPredictor("precomputed", k=1).fit(proba, y).predict(proba)[-2:].tolist()
    [[1, 0], [0, 1]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MaximisesUtility._parameter_constraints,
        "expectation": [StrOptions(set(EXPECTATIONS))],
        "solver": [StrOptions({"bca", "greedy"})],
        "init": [StrOptions(set(STARTS))],
        "smoothing": [NOT_NEGATIVE],
        "max_per_label": [Interval(Integral, 0, None, closed="left"), "array-like", dict, None],
    }

    estimator: Any = None
    _: KW_ONLY
    k: Any = "auto"
    utility: Any = "macro_f1"
    macro_weight: float = MACRO_WEIGHT
    expectation: str = "auto"
    solver: str = "bca"
    init: str = "reweighted"
    smoothing: float = 0.0
    at_most: bool = False
    min_proba: Any = None
    max_per_label: Any = None
    tol: float = 1e-5
    max_iter: int = 100
    n_candidates: int | None = None
    sparse_output: bool | str = "auto"
    random_state: Any = None
    verbose: int = 0

    def _follow_base(self) -> None:
        self._goal()
        read_caps(self.max_per_label, self.label_vocabulary_)

    def _options(self, k: int | None) -> dict[str, Any]:
        return {
            "classes": self.label_vocabulary_,
            "utility": self._utility(k),
            "expectation": self.expectation,
            "priors": self._priors(),
            "smoothing": self.smoothing,
            "at_most": self._at_most,
            "max_per_label": self.max_per_label,
        }

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        candidates, _ = read_candidates(self._candidates_for(X, constraints))
        if candidates.shape[0] < _SMALL_BATCH and self._goal().macro:
            warn(
                "BCA balances labels over a batch, and this one has only "
                f"{count_of(candidates.shape[0], 'row')}. Predict all rows at once, or use "
                "FrankWolfeClassifier (--rule frank-wolfe) or make_stream() (--stream)."
            )
        rng = check_random_state(self._seed)
        schedule = Schedule(self.init, self.tol, self.max_iter, rng, self.verbose)
        schedule = ONE_PASS if self.solver == "greedy" else schedule
        decision = decide(candidates, constraints, schedule, **self._options(constraints.k))
        if not decision.converged:
            warn(
                f"BCA was still improving after max_iter={self.max_iter} passes; raise it or tol.",
                ConvergenceWarning,
            )
        return decision.ranking

    def make_stream(self) -> GreedyStream:
        """Return a new greedy stream with this estimator's settings, labels and priors.

        Feed it with ``stream.predict(model.predict_proba(batch))``.
        """
        k = self._budget("auto")
        return GreedyStream(k=k, min_proba=self.min_proba, **self._options(k))
