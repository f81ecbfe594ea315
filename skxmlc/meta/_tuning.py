"""How the Frank-Wolfe estimator finds its tuning rows, its settings and its mixture."""

from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.select import keep_top
from skxmlc._core.sparse import stack_rows
from skxmlc.adapter import final_estimator
from skxmlc.inference import (
    FrankWolfeResult,
    Mixture,
    TuningRows,
    tune,
)
from skxmlc.meta._base import Training
from skxmlc.meta._utility_rule import UtilityRule
from skxmlc.model_selection import Fold

_N_FOLDS = 5
_SMOOTHINGS = (1.0, 3.0, 10.0, 30.0, 100.0)
_CHOICE_SHARE = 0.2  # This share of the tuning rows is set aside to choose the settings.
_LEAST_CHOICE_ROWS = 20
_USUAL_SMOOTHING, _POOLED_SMOOTHING = 10.0, 3.0


class TunedRule(UtilityRule):
    _learns_rows = False
    cv: Any
    smoothing: float | str
    counts: str
    step: str
    tol: float
    min_step: float
    max_iter: int
    verbose: int

    def _fit_rule(self, training: Training) -> None:
        reused = (
            None
            if training.base.is_fixed or self.cv is not None
            else self._folds_held_out_by_stack()
        )
        if isinstance(self.cv, str):
            candidates = self._candidates(training.X)
            rows = np.arange(training.target.indicator.shape[0])
        else:
            folds = reused or self._held_out(training, _N_FOLDS if self.cv is None else self.cv)
            candidates = stack_rows([fold.scores for fold in folds])
            rows = np.concatenate([fold.test for fold in folds])
            check_probabilities(candidates.data, "The base's output")
        weights = None if training.weights is None else training.weights[rows]
        data = candidates, training.target.indicator[rows], weights
        self.smoothing_, self.counts_ = self._choose_settings(*data, few_rows=bool(reused))
        tuning = TuningRows(*data, self.counts_, self._priors())
        result = self._tune(tuning, self.smoothing_, self.verbose)
        self.mixture_, self.history_, self.n_iter_ = (
            result.mixture,
            result.history,
            len(result.history) - 1,
        )
        if not result.converged and self.step != "fixed":  # Fixed steps are meant to run out.
            warn(
                f"Frank-Wolfe was still improving after max_iter={self.max_iter} iterations; "
                "raise it or tol.",
                ConvergenceWarning,
            )

    def _check_loaded(self) -> None:
        if hasattr(self, "mixture_") and self.mixture_.slopes.shape[1] != len(self.classes_):
            raise ValueError("its mixture is for another number of labels")

    def _follow_base(self) -> None:
        """Give each new label the median slope and offset of the rarest old labels."""
        old, n_old = self.mixture_, self.mixture_.slopes.shape[1]
        counts = self.label_counts_[:n_old]
        rules = np.array([old.slopes, old.offsets])
        typical = np.median(rules[:, :, counts == counts.min()], axis=2, keepdims=True)
        slopes, offsets = np.dstack([rules, typical.repeat(len(self.classes_) - n_old, axis=2)])
        self.mixture_ = Mixture(slopes, offsets, old.weights, k=old.k, at_most=old.at_most)

    def _folds_held_out_by_stack(self) -> list[Fold] | None:
        """A stack has already scored held-out rows, so it need not be fitted five more times."""
        folds = getattr(final_estimator(self.estimator_), "_held_out_folds", None)
        if not folds or self.n_candidates is None:
            return folds
        return [fold._replace(scores=keep_top(fold.scores, self.n_candidates)) for fold in folds]

    def _tune(self, rows: TuningRows, smoothing: float, verbose: int = 0) -> FrankWolfeResult:
        return tune(
            rows,
            self._make_objective(smoothing),
            self.label_counts_ > 0,
            at_most=self.at_most and not self._one_class_a_row,
            step=self.step,
            tol=self.tol,
            min_step=self.min_step,
            max_iter=self.max_iter,
            verbose=verbose,
        )

    def _choose_settings(
        self, candidates: Csr, truth: Csr, weights: Array | None, few_rows: bool
    ) -> tuple[float, str]:
        plain = self._make_objective()
        usable = np.arange(truth.shape[0]) if weights is None else np.flatnonzero(weights)
        n_aside = int(_CHOICE_SHARE * len(usable))
        can_choose = n_aside >= _LEAST_CHOICE_ROWS
        smoothings: tuple[float, ...] = _SMOOTHINGS if can_choose else (_USUAL_SMOOTHING,)
        if few_rows and self.counts in ("auto", "pooled"):  # A fifth of them would choose badly.
            smoothings = (_POOLED_SMOOTHING,)
        if self.smoothing != "auto" or not plain.has_smoothing:
            smoothings = (0.0 if self.smoothing == "auto" else float(self.smoothing),)
        counts = (
            ["observed", "expected"]
            if can_choose and not isinstance(self.cv, str)
            else ["observed"]
        )
        counts = ["pooled"] if few_rows else counts
        options = list(product(smoothings, counts if self.counts == "auto" else [self.counts]))
        if len(options) == 1 or not can_choose:
            return options[0]
        aside, tuning = (
            (candidates[rows], truth[rows], None if weights is None else weights[rows])
            for rows in np.split(np.random.RandomState(self._seed).permutation(usable), [n_aside])
        )
        validation = TuningRows(*aside)

        def held_out_utility(option: tuple[float, str]) -> float:
            mixture = self._tune(TuningRows(*tuning, option[1], self._priors()), option[0]).mixture
            columns, _ = mixture._pick(validation.candidates, plain.k, self._seed)
            return validation.value(plain, validation.count(columns))

        return max(options, key=held_out_utility)
