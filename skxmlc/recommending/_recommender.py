"""The ready-made stack for a log of users and items."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from skxmlc._base import with_parameters
from skxmlc._core.checks import check_fitted, check_row_weights, draw_seed
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import quietly, warn
from skxmlc._core.pairs import Pairs
from skxmlc._core.parallel import run_beside
from skxmlc._core.saving import check_saved_array, derived
from skxmlc._core.select import top_k
from skxmlc._core.sklearn_private import Interval, fit_context
from skxmlc._core.sparse import column_sums, look_up, rows_of
from skxmlc.adapter import Source
from skxmlc.labels import (
    LabelVocabulary,
    Log,
    Ranking,
    choose_hidden,
    count_rows,
    joined,
    ones_like,
    parents_of,
    parts_of,
    read_classes,
    read_log,
)
from skxmlc.metrics import recall_at_k
from skxmlc.model_selection import Fold, HeldOut, Training, asking_for_held_out, return_held_out
from skxmlc.recommending._hiding import HIDDEN_SHARE, TO_COME, folds_of_log, shortfall
from skxmlc.recommending._items import LowRank, PopularItems, SimilarNames, Trends
from skxmlc.recommending._log import (
    KnownUsers,
    as_views,
    is_in,
    keys_of_users,
    log_on,
    read_logs,
    refuse_table_of_pairs,
    tells_order,
    with_later,
)
from skxmlc.recommending._neighbors import (
    NextItems,
    RecentItems,
    SimilarItems,
    SimilarStretches,
    SimilarUsers,
)
from skxmlc.recommending._sources import check_shapes, fit_sources, for_sources, with_history
from skxmlc.stacking import BLANK, Findings, NetworkSize, OwnSource, Stack

_MOST_SEEN = 100  # Of a user's own items, so many are candidates if they are not excluded.


class _ThreadedSource(OwnSource):
    """A source with threads of its own. The stack fits these in turn, beside the learner.

    All at once, they would starve the learner's one thread, which would then go on alone.
    """

    fits_on_any_thread = False


@with_parameters
class Recommender(Stack):
    """Estimate the probability that a user will have an item, from the items that they have.

    A row is a user's items, and the items are the labels, so a new user needs no new fit. Similar
    users, similar items and popularity propose candidates, and a low-rank model judges them too.
    If the log has times, recent items count for more, and the items that follow each other and
    the trends propose too. So do the items' names and parents, which find items without users.
    One learner blends them all, as in :class:`CandidateStacker`. ``predict`` gives the k likeliest
    items; wrap the recommender in a rule such as :class:`BCAPredictor` to serve the rare ones.

    **The fitted model stores the log**, with a digest in place of each user's id.

    Parameters
    ----------
    k : int or None, default=20
        How many items ``predict`` gives a user. None gives those with a probability above 0.5.
    exclude_seen : bool, default=True
        Whether the items of a row are never given to it, by this model or by any rule over it.
    n_neighbors : int, default=200
        How many similar users vote for a user, and how many similar items an item keeps. With
        times there are more sources, and each takes half as many.
    n_factors : int, default=256
        The most singular vectors in the low-rank source. With 0 it is left out.
    final_estimator : classifier, default=None
        As for :class:`CandidateStacker`.
    n_candidates, sparse_output, n_jobs, verbose
        As for :class:`PLTClassifier`.
    random_state : int, RandomState or None, default=None
        Seeds the hidden items, the low-rank source and the learner.

    Attributes
    ----------
    estimators_ : list
        The fitted sources.
    calibrated_ : bool
        False if there was too little data, so that the sources' rough guesses are averaged.
    prior_scale_ : float
        How many items are expected to come for each one in ``label_counts_``.
    classes_, label_vocabulary_, label_counts_, n_samples_fit_
        The items, their vocabulary, each one's number of users, and the number of users.

    Examples
    --------
    >>> from skxmlc import Recommender
    >>> baskets = [["tea", "milk", "sugar"], ["bread", "butter", "jam"]] * 100
    >>> Recommender(k=1, random_state=0).fit(baskets).predict([["bread", "jam"]]).tolist()
    [['butter']]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{name: kinds for name, kinds in Stack._parameter_constraints.items() if name != "cv"},
        "exclude_seen": ["boolean"],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "n_factors": [Interval(Integral, 0, None, closed="left")],
    }

    k: int | None = 20
    _: KW_ONLY
    exclude_seen: bool = True
    n_neighbors: int = 200
    n_factors: int = 256
    final_estimator: Any = None
    n_candidates: int = 100
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    # Fitting.

    @property
    def _network_size(self) -> NetworkSize:  # type: ignore[override]
        """With times there are more signals, and fewer later items than hidden ones."""
        return NetworkSize(32, 20_000, 25) if self._times is None else NetworkSize(64, 20_000, 7)

    def _choose_sources(self, items: LabelVocabulary, has_times: bool) -> list[Source]:
        n_neighbors = (self.n_neighbors + 1) // 2 if has_times else self.n_neighbors
        voting: dict[str, Any] = {"n_neighbors": n_neighbors, "n_jobs": self.n_jobs}
        models = {
            "items": (RecentItems if has_times else SimilarItems)(**voting),
            "next": has_times and NextItems(**voting),
            "users": (SimilarStretches if has_times else SimilarUsers)(**voting),
            "popular": PopularItems(),
            "trends": has_times and Trends(),
            "names": (items.has_names or any(parents_of(items))) and SimilarNames(),
            "factors": self.n_factors and LowRank(self.n_factors, n_jobs=self.n_jobs),
        }
        return [
            (_ThreadedSource if hasattr(model, "n_jobs") else OwnSource)(model, name, "log")
            for name, model in models.items()
            if model
        ]

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the learner on hidden or later items, and then the sources on all items.

        Parameters
        ----------
        X : Interactions, LabelSets, rows of item ids, or sparse matrix of shape (n_users, n_items)
            Each user's items. An item that is listed twice counts once. A matrix's values are
            weights, which count relative to the user's other ones. Predictions come back in the
            form of ``y`` if it is given, and else in that of ``X``.
        y : the same, default=None
            Later items of the same users, which the learner then learns to predict. Without them,
            or if ``y`` equals ``X``, it learns to find a hidden fifth of a user's items: the last
            ones, if ``X`` has times.
        sample_weight : array-like of shape (n_users,), default=None
            How much each user counts for the learner. The sources count every user once.
        """
        with self._all_or_nothing():
            self._fit(X, y, sample_weight, None)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, known: LabelVocabulary | None) -> None:
        log, later, items = read_logs(X, y, known)
        refuse_table_of_pairs(X, log.weights)
        if not log.weights.nnz:
            raise ValueError("No user in X has an item, so there is nothing to learn.")
        log, n_users = log if tells_order(log) else Log(log.weights), log.weights.shape[0]
        self._user_keys, self._had_later = keys_of_users(X, n_users), later is not None
        self._weights, self._times = whole = with_later(log, later)
        learnt, target = for_sources(whole, items.vocabulary)
        self._start_from(items._replace(indicator=target.indicator), None)
        self.prior_scale_, self._shift = TO_COME, 0.0
        if later is not None:
            later = later.keep(~is_in(log.weights, later.weights)) if self.exclude_seen else later
            if not later.weights.nnz:
                raise ValueError(
                    "Every item in y is also in its row of X, so there is nothing to predict. "
                    "Leave y out, or set exclude_seen=False to predict repeats."
                )
            self.prior_scale_ = later.weights.nnz / self._weights.nnz
        sources = self._choose_sources(items.vocabulary, log.times is not None)
        views = {"log": learnt, "earlier": log, "later": later}
        training = Training(sources, views, target, check_row_weights(sample_weight, n_users))
        with asking_for_held_out() as held_out:
            self._fit_stack(training)
        return_held_out(self, held_out.values())
        if self.calibrated_ and later is None and log.times is None:
            self._shift = self._measure_shift(training, held_out[self])

    def _folds(self, training: Training) -> Iterator[Fold]:
        return folds_of_log(training)

    def _measure_shift(self, training: Training, held_out: HeldOut) -> float:
        """Return what to add to the learner's logits for users who lack no item.

        The learner's users lack a fifth. What that does to its promises differs from log to log,
        so measure what the loss of another fifth does, and take the opposite.
        """
        seed = draw_seed(self.random_state)
        training = replace(training, sources=self._sources(), seed=seed, n_jobs=self.n_jobs)

        def of_thinner() -> float:
            described = map(self._describe_fold, folds_of_log(training, lose_more=True))
            return shortfall([part for fold in described for part in self._scored(*fold)])

        thinner, (usual,) = run_beside(of_thinner, [partial(shortfall, [held_out])], self.n_jobs)
        return usual - thinner

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add further events, which may have new users and new items. The first call is a ``fit``.

        A user whose id the model knows gets the items of their row in ``X`` and ``y``. Any other
        row is a new user. Items without times count as had at the log's end. Old items keep their
        columns, and ``classes`` declares new ones that nobody has yet. The sources index the whole
        log again, and the learner stays as it is, so ``sample_weight`` counts only in a first call.
        An update that fails leaves the model as it was.
        """
        known = getattr(self, "label_vocabulary_", None)
        if classes is not None:
            declared = read_classes(classes, read_log(X if y is None else y, known)[1])
            known = declared if known is None else joined(known, declared)
        with self._all_or_nothing():
            if not hasattr(self, "estimators_"):
                self._validate_params()
                self._fit(X, y, sample_weight, known)
                return self
            log, later, items = read_logs(X, y, known)
            check_row_weights(sample_weight, log.weights.shape[0])
            self._user_keys, whole = self._known_users().with_more(X, log, later)
            self._index_again(whole, items.vocabulary)
        return self

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        self._index_again(self._known_users().log, vocabulary)

    def _index_again(self, log: Log, items: LabelVocabulary) -> None:
        """Keep this log and these items in place of the old ones, and fit the sources on them."""
        super()._grow_labels(items)
        self._weights, self._times = log = log.in_use(items)
        self._keep_labels(items, column_sums(ones_like(log.weights)), log.weights.shape[0])
        self._keep_sources(fit_sources(self._sources(), log, self._judged_labels(), self.n_jobs))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if hasattr(self, "estimators_"):
            check_shapes(log=(self._weights, (len(self._user_keys), len(self.classes_))))
            if self._times is not None:
                check_saved_array(self._times, "times", np.float64, (self._weights.nnz,))

    # Judging.

    @derived("_user_keys", "_weights")
    def _known_users(self) -> KnownUsers:
        return KnownUsers(self._user_keys, Log(self._weights, self._times))

    def _inputs(self, X: Any) -> dict[str, Any]:
        log, calendar = log_on(X, self.label_vocabulary_), self._known_users().calendar
        is_blank = (np.diff(log.weights.indptr) == 0) & (calendar is None)
        return as_views(log, calendar and calendar.presents(log)) | {BLANK: is_blank}

    def _read(self, block: dict[str, Any]) -> dict[str, Any]:
        return with_history(block)

    def _gather(self, blend: Any, views: dict[str, Any], n_proposals: int | None) -> tuple:
        """Add a row's own items to the proposals, which never hold them, if they may be given."""
        proposals, found = super()._gather(blend, views, n_proposals)
        is_fold = BLANK not in views  # Hidden items are never repeats, and would teach just that.
        if not self.exclude_seen and (self._had_later or not is_fold):
            width = min(np.diff(views["weights"].indptr).max(), n_proposals or _MOST_SEEN)
            proposals = np.hstack([proposals, top_k(views["weights"], width)[0]])
        return proposals, found

    def _verdicts(self, table: Array, names: list[str], places: Any, pairs: Pairs) -> Array:
        return expit(logit(super()._verdicts(table, names, places, pairs)) + self._shift)

    def _probabilities(self, found: Findings, pairs: Pairs, table: Any = None) -> Array:
        values = super()._probabilities(found, pairs, table)
        log = found.views["weights"]
        if self._times is not None and (is_blank := np.diff(log.indptr)[pairs.rows] == 0).any():
            place = list(self.named_estimators_).index("trends")  # A new user gets what is in.
            shares = self.estimators_[place]._probabilities(found.of_sources[place], pairs)
            values[is_blank] = shares[is_blank]
        if self.exclude_seen and table is None:
            values[look_up(rows_of(log), pairs.indptr, pairs.labels) > 0] = 0
        return values

    # What it offers as a source.

    def excluded_labels(self, X: Any) -> Csr | None:
        """Return the items that each row of ``X`` has, or None if they may be given again."""
        check_fitted(self)
        with quietly():
            had = log_on(X, self.label_vocabulary_).weights
        return ones_like(had, bool) if self.exclude_seen else None

    def hide_labels(self, X: Any, y: Any = None) -> tuple[Any, Any] | None:
        """Return rows to show and items to find, if ``y`` is None or only repeats ``X``.

        It hides a fifth of each user's items, always the same ones, and the last if there are
        times. ``score``, our scorers and the rules' held-out rows use this, so that no model is
        judged on what it was shown.
        """
        known = getattr(self, "label_vocabulary_", None)
        with quietly():
            log, later, _ = read_logs(X, y, known)
            if later is None:
                own = read_log(X, known)[0]
                return parts_of(X, choose_hidden(own, HIDDEN_SHARE, np.random.default_rng(0)))
        is_had, n_later = is_in(log.weights, later.weights), later.weights.nnz
        if self.exclude_seen and is_had.any():
            warn(
                f"{is_had.sum():,} of the {n_later:,} later items are ones that their "
                "user already had. They are never given, so they count as missed."
            )
        if hasattr(self, "estimators_"):
            n_known = self._known_users().count_known(X, later.keep(~is_had).weights).sum()
            if 10 * n_known > n_later:
                warn(
                    f"The model was trained on {n_known:,} of the {n_later:,} later items of these "
                    "users, so the figures flatter it. Measure on items that it never saw."
                )
        return None

    def _seen_rows(self, X: Any, only_frozen: bool) -> Array:
        if only_frozen:
            return np.zeros(count_rows(X), bool)
        with quietly():
            return self._known_users().recognise(X, log_on(X, self.label_vocabulary_).weights)

    def share_seen(self, X: Any) -> float:
        """Return the share of these users some of whose items the model was trained on."""
        check_fitted(self)
        return float(self._seen_rows(X, False).mean())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the recall at k of the later items ``y``, or of items that are hidden from ``X``.

        Without ``y``, or if it equals ``X``, give users that were not in ``fit``, as
        cross-validation does. The model knows the hidden items of the others.
        """
        return super().score(X, y, sample_weight)

    def _objective(self, y: Any, ranking: Ranking, sample_weight: Any) -> float:
        return recall_at_k(y, ranking, k=self.k, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only, tags.target_tags.required = True, False
        return tags
