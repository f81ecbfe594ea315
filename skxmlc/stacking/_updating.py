"""Update a stack: check the new rows, correct the learner by them, and teach the sources."""

from collections.abc import Callable

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.sparse import column_sums
from skxmlc.adapter import Source
from skxmlc.model_selection import Fold, Training
from skxmlc.stacking._correction import Correction, correct
from skxmlc.stacking._fitting import Described
from skxmlc.stacking._learner import Learner
from skxmlc.stacking._sources import OwnSource

_CHECKED_ROWS = 2000  # More would correct the learner no better.
_LEAST_TO_SPLIT = 300


def check_can_learn_more(sources: list[Source]) -> None:
    for source in sources:
        if not (source.is_frozen or source.offers("partial_fit")):
            raise ValueError(
                f"{source.title} has no partial_fit, so it cannot learn from more rows. Fit "
                "the stack on all the rows, or wrap that source in FrozenEstimator to keep it."
            )


def check_can_add_labels(sources: list[Source]) -> None:
    if not any(source.offers("add_labels") for source in sources):
        raise ValueError(
            f"None of the sources {[source.name for source in sources]} has add_labels, so new "
            "labels would never be given. A tagger's 'names' has it. Or give them rows."
        )


def warn_of_repeats(seen: Array) -> None:
    if seen.any():
        warn(
            f"The model was trained on {seen.sum():,} of these {len(seen):,} rows. They "
            "count again, but only the others can check its probabilities."
        )


def correct_learner(
    update: Training,
    learner: Learner | None,
    earlier: Correction | None,
    describe: Callable[[Fold], Described],
    counts: Array,
    n_rows: float,
    withheld: Array,
) -> tuple[Correction | None, Described]:
    """Correct the learner by some of an update's rows, and also return the pairs that did so.

    Many rows of a new kind also change what the sources say of that kind. So the learner is
    then corrected by a third of them, after copies of the sources have learnt the others.
    `counts` are those of the labels in the `n_rows` before the update.
    """
    if learner is None or update.seen.all():
        return earlier, ([], [])
    (rows,) = update.random_parts(1, 0)
    third = rows[: min(len(rows) // 3, _CHECKED_ROWS)]
    for taught, held in (rows[:0], rows[:_CHECKED_ROWS]), (update.apart_from(third), third):
        fold = _fold_of_update(update, taught, np.sort(held), counts, n_rows)
        names, blocks = describe(fold)
        correction = correct(earlier, learner, learner.places_in(names), blocks, withheld)
        if not correction["trust"] or len(rows) < _LEAST_TO_SPLIT:
            break
    return correction, (names, blocks)


def update_sources(update: Training, advance: Callable[[int], None]) -> list[Source]:
    """Return copies of the sources that have learnt all the rows of an update."""
    sources = []
    for source in update.sources:
        advance(1)
        sources.append(_update_source(source, update))
    return sources


def _update_source(source: Source, update: Training, rows: Array | None = None) -> Source:
    """Teach a source some rows of an update, or all.

    Our own count copies once. They would else grow surer than the learner has known them.
    """
    weights = update.shared_weights() if isinstance(source, OwnSource) else update.weights
    if rows is None:
        return source.partial_fit(update.views[source.view], update.target, weights)
    return update.teach(source, rows, weights)


def _fold_of_update(
    update: Training, taught: Array, held: Array, counts: Array, n_rows: float
) -> Fold:
    """Return copies of the sources that have learnt the rows `taught`, with the rows `held`."""
    truth, labels = update.target.indicator, update.target.vocabulary
    weights = update.row_weights
    weights = weights / weights.max() * _typical_weights(truth, counts / n_rows)
    counts = np.pad(counts, (0, len(labels) - len(counts)))
    if len(taught):
        sources = [_update_source(source, update, taught) for source in update.sources]
        shared = update.shared_weights()
        counts += column_sums(truth[taught], None if shared is None else shared[taught])
    else:
        sources = [source.under(labels) for source in update.sources]
    views, read = update.as_new(taught) if update.as_new else (update.views, dict)
    return Fold(sources, views, truth, weights, counts, taught, read).take(held)


def _typical_weights(truth: Csr, shares: Array) -> Array:
    """Weigh down an update's rows if most have a label far more often than its `shares` say.

    Such rows were gathered to teach those labels, and do not show how often a label is true. Nor
    does a row without labels, which may only be waiting for them.
    """
    n_rows, has_labels = truth.shape[0], np.diff(truth.indptr) > 0
    allowed = 4 * n_rows * np.pad(shares, (0, truth.shape[1] - len(shares))) + 0.02 * n_rows + 2
    excess = truth.multiply(column_sums(truth) / allowed).max(axis=1).toarray().ravel()
    gathered = (excess > 1).mean() > 2 / 3
    return has_labels / np.maximum(excess * gathered, 1) ** 2
