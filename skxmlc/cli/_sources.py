"""What kind of file an argument names, and which other files belong to it."""

import io
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Csr
from skxmlc._core.files import check_writable
from skxmlc.datasets import as_text_file, mulan_labels_file, open_content, suffix_of

_FEATURE_LINE = re.compile(r"\d+ \d+ \d+|([\d, ]* )?\d+:[-+.\deE]+( \d+:[-+.\deE]+)*")
_MATRIX_HEADER = re.compile(r"\d+ \d+")
_PAIRS = re.compile(r"\d+:[-+.\deE]*( \d+:[-+.\deE]*)*( \d+)?")
# How the repository, and PECOS, name the labels of a feature matrix.
_LABEL_FILES = (r"X_Xf(?=\.)", "X_Y"), (r"^X(?=[._])", "Y"), (r"(?<=[._])X(?=\.)", "Y")
_INPUTS = (
    "data", "train", "test", "scores", "held_out", "classes", "vocabulary", "labels", "test_labels",
    "blend", "exclude", "history", "base",
)  # fmt: skip


def reopener(path: str) -> Callable[[], Any]:
    """Return a function that gives the source anew each time, which a pipe cannot do itself."""
    if path != "-" and (Path(path).is_file() or Path(path).is_dir() or not Path(path).exists()):
        return lambda: path
    stdin: Any = getattr(sys.stdin, "buffer", sys.stdin)
    content = stdin.read() if path == "-" else Path(path).read_bytes()

    def reopen() -> Any:
        stream: Any = io.StringIO(content) if isinstance(content, str) else io.BytesIO(content)
        stream.name = "standard input" if path == "-" else path
        return stream

    return reopen


def detect_format(source: Any, earlier: str | None, expects_texts: bool, has_labels: bool) -> str:
    """Return "table", "xmlc", "libsvm", "matrix" or "arff". `earlier` is training's format."""
    if suffix_of(source) in (".npz", ".npy"):
        return "matrix"
    if suffix_of(source) == ".arff":
        return "arff"
    if isinstance(source, str) and Path(source).is_dir():
        return "table"
    with open_content(source) as file, as_text_file(file, errors="replace") as reader:
        text = reader.read(1 << 16)
    lines = [line.split(maxsplit=6) for line in text.splitlines() if line.strip()]
    # Only the start of a line is judged, since the last one may be cut short.
    first, *later = [" ".join(line[:6]) for line in lines if line[0][0] not in "#%"][:3] or [""]
    if first.lower().startswith("@relation") and not expects_texts:
        return "arff"
    has_pairs = any(":" in line for line in later)
    if _MATRIX_HEADER.fullmatch(first) and all(map(_PAIRS.fullmatch, later)):
        return "matrix" if has_pairs or not expects_texts else "table"
    is_numeric = all(re.fullmatch(r"[-+.,:\deE ]*", line.partition("#")[0]) for line in later)
    if not is_numeric or not _FEATURE_LINE.fullmatch(first.partition(" #")[0]):
        return "table"
    if expects_texts and not (has_pairs and re.search(r":\S+ \d+:|\d \d+:", " | ".join(later))):
        return "table"  # Such as the text "12:30".
    return "matrix" if has_labels else "libsvm" if earlier == "libsvm" else "xmlc"


def label_file(path: str, given: str | None, form: str) -> Any:
    """Return what holds the labels of a matrix or an ARFF file: a path, a count, or None."""
    if given is not None:
        return int(given) if form == "arff" and re.fullmatch(r"-?\d+", given) else given
    if form != "matrix" or not Path(path).name:
        return None
    names = (re.sub(old, new, Path(path).name) for old, new in _LABEL_FILES)
    files = (Path(path).with_name(name) for name in names if name != Path(path).name)
    return next((str(file) for file in files if file.is_file()), None)


def holds_labels(path: str, matrix: Csr) -> bool:
    """Tell whether a matrix is labels: by its name, or else by holding only 0 and 1."""
    if any(re.search(features, Path(path).name) for features, _ in _LABEL_FILES):
        return False
    return bool(re.search(r"(^|[._])Y[._]", Path(path).name) or (matrix.data == 1).all())


def check_output(args: Namespace, output: str | None, *more_inputs: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input.

    A new flag that names an input file belongs in `_INPUTS`.
    """
    if output in (None, "-"):
        return
    inputs: list[Any] = list(more_inputs)
    for name in _INPUTS:
        value = getattr(args, name, None)
        for path in filter(None, np.ravel(np.array(value, object))):
            inputs += [path, label_file(path, None, "matrix")]
            if suffix_of(path) == ".arff":
                inputs.append(mulan_labels_file(path))
    for name in "read_as", "vocabulary_as":
        inputs += [path for path in getattr(args, name, None) or () if Path(path).is_file()]
    check_writable(output, inputs)
