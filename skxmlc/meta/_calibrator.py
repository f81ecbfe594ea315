"""Probabilities that are right for rare labels too."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from math import ceil
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.logistic import regress
from skxmlc._core.pairs import pairs_in
from skxmlc._core.select import keep_top
from skxmlc._core.sparse import make_csr, row_blocks, row_ids, rows_of
from skxmlc.adapter import Source, are_probabilities, as_logits, describe_rows
from skxmlc.labels import fetch_again
from skxmlc.meta._base import MetaClassifier
from skxmlc.model_selection import LEAST_OF_EACH, HeldOut, Training, warn_of_too_little_data
from skxmlc.stacking import sum_to_one

_KNOT_QUANTILES = (0.1, 0.4, 0.7)  # The map may bend at these quantiles of the true labels' scores.
_N_PARTS = 10  # One of them is held out.
_MAX_ROWS = 20_000  # The regression has so few coefficients that it needs no more rows.


def _features(logit: Array, counts: Array, rows: Array, knots: Array) -> Iterator[Array]:
    """`rows` describes each candidate's row. Saved coefficients follow this order."""
    log_count = np.log1p(counts)
    yield from (np.ones(len(logit)), logit, log_count, logit * log_count)
    yield from (log_count * log_count, logit * log_count * log_count)
    yield from (np.maximum(logit - knot, 0) for knot in knots)
    yield np.maximum(logit - knots[1], 0) * log_count
    for summary in rows:
        yield from (summary, summary * logit, summary * log_count)


def fit_map(held_out: HeldOut, probabilities: bool) -> dict[str, Any]:
    """Return the fitted state, with the ranges to which counts and rows are later clipped."""
    candidates, hits, counts = held_out.scores, held_out.hits, held_out.counts
    scores = candidates.data.astype(np.float64)
    state = {
        "probabilities": probabilities,
        "centre": scores[hits > 0].mean(),
        "spread": scores.std() or 1.0,
    }
    logit = as_logits(scores, state)
    state["knots"] = np.quantile(logit[hits > 0], _KNOT_QUANTILES)
    rows = describe_rows(rows_of(candidates), logit, counts.astype(float))[:, row_ids(candidates)]
    state["row_range"], state["max_count"] = np.array([rows.min(1), rows.max(1)]), counts.max()
    design = np.array(list(_features(logit, counts, rows, state["knots"])))
    weights = held_out.pair_weights / np.sqrt(1 + counts)  # Else head labels would decide the map.
    identity = np.eye(len(design))[1]  # The map that returns the logit as it is.
    state["coefficients"] = regress(design, hits, weights / weights.mean(), identity)
    return state


def apply_map(scores: Csr, top: Csr, counts: Array, state: dict[str, Any]) -> Csr:
    """Calibrate `scores`, whose rows are described by their `top` candidates."""
    # The refitted base has higher counts than the map has seen, and polynomials extrapolate badly.
    counts, (low, high) = np.minimum(counts, state["max_count"]), state["row_range"][:, :, None]
    calibrated = np.empty(scores.nnz, VALUE)
    for rows in row_blocks(scores):
        block, best = scores[rows], top[rows]
        described = describe_rows(
            rows_of(best), as_logits(best.data, state), counts[best.indices].astype(float)
        )
        described = described.clip(low, high)[:, row_ids(block)]
        logit = as_logits(block.data, state)
        features = _features(logit, counts[block.indices], described, state["knots"])
        terms = zip(state["coefficients"], features, strict=True)
        margins = np.clip(sum(weight * feature for weight, feature in terms), -60, 16)
        calibrated[scores.indptr[rows.start] : scores.indptr[rows.stop]] = expit(margins)
    return make_csr(calibrated, scores.indices.copy(), scores.indptr.copy(), scores.shape[1])


