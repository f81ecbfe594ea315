"""How the Frank-Wolfe estimator finds its tuning rows, its settings and its mixture."""

import warnings
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import stack_rows
from skxmlc.inference import (
    COUNTS,
    FrankWolfeResult,
    TuningRows,
    tune,
)
from skxmlc.meta._base import Training
from skxmlc.meta._utility_rule import UtilityRule

_N_FOLDS = 5
_SMOOTHINGS = (1.0, 3.0, 10.0, 30.0, 100.0)
_CHOICE_SHARE = 0.2  # Of the tuning rows, set aside to choose the settings.
_LEAST_CHOICE_ROWS = 20
_USUAL_SMOOTHING = 10.0


class TunedRule(UtilityRule):
    cv: Any
    smoothing: float | str
    counts: str
    step: str
    tol: float
    min_step: float
    max_iter: int
    verbose: int

    def _fit_rule(self, training: Training) -> None:
        if isinstance(self.cv, str):
            candidates, rows = (
                self._candidates(training.X),
                np.arange(training.target.indicator.shape[0]),
            )
        else:
            folds = self._held_out(training, _N_FOLDS if self.cv is None else self.cv)
            candidates, rows = (
                stack_rows([f.scores for f in folds]),
                np.concatenate([f.test for f in folds]),
            )
            check_probabilities(candidates.data, "The base's output")
        weights = None if training.weights is None else training.weights[rows]
        data = candidates, training.target.indicator[rows], weights
        self.smoothing_, self.counts_ = self._choose_settings(*data)
        tuning = TuningRows(*data, self.counts_ == "expected")
        result = self._tune(tuning, self.smoothing_, self.verbose)
        self.mixture_, self.history_, self.n_iter_ = (
            result.mixture,
            result.history,
            len(result.history) - 1,
        )
        if not result.converged and self.step != "fixed":  # Fixed steps are meant to run out.
            warnings.warn(
                f"Frank-Wolfe was still improving after max_iter={self.max_iter} iterations; "
                "raise it or tol.",
                ConvergenceWarning,
                stacklevel=4,
            )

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
        self, candidates: Csr, truth: Csr, weights: Array | None
    ) -> tuple[float, str]:
        plain = self._make_objective()
        usable = np.arange(truth.shape[0]) if weights is None else np.flatnonzero(weights)
        n_aside = int(_CHOICE_SHARE * len(usable))
        can_choose = n_aside >= _LEAST_CHOICE_ROWS
        smoothings: tuple[float, ...] = _SMOOTHINGS if can_choose else (_USUAL_SMOOTHING,)
        if self.smoothing != "auto" or not plain.has_smoothing:
            smoothings = (0.0 if self.smoothing == "auto" else float(self.smoothing),)
        counts = COUNTS if can_choose and not isinstance(self.cv, str) else COUNTS[:1]
        options = list(product(smoothings, counts if self.counts == "auto" else [self.counts]))
        if len(options) == 1 or not can_choose:
            return options[0]
        aside, tuning = (
            (candidates[rows], truth[rows], None if weights is None else weights[rows])
            for rows in np.split(np.random.RandomState(self._seed).permutation(usable), [n_aside])
        )
        judge = TuningRows(*aside)

        def held_out_utility(option: tuple[float, str]) -> float:
            mixture = self._tune(TuningRows(*tuning, option[1] == "expected"), option[0]).mixture
            columns, _ = mixture._pick(judge.candidates, plain.k, self._seed)
            return judge.value(plain, judge.count(columns))

        return max(options, key=held_out_utility)
