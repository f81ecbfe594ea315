"""Cut texts into tokens once, and make each view of them that a tagger's sources take."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.parallel import run_beside, run_on_threads
from skxmlc.model_selection import Training
from skxmlc.text._features import TextFeatures
from skxmlc.text._front_matter import FrontMatter
from skxmlc.text._matcher import NameMatcher
from skxmlc.text._name_index import in_sample, parse_names, search_texts
from skxmlc.text._phrases import TellingPhrases
from skxmlc.text._terms import Reading, lexicon_of
from skxmlc.text._tokens import Tokens, text_blocks

Views = dict[str, Any]


class Reader(NamedTuple):
    """What a tagger knows of words, and of where a document begins."""

    features: TextFeatures
    front_matter: FrontMatter | None

    def cut(self, texts: list[str]) -> tuple[Tokens, Array | None]:
        """Return the tokens, with any front matter at the end, and the lengths without that."""
        tokens = self.features.tokens_of(texts)
        return self.front_matter.moved_back(tokens) if self.front_matter else (tokens, None)

    def views(self, block: Views) -> Views:
        """Add the views of a block of new texts."""
        tokens, bodies = self.cut(block["texts"])
        reading, terms = Reading(block["texts"], tokens), self.features.rows_of(tokens, bodies)
        return block | {"terms": terms, "reading": reading, "phrases": reading}

    def list_terms(
        self, texts: list[str], phrases: TellingPhrases | None, search: Callable | None,
        n_jobs: int | None,
    ) -> tuple[list, ...]:  # fmt: skip
        """Return all the features' terms in each block, the phrases, and what `search` finds."""

        def read(rows: slice, is_sample: bool) -> tuple:
            tokens, bodies = self.cut(texts[rows])
            terms = self.features.list_terms(tokens, bodies)
            listed = phrases and phrases.list_terms(tokens)
            return terms, listed, search and search(tokens, is_sample=is_sample)

        blocks = list(text_blocks(texts))
        tasks = zip(blocks, in_sample(len(blocks)), strict=True)
        return *map(list, zip(*run_on_threads(read, tasks, n_jobs), strict=True)), blocks

    def fit(
        self, training: Training, matcher: NameMatcher | None, phrases: TellingPhrases | None,
        n_jobs: int | None,
    ) -> Views:  # fmt: skip
        """Fit the features and the matcher's index in place, and return the views to train on."""
        texts, target, weights = training.views["texts"], training.target, training.weights
        names: Any = matcher and parse_names(target.vocabulary, n_jobs)
        search = partial(search_texts, known=lexicon_of(names.keys)) if names else None
        terms, listed, found, blocks = self.list_terms(texts, phrases, search, n_jobs)
        views: Views = {}

        def of_features() -> None:
            self.features.fit(terms, target.vocabulary)
            views["terms"] = self.features.matrix_of(terms, n_jobs)
            terms.clear()

        def of_names(matcher: Any) -> None:
            roots = matcher._index_names(names, found, blocks, weights)
            views["reading"] = {"texts": texts, "roots": roots}
            found.clear()
            matcher._learn(views["reading"], target, weights)

        def of_phrases(phrases: Any) -> None:
            views["phrases"] = phrases.join(listed)
            listed.clear()

        others: list[Callable] = [
            partial(job, one) for job, one in [(of_names, matcher), (of_phrases, phrases)] if one
        ]
        run_beside(of_features, others, n_jobs)
        if phrases:
            phrases.tell_apart(self.features.acronyms)
        return dict(sorted(views.items()))

    def as_new(
        self, views: Views, n_texts: float, first_column: int, seen: Array
    ) -> tuple[Views, Callable]:
        """Return the inputs, and how to read them with only the terms of the `seen` rows."""
        held = np.setdiff1d(np.arange(len(views["texts"])), seen)
        features = self.features.without(views["terms"][held], n_texts, first_column)
        inputs = {name: view for name, view in views.items() if name in ("texts", "vectors")}
        return inputs, self._replace(features=features).views
