"""The container of a log: each user's items, with the users' ids."""

from numbers import Integral
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import make_csr
from skxmlc.labels import LabelSets, LabelVocabulary


class Interactions(LabelSets):
    """Each user's items, as :func:`skxmlc.datasets.load_interactions` returns them.

    It is a :class:`LabelSets` whose rows are users and whose labels are items. A slice keeps its
    users' ids, times and weights.

    Attributes
    ----------
    users : ndarray of shape (n_users,)
        The id of each row. The items' ids are in ``classes``.
    times, weights : ndarray of shape (n_pairs,) or None
        For each entry of ``to_indicator()``, in order, when the user first had the item, and how
        much it counts for a :class:`Recommender`.

    Examples
    --------
    >>> from skxmlc.datasets import Interactions
    >>> log = Interactions([["tea", "jam"], ["tea"]], users=["ann", "bob"])
    >>> log[1:].users.tolist(), log[0]
    (['bob'], ['jam', 'tea'])
    """

    def __init__(
        self, items: Any, users: Any, *, times: Any = None, weights: Any = None, classes: Any = None
    ) -> None:
        super().__init__(items, classes)
        self.users = np.asarray(users)
        self.times, self.weights = (v if v is None else np.asarray(v) for v in (times, weights))
        sizes = {"users": len(self), "times": len(self._indices), "weights": len(self._indices)}
        for name, size in sizes.items():
            if (values := getattr(self, name)) is not None and values.shape != (size,):
                raise ValueError(f"{name} must have shape ({size},), but has {values.shape}.")

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        key = key[0] if isinstance(key, tuple) else key
        if isinstance(key, Integral):
            return part
        rows = np.arange(len(self))[key]
        places = make_csr(np.arange(len(self._indices)), self._indices, self._indptr, self.shape[1])
        return with_entries(self, rows, part.to_indicator(), places[rows].data, self.vocabulary)


def with_entries(
    log: Interactions, rows: Any, items: Csr, places: Array, vocabulary: LabelVocabulary
) -> Interactions:
    """Return the log of some `rows`, whose `items` are its entries at these `places`."""
    times, weights = (v if v is None else v[places] for v in (log.times, log.weights))
    return Interactions(items, log.users[rows], times=times, weights=weights, classes=vocabulary)
