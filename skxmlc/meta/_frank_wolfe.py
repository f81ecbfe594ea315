"""Frank-Wolfe as an estimator."""

from dataclasses import KW_ONLY
from itertools import product
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skxmlc._base import with_parameters
from skxmlc._core.checks import check_fitted, check_probabilities, is_auto
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.sklearn_private import StrOptions
from skxmlc.inference import (
    COUNTS,
    KEY_LENGTH,
    STEPS,
    FrankWolfeResult,
    TuningRows,
    by_drawn_rules,
    mixture_marginals,
    pick_by_mixture,
    read_candidates,
    refuse_coverage,
    tune,
    with_rules,
)
from skxmlc.labels import Constraints, LabelVocabulary, Ranking, carried_over, take_rows
from skxmlc.meta._base import NOT_NEGATIVE, MetaClassifier
from skxmlc.meta._bca import MACRO_WEIGHT, BCAPredictor, MaximisesUtility
from skxmlc.meta._reweighter import SEARCHES, check_searchable, search_tree
from skxmlc.model_selection import HeldOut, Training
from skxmlc.stacking import is_corrected

_SMOOTHINGS = (1.0, 3.0, 10.0, 30.0, 100.0)
_CHOICE_SHARE = 0.2  # This share of the tuning rows is set aside to choose the settings.
_LEAST_CHOICE_ROWS = 20
_USUAL_SMOOTHING, _POOLED_SMOOTHING = 10.0, 3.0

Settings = tuple[float, str]  # The smoothing, and how hits are counted.
_LEAST_TO_RETUNE = 300


def choose_settings(rule: Any, held_out: HeldOut, few_rows: bool) -> Settings:
    """Return the settings that do best on a fifth of the rows, when tuned on the rest."""
    usable, plain = np.flatnonzero(held_out.weights), rule._goal()
    n_aside = int(_CHOICE_SHARE * len(usable))
    can_choose = n_aside >= _LEAST_CHOICE_ROWS
    smoothings: tuple[float, ...] = _SMOOTHINGS if can_choose else (_USUAL_SMOOTHING,)
    if few_rows and rule.counts in ("auto", "pooled"):  # A fifth of them would choose badly.
        smoothings = (_POOLED_SMOOTHING,)
    if rule.smoothing != "auto" or not plain.has_smoothing:
        smoothings = (0.0 if rule.smoothing == "auto" else float(rule.smoothing),)
    counts = ["observed", "expected"][: 1 + (can_choose and not isinstance(rule.cv, str))]
    counts = [rule.counts] if rule.counts != "auto" else ["pooled"] if few_rows else counts
    options = list(product(smoothings, counts))
    if len(options) == 1 or not can_choose:
        return options[0]
    aside, tuning = (
        [part[rows] for part in held_out[:3]]
        for rows in np.split(np.random.RandomState(rule._seed).permutation(usable), [n_aside])
    )
    validation = TuningRows(aside[0], aside[1], aside[2], "observed")

    def utility_aside(settings: Settings) -> float:
        mixture = rule._tune(tuning, settings).mixture
        columns, _ = pick_by_mixture(mixture, aside[0], rule._own_constraints(), rule._seed)
        return validation.value(plain, validation.count(columns))

    return max(options, key=utility_aside)


def follow_counts(values: Array, earlier: Array, counts: Array) -> Array:
    """Give each label whose count has leapt the median values of the labels that were as frequent.

    Counts are compared on the earlier scale, in bands that each span a factor of two.
    """
    earlier = np.pad(earlier, (0, len(counts) - len(earlier)))
    scale = earlier.sum() / max(counts.sum(), 1e-300)
    old, new = (np.log2(1 + some).round() for some in (earlier, counts * scale))
    followed, bands, leapt = values.copy(), np.unique(old), new > old + 1
    for band in np.unique(new[leapt]):
        alike = old == bands[np.abs(bands - band).argmin()]
        followed[:, leapt & (new == band)] = np.median(values[:, alike], 1, keepdims=True)
    return followed