@with_parameters
class TailCalibrator(MetaClassifier):
    """Turn an estimator's scores into true probabilities, allowing for each label's frequency.

    One logistic regression, fitted on held-out rows, maps a candidate's score, its label's
    training count and a summary of its row to a probability. The base is then fitted on all rows.
    It takes margins and other scores too. With too few rows it warns and passes scores through.

    Parameters
    ----------
    estimator, n_candidates, sparse_output, random_state
        As for :class:`BCAPredictor`.
    k : int, None or "auto", default="auto"
        How many labels ``predict`` gives a row. "auto" takes the base's k, or 5 if it has none,
        and also takes a tree's ``threshold``. None gives the labels with a probability above 0.5.
    cv : int, splitter or iterable of splits, default=None
        The held-out rows; by default a random tenth, and at most 20,000. Over a frozen or
        precomputed base leave it None, and give ``fit`` rows that the base never saw.
    label_counts : array-like of shape (n_labels,), default=None
        Each label's count in the training rows of a frozen or precomputed base that does not
        keep them. By default they are counted in the rows given to ``fit``.

    Attributes
    ----------
    estimator_, classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`BCAPredictor`.
    calibrated_ : bool
        False if there was too little data.

    Examples
    --------
    >>> from skxmlc import TailCalibrator
    >>> from skxmlc.datasets import make_extreme_classification
    >>> X, Y = make_extreme_classification(1000, n_labels=200, random_state=0)
    >>> TailCalibrator(random_state=0).fit(X, Y).predict_proba(X[:3]).shape
    (3, 200)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MetaClassifier._parameter_constraints,
        "cv": ["cv_object"],
        "label_counts": ["array-like", None],
    }
    _needs_probabilities: ClassVar[bool] = False

    estimator: Any = None
    _: KW_ONLY
    k: Any = "auto"
    cv: Any = None
    label_counts: Any = None
    n_candidates: int | None = None
    sparse_output: bool | str = "auto"
    random_state: Any = None

    def _passes_on(self, method: str, base: Source) -> bool:
        return method != "propose"  # The base's verdicts are not the calibrator's.

    def _check_before_fit(self, training: Training) -> None:
        training.refuse_cv_if_fixed(self.cv)
        if self.label_counts is not None:
            counts, n_rows = training.read_label_counts(self.label_counts)
            self._keep_labels(self.label_vocabulary_, counts, n_rows)

    def _fit_rule(self, training: Training, lent: HeldOut | None) -> None:
        if training.is_fixed and (self.label_counts is not None or self._base.training_counts()):
            training = replace(training, known_counts=self.label_counts_)
        training = training.with_seen_rows([self._base])
        splits = training.splits(self.cv, _N_PARTS, most=_MAX_ROWS)
        rng, most = np.random.RandomState(self._seed), ceil(_MAX_ROWS / (len(splits) or 1))
        splits = [(train, np.sort(rng.permutation(test)[:most])) for train, test in splits]
        rows = self._held_out(training, splits) if splits else None
        scores = rows.scores if rows else super()._candidates(training.views["X"])
        probabilities = not self._base.gives_margins and are_probabilities(scores.data)
        hits = rows.hits[rows.pair_weights > 0] if rows else np.empty(0)
        self.calibrated_ = bool(min(hits.sum(), (1 - hits).sum()) >= LEAST_OF_EACH)
        if rows and self.calibrated_:
            self._map = fit_map(rows, probabilities)
        else:
            self._map = {"probabilities": probabilities}
            how = "unchanged" if probabilities else "a sigmoid"
            warn_of_too_little_data(f"Scores pass through {how}.")

    def _candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        X = self._prepared(X)
        top = super()._candidates(X)
        short = np.flatnonzero(np.diff(top.indptr) < min(n_candidates or 0, top.shape[1]))
        scores = fetch_again(super()._candidates, X, top, short, np.full(len(short), n_candidates))
        if self.calibrated_:
            scores = apply_map(scores, top, self.label_counts_, self._map)
        else:
            values = scores.data.clip(0, 1) if self._map["probabilities"] else expit(scores.data)
            scores = make_csr(values, scores.indices, scores.indptr, scores.shape[1])
        if self._one_class_a_row and self.calibrated_:
            scores.data = sum_to_one(scores.data, pairs_in(scores), scores.shape[1])
        return keep_top(scores, n_candidates) if n_candidates else scores

    def _threshold(self) -> Any:
        inherits = self.k == "auto" and self._base.offers("predict_ranking")
        threshold = getattr(self._base.estimator, "threshold", None)
        return threshold if inherits and not self._one_class_a_row else None
