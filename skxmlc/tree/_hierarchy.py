"""Turn a user's map of parents into tree nodes."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from skxmlc._core.messages import warn
from skxmlc.labels import LabelVocabulary, as_list, preview_names
from skxmlc.tree._shapes import Nodes


def hierarchy_nodes(vocabulary: LabelVocabulary) -> Nodes:
    above = vocabulary.hierarchy
    _refuse_cycles(above)
    if several := [name for name, parents in above.items() if len(parents) > 1]:
        warn(
            f"{len(several)} names in the hierarchy have several parents "
            f"({preview_names(several)}); each keeps the first one listed."
        )
    node_of = {name: node for node, name in enumerate(above, start=1)}
    parent_nodes = [-1] + [node_of[parents[0]] if parents else 0 for parents in above.values()]
    columns = [-1] * len(parent_nodes)
    inner = set(parent_nodes)
    for column, label in enumerate(vocabulary):
        if node_of[label] in inner:  # The node stands for its whole subtree, so add a leaf.
            parent_nodes.append(node_of[label])
            columns.append(column)
        else:
            columns[node_of[label]] = column
    return np.array(parent_nodes), np.array(columns)


def with_parents(vocabulary: LabelVocabulary, parents: Any) -> LabelVocabulary:
    """Return the labels under a user's map of parents, which must mention each of them."""
    if not hasattr(parents, "items"):
        raise ValueError(f"parents must map names to parents, not be {type(parents).__name__}.")
    parents = dict(parents.items())
    nodes = [*parents, *(node for above in parents.values() for node in as_list(above))]
    missing = np.setdiff1d(np.arange(len(vocabulary)), vocabulary.columns_of(nodes))
    if len(missing):
        raise ValueError(
            f"The hierarchy lacks these labels: {preview_names(vocabulary.ids[missing])}. Map each "
            "to its parent, or to None to put it under the root."
        )
    return LabelVocabulary(vocabulary.ids, parents=parents)


def _refuse_cycles(above: dict[Any, list[Any]]) -> None:
    try:
        TopologicalSorter(above).prepare()
    except CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        raise ValueError(f"The hierarchy has a cycle: {cycle}. Remove one of its links.") from None