@with_parameters
class FrankWolfeClassifier(MaximisesUtility, MetaClassifier):
    """Tune a randomised rule for a macro utility, which then labels each row on its own.

    Parameters
    ----------
    estimator, k, utility, macro_weight, at_most, min_proba, n_candidates
        As for :class:`BCAPredictor`.
    cv : int, splitter, iterable of splits or "train", default=None
        The rule is tuned on out-of-fold probabilities, by default of five stratified folds. A
        :class:`TextTagger` or :class:`CandidateStacker` lends those of its own held-out rows.
        "train" uses the training rows' own probabilities, as published, and overfits. Over a
        frozen or precomputed base leave it None, and give ``fit`` rows that the base never saw.
    smoothing : float or "auto", default="auto"
        A count added to the denominators of built-in macro utilities. "auto" picks one from 1
        to 100 on a fifth of the tuning rows, having tuned on the rest; over a stack it is 3.
    counts : {"auto", "observed", "expected", "pooled"}, default="auto"
        How a rule's hits are counted in tuning. "observed" counts the real hits, as published.
        "expected" sums the probabilities of the chosen labels, which is far less noisy for rare
        labels, and "pooled" lets similarly rare labels share those sums. "auto" is "pooled" over a
        stack's held-out rows. Otherwise it chooses between the first two along with the smoothing.
    step, tol, min_step, max_iter
        As for :func:`skxmlc.inference.frank_wolfe`.
    search : {"candidates", "tree"}, default="candidates"
        As for :class:`TopKReweighter`.
    sparse_output, random_state, verbose
        As for :class:`BCAPredictor`.

    Attributes
    ----------
    estimator_, classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`BCAPredictor`.
    mixture_ : skxmlc.inference.Mixture
        The tuned rule.
    smoothing_, counts_ : float and str
        The settings that were used.
    history_ : list of float
        The smoothed utility on the tuning rows, by iteration.
    n_iter_ : int
        The number of iterations.

    References
    ----------
    E. Schultheis, W. Kotłowski, M. Wydmuch, R. Babbar, S. Borman and K. Dembczyński, "Consistent
    algorithms for multi-label classification with macro-at-k metrics", ICLR 2024.

    Examples
    --------
    >>> from skxmlc import FrankWolfeClassifier
    >>> proba, y = [[0.9, 0.01]] * 9 + [[0.5, 0.4]] * 3, [[1, 0]] * 9 + [[0, 1]] * 3
    >>> FrankWolfeClassifier("precomputed", k=1).fit(proba, y).predict([[0.5, 0.45]]).tolist()
    [[0, 1]]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MaximisesUtility._parameter_constraints,
        "cv": ["cv_object", StrOptions({"train"})],
        "smoothing": [NOT_NEGATIVE, StrOptions({"auto"})],
        "counts": [StrOptions({"auto", *COUNTS})],
        "step": [StrOptions(set(STEPS))],
        "search": [StrOptions(SEARCHES)],
        "min_step": [NOT_NEGATIVE],
    }
    _borrows_scores = True

    estimator: Any = None
    _: KW_ONLY
    k: Any = "auto"
    utility: Any = "macro_f1"
    macro_weight: float = MACRO_WEIGHT
    cv: Any = None
    smoothing: float | str = "auto"
    counts: str = "auto"
    step: str = "line_search"
    at_most: bool = False
    min_proba: Any = None
    search: str = "candidates"
    tol: float = 1e-6
    min_step: float = 1e-3
    max_iter: int = 100
    n_candidates: int | None = None
    sparse_output: bool | str = "auto"
    random_state: Any = None
    verbose: int = 0

    def _check_before_fit(self, training: Training) -> None:
        refuse_coverage(self._goal())
        training.refuse_cv_if_fixed(self.cv)
        if isinstance(self.cv, str) and self.cv != "train":
            raise ValueError(f"The only name that cv takes is 'train', not {self.cv!r}.")
        if self.search == "tree":
            check_searchable(training.sources[0])

    def _fit_rule(self, training: Training, lent: HeldOut | None) -> None:
        """A stack has already scored held-out rows, so it need not be fitted five more times."""
        if lent is not None and self.cv is None:
            return self._tune_on(lent, lent=True)
        rows = self._tuning_rows(training.with_seen_rows([self._base]), self.cv)
        check_probabilities(rows.scores.data, self._base.output_name)
        self._tune_on(rows, lent=False)

    def _tune_on(self, rows: HeldOut, lent: bool) -> None:
        rows = rows.best(self.n_candidates) if self.n_candidates else rows
        self.smoothing_, self.counts_ = settings = choose_settings(self, rows, lent)
        result = self._tune(rows, settings, self.verbose)
        self.mixture_, self.history_ = result.mixture, result.history
        self.n_iter_ = len(result.history) - 1
        if not result.converged and self.step != "fixed":  # Fixed steps are meant to run out.
            warn(
                f"Frank-Wolfe was still improving after max_iter={self.max_iter} iterations; "
                "raise it or tol.",
                ConvergenceWarning,
            )

    def _tune(self, rows: Any, settings: Settings, verbose: int = 0) -> FrankWolfeResult:
        """Tune a mixture on `rows`, which are their scores, their true labels and their weights."""
        options = {name: getattr(self, name) for name in ("step", "tol", "min_step", "max_iter")}
        options |= {"at_most": self._at_most, "floors": self._own_constraints().min_proba}
        tuning = TuningRows(rows[0], rows[1], rows[2], settings[1], self._priors())
        return tune(tuning, self._goal(settings[0]), verbose=verbose, **options)

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        labels = self.label_counts_, self.label_vocabulary_, vocabulary
        self.mixture_ = with_rules(self.mixture_, lambda values: carried_over(values, *labels))
        super()._grow_labels(vocabulary)

    def _follow_update(self, earlier_counts: Array, lent: HeldOut | None) -> None:
        """Tune again on enough rows of a new kind. Otherwise the first tuning had better rows."""
        if lent and is_corrected(self._base.estimator) and len(lent.weights) >= _LEAST_TO_RETUNE:
            self._tune_on(lent, lent=True)
        else:
            counts = earlier_counts, self.label_counts_
            self.mixture_ = with_rules(self.mixture_, lambda values: follow_counts(values, *counts))

    def _for_batches(self) -> BCAPredictor:
        """Return BCA with this rule's fitted base, utility and limits."""
        batch, shared = BCAPredictor(), {"estimator", "k", "utility", "macro_weight", "at_most"}
        own = self.get_params(deep=False).keys() - shared - {"min_proba", "n_candidates"}
        kept = {name: value for name, value in vars(self).items() if name not in own}
        batch.__dict__.update(kept)
        return batch

    def _check_loaded(self) -> None:
        if hasattr(self, "mixture_") and self.mixture_.slopes.shape[1] != len(self.classes_):
            raise ValueError("its mixture is for another number of labels")

    def _warn_of_other_budgets(self, constraints: Constraints) -> None:
        budgets, tuned = constraints.budgets, self.mixture_.k
        used = [constraints.k] if budgets is None else np.unique(budgets[budgets > 0]).tolist()
        if any(k != tuned for k in used) and not self._one_class_a_row:
            shown = used[0] if len(used) == 1 else f"{used[0]} to {used[-1]}"
            warn(
                f"This Frank-Wolfe rule was tuned for k={tuned}, and is now used with k={shown}. "
                "Fit it for that budget to get the best from it."
            )

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        self._warn_of_other_budgets(constraints)
        mixture = self.mixture_
        if self.search == "candidates":
            candidates = self._candidates_for(X, constraints)
            picked = pick_by_mixture(mixture, candidates, constraints, self._seed)
            return self._as_ranking(picked, candidates, constraints)
        tree, X = self._base.estimator, self._base.inputs(X)

        def pick(rows: Array, slopes: Array, offsets: Array) -> tuple:
            rule = slopes.clip(0), offsets, constraints.take(rows), mixture.at_most
            return search_tree(tree, take_rows(X, rows), *rule)

        keys = tree.predict_candidates(X, KEY_LENGTH)
        columns, gains, probabilities = by_drawn_rules(mixture, keys, self._seed, pick)
        return self._as_ranking((columns, gains), probabilities, constraints)

    def predict_marginals(
        self, X: Any, k: Any = "auto", *, exclude: Any = None, min_proba: Any = None
    ) -> Csr:
        """Return the chance that the rule predicts each candidate of each row, as CSR.

        :func:`skxmlc.inference.madow_sample` draws label sets from them. The parameters are those
        of :meth:`predict_ranking`.
        """
        check_fitted(self)
        k = self.mixture_.k if is_auto(k) else k
        constraints = self._constraints(X, k, exclude, min_proba)
        self._warn_of_other_budgets(constraints)
        candidates = read_candidates(self._candidates_for(X, constraints))[0]
        return mixture_marginals(self.mixture_, candidates, constraints)
