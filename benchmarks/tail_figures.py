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
BASELINE_MARKERS = {
    "Top-k": "*", "PS-k": "s", "Pow-k 0.25": "v", "Pow-k 0.5": "^", "Log-k": "D",
    "Macro-R prior": "X",
}  # fmt: skip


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

    for name, rule in published.weighted():
        if marker := BASELINE_MARKERS.get(name):
            ax.plot(*100 * measure(rule), marker, color="dimgrey", fillstyle="none", label=name)
    if utility != "coverage":
        draw_curve(published.frank_wolfe, label="Published Frank-Wolfe", color="C2", annotate=False)
    draw_curve(published.bca, label="Published BCA", color="C1", annotate=calibrated is None)
    if calibrated is not None:
        draw_curve(partial(our_bca, calibrated, k), label="Calibrated BCA", color="C0")


def save_figure(path, published, calibrated, utilities):
    """Draw a panel for each utility. Our curve is added if there are calibrated probabilities."""
    figure = Figure((6.4 * len(utilities), 4.6), layout="constrained")
    axes = figure.subplots(1, len(utilities), squeeze=False)[0]
    for ax, utility in zip(axes, utilities, strict=True):
        _draw_panel(ax, published, calibrated, utility)
    figure.savefig(path, dpi=110)
    print(f"\nDrew {path}.", flush=True)
