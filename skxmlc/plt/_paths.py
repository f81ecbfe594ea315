"""Take a label's probability apart into the nodes on its paths, and those into their features."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import Array, Csr
from skxmlc.plt._batches import Model
from skxmlc.plt._scoring import Link
from skxmlc.plt._weights import DIRECTORY, GROUP_SIZE, STARTS, VALUES, bitmap_length, padded
from skxmlc.tree import Forest


class NodeScore(NamedTuple):
    """What one node made of one row."""

    node: int
    probability: float  # Given the node's parent.
    bias: float
    features: Array
    contributions: Array  # Each feature's value times its weight.


def labels_below(forest: Forest, node: int) -> Array:
    """Return the columns under a node. On each level its descendants are one run of nodes."""
    start, stop, found = node, node + 1, []
    while start < stop:
        found.append(forest.columns[start:stop])
        start, stop = forest.first_child[start], forest.first_child[stop]
    columns = np.concatenate(found)
    return columns[columns >= 0]


def _find_entries(directory: Array, features: Array, n_features: int) -> Array:
    """Return the entry of each feature in a group, or -1."""
    if len(directory) == bitmap_length(n_features):
        words = directory.reshape(-1, 2)[features >> 5].astype(np.int64)
        bits, own = words[:, :1] >> np.arange(32) & 1, features & 31
        before = (bits * (np.arange(32) < own[:, None])).sum(axis=1)
        return np.where(words[:, 0] >> own & 1, words[:, 1] + before, -1)
    return np.where(np.isin(features, directory), np.searchsorted(directory, features), -1)


def _child_weights(model: Model, parent: int, features: Array) -> Array:
    """Return the weights of these features, with a column for each child of `parent`."""
    forest, weights, link = model
    n_children = int(forest.first_child[parent + 1] - forest.first_child[parent])
    table = np.zeros((len(features), padded(n_children)))
    for group in range(weights.first_group[parent], weights.first_group[parent + 1]):
        first = GROUP_SIZE * (group - int(weights.first_group[parent]))
        width, bounds = padded(min(GROUP_SIZE, n_children - first)), weights.groups[group]
        directory = weights.directory[bounds[DIRECTORY] : weights.groups[group + 1, DIRECTORY]]
        entries = _find_entries(directory, features, link.n_features)
        for at in np.flatnonzero(entries >= 0):
            ends = weights.starts[bounds[STARTS] + entries[at] :][:2].astype(np.int64)
            entry = slice(*(bounds[VALUES] + ends))
            slots = np.arange(width) if ends[1] - ends[0] == width else weights.slots[entry]
            table[at, first + slots.astype(np.intp)] = weights.values[entry]
    return table[:, :n_children]


def _probabilities(margins: Array, link: Link, parent: int) -> Array:
    """The search's own link from margins to siblings' probabilities, with the same clipping."""
    clipped = margins.clip(-60, 16)
    hinged = np.exp(np.maximum(-(np.maximum(1 - clipped, 4e-4) ** 2), -60))
    found = np.where(margins > -np.inf, hinged if link.hinge else expit(clipped), 0)
    return found / (found.sum() or 1) if link.exclusive and parent else found


def score_paths(model: Model, X: Csr, row: int, columns: Array) -> list[list[list[NodeScore]]]:
    """Return, for each of the columns and each tree, the nodes from the root to the leaf."""
    forest, stored = model.forest, slice(X.indptr[row], X.indptr[row + 1])
    features, values = X.indices[stored], X.data[stored].astype(np.float64)
    families: dict[int, tuple[Array, Array]] = {}

    def score(node: int) -> NodeScore:
        parent = int(forest.parents[node])
        first, stop = forest.first_child[parent : parent + 2]
        if parent not in families:
            terms = values[:, None] * _child_weights(model, parent, features)
            margins = model.weights.biases[first:stop] + terms.sum(axis=0)
            families[parent] = terms, _probabilities(margins, model.link, parent)
        terms, probabilities = (part[..., node - first] for part in families[parent])
        bias = float(model.weights.biases[node])
        used = (terms != 0) & np.isfinite(bias)  # No feature moves a node that is certain.
        return NodeScore(node, float(probabilities), bias, features[used], terms[used])

    def path_to(node: int) -> list[NodeScore]:
        path = []
        while node:
            path.append(score(node))
            node = int(forest.parents[node])
        return path[::-1]

    return [[path_to(int(leaf)) for leaf in forest.leaves[:, column]] for column in columns]
