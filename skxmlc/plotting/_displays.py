"""Pictures of the long tail, of what serving it costs, and of how far probabilities hold."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Self

import numpy as np
from scipy.special import expit

from skxmlc._core.checks import check_count, is_auto
from skxmlc._core.dtypes import Array
from skxmlc._core.messages import require
from skxmlc._core.sparse import column_sums, look_up, rows_of
from skxmlc.inference import read_labelled
from skxmlc.labels import Ranking, per_label, read_target, shared_budget, without_keys
from skxmlc.metrics import BINS, BY_FREQUENCY, by_frequency, compare
from skxmlc.model_selection import TradeoffCurve, tradeoff_curve

_NAMED = "_skxmlc_named"
_LABEL_GAP = 0.07  # Of the curve's extent; closer points go without their weight.
_LOGIT_RANGE = -7, 4
_LEAST_HITS = 5  # Expected or real, for a bin to be worth a point.


def _named(artist: Any, name: Any) -> Any:
    """Put an artist in the legend under exactly this name, if it has one."""
    if name not in (None, ""):
        artist.set_label(str(name))
        setattr(artist, _NAMED, True)
    return artist


def _line(ax: Any, x: Any, y: Any, label: Any = None, **style: Any) -> Any:
    return _named(ax.plot(x, y, **style)[0], label)


def _literal(text: Any) -> str:
    """Keep matplotlib from reading what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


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
        _add_legend(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A display's pickle names no format, so it takes the steps of all older ones."""
        import_module("skxmlc.saving.migrations").migrate(self, state, 1)
        vars(self).update(state)


def _add_legend(ax: Any) -> None:
    """List every named artist. By itself, matplotlib hides names that start with an underscore."""
    artists = ax.get_legend_handles_labels()[0]
    drawn = [*ax.lines, *ax.containers]
    artists += [artist for artist in drawn if hasattr(artist, _NAMED) and artist not in artists]
    artists.sort(key=lambda artist: drawn.index(artist) if artist in drawn else len(drawn))
    if artists:
        legend = ax.legend(artists, ["name"] * len(artists))
        for text, artist in zip(legend.get_texts(), artists, strict=True):
            text.set(text=artist.get_label(), parse_math=not hasattr(artist, _NAMED))


class LabelFrequencyDisplay(Display):
    """Each label's number of rows against its rank, on logarithmic axes.

    Parameters
    ----------
    label_counts : array-like of shape (n_labels,)
        Each label's number of rows.

    Examples
    --------
    >>> from skxmlc.plotting import LabelFrequencyDisplay
    >>> LabelFrequencyDisplay.from_labels([["a", "b"], ["a"]]).label_counts.tolist()
    [2.0, 1.0]
    """

    def __init__(self, label_counts: Any) -> None:
        self.label_counts = np.asarray(without_keys(label_counts)).ravel()

    @classmethod
    def from_labels(cls, y: Any, *, ax: Any = None, **style: Any) -> Self:
        """Count the labels of ``y``, in any form, and plot them."""
        return cls(column_sums(read_target(y).indicator)).plot(ax, **style)

    def _draw(self, ax: Any, **style: Any) -> None:
        counts = np.sort(self.label_counts[self.label_counts > 0])[::-1]
        _named(ax.loglog(np.arange(1, len(counts) + 1), counts, **style)[0], style.get("label"))
        ax.set(xlabel="Label, from the most frequent to the rarest", ylabel="Rows with the label")


class MetricByFrequencyDisplay(Display):
    """A macro metric in bands of label frequency, with a bar for each rule.

    Parameters
    ----------
    bands : list of str
        The name of each band.
    values : mapping
        From each rule's name to its value in each band.
    metric_name : str
        For the vertical axis.

    Examples
    --------
    >>> from skxmlc.plotting import MetricByFrequencyDisplay
    >>> rules = {"top-1": [["a"], ["a"]], "other": [["a"], ["b"]]}
    >>> display = MetricByFrequencyDisplay.from_predictions([["a"], ["b"]], rules, k=1)
    >>> round(display.values["top-1"][0], 2)
    0.33
    """

    def __init__(self, bands: list[str], values: Mapping[str, Any], metric_name: str) -> None:
        self.bands, self.values, self.metric_name = bands, values, metric_name

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        predictions: Mapping[str, Any],
        *,
        k: Any = "auto",
        metric: str = "macro_f1",
        label_counts: Any = None,
        bins: Any = BINS,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Plot several named predictions over the same labels.

        ``metric`` is "macro_precision", "macro_recall", "macro_f1" or "coverage". ``k`` is by
        default the predictions' own. The rest is as for :func:`skxmlc.metrics.report_at_k`.
        """
        if metric not in BY_FREQUENCY:
            raise ValueError(f"metric must be one of {BY_FREQUENCY}, not {metric!r}.")
        if not isinstance(predictions, Mapping) or not predictions:
            raise ValueError("predictions must map each rule's name to its prediction.")
        k = shared_budget(y_true, predictions.values()) if is_auto(k) else k
        tables = {
            name: {
                row["band"]: row
                for row in by_frequency(compare(y_true, y_pred, k, None, None), label_counts, bins)
            }
            for name, y_pred in predictions.items()
        }
        widest = max(tables.values(), key=len)
        bands = [f"{band}\n({row['n_labels']:,})" for band, row in widest.items()]
        values = {
            name: [table.get(band, {}).get(metric, 0.0) for band in widest]
            for name, table in tables.items()
        }
        title = metric if np.ndim(k) or not k else f"{metric}@{k}"
        return cls(bands, values, title).plot(ax, **style)

    def _draw(self, ax: Any, **style: Any) -> None:
        places, width = np.arange(len(self.bands)), 0.8 / len(self.values)
        for at, (name, values) in enumerate(self.values.items()):
            centres = places - 0.4 + (at + 0.5) * width
            _named(ax.bar(centres, 100 * np.asarray(values), width, **style), name)
        ax.set_xticks(places, [_literal(band) for band in self.bands])
        ax.set_xlabel("Training rows with the label (number of labels)")
        ax.set_ylabel(f"{_literal(self.metric_name)} (%)")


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
        line = _line(ax, *points.T, **{"marker": "o", "markersize": 4, **style})
        if annotate:
            self._write_weights(ax, points, line.get_color())
        ax.margins(0.16, 0.12)
        ax.set_xlabel(f"precision@{curve.k} (%)")
        ax.set_ylabel(f"{_literal(curve.utility_name)}@{curve.k} (%)")
        ax.set_title("The trade-off, with each point's macro_weight", fontsize="medium")

    def _write_weights(self, ax: Any, points: Array, color: Any) -> None:
        placement = {"xytext": (4, 4), "textcoords": "offset points"}
        extent, last = np.ptp(points, axis=0) + 1e-12, np.full(2, np.inf)
        for weight, point in zip(self.curve.macro_weights, points, strict=True):
            if np.hypot(*((point - last) / extent)) > _LABEL_GAP:
                text = f"{weight:g}" if weight else f"0 (top-{self.curve.k})"
                ax.annotate(text, point, color=color, fontsize="small", **placement)
                last = point


def _judge_suggestions(y_true: Any, ranking: Ranking) -> tuple[Array, Array, int]:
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
        scores, hits, n_chosen = _judge_suggestions(y_true, ranking)
        order = np.argsort(-scores, kind="stable")
        sizes = 1 + np.flatnonzero(np.diff(scores[order], append=-np.inf))
        curve = sizes / len(hits), hits[order].cumsum()[sizes - 1] / sizes, scores[order][sizes - 1]
        is_marked = ranking.review is not None and n_chosen
        accepted = (n_chosen / len(hits), float(hits[:n_chosen].mean())) if is_marked else None
        return cls(*curve, accepted=accepted, target=target).plot(ax, **style)

    def _draw(self, ax: Any, **style: Any) -> None:
        line = _line(ax, 100 * self.shares, 100 * self.precisions, **style)
        if self.accepted is not None:
            ax.plot(*(100 * np.array(self.accepted)), "o", color=line.get_color(), label="accepted")
        if self.target is not None:
            ax.axhline(100 * self.target, color="k", linestyle=":", label="target")
        ax.set(xlabel="Suggestions accepted (%)", ylabel="Precision (%)", xlim=(0, 100))


def _sums_by_bin(promised: Array, hits: Array, starts: Array) -> list[Array]:
    """Return the size, the expected hits and the real hits of each bin, given where it starts."""
    bins = np.digitize(promised, starts)
    return [np.bincount(bins, values, len(starts) + 1)[1:] for values in (None, promised, hits)]


class ReliabilityDisplay(Display):
    """Predicted probability against the share that came true.

    Parameters
    ----------
    curves : mapping
        From each group's name to its predicted and its observed values.
    scale : {"log", "linear"}, default="log"
        The scale of both axes.

    Examples
    --------
    >>> from skxmlc.plotting import ReliabilityDisplay
    >>> y, proba = [[1, 0], [0, 1]] * 10, [[0.5, 0.5]] * 20
    >>> list(ReliabilityDisplay.from_predictions(y, proba, label_counts=[99, 2]).curves)
    ['head (20 rows or more)', 'tail (under 20 rows)']
    """

    def __init__(self, curves: Mapping[str, tuple[Any, Any]], *, scale: str = "log") -> None:
        self.curves, self.scale = curves, scale

    @classmethod
    def from_ranking(
        cls, y_true: Any, ranking: Ranking, *, n_bins: int = 10, ax: Any = None, **style: Any
    ) -> Self:
        """Bin the suggestions for held-out rows by probability, and plot them on linear axes.

        Those for review count too. The bins are equally wide, and one with under five is left out.
        """
        promised, hits, _ = _judge_suggestions(y_true, ranking)
        if ranking.probabilities is None:
            raise ValueError("The ranking has no probabilities. TailCalibrator gives a model some.")
        edges = np.linspace(0, 1, check_count(n_bins, "n_bins"), endpoint=False)
        sizes, expected, real = _sums_by_bin(promised, hits, edges)
        shown = sizes >= _LEAST_HITS
        curve = expected[shown] / sizes[shown], real[shown] / sizes[shown]
        return cls({"suggestions": curve}, scale="linear").plot(ax, **style)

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
        """Bin the candidates of held-out rows by probability, and plot head and tail labels.

        ``y_true`` has the columns of ``proba``, or any names if ``classes`` names those. A label is
        in the head if its training count, in ``label_counts``, is at least ``head_count``.
        """
        candidates, truth, vocabulary = read_labelled(proba, y_true, classes)
        hits = look_up(rows_of(truth), candidates.indptr, candidates.indices)
        edges = expit(np.linspace(*_LOGIT_RANGE, check_count(n_bins, "n_bins")))
        counts = per_label(label_counts, vocabulary, "label_counts", missing=0)
        head, curves = counts[candidates.indices] >= head_count, {}
        for name, kept in (
            (f"head ({head_count:g} rows or more)", head),
            (f"tail (under {head_count:g} rows)", ~head),
        ):
            sizes, expected, real = _sums_by_bin(candidates.data[kept], hits[kept], edges)
            shown = (np.maximum(expected, real) >= _LEAST_HITS) & (real > 0)
            curves[name] = expected[shown] / sizes[shown], real[shown] / sizes[shown]
        return cls(curves).plot(ax, **style)

    def _draw(self, ax: Any, **style: Any) -> None:
        ax.plot([1e-3, 1], [1e-3, 1], "k:", label="perfect")
        for name, (predicted, observed) in self.curves.items():
            _line(ax, predicted, observed, **{"marker": "o", "label": name, **style})
        ax.set(xlabel="Predicted probability", ylabel="Share that was true")
        ax.set(xscale=self.scale, yscale=self.scale)
