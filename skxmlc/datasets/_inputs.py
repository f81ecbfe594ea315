"""Read a file of any kind for a command: texts, features, a log, or another system's scores."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.sparse import column_sums, make_csr
from skxmlc.datasets._arff import mulan_labels_file, read_arff
from skxmlc.datasets._description import SETTINGS, Data
from skxmlc.datasets._files import File, caution, fault, naming, one_warning, opened, suffix_of
from skxmlc.datasets._guess import refuse_other_format
from skxmlc.datasets._interactions import looks_like_log, read_interactions
from skxmlc.datasets._matrices import as_labels, load_libsvm, load_matrices, load_scores, load_xmlc
from skxmlc.datasets._table import read_table
from skxmlc.labels import (
    LabelSets,
    LabelVocabulary,
    as_number,
    column_numbers,
    move_columns,
    read_target,
)

_FEATURE_LINE = re.compile(r"\d+ \d+ \d+|([\d, ]* )?\d+:[-+.\deE]+( \d+:[-+.\deE]+)*")
_PAIRS = re.compile(r"\d+:[-+.\deE]*( \d+:[-+.\deE]*)*( \d+)?")
TWO_NUMBERS = re.compile(r"[0-9]+[ \t]+[0-9]+")
# How the repository, and PECOS, name the labels of a feature matrix.
_LABEL_FILES = (r"X_Xf(?=\.)", "X_Y"), (r"^X(?=[._])", "Y"), (r"(?<=[._])X(?=\.)", "Y")
# A file may number this many more labels, or columns of scores, than it has entries. Beyond that
# only the used ones are kept.
_MOST_UNUSED_LABELS, _MOST_UNUSED_COLUMNS = 100_000, 1_000_000


def open_input(path: str, encoding: str | None = None) -> File:
    """Open a path, or standard input for "-"."""
    stdin = getattr(sys.stdin, "buffer", sys.stdin)
    return opened(File(stdin, "standard input") if path == "-" else path, encoding)


def _sparse_format(file: File, expects_texts: bool, of_rows: str) -> str | None:
    """Return "matrix", "arff" or, for sparse rows, the format `of_rows`; None for other files."""
    if by_name := {".npz": "matrix", ".npy": "matrix", ".arff": "arff"}.get(file.suffix):
        return by_name
    if file.container:
        return None
    start = file.utf8(1 << 16).decode(errors="replace")
    lines = [line.split(maxsplit=6) for line in start.splitlines() if line.strip()]
    # Only the start of a line is judged, since the last one may be cut short.
    first, *later = [" ".join(line[:6]) for line in lines if line[0][0] not in "#%"][:4] or [""]
    has_pairs = any(":" in line for line in later)
    if first.lower().startswith("@relation") and not expects_texts:
        return "arff"
    if TWO_NUMBERS.fullmatch(first) and all(map(_PAIRS.fullmatch, later)):
        return "matrix" if has_pairs or not expects_texts else None
    is_numeric = all(re.fullmatch(r"[-+.,:\deE ]*", line.partition("#")[0]) for line in later)
    if not is_numeric or not _FEATURE_LINE.fullmatch(first.partition(" #")[0]):
        return None
    if not has_pairs and any(re.match(r"\d+ \d", line) for line in later):
        return None  # A log of numbers.
    if expects_texts and not (has_pairs and re.search(r":\S+ \d+:|\d \d+:", " | ".join(later))):
        return None  # Such as the text "12:30".
    return of_rows


def files_beside(path: Any) -> list[Path]:
    """Return the files whose names make them the labels of this matrix or ARFF file."""
    if suffix_of(path) == ".arff":
        return list(filter(None, [mulan_labels_file(path)]))
    own = Path(path or "").name
    names = [name for old, new in _LABEL_FILES if (name := re.sub(old, new, own)) != own]
    return list(filter(Path.is_file, map(Path(path or "").with_name, names)))


def keep_columns(matrix: Csr, kept: Array) -> Csr:
    """Return these columns, which are sorted and hold every entry. The width costs nothing."""
    return make_csr(matrix.data, np.searchsorted(kept, matrix.indices), matrix.indptr, len(kept))


def _read_matrices(file: File, labels: Any, needs: str) -> tuple[Any, Any]:
    """Read features and their labels. A matrix is labels by its name, or by holding only 1s."""
    if needs == "rows":
        return load_scores(file), None
    if labels := labels or next(iter(files_beside(file.path)), None):
        return load_matrices(file, labels)
    name = Path(file.name).name
    if needs == "labels" and not any(re.search(features, name) for features, _ in _LABEL_FILES):
        matrix = load_scores(file)
        if re.search(r"(^|[._])Y[._]", name) or (matrix.data == 1).all():
            return None, as_labels(file, matrix)
    cause = "this is one matrix, with no labels beside it. Name the matrix of labels (--labels)."
    raise fault(file, None, cause)


@dataclass(frozen=True)
class Reader:
    """Reads any file of rows: as the user says, and else as a model or an earlier file suggests."""

    settings: dict[str, Any]
    form: str = "auto"  # Or "table", "log", "xmlc", "libsvm", "matrix" or "arff".
    labels: str | None = None  # Names the labels of a matrix or of an ARFF file.
    like: Mapping[str, Any] = field(default_factory=dict)  # How the earlier file was read.
    kind: str | None = None  # What the model takes: "texts", "features" or "log".
    known: LabelVocabulary | None = None  # The model's labels.
    n_features: int | None = None

    @one_warning()
    def read(self, path: str, needs: str = "both", classes: Any = None) -> Data:
        """Read a file whose "rows", "labels" or "both" a command `needs`."""
        file, settings = open_input(path, self.settings.get("encoding")), self.settings
        form = self._form_of(file) if self.form == "auto" or self.kind == "log" else self.form
        kind = {"table": "texts", "log": "log"}.get(form, "features")
        if self.kind not in (None, kind):
            cause = f"the model was trained on {self.kind}, but this does not look like that"
            raise fault(file, None, f"{cause} (see --input-format).")
        if self.labels is not None and form not in ("matrix", "arff"):
            raise fault(file, None, "--labels is for a matrix or ARFF file, and this is neither.")
        if kind == "features":
            data = self._read_features(file, form, needs, classes)
        elif wrong := settings.keys() - SETTINGS["log" if kind == "log" else "rows"].keys():
            flags = "--user-column and --item-column" if kind == "log" else "--text-column"
            cause = f"a {form} has no {min(wrong).replace('_', ' ')}."
            raise fault(file, None, f"{cause} Name its columns with {flags}.")
        elif kind == "log":
            data = read_interactions(file, settings, classes, like=self.like)
        else:
            data = self._read_texts(file, needs != "rows", classes)
        return data._replace(path=path, kind=kind)

    def _form_of(self, file: File) -> str:
        """Tell the format by the settings, the model, or the content."""
        keys, earlier = self.settings.keys(), self.like.get("format")
        if "log" in (self.kind, earlier) or keys & (SETTINGS["log"].keys() - SETTINGS["rows"]):
            return "log"
        of_rows = "matrix" if self.labels else "libsvm" if earlier == "libsvm" else "xmlc"
        if "format" not in keys and (form := _sparse_format(file, self.kind == "texts", of_rows)):
            return form
        is_open = not (self.kind or self.like) and keys <= SETTINGS["log"].keys()
        return "log" if is_open and looks_like_log(file, self.settings) else "table"

    def _read_texts(self, file: File, labelled: bool, classes: Any) -> Data:
        given = self.settings | ({} if labelled else {"label_column": None})
        try:
            return read_table(file, given, classes, labelled, self.like, self.known)
        except ValueError as error:
            if self.kind or looks_like_log(file, {}) is False:
                raise
            advice = "If it is a log of users and items, add --input-format log."
            raise ValueError(f"{error} {advice}") from None

    def _read_features(self, file: File, form: str, needs: str, classes: Any) -> Data:
        reading, labels = dict[str, Any](format=form), self.labels
        if "id_column" in self.settings and needs == "rows":
            raise fault(file, None, "--id-column is for tables, and this file holds features.")
        if form == "matrix":
            X, y = _read_matrices(file, labels, needs)
        elif form == "arff":
            told = int(labels) if labels and re.fullmatch(r"-?\d+", labels) else labels
            X, y = read_arff(file, told, needs != "rows", self.like.get("label_attributes"))
            reading["label_attributes"] = y and y.classes.tolist()
            if classes is not None:
                y = LabelSets(y, classes, drop_unknown=bool(self.settings.get("drop_unknown")))
        else:
            load: Any = load_xmlc if form == "xmlc" else load_libsvm
            X, y = load(file, n_labels=classes and len(classes))
        if width := self.n_features:
            if X.shape[1] > width:
                found = f"{file} has {X.shape[1]:,} features, but training had {width:,}."
                warn(f"{found} The rest are ignored.")
            X.resize(X.shape[0], width)
        if needs != "rows" and not isinstance(y, LabelSets):
            reading["n_label_numbers"] = y.shape[1] if classes is None else None
            y = self._label_sets(file, y, classes)
        return Data(X, None if needs == "rows" else y, None, reading)

    def _label_sets(self, file: File, Y: Csr, classes: Any) -> LabelSets:
        """Name a matrix's columns by `classes`, or else by a model's labels if they fit."""
        own, width = self.known, Y.shape[1]
        if classes is not None:
            if width != len(classes):
                raise fault(file, None, f"it has {width} labels, but {len(classes)} are listed.")
            return LabelSets(Y, classes)
        # A model that kept only the used label numbers is matched by those numbers.
        if own is not None and max(width, self.like.get("n_label_numbers") or 0) <= len(own):
            Y.resize(Y.shape[0], len(own))
            return LabelSets(Y, own)
        if width <= _MOST_UNUSED_LABELS + Y.nnz:
            return LabelSets(Y)
        used = np.unique(Y.indices)
        warn(
            f"{file} numbers {width:,} labels, but uses only {len(used):,}. The rest are left out, "
            "and the used ones keep their numbers."
        )
        return LabelSets(keep_columns(Y, used), used)


def filled_lines(file: File) -> list[str]:
    return list(filter(None, map(str.strip, file.text.split("\n"))))


def read_classes(file: File) -> LabelVocabulary:
    """Read every label from a line of its own, just as it stands."""
    refuse_other_format(file, "A vocabulary goes with --vocabulary.")
    if not (ids := filled_lines(file)):
        raise fault(file, None, "the file is empty. List every label, one per line.")
    with naming(file):
        return LabelVocabulary(ids)


def _as_columns(file: Any, y: LabelSets, scores: Any, width: int) -> list[int] | None:
    """Return a file's labels as column numbers of the scores, if they all are."""
    numbers = [as_number(label) for label in y.classes.tolist()]
    if all(type(number) is int and 0 <= number < width for number in numbers):
        return numbers
    if y.classes.dtype.kind == "i":
        cause = f"it has labels up to {y.classes.max()}, but the columns of {scores} count from 0"
        raise fault(file, None, f"{cause} to {width - 1}.")
    return None


