"""Check a loaded tree: every number that the search uses as a position must be in range."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, MAX_INDEX, OFFSET, VALUE, Array, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import LANES, count_bits
from skxmlc._core.saving import check_saved_array
from skxmlc.plt._weights import (
    BASE_STEP,
    FULL,
    HALF,
    SPARE,
    VALUES,
    Entries,
    Group,
    Weights,
    bitmap_length,
    count_groups,
    count_sparse,
    encode,
    group_at,
    group_widths,
    join_groups,
    list_features,
    locate,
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
    widths = readonly(group_widths(forest.first_child), INDEX)
    group = _find_broken_group(Weights(*map(readonly, weights)), widths, n_features)
    if group >= 0:
        raise ValueError(f"the index of its weights points outside them, in group {group}")


def _check_layout(weights: Weights, forest: Forest) -> None:
    """Check the types and sizes of the arrays, and that the groups' parts lie inside them."""
    n_nodes, first_group = len(forest.parents), count_groups(forest.first_child)
    expected: dict[str, tuple[Any, tuple[int | None, ...]]] = {
        "biases": (VALUE, (n_nodes,)),
        "first_group": (INDEX, (n_nodes + 1,)),
        "groups": (OFFSET, (first_group[-1] + 1, 4)),
        "directory": (np.uint32, (None,)),
        "starts": (np.uint16, (None,)),
        "bases": (OFFSET, (None,)),
        "values": (np.uint8, (None,)),
    }
    for name, (dtype, shape) in expected.items():
        check_saved_array(getattr(weights, name), f"the weights' array {name!r}", dtype, shape)
    bounds = weights.groups
    lengths = np.array([len(getattr(weights, name)) for name in Group._fields])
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
def _entries_fit(group: Group, n_bytes: int, width: int) -> bool:
    size, end, highest = group.bases[0], 0, np.uint8(0)
    for entry in range(len(group.starts) - 1):
        start, length = locate(group, entry)
        if start != end or not 0 < length <= min(size * padded(width), n_bytes - start):
            return False
        end += length
        if length < size * padded(width):
            if length != (size + 1) * count_sparse(length, size):
                return False
            for at in range(np.uint64(end - count_sparse(length, size)), np.uint64(end)):
                highest = max(highest, group.values[at])
    return end == n_bytes and bool(highest < width)


@kernel
def _find_broken_group(weights: Weights, widths: Array, n_features: int) -> int:
    """Return the first group whose index is wrong, or -1. The groups' bounds must be sound."""
    for number in range(len(widths)):
        group = group_at(weights, number)
        n_entries = len(group.starts) - 1
        n_bytes = weights.groups[number + 1, VALUES] - weights.groups[number, VALUES]
        if not (
            n_entries >= 0
            and len(group.bases) == 1 + (n_entries + BASE_STEP - 1) // BASE_STEP
            and group.bases[0] in (HALF, FULL)
            and _directory_fits(group.directory, n_entries, n_features)
            and _entries_fit(group, n_bytes, widths[number])
        ):
            return number
    return -1


def repack_format_1(old: dict[str, Array], first_child: Array, n_features: int) -> Weights:
    """Store the weights of format 1, which were unpacked entries, with every bit kept."""
    for name, dtype in ("starts", np.uint32), ("values", VALUE), ("slots", np.uint8):
        check_saved_array(old[name], f"the weights' array {name!r}", dtype, (None,))
    groups = []
    for number, width in enumerate(group_widths(first_child).tolist()):
        directory, starts, values = map(slice, *old["groups"][number : number + 2])
        features = list_features(old["directory"][directory], n_features)
        rest = old["values"][values.start :], old["slots"][values.start :]
        entries = Entries(features, old["starts"][starts], *rest)
        lengths = np.diff(entries.starts.astype(OFFSET))
        if not (
            len(lengths) == len(features)
            and entries.starts[0] == 0
            and int(entries.starts[-1]) + LANES <= min(map(len, rest))
            and ((lengths > 0) & (lengths <= padded(width))).all()
            and ((features >= 0) & (features < n_features)).all()
        ):
            raise ValueError(f"the index of its weights points outside them, in group {number}")
        groups.append(encode(entries, width, n_features, FULL))
    return join_groups(old["biases"], old["first_group"], groups)
