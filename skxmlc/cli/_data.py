"""Read the rows that a command's arguments name: texts or features, and their labels."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.sparse import make_csr
from skxmlc.adapter import Source
from skxmlc.cli._describe import table_settings
from skxmlc.cli._logs import hint_at_log, is_log, read_log_file, shown_and_true
from skxmlc.cli._model_files import read_options_of
from skxmlc.cli._sources import detect_format, holds_labels, label_file, reopener
from skxmlc.datasets import (
    as_label_matrix,
    fault,
    load_libsvm,
    load_matrices,
    load_scores,
    load_xmlc,
    read_arff,
    read_table,
)
from skxmlc.labels import LabelSets, LabelVocabulary

# If a file numbers this many more labels than it has positives, only the used ones are kept.
_MOST_UNUSED_LABELS = 100_000


class Data(NamedTuple):
    X: Any  # A list of texts, a CSR array, a log, or None for a file that has only labels.
    y: Any  # LabelSets, or None if they were not asked for.
    ids: list[Any] | None
    reading: dict[str, Any]  # How the file was read.
    source: Any = None  # Opens a log again.


def keep_columns(matrix: Csr, kept: Array) -> Csr:
    """Return these columns, which are sorted and hold every entry. The width costs nothing."""
    return make_csr(matrix.data, np.searchsorted(kept, matrix.indices), matrix.indptr, len(kept))


def fit_to_model(path: str, X: Csr, n_features: int) -> None:
    """Features that training never had carry no weight."""
    if X.shape[1] > n_features:
        warn(
            f"{path} has {X.shape[1]:,} features, but training had {n_features:,}. "
            "The rest are ignored."
        )
    X.resize(X.shape[0], n_features)


def _label_sets(path: str, Y: Csr, classes: Any, own: LabelVocabulary | None) -> LabelSets:
    """Name a matrix's columns by `classes`, or else by a model's `own` labels if they fit."""
    if classes is not None:
        if Y.shape[1] != len(classes):
            raise fault(path, None, f"it has {Y.shape[1]} labels, but {len(classes)} are listed.")
        return LabelSets(Y, classes)
    if own is not None and Y.shape[1] <= len(own):
        Y.resize(Y.shape[0], len(own))
        return LabelSets(Y, own)
    if Y.shape[1] <= _MOST_UNUSED_LABELS + Y.nnz:
        return LabelSets(Y)
    used = np.unique(Y.indices)
    warn(
        f"{path} numbers {Y.shape[1]:,} labels, but uses only {len(used):,}. The rest are left "
        "out, and the used ones keep their numbers."
    )
    return LabelSets(keep_columns(Y, used), used)


def _read_matrices(source: Any, path: str, labels: Any, needs: str) -> tuple[Any, Any]:
    if needs == "rows":
        return load_scores(source), None
    if labels is not None:
        return load_matrices(source, labels)
    if needs == "labels" and holds_labels(path, matrix := load_scores(source)):
        return None, as_label_matrix(source, matrix)
    raise fault(
        source,
        None,
        "this is one matrix, with no labels beside it. Name the matrix of labels (--labels).",
    )


def _refuse_other_kind(source: Any, model: Any, form: str) -> None:
    takes_text = not hasattr(model, "n_features_in_")
    if takes_text != (form == "table"):
        raise fault(
            source,
            None,
            f"the model was trained on {'texts' if takes_text else 'features'}, but this does not "
            "look like that (see --input-format).",
        )


def read_data(
    args: Namespace,
    path: str,
    *,
    needs: str = "both",
    classes: Any = None,
    model: Any = None,
    like: Mapping[str, Any] | None = None,
    labels: str | None = None,
) -> Data:
    """Read a file whose "rows", "labels" or "both" a command `needs`.

    It is read like the training file of `model`, or as `like` records, unless a flag says
    otherwise. `labels` is the value of --labels for this file.
    """
    source, form = reopener(path), args.input_format
    like = read_options_of(model) if like is None else like
    own = None if model is None else Source(model).estimator.label_vocabulary_
    if is_log(args, source(), model, like):
        log, reading = read_log_file(args, source(), like, classes)
        return Data(log, log, log.users.tolist(), reading, source)
    if form == "auto" and "format" in table_settings(args):
        form = "table"
    elif form == "auto":
        expects_texts = needs == "rows" and not hasattr(model, "n_features_in_")
        form = detect_format(source(), like.get("format"), expects_texts, labels is not None)
    if model is not None:
        _refuse_other_kind(source(), model, form)
    if labels is not None and form not in ("matrix", "arff"):
        raise fault(
            source(), None, "--labels is for a matrix or an ARFF file, and this is neither."
        )
    if form == "table":
        given = table_settings(args) | ({"label_column": None} if needs == "rows" else {})
        try:
            table = read_table(
                source(), given, classes, labelled=needs != "rows", like=like, known=own
            )
        except ValueError as error:
            raise ValueError(f"{error}{'' if model else hint_at_log(source())}") from None
        return Data(table.texts, table.labels, table.ids if args.id_column else None, table.reading)
    if args.id_column is not None and needs == "rows":
        raise fault(source(), None, "--id-column is for tables, and this file holds features.")
    beside, reading = label_file(path, labels, form), dict[str, Any](format=form)
    if form == "matrix":
        X, y = _read_matrices(source(), path, beside, needs)
    elif form == "arff":
        earlier = like.get("label_attributes")
        X, y = read_arff(source(), beside, args.encoding, labelled=needs != "rows", earlier=earlier)
        reading["label_attributes"] = y and y.classes.tolist()
        y = y if classes is None else LabelSets(y, classes, drop_unknown=bool(args.drop_unknown))
    else:
        load: Any = {"xmlc": load_xmlc, "libsvm": load_libsvm}[form]
        X, y = load(source(), n_labels=classes and len(classes))
    if model is not None:
        fit_to_model(path, X, model.n_features_in_)
    if needs != "rows" and not isinstance(y, LabelSets):
        reading["n_label_numbers"] = y.shape[1] if classes is None else None
        # A model that kept only the used label numbers is matched by those numbers.
        by_position = own is not None and len(own) >= (like.get("n_label_numbers") or 0)
        y = _label_sets(path, y, classes, own if by_position else None)
    return Data(X, None if needs == "rows" else y, None, reading)


def with_history(args: Namespace, model: Any, data: Data) -> Data:
    """Make a log's items the truth, and the users' earlier ones the rows. Other data stay."""
    if data.reading["format"] == "log":
        X, y = shown_and_true(args, model, data.X, data.reading)
        return data._replace(X=X, y=y)
    if args.history is not None:
        raise ValueError(f"--history is for a recommender, and {args.model} holds none.")
    return data