def _labels_of_scores(
    scores: Any, matrices: Sequence[Csr], files: Sequence[tuple[Any, LabelSets]], k: int
) -> LabelVocabulary:
    """Name the columns of score matrices: by numbers, or by the sorted labels of the first file."""
    width = matrices[0].shape[1]
    if files and _as_columns(*files[0], scores, width) is None:
        if len(labels := files[0][1].vocabulary) != width:
            raise ValueError(
                f"There are {len(labels)} label names, but {scores} has {width} columns. List "
                "every column's name, in order, with --classes."
            )
        doubt = f"its columns are taken for the sorted labels of {files[0][0]}."
        caution(scores, None, doubt, "--classes")
        return labels
    if width <= _MOST_UNUSED_COLUMNS + sum(matrix.nnz for matrix in matrices):
        return LabelVocabulary(np.arange(width)) if files else column_numbers(width)
    used = [np.array(_as_columns(*file, scores, width) or [], int) for file in files]
    kept = np.unique(np.concatenate([np.arange(k), *used, *(one.indices for one in matrices)]))
    warn(
        f"{scores} has {width:,} columns, but nearly all are unused. Only {len(kept):,} are "
        "counted as labels, and they keep their numbers."
    )
    return LabelVocabulary(kept)


class Scores(NamedTuple):
    """Other systems' scores, with what further files say of their columns."""

    matrices: list[Csr]  # For each system its scores, and then any of held-out rows.
    labels: LabelVocabulary
    counts: Any  # Each label's number of training rows, or None.
    n_train_rows: int
    width: int | None  # The file's number of columns, if only the used ones were kept.
    truth: Any  # The LabelSets of the held-out rows, or else of the scored ones, or None.


