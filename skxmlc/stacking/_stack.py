"""The base of the stacks: several sources propose labels, and one learner judges them."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch

from skxmlc._core.checks import draw_seed
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.parallel import progress, run_on_threads
from skxmlc._core.select import keep_top
from skxmlc._core.sklearn_private import HasMethods, num_samples, safe_indexing
from skxmlc._core.sparse import row_ids, stack_rows
from skxmlc.adapter import N_CANDIDATES, Evidence, Source, as_source, pairs_of
from skxmlc.labels import Target
from skxmlc.model_selection import Fold
from skxmlc.stacking._families import families_of, sibling_mass
from skxmlc.stacking._held_out import (
    LEAST_OF_EACH,
    Truth,
    truth_of,
    warn_of_too_little_data,
    warn_of_training_rows,
)
from skxmlc.stacking._learner import Learner, as_table, choose_samples
from skxmlc.stacking._members import N_PROPOSALS, Member, columns_in
from skxmlc.stacking._pairs import PairClassifier, row_blocks_for
from skxmlc.stacking._parts import Part, choose_splits, fit_on_all, fit_on_rows
from skxmlc.stacking._scores import sum_to_one


class _Block(NamedTuple):
    """Some held-out rows' pairs."""

    pairs: Csr
    signals: dict[str, Array]
    hits: Array
    weights: Array


