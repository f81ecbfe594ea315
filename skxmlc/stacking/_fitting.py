"""The steps of a fit or an update that concern the sources: their labels, folds and fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.parallel import progress
from skxmlc._core.sparse import column_sums
from skxmlc.adapter import Source
from skxmlc.labels import NAMES, LabelVocabulary, shares_labels
from skxmlc.model_selection import Fold, Training
from skxmlc.stacking._correction import typical_weights
from skxmlc.stacking._sources import OwnSource

_N_FOLDS = 5
_ENOUGH_LABELS, _MOST_LABELS = 10_000, 30_000  # True ones, in the held-out rows.
_MOST_ROWS = 30_000


def with_sources_labels(training: Training) -> Training:
    """Give y a column for each label of the fixed sources, and tell those where theirs are."""
    target, views, sources = training.target, training.views, training.sources
    fixed = {source: source.ids(views[source.view]) for source in sources if source.is_fixed}
    named = {s: own for s, own in fixed.items() if own and target.form == NAMES}
    by_id = {s: own for s, own in named.items() if shares_labels(own, target.vocabulary)}
    if by_id:  # Of precomputed scores, a label that no system has is left out.
        others = [target.vocabulary] * any(not isinstance(source.model, str) for source in sources)
        target = target.on_labels(reduce(LabelVocabulary.union, [*others, *by_id.values()]))
    for source in (source for source in fixed if source not in by_id):
        target = source.align(views[source.view], target)
    sources = [replace(s, labels=target.vocabulary, own=fixed.get(s)) for s in sources]
    return replace(training, sources=sources, target=target)


def folds_of(training: Training, cv: object, verbose: int) -> Iterator[Fold]:
    """Yield the folds of `cv`, or as few fifths of the rows as have enough labels to learn from."""
    n_labels = max(training.n_telling_labels, 1)
    most = min(_MOST_ROWS, -(-_MOST_LABELS * int(training.is_telling.sum()) // n_labels))
    n_held = min(round(_N_FOLDS * _ENOUGH_LABELS / n_labels) or 1, _N_FOLDS)
    splits = training.splits(cv, _N_FOLDS, n_held, most)
    with progress("Holding out rows", len(splits), verbose) as advance:
        for split in splits:
            yield training.fold(split)
            advance(1)


def fit_on_all(
    training: Training, source: Source, earlier: dict[str, tuple[Source, Array]]
) -> Source:
    """Fit a source on all rows. If it has an `earlier` fit to finish, give that the other rows."""
    if source.name in earlier and not source.params:
        fitted, seen = earlier[source.name]
        rest = np.setdiff1d(np.arange(training.n_rows), seen)
        if 0 < len(rest) == training.n_rows - len(seen):
            return training.teach(fitted, rest, training.weights)
    return training.fit(source)


def update_source(source: Source, update: Training, rows: Array | None = None) -> Source:
    """Teach a source some rows of an update, or all.

    Our own count copies once. They would else grow surer than the learner has known them.
    """
    weights = update.shared_weights() if isinstance(source, OwnSource) else update.weights
    if rows is None:
        return source.partial_fit(update.views[source.view], update.target, weights)
    return update.teach(source, rows, weights)


def fold_of_update(
    update: Training, taught: Array, held: Array, counts: Array, n_rows: float
) -> Fold:
    """Return copies of the sources that have learnt the rows `taught`, with the rows `held`.

    `counts` are those of the labels in the `n_rows` before the update.
    """
    truth, labels = update.target.indicator, update.target.vocabulary
    weights = update.row_weights
    weights = weights / weights.max() * typical_weights(truth, counts / n_rows)
    counts = np.pad(counts, (0, len(labels) - len(counts)))
    if len(taught):
        sources = [update_source(source, update, taught) for source in update.sources]
        shared = update.shared_weights()
        counts += column_sums(truth[taught], None if shared is None else shared[taught])
    else:
        sources = [source.under(labels) for source in update.sources]
    views, read = update.as_new(taught) if update.as_new else (update.views, dict)
    return Fold(sources, views, truth, weights, counts, taught, read).take(held)
