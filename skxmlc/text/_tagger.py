"""The ready-made stack for texts."""

from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import is_quiet, quietly
from skxmlc._core.parallel import run_beside
from skxmlc._core.records import Records
from skxmlc._core.saving import derived
from skxmlc._core.sklearn_private import Composition, Interval, fit_context
from skxmlc._core.sparse import Rows, row_lengths
from skxmlc.adapter import Source
from skxmlc.labels import LabelVocabulary
from skxmlc.model_selection import Training
from skxmlc.stacking import (
    BLANK,
    ExactNeighbors,
    LabelNeighbors,
    OwnSource,
    Stack,
    TreeSource,
)
from skxmlc.text._encoder import ENCODER, SharesEncoder, TextEncoder, fit_encoder
from skxmlc.text._features import TextFeatures
from skxmlc.text._front_matter import learn_front_matter
from skxmlc.text._markup import plain_texts, without_html
from skxmlc.text._matcher import NameMatcher, may_know_a_word
from skxmlc.text._name_index import shared_terms
from skxmlc.text._phrases import TellingPhrases
from skxmlc.text._reading import Reader
from skxmlc.text._seen import TextsSeen
from skxmlc.text._space import NameVectors, Space
from skxmlc.text._tokens import (
    blocks_of_texts,
    read_texts,
    text_tags,
    warn_of_texts,
)
from skxmlc.text._word_vectors import WordVectors
from skxmlc.tree import POSITIVE_INTEGER, PLTClassifier

SOURCES = ("tree", "neighbors", "names", "word_vectors", "phrases")
_OF_TEXTS = ("texts", "reading")  # The views of the sources that know words of their own.
_LEAST_FOR_VECTORS = 5000  # Rows. Vectors learned from fewer add only noise to other sources.
# With many rows, a beam finds what an exact search does. With as many labels, most of the tree is
# the small weights of rare ones, for which the other sources make up.
_MANY, _THRESHOLD_FOR_MANY = 10_000, 0.75


