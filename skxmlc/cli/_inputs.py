"""Read what a command's arguments name."""

import io
import re
import sys
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from skxmlc.adapter import final_estimator
from skxmlc.datasets import (
    encoding_of,
    fault,
    load_libsvm,
    load_table,
    load_texts,
    load_vocabulary,
    load_xmlc,
    open_bytes,
    read_text,
)
from skxmlc.labels import LabelSets, LabelVocabulary, Ranking, make_ranking, preview_names

_FEATURE_LINE = re.compile(r"\d+ +\d+ +\d+|[\d, ]*(\s*\d+:[-+.\deE]+)+")


def _openable(path: str) -> Any:
    """Return a function that gives the source anew each time, which a pipe cannot do itself."""
    if path != "-" and (Path(path).is_file() or not Path(path).exists()):
        return lambda: path
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()

    def reopen() -> io.BytesIO:
        stream = io.BytesIO(content)
        stream.name = "standard input" if path == "-" else path
        return stream

    return reopen


def _holds_features(source: Any) -> bool:
    with open_bytes(source) as file:
        start = file.read(4096)
    lines = start.decode(encoding_of(start), "replace").splitlines()
    filled = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    # Only the start of a line is judged, since the last one may be cut short.
    starts = [" ".join(tokens[:6]) for tokens in filled[: 2 if len(start) < 4096 else 1]]
    return (
        bool(starts)
        and _FEATURE_LINE.fullmatch(starts[0]) is not None
        and all(re.fullmatch(r"[-+.,:\deE ]*", later) for later in starts[1:])
    )


def fit_to_model(path: str, X: Any, n_features: int) -> None:
    """Features that training never had carry no weight."""
    if X.shape[1] > n_features:
        warnings.warn(
            f"{path} has {X.shape[1]:,} features, but training had {n_features:,}. "
            "The rest are ignored.",
            stacklevel=2,
        )
    X.resize(X.shape[0], n_features)


def read_data(
    args: Namespace, path: str, *, labelled: bool = True, classes: Any = None, model: Any = None
) -> tuple[Any, Any]:
    """Return texts or features, and their `LabelSets`. A `model` settles which, and the shape."""
    source, form = _openable(path), args.input_format
    takes_text = not hasattr(model, "n_features_in_")
    if form == "auto":
        features = getattr(model, "_input_format", "xmlc")
        form = features if _holds_features(source()) else "table"
    if model is not None and takes_text != (form == "table"):
        raise fault(
            source(),
            None,
            f"the model was trained on {'texts' if takes_text else 'features'}, but this does not "
            "look like that (see --input-format).",
        )
    if form == "table":
        options = {
            "text_column": args.text_column,
            "delimiter": args.delimiter,
            "encoding": args.encoding,
        }
        if not labelled:
            return load_texts(source(), **options), None
        return load_table(
            source(),
            classes,
            label_column=args.label_column,
            label_separator=args.label_separator,
            **options,
        )
    load = partial(load_xmlc if form == "xmlc" else load_libsvm, n_labels=classes and len(classes))
    X, Y = load(source())
    if model is not None:
        fit_to_model(path, X, model.n_features_in_)
        classes = model.classes_ if Y.shape[1] <= len(model.classes_) else None
        Y.resize(Y.shape[0], max(Y.shape[1], len(model.classes_)))
    return X, LabelSets(Y, classes)


def read_classes(args: Namespace) -> LabelVocabulary | None:
    """Return the labels of --classes, or else of --vocabulary, with the vocabulary's names."""
    vocabulary = read_vocabulary(args)
    if args.classes is None:
        return vocabulary
    lines = map(str.strip, read_text(args.classes, args.encoding).split("\n"))
    listed = LabelVocabulary([line for line in lines if line])
    return listed if vocabulary is None else listed.described_by(vocabulary)


def read_vocabulary(args: Namespace) -> LabelVocabulary | None:
    if args.vocabulary is None:
        return None
    return load_vocabulary(args.vocabulary, encoding=args.encoding)


def with_names(args: Namespace, ranking: Ranking) -> Ranking:
    """Let --vocabulary name the labels of a saved model."""
    names, own = read_vocabulary(args), ranking.vocabulary
    if names is None:
        return ranking
    if (names.columns_of(own.ids) < 0).all():
        raise fault(
            args.vocabulary, None, f"it has none of the model's labels ({preview_names(own)})."
        )
    return make_ranking(
        ranking.indices, ranking.scores, ranking.probabilities, own.described_by(names)
    )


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
