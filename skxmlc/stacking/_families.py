"""A label is likelier when its siblings in the vocabulary's hierarchy are."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, Array, Csr
from skxmlc._core.sparse import row_ids
from skxmlc.labels import LabelVocabulary


def families_of(vocabulary: LabelVocabulary) -> Array:
    """Return, for each label, the first column that has the same first parent."""
    first: dict[Any, int] = {}
    columns = (
        first.setdefault(parents[0], column) if parents else column
        for column, parents in enumerate(vocabulary.parents)
    )
    return np.fromiter(columns, INDEX, len(vocabulary))


def sibling_masses(families: Array, verdicts: list[Array], pairs: Csr) -> list[Array]:
    """Sum each of the `verdicts` over the other labels of each pair's row and family."""
    keys = row_ids(pairs).astype(OFFSET) * len(families) + families[pairs.indices]
    groups = np.unique(keys, return_inverse=True)[1]
    return [(np.bincount(groups, own)[groups] - own).clip(0) for own in verdicts]
