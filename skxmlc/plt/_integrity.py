"""Check a loaded tree: every number that the search uses as a position must be in range."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, MAX_INDEX, OFFSET, VALUE, Array, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import count_bits
from skxmlc._core.saving import check_saved_array
from skxmlc.plt._weights import (
    DIRECTORY,
    GROUP_SIZE,
    SPARE,
    STARTS,
    VALUES,
    Weights,
    bitmap_length,
    count_groups,
    padded,
)
from skxmlc.tree import Forest, check_forest


def check_tree_model(model: Any, n_inputs: int) -> None:
    """Raise ValueError unless a fitted `TreeClassifier` can be searched with rows this wide."""
    forest, weights = Forest(**model._forest), Weights(**model._weights)
    n_labels = len(model.classes_)
    if not len(model.label_vocabulary_) == len(model.label_counts_) == n_labels:
        raise ValueError("its classes, vocabulary and label counts differ in length")
    n_features = model._link["n_features"]
    if not isinstance(n_features, int) or n_features != n_inputs or not 0 < n_features < MAX_INDEX:
        raise ValueError(f"its weights are for {n_features} features, but its rows have {n_inputs}")
    check_forest(forest, n_labels)
    _check_layout(weights, forest)
    n_children, n_groups = np.diff(forest.first_child), np.diff(weights.first_group)
    earlier = np.arange(n_groups.sum()) - np.repeat(weights.first_group[:-1], n_groups)
    widths = np.minimum(np.repeat(n_children, n_groups) - GROUP_SIZE * earlier, GROUP_SIZE)
    group = _find_broken_group(
        Weights(*map(readonly, weights)), readonly(widths, INDEX), n_features
    )
    if group >= 0:
        raise ValueError(f"the index of its weights points outside them, in group {group}")


def _check_layout(weights: Weights, forest: Forest) -> None:
    """Check the types and sizes of the arrays, and that the groups' parts lie inside them."""
    n_nodes, first_group = len(forest.parents), count_groups(forest.first_child)
    expected: dict[str, tuple[Any, tuple[int | None, ...]]] = {
        "biases": (VALUE, (n_nodes,)),
        "first_group": (INDEX, (n_nodes + 1,)),
        "groups": (OFFSET, (first_group[-1] + 1, 3)),
        "directory": (np.uint32, (None,)),
        "starts": (np.uint32, (None,)),
        "values": (VALUE, (None,)),
        "slots": (np.uint8, np.shape(weights.values)),
    }
    for name, (dtype, shape) in expected.items():
        check_saved_array(getattr(weights, name), f"the weights' array {name!r}", dtype, shape)
    bounds = weights.groups
    lengths = np.array([len(weights.directory), len(weights.starts), len(weights.values)])
    if (
        not np.array_equal(weights.first_group, first_group)
        or bounds[0].any()
        or (bounds[1:] < bounds[:-1]).any()
        or (bounds[-1] != lengths - SPARE).any()
    ):
        raise ValueError("its groups of weights do not fit its tree")
    if np.isnan(weights.biases).any():
        raise ValueError("a node's intercept is NaN")


@helper
def _directory_fits(directory: Array, n_entries: int, n_features: int) -> bool:
    fits, count = True, 0
    if len(directory) == bitmap_length(n_features):
        for word in range(0, len(directory), 2):
            fits &= (directory[word] == 0) | (directory[word + 1] == count)
            count += count_bits(np.int64(directory[word]))
        beyond = np.int64(directory[len(directory) - 2]) >> (1 + (n_features - 1) % 32)
        return fits and count == n_entries and beyond == 0
    for at in range(len(directory)):
        fits &= directory[at] < n_features and (at == 0 or directory[at - 1] < directory[at])
    return fits and len(directory) == n_entries


@helper
def _entries_fit(starts: Array, slots: Array, width: int) -> bool:
    fits, most = starts[0] == 0 and starts[len(starts) - 1] == len(slots), padded(width)
    for entry in range(np.uint64(len(starts) - 1)):
        length = np.int64(starts[entry + np.uint64(1)]) - np.int64(starts[entry])
        fits &= (length > 0) & (length <= most)
    highest = np.uint8(0)
    for at in range(np.uint64(len(slots))):
        highest = max(highest, slots[at])
    return fits and bool(highest < width)


@kernel
def _find_broken_group(weights: Weights, widths: Array, n_features: int) -> int:
    """Return the first group whose index is wrong, or -1. The groups' bounds must be sound."""
    for group in range(len(widths)):
        low, high = weights.groups[group], weights.groups[group + 1]
        starts = weights.starts[low[STARTS] : high[STARTS]]
        directory = weights.directory[low[DIRECTORY] : high[DIRECTORY]]
        if not (
            len(starts)
            and _directory_fits(directory, len(starts) - 1, n_features)
            and _entries_fit(starts, weights.slots[low[VALUES] : high[VALUES]], widths[group])
        ):
            return group
    return -1
