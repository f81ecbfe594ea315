"""Every name that skxmlc takes from a private part of scikit-learn."""

from sklearn.base import _fit_context as fit_context
from sklearn.metrics._scorer import _BaseScorer as BaseScorer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._metadata_requests import _routing_enabled as routing_enabled
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.metaestimators import _BaseComposition as Composition
from sklearn.utils.validation import _check_method_params as index_params
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "BaseScorer",
    "Composition",
    "HasMethods",
    "Interval",
    "StrOptions",
    "fit_context",
    "index_params",
    "num_samples",
    "routing_enabled",
    "safe_indexing",
]
