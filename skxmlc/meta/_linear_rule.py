"""Apply a linear rule by searching a tree directly."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.inference._candidates import trimmed
from skxmlc.metrics._models import final_estimator

SEARCHES = {"candidates", "tree"}


def check_searchable(base: Any) -> None:
    estimator = final_estimator(base)
    if not hasattr(estimator, "predict_top_gains"):
        raise ValueError(
            f"search='tree' needs a label tree as its base, not {type(estimator).__name__}. Use "
            "search='candidates'."
        )


def search_tree(
    tree: Any, X: Any, slopes: Array, offsets: Array, k: int | None, at_most: bool
) -> tuple[Array, Array]:
    ranking = tree.predict_top_gains(X, slopes, offsets, k)
    if not at_most:
        return ranking.indices, ranking.scores
    gains = ranking.scores > 0
    return trimmed(np.where(gains, ranking.indices, -1), np.where(gains, ranking.scores, 0), k)
