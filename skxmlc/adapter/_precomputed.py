"""Make a source of an estimator or of precomputed scores, and pass it the arguments of `fit`."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sklearn_private import routing_enabled
from skxmlc._core.sparse import check_intact
from skxmlc.adapter._source import Source
from skxmlc.labels import (
    NAMES,
    LabelVocabulary,
    Ranking,
    Target,
    carried_exclusions,
    frame_vocabulary,
    is_scored_rows,
    is_search_result,
    preview_names,
    read_scores,
    shares_labels,
)

PRECOMPUTED = "precomputed"


class Precomputed(Source):
    """Scores in any form. `own` holds the headings that they had in `fit`, labels or not."""

    is_fixed, gives_margins, method = True, False, PRECOMPUTED

    @property
    def output_name(self) -> str:
        return "X" if self.view == "X" else f"X[{self.view!r}]"

    def vocabulary(self, X: Any = None) -> LabelVocabulary | None:
        if X is None or is_search_result(X) or is_scored_rows(X):
            return None
        return read_scores(X, None, self.output_name)[1]

    def align(self, X: Any, target: Target) -> Target:
        if is_scored_rows(X) and target.form == NAMES:  # The pairs may name labels that y lacks.
            _, labels = read_scores(X, None, self.output_name, width_of=target.vocabulary)
            return target.on_labels(labels)
        if (own := self.vocabulary(X)) is None:
            return target
        if not own.has_ids and target.form != NAMES and len(own) != len(target.vocabulary):
            raise ValueError(
                f"y has {len(target.vocabulary)} labels, but the probabilities have {len(own)} "
                "columns. Name every column, in order, with LabelSets(y, classes=...)."
            )
        return target.on_columns_of(own)

    def input_attributes(self, X: Any) -> dict[str, Any]:
        own, found = frame_vocabulary(X), {"n_features_in_": len(self.own or self.labels or ())}
        named = own is not None and all(isinstance(label, str) for label in own)
        return found | {"feature_names_in_": own.ids} if own and named else found

    def excluded(self, X: Any) -> Csr | None:
        found = carried_exclusions(X)
        return None if found is None else self._in_owners_columns(found, found.shape[0])

    def score_blocks(self, X: Any, n_candidates: int | None = None) -> Any:
        scores = read_scores(X, self.own or self.labels, self.output_name)[0]
        if sp.issparse(scores):
            check_intact(scores, self.output_name)
        formats = ["csr", "csc", "coo"]
        return iter([check_array(scores, accept_sparse=formats, input_name=self.output_name)])

    def candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Read a frame by the headings that `fit` saw, or else by the labels' ids."""
        if self.own and self.labels and len(self.own) != len(self.labels) == _width(X):
            return replace(self, own=None).candidates(X, n_candidates)  # It has the added labels.
        given, own = frame_vocabulary(X), self.own
        if given and own and self.labels and not shares_labels(given, own):
            if not shares_labels(given, self.labels):
                raise ValueError(
                    f"{self.output_name} has the columns {preview_names(given)}, but in fit it had "
                    f"{preview_names(own)}."
                )
            return replace(self, own=None).candidates(X, n_candidates)
        return super().candidates(X, n_candidates)


def _width(X: Any) -> int | None:
    if isinstance(X, Ranking):
        return len(X.vocabulary)
    return None if is_search_result(X) or is_scored_rows(X) else (np.shape(X) or (None,))[-1]


def as_source(model: Any, name: str = "estimator", view: str = "X", **place: Any) -> Source:
    return (Precomputed if isinstance(model, str) else Source)(model, name, view, **place)


def route_fit(
    owner: Any, sources: list[Source], weights: Array | None, groups: Any, params: dict[str, Any]
) -> tuple[list[Source], dict]:
    """Return the sources with the arguments of their `fit`, and the arguments of the splitter.

    Without metadata routing, every source gets the `params`, and `groups` if it takes them.
    """
    weighted = {} if weights is None else {"sample_weight": np.array(weights)}
    grouped = {} if groups is None else {"groups": groups}
    if routing_enabled() and (weighted or grouped or params):
        routed = process_routing(owner, "fit", **weighted, **grouped, **params)
        sources = [
            replace(one, params=dict(routed[one.name]["fit"]) if one.name in routed else weighted)
            for one in sources
        ]
        return sources, dict(routed["splitter"]["split"]) if "splitter" in routed else {}
    return [one.given(weights, groups, params) for one in sources], grouped


def make_router(owner: Any, models: dict[str, Any]) -> MetadataRouter:
    """Route to the `fit` of the named models that are fitted anew, and to the owner's `cv`."""
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    for name, model in models.items():
        if model is not None and not as_source(model).is_fixed:
            mapping = MethodMapping().add(caller="fit", callee="fit")
            router.add(**{name: model}, method_mapping=mapping)
    if hasattr(cv := getattr(owner, "cv", None), "get_metadata_routing"):
        router.add(splitter=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    return router
