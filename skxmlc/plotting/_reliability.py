"""Whether probabilities come true as often as they say."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import expit

from skxmlc._core.checks import check_count
from skxmlc._core.sparse import look_up, rows_of
from skxmlc.inference import read_candidates
from skxmlc.labels import per_label, read_target
from skxmlc.plotting._display import Display, named

_LOGIT_RANGE = -7, 4
_LEAST_HITS = 5  # Expected or real, for a bin to be worth a point.


class ReliabilityDisplay(Display):
    """Predicted probability against the share that came true, for head and tail labels.

    Parameters
    ----------
    curves : mapping
        From each group's name to its predicted and its observed values.

    Examples
    --------
    >>> from skxmlc.plotting import ReliabilityDisplay
    >>> y, proba = [[1, 0], [0, 1]] * 10, [[0.5, 0.5]] * 20
    >>> list(ReliabilityDisplay.from_predictions(y, proba, label_counts=[99, 2]).curves)
    ['head (20 rows or more)', 'tail (under 20 rows)']
    """

    def __init__(self, curves: Mapping[str, tuple[Any, Any]]) -> None:
        self.curves = curves

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        proba: Any,
        *,
        label_counts: Any,
        classes: Any = None,
        head_count: float = 20,
        n_bins: int = 12,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Bin the candidates of held-out rows by probability, and plot each bin's hit rate.

        ``y_true`` has the columns of ``proba``, or any names if ``classes`` names those. A label is
        in the head if its training count, in ``label_counts``, is at least ``head_count``.
        """
        target = read_target(y_true, "y_true")
        candidates, vocabulary = read_candidates(proba, classes, width_of=target.vocabulary)
        n_rows = candidates.shape[0]
        place = target.on_columns_of if classes is None else target.on_labels
        truth, vocabulary, *_ = place(vocabulary)
        if truth.shape[0] != n_rows:
            raise ValueError(f"proba has {n_rows} rows, but y_true has {truth.shape[0]}.")
        hits = look_up(rows_of(truth), candidates.indptr, candidates.indices)
        bins = np.digitize(
            candidates.data, expit(np.linspace(*_LOGIT_RANGE, check_count(n_bins, "n_bins")))
        )
        head = (
            per_label(label_counts, vocabulary, "label_counts", missing=0)[candidates.indices]
            >= head_count
        )
        curves = {}
        for name, kept in (
            (f"head ({head_count:g} rows or more)", head),
            (f"tail (under {head_count:g} rows)", ~head),
        ):
            sizes, expected, real = (
                np.bincount(bins[kept], v, n_bins + 1)[1:]
                for v in (None, candidates.data[kept], hits[kept])
            )
            shown = (np.maximum(expected, real) >= _LEAST_HITS) & (real > 0)
            curves[name] = expected[shown] / sizes[shown], real[shown] / sizes[shown]
        return cls(curves).plot(ax, **style)

    def _draw(self, ax: Any, **style: Any) -> None:
        ax.loglog([1e-3, 1], [1e-3, 1], "k:", label="perfect")
        for name, (predicted, observed) in self.curves.items():
            (line,) = ax.loglog(predicted, observed, **{"marker": "o", **style})
            named(line, style.get("label", name))
        ax.set(xlabel="Predicted probability", ylabel="Share that was true")
