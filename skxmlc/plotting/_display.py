"""What the displays share."""

from abc import ABC, abstractmethod
from typing import Any, Self

from skxmlc._core.extras import require


class Display(ABC):
    @abstractmethod
    def _draw(self, ax: Any, **style: Any) -> None:
        """Draw the data and label the axes."""

    def plot(self, ax: Any = None, **style: Any) -> Self:
        """Draw on ``ax``, or on a new figure, and keep both as ``ax_`` and ``figure_``.

        ``style`` is passed to matplotlib.
        """
        if ax is None:
            _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
        self._draw(ax, **style)
        ax.set_axisbelow(True)
        ax.grid(alpha=0.3)
        if ax.get_legend_handles_labels()[0]:
            ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
