"""Fit a stack: hold rows out, describe their pairs, and fit the learner and the sources."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from skxmlc._core.checks import draw_seed
from skxmlc._core.dtypes import Array
from skxmlc._core.pairs import pairs_of
from skxmlc._core.parallel import progress
from skxmlc._core.saving import shallow_copy
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import make_csr
from skxmlc.adapter import Source, as_source, way_to_ask
from skxmlc.labels import NAMES, LabelVocabulary, proposals_in_use, shares_labels
from skxmlc.model_selection import Fold, HeldOut, Training, asking_for_held_out
from skxmlc.stacking._blend import Blend
from skxmlc.stacking._learner import Learner, NetworkSize, fit_learner
from skxmlc.stacking._sources import OwnSource

_N_FOLDS = 5
_ENOUGH_LABELS, _MOST_LABELS = 10_000, 30_000  # True ones, in the held-out rows.
_MOST_ROWS = 30_000

Blocks = list[tuple[HeldOut, Array]]  # Held-out pairs, each time with their table of signals.
Described = tuple[list[str], Blocks]  # With the names of those signals.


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


def seeded_for_stack(training: Training, random_state: Any, n_jobs: int | None) -> Training:
    """Seed the training and its sources, mark those as stacked, and find the rows they know."""
    seed = draw_seed(random_state)
    sources = [s if random_state is None else s.seeded(seed) for s in training.sources]
    sources = [replace(source, stacked=True) for source in sources]
    return replace(training, sources=sources, seed=seed, n_jobs=n_jobs).with_seen_rows(sources)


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


def fit_parts(
    training: Training,
    folds: Callable[[Training], Iterator[Fold]],
    describe: Callable[[Fold, float], Described],
    final: Any,
    size: NetworkSize,
    verbose: int,
) -> tuple[list[Source], Learner | None, Described]:
    """Fit the learner on held-out pairs and the sources on all rows, and return those pairs too."""
    ways: dict[str, dict] = {}

    def settled(source: Source, views: dict[str, Any]) -> Source:
        """Ask a user's estimator always in the way that suited its first fit."""
        if isinstance(source, OwnSource):
            return source
        if source.name not in ways:
            ways[source.name] = way_to_ask(source, views[source.view])
        return replace(source, **ways[source.name])

    def finish(source: Source) -> Source:
        fitted = settled(_fit_on_all(training, source, unfinished), training.views)
        advance(1)
        return fitted

    final = None if final is None else as_source(final).seeded(training.seed).model
    names: list[str] = []
    blocks, unfinished = [], {}
    # A stack among the sources must not answer for this one.
    with (
        progress("Training", len(training.sources), verbose) as advance,
        asking_for_held_out(False),
    ):
        for fold in folds(training):
            fold = fold._replace(sources=[settled(one, fold.views) for one in fold.sources])
            growth = 1 if training.is_fixed else training.n_rows / len(fold.seen)
            names, described = describe(fold, growth)
            blocks += described
            unfinished = {
                s.name: (_lighter(s), fold.seen) for s in fold.sources if s.learns_in_parts
            }
            del fold  # Its sources are as large as those to come.
        learn = partial(fit_learner, names, blocks, final, training.seed, size)
        sources, (learner,) = training.for_each_source(finish, learn)
    return sources, learner, (names, blocks)


def _lighter(source: Source) -> Source:
    """Let go of the arrays that one of our own sources has derived for scoring."""
    is_own = isinstance(source, OwnSource)
    return replace(source, model=shallow_copy(source.model)) if is_own else source


def _fit_on_all(
    training: Training, source: Source, earlier: dict[str, tuple[Source, Array]]
) -> Source:
    """Fit a source on all rows. If it has an `earlier` fit to finish, give that the other rows."""
    if source.name in earlier and not source.params:
        fitted, seen = earlier[source.name]
        rest = np.setdiff1d(np.arange(training.n_rows), seen)
        if 0 < len(rest) == training.n_rows - len(seen):
            return training.teach(fitted, rest, training.weights)
    return training.fit(source)


def describe_rows(fold: Fold, blend: Blend, gather: Callable, rows: slice) -> tuple[HeldOut, Array]:
    """Return the pairs that `gather` proposes for some of a fold's rows, and their signals."""
    block = fold.take(rows)
    proposals, found = gather(blend, block.read(block.views), None)
    pairs = pairs_of(proposals_in_use(proposals, fold.sources[0].labels))
    return block.beside(pairs.as_csr(len(fold.counts))), blend.describe(found, pairs)


def with_verdicts(block: HeldOut, values: Array, withheld: Array) -> HeldOut:
    """Give held-out pairs these probabilities, and drop the pairs of the `withheld` columns."""
    listed = block.scores
    scores = make_csr(values, listed.indices, listed.indptr, listed.shape[1])
    if len(withheld):
        kept = ~np.isin(scores.indices, withheld)
        scores, block = keep_entries(scores, kept), block._replace(counts=block.counts[kept])
    return block._replace(scores=scores)
