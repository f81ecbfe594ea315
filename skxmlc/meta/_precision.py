"""The rule that accepts labels only while their precision can be promised."""

from dataclasses import KW_ONLY, replace
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from skxmlc._base import with_parameters
from skxmlc._core.checks import check_count, check_probabilities, is_auto
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import count_of, quietly, warn
from skxmlc._core.select import keep_entries, keep_top, padded_to_csr
from skxmlc._core.sklearn_private import Interval
from skxmlc._core.sparse import make_csr, stack_rows
from skxmlc.adapter import Source, are_probabilities
from skxmlc.inference import contradict, find_promise
from skxmlc.labels import Constraints, Ranking, take_rows
from skxmlc.meta._base import N_FOLDS, MetaClassifier, _base_offers
from skxmlc.metrics import micro_recall_at_k
from skxmlc.model_selection import HeldOut, Training, join_held_out
from skxmlc.stacking import Stack, is_corrected

_ENOUGH_ROWS, _MOST_ROWS = 5000, 30_000
_LEAST_KEPT = 0.02  # A stack's lower probabilities add next to nothing that could be accepted.
_SHARE = Interval(Real, 0, 1, closed="neither")
_FEW_SEEN = 0.05  # Of the tuning rows. So many may repeat a training row by chance.


class TuningScores(NamedTuple):
    """Scores of rows that their model had not seen, oldest first, with their truth and weights."""

    scores: Csr
    truth: Csr
    weights: Array

    def then(self, later: "TuningScores") -> "TuningScores":
        """Return all of the later rows, after as many of the last of these as make enough."""
        start = max(len(self.weights) + len(later.weights) - _ENOUGH_ROWS, 0)
        width = later.truth.shape[1]
        scores, truth = (make_csr(m.data, m.indices, m.indptr, width)[start:] for m in self[:2])
        return TuningScores(
            stack_rows([scores, _likely(later.scores)]),
            stack_rows([truth, later.truth]),
            np.append(self.weights[start:], later.weights),
        )

    def to_keep(self) -> tuple[Csr, Csr, Array]:
        """Return what a later update needs of them."""
        scores, truth, weights = (part[-_ENOUGH_ROWS:] for part in self)
        return _likely(scores), truth, np.array(weights)


def _likely(scores: Csr) -> Csr:
    return keep_entries(scores, scores.data >= _LEAST_KEPT)


