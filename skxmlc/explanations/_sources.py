"""Find the estimators that a model's scores come from, and ask each for its evidence."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import blocks, look_up, rows_of
from skxmlc.adapter import PRECOMPUTED, as_source, final_estimator, final_inputs
from skxmlc.constraints import fetch_rows
from skxmlc.explanations._feature_names import final_feature_names
from skxmlc.explanations._results import Evidence, Step
from skxmlc.labels import LabelVocabulary
from skxmlc.meta import MetaClassifier
from skxmlc.plt import NodeScore, PLTClassifier, TreeClassifier, labels_below, score_paths

_N_EXAMPLES = 3
_ENTRIES_PER_BLOCK = 1 << 21


class Pairs(NamedTuple):
    """The rows and labels to explain, sorted by row."""

    rows: Array
    columns: Array
    vocabulary: LabelVocabulary


class _Source(NamedTuple):
    name: str
    estimator: Any
    inputs: Any
    feature_names: Any


def all_scores(
    estimator: Any, X: Any, rows: Array, vocabulary: LabelVocabulary
) -> Iterator[tuple[Array, Csr]]:
    """Yield some of the rows at a time, with every score that the estimator has for them."""
    source = as_source(estimator)

    def fetch(inputs: Any, depth: int) -> Csr:
        return source.candidates(inputs, vocabulary, depth)

    for block in blocks(len(rows), _ENTRIES_PER_BLOCK // len(vocabulary)):
        yield rows[block], fetch_rows(fetch, X, rows[block], len(vocabulary))


def _find_sources(name: str, model: Any, X: Any, feature_names: Any) -> Iterator[_Source]:
    """Go through pipelines, rules and calibrators, and into the parts of a stack."""
    estimator, inputs = final_estimator(model), final_inputs(model, X)
    feature_names = final_feature_names(model, X, feature_names)
    if hasattr(estimator, "_explain_sources"):
        if name:
            yield _Source(name, estimator, inputs, None)
        for inner, part, part_inputs, own_names in estimator._explain_sources(inputs):
            inherited = feature_names if own_names is None and part_inputs is inputs else own_names
            yield from _find_sources(
                f"{name}/{inner}" if name else inner, part, part_inputs, inherited
            )
    elif isinstance(estimator, MetaClassifier):
        parts = list(_find_sources(name, estimator.estimator_, inputs, feature_names))
        if name:  # The stack above sees this estimator's scores, and not its base's.
            yield _Source(name, estimator, inputs, None)
            parts = [part._replace(name=f"{name}/base{part.name[len(name) :]}") for part in parts]
        yield from parts
    else:
        own = PRECOMPUTED if isinstance(estimator, str) else type(estimator).__name__
        yield _Source(name or own, estimator, inputs, feature_names)


def _scores(source: _Source, pairs: Pairs) -> Array:
    if hasattr(source.estimator, "predict_pairs"):
        return source.estimator.predict_pairs(source.inputs, pairs.rows, pairs.columns)
    found = []
    for rows, scores in all_scores(
        source.estimator, source.inputs, np.unique(pairs.rows), pairs.vocabulary
    ):
        indptr = np.searchsorted(pairs.rows, np.append(rows, rows[-1] + 1))
        found.append(
            look_up(rows_of(scores), indptr - indptr[0], pairs.columns[indptr[0] : indptr[-1]])
        )
    return np.concatenate(found)


def _tree_evidence(source: _Source, pairs: Pairs, n_features: int) -> Iterator[dict[str, Any]]:
    tree, names = source.estimator, source.feature_names
    model, X = tree._model(), tree._inputs(source.inputs)
    prefix = "x" if isinstance(tree, PLTClassifier) else "encoder output "
    if prefix != "x" or names is None or len(names) != X.shape[1]:
        names = getattr(tree, "feature_names_in_", None) if prefix == "x" else None

    def named(features: Array, amounts: Array) -> list[tuple[str, float]]:
        order = np.argsort(-amounts, kind="stable")
        return [
            (f"{prefix}{feature}" if names is None else str(names[feature]), amount)
            for feature, amount in zip(
                features[order].tolist(), amounts[order].tolist(), strict=True
            )
        ]

    @cache
    def describe(node: int) -> tuple[int, list[str]]:
        below = np.sort(labels_below(model.forest, node))
        commonest = below[np.argsort(-tree.label_counts_[below], kind="stable")[:_N_EXAMPLES]]
        return len(below), pairs.vocabulary.names_at(commonest.tolist())

    def as_step(score: NodeScore) -> Step:
        margin = score.bias + float(score.contributions.sum())
        contributions = named(score.features, score.contributions)
        return Step(*describe(score.node), score.probability, margin, score.bias, contributions)

    rows, starts = np.unique(pairs.rows, return_index=True)
    for row, columns in zip(rows, np.split(pairs.columns, starts[1:]), strict=True):
        for paths in score_paths(model, X, row, columns):
            nodes = [node for path in paths for node in path]
            features, places = np.unique(
                np.concatenate([n.features for n in nodes]), return_inverse=True
            )
            amounts = np.concatenate([node.contributions for node in nodes]) / len(paths)
            totals = named(features, np.bincount(places, amounts, len(features)))
            yield {
                "paths": [[as_step(node) for node in path] for path in paths],
                "features_for": [push for push in totals[:n_features] if push[1] > 0],
                "features_against": [push for push in totals[::-1][:n_features] if push[1] < 0],
            }


def _evidence(source: _Source, pairs: Pairs, n_features: int) -> list[Evidence]:
    estimator, asked = source.estimator, (source.inputs, pairs.rows, pairs.columns)
    details: list[dict[str, Any]] = [{} for _ in pairs.rows]
    if isinstance(estimator, TreeClassifier):
        details = list(_tree_evidence(source, pairs, n_features))
    if hasattr(estimator, "matched_words"):
        for detail, words in zip(details, estimator.matched_words(*asked), strict=True):
            detail["matched_words"] = [str(word) for word in words]
    if hasattr(estimator, "nearest_rows"):
        for detail, rows in zip(details, estimator.nearest_rows(*asked), strict=True):
            detail["nearest_rows"] = [(int(row), float(similarity)) for row, similarity in rows]
    scores = _scores(source, pairs)
    return [Evidence(source.name, float(s), **d) for s, d in zip(scores, details, strict=True)]


def gather_evidence(model: Any, X: Any, pairs: Pairs, n_features: int) -> list[list[Evidence]]:
    """Return what each source says of each pair. A source that lacks the label says nothing."""
    found: list[list[Evidence]] = [[] for _ in pairs.rows]
    for source in _find_sources("", model, X, None):
        own = getattr(source.estimator, "label_vocabulary_", pairs.vocabulary)
        if len(own) == len(pairs.vocabulary) and not own.has_ids:
            own = pairs.vocabulary
        columns = own.columns_of(pairs.vocabulary.ids[pairs.columns])
        if len(known := np.flatnonzero(columns >= 0)):
            asked = Pairs(pairs.rows[known], columns[known], own.described_by(pairs.vocabulary))
            for at, evidence in zip(known, _evidence(source, asked, n_features), strict=True):
                found[at].append(evidence)
    return found
