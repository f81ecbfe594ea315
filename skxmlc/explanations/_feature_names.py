"""Follow the names of features through a pipeline."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skxmlc.labels import is_frame


def _names_after(step: Any, names: Any) -> Any:
    """A step that cannot name its output, such as a hashing one, leaves the features nameless."""
    if step in (None, "passthrough"):
        return names
    try:
        return step.get_feature_names_out(names)
    except (AttributeError, ValueError):
        return None


def final_feature_names(model: Any, X: Any, names: Any) -> Any:
    """Return the names of what the final estimator receives, or None. `names` are those of X."""
    if names is None and is_frame(X) and all(isinstance(name, str) for name in X.columns):
        names = list(X.columns)
    if isinstance(model, FrozenEstimator):
        return final_feature_names(model.estimator, None, names)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            names = _names_after(step, names)
        return final_feature_names(model[-1], None, names)
    best = getattr(model, "best_estimator_", None)
    return names if best is None else final_feature_names(best, None, names)
