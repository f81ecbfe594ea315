"""Take a label's probability apart into the nodes on its paths, and those into their features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import Rows, make_csr, row_entries, rows_of
from skxmlc.labels import LabelVocabulary
from skxmlc.tree.search._batches import Model
from skxmlc.tree.search._scoring import Link
from skxmlc.tree.shape._forest import Forest
from skxmlc.tree.solving._weights import GROUP_SIZE
from skxmlc.tree.updates._thawing import Stored, margins_of

_N_EXAMPLES = 3


@dataclass(frozen=True)
class Step:
    """One node on the path from a tree's root to a label.

    Attributes
    ----------
    n_labels : int
        How many labels lie under the node.
    examples : list of str
        The names of the most frequent of them.
    probability : float
        The node's probability given its parent. Their product over a path is the label's.
    margin : float
        ``bias`` plus all the contributions. It is infinite where the node's training rows were all
        positive or all negative.
    bias : float
        The node's intercept.
    contributions : list of (str, float)
        Each feature of the row that the node uses, with its value times its weight, highest first.
    """

    n_labels: int
    examples: list[str]
    probability: float
    margin: float
    bias: float
    contributions: list[tuple[str, float]] = field(repr=False)


def labels_below(forest: Forest, node: int) -> Array:
    """Return the columns under a node. On each level its descendants are one run of nodes."""
    start, stop, found = node, node + 1, []
    while start < stop:
        found.append(forest.columns[start:stop])
        start, stop = forest.first_child[start], forest.first_child[stop]
    columns = np.concatenate(found)
    return columns[columns >= 0]


def _child_weights(model: Model, parent: int, units: Rows) -> Array:
    """Return the weight of each unit row's feature, with a column for each child of `parent`."""
    forest, weights, link = model
    n_children = int(forest.first_child[parent + 1] - forest.first_child[parent])
    tables = []
    for number, first in enumerate(range(0, n_children, GROUP_SIZE), weights.first_group[parent]):
        width = min(GROUP_SIZE, n_children - first)
        stored = Stored(weights, number, width, link.n_features)
        tables.append(margins_of(stored, units, np.zeros(width)))
    return np.hstack(tables)


def _probabilities(margins: Array, link: Link, parent: int) -> Array:
    """Turn siblings' margins into probabilities as the search does, with the same clipping."""
    clipped = margins.clip(-60, 16)
    hinged = np.exp(np.maximum(-(np.maximum(1 - clipped, 4e-4) ** 2), -60))
    found = np.where(margins > -np.inf, hinged if link.hinge else expit(clipped), 0)
    return found / (found.sum() or 1) if link.exclusive and parent else found


def explain_paths(
    model: Model, X: Csr | Array, rows: Array, columns: Array, name_of: Callable[[int], str],
    vocabulary: LabelVocabulary, counts: Array,
) -> list[dict[str, Any]]:  # fmt: skip
    """Return each pair's paths, and the features for and against it, the strongest first."""
    forest, biases, n_features = model.forest, model.weights.biases, model.link.n_features

    @cache
    def describe(node: int) -> tuple[int, list[str]]:
        below = np.sort(labels_below(forest, node))
        commonest = below[np.argsort(-counts[below], kind="stable")[:_N_EXAMPLES]]
        return len(below), vocabulary.names_at(commonest.tolist())

    def explain_row(features: Array, values: Array, labels: Array) -> Iterator[dict[str, Any]]:
        names, size = np.array([*map(name_of, features.tolist())], object), len(features)
        units = rows_of(make_csr(np.ones(size), features, np.arange(size + 1), n_features))

        @cache
        def family(parent: int) -> tuple[Array, Array]:
            """Return each child's terms, which are value times weight, and its probability."""
            terms = values.astype(float) * _child_weights(model, parent, units).T
            own = biases[slice(*forest.first_child[parent : parent + 2])]
            terms[np.isinf(own)] = 0  # No feature moves a node that is certain.
            return terms, _probabilities(own + terms.sum(axis=1), model.link, parent)

        def named(terms: Array) -> list[tuple[str, float]]:
            order = np.argsort(-terms, kind="stable")
            order = order[terms[order] != 0]
            return list(zip(names[order].tolist(), terms[order].tolist(), strict=True))

        for label in labels:
            paths, totals = [], np.zeros(len(features))
            for node in forest.leaves[:, label].tolist():
                path = []
                while node:
                    parent, bias = int(forest.parents[node]), float(biases[node])
                    terms, probability = (
                        of[node - forest.first_child[parent]] for of in family(parent)
                    )
                    margin = bias + float(terms.sum())
                    path.append(
                        Step(*describe(node), float(probability), margin, bias, named(terms))
                    )
                    totals, node = totals + terms / len(forest.leaves), parent
                paths.append(path[::-1])
            against = named(totals.clip(max=0))[::-1]
            yield {
                "paths": paths,
                "features_for": named(totals.clip(0)),
                "features_against": against,
            }

    found: dict[int, dict[str, Any]] = {}
    for row in np.unique(rows):
        asked, own = np.flatnonzero(rows == row), row_entries(rows_of(X[row : row + 1]), 0)
        found |= zip(asked.tolist(), explain_row(*own, columns[asked]), strict=True)
    return [found[at] for at in range(len(rows))]
