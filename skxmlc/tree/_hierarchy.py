"""Turn a user's map of parents into tree nodes."""

import warnings
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.labels._encoding import is_collection, some
from skxmlc.tree._shapes import Nodes


def hierarchy_nodes(hierarchy: Mapping[Any, Any], classes: Array) -> Nodes:
    above = {name: _as_list(parents) for name, parents in hierarchy.items()}
    for parents in list(above.values()):
        for parent in parents:
            above.setdefault(parent, [])
    labels = classes.tolist()
    if missing := [label for label in labels if label not in above]:
        raise ValueError(
            f"The hierarchy lacks these labels: {some(missing)}. Map each to its parent, or to "
            "None to put it under the root."
        )
    _refuse_cycles(above)
    if several := [name for name, parents in above.items() if len(parents) > 1]:
        warnings.warn(
            f"{len(several)} names in the hierarchy have several parents ({some(several)}); each "
            "keeps the first one listed.",
            stacklevel=3,
        )
    node_of = {name: node for node, name in enumerate(above, start=1)}
    parent_nodes = [-1] + [node_of[parents[0]] if parents else 0 for parents in above.values()]
    columns = [-1] * len(parent_nodes)
    inner = set(parent_nodes)
    for column, label in enumerate(labels):
        if node_of[label] in inner:  # The node stands for its whole subtree, so add a leaf.
            parent_nodes.append(node_of[label])
            columns.append(column)
        else:
            columns[node_of[label]] = column
    return np.array(parent_nodes), np.array(columns)


def _as_list(parents: Any) -> list[Any]:
    if isinstance(parents, set | frozenset):
        parents = sorted(parents, key=str)
    names = parents if is_collection(parents) else [parents]
    # A table's empty cell arrives as None, "" or NaN.
    return list(dict.fromkeys(name for name in names if name not in (None, "") and name == name))


def _refuse_cycles(above: dict[Any, list[Any]]) -> None:
    try:
        TopologicalSorter(above).prepare()
    except CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        raise ValueError(f"The hierarchy has a cycle: {cycle}. Remove one of its links.") from None
