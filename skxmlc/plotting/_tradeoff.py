"""Precision against a macro utility."""

from typing import Any, Self

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.model_selection import TradeoffCurve, tradeoff_curve
from skxmlc.plotting._display import Display, literal, named

_LABEL_GAP = 0.07  # Of the curve's extent; closer points go without their weight.


class TradeoffDisplay(Display):
    """The trade-off curve, with ``macro_weight`` written at its points.

    Where several curves share the axes, ``plot(ax, annotate=False)`` leaves a curve's weights out.

    Parameters
    ----------
    curve : TradeoffCurve
        From :func:`skxmlc.model_selection.tradeoff_curve`.

    Examples
    --------
    >>> from skxmlc.plotting import TradeoffDisplay
    >>> proba, y = [[0.9, 0.1], [0.6, 0.5]], [[1, 0], [0, 1]]
    >>> TradeoffDisplay.from_predictions(y, proba, k=1).ax_.get_xlabel()
    'precision@1 (%)'
    """

    def __init__(self, curve: TradeoffCurve) -> None:
        self.curve = curve

    @classmethod
    def from_predictions(cls, y_true: Any, proba: Any, *, ax: Any = None, **options: Any) -> Self:
        """Compute the curve, with the ``options`` of ``tradeoff_curve``, and plot it."""
        return cls(tradeoff_curve(proba, y_true, **options)).plot(ax)

    def _draw(self, ax: Any, annotate: bool = True, **style: Any) -> None:
        curve = self.curve
        points = 100 * np.column_stack([curve.precision, curve.utility])
        (line,) = ax.plot(*points.T, **{"marker": "o", "markersize": 4, **style})
        if style.get("label"):
            named(line, style["label"])
        if annotate:
            self._write_weights(ax, points, line.get_color())
        ax.margins(0.16, 0.12)
        ax.set_xlabel(f"precision@{curve.k} (%)")
        ax.set_ylabel(f"{literal(curve.utility_name)}@{curve.k} (%)")
        ax.set_title("The trade-off, with each point's macro_weight", fontsize="medium")

    def _write_weights(self, ax: Any, points: Array, color: Any) -> None:
        placement = {"xytext": (4, 4), "textcoords": "offset points"}
        extent, last = np.ptp(points, axis=0) + 1e-12, np.full(2, np.inf)
        for weight, point in zip(self.curve.macro_weights, points, strict=True):
            if np.hypot(*((point - last) / extent)) > _LABEL_GAP:
                text = f"{weight:g}" if weight else f"0 (top-{self.curve.k})"
                ax.annotate(text, point, color=color, fontsize="small", **placement)
                last = point
