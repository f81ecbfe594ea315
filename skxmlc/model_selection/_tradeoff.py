"""Precision against a macro utility, as `macro_weight` runs from 0 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skxmlc._core.checks import check_count
from skxmlc._core.dtypes import Array
from skxmlc.inference import block_coordinate_ascent, read_candidates
from skxmlc.labels import read_target
from skxmlc.metrics import precision_at_k, utility_at_k

MACRO_WEIGHTS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)


@dataclass(frozen=True)
class TradeoffCurve:
    """What each ``macro_weight`` reached.

    Attributes
    ----------
    macro_weights, precision, utility : ndarray of shape (n_points,)
    k : int
    utility_name : str
    """

    macro_weights: Array
    precision: Array
    utility: Array
    k: int
    utility_name: str


def tradeoff_curve(
    proba: Any,
    y_true: Any,
    *,
    k: int = 5,
    utility: Any = "macro_f1",
    macro_weights: Any = MACRO_WEIGHTS,
    random_state: Any = 0,
    **options: Any,
) -> TradeoffCurve:
    """Run block coordinate ascent at each weight on one set of probabilities, with no refit.

    Parameters
    ----------
    proba : array-like or sparse matrix of shape (n_rows, n_labels)
        Probabilities for held-out rows; about as many as a real batch will have.
    y_true : LabelSets or indicator matrix
        Their true labels, with the same columns; or any names, if ``classes`` is an option.
    k : int, default=5
        The budget.
    utility : str, callable or Utility, default="macro_f1"
        What precision is traded for.
    macro_weights : sequence of float
        The weights to try. 0, which is plain top-k, is always included.
    random_state : int, RandomState or None, default=0
        Seeds the ascent.
    **options
        Passed to :func:`skxmlc.inference.block_coordinate_ascent`.

    Examples
    --------
    >>> from skxmlc.model_selection import tradeoff_curve
    >>> proba, y = [[0.9, 0.1], [0.9, 0.1], [0.6, 0.5]], [[1, 0], [1, 0], [1, 1]]
    >>> tradeoff_curve(proba, y, k=1, macro_weights=[1]).utility.round(2).tolist()
    [0.5, 0.9]
    """
    classes, labels = options.pop("classes", None), read_target(y_true, "y_true").vocabulary
    candidates, vocabulary = read_candidates(proba, classes, width_of=labels)
    k = check_count(k, "k")
    scored = {"k": k, "exclude": options.get("exclude")}
    options |= {"k": k, "utility": utility, "random_state": random_state, "classes": vocabulary}
    weights = np.unique(np.append(macro_weights, 0.0))
    precision, values = np.empty((2, len(weights)))
    for at, weight in enumerate(weights):
        ranking = block_coordinate_ascent(candidates, macro_weight=weight, **options).ranking
        precision[at] = precision_at_k(y_true, ranking, **scored)
        values[at] = utility_at_k(y_true, ranking, utility=utility, **scored)
    return TradeoffCurve(weights, precision, values, k, getattr(utility, "__name__", str(utility)))


def choose_macro_weight(curve: TradeoffCurve, *, max_precision_loss: float = 0.01) -> float:
    """Return the weight of highest utility among those that lose little enough precision.

    Parameters
    ----------
    curve : TradeoffCurve
        From :func:`tradeoff_curve`.
    max_precision_loss : float, default=0.01
        As a share of plain top-k's precision: 0.01 lets 70.0% fall to 69.3%.

    Examples
    --------
    >>> from skxmlc.model_selection import choose_macro_weight, tradeoff_curve
    >>> proba, y = [[0.9, 0.1], [0.9, 0.1], [0.6, 0.5]], [[1, 0], [1, 0], [1, 1]]
    >>> choose_macro_weight(tradeoff_curve(proba, y, k=1, macro_weights=[1]))
    1.0
    """
    if not 0 <= max_precision_loss <= 1:
        raise ValueError(
            f"max_precision_loss must be a share from 0 to 1, not {max_precision_loss!r}."
        )
    allowed = curve.precision >= curve.precision[0] * (1 - max_precision_loss)
    return float(curve.macro_weights[np.argmax(np.where(allowed, curve.utility, -np.inf))])
