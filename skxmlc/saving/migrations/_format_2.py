"""Leave format 2, in which only their order told a stack's signals apart."""

import sys
from collections import defaultdict
from typing import Any

import numpy as np

from skxmlc._core.checks import normal_form
from skxmlc._core.dtypes import codes_of, readonly
from skxmlc._core.saving import shallow_copy
from skxmlc.adapter import as_source
from skxmlc.labels import LabelVocabulary, as_vocabulary, with_inherited_names
from skxmlc.text._encoder import checked_vectors
from skxmlc.text._features import TextFeatures
from skxmlc.text._forms import forms_of_names, names_of
from skxmlc.text._name_index import NameIndex, Names, parse_forms
from skxmlc.text._space import Meanings
from skxmlc.text._terms import MARKS
from skxmlc.text._tokens import Tokens, _character_kinds, _tokens

State = dict[str, Any]

_OF_SCORES = ["logit", "root", "listed", "row_total", "row_highest", "row_rare", "row_count"]
_OF_CENTROIDS = ["logit", "centroid", "centroid_rel"]
_OF_VOTES = ["broad_vote", "sharp_vote", "nearest_voter", "nearest_row"]
_OF_NAMES = [
    "logit",
    *(view + measure for view in ("words", "stems", "pairs", "grams", "roots")
      for measure in ("", "_early", "_often")),
    "qualified", "phrase", "mass", "length", "qualifier", "odds", "grams_rel", "odds_behind",
    "trust", "log_matches", "need", "log_count",
]  # fmt: skip


def _signals_of(estimator: Any) -> list[str] | None:
    """Return the names of the signals that an estimator shared, if it was one that did."""
    state = getattr(estimator, "__dict__", {})
    if "_centroids" in state:
        return _OF_CENTROIDS + _OF_VOTES * (state["_rows"] is not None)
    if "_matches" in state:
        return _OF_NAMES + ["meaning", "meaning_rel"] * (state["_meanings"] is not None)
    return None


def _name_signals(state: dict[str, Any], views: list[str], asks_pairs: bool) -> None:
    """Replace the old lists with each source's place, and name the learner's inputs."""
    labels, names = state["label_vocabulary_"], state.pop("_source_names")
    signals, state["_places"] = ["log_count", "unseen"], []
    parts = zip(names, state["estimators_"], views, state.pop("_scales"), strict=True)
    for name, model, view, scale in parts:
        source = as_source(model)
        own = source.ids(None) if source.is_fixed else None
        if not source.is_fixed and 0 < len(source.vocabulary() or ()) < len(labels):
            own = source.vocabulary()  # A tagger's tree lacks the labels that were added.
        same = as_source(model, labels=labels, own=own).columns is None
        shared = _signals_of(source.estimator) if same else None
        by_scores = "pairs" if same and source.offers("predict_pairs") else "list"
        asking = "signals" if shared else by_scores if asks_pairs else "proposals"
        place = {"name": name, "view": view, "own": own, "asking": asking, "scale": scale}
        state["_places"].append(place)
        signals += [f"{name}.{signal}" for signal in shared or _OF_SCORES]
    if state["_learner"] is not None:
        state["_learner"] = shallow_copy(state["_learner"])
        siblings = [f"{names[0]}.siblings"] * (state["_families"] is not None)
        state["_learner"].signals = signals + siblings


def _stacker(state: State) -> None:
    if names := state.get("_source_names"):
        state["_profile"], is_blend = None, isinstance(state["estimators"], str)
        _name_signals(state, names if is_blend else ["X"] * len(names), asks_pairs=True)


def _tagger(state: State) -> None:
    if names := state.get("_source_names"):
        views = ["texts" if name == "names" else "terms" for name in names]
        _name_signals(state, views, asks_pairs=False)


def _rule(state: State) -> None:
    named = isinstance(state["estimator"], str) and "feature_names_in_" in state
    state["_headings"] = as_vocabulary(state["feature_names_in_"]) if named else None


def _literal_tokens(texts: list[str]) -> Tokens:
    """Ignore only case and encoding. Accents count, and markup is read as words."""
    folded = (normal_form("NFKC", text).casefold() for text in texts)
    codes, bounds = codes_of([t.replace("\xad", "").replace("i\u0307", "i") for t in folded])
    cases = readonly(np.zeros(len(codes), np.uint8))
    return _tokens(codes, codes, cases, bounds, _character_kinds())


class LiteralFeatures(TextFeatures):
    """Features whose keys are those of literal tokens."""

    tokens_of = staticmethod(_literal_tokens)


class LiteralNameIndex(NameIndex):
    """An index of literal tokens, in which nothing in brackets is an abbreviation."""

    tokens_of = staticmethod(_literal_tokens)

    @staticmethod
    def parse(vocabulary: LabelVocabulary) -> Names:
        names = names_of(with_inherited_names(vocabulary))
        return parse_forms(
            forms_of_names(*names, defaultdict(lambda: sys.maxsize)), _literal_tokens
        )


class BareMeanings(Meanings):
    """Meanings whose encoder is the user's own object."""

    def _encode(self, texts: list[str]) -> Any:
        encode = self.encoder.encode if hasattr(self.encoder, "encode") else self.encoder.transform
        return checked_vectors(encode(texts), len(texts))


def _features(state: State) -> None:
    state["literal"], state["acronyms"] = True, np.empty(0, np.uint64)


def _name_index(state: State) -> None:
    state["literal"], state["marks"] = True, np.ones(len(state["views"]), MARKS)
    state["term_marks"] = np.ones(len(state["keys"]), MARKS)


STEPS = {
    "CandidateStacker": _stacker,
    "TextTagger": _tagger,
    "MetaClassifier": _rule,
    "TextFeatures": _features,
    "NameIndex": _name_index,
}
