"""Leave format 3, which left out any state that was unused, and knew its rows by other hashes."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from skxmlc._core.dtypes import MAX_INDEX, VALUE, Array, Csr
from skxmlc._core.hashing import mix
from skxmlc._core.records import Records
from skxmlc._core.saving import Versioned, shallow_copy
from skxmlc._core.sparse import as_csr, make_csr, row_blocks
from skxmlc.adapter import SCORE_SIGNALS
from skxmlc.saving.migrations._format_2 import BareMeanings, LiteralFeatures, LiteralNameIndex
from skxmlc.text import TextEncoder
from skxmlc.text._name_index import first_root, unusual_spellings
from skxmlc.text._pretrained import Passages, prompt_by_name
from skxmlc.text._terms import COMPOUNDS, ROOTS, WHOLE_TEXT, reach

_N_HASHES, _LEAST_SAMPLE = 256, 5
State = dict[str, Any]
_REACH = reach(WHOLE_TEXT | {COMPOUNDS: 0})


class Fingerprint(Versioned):
    """Stands in for `Records`. It holds old hashes, and the records of any later updates."""

    def __init__(self, hashes: Array) -> None:
        self.hashes = hashes
        self.later: Records | None = None

    @abstractmethod
    def _share_of(self, X: Any) -> float: ...

    def with_more(self, X: Any) -> Self:
        more = shallow_copy(self)
        more.later = self.later.with_more(X) if self.later else Records(X).to_keep()
        return more

    def share_of(self, X: Any) -> float:
        return min(1.0, self._share_of(X) + (self.later.share_of(X) if self.later else 0))

    def repeats_in(self, X: Any) -> Array:
        return self.later.repeats_in(X) if self.later else np.zeros(np.shape(X)[0], bool)


class RowFingerprint(Fingerprint):
    """The 256 smallest hashes of a tree's rows: of each one's length and of three entries."""

    def _share_of(self, X: Csr | Array) -> float:
        parts: Iterable[Csr] = (as_csr(X[rows], "X") for rows in row_blocks(X))
        sample = np.unique(np.concatenate([*map(_hash_rows, parts)]))
        if len(self.hashes) == _N_HASHES:
            sample = sample[sample <= self.hashes[-1]]
        return float(np.isin(sample, self.hashes).mean()) if len(sample) >= _LEAST_SAMPLE else 0.0


def _hash_rows(X: Csr) -> Array:
    filled = np.flatnonzero(np.diff(X.indptr))
    starts, stops = X.indptr[filled], X.indptr[filled + 1]
    summary = (stops - starts).astype(np.uint64)
    for at in (starts, starts + (stops - starts) // 2, stops - 1):
        bits = X.data[at].astype(VALUE).view(np.uint32).astype(np.uint64)
        summary = mix(summary + (bits << np.uint64(32)) + X.indices[at].astype(np.uint64))
    return summary


class TextFingerprint(Fingerprint):
    """A hash of the bytes of each of a tagger's texts."""

    def _has(self, texts: list[str]) -> Array:
        encoded = (text.encode(errors="replace") for text in texts)
        hashes = np.fromiter((zlib.crc32(b) << 32 | zlib.adler32(b) for b in encoded), np.uint64)
        return np.isin(hashes, self.hashes)

    def _share_of(self, X: list[str]) -> float:
        return float(self._has(X).mean())

    def repeats_in(self, X: list[str]) -> Array:
        return self._has(X) | (self.later is not None and self.later.repeats_in(X))


def _defaults(*, if_it_has: str | None = None, **values: Any) -> Callable[[State], None]:
    """Return a step that adds missing values, perhaps only to state with a fitted attribute."""

    def add_missing(state: State) -> None:
        if if_it_has is None or if_it_has in state:
            state.update(values | state)

    return add_missing


def _vocabulary(state: State) -> None:
    state["_retired"] = list(state.get("_retired", ()))
    state["_replaced_by"] = dict(state.get("_replaced_by", {}))


def _ranking(state: State) -> None:
    state.setdefault("review", None)
    state["users"] = None
    state["k"] = state["indices"].shape[1] or None


def _report(state: State) -> None:
    """It did not count the places that were used, and at first not even the labels given."""
    given = (state.get("given") or {}).items()
    state["given"] = {k: {"share_of_places": float(one["full"])} | one for k, one in given}


def _text_encoder(state: State) -> None:
    """It read one passage, which included the prompt, and knew an e5 model by its present name."""
    if "model_" in state:
        is_named = state["_probes"] is not None
        state["_usual_prompt"] = prompt_by_name(state["model_"]) if is_named else ""
        state["passages_"] = Passages(state["max_tokens"], counts_prompt=True)


def _tree(state: State) -> None:
    if "_forest" in state:
        state.setdefault("_passed_on", None)
        state["_records"] = RowFingerprint(state.pop("_fingerprint"))


class Kin(Versioned):
    """Held the relation "kin", as its `names`."""

    names: Csr