def read_scores(
    reader: Reader, paths: list[str], labels: Any, train: str | None, truth: str | None, k: int
) -> Scores:
    """Read score matrices and their system's `train` file, whose columns `labels` may name.

    The file `truth` labels the second matrix, or else the only one.
    """
    matrices = [load_scores(open_input(paths[0]), n_labels=labels and len(labels))]
    width, is_held_out = matrices[0].shape[1], len(paths) > 1
    matrices += [load_scores(path, n_labels=width) for path in paths[1:]]
    files, main = [], train if is_held_out else truth or train
    for path in filter(None, (train, truth)):
        # Test rows may have labels that the system lacks. They count as misses.
        listed = labels if is_held_out or path == train else None
        own = reader if path == main else replace(reader, labels=None)
        _, y, _, reading, *_ = own.read(path, "labels", listed)
        if labels is not None and reading.get("n_label_numbers"):
            if (last := y.classes.max(initial=0)) >= len(labels):
                raise ValueError(f"{path} has labels up to {last}, but {len(labels)} are listed.")
            y = LabelSets(move_columns(y.to_indicator(), y.classes, len(labels)), labels)
        files.append((path, y))
        reader = replace(reader, like=reading)
    sizes = [(path, matrix.shape[0]) for path, matrix in zip(paths, matrices, strict=True)]
    pairs = [(sizes[is_held_out], (truth, len(y)))] if truth else []
    for (one, n), (other, m) in pairs + list(zip(sizes[2:], sizes, strict=False)):
        if n != m:
            raise ValueError(f"{one} has {n} rows, but {other} has {m}.")
    labels = labels or _labels_of_scores(paths[0], matrices, files, min(k, width))
    if len(labels) < width:
        matrices = [keep_columns(matrix, labels.ids) for matrix in matrices]
    counts, n_rows = None, 0
    if train:
        known = read_target(files[0][1]).on_labels(labels)
        labels, counts, n_rows = known.vocabulary, column_sums(known.indicator), len(files[0][1])
    y = read_target(y).on_labels(labels).as_label_sets() if is_held_out else truth and y
    return Scores(matrices, labels, counts, n_rows, width if len(labels) < width else None, y)
