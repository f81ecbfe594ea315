"""Read and write model files, with the record of how the training file was read."""

from typing import Any

import joblib

from skxmlc._core.files import whole_file
from skxmlc.adapter import final_estimator
from skxmlc.datasets import fault


def write_model(model: Any, path: str, read_options: dict[str, Any]) -> None:
    """`read_options` is plain data, and becomes the model's public `read_options_`."""
    model.read_options_ = read_options
    with whole_file(path) as file:
        joblib.dump(model, file)


def read_model(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            model = joblib.load(file)
        except Exception as error:  # Unpickling a damaged file can raise anything.
            raise fault(
                path, None, f"cannot be loaded as a model ({type(error).__name__}: {error})"
            ) from None
    if not hasattr(final_estimator(model), "label_counts_"):
        raise fault(path, None, f"holds a {type(model).__name__}, not a fitted skxmlc model.")
    return getattr(model, "best_estimator_", model)


def read_options_of(model: Any) -> dict[str, Any]:
    """Return how a model's training file was read; nothing if it was fitted in Python."""
    if hasattr(model, "_input_format"):  # Version 0.1 recorded only LIBSVM's numbering.
        return {"format": model._input_format}
    return getattr(model, "read_options_", {})
