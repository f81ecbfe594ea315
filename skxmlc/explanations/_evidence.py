"""Turn what a model's sources tell of some pairs into a flat list of evidence for each."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from skxmlc._core.dtypes import Array
from skxmlc.adapter import Source
from skxmlc.explanations._results import Evidence
from skxmlc.meta import MetaClassifier
from skxmlc.stacking import Stack


def _flatten(name: str, told: dict[str, Any] | None, n_features: int) -> Iterator[Evidence]:
    """Yield a source's evidence, and then that of the sources inside it."""
    if told is None:  # It lacks the label.
        return
    while list(told.get("sources", ())) == ["base"] and told["sources"]["base"]:
        told = told["sources"]["base"] | {"score": told["score"]}  # A rule adds no evidence.
    own = {key: value for key, value in told.items() if key != "sources"}
    if unknown := own.keys() - {field.name for field in fields(Evidence)[1:]}:
        raise ValueError(f"{name} explains a pair by {sorted(unknown)}, which Evidence lacks.")
    own |= {key: own[key][:n_features] for key in own.keys() & {"features_for", "features_against"}}
    own["matched_words"] = [str(word) for word in own.get("matched_words", ())]
    own["nearest_rows"] = [(int(row), float(near)) for row, near in own.get("nearest_rows", ())]
    yield Evidence(name, **own)
    for inner, part in told.get("sources", {}).items():
        yield from _flatten(f"{name}/{inner}", part, n_features)


def gather_evidence(
    source: Source, X: Any, rows: Array, columns: Array, n_features: int
) -> list[list[Evidence]]:
    """Return what each source says of each pair. The outermost rules and stack are left out."""
    last = source.estimator
    if isinstance(last, MetaClassifier | Stack):
        answers: list = last.explain_pairs(
            source.inputs(X), rows, columns, source.feature_names(X, None)
        )
    else:
        answers = source.explain(X, rows, columns)
    while isinstance(last, MetaClassifier):
        last = Source(last.estimator_).estimator
        answers = [told and told["sources"]["base"] for told in answers]
    name = last if isinstance(last, str) else type(last).__name__
    parts = (told.get("sources", {name: told}).items() if told else () for told in answers)
    return [[e for n, told in part for e in _flatten(n, told, n_features)] for part in parts]
