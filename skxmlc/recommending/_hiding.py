"""Make the learner's folds: hide some of the users' items, which it must find from the rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from skxmlc._core.dtypes import Array
from skxmlc._core.logistic import regress
from skxmlc._core.parallel import one_blas_thread
from skxmlc._core.sparse import column_sums, row_ids
from skxmlc.labels import Log, choose_hidden, ones_like
from skxmlc.model_selection import Fold, HeldOut, Training, join_held_out
from skxmlc.recommending._log import Calendar, as_views, by_row
from skxmlc.recommending._sources import fit_sources, with_history

HIDDEN_SHARE = 0.2
TO_COME = HIDDEN_SHARE / (1 - HIDDEN_SHARE)  # For each item that is shown.
_MOST_USERS = 15_000  # From whom the learner learns.
_CHECKED_USERS = 6000  # On whom the learner's promises are checked.
_WITHOUT_TIMES = 10  # One in so many of the learner's users is also shown without their times.
_N_PARTS = 2  # Of the users, one of which has items hidden at a time.
_ENOUGH_HIDDEN = 30_000
_ENOUGH_CUT = 4000  # With so many later items, a cut takes the place of one part.
_SHORT_ROWS = 0.7  # Of the users.
_NEW_SHARE = 0.04  # Of the items, which are made new ones if the log has too few.
_N_COMPARED = 20


class Exercise(NamedTuple):
    """What the sources are shown, and what some users had next."""

    shown: Log
    later: Log
    users: Array

    def presents(self) -> Array | None:
        """Return the time at which each user is served, which is before their later items."""
        if self.shown.times is None:
            return None
        presents = Calendar.of(self.shown).presents(self.shown)
        if self.later.times is None:
            return presents
        just_before = np.nextafter(by_row(np.minimum, self.later, np.inf), -np.inf)
        last = by_row(np.maximum, self.shown, -np.inf)
        return np.maximum(last, np.minimum(presents, just_before))

    def with_new_items(self, rng: np.random.Generator) -> "Exercise":
        """Take a few items from everyone, unless enough later items are new already."""
        shown, n_items = self.shown.weights.indices, self.shown.weights.shape[1]
        is_new = np.bincount(shown, minlength=n_items) == 0
        if is_new[self.later.weights.indices].sum() >= _NEW_SHARE / 2 * self.later.weights.nnz:
            return self
        is_new[rng.choice(n_items, round(_NEW_SHARE * n_items), replace=False)] = True
        return self if is_new[shown].all() else self._replace(shown=self.shown.keep(~is_new[shown]))


def _hide_of(log: Log, users: Array, rng: np.random.Generator) -> tuple[Log, Log]:
    hidden = choose_hidden(log, HIDDEN_SHARE, rng)
    hidden &= np.isin(row_ids(log.weights), users, kind="table")
    return log.keep(~hidden), log.keep(hidden)


def _across_a_date(log: Log, users: Array, n_users: int) -> Exercise:
    """Cut the whole log at one time. Of a user's items after it, as many count as are to come."""
    is_later = log.times > np.quantile(log.times, 1 - HIDDEN_SHARE, method="lower")
    shown, later = log.keep(~is_later), log.keep(is_later)
    rows, n_shown = row_ids(later.weights), np.diff(shown.weights.indptr)
    ranks = np.empty(len(rows))
    ranks[np.lexsort((later.times, rows))] = np.arange(len(rows)) - later.weights.indptr[rows]
    later = later.keep(ranks < TO_COME * n_shown[rows])
    return Exercise(shown, later, users[np.diff(later.weights.indptr)[users] > 0][-n_users:])


def exercises(
    log: Log, users: Array, rng: np.random.Generator, *, lose_more: bool = False
) -> Iterator[Exercise]:
    """Hide a fifth of some users' items. With times, hide their last, and cut at a date too.

    Only a part of the users lose items, so that the sources are nearly the final ones. With
    `lose_more`, they first lose as large a part, which is neither shown nor true.
    """
    n_parts = round(_N_PARTS * _ENOUGH_HIDDEN / (HIDDEN_SHARE * log.weights.nnz)) or 1
    parts = [part[:_MOST_USERS] for part in np.array_split(users, _N_PARTS)]
    if log.times is not None and len(users):
        parts = [part[: _MOST_USERS // 3] for part in parts]
        cut = _across_a_date(log, users, len(parts[0]))
        if len(cut.users) > len(parts[0]) / 5:
            yield cut
            if np.diff(cut.later.weights.indptr)[cut.users].sum() > _ENOUGH_CUT:
                n_parts = 1
        elif n_parts > _N_PARTS:
            # Hardly anyone comes back, and the log is small. Take the fifth before last of the
            # short rows, whose loss costs the sources little.
            lengths = np.diff(log.weights.indptr)[users]
            part = users[lengths <= np.quantile(lengths, _SHORT_ROWS)]
            yield Exercise(*_hide_of(_hide_of(log, part, rng)[0], part, rng), part)
    for part in filter(len, parts[:n_parts]):
        shown = _hide_of(log, part, rng)[0] if lose_more else log
        yield Exercise(*_hide_of(shown, part, rng), part)


def folds_of_log(training: Training, *, lose_more: bool = False) -> Iterator[Fold]:
    """Yield sources that lack some items of some users, with those items as the truth.

    The views are the "earlier" log, and the "later" one or None.
    """
    log, later, weights = training.views["earlier"], training.views["later"], training.row_weights
    rng, everyone = np.random.default_rng(training.seed), np.arange(len(weights))
    users = rng.permutation(np.flatnonzero(np.diff(log.weights.indptr) * weights))
    hidden = exercises(log, users, rng, lose_more=lose_more)
    for one in hidden if later is None else [Exercise(log, later, users)]:
        if any(source.name == "names" for source in training.sources):
            one = one.with_new_items(rng)
        truth, presents, asked = ones_like(one.later.weights, np.int8), one.presents(), one.users
        if presents is not None:  # The metrics too leave out users without later items.
            asked = asked[np.diff(truth.indptr)[asked] > 0]
        if not len(asked := asked[: _CHECKED_USERS if lose_more else _MOST_USERS]):
            continue
        items, counts = training.target.vocabulary, column_sums(ones_like(one.shown.weights))
        sources = fit_sources(training.sources, one.shown, items, training.n_jobs)
        views = as_views(one.shown, presents)
        fold = Fold(sources, views, truth, weights, counts, everyone, with_history)
        yield fold.take(np.sort(asked))
        if presents is not None:
            views = as_views(Log(one.shown.weights), presents)
            yield fold._replace(views=views).take(np.sort(asked[::_WITHOUT_TIMES]))


def shortfall(held_out: list[HeldOut]) -> float:
    """Return what must be added to the logits of each user's best items to promise their hits."""
    best = join_held_out(held_out).best(_N_COMPARED)
    logits = logit(best.scores.data.astype(float).clip(1e-7, 1 - 1e-7))
    design, unchanged = np.array([np.ones(len(logits)), logits]), np.array([0.0, 1.0])
    weights = best.pair_weights / best.weights.mean()
    with one_blas_thread():
        return float(regress(design, best.hits, weights, unchanged, np.diag([10, 1e12]))[0])