def _signals_of(place: State, model: Any, learner: Any) -> tuple[str, ...]:
    """Return the names of the signals that a user's estimator gave. Only the learner knew them."""
    if place["asking"] != "signals":
        return SCORE_SIGNALS
    prefix = f"{place['name']}."
    learnt = (
        [n.removeprefix(prefix) for n in learner.signals if n.startswith(prefix)] if learner else []
    )
    return tuple(dict.fromkeys(["logit", *(n for n in learnt if n not in ("siblings", "kin"))]))


def _stack(state: State) -> None:
    if "estimators_" not in state:
        return
    state.setdefault("_correction", None)
    state["_withheld"], state["_records"] = np.empty(0, int), None
    families, kin, state["_relations"] = state.pop("_families"), state.pop("_kin", None), {}
    if families is not None:
        ones, n_labels = np.ones(len(families), VALUE), len(families)
        state["_relations"]["siblings"] = make_csr(
            ones, families, np.arange(n_labels + 1), n_labels
        )
    if kin is not None:
        state["_relations"]["kin"] = kin.names
    state["_places"] = [
        place | {"signals": _signals_of(place, model, state["_learner"])}
        for place, model in zip(state["_places"], state["estimators_"], strict=True)
    ]


def _own_sources(state: State) -> None:
    """Take a recipe's own sources out of the adapter. Those of a user were given as pairs."""
    theirs = [one[0] for one in state.get("sources", ()) if not isinstance(one, str)]
    for place in (one for one in state.get("_places", ()) if one["name"] not in theirs):
        asking = "tree" if place["name"] in ("tree", "encoder_tree") else "scorer"
        view = "reading" if place["view"] == "texts" else place["view"]
        place.update(asking=asking, view=view, own=None, scale=None, signals=())


def _tagger(state: State) -> None:
    _defaults(if_it_has="estimators_", _seen=None, _space=None, _front_matter=None)(state)
    if state.get("_seen"):
        state["_seen"] = shallow_copy(state["_seen"])
        state["_records"] = TextFingerprint(state["_seen"].__dict__.pop("hashes"))
    _own_sources(state)


def _recommender(state: State) -> None:
    """Each source kept the log, which had no times and knew no user."""
    _own_sources(state)
    for source in state.get("estimators_", ()):
        log = vars(source).pop("log_")
        state.update(_weights=log, _times=None, _user_keys=np.zeros(log.shape[0], np.uint64))


def _scorer(state: State) -> None:
    """Drop what a plain scorer had as a classifier."""
    for name in ("_target_form", "_target_dtype", "vocabulary_changes_"):
        state.pop(name, None)


def _features(state: State) -> type | None:
    state.setdefault("columns", None)
    state["most_terms"] = MAX_INDEX
    return LiteralFeatures if state.pop("literal") else None


def _name_index(state: State) -> type | None:
    """It saved the weights of its terms, and all else that is now worked out."""
    forms, views, roots = state.pop("forms"), state.pop("views"), state["qualifiers"]
    marks = make_csr(state.pop("marks"), forms.indices, forms.indptr, forms.shape[1])
    state["terms"] = make_csr(views, forms.indices, forms.indptr, forms.shape[1])
    state["spellings"] = unusual_spellings(marks, views)
    state["qualifiers"] = make_csr(
        np.full(roots.nnz, ROOTS, np.uint8), roots.indices, roots.indptr, roots.shape[1]
    )
    state["frequencies"] = state["frequencies"].astype(VALUE)
    for name in ("owners", "term_marks", "roots", "by_rarest_root", "traits"):
        del state[name]
    return LiteralNameIndex if state.pop("literal") else None


def _matcher(state: State) -> None:
    """It saved its odds, and counts for the terms that are no roots too."""
    if "_index" in state:
        del state["_odds"]
        of_roots = state["_root_counts"][:, first_root(state["_index"].keys) :]
        state.update(_root_counts=of_roots.astype(VALUE), _matches=state["_matches"].astype(VALUE))
        state.setdefault("_reach", _REACH)


STEPS = {
    "LabelVocabulary": _vocabulary,
    "LabelSets": _defaults(_budget="auto"),
    "Ranking": _ranking,
    "Report": _report,
    "GreedyStream": _defaults(_min_proba=None, _max_per_label=None),
    "TreeClassifier": _tree,
    "BCAPredictor": _defaults(min_proba=None),
    "FrankWolfeClassifier": _defaults(min_proba=None),
    "PrecisionThreshold": _defaults(min_proba=None),
    "TopKReweighter": _defaults(min_proba=None),
    "ReliabilityDisplay": _defaults(scale="log"),
    "TextEncoder": _text_encoder,
    "Stack": _stack,
    "CandidateStacker": _defaults(n_trees=1),
    "TextTagger": _tagger,
    "Recommender": _recommender,
    "NameMatcher": _matcher,
    "LogSource": _scorer,
    "WordVectors": _scorer,
    "Embedding": _defaults(scales=None),
    "NameVectors": _scorer,
    "TextFeatures": _features,
    "NameIndex": _name_index,
    "Meanings": lambda state: None if isinstance(state["encoder"], TextEncoder) else BareMeanings,
}