@with_parameters
class TextTagger(SharesEncoder, Stack, Composition):
    """Estimate label probabilities from raw texts, for labels with few training rows or none too.

    Five sources propose labels: a :class:`PLTClassifier`, :class:`LabelNeighbors` and learned word
    vectors over TF-IDF features, a :class:`NameMatcher`, and the phrases that are telling of a
    label. One learner blends them.
    It works in any language and script. ``predict`` gives the k likeliest labels; wrap the tagger
    in a rule such as :class:`BCAPredictor` to serve the rare labels better.

    Parameters
    ----------
    k : int or None, default=5
        How many labels ``predict`` gives a row. None gives those with a probability above 0.5.
    sources : sequence, default=("tree", "neighbors", "names", "word_vectors", "phrases")
        The sources to use: these names, and pairs of a name and any estimator of raw texts, such
        as ``("base", FrozenEstimator(model))``. The word vectors join the others from 5,000 rows.
    encoder : str, path, TextEncoder, object with ``encode`` or transformer, default=None
        Also read texts by meaning, with a model such as
        ``"sentence-transformers/all-MiniLM-L6-v2"``. The first three sources then get a twin that
        works on its vectors, such as ``"encoder_names"``. See :class:`TextEncoder`.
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
    encoder_ : TextEncoder
        The fitted encoder, if there is one.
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

    k: int | None = 5
    _: KW_ONLY
    sources: Any = SOURCES
    encoder: Any = None
    n_neighbors: int = 40
    n_trees: int = 1
    final_estimator: Any = None
    cv: Any = None
    n_candidates: int = 100
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Stack._parameter_constraints,
        "sources": [list, tuple],
        "encoder": [*ENCODER, None],
        "n_neighbors": [Interval(Integral, 0, None, closed="left")],
        "n_trees": [POSITIVE_INTEGER],
    }
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    @property
    def _reader(self) -> Reader:
        return Reader(self._features, self._front_matter)

    def _choose_sources(self, texts: list[str], space: Space | None = None) -> list[Source]:
        tree = PLTClassifier(n_trees=self.n_trees, n_jobs=self.n_jobs)
        if len(texts) >= _MANY:
            tree.search = "beam"
            if np.count_nonzero(self.label_counts_) >= _MANY:
                tree.weight_threshold = _THRESHOLD_FOR_MANY
        neighbors = LabelNeighbors(n_neighbors=self.n_neighbors, n_jobs=self.n_jobs)
        ours = {
            "tree": TreeSource(tree, "tree", "terms"),
            "neighbors": OwnSource(neighbors, "neighbors", "terms"),
            "names": OwnSource(NameMatcher(n_jobs=self.n_jobs), "names", "reading"),
            "word_vectors": OwnSource(WordVectors(), "word_vectors", "terms"),
            "phrases": OwnSource(TellingPhrases(texts, self.n_jobs), "phrases", "phrases"),
        }
        theirs = [Source(estimator, name, "texts") for name, estimator in self._pairs()]
        chosen = [source for name, source in ours.items() if name in self.sources] + theirs
        named = [one for one in self.sources if isinstance(one, str) and one in ours]
        if not chosen or len(named) + len(theirs) < len(self.sources):
            raise ValueError(
                f"sources must be some of {SOURCES}, or pairs of a name and an estimator, not "
                f"{self.sources!r}."
            )
        if self.encoder is not None and not set(named) & set(SOURCES[:3]):
            raise ValueError(
                f"encoder serves the sources {SOURCES[:3]}, so sources must include one."
            )
        if space is not None:
            twins = {
                "tree": tree,
                "neighbors": ExactNeighbors(**neighbors.get_params()),
                "names": NameVectors(space, self.verbose),
            }
            chosen += [
                replace(one, model=twins[name], name=f"encoder_{name}", view="vectors")
                for name, one in ours.items()
                if name in named and name in twins
            ]
        self._validate_names([source.name for source in chosen])
        return chosen

    def _pairs(self) -> list[Any]:
        listed = self.sources if isinstance(self.sources, list | tuple) else ()
        pairs = (one for one in listed if isinstance(one, list | tuple) and len(one) == 2)
        return [pair for pair in pairs if isinstance(pair[0], str) and hasattr(pair[1], "fit")]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of your own sources under their names."""
        params = super().get_params(deep)
        for name, estimator in self._pairs() if deep else ():
            own = estimator.get_params().items() if hasattr(estimator, "get_params") else ()
            params |= {name: estimator} | {f"{name}__{key}": value for key, value in own}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as ``mine__alpha`` for your own source that is named "mine"."""
        self.sources = params.pop("sources", self.sources)
        for pair in (pair for pair in self._pairs() if pair[0] in params):
            new = pair[0], params.pop(pair[0])
            self.sources = [new if one is pair else one for one in self.sources]
        return super().set_params(**params)

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the learner on held-out texts, and then the sources on all texts.

        Parameters
        ----------
        X : sequence of str, or data frame of text columns
            The texts. A frame's columns are joined by name, with the title first.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Give a ``LabelSets`` with a :class:`LabelVocabulary` to declare their names,
            and the labels that have no rows. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.
        groups : array-like of shape (n_rows,), default=None
            The rows of a group are held out together, as copies and near copies always are.
        """
        with self._all_or_nothing():
            texts = read_texts(X)
            target, weights = self._read_target(texts, y, sample_weight)
            sources = self._choose_sources(texts)
            views: dict[str, Any] = {"texts": texts}
            self._space: Space | None = None
            if self.encoder is not None:
                views["vectors"] = self._fit_space(texts, target.vocabulary.names)
                sources = self._choose_sources(texts, self._space)
            if len(texts) < _LEAST_FOR_VECTORS:
                sources = [one for one in sources if one.name != "word_vectors"] or sources
            sources = [one.given(weights, groups, {}) for one in sources]
            split_params = {} if groups is None else {"groups": groups}
            training = Training(sources, views, target, weights, 0, split_params, groups=groups)
            training = self._adopt_labels(training)
            kin = ("kin",) * any(one.name == "word_vectors" for one in sources)

            def meanwhile() -> tuple[Records, float]:
                self._relate(self.label_vocabulary_, kin)  # The vocabulary keeps the result.
                return _sign(texts)

            fit_terms = partial(self._fit_terms, training)
            of_terms, ((records, n_copies),) = run_beside(fit_terms, [meanwhile], self.n_jobs)
            self._seen: TextsSeen | None = TextsSeen(texts, self._features, n_copies)
            views |= of_terms
            why = "hold no known word, so they teach only how frequent their labels are"
            warn_of_texts(self._blank(texts, views["terms"]), why)
            as_new = partial(self._reader.as_new, views, len(texts), 0)
            training = replace(training, views=views, records=records, as_new=as_new)
            self._fit_stack(training, kin)
        return self

    def _fit_terms(self, training: Training) -> dict[str, Any]:
        self._features = TextFeatures()
        self._front_matter = learn_front_matter(training.views["texts"])
        matcher, phrases = (_model_of(training.sources, view) for view in ("reading", "phrases"))
        return self._reader.fit(training, matcher, phrases, self.n_jobs)

    def _fit_space(self, texts: list[str], names: Any) -> Any:
        """Fit the encoder, and return the vectors of the texts."""
        plain = plain_texts(texts)
        encoder = fit_encoder(self.encoder, plain, names)
        vectors = encoder.vectors_of(plain, self.verbose)
        self._space = Space(encoder, vectors)
        return self._space.place(vectors)

    @property
    def encoder_(self) -> TextEncoder:
        """The fitted encoder."""
        if self._space is None:
            raise AttributeError("This tagger has no fitted encoder.")
        return self._space.encoder

    def _blank(self, texts: list[str], terms: Csr | Rows) -> Array:
        """Mark the texts without a known word. An encoder makes something of any word."""
        blank = row_lengths(terms) == 0
        if self._space is not None:
            blank[blank] = [not without_html(texts[row]).strip() for row in np.flatnonzero(blank)]
        return blank

    def _relate(self, vocabulary: LabelVocabulary, kinds: Any) -> dict[str, Csr]:
        kin = {"kin": shared_terms(vocabulary, self.n_jobs)[0]} if "kin" in kinds else {}
        return super()._relate(vocabulary, kinds) | kin

    def _sources_for(self, vocabulary: LabelVocabulary) -> list[Source]:
        """Let the matcher index new names, given how common their words are among the features."""

        def index(matcher: NameMatcher) -> None:
            matcher._grow_labels(vocabulary, self._features.shares_of)

        return [
            one._changed(index, vocabulary)
            if isinstance(one, OwnSource) and one.view == "reading"
            else one
            for one in self._sources()
        ]

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        new = vocabulary.ids[len(self.classes_) :]
        if len(new) and any(source.is_frozen for source in self._sources()):
            # A frozen source lacks the new labels, so the learner would score them low. Add them to
            # a copy.
            added = vocabulary.select(new)
            self._keep_sources([source.copy_with_labels(added) for source in self._sources()])
        super()._grow_labels(vocabulary)

    def _inputs(self, X: Any) -> dict[str, Any]:
        texts = read_texts(X)
        if self._seen and len(texts) > 1 and not is_quiet():
            self._seen.warn_if_unlike(texts, self._features)
        if self._space is None:
            return {"texts": texts}
        vectors = self.encoder_.vectors_of(plain_texts(texts), self.verbose)
        return {"texts": texts, "vectors": self._space.place(vectors)}

    def _blocks(self, X: dict[str, Any], n_proposals: int | None) -> list[slice]:
        return blocks_of_texts(X["texts"], super()._blocks(X, n_proposals))

    def _read(self, block: dict[str, Any]) -> dict[str, Any]:
        views, texts = self._reader.views(block), block["texts"]
        blank = self._blank(texts, views["terms"]) | self._reads_only_texts()
        if has_blank := np.count_nonzero(blank):
            for source in (one for one in self._sources() if one.view in _OF_TEXTS):
                if len(rows := np.flatnonzero(blank)):
                    blank[rows] = ~may_know_a_word(source.model, [texts[row] for row in rows])
        knows_more = self._space is None and self.encoder is not None  # In a source of its own.
        return views | {BLANK: blank if has_blank and not knows_more else None, "unknown": blank}

    @derived("_places")
    def _reads_only_texts(self) -> bool:
        return all(place["view"] in _OF_TEXTS for place in self._places)

    def _blank_rows(self, block: dict[str, Any], judged: Rows) -> Array:
        return block["unknown"]

    def _warn_of_blank_rows(self, blank: Array) -> None:
        why = "hold no known word, so they get little more than the most frequent labels"
        warn_of_texts(blank, why)

    def _inputs_of_update(self, X: Any) -> tuple[dict[str, Any], Any]:
        """Learn the texts' new words, and give the sources of terms a column for each."""
        with quietly():
            views, features = self._inputs(X), self._features
        texts, n_texts = views["texts"], self.n_samples_fit_ + len(views["texts"])
        phrases = _model_of(self._sources(), "phrases")
        parts, listed, *_ = self._reader.list_terms(texts, phrases, None, self.n_jobs)
        views |= {"phrases": phrases.join(listed)} if phrases else {}
        self._seen = self._seen and self._seen.with_more(texts, features)
        self._features = features.with_more(parts, n_texts)
        n_new = self._features.width - features.width
        self._keep_sources(
            [
                s.add_features(n_new) if isinstance(s, OwnSource) and s.view == "terms" else s
                for s in self._sources()
            ]
        )
        views |= {
            "terms": self._features.matrix_of(parts, self.n_jobs),
            "reading": {"texts": texts},
        }
        warn_of_texts(
            self._blank(texts, views["terms"]), "hold no known word, so they teach little"
        )
        return views, partial(self._reader.as_new, views, n_texts, features.width)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if hasattr(self, "estimators_"):
            widths = {"terms": self._features.width, "vectors": self._space and self._space.width}
            for source in (one for one in self._own_sources() if one.view in widths):
                if (
                    getattr(source.model, "n_features_in_", widths[source.view])
                    != widths[source.view]
                ):
                    raise ValueError("its parts differ in size")

    def _identity(self, X: Any) -> list[str]:
        return read_texts(X)

    def _feature_names(self, views: dict[str, Any], names: Any) -> dict[str, Any]:
        width = self._space.width if self._space else 0
        return {
            "terms": self._features.names_in(views["reading"].tokens),
            "vectors": [f"encoder output {number}" for number in range(width)],
        }

    def __sklearn_tags__(self) -> Any:
        return text_tags(super().__sklearn_tags__())


def _sign(texts: list[str]) -> tuple[Records, float]:
    """Return the texts' records, and how often one is listed on average."""
    records = Records(texts)
    return records, len(texts) / np.count_nonzero(np.bincount(records.first_copies()))


def _model_of(sources: list[Source], view: str) -> Any:
    return next((source.model for source in sources if source.view == view), None)
