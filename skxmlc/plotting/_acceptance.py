"""What accepting more of the suggestions costs in precision."""

from typing import Any, Self

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.labels import Ranking
from skxmlc.metrics import compare
from skxmlc.plotting._display import Display, named


def judge_suggestions(y_true: Any, ranking: Ranking) -> tuple[Array, Array, int]:
    """Return each suggestion's probability or score, and whether it is right.

    The chosen ones come first, and their number is returned too. Those for review follow.
    """
    if not isinstance(ranking, Ranking):
        raise ValueError(
            f"ranking must be a Ranking, not a {type(ranking).__name__}. predict_ranking gives "
            "one, and so does skxmlc.inference.reweighted_top_k for a matrix."
        )
    parts = [ranking] if ranking.review is None else [ranking, ranking.review]
    scores = [
        (p.scores if p.probabilities is None else p.probabilities)[p.indices >= 0] for p in parts
    ]
    hits = [compare(y_true, part, None, None, None).hits for part in parts]
    return np.concatenate(scores), np.concatenate(hits), len(hits[0])


class AcceptanceDisplay(Display):
    """The precision of the accepted suggestions against their share, for every threshold.

    Parameters
    ----------
    shares, precisions, thresholds : array-like of shape (n_thresholds,)
        The share of the suggestions that reach each threshold, and their precision.
    accepted : (float, float), default=None
        The share and the precision of a rule's own choice, which is marked.
    target : float, default=None
        A precision to draw as a line.

    Examples
    --------
    >>> from skxmlc import Ranking
    >>> from skxmlc.plotting import AcceptanceDisplay
    >>> ranking = Ranking([[0, 1], [1, 0]], [[0.9, 0.2], [0.7, 0.2]], ["a", "b"])
    >>> display = AcceptanceDisplay.from_ranking([["a"], ["a", "b"]], ranking)
    >>> display.shares.tolist(), display.precisions.tolist()
    ([0.25, 0.5, 1.0], [1.0, 1.0, 0.75])
    """

    def __init__(
        self,
        shares: Any,
        precisions: Any,
        thresholds: Any,
        *,
        accepted: tuple[float, float] | None = None,
        target: float | None = None,
    ) -> None:
        self.shares, self.precisions = np.asarray(shares), np.asarray(precisions)
        self.thresholds, self.accepted, self.target = np.asarray(thresholds), accepted, target

    @classmethod
    def from_ranking(
        cls,
        y_true: Any,
        ranking: Ranking,
        *,
        target: float | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Plot the suggestions for held-out rows, accepted from the most probable one down.

        If the ranking has a ``review``, that counts among the suggestions, and the accepted labels
        are marked. ``target`` is a precision to draw as a line.
        """
        scores, hits, n_chosen = judge_suggestions(y_true, ranking)
        order = np.argsort(-scores, kind="stable")
        sizes = 1 + np.flatnonzero(np.diff(scores[order], append=-np.inf))
        curve = sizes / len(hits), hits[order].cumsum()[sizes - 1] / sizes, scores[order][sizes - 1]
        is_marked = ranking.review is not None and n_chosen
        accepted = (n_chosen / len(hits), float(hits[:n_chosen].mean())) if is_marked else None
        return cls(*curve, accepted=accepted, target=target).plot(ax, **style)

    def _draw(self, ax: Any, **style: Any) -> None:
        (line,) = ax.plot(100 * self.shares, 100 * self.precisions, **style)
        if style.get("label"):
            named(line, style["label"])
        if self.accepted is not None:
            ax.plot(*(100 * np.array(self.accepted)), "o", color=line.get_color(), label="accepted")
        if self.target is not None:
            ax.axhline(100 * self.target, color="k", linestyle=":", label="target")
        ax.set(xlabel="Suggestions accepted (%)", ylabel="Precision (%)", xlim=(0, 100))