class Stack(PairClassifier):
    """Its checked input is a list of members, which hold each source's rows."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **PairClassifier._parameter_constraints,
        "final_estimator": [HasMethods(["fit", "predict_proba"]), None],
        "cv": ["cv_object"],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _asks_pairs: ClassVar[bool] = True
    _held_out_folds: list[Fold] | None = None  # For a rule that is tuned on them; never saved.
    final_estimator: Any
    cv: Any
    random_state: Any
    verbose: int

    @abstractmethod
    def _source_inputs(self, X: Any) -> list[Any]:
        """Check X, and return the rows as each source takes them."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            key: value for key, value in super().__getstate__().items() if key != "_held_out_folds"
        }

    def _fit_stack(
        self,
        parts: list[Part],
        target: Target,
        weights: Array | None,
        known_counts: Array | None = None,
        split_params: dict[str, Any] | None = None,
    ) -> None:
        seed = draw_seed(self.random_state)
        if self.random_state is not None:
            parts = [part._replace(source=part.source.seeded(seed)) for part in parts]
        for part in parts:
            warn_of_training_rows(part.source, part.X, self)
        splits = choose_splits(
            self.cv, parts, target, seed, split_params or {}, known_counts is not None
        )
        if weights is not None:  # A fold without any weight cannot be fitted.
            splits = [split for split in splits if not len(split[0]) or weights[split[0]].any()]
        self._families = families_of(target.vocabulary) if any(target.vocabulary.parents) else None
        self._scales: list[dict[str, Any]] = []
        sources: list[Any] = [None] * len(parts)
        fixed = all(part.source.is_fixed for part in parts)
        blocks, n_steps = [], (len(splits) + 1) * (len(parts) + 1)
        with progress("Training", n_steps, self.verbose) as advance:
            for train, test in splits:
                in_fold = [p._replace(X=p.source.inputs_of_fold(p.X, train)) for p in parts]
                sources = list(fit_on_rows(in_fold, target, train, advance))
                members = self._members(sources, [part.X for part in in_fold])
                truth = truth_of(target, weights, (train, test), fixed, known_counts)
                blocks.append(self._describe(members, test, truth))
                advance(1)
            self._learn([block for fold in blocks for block in fold], seed)
            self._held_out_folds = [
                Fold(
                    *split, stack_rows(list(run_on_threads(self._best_of, zip(fold), self.n_jobs)))
                )
                for split, fold in zip(splits, blocks, strict=True)
            ]
            del blocks
            advance(1)
            seen = splits[-1][0] if splits else np.arange(0)
            sources = list(fit_on_all(parts, target, seen, sources, advance))
        self._measure_scales(self._members(sources, [part.X for part in parts]))
        self._source_names = [part.name for part in parts]
        self.estimators_ = [source.model for source in sources]

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted sources, by name."""
        return Bunch(**dict(zip(self._source_names, self.estimators_, strict=True)))

    def _members(self, sources: list[Source], inputs: list[Any]) -> list[Member]:
        vocabulary = self.label_vocabulary_
        return [
            Member(source, X, vocabulary, columns_in(vocabulary, source), self._asks_pairs)
            for source, X in zip(sources, inputs, strict=True)
        ]

    def _inputs(self, X: Any) -> list[Member]:
        return self._members(list(map(as_source, self.estimators_)), self._source_inputs(X))

    def _measure_scales(self, members: list[Member]) -> None:
        if not self._scales:
            self._scales = [one.measure_scale() for one in self._take(members, slice(0, 1000))]

    def _describe(self, members: list[Member], test: Array, truth: Truth) -> list[_Block]:
        self._measure_scales(members)

        def describe(rows: slice) -> _Block:
            own = truth.take(rows)
            evidence = self._gather(self._take(members, test[rows]), None, own.counts_at)
            pairs = pairs_of(evidence.proposals, len(self.classes_))
            signals = {name: np.asarray(v, VALUE) for name, v in evidence.describe(pairs).items()}
            return _Block(pairs, signals, own.hits(pairs), own.weights[row_ids(pairs)])

        return list(run_on_threads(describe, zip(row_blocks_for(len(test), None)), self.n_jobs))

    def _learn(self, blocks: list[_Block], seed: int) -> None:
        hits = np.concatenate([[], *(block.hits for block in blocks)])
        weights = np.concatenate([[], *(block.weights for block in blocks)])
        kept, share = choose_samples(hits, weights, seed) if weights.any() else (hits > 1, 1.0)
        self.calibrated_ = bool(min(hits[kept].sum(), (1 - hits[kept]).sum()) >= LEAST_OF_EACH)
        self._learner = None
        if not self.calibrated_:
            warn_of_too_little_data("The sources' probabilities are averaged.")
            return
        by_block = np.split(kept, np.cumsum([block.pairs.nnz for block in blocks])[:-1])
        samples = [
            np.array([signal[rows] for signal in block.signals.values()]).T
            for block, rows in zip(blocks, map(np.flatnonzero, by_block), strict=True)
        ]
        final = self.final_estimator
        final = final if final is None else as_source(final).seeded(seed).model
        self._learner = Learner(np.vstack(samples), hits[kept], share, final, seed)

    def _best_of(self, block: _Block) -> Csr:
        pairs = block.pairs
        found = self._as_matrix(block.signals, pairs) if pairs.nnz else pairs
        return keep_top(found, self.n_candidates)

    def _gather(
        self, members: list[Member], n_proposals: int | None, counts_at: Callable[[Csr], Array]
    ) -> Evidence:
        answers = [
            member.evidence(scale, n_proposals, counts_at)
            for member, scale in zip(members, self._scales, strict=True)
        ]

        def describe(pairs: Csr) -> dict[str, Array]:
            counts = counts_at(pairs).astype(VALUE)
            signals = {"log_count": np.log1p(counts), "unseen": counts == 0}
            for number, answer in enumerate(answers):
                signals |= {f"{number}.{name}": v for name, v in answer.describe(pairs).items()}
            if self._families is not None:
                verdicts = expit(signals["0.logit"]) * signals.get("0.listed", 1)
                signals["siblings"] = np.sqrt(sibling_mass(self._families, verdicts, pairs))
            return signals

        return Evidence(np.hstack([answer.proposals for answer in answers]), describe)

    def _evidence(self, X: Any, n_proposals: int | None = None) -> Evidence:
        return self._gather(X, n_proposals, lambda pairs: self.label_counts_[pairs.indices])

    def _probabilities(self, signals: dict[str, Array], pairs: Csr) -> Array:
        if self._learner is None:
            return np.mean([expit(v) for name, v in signals.items() if name.endswith(".logit")], 0)
        return self._learner.probabilities(as_table(list(signals.values())), pairs.nnz)

    def _as_matrix(self, signals: dict[str, Array], pairs: Csr) -> Csr:
        found = super()._as_matrix(signals, pairs)
        if self._one_class_a_row:
            sum_to_one(found)
        return found

    def _count_more(self, target: Target, weights: Array | None) -> None:
        super()._count_more(target, weights)
        if self._families is not None:
            self._families = families_of(target.vocabulary)

    def _share_seen(self, X: Any) -> float:
        return max(member.source.share_seen(member.X) for member in self._inputs(X))

    def _take(self, X: Any, rows: Any) -> Any:
        taken = {id(member.X): member.X for member in X}  # Sources may share their rows.
        taken = {key: safe_indexing(inputs, rows) for key, inputs in taken.items()}
        return [member._replace(X=taken[id(member.X)]) for member in X]

    def _count_rows(self, X: Any) -> int:
        return num_samples(X[0].X)

    def _usual_candidates(self) -> int:
        return min(self.n_candidates, N_PROPOSALS)

    def _n_proposals(self, n_candidates: int) -> int | None:
        usual = n_candidates <= N_PROPOSALS or n_candidates == self.n_candidates <= N_CANDIDATES
        return None if usual else n_candidates
