"""Pass the extra arguments of a wrapper's `fit` on to its sources and its splitter."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from skxmlc._core.dtypes import Array
from skxmlc._core.sklearn_private import routing_enabled
from skxmlc.adapter._precomputed import as_source
from skxmlc.adapter._source import Source


def route_fit(
    owner: Any, sources: list[Source], weights: Array | None, params: dict[str, Any]
) -> tuple[list[Source], dict]:
    """Return the sources with the arguments of their `fit`, and the arguments of the splitter.

    Without metadata routing the splitter gets `groups`, and every source gets the rest.
    """
    weighted = {} if weights is None else {"sample_weight": np.array(weights)}
    if routing_enabled() and (weighted or params):
        routed = process_routing(owner, "fit", **weighted, **params)
        sources = [
            replace(one, params=dict(routed[one.name]["fit"]) if one.name in routed else weighted)
            for one in sources
        ]
        return sources, dict(routed["splitter"]["split"]) if "splitter" in routed else {}
    rest = {name: value for name, value in params.items() if name != "groups"}
    sources = [replace(one, params=rest | one.weight_params(weights)) for one in sources]
    return sources, {"groups": params["groups"]} if "groups" in params else {}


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
