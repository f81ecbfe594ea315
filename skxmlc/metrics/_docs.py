"""The part of the docstring that all metrics at k share."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Any, TypeVar

Metric = TypeVar("Metric", bound=Callable[..., Any])

_PARAMETERS = """

Parameters
----------
y_true : LabelSets, rows of names, indicator matrix or one class a row
    The true labels.
y_pred : Ranking, score matrix, ranked lists, or the output of ``predict``
    The prediction. Names are matched by name, and matrices by column.
k : int, array-like of shape (n_rows,) or None, default=5
    How many labels of each row count. None counts all, and scores above 0.5.
labels : sequence or "present", default=None
    The labels that count: by default all, with "present" those in ``y_true``.
sample_weight : array-like of shape (n_rows,), default=None
    The weight of each row.
exclude : list of labels, LabelSets, rows of labels or sparse matrix, default=None
    Labels to take out of both sides, for all rows or for each. Later predictions move up.
"""
_EXAMPLE = """
Examples
--------
>>> from skxmlc.metrics import {name}
>>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
>>> round({name}(y_true, y_pred, k=2{arguments}), 3)
{result}
"""


def documented(
    result: float, arguments: str = "", parameters: str = ""
) -> Callable[[Metric], Metric]:
    """Add the shared parameters, the metric's own, and an example that gives `result`."""

    def decorate(metric: Metric) -> Metric:
        own = cleandoc("\n" + parameters) + "\n" if parameters else ""
        example = _EXAMPLE.format(name=metric.__name__, arguments=arguments, result=result)
        metric.__doc__ = cleandoc(metric.__doc__ or "") + _PARAMETERS + own + example
        return metric

    return decorate
