"""A utility as users describe it, and fixed to labels and a budget, with its value and gradient."""

import ctypes
import warnings
from collections.abc import Callable
from difflib import get_close_matches
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numba
import numpy as np

from skxmlc._core.checks import check_k, check_per_label, keys_of
from skxmlc._core.dtypes import Array
from skxmlc._core.saving import Versioned
from skxmlc.labels import LabelVocabulary, in_column_order, without_keys
from skxmlc.metrics import _formulas as formulas

_C_FUNCTION = ctypes.CFUNCTYPE(*[ctypes.c_double] * 5)
_MACRO = {
    "macro_precision": formulas.PRECISION,
    "macro_recall": formulas.RECALL,
    "macro_f1": formulas.FBETA,
    "macro_fbeta": formulas.FBETA,
    "macro_jaccard": formulas.JACCARD,
    "macro_balanced_accuracy": formulas.BALANCED_ACCURACY,
    "macro_gmean": formulas.G_MEAN,
    "macro_hmean": formulas.H_MEAN,
    "coverage": formulas.COVERAGE,
}
_MICRO = {
    "micro_f1": formulas.FBETA,
    "micro_fbeta": formulas.FBETA,
    "micro_jaccard": formulas.JACCARD,
}
NAMES = [*_MACRO, *_MICRO, "precision", "psp", "hamming", "gain"]
_IMAGINARY_STEP = 1e-40
_REAL_STEP = 1e-5
_LEAST_TP = 1e-9  # The G-mean's gradient is infinite at 0.
_PER_LABEL = ("label_weights", "gains", "propensities")


