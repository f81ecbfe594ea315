"""The parts of the docstring that the meta-estimators share."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)

_PARTS = {
    "estimator": """estimator : estimator, "precomputed" or None, default=None
    The source of probabilities; None is ``PLTClassifier()``. With "precomputed", ``X`` is their
    matrix. A ``FrozenEstimator`` is never refitted.""",
    "k": """k : int or None, default=5
    How many labels a row gets. None gives every candidate that gains something.""",
    "utility": """utility : str, callable or Utility, default="macro_f1"
    What to maximise; see :class:`Utility`.
macro_weight : float, default=1.0
    Maximise ``(1 - macro_weight) * precision@k + macro_weight * utility``.""",
    "at_most": """at_most : bool, default=False
    Leave out labels that gain nothing, so that a row may get fewer than k.""",
    "search": """search : {"candidates", "tree"}, default="candidates"
    Choose among the base's top candidates, or among all labels by BF* search in a tree.""",
    "common": """n_candidates : int, default=None
    How many labels of a row are considered: by default all of a sparse output, and 100 of a
    dense one.
sparse_output : bool or "auto", default="auto"
    Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
random_state : int, RandomState or None, default=None
    Seeds this estimator, and any part of the base that has no seed.""",
    "attributes": """estimator_ : estimator or "precomputed"
    The fitted base.
classes_ : ndarray of shape (n_labels,)
    The id of each column.
label_vocabulary_ : LabelVocabulary
    The same labels, with their names.
label_counts_ : ndarray of shape (n_labels,)
    Each label's (weighted) number of training rows: the base's, if it keeps them.
n_samples_fit_ : float
    The (weighted) number of training rows.""",
}


def with_shared_docs(cls: Class) -> Class:
    """Replace each line `<name>` of the class's docstring, keeping its indentation."""
    lines = []
    for line in (cls.__doc__ or "").splitlines():
        part = _PARTS[line.strip()[1:-1]] if line.strip().startswith("<") else line.strip()
        lines += [line[: len(line) - len(line.lstrip())] + piece for piece in part.split("\n")]
    cls.__doc__ = "\n".join(lines)
    return cls
