"""ARFF files, with Mulan's or MEKA's way of saying which attributes are labels."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from skxmlc._core.dtypes import VALUE, Csr, offsets_of
from skxmlc._core.messages import require
from skxmlc._core.sparse import make_csr
from skxmlc.datasets._cells import as_flag
from skxmlc.datasets._files import File, caution, fault, naming, opened
from skxmlc.labels import LabelSets, preview_names

_PART = re.compile(r"[-_.](train|test|valid|dev)\w*$", re.IGNORECASE)
# MEKA's options follow a colon. Weka's filters add theirs to the name with no spaces between.
_MEKA = re.compile(r":(?:.*?\s)??-C\s*(-?\d+)")


def mulan_labels_file(path: Any) -> Path | None:
    """Return the XML file beside an ARFF file: yeast.xml serves yeast-train.arff too."""
    if path is None:
        return None
    stem = re.sub(r"\.arff(\.\w+)?$", "", Path(path).name, flags=re.IGNORECASE)
    files = (Path(path).with_name(f"{name}.xml") for name in (stem, _PART.sub("", stem)))
    return next((file for file in files if file.is_file()), None)


def _parse(path: File) -> dict[str, Any]:
    """Each row maps attributes to values. A nominal value is its place among the declared ones."""
    arff, text = require("arff", "arff"), path.text
    is_sparse = re.search(r"^[ \t]*@data\s*+(%.*+\s*+)*+\{", text, re.IGNORECASE | re.MULTILINE)
    errors = arff.ArffException, ValueError, IndexError, OverflowError
    with naming(path, "this is not a readable ARFF file ({})", errors):
        content = arff.loads(text, True, arff.LOD if is_sparse else arff.DENSE_GEN)
        if not is_sparse:
            content["data"] = [{at: v for at, v in enumerate(r) if v != 0} for r in content["data"]]
    if not content["data"]:
        raise fault(path, None, "there are no rows below @data.")
    return content


def _names_in_xml(path: Any) -> set[str]:
    with naming(path, "this is not a readable XML file ({}).", ElementTree.ParseError):
        elements = ElementTree.fromstring(File(path).content).iterfind(".//{*}label")
    return {element.get("name", "") for element in elements}


def _label_attributes(path: Any, content: dict[str, Any], labels: Any, earlier: Any) -> list[int]:
    names = [name for name, _ in content["attributes"]]
    if labels is None and (meka := _MEKA.search(content["relation"])):
        labels = int(meka[1])
    labels = (mulan_labels_file(path.path) or earlier) if labels is None else labels
    if labels is None:
        cause = "nothing says which attributes are labels: @relation has no ': -C', and no XML file"
        advice = "Name Mulan's XML file, or count the labels (--labels)."
        raise fault(path, None, f"{cause} has the same name. {advice}")
    if isinstance(labels, int | np.integer):
        if not 0 < (n := abs(labels := int(labels))) < len(names):
            raise fault(path, None, f"{n} of its {len(names)} attributes cannot be labels.")
        return list(range(labels) if labels > 0 else range(len(names) + labels, len(names)))
    listed = set(labels) if isinstance(labels, list) else _names_in_xml(labels)
    # The ARFF parser leaves the backslash of an escaped quote in an attribute's name.
    found = {name: at for at, raw in enumerate(names) if (name := _unescaped(raw)) in listed}
    if not listed or listed - set(found):
        lacking = preview_names(sorted(listed - set(found))) or "any label"
        raise fault(path, None, f"there is no attribute for {lacking}.")
    return list(found.values())


def _unescaped(name: str) -> str:
    return re.sub(r"\\(['\"%\\])", r"\1", name)


def _numbers_of(kind: Any) -> list[float] | None:
    """Return the number that each nominal value stands for, if they are numbers or yes and no."""
    flags: list[Any] = [as_flag(value) for value in kind]
    try:
        return [float(value) for value in (kind if None in flags else flags)]
    except (ValueError, TypeError):
        return None


def _matrix(path: Any, content: dict[str, Any], attributes: list[int]) -> Csr:
    """A nominal attribute whose values are words gets a column for each of them."""
    width, cells, unlisted = 0, dict[int, Any](), {}
    for at in attributes:
        kind = content["attributes"][at][1]
        if not isinstance(kind, list):
            cells[at] = width
        elif (numbers := _numbers_of(kind)) is None:
            cells[at] = [(width + place, 1.0) for place in range(len(kind))]
            width += len(kind) - 1
        else:
            cells[at] = [(width, number) for number in numbers]
        width += 1
        if isinstance(kind, list) and cells[at][0][1]:
            unlisted[at] = 0  # A row that leaves it out means its first value.
    columns, values, lengths = [], [], []
    for number, row in enumerate(content["data"], 1):
        entries = [(at, value) for at, value in (unlisted | row).items() if at in cells]
        for at, value in entries:
            if value is None or not abs(value) < np.finfo(VALUE).max:
                name = content["attributes"][at][0]
                raise fault(path, None, f"row {number} has no finite value for {name!r}.")
            column, value = cells[at][value] if isinstance(cells[at], list) else (cells[at], value)
            columns.append(column)
            values.append(value)
        lengths.append(len(entries))
    matrix = make_csr(np.array(values, VALUE), np.array(columns, int), offsets_of(lengths), width)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _label_sets(path: Any, content: dict[str, Any], attributes: list[int]) -> LabelSets:
    described = [content["attributes"][at] for at in attributes]
    for name, kind in described:
        if kind == "STRING" or (isinstance(kind, list) and not _numbers_of(kind)):
            raise fault(path, None, f"the label {name!r} must have the values 0 and 1.")
    names, Y = [_unescaped(name) for name, _ in described], _matrix(path, content, attributes)
    if len(wrong := Y.indices[Y.data != 1]):
        raise fault(path, None, f"the label {names[wrong[0]]!r} has values other than 0 and 1.")
    return LabelSets(Y, names)


def read_arff(
    path: File, labels: Any, labelled: bool = True, earlier: Any = None
) -> tuple[Csr, Any]:
    """`earlier` lists the labels of another file, and serves if nothing says which these are."""
    content = _parse(path)
    names, kinds = zip(*content["attributes"], strict=True)
    label_attributes = _label_attributes(path, content, labels, earlier)
    others = sorted(set(range(len(names))) - set(label_attributes))
    if texts := [names[at] for at in others if kinds[at] == "STRING"]:
        caution(path, None, f"the string attributes {preview_names(texts)} are left out.")
    y = _label_sets(path, content, label_attributes) if labelled else None
    return _matrix(path, content, [at for at in others if kinds[at] != "STRING"]), y


def load_arff(
    path: Any, *, labels: Any = None, encoding: str | None = None
) -> tuple[Csr, LabelSets]:
    """Read a dense or sparse ARFF file of Mulan or MEKA. This needs the ``arff`` extra.

    Parameters
    ----------
    labels : path or int, default=None
        Mulan's XML file; or how many attributes are labels, the first ones if positive and the
        last ones if negative. By default it is MEKA's ``-C`` after a colon in the relation's name,
        or else the XML file of the same name.
    encoding : str, default=None
        As for :func:`load_table`.

    Returns
    -------
    X : CSR array of float32
        A nominal attribute whose values are words has a column for each. Attributes of type
        string are left out, with a warning.
    y : LabelSets
        The labels are called as their attributes are.

    Examples
    --------
    >>> import io
    >>> from skxmlc.datasets import load_arff
    >>> lines = ["@relation 'r: -C 1'", "@attribute cod {0,1}", "@attribute x real", "@data", "1,2"]
    >>> X, y = load_arff(io.StringIO("\\n".join(lines)))
    >>> X.toarray().tolist(), y.tolist()
    ([[2.0]], [['cod']])
    """
    return read_arff(opened(path, encoding), labels)