class UserFunction:
    """Wraps `f(tp, pp, cp, n)`. A result that is not finite, such as 0 / 0, counts as 0."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = getattr(function, "py_func", function)
        self._error: BaseException | None = None

    def __call__(self, tp: Array, pp: Array, cp: Array, n: float) -> Array:
        with np.errstate(all="ignore"):
            try:
                values = np.asarray(self.function(tp, pp, cp, n), dtype=np.float64)
            except Exception:  # Written for scalars. A real fault shows again below.
                values = None
            if values is None or values.shape != tp.shape:
                values = np.array([self._scalar(*one, n) for one in zip(tp, pp, cp, strict=True)])
        return np.where(np.isfinite(values), values, 0.0)

    def _scalar(self, *counts: float) -> float:
        try:
            value = self.function(*map(np.float64, counts))
        except ZeroDivisionError:
            return 0.0
        if np.ndim(value) or value is None:
            raise ValueError(
                f"A utility must return one number for one label's counts, not {value!r:.40}. To "
                "weigh labels, use Utility(function, label_weights=...)."
            )
        return float(value)

    def _guarded(self, *counts: float) -> float:
        """Call the function, and keep any error for `raise_pending`: it cannot cross a kernel."""
        try:
            with np.errstate(all="ignore"):
                return self._scalar(*counts) if self._error is None else 0.0
        except BaseException as error:
            self._error = error
            return 0.0

    @cached_property
    def _callback(self) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return numba.cfunc("f8(f8, f8, f8, f8)", error_model="numpy")(self.function)
        except Exception:  # numba has no one exception for code that it cannot take.
            return _C_FUNCTION(self._guarded)

    @property
    def is_compiled(self) -> bool:
        return hasattr(self._callback, "address")

    @property
    def address(self) -> int:
        """The address of a C function that lives as long as this object."""
        if self.is_compiled:
            return self._callback.address
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def raise_pending(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


class Term(NamedTuple):
    kind: int
    beta: float
    weight: float
    weights: Array  # Its share of `weight` for each label, or just one for a micro average.
    smoothing: float = 0.0
    user: UserFunction | None = None


def check_propensities(propensities: Any, n_labels: int) -> Array:
    if propensities is None:
        raise ValueError(
            "This needs propensities; skxmlc.metrics.label_propensities derives them from the "
            "training labels."
        )
    propensities = check_per_label(propensities, n_labels, "propensities")
    if propensities.min() <= 0 or propensities.max() > 1:
        raise ValueError("propensities must lie in (0, 1]. Were these inverse propensities?")
    return propensities


def check_gains(gains: Any, n_labels: int) -> Array:
    gains = np.asarray(gains, dtype=np.float64)
    if gains.shape not in ((4,), (1, 4), (n_labels, 4)) or not np.isfinite(gains).all():
        raise ValueError(
            f"A gain matrix must be finite and of shape (1, 4) or ({n_labels}, 4), with columns "
            f"tn, fp, fn and tp; this one has shape {gains.shape}."
        )
    return np.broadcast_to(gains, (n_labels, 4))


def linear_rule(gains: Array) -> tuple[Array, Array]:
    """Return what predicting a label of probability p gains, as slopes * p + offsets."""
    tn, fp, fn, tp = gains.T
    return tp + tn - fp - fn, fp - tn


class Objective:
    """The sum of a linear part, terms averaged over labels, and terms of the summed counts.

    `read(values, name)` puts one of the utility's arrays in the order of these labels.
    """

    def __init__(
        self, utility: "Utility", n_labels: int, k: Any, read: Callable, smoothing: float = 0.0
    ) -> None:
        self.n_labels, self.k, self.smoothing = n_labels, k, smoothing
        self.macro: list[Term] = []
        self.micro: list[Term] = []
        terms = [t | {n: read(t[n], n) for n in _PER_LABEL if n in t} for t in utility._terms]
        terms = [term for term in terms if term["weight"] > 0]
        linear = sum(map(self._add, terms))
        gains = np.broadcast_to(np.asarray(linear, np.float64), (n_labels, 4))
        self.slopes, self.offsets = linear_rule(gains)
        self.per_positive, self.per_row = gains[:, 2] - gains[:, 0], gains[:, 0].sum()
        self._has_linear, self.is_macro = bool(np.any(linear)), len(self.macro) == len(terms)

    def _add(self, term: dict[str, Any]) -> Array | float:
        """List a term, or return its gain matrix if it is linear."""
        name, weight, beta = term["formula"], term["weight"], term["beta"]
        weights = check_per_label(term.get("label_weights", 1), self.n_labels, "label_weights")
        if weights.min() < 0 or not weights.any():
            raise ValueError("label_weights may not be negative, nor all zero.")
        if callable(name) or name in _MACRO:
            user = UserFunction(name) if callable(name) else None
            kind, shares = formulas.USER if user else _MACRO[name], weight * weights / weights.sum()
            self.macro.append(Term(kind, beta, weight, shares, self.smoothing, user))
        elif name not in _MICRO:
            return weight * weights[:, None] * self._gains(term)
        elif "label_weights" in term:
            raise ValueError(f"{name} sums the counts of all labels, and takes no label_weights.")
        else:
            self.micro.append(Term(_MICRO[name], beta, weight, np.array([weight])))
        return 0.0

    def _gains(self, term: dict[str, Any]) -> Array:
        if term["formula"] == "gain":
            return check_gains(term["gains"], self.n_labels)
        if term["formula"] == "hamming":
            return np.array([1, 0, 0, 1]) / self.n_labels
        if self.k is None:
            raise ValueError(
                "Precision at k needs a budget, and so does a macro_weight below 1. Set k, or mix "
                "the utility with Utility('hamming') or Utility('micro_f1') instead."
            )
        hit = np.array([0, 0, 0, 1]) / self.k
        if term["formula"] == "psp":
            return hit / check_propensities(term.get("propensities"), self.n_labels)[:, None]
        return hit

    def has(self, *kinds: int) -> bool:
        return any(term.kind in kinds for term in self.macro)

    @property
    def has_smoothing(self) -> bool:
        """Whether `smoothing` changes anything."""
        return any(term.kind < formulas.COVERAGE for term in self.macro)

    def by_label(self, term: Term, tp: Array, pp: Array, cp: Array, n: float) -> Array:
        if term.user:
            return term.user(tp, pp, cp, n)
        if term.kind == formulas.COVERAGE:
            return 1.0 * (tp > 0)
        return formulas.formula(term.kind, term.beta, tp, pp, cp, n, term.smoothing)

    def shared_value(self, tp: Array, pp: Array, cp: Array, n: float) -> float:
        """Return the value of all but the macro terms."""
        value = 0.0
        if self._has_linear:
            by_label = self.slopes * tp + self.offsets * pp + self.per_positive * cp
            value += self.per_row + by_label.sum() / n
        for term in self.micro:
            totals = tp.sum(), pp.sum(), cp.sum(), n * self.n_labels
            value += term.weight * formulas.formula(term.kind, term.beta, *totals, 0.0)
        return float(value)

    def value(self, tp: Array, pp: Array, cp: Array, n: float) -> float:
        macro = [(term.weights * self.by_label(term, tp, pp, cp, n)).sum() for term in self.macro]
        return self.shared_value(tp, pp, cp, n) + float(sum(macro))

    def label_values(self, tp: Array, pp: Array, cp: Array, n: float) -> Array:
        """Return each label's value in the macro terms, before any weights of the average."""
        values = (term.weight * self.by_label(term, tp, pp, cp, n) for term in self.macro)
        return sum(values, np.zeros(self.n_labels))

    def gradient(self, tp: Array, pp: Array, cp: Array, n: float) -> tuple[Array, Array]:
        """Return the derivatives by each label's tp and pp. Coverage has none."""
        by_tp, by_pp = self.slopes / n, self.offsets / n
        totals = np.array([tp.sum()]), np.array([pp.sum()]), np.array([cp.sum()]), n * self.n_labels
        for terms, counts in (self.macro, (tp, pp, cp, n)), (self.micro, totals):
            for term in terms:
                slopes, offsets = self._derivatives(term, *counts)
                by_tp, by_pp = by_tp + term.weights * slopes, by_pp + term.weights * offsets
        return by_tp, by_pp

    def _derivatives(
        self, term: Term, tp: Array, pp: Array, cp: Array, n: float
    ) -> tuple[Array, Array]:
        """Differentiate a term by a complex step, which is exact, or a user's by a real one."""
        tp = np.maximum(tp, _LEAST_TP)
        pp = np.maximum(pp, tp)
        step: complex = _REAL_STEP if term.user else 1j * _IMAGINARY_STEP
        here = self.by_label(term, tp, pp, cp, n) if term.user else 0.0
        moved = self.by_label(term, tp + step, pp, cp, n), self.by_label(term, tp, pp + step, cp, n)
        return ((moved[0] - here) / step).real, ((moved[1] - here) / step).real


