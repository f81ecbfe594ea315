"""What the commands do with a log once it is read: its history, dislikes and updates."""

from argparse import Namespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array
from skxmlc._core.messages import count_of, quietly, warn
from skxmlc.adapter import Source
from skxmlc.cli._inputs import read_for
from skxmlc.datasets import (
    Data,
    Interactions,
)
from skxmlc.labels import for_users, preview_names, read_exclusions, rows_of_users
from skxmlc.metrics import catalog_coverage_at_k, gini_at_k


def with_disliked(model: Any, data: Data, exclude: Any) -> Any:
    """Also exclude the items that were left out of a log as disliked, since users have them."""
    with quietly():
        had = None if data.had is None else Source(model).excluded(data.had)
    if had is None:
        return exclude
    labels, log = Source(model).estimator.label_vocabulary_, data.X
    barred, excluded = read_exclusions(exclude, labels, len(log))
    had = had if excluded is None else had + excluded.astype(bool)
    return had if barred is None else had + sp.csr_array(barred[None])[np.zeros(len(log), int)]


def earlier_items(history: Data, later: Interactions, path: str) -> Data:
    """Return the row of `history`, which was read from `path`, for each user of `later`."""
    rows = rows_of_users(history.X, later.users)
    if (rows < 0).all():
        raise ValueError(
            f"{path} has none of the users {preview_names(later.users)}, but only "
            f"{preview_names(history.X.users)}."
        )
    if len(new := later.users[rows < 0]):
        warn(
            f"{len(new):,} of the {len(rows):,} users have no items in {path}, so they get the "
            f"popular ones: {preview_names(new)}."
        )
    return history._replace(X=for_users(history.X, later), had=for_users(history.had, later))


def _without(log: Interactions, other: Interactions) -> Interactions:
    """Return each row's items that the same row of `other` lacks."""
    rows = [list(set(own).difference(theirs)) for own, theirs in zip(log, other, strict=True)]
    return Interactions(rows, log.users, classes=log.vocabulary)


def _unseen_users(source: Source, log: Interactions, path: str, advice: str) -> Array:
    """Return the rows none of whose items the model was trained on, which must be most of them."""
    if (seen := source.seen_rows(log)).sum() > np.count_nonzero([*map(len, log)]) / 2:
        raise ValueError(f"The model was trained on the users of {path}, {advice}")
    if seen.any():
        warn(f"{path}: left out {count_of(seen.sum(), 'user')} that the model was trained on.")
    return np.flatnonzero(~seen)


def with_history(args: Namespace, model: Any, data: Data) -> Data:
    """Make a log's items the truth, and the users' earlier ones the rows. Other data stay."""
    source = Source(model)
    if data.reading["format"] != "log":
        if args.history is not None:
            raise ValueError(f"--history is for a recommender, and {args.model} holds none.")
        return data
    if args.history is not None:
        history = earlier_items(read_for(args, model, path=args.history), data.X, args.history)
        earlier, later, had = history.X, data.X, history.had
        advice = "with these very items. Train it on the --history alone, or give later items."
        rows = _unseen_users(source, _without(later, earlier), args.data, advice)
    else:
        earlier, later, had = data.X, data.X, data.had and _without(data.had, data.X)
        advice = (
            "so it knows any items that are hidden from them. Give their later items as DATA, and "
            "their earlier ones as --history."
        )
        rows = _unseen_users(source, earlier, args.data, advice)
        warn(
            f"There is no --history, so a fifth of each user's items in {args.data} is hidden, and "
            "the model is shown the rest."
        )
    _, X, y = source.fair_test(earlier[rows], later[rows])
    return data._replace(X=X, y=y, had=had and had[rows])


def exposure_of(y: Any, rankings: dict[Any, Any]) -> dict[str, dict[Any, float]]:
    """Return how much of the catalogue each k's ranking shows, and how unevenly."""
    metrics = {"catalog_coverage": catalog_coverage_at_k, "gini": gini_at_k}
    with quietly():  # The report has given the same warnings.
        return {
            name: {k: metric(y, ranking, k=k) for k, ranking in rankings.items()}
            for name, metric in metrics.items()
        }
