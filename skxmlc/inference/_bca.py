"""Block coordinate ascent, its one-pass greedy form, and that form for rows that keep arriving."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skxmlc._core.checks import check_budget, check_count, check_k, is_auto
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.saving import Versioned
from skxmlc._core.sparse import look_up_padded, rows_of
from skxmlc.inference import _label_table as layout
from skxmlc.inference._ascent import (
    ONE_PASS,
    STARTS,
    Ascent,
    Schedule,
    ascend,
    decide_in_order,
    make_batch,
)
from skxmlc.inference._linear import constraints_on, read_candidates
from skxmlc.labels import (
    Constraints,
    LabelVocabulary,
    Ranking,
    as_vocabulary,
    match_labels,
    read_target,
)
from skxmlc.metrics import LabelConfusion, as_utility


@dataclass(frozen=True)
class Decision:
    """The labels chosen for a batch.

    Attributes
    ----------
    ranking : Ranking
        Each row's labels, in the order of what they add to the utility.
    history : list of float
        The expected utility at the start and after each pass, which ends with a few more
        visits to the rows whose choice was close. Under caps it starts once they are met.
    converged : bool
        Whether the last pass gained no more than the tolerance.
    """

    ranking: Ranking
    history: list[float]
    converged: bool


def decide(
    candidates: Csr, constraints: Constraints, schedule: Schedule, classes: LabelVocabulary,
    **options: Any,
) -> Decision:  # fmt: skip
    """Choose among checked candidates. The options are those of `Ascent`."""
    ascent = Ascent(classes, constraints.mean_budget, **options)
    batch = ascent.admit(candidates, constraints)
    picks, history, converged = ascend(ascent, batch, schedule)
    return Decision(batch.ranking(picks, classes), history, converged)


def block_coordinate_ascent(
    proba: Any,
    *,
    k: Any = 5,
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
    exclude: Any = None,
    min_proba: Any = None,
    max_per_label: Any = None,
) -> Decision:
    """Choose the labels of a whole batch so that its expected utility is highest.

    Each step gives one row its best labels while the others keep theirs, so a row's answer
    depends on the rest of the batch.

    Parameters
    ----------
    proba : array-like or sparse matrix of shape (n_rows, n_labels)
        Label probabilities.
    k : int, array-like of shape (n_rows,) or None, default=5
        The budget, or each row's. None picks every candidate that raises the utility.
    macro_weight : float, default=1.0
        Maximise ``(1 - macro_weight) * precision@k + macro_weight * utility``.
    utility, expectation, smoothing, at_most, init, tol, max_iter, max_per_label, verbose
        As for :class:`skxmlc.BCAPredictor`.
    priors : array-like of shape (n_labels,), default=None
        Each label's share of the training rows. With it, ``expectation="auto"`` also counts the
        positives that lie outside the candidates.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows.
    classes : LabelVocabulary or sequence, default=None
        The label of each column; by default a data frame's columns, or else their numbers.
    exclude, min_proba
        As for :func:`skxmlc.predict_ranking`.

    Examples
    --------
    >>> from skxmlc.inference import block_coordinate_ascent
    >>> block_coordinate_ascent([[0.9, 0.1], [0.9, 0.1], [0.6, 0.5]], k=1).ranking.labels
    [[0], [0], [1]]
    """
    if init not in STARTS:
        raise ValueError(f"init must be one of {STARTS}, not {init!r}.")
    candidates, vocabulary = read_candidates(proba, classes)
    rng = check_random_state(random_state)
    return decide(
        candidates,
        constraints_on(proba, vocabulary, k, exclude, min_proba),
        Schedule(init, tol, check_count(max_iter, "max_iter"), rng, verbose),
        classes=vocabulary, utility=as_utility(utility, macro_weight), expectation=expectation,
        priors=priors, smoothing=smoothing, at_most=at_most, max_per_label=max_per_label,
    )  # fmt: skip


def greedy(
    proba: Any,
    *,
    k: Any = 5,
    utility: Any = "macro_f1",
    macro_weight: float = 1.0,
    expectation: str = "auto",
    priors: Any = None,
    smoothing: float = 0.0,
    at_most: bool = False,
    classes: Any = None,
    exclude: Any = None,
    min_proba: Any = None,
    max_per_label: Any = None,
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
    candidates, vocabulary = read_candidates(proba, classes)
    return decide(
        candidates,
        constraints_on(proba, vocabulary, k, exclude, min_proba),
        ONE_PASS,
        classes=vocabulary, utility=as_utility(utility, macro_weight), expectation=expectation,
        priors=priors, smoothing=smoothing, at_most=at_most, max_per_label=max_per_label,
    )  # fmt: skip


class GreedyStream(Versioned):
    """Choose labels for a stream of batches, keeping running confusion counts.

    How the stream is cut into batches makes no difference, and it can be pickled between any
    two. The parameters are those of :func:`greedy`. Use one stream from one thread at a time.

    ``max_per_label`` holds over the stream's whole life, and a label goes to the rows that come
    first. A batch that the caps have no room for is refused, and leaves the stream as it was.

    Examples
    --------
    >>> from skxmlc.inference import GreedyStream
    >>> stream = GreedyStream(k=1, classes=["head", "tail"])
    >>> stream.predict([[0.9, 0.1], [0.9, 0.1]]).labels
    [['head'], ['head']]
    >>> stream.predict([[0.6, 0.5]]).labels
    [['tail']]
    """

    def __init__(
        self,
        *,
        k: int | None = 5,
        utility: Any = "macro_f1",
        macro_weight: float = 1.0,
        expectation: str = "auto",
        priors: Any = None,
        smoothing: float = 0.0,
        at_most: bool = False,
        classes: Any = None,
        min_proba: Any = None,
        max_per_label: Any = None,
    ) -> None:
        self._min_proba, self._max_per_label = min_proba, max_per_label
        self._k, self._utility = check_k(k), as_utility(utility, macro_weight)
        self._settings, self._smoothing = (expectation, priors, at_most), smoothing
        self._vocabulary: Any = None if classes is None else as_vocabulary(classes)
        self._counts: tuple[Array, Array] | None = None
        self._ascent: Ascent | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The ascent holds addresses in this process, so it is left out and made again on use.
        return {**super().__getstate__(), "_ascent": None}

    def _prepare(self, proba: Any) -> tuple[Csr, Ascent]:
        candidates, vocabulary = read_candidates(proba, self._vocabulary)
        if self._ascent is None:
            expectation, priors, at_most = self._settings
            ascent = Ascent(
                vocabulary, check_budget(self._k, len(vocabulary)), utility=self._utility,
                expectation=expectation, priors=priors, smoothing=self._smoothing, at_most=at_most,
                max_per_label=self._max_per_label,
            )  # fmt: skip
            self._vocabulary = vocabulary
            if self._counts is not None:
                ascent.state.table[:], ascent.state.totals[:] = self._counts
            self._ascent, self._counts = ascent, (ascent.state.table, ascent.state.totals)
        return candidates, self._ascent

    def predict(
        self, proba: Any, k: Any = "auto", *, exclude: Any = None, min_proba: Any = None
    ) -> Ranking:
        """Choose labels for the next rows, and add their expected counts.

        ``k``, ``exclude`` and ``min_proba`` hold for these rows only, and are as for
        :func:`skxmlc.predict_ranking`.
        """
        candidates, ascent = self._prepare(proba)
        n_rows, state = candidates.shape[0], ascent.state
        k = ascent.objective.k if is_auto(k) else k
        min_proba = self._min_proba if min_proba is None else min_proba
        constraints = constraints_on(proba, self._vocabulary, k, exclude, min_proba)
        batch = ascent.admit(candidates, constraints)
        picks = decide_in_order(ascent, batch)
        if constraints.excludes:
            n_affected = np.count_nonzero(constraints.count_excluded(n_rows))
            state.totals[layout.N_UNOBSERVED_WITH_EXCLUSIONS] += n_affected
        return batch.ranking(picks, self._vocabulary)

    def observe(self, proba: Any, ranking: Ranking, y_true: Any, *, exclude: Any = None) -> None:
        """Replace some earlier rows' expected counts with their true ones.

        Parameters
        ----------
        proba, ranking
            What :meth:`predict` took and gave for those rows. Observe a row only once.
        y_true : LabelSets, rows of names or indicator matrix
            Their true labels. Names that the stream does not have are left out, with a warning.
        exclude : default=None
            What :meth:`predict` was told to exclude for those rows.
        """
        candidates, ascent = self._prepare(proba)
        truth = read_target(y_true, "y_true").on_labels(self._vocabulary, any_known=False).indicator
        if not (
            isinstance(ranking, Ranking)
            and match_labels(ranking.vocabulary, self._vocabulary, "ranking", "ids").is_identity
        ):
            raise ValueError("ranking must be what this stream's predict returned for these rows.")
        n_rows, totals = candidates.shape[0], ascent.state.totals
        if not n_rows == len(ranking) == truth.shape[0] or n_rows > totals[layout.N_UNOBSERVED]:
            raise ValueError(
                f"proba, ranking and y_true have {n_rows}, {len(ranking)} and {truth.shape[0]} "
                f"rows. They must be the same rows, among the {totals[layout.N_UNOBSERVED]:.0f} "
                "not yet observed."
            )
        constraints = constraints_on(proba, self._vocabulary, None, exclude)
        n_affected = np.count_nonzero(constraints.count_excluded(n_rows))
        still_affected = totals[layout.N_UNOBSERVED_WITH_EXCLUSIONS] - n_affected
        if not 0 <= still_affected <= totals[layout.N_UNOBSERVED] - n_rows:
            raise ValueError("observe needs the same exclude that predict had for these rows.")
        batch, truth = make_batch(candidates, constraints), constraints.without_excluded(truth)
        totals[layout.N_UNOBSERVED] -= n_rows
        totals[layout.N_UNOBSERVED_WITH_EXCLUSIONS] = still_affected
        listed = ascent.add_positives(batch.candidates, -1)
        totals[layout.UNOBSERVED_CP] -= listed + batch.excluded_mass.sum()
        ascent.add_positives(truth, 1)
        for matrix, sign in (candidates, -1), (truth, 1):
            values = look_up_padded(rows_of(matrix), ranking.indices)
            ascent.add_picks(ranking.indices, values, sign)
        counts = [layout.TP, layout.SQUARES, layout.CP, layout.VARIANCE]
        ascent.state.table[:, counts] = np.maximum(ascent.state.table[:, counts], 0)

    @property
    def confusion(self) -> LabelConfusion:
        """The counts so far: true for observed rows, expected for the rest."""
        if self._counts is None:
            raise ValueError("The stream has no counts before its first batch.")
        table, totals = self._counts
        tp, pp, cp = table[:, [layout.TP, layout.PP, layout.CP]].T
        return LabelConfusion(self._vocabulary.ids, tp, pp, cp, float(totals[layout.N_ROWS]))