class Utility(Versioned):
    """A function of the confusion counts, to maximise or to report.

    Utilities can be weighted and added: ``0.3 * Utility("precision") + 0.7 * Utility("coverage")``.

    Parameters
    ----------
    formula : str or callable
        One of "macro_precision", "macro_recall", "macro_f1", "macro_fbeta", "macro_jaccard",
        "macro_balanced_accuracy", "macro_gmean", "macro_hmean", "coverage", "micro_f1",
        "micro_fbeta", "micro_jaccard", "precision" (at k), "psp" (propensity-scored precision),
        "hamming" and "gain". Or a function ``f(tp, pp, cp, n)`` of one label's true, predicted
        and real positives and the number of rows, which is averaged over labels. It needs no
        gradient, and a result that is not finite counts as 0.
    beta : float, default=1.0
        How many times more recall matters than precision, for the F-beta utilities.
    label_weights : array-like of shape (n_labels,), default=None
        The weights of a macro average, or what each label's hit is worth in a linear utility. Here
        and below, a dict or a Series is matched to the labels by its keys.
    gains : array-like of shape (4,) or (n_labels, 4), default=None
        For "gain": the worth of a true negative, false positive, false negative and true positive.
    propensities : array-like of shape (n_labels,), default=None
        For "psp". An estimator derives them from its training labels if they are not given.

    Examples
    --------
    >>> from skxmlc import Utility
    >>> round(Utility("macro_f1")(tp=[1, 0], pp=[2, 1], cp=[1, 3], n=10), 3)
    0.333
    >>> round(Utility(lambda tp, pp, cp, n: tp / cp)([1, 0], [2, 1], [1, 0], 10), 3)
    0.5
    """

    _terms: list[dict[str, Any]]

    def __init__(
        self,
        formula: str | Callable[..., Any],
        *,
        beta: float = 1.0,
        label_weights: Any = None,
        gains: Any = None,
        propensities: Any = None,
    ) -> None:
        if not callable(formula) and not (isinstance(formula, str) and formula in NAMES):
            close = get_close_matches(str(formula), NAMES, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"Unknown utility {formula!r}.{hint} Valid names: {', '.join(NAMES)}.")
        if not isinstance(beta, Real) or not 0 < float(beta) < np.inf:
            raise ValueError(f"beta must be a positive number, but is {beta!r}.")
        for name, given, takers in (
            ("beta", beta != 1, ("macro_fbeta", "micro_fbeta")),
            ("gains", gains is not None, ("gain",)),
            ("propensities", propensities is not None, ("psp",)),
        ):
            if given and formula not in takers:
                raise ValueError(f"{name} applies only to {' and '.join(takers)}, not {formula!r}.")
        if formula == "gain" and gains is None:
            raise ValueError("The utility 'gain' needs gains: Utility('gain', gains=...).")
        arrays = {"label_weights": label_weights, "gains": gains, "propensities": propensities}
        arrays = {name: _copy(value) for name, value in arrays.items() if value is not None}
        self._terms = [{"formula": formula, "weight": 1.0, "beta": float(beta), **arrays}]

    @classmethod
    def _of_terms(cls, terms: list[dict[str, Any]]) -> "Utility":
        utility = cls.__new__(cls)
        utility._terms = terms
        return utility

    def __mul__(self, weight: float) -> "Utility":
        if not isinstance(weight, Real):
            return NotImplemented
        if not 0 <= float(weight) < np.inf:
            raise ValueError(f"A utility's weight must be finite and not negative, not {weight!r}.")
        return self._of_terms([{**term, "weight": term["weight"] * weight} for term in self._terms])

    __rmul__ = __mul__

    def __add__(self, other: "Utility") -> "Utility":
        if not isinstance(other, Utility):
            return NotImplemented
        return self._of_terms(self._terms + other._terms)

    def __call__(self, tp: Any, pp: Any, cp: Any, n: float, *, k: int | None = None) -> float:
        """Return the utility of per-label counts over n rows. Only precision needs ``k``."""
        tp, pp, cp = (np.atleast_1d(np.asarray(count, np.float64)) for count in (tp, pp, cp))
        if tp.ndim != 1 or not tp.shape == pp.shape == cp.shape:
            raise ValueError("tp, pp and cp must be vectors with one count for each label.")
        return Objective(self, len(tp), check_k(k), lambda values, _: values).value(tp, pp, cp, n)

    def __repr__(self) -> str:
        return " + ".join(map(_show, self._terms))