def enough_folds(training: Training) -> list[Any]:
    """Return the splits that hold out as few fifths of the rows as make enough."""
    n_held = min(-(-N_FOLDS * _ENOUGH_ROWS // int(training.is_telling.sum())), N_FOLDS)
    return training.splits(None, N_FOLDS, n_held, _MOST_ROWS) or training.splits(N_FOLDS)


def score_update(update: Training, n_candidates: int | None) -> TuningScores:
    """Score each half of an update's rows by a copy of the base that has learnt the other half."""
    (base,), X, target, parts = update.sources, update.views["X"], update.target, []
    for held in filter(len, update.random_parts(2, 0)):
        copy, taught = base.under(target.vocabulary), update.apart_from(held)
        weights = update.row_weights
        if weights[taught].any():
            copy = update.teach(base, taught, update.weights)
        rows = Training([copy], {"X": take_rows(X, held)}, target.take(held), weights[held])
        fold = rows.whole(copy, np.zeros(len(target.vocabulary)))
        parts.append(fold.beside(fold.sources[0].candidates(fold.views["X"], n_candidates)))
    return TuningScores(*join_held_out(parts)[:3])


@with_parameters
class PrecisionThreshold(MetaClassifier):
    """Accept as many labels as possible while a promised share of them is right.

    It finds the lowest threshold for which held-out rows show, with the given confidence, that the
    precision holds on further rows like them. The scores need not be calibrated, or probabilities
    at all. If no threshold will do, it accepts nothing, and a warning says what the rows can show.

    Parameters
    ----------
    estimator, n_candidates, sparse_output, random_state
        As for :class:`BCAPredictor`, but the base may give any scores.
    precision : float, default=0.8
        The share of the accepted labels, over all rows, that must be right.
    confidence : float, default=0.9
        The least chance, over the draw of the tuning rows, that the promise is true.
    k : int, None or "auto", default="auto"
        The most labels that are accepted for a row. "auto" takes the base's k, or else 5. None
        allows 20, since no precision can be shown without a limit. A higher one needs more rows.
    min_proba : float, array-like of shape (n_labels,) or dict, default=None
        A label of lower probability is neither accepted nor kept for review. The argument of
        :meth:`predict_ranking` overrides it.
    n_review : int, default=0
        How many of a row's next best labels :meth:`predict_ranking` keeps in its ``review``.
        Changing it needs no new fit.
    cv : int, splitter or iterable of splits, default=None
        The threshold is tuned on out-of-fold scores, by default of as many random fifths of the
        rows as make 5,000. Each costs one more fit of the base. Over a frozen or precomputed base
        leave it None, and give ``fit`` rows that the base never saw.

    Attributes
    ----------
    estimator_, classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`BCAPredictor`.
    threshold_ : float
        The least score of an accepted label. It is infinite if the precision is out of reach.
    promise_ : skxmlc.inference.Promise
        What the tuning rows showed. Print it for a summary.

    Examples
    --------
    >>> from skxmlc import PrecisionThreshold
    >>> scores, y = [[0.7, 0.2], [0.1, 0.6]] * 50, [[1, 0], [0, 1]] * 50
    >>> rule = PrecisionThreshold("precomputed", n_review=1).fit(scores, y)
    >>> ranking = rule.predict_ranking([[0.9, 0.5], [0.3, 0.4]])
    >>> round(rule.threshold_, 2), ranking.labels, ranking.review.labels
    (0.6, [[0], []], [[1], [1]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MetaClassifier._parameter_constraints,
        "precision": [_SHARE],
        "confidence": [_SHARE],
        "n_review": [Interval(Integral, 0, None, closed="left")],
        "cv": ["cv_object"],
    }
    _needs_probabilities: ClassVar[bool] = False

    estimator: Any = None
    _: KW_ONLY
    precision: float = 0.8
    confidence: float = 0.9
    k: Any = "auto"
    min_proba: Any = None
    n_review: int = 0
    cv: Any = None
    n_candidates: int | None = None
    sparse_output: bool | str = "auto"
    random_state: Any = None

    def _check_before_fit(self, training: Training) -> None:
        training.refuse_cv_if_fixed(self.cv)

    def _unseen(self, training: Training) -> Training:
        """Leave out the rows that a frozen base was trained on, which would promise too much."""
        training = training.with_seen_rows([self._base])
        (base,), seen = training.sources, training.seen
        if training.is_seen():
            raise ValueError(
                "The frozen base was trained on these rows, so they cannot show its precision on "
                "new ones. Tune on held-out rows."
            )
        if seen.any():
            warn(
                f"The frozen base was trained on {seen.sum():,} of these {len(seen):,} rows, so "
                "the threshold is tuned on the others."
            )
        elif base.is_frozen and _FEW_SEEN < (share := base.share_seen(training.views["X"])) <= 0.5:
            warn(
                f"The frozen base was trained on about {share:.0%} of these rows, so the "
                "precision on other rows may be lower than promised."
            )
        return training

    def _fit_rule(self, training: Training, lent: HeldOut | None) -> None:
        training = self._unseen(training)
        if training.is_fixed or self.cv is not None:
            rows = self._tuning_rows(training, self.cv)
        else:  # The rows that a stack would lend have taught its learner, and promise too much.
            with quietly():  # The fit on all rows has given its warnings.
                rows = self._held_out(training, enough_folds(training))
        self._tune(TuningScores(self._telling(rows.scores), *rows[1:3]))
        self._tuned_labels = self._labels_now()
        self._probabilities = not self._base.gives_margins and are_probabilities(rows.scores.data)

    def _telling(self, scores: Csr) -> Csr:
        """Drop what a stack gives a blank row: the labels' shares, which say nothing of the row."""
        if not isinstance(stack := self._base.estimator, Stack):
            return scores
        shares = stack.label_counts_[scores.indices] / stack.n_samples_fit_
        return keep_entries(scores, scores.data != shares.astype(scores.dtype))

    def _tune(self, rows: TuningScores) -> None:
        own = self._own_constraints()
        offered = rows._replace(scores=own.offered(rows.scores))
        self.promise_ = find_promise(*offered, self.precision, self.confidence, own.k)
        self._evidence: Any = rows.to_keep() if isinstance(self._base.estimator, Stack) else None

    def _passes_on(self, method: str, base: Source) -> bool:
        """Only a stack's scores keep their meaning as it learns, so that old rows still count."""
        return method != "partial_fit" or isinstance(base.estimator, Stack)

    def _follow_update(self, earlier_counts: Array, lent: HeldOut | None) -> None:
        """Leave the promise to `partial_fit`, which has the rows."""

    @available_if(_base_offers("partial_fit"))
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Let a tagger or a stack learn from more rows, and tune the threshold again.

        The new rows are held out by halves, and join the latest earlier tuning rows. If they are of
        another kind or contradict the promise, they alone are used. Texts that the tagger was
        trained on are left out of this. The first call is a ``fit``, and the parameters are those
        of :meth:`PLTClassifier.partial_fit`.
        """
        if not hasattr(self, "promise_"):
            return super().partial_fit(X, y, classes, sample_weight)
        before, stale = self._base, self.promise_.stale
        with self._all_or_nothing():
            super().partial_fit(X, y, classes, sample_weight)
            with quietly():
                y = self._truth_of(X, y)
                target, weights = self._read_chunk(X, y, classes, sample_weight)
                if before.estimator._may_be_unfinished(target, weights):
                    return self
                if (seen := before.seen_rows(X := self._prepared(X))).all():
                    return self
                update = Training([before], {"X": X}, target, weights, seen=seen)
                rows = score_update(update, self.n_candidates)
            is_new_kind = is_corrected(self._base.estimator) != is_corrected(before.estimator)
            if is_new_kind or contradict(*rows, self.promise_):
                stale = False
            else:
                rows = TuningScores(*self._evidence).then(rows)
            self._tune(rows)
            self.promise_ = replace(self.promise_, stale=stale)
            self._tuned_labels = self._tuned_labels if stale else self._labels_now()
        return self

    @property
    def threshold_(self) -> float:
        return self.promise_.threshold

    def _labels_now(self) -> tuple[int, list[Any]]:
        """Return the number of labels, and the retired ones."""
        return len(self.classes_), list(self.label_vocabulary_.retired)

    def _follow_base(self) -> None:
        if self._labels_now() == self._tuned_labels:
            return
        self.promise_ = replace(self.promise_, stale=True)
        warn(
            "The precision was promised for the labels as they were, so tune the threshold again "
            "on held-out rows. Until then, a new label without rows can only go to review.",
            RuntimeWarning,  # A plain warning is dropped here, as one that the base has given.
        )

    def _budget(self, k: Any) -> int | None:
        is_own = is_auto(k) and hasattr(self, "promise_")
        return (self._own_k() and self.promise_.k) if is_own else super()._budget(k)

    def _rank(self, X: Any, constraints: Constraints) -> Ranking:
        candidates = self._candidates_for(X, constraints)
        probabilities = self._probabilities and are_probabilities(candidates.data)
        if constraints.min_proba is not None and not probabilities:
            raise ValueError(
                "min_proba needs probabilities, and the base gives other scores. Wrap it in "
                "TailCalibrator."
            )

        def ranked(scores: Csr, limits: Constraints) -> Ranking:
            return limits.rank(scores, self.label_vocabulary_, fill=False, probable=probabilities)

        sure = self._telling(keep_entries(candidates, candidates.data >= self.threshold_))
        if len(self.classes_) > (n_tuned := self._tuned_labels[0]):
            has_rows = self.label_counts_[sure.indices] > 0
            sure = keep_entries(sure, has_rows | (sure.indices < n_tuned))
        if self._own_k() is None and self.promise_.k:
            sure = keep_top(constraints.offered(sure), self.promise_.k)
        ranking = ranked(sure, constraints)
        self._warn_of_other_budgets(constraints.offered(sure), ranking)
        if n_review := check_count(self.n_review, "n_review", least=0):
            taken = padded_to_csr(ranking.indices, ranking.indices >= 0, candidates.shape[1])
            rest = Constraints(min(n_review, candidates.shape[1]), excluded=taken)
            ranking.review = ranked(constraints.offered(candidates), rest)
        return ranking

    def _warn_of_other_budgets(self, sure: Csr, ranking: Ranking) -> None:
        promised = np.diff(sure.indptr).clip(0, self.promise_.k)
        if n_rows := int((promised != (ranking.indices >= 0).sum(axis=1)).sum()):
            warn(
                f"The precision was promised for k={self.promise_.k}, and another budget changes "
                f"the accepted labels of {count_of(n_rows, 'row')}. Fit the rule for that budget "
                "to keep the promise."
            )

    def predict(self, X: Any) -> Any:
        """Return the accepted labels of each row, in the form that ``y`` had in ``fit``.

        With one class per row, that form cannot leave a row empty. Each row then gets its best
        class, with a warning if some are not accepted; :meth:`predict_ranking` leaves those out.
        """
        if not hasattr(self, "promise_") or not self._one_class_a_row:
            return super().predict(X)
        best = Constraints(1).rank(self._candidates(X), self.label_vocabulary_, probable=False)
        if n_rows := int((best.scores < self.threshold_).sum()):
            warn(
                f"With one class per row, predict must name a class for {count_of(n_rows, 'row')} "
                "below the threshold, so it promises no precision. Use predict_ranking."
            )
        return self.classes_[best.indices[:, 0]]

    def _format_proba(self, proba: Csr) -> Any:
        if self._base.gives_margins:
            raise ValueError("The base has no probabilities. predict_candidates gives its scores.")
        check_probabilities(proba.data, self._base.output_name)
        return super()._format_proba(proba)

    def _objective(self, y: Any, ranking: Ranking, sample_weight: Any) -> float:
        return micro_recall_at_k(y, ranking, k=None, sample_weight=sample_weight)
