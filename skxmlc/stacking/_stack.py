"""The base of the stacks: it keeps the sources and the learner, and judges pairs with them.

`_fitting` and `_updating` hold the work of a fit and of an update.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch

from skxmlc._core.checks import check_fitted
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.messages import quietly
from skxmlc._core.pairs import Pairs, pairs_in, write_gap_to_best, write_logits
from skxmlc._core.parallel import progress, run_on_threads
from skxmlc._core.records import Records
from skxmlc._core.saving import derived, is_ours
from skxmlc._core.select import top_k
from skxmlc._core.sklearn_private import HasMethods
from skxmlc._core.sparse import check_intact
from skxmlc.adapter import N_CANDIDATES, N_PROPOSALS, Source, as_source
from skxmlc.labels import (
    LabelVocabulary,
    as_vocabulary,
    count_rows,
    joined,
    newly_retired,
    parents_of,
    with_declared_labels,
    with_restored,
)
from skxmlc.model_selection import (
    Fold,
    HeldOut,
    Training,
    asking_for_held_out,
    return_held_out,
    warn_of_too_little_data,
)
from skxmlc.stacking._blend import Blend, siblings_in
from skxmlc.stacking._correction import Correction, corrected
from skxmlc.stacking._fitting import (
    Blocks,
    Described,
    describe_rows,
    fit_parts,
    folds_of,
    seeded_for_stack,
    with_sources_labels,
    with_verdicts,
)
from skxmlc.stacking._learner import NetworkSize
from skxmlc.stacking._pairs import PairClassifier, sum_to_one
from skxmlc.stacking._sources import OWN_KINDS, OwnSource
from skxmlc.stacking._updating import (
    check_can_add_labels,
    check_can_learn_more,
    correct_learner,
    update_sources,
    warn_of_repeats,
)

BLANK = "blank rows"  # A view that may mark rows which tell nothing. They get the labels' shares.
_MOST_DEEPER = 16  # Sources propose up to so many times more, if most labels have been retired.
_PLACE = ("name", "view", "own", "asking", "scale", "signals")  # Saved beside a source's model.


class Findings(NamedTuple):
    """What a stack knows of a block of rows once its sources have made their proposals."""

    views: dict[str, Any]
    blank: Array | None
    blend: Blend
    places: Any  # Of the learner's inputs in the blend's table.
    of_sources: list[Any]


class Stack(PairClassifier):
    """Fit several sources, and blend their signals into one probability.

    A subclass is a recipe. Its `fit` chooses the sources, and its `_inputs` and `_read` make a
    dict with each view of the rows that a source takes.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **PairClassifier._parameter_constraints,
        "final_estimator": [HasMethods(["fit", "predict_proba"]), None],
        "cv": ["cv_object"],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _network_size: ClassVar[NetworkSize] = NetworkSize()
    _relations: dict[str, Csr]  # See `Blend`.
    _records: Records | None  # Of the rows that the sources were fitted on.
    _correction: Correction | None
    _withheld: Array  # The columns that editions have retired, but that the sources still judge.
    estimators_: list[Any]
    _places: list[dict[str, Any]]
    final_estimator: Any
    cv: Any
    random_state: Any
    verbose: int

    @abstractmethod
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the sources and make the views, and then call `_fit_stack`."""

    def _check_loaded(self) -> None:
        if hasattr(self, "estimators_"):
            for name, traits in self._relations.items():
                check_intact(traits, f"the labels' {name}")
            if any(len(s.model.classes_) > len(self.classes_) for s in self._own_sources()):
                raise ValueError("its parts differ in size")

    def _keep_sources(self, sources: list[Source]) -> None:
        self.estimators_ = [source.model for source in sources]
        self._places = [{key: getattr(source, key) for key in _PLACE} for source in sources]

    @derived("label_vocabulary_", "_withheld")
    def _judged_labels(self) -> LabelVocabulary:
        return with_restored(self.label_vocabulary_, self._withheld)

    @derived("estimators_", "_places", "label_vocabulary_")
    def _sources(self) -> list[Source]:
        labels = self._judged_labels()
        return [
            OWN_KINDS.get(place["asking"], as_source)(model, labels=labels, stacked=True, **place)
            for model, place in zip(self.estimators_, self._places, strict=True)
        ]

    def _own_sources(self) -> list[Source]:
        return [source for source in self._sources() if isinstance(source, OwnSource)]

    @derived("estimators_", "label_vocabulary_", "label_counts_", "_relations", "_learner")
    def _blend(self) -> tuple[Blend, Any]:
        """Return the bound sources, and the rows of their table that the learner reads."""
        blend = Blend(self._sources(), self.label_counts_, self._relations)
        return blend, self._learner and self._learner.places_in(blend.names)

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted sources, by name."""
        return Bunch(**{source.name: source.model for source in self._sources()})

    # Fitting.

    def _adopt_labels(self, training: Training) -> Training:
        training = with_sources_labels(training)
        self._remember_labels(training.target, training.weights)
        return training

    def _folds(self, training: Training) -> Iterator[Fold]:
        """Yield the sources, fitted without some of the truth, each time with that truth."""
        return folds_of(training, self.cv, self.verbose)

    def _relate(self, vocabulary: LabelVocabulary, kinds: Any) -> dict[str, Csr]:
        """Return those of the named relations between labels that this stack knows."""
        return {"siblings": siblings_in(vocabulary)} if "siblings" in kinds else {}

    def _fit_stack(self, training: Training, relations: tuple[str, ...] = ()) -> None:
        """Fit the learner on held-out rows, and then the sources on all rows."""
        training = seeded_for_stack(training, self.random_state, self.n_jobs)
        self._records = training.records and training.records.to_keep()
        training.warn_of_seen_rows(self)
        self._withheld, labels = np.empty(0, int), training.target.vocabulary
        self._relations = self._relate(labels, relations + ("siblings",) * any(parents_of(labels)))
        final, size = self.final_estimator, self._network_size
        sources, self._learner, described = fit_parts(
            training, self._folds, self._describe_fold, final, size, self.verbose
        )
        self._keep_sources(sources)
        self.calibrated_, self._correction = self._learner is not None, None
        if not self.calibrated_:
            warn_of_too_little_data("The sources' probabilities are averaged.")
        return_held_out(self, self._scored(*described))

    def _describe_fold(self, fold: Fold, growth: float = 1) -> Described:
        """Return the names of the signals, and the proposed pairs of each block of a fold."""
        blend = Blend(fold.sources, fold.counts, self._relations, growth)
        tasks = [(fold, blend, self._gather, rows) for rows in self._blocks(fold.views, None)]
        return blend.names, list(run_on_threads(describe_rows, tasks, self.n_jobs))

    def _scored(self, names: list[str], blocks: Blocks) -> Iterator[HeldOut]:
        """Yield the blocks' best candidates, with the probabilities that the learner gives them."""
        places = blocks and self._learner and self._learner.places_in(names)

        def score(block: HeldOut, table: Array) -> HeldOut:
            pairs = pairs_in(block.scores)
            values = self._verdicts(table, names, places, pairs)
            if self._one_class_a_row:
                values = sum_to_one(values, pairs, block.scores.shape[1])
            return with_verdicts(block, values, self._withheld).best(self.n_candidates)

        yield from run_on_threads(score, blocks, self.n_jobs)

    # Judging.

    def _gather(self, blend: Blend, views: dict[str, Any], n_proposals: int | None) -> tuple:
        """Return the proposals, to which a recipe may add its own, and what the sources found."""
        return blend.propose(views, n_proposals)

    def _propose(self, X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        blend, places = self._blend()
        proposals, found = self._gather(blend, X, n_proposals)
        if (blank := X.get(BLANK)) is not None:
            frequent = top_k(blend.counts[None], min(len(blend.counts), proposals.shape[1]))[0]
            proposals[blank, : frequent.shape[1]] = frequent
        return proposals, Findings(X, blank, blend, places, found)

    def _verdicts(self, table: Array, names: list[str], places: Any, pairs: Pairs) -> Array:
        """Return the learner's probabilities or, without a learner, the mean of the sources'."""
        if self._learner is None:
            return expit(table[[name.endswith(".logit") for name in names]]).mean(axis=0)
        return corrected(self._correction, self._learner, table, places).astype(VALUE)

    def _probabilities(self, found: Findings, pairs: Pairs, table: Any = None) -> Array:
        table = found.blend.describe(found.of_sources, pairs) if table is None else table
        values = self._verdicts(table, found.blend.names, found.places, pairs)
        if found.blank is not None:
            blank = found.blank[pairs.rows]
            values[blank] = self.label_counts_[pairs.labels[blank]] / self.n_samples_fit_
        return sum_to_one(values, pairs, len(self.classes_)) if self._one_class_a_row else values

    def _never(self, X: Any) -> Csr | None:
        return self.excluded_labels(X)

    def _usual_candidates(self) -> int:
        return min(self.n_candidates, N_PROPOSALS)

    def _n_proposals(self, n_candidates: int | None) -> int | None:
        n_candidates = n_candidates or self.n_candidates
        usual = n_candidates <= N_PROPOSALS or n_candidates == self.n_candidates <= N_CANDIDATES
        if not self._withheld.size:
            return None if usual else n_candidates
        lost = (self.label_counts_[self._withheld] + 1).sum() / (self.label_counts_ + 1).sum()
        if usual and lost < 0.5:
            return None
        return int((N_PROPOSALS if usual else n_candidates) / max(1 - lost, 1 / _MOST_DEEPER))

    def _n_for_stack(self, n_candidates: int | None) -> int | None:
        return self._n_proposals(n_candidates or N_PROPOSALS)

    # Updating.

    def add_labels(self, vocabulary: Any) -> Self:
        """Make new labels predictable at once, with no rows and no new fit.

        Old labels keep their columns, and new ones follow. Each source that has ``add_labels``
        takes them, as :class:`NameMatcher` does, and the others stay as they are.

        Parameters
        ----------
        vocabulary : LabelVocabulary or sequence of ids
            The new labels. It may list old ones too, and then changes their names and synonyms.

        Examples
        --------
        >>> from skxmlc import TextTagger
        >>> tagger = TextTagger().fit(["Cod quotas", "A salt tax"] * 30, [["cod"], ["tax"]] * 30)
        >>> tagger.add_labels(["beekeeping"]).classes_.tolist()
        ['cod', 'tax', 'beekeeping']
        """
        check_fitted(self)
        check_can_add_labels(self._sources())
        labels = joined(self.label_vocabulary_, as_vocabulary(vocabulary, "vocabulary"))
        with self._all_or_nothing(), quietly():
            judged = with_restored(labels, self._withheld)
            self._keep_sources([source.add_labels(judged) for source in self._sources_for(judged)])
            self._grow_labels(labels)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, without the earlier ones. The first call is a ``fit``.

        The sources have not seen the new rows, so these first correct the learner, if they show
        that it is wrong for their kind. Every source that is not frozen then takes them. Old
        labels keep their names, and an update that fails leaves the model as it was. The
        parameters are those of :meth:`PLTClassifier.partial_fit`.
        """
        if not hasattr(self, "estimators_"):
            return self.fit(X, with_declared_labels(y, classes), sample_weight)
        check_can_learn_more(self._sources())
        with (
            self._all_or_nothing(),
            progress("Updating", 1 + len(self._sources()), self.verbose) as step,
        ):
            seen, (views, as_new) = self._seen_rows(X, False), self._inputs_of_update(X)
            target, weights = self._read_chunk(X, y, classes, sample_weight)
            labels = target.vocabulary.described_by(self.label_vocabulary_)
            target = target._replace(vocabulary=with_restored(labels, self._withheld))
            update = Training(self._sources(), views, target, weights, as_new=as_new, seen=seen)
            warn_of_repeats(seen)
            with quietly(), asking_for_held_out(False):
                self._correction, checked = self._corrected_by(update)
                self._keep_sources(update_sources(update, step))
            self._count_more(target._replace(vocabulary=labels), update.shared_weights())
            self._records = self._records and self._records.with_more(self._identity(X))
            return_held_out(self, self._scored(*checked))
        return self

    def _take_edition(self, vocabulary: LabelVocabulary) -> None:
        """Keep retirements from our own sources, and drop those labels only once they are judged.

        The learner reads a row's best scores as a sign of how sure the sources are of it. Without
        the retired labels' scores it would doubt the others.
        """
        withheld = newly_retired(self._judged_labels(), vocabulary)
        withheld = withheld[:0] if self._one_class_a_row else withheld  # Classes must sum to 1.
        judged = with_restored(vocabulary, withheld)
        self._keep_sources(
            [
                source.set_vocabulary(judged if is_ours(type(source.estimator)) else vocabulary)
                for source in self._sources_for(judged)
            ]
        )
        self._withheld = withheld
        self._grow_labels(vocabulary)

    def _sources_for(self, vocabulary: LabelVocabulary) -> list[Source]:
        """Return the sources that are to take these labels. A recipe may prepare them."""
        return self._sources()

    def _inputs_of_update(self, X: Any) -> tuple[dict[str, Any], Any]:
        """Return the `views` and `as_new` of a `Training`. A recipe may learn from the rows too."""
        return self._inputs(X), None

    def _identity(self, X: Any) -> Any:
        """Return the form of the rows in which their records are compared."""
        return X

    def _of_users(self, X: Any) -> list[tuple[Source, Any]]:
        """Return the user's own estimators among the sources, each with its view of the rows."""
        theirs = [source for source in self._sources() if not isinstance(source, OwnSource)]
        with quietly():
            views = self._inputs(X) if theirs else {}
        return [(source, views[source.view]) for source in theirs]

    def _seen_rows(self, X: Any, only_frozen: bool) -> Array:
        seen = np.zeros(count_rows(self._prepared(X)), bool)
        if self._records and not only_frozen:
            seen |= self._records.repeats_in(self._identity(X))
        for source, rows in self._of_users(X):
            seen |= source.seen_rows(rows, only_frozen or bool(self._records))
        return seen

    def _corrected_by(self, update: Training) -> tuple[Correction | None, Described]:
        if self._may_be_unfinished(update.target, update.weights):
            return self._correction, ([], [])
        before = self.label_counts_, self.n_samples_fit_, self._withheld
        return correct_learner(
            update, self._learner, self._correction, self._describe_fold, *before
        )

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        if vocabulary != self.label_vocabulary_:
            self._relations = self._relations | self._relate(vocabulary, self._relations)
        super()._grow_labels(vocabulary)

    # What a stack offers as a source itself.

    def _named_signals(self, found: Findings, pairs: Pairs) -> dict[str, Array]:
        """Expose only logits and counts: an outer stack has too few rows to learn from all."""
        table, own = (
            found.blend.describe(found.of_sources, pairs),
            np.empty((2, len(pairs.rows)), VALUE),
        )
        write_logits(self._probabilities(found, pairs, table), own[0])
        write_gap_to_best(own[0], pairs, own[1])
        named = zip(found.blend.names, table, strict=True)
        kept = {name: row for name, row in named if name.endswith(("logit", "log_count"))}
        return {"logit": own[0], **kept, "behind": own[1]}

    def _feature_names(self, views: dict[str, Any], names: Any) -> dict[str, Any]:
        """Return the names of each view's features, given those of X."""
        return dict.fromkeys(views, names)

    def explain_pairs(
        self, X: Any, rows: Any, columns: Any, feature_names: Any = None
    ) -> list[dict[str, Any]]:
        """Return what each source tells of label ``columns[i]`` in row ``rows[i]`` of ``X``.

        Each pair gets ``{"sources": {name: fields}}``, which :func:`explain` presents.
        """
        inputs, rows, columns = self._read_pairs(X, rows, columns)
        views = self._read(inputs)
        names = self._feature_names(views, feature_names)
        told = {
            s.name: s.explain(views[s.view], rows, columns, names.get(s.view))
            for s in self._sources()
        }
        return [{"sources": {n: own[at] for n, own in told.items()}} for at in range(len(rows))]

    @derived("estimators_", "label_vocabulary_")
    def _excluding(self) -> list[Source]:
        return [source for source in self._sources() if source.offers("excluded_labels")]

    def excluded_labels(self, X: Any) -> Csr | None:
        """Return the labels that any of the sources never gives each row, if one has such."""
        check_fitted(self)
        if not (sources := self._excluding()):
            return None
        with quietly():
            views = self._inputs(X)
            found = [own for s in sources if (own := s.excluded(views[s.view])) is not None]
        return sum(found[1:], found[0]) if found else None

    def share_seen(self, X: Any) -> float:
        """Estimate the share of these rows that any of the sources was trained on."""
        check_fitted(self)
        shares = [source.share_seen(rows) for source, rows in self._of_users(X)]
        return max([self._records.share_of(self._identity(X)) if self._records else 0.0, *shares])


def is_corrected(estimator: Any) -> bool:
    """Tell whether a stack's updates have been of another kind than its first rows."""
    return isinstance(estimator, Stack) and bool((estimator._correction or {}).get("trust"))
