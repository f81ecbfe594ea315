"""Apply a linear rule by searching a tree directly."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.adapter import Source
from skxmlc.constraints import Constraints
from skxmlc.inference import trimmed
from skxmlc.plt import TreeClassifier, rank_by_gain

SEARCHES = {"candidates", "tree"}


def check_searchable(base: Source) -> None:
    if not isinstance(estimator := base.estimator, TreeClassifier):
        raise ValueError(
            f"search='tree' needs a label tree as its base, not {type(estimator).__name__}. Use "
            "search='candidates'."
        )


def search_tree(
    tree: Any, X: Any, slopes: Array, offsets: Array, constraints: Constraints, at_most: bool
) -> tuple[Array, Array, Array]:
    """Return each row's columns, gains and probabilities."""
    ranking = rank_by_gain(tree, X, slopes, offsets, constraints)
    if not at_most:
        return ranking.indices, ranking.scores, ranking.probabilities
    kept = ranking.scores > 0
    columns, gains = trimmed(
        np.where(kept, ranking.indices, -1), np.where(kept, ranking.scores, 0), constraints.k
    )
    return columns, gains, (ranking.probabilities * kept)[:, : columns.shape[1]]
