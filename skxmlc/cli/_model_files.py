"""Read and write model files, with the record of how the training file was read."""

import os
from typing import Any

import joblib

from skxmlc._core.files import whole_file
from skxmlc.adapter import Source
from skxmlc.datasets import fault
from skxmlc.saving import load_model, save_model


def is_named_safe(path: str) -> bool:
    """A link counts by its own name, and by that of the file behind it."""
    return any(name.lower().endswith(".skxmlc") for name in (path, os.path.realpath(path)))


def is_safe_file(path: str) -> bool:
    """Tell whether a file is for `load_model`. One that was renamed still starts as a zip does."""
    if is_named_safe(path) or not os.path.isfile(path):
        return is_named_safe(path)
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def write_model(
    model: Any, path: str, read_options: dict[str, Any], *, safe: bool = False, shown: Any = None
) -> None:
    """`read_options` is plain data, and becomes the model's public `read_options_`.

    `safe` asks for the format of `save_model` whatever the name. An error names `shown`.
    """
    model.read_options_ = read_options
    if safe or is_named_safe(path):
        try:
            save_model(model, path)
        except TypeError as error:  # A pickle from Python may hold the user's own code.
            raise fault(shown or path, None, str(error)) from None
        return
    with whole_file(path) as file:
        joblib.dump(model, file)


def _unpickle(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            return joblib.load(file)
        except Exception as error:  # Unpickling a damaged file can raise anything.
            raise fault(
                path, None, f"cannot be loaded as a model ({type(error).__name__}: {error})"
            ) from None


def read_content(path: str) -> Any:
    """Return all that the file holds: a model, or a fitted search around one."""
    model = load_model(path) if is_safe_file(path) else _unpickle(path)
    if not hasattr(Source(model).estimator, "label_counts_"):
        raise fault(path, None, f"holds a {type(model).__name__}, not a fitted skxmlc model.")
    return model


def model_in(content: Any) -> Any:
    return getattr(content, "best_estimator_", content)


def read_model(path: str) -> Any:
    return model_in(read_content(path))


def read_options_of(model: Any) -> dict[str, Any]:
    """Return how a model's training file was read; nothing if it was fitted in Python."""
    if hasattr(model, "_input_format"):  # Version 0.1 recorded only LIBSVM's numbering.
        return {"format": model._input_format}
    return getattr(model, "read_options_", {})