def _copy(values: Any) -> Any:
    """Return an array, or a dict if the values are keyed by label."""
    keys, numbers = keys_of(values), np.array(without_keys(values), float)
    return numbers if keys is None else dict(zip(keys, numbers.tolist(), strict=True))


def _show(term: dict[str, Any]) -> str:
    parts = [getattr(term["formula"], "__name__", repr(term["formula"]))]
    parts += [f"beta={term['beta']:g}"] * (term["beta"] != 1)
    parts += [f"{name}=..." for name in _PER_LABEL if name in term]
    return f"{term['weight']:g} * " * (term["weight"] != 1) + f"Utility({', '.join(parts)})"


def as_utility(utility: Any, macro_weight: float = 1.0, propensities: Any = None) -> Utility:
    """Return (1 - macro_weight) * precision + macro_weight * utility, with default propensities."""
    if not isinstance(macro_weight, Real) or not 0 <= float(macro_weight) <= 1:
        raise ValueError(f"macro_weight must be a number from 0 to 1, but is {macro_weight!r}.")
    utility = utility if isinstance(utility, Utility) else Utility(utility)
    if macro_weight != 1:
        utility = (1 - macro_weight) * Utility("precision") + macro_weight * utility
    defaults = {} if propensities is None else {"propensities": propensities}
    return Utility._of_terms(
        [(defaults if t["formula"] == "psp" else {}) | t for t in utility._terms]
    )


def make_objective(
    utility: Utility, vocabulary: LabelVocabulary, k: int | None, smoothing: float = 0.0
) -> Objective:
    if not isinstance(smoothing, Real) or not 0 <= float(smoothing) < np.inf:
        raise ValueError(f"smoothing must be a number that is not negative, but is {smoothing!r}.")

    def read(values: Any, name: str) -> Any:
        return in_column_order(values, vocabulary, name)

    return Objective(utility, len(vocabulary), k, read, float(smoothing))
