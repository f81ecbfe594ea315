"""The ready-made stack for texts."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from skxmlc._base import shallow_copy
from skxmlc._core.checks import check_row_weights
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.parallel import progress
from skxmlc._core.sklearn_private import Interval, fit_context
from skxmlc._core.sparse import row_ids
from skxmlc.adapter import Evidence, as_source
from skxmlc.labels import Target, as_vocabulary
from skxmlc.neighbors import LabelNeighbors
from skxmlc.plt import POSITIVE_INTEGER, PLTClassifier, joined, read_chunk, with_declared_labels
from skxmlc.stacking import Part, Stack
from skxmlc.text._features import TextFeatures
from skxmlc.text._matcher import NameMatcher
from skxmlc.text._tokens import read_texts, text_tags, warn_of_empty_rows, warn_of_texts

SOURCES = ("tree", "neighbors", "names")


class TextTagger(Stack):
    """Estimate label probabilities from raw texts, for labels with few training rows or none too.

    Three sources propose labels: a :class:`PLTClassifier` and :class:`LabelNeighbors` over TF-IDF
    features, and a :class:`NameMatcher`. One learner blends them, as in :class:`CandidateStacker`.
    It works in any language and script. ``predict`` gives the k likeliest labels; wrap the tagger
    in a rule such as :class:`BCAPredictor` to serve the rare labels better.

    Parameters
    ----------
    k : int or None, default=5
        How many labels ``predict`` gives a row. None gives those with a probability above 0.5.
    sources : sequence of {"tree", "neighbors", "names"}, default=all three
        The sources to use.
    encoder : transformer or sentence-transformers model, default=None
        Also match names by meaning; see :class:`NameMatcher`.
    n_neighbors : int, default=40
        How many training rows vote. **The model stores the main features of every training row**,
        unless this is 0.
    n_trees : int, default=1
        The number of trees whose probabilities are averaged.
    final_estimator, cv
        As for :class:`CandidateStacker`.
    n_candidates : int, default=100
        The most labels that a row has in a sparse ``predict_proba``.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    n_jobs : int, default=None
        The number of threads; -1 is all. Results do not depend on it.
    random_state : int, RandomState or None, default=None
        Seeds the held-out rows, the tree and the learner.
    verbose : int, default=0
        Show progress on standard error.

    Attributes
    ----------
    estimators_ : list
        The fitted sources.
    calibrated_ : bool
        False if there was too little data, so that the sources' probabilities are averaged.
    classes_, label_vocabulary_, label_counts_, n_samples_fit_
        As for :class:`PLTClassifier`.

    Examples
    --------
    >>> from skxmlc import TextTagger
    >>> texts = ["Quotas for cod and herring", "A new duty on salt", "The price of bread"] * 20
    >>> tags = [["fishing"], ["taxes"], ["food"]] * 20
    >>> TextTagger(k=1, random_state=0).fit(texts, tags).predict(["Herring boats"]).tolist()
    [['fishing']]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Stack._parameter_constraints,
        "sources": [list, tuple],
        "encoder": NameMatcher._parameter_constraints["encoder"],
        "n_neighbors": [Interval(Integral, 0, None, closed="left")],
        "n_trees": [POSITIVE_INTEGER],
    }
    # Scoring the other sources' proposals in the tree would triple its time, and gains nothing.
    _asks_pairs: ClassVar[bool] = False

    def __init__(
        self,
        k: int | None = 5,
        *,
        sources: Any = SOURCES,
        encoder: Any = None,
        n_neighbors: int = 40,
        n_trees: int = 1,
        final_estimator: Any = None,
        cv: Any = None,
        n_candidates: int = 100,
        sparse_output: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.k = k
        self.sources = sources
        self.encoder = encoder
        self.n_neighbors = n_neighbors
        self.n_trees = n_trees
        self.final_estimator = final_estimator
        self.cv = cv
        self.n_candidates = n_candidates
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _make_sources(self) -> dict[str, Any]:
        if not self.sources or any(name not in SOURCES for name in self.sources):
            raise ValueError(f"sources must be some of {SOURCES}, not {self.sources!r}.")
        if self.encoder is not None and "names" not in self.sources:
            raise ValueError("encoder matches the labels' names, so sources must include 'names'.")
        every = {
            "tree": PLTClassifier(n_trees=self.n_trees, n_jobs=self.n_jobs),
            "neighbors": LabelNeighbors(n_neighbors=self.n_neighbors, n_jobs=self.n_jobs),
            "names": NameMatcher(self.encoder, n_jobs=self.n_jobs),
        }
        return {name: source for name, source in every.items() if name in self.sources}

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the learner on held-out texts, and then the sources on all texts.

        Parameters
        ----------
        X : sequence of str
            The texts.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Give a ``LabelSets`` with a :class:`LabelVocabulary` to declare their names,
            and the labels that have no rows. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.
        """
        with self._all_or_nothing():
            texts, sources = read_texts(X), self._make_sources()
            target, weights = self._read_target(texts, y, sample_weight)
            vocabulary, self._features = target.vocabulary, TextFeatures()
            names = [*vocabulary.names, *(name for some in vocabulary.synonyms for name in some)]
            features = self._features.fit_transform(texts, names, self.n_jobs)
            warn_of_empty_rows(
                features, "hold no known word, so they teach only how frequent their labels are"
            )
            params = {} if weights is None else {"sample_weight": np.array(weights)}
            parts = [
                Part(name, as_source(source), texts if name == "names" else features, params)
                for name, source in sources.items()
            ]
            self._fit_stack(parts, target, weights)
        return self

    def add_labels(self, vocabulary: Any) -> Self:
        """Make new labels predictable from their names at once, with no rows and no new fit.

        Old labels keep their columns, and new ones follow.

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
        check_is_fitted(self)
        if "names" not in self._source_names:
            raise ValueError("add_labels finds labels by name, so sources must include 'names'.")
        labels = joined(self.label_vocabulary_, as_vocabulary(vocabulary, "vocabulary"))
        no_rows = sp.csr_array((0, len(labels)), dtype=np.int8)
        features = sp.csr_array((0, max(len(self._features.keys), 1)), dtype=np.float32)
        return self._learn_more([], features, Target(no_rows, labels, self._target_form), None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more texts, without the earlier ones. The first call is a ``fit``.

        Every source takes the new rows and labels. The learner that blends them, and the words
        that the tree and the neighbours know, stay those of the first fit. Old labels keep their
        names. The parameters are those of :meth:`PLTClassifier.partial_fit`.
        """
        if not hasattr(self, "estimators_"):
            return self.fit(X, with_declared_labels(y, classes), sample_weight)
        texts = read_texts(X)
        target = read_chunk(y, len(texts), self.label_vocabulary_, classes, self._one_class_a_row)
        target = target._replace(vocabulary=target.vocabulary.described_by(self.label_vocabulary_))
        weights = check_row_weights(sample_weight, len(texts))
        features = self._features.transform(texts, self.n_jobs)
        warn_of_empty_rows(features, "hold no known word, so they teach little")
        return self._learn_more(texts, features, target, weights)

    def _learn_more(
        self, texts: list[str], features: Csr, target: Target, weights: Array | None
    ) -> Self:
        """Copies of the sources learn, so an update that fails leaves the model as it was."""
        sources = list(map(shallow_copy, self.estimators_))
        with self._all_or_nothing(), progress("Updating", len(sources), self.verbose) as advance:
            for name, source in zip(self._source_names, sources, strict=True):
                if name != "tree":
                    source._learn_more(texts if name == "names" else features, target, weights)
                elif texts:  # Until then it has no columns for new labels, and so never gives them.
                    y = target.as_label_sets() if target.vocabulary.has_ids else target.indicator
                    source.partial_fit(features, y, sample_weight=weights)
                advance(1)
            self.estimators_, self._held_out_folds = sources, None
            self._count_more(target, weights)
        return self

    def _source_inputs(self, X: Any) -> list[Any]:
        texts = read_texts(X)
        features = self._features.transform(texts, self.n_jobs)
        warn_of_texts(
            self._unknown_rows(texts, features),
            len(texts),
            "hold no known word, so they get little more than the most frequent labels",
        )
        return [texts if name == "names" else features for name in self._source_names]

    def _unknown_rows(self, texts: list[str] | None, features: Csr | None) -> Array:
        """Return the rows without a known word. Either input may be missing."""
        rows = np.flatnonzero(np.diff(features.indptr) == 0) if features is not None else None
        if texts is not None and "names" in self._source_names:  # Added labels bring new words.
            rows = np.arange(len(texts)) if rows is None else rows
            if len(rows):
                names = self.named_estimators_["names"]._index
                rows = rows[~names.knows_a_word([texts[row] for row in rows])]
        return np.asarray(rows)

    def _evidence(self, X: Any, n_proposals: int | None = None) -> Evidence:
        """Where a text tells nothing, a label's probability is its share of the training rows."""
        evidence, inputs = super()._evidence(X, n_proposals), [member.X for member in X]
        features = next((rows for rows in inputs if sp.issparse(rows)), None)
        texts = next((rows for rows in inputs if not sp.issparse(rows)), None)
        unknown = self._unknown_rows(texts, features)
        if not len(unknown) or self.encoder is not None:
            return evidence
        priors, proposals = self.label_counts_ / self.n_samples_fit_, evidence.proposals
        frequent = np.argsort(-priors, kind="stable")[: proposals.shape[1]]
        proposals[unknown, : len(frequent)] = frequent

        def describe(pairs: Csr) -> dict[str, Array]:
            prior = np.where(np.isin(row_ids(pairs), unknown), priors[pairs.indices], np.nan)
            return evidence.describe(pairs) | {"prior": prior}

        return Evidence(proposals, describe)

    def _probabilities(self, signals: dict[str, Array], pairs: Csr) -> Array:
        prior = signals.pop("prior", None)
        found = super()._probabilities(signals, pairs)
        return found if prior is None else np.where(np.isnan(prior), found, prior)

    def _explain_sources(self, X: Any) -> list[tuple[str, Any, Any, Any]]:
        feature_names = self._features.names_in(read_texts(X))
        sources = zip(self._source_names, self.estimators_, self._source_inputs(X), strict=True)
        return [
            (name, model, inputs, None if name == "names" else feature_names)
            for name, model, inputs in sources
        ]

    def __sklearn_tags__(self) -> Any:
        return text_tags(super().__sklearn_tags__())
