"""Reports: many metrics at several budgets, by label frequency, and a line for each label."""

from dataclasses import asdict, dataclass, field
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from skxmlc._core.checks import is_auto
from skxmlc._core.dtypes import Array
from skxmlc._core.messages import count_of, format_table, quietly, require
from skxmlc.labels import read_target
from skxmlc.metrics._measures import MEASURES, Comparison, compare, on_predictions, ratio
from skxmlc.metrics._utility import Utility

_OVERALL = (
    "micro_precision", "micro_recall", "precision", "recall", "ndcg", "psp", "psndcg",
    "macro_precision", "macro_recall", "macro_f1", "macro_jaccard", "macro_balanced_accuracy",
    "coverage",
)  # fmt: skip
BY_FREQUENCY = ("macro_precision", "macro_recall", "macro_f1", "coverage")
_MOSTLY_FULL = 0.75  # Of the places. With fewer filled, precision at k would mislead.
BINS = (1, 5, 20, 100)


@dataclass(frozen=True)
class Report:
    """The result of :func:`report_at_k`; print it for tables in percent.

    Where rows got fewer labels than k, or had no budget, the table shows micro precision, micro
    recall and how much was given. Precision at k counts an empty place as a mistake, so it is left
    out where over a quarter of the places are empty.

    Attributes
    ----------
    metrics : dict
        ``metrics["macro_f1"][5]`` is macro-F1 at 5. A budget for each row has the key "row".
    by_frequency : list of dict
        For each k and band of label counts: "k", "band", "n_labels" and the macro metrics.
    given : dict
        For each k: "n_labels", how many labels were given; "share_of_rows", how many rows got any;
        "full", whether every row got its whole budget; and "share_of_places", how much of all the
        budgets was used. If users of a log had no later item, "n_users_left_out" counts them.
    """

    metrics: dict[str, dict[Any, float]]
    by_frequency: list[dict[str, Any]]
    given: dict[Any, dict[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return plain dicts and lists."""
        return asdict(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A report's pickle names no format, so it takes the steps of all older ones."""
        import_module("skxmlc.saving.migrations").migrate(self, state, 1)
        vars(self).update(state)

    def __str__(self) -> str:
        budgets = list(self.metrics["precision"])
        header = ["%", *(f"@{k}" if k else "no budget" for k in budgets)]
        given = list(self.given.values())
        hidden = uninformative_metrics(given)
        rows = [
            [name, *(100 * values[k] for k in budgets)]
            for name, values in self.metrics.items()
            if name not in hidden
        ]
        if "micro_precision" not in hidden:
            rows[2:2] = [
                ["rows with a label", *(100 * one["share_of_rows"] for one in given)],
                ["labels given (count)", *(f"{one['n_labels']:,}" for one in given)],
            ]
        bands = [
            [band["band"], band["n_labels"], *(100 * band[name] for name in BY_FREQUENCY)]
            for band in self.by_frequency
            if band["k"] == budgets[-1]
        ]
        by_band = format_table([f"Label count ({header[-1]})", "labels", *BY_FREQUENCY], bands)
        note = ""
        if given and (n_users := given[-1].get("n_users_left_out")):
            note = f"\nLeft out: {count_of(n_users, 'user')} with no later item."
        return f"{format_table(header, rows)}{note}\n\n{by_band}"


def uninformative_metrics(given: list[dict[str, Any]]) -> tuple[str, ...]:
    """Return the metrics that a table leaves out, from the entries of `Report.given`."""
    if all(one["full"] for one in given):
        return "micro_precision", "micro_recall"
    return ("precision",) if any(one["share_of_places"] < _MOSTLY_FULL for one in given) else ()


def _key(comparison: Comparison) -> Any:
    return "row" if np.ndim(comparison.k) else comparison.k


def _count_given(comparison: Comparison) -> dict[str, Any]:
    """Return an entry of `Report.given`. Rows of weight 0 are left out of it."""
    used, k = comparison.weights > 0, comparison.k
    given, lengths = comparison.sum_predicted(), np.diff(comparison.indptr)
    n_left_out = int(np.count_nonzero(comparison.left_out))
    return {
        "n_labels": int(given[used].sum()),
        "share_of_rows": float(np.average(given > 0, weights=comparison.weights)),
        "full": k is not None and bool((lengths >= k)[used].all()),
        "share_of_places": 0.0 if k is None else float(ratio(lengths @ used, (k * used).sum())),
    } | ({"n_users_left_out": n_left_out} if n_left_out else {})


def _usual_budgets(y_true: Any, y_pred: Any) -> list[Any]:
    """Return the prediction's own budget, after the smaller usual ones if its labels are ranked."""
    with quietly():
        own = compare(y_true, y_pred, "auto", None, None)
    most = np.inf if own.k is None else np.max(own.k)
    return [*(k for k in (1, 3, 5) if own.ordered and k < most), own.k]


def _list_budgets(k: Any, y_true: Any) -> list[Any]:
    """Tell several budgets from one budget for each row, which repeats a number or holds a 0."""
    if not np.iterable(k):
        return [k]
    budgets = list(k)
    n_by_row = sum(np.ndim(budget) > 0 for budget in budgets)
    if n_by_row > 1:
        raise ValueError("k may hold only one budget for each row; make a report for each.")
    if n_by_row or (0 not in budgets and len(set(budgets)) == len(budgets)):
        return budgets
    n_rows = read_target(y_true, "y_true").indicator.shape[0]
    return [budgets] if len(budgets) == n_rows else budgets


def by_frequency(comparison: Comparison, label_counts: Any, bins: Any) -> list[dict[str, Any]]:
    """Return the entries of `Report.by_frequency` for one budget."""
    tp, pp, cp, n_rows = comparison.counts
    counts, bands = cp, []
    if label_counts is not None:
        counts = comparison.per_label(label_counts, "label_counts")[comparison.counted]
    for low, high in pairwise([0, *bins, np.inf]):
        if (kept := (counts >= low) & (counts < high)).any():
            end = "+" if high == np.inf else "" if high == low + 1 else f"-{high - 1}"
            band = {"k": _key(comparison), "band": f"{low}{end}", "n_labels": int(kept.sum())}
            values = {m: Utility(m)(tp[kept], pp[kept], cp[kept], n_rows) for m in BY_FREQUENCY}
            bands.append(band | values)
    return bands


def report_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    k: Any = "auto",
    label_counts: Any = None,
    propensities: Any = None,
    bins: Any = BINS,
    labels: Any = None,
    sample_weight: Any = None,
    exclude: Any = None,
) -> Report:
    """Compute the usual metrics at several budgets, and the macro ones by label frequency.

    Parameters
    ----------
    y_true, y_pred, labels, sample_weight, exclude
        As for :func:`macro_f1_at_k`. An unordered ``y_pred`` gets no nDCG.
    k : int, None, a sequence of them or "auto", default="auto"
        The budgets. "auto" is the prediction's own, after those of 1, 3 and 5 that are smaller.
        A smaller k scores the start of each ranking, which a decision rule did not choose for that
        budget. For a budget for each row, write ``k=[budgets]``.
    label_counts : array-like of shape (n_labels,), default=None
        Each label's number of training rows, for the breakdown; by default its count in ``y_true``.
    propensities : array-like of shape (n_labels,), default=None
        If given, the propensity-scored metrics are included.
    bins : sequence of int, default=(1, 5, 20, 100)
        The counts at which a new band starts.

    Examples
    --------
    >>> from skxmlc.metrics import report_at_k
    >>> report_at_k([["a", "b"], ["c"]], [["a", "c"], ["a", "c"]], k=(1, 2)).metrics["recall"]
    {1: 0.25, 2: 0.75}
    """
    budgets = _usual_budgets(y_true, y_pred) if is_auto(k) else _list_budgets(k, y_true)
    if not budgets or (np.diff([0, *bins]) <= 0).any():
        raise ValueError("k must name at least one budget, and bins must be positive and rising.")
    metrics: dict[str, dict[Any, float]] = {}
    bands, given = [], {}
    for budget in budgets:
        comparison = compare(y_true, y_pred, budget, labels, sample_weight, exclude)
        bands += by_frequency(comparison, label_counts, bins)
        given[_key(comparison)] = _count_given(comparison)
        for name in _OVERALL:
            options = {"propensities": propensities} if name.startswith("ps") else {}
            if (options and propensities is None) or ("dcg" in name and not comparison.ordered):
                continue
            value = MEASURES[name](comparison, **options).value()
            metrics.setdefault(name, {})[_key(comparison)] = value
    return Report(metrics, bands, given)


@dataclass(frozen=True)
class LabelReport:
    """The result of :func:`label_report`, with an array for each column of the table.

    Printing it shows the labels that were given or true, the most often true first, in percent.

    Attributes
    ----------
    label, name : ndarray of shape (n_labels,)
        Each label's id, and what it is called.
    training_rows : ndarray of shape (n_labels,) or None
        The ``label_counts``, if they were given.
    given, right, missed : ndarray of shape (n_labels,)
        The rows that got the label, that got it rightly, and that have it but did not get it.
    precision, recall, f1 : ndarray of shape (n_labels,)
        Each is 0 where it would divide by 0.
    """

    label: Array
    name: Array
    training_rows: Array | None
    given: Array
    right: Array
    missed: Array
    precision: Array
    recall: Array
    f1: Array

    def to_dict(self) -> dict[str, list[Any]]:
        """Return each column as a plain list. Unknown training rows are None."""
        blank = [None] * len(self.label)
        return {name: blank if own is None else own.tolist() for name, own in vars(self).items()}

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a line for each label."""
        return require("pandas", "tables").DataFrame(self.to_dict())

    def __str__(self) -> str:
        columns = {"Label": self.name, "training rows": self.training_rows, "given": self.given}
        columns |= {"right": self.right, "missed": self.missed, "precision": 100 * self.precision}
        columns |= {"recall": 100 * self.recall, "F1": 100 * self.f1}
        order = np.lexsort((-self.given, -(self.right + self.missed)))
        order = order[(self.given + self.missed)[order] > 0]
        shown = {name: own[order].tolist() for name, own in columns.items() if own is not None}
        return format_table(list(shown), list(zip(*shown.values(), strict=True)))


@on_predictions
def label_report(comparison: Comparison, *, label_counts: Any = None) -> LabelReport:
    """Count for each label how often it was given, right and missed.

    Parameters
    ----------
    y_true, y_pred, k, labels, sample_weight, exclude
        As for :func:`precision_at_k`.
    label_counts : array-like of shape (n_labels,), default=None
        Each label's number of training rows, such as a model's ``label_counts_``.

    Examples
    --------
    >>> from skxmlc.metrics import label_report
    >>> print(label_report([["a", "b"], ["b"]], [["a"], ["a", "b"]], label_counts={"a": 7, "b": 3}))
    Label  training rows  given  right  missed  precision  recall     F1
    b                  3      1      1       1     100.00   50.00  66.67
    a                  7      2      1       0      50.00  100.00  66.67
    """
    columns, vocabulary = np.flatnonzero(comparison.counted), comparison.vocabulary
    right, given, true, _ = comparison.counts
    if label_counts is not None:
        label_counts = _whole(comparison.per_label(label_counts, "label_counts"))[columns]
    names = np.array(vocabulary.names_at(columns.tolist()), object)
    counts = _whole(given), _whole(right), _whole((true - right).clip(0))
    scores = ratio(right, given), ratio(right, true), ratio(2 * right, given + true)
    return LabelReport(vocabulary.ids[columns], names, label_counts, *counts, *scores)


def _whole(counts: Array) -> Array:
    """Return integers, unless weights have made fractions."""
    return counts.astype(np.int64) if (counts == counts.round()).all() else counts
