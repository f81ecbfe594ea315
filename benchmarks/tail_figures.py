"""Precision against a macro utility, as in the dissertation's Figures 9.1 and 9.2."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from tail_rules import our_bca

from skxmlc import metrics
from skxmlc.model_selection import TradeoffCurve
from skxmlc.plotting import TradeoffDisplay

MACRO_WEIGHTS = np.array([0, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 1])
UTILITIES = {"macro_recall": "Macro-recall", "macro_f1": "Macro-F1", "coverage": "Coverage"}
_HOLLOW = {"color": "dimgrey", "fillstyle": "none"}
# By the name in tail_rules.py. The published curves start at plain top-k, so its star is larger
# than their points.
BASELINE_STYLES = {
    "Top-k": {"label": "Plain top-k", "marker": "*", "color": "black", "markersize": 13},
    "PS-k": {"label": "Top-k of probability / propensity", "marker": "s", **_HOLLOW},
    "Log-k": {
        "label": "Top-k of probability $\\times$ log(1 / frequency)",
        "marker": "D",
        **_HOLLOW,
    },
    "Pow-k 0.25": {"label": "Top-k of probability / frequency$^{0.25}$", "marker": "v", **_HOLLOW},
    "Pow-k 0.5": {"label": "Top-k of probability / frequency$^{0.5}$", "marker": "^", **_HOLLOW},
    "Macro-R prior": {"label": "Top-k of probability / frequency", "marker": "X", **_HOLLOW},
}


def _draw_panel(ax, published, calibrated, utility):
    k, truth = published.k, published.split.Y_test

    def measure(rule):
        ranking = rule(0)
        precision = metrics.precision_at_k(truth, ranking, k=k)
        return np.array([precision, metrics.utility_at_k(truth, ranking, utility=utility, k=k)])

    def draw_curve(method, **style):
        points = np.array([measure(method(utility, weight)) for weight in MACRO_WEIGHTS])
        curve = TradeoffCurve(MACRO_WEIGHTS, *points.T, k, UTILITIES[utility])
        TradeoffDisplay(curve).plot(ax, **style)

    weighted = dict(published.weighted())
    for name, style in BASELINE_STYLES.items():
        ax.plot(*100 * measure(weighted[name]), linestyle="none", zorder=3, **style)
    if utility != "coverage":
        draw_curve(published.frank_wolfe, label="Published Frank-Wolfe", color="C2", annotate=False)
    draw_curve(published.bca, label="Published BCA", color="C1", annotate=calibrated is None)
    if calibrated is not None:
        draw_curve(partial(our_bca, calibrated, k), label="Calibrated BCA", color="C0")
    ax.legend(fontsize="small")


def save_figure(path, published, calibrated, utilities):
    """Draw a panel for each utility. Our curve is added if there are calibrated probabilities."""
    figure = Figure((6.4 * len(utilities), 4.6), layout="constrained")
    axes = figure.subplots(1, len(utilities), squeeze=False)[0]
    for ax, utility in zip(axes, utilities, strict=True):
        _draw_panel(ax, published, calibrated, utility)
    figure.savefig(path, dpi=110)
    print(f"\nDrew {path}.", flush=True)
