"""The estimator."""

import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skxmlc._core.dtypes import INDEX, Array, Csr
from skxmlc._core.sklearn_private import Interval, StrOptions, fit_context
from skxmlc._core.sparse import make_csr
from skxmlc.plt._base import POSITIVE_INTEGER, TreeClassifier
from skxmlc.plt._integrity import check_tree_model
from skxmlc.plt._node_fit import Examples, Settings
from skxmlc.plt._regularisation import INTERCEPT_SHARE, automatic_C, measure_rows
from skxmlc.plt._scoring import Link
from skxmlc.plt._training import train_forest
from skxmlc.tree import ARITY, MAX_LEAVES

_AUTO = StrOptions({"auto"})
_POSITIVE = Interval(Real, 0, None, closed="neither")


class PLTClassifier(TreeClassifier):
    """A probabilistic label tree with an L2-regularised linear model in every node.

    A label's probability is the product of the node probabilities on its path, so the likeliest
    labels are found without scoring the rest.

    Parameters
    ----------
    k : int or None, default=5
        How many labels ``predict`` gives a row. None gives those above ``threshold``.
    threshold : float or array-like of shape (n_labels,), default=None
        Predict only labels whose probability exceeds this: with ``k`` set, at most k. It is 0.5
        when both are None.
    n_candidates : int, default=100
        How many labels a row has in a sparse ``predict_proba``.
    n_trees : int, default=1
        The number of trees whose probabilities are averaged.
    tree : {"kmeans", "random", "huffman", "flat"}, LabelTree or list of them, default="kmeans"
        How trees are built, or your own. A list sets the number of trees.
    arity : int, default=16
        The most children of a node above the leaf groups.
    max_leaves : int, default=128
        The most labels in a leaf group. Multiples of 16 train fastest.
    loss : {"log", "squared_hinge"}, default="log"
        The hinge gives smaller models. Its margin z becomes ``exp(-max(0, 1 - z)**2)``, which
        ranks well but is no calibrated probability.
    reduction : {"none", "pick_one_label"}, default="none"
        "pick_one_label" estimates the chance of being one label drawn from the row's set, which
        is the best order for recall at k.
    C : float or "auto", default="auto"
        The inverse strength of the penalty. A number holds in every node. "auto" is
        ``sqrt(non-zeros a row) * cbrt(node's rows / its positives) / squared row length`` for
        the log loss, and ``1 / squared row length`` for the hinge.
    intercept_scaling : float or "auto", default="auto"
        The value of the constant feature, whose weight is penalised like any other. "auto" is
        0.3 of a row's length for the log loss and a whole one for the hinge.
    tol : float, default=0.4
        A node is done when its dual variables differ from those that its margins imply by less
        than this share of their sum. Lower values rarely change the predictions.
    max_iter : int, default=100
        The most passes of the dual solver, and then the most Newton steps of the primal one.
    weight_threshold : float or "auto", default="auto"
        Weights are dropped unless their size, times a row's length, exceeds this. "auto" is 0.3
        for the log loss and 0.1 for the hinge.
    search : {"exact", "beam"}, default="exact"
        Beam search is faster and may miss labels.
    beam_width : int, default=10
        How many nodes of each level a beam keeps. It widens for a row that would fall short.
    sparse_output : bool or "auto", default="auto"
        Whether ``predict_proba`` is sparse. "auto" follows the form of ``y``.
    n_jobs : int, default=None
        Threads, or workers of the active joblib backend; -1 is all. Results do not depend on it.
    random_state : int, RandomState or None, default=None
        Seeds the trees and the solver.
    verbose : int, default=0
        Show progress on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
        The id of each column.
    label_vocabulary_ : LabelVocabulary
        The same labels, with their names.
    label_counts_ : ndarray of shape (n_labels,)
        Each label's (weighted) number of training rows.
    n_samples_fit_ : float
        The (weighted) number of training rows.
    n_features_in_ : int
        The number of features.
    n_iter_ : int
        The most iterations that any node took.

    Examples
    --------
    >>> from skxmlc import PLTClassifier
    >>> X = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 5
    >>> y = [["cod", "fish"], ["eel", "fish"], ["law", "tax"]] * 5
    >>> PLTClassifier(k=2, random_state=0).fit(X, y).predict([[0, 1, 0]]).tolist()
    [['eel', 'fish']]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeClassifier._parameter_constraints,
        "loss": [StrOptions({"log", "squared_hinge"})],
        "reduction": [StrOptions({"none", "pick_one_label"})],
        "C": [_AUTO, _POSITIVE],
        "intercept_scaling": [_AUTO, _POSITIVE],
        "tol": [_POSITIVE],
        "max_iter": [POSITIVE_INTEGER],
        "weight_threshold": [_AUTO, Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        k: int | None = 5,
        threshold: Any = None,
        n_candidates: int = 100,
        n_trees: int = 1,
        tree: Any = "kmeans",
        arity: int = ARITY,
        max_leaves: int = MAX_LEAVES,
        loss: str = "log",
        reduction: str = "none",
        C: float | str = "auto",
        intercept_scaling: float | str = "auto",
        tol: float = 0.4,
        max_iter: int = 100,
        weight_threshold: float | str = "auto",
        search: str = "exact",
        beam_width: int = 10,
        sparse_output: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.k = k
        self.threshold = threshold
        self.n_candidates = n_candidates
        self.n_trees = n_trees
        self.tree = tree
        self.arity = arity
        self.max_leaves = max_leaves
        self.loss = loss
        self.reduction = reduction
        self.C = C
        self.intercept_scaling = intercept_scaling
        self.tol = tol
        self.max_iter = max_iter
        self.weight_threshold = weight_threshold
        self.search = search
        self.beam_width = beam_width
        self.sparse_output = sparse_output
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the trees and train their nodes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The features.
        y : LabelSets, rows of names, indicator matrix or one class a row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            A weight of 2 counts a row twice.
        """
        with self._all_or_nothing():
            X = self._check_X(X, reset=True)
            target, weights = self._read_target(X, y, sample_weight)
            forest, seed = self._build_forest(X, target, weights)
            settings = self._settings(X, weights, seed)
            pick_one = self.reduction == "pick_one_label"
            examples, indicator = _list_examples(X, target.indicator, weights, pick_one)
            fitted, self.n_iter_, n_failed = train_forest(
                forest, examples, indicator, settings, self.n_jobs, self.verbose
            )
            link = Link(settings.hinge, pick_one or self._one_class_a_row, X.shape[1])
            self._keep_model(X, forest, fitted, link)
        if n_failed:
            warnings.warn(
                f"Up to {n_failed} nodes did not converge in max_iter={self.max_iter} iterations. "
                "Raise max_iter, lower C, or scale the rows with sklearn.preprocessing.Normalizer.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _check_loaded(self) -> None:
        if hasattr(self, "_forest") or hasattr(self, "_weights"):
            check_tree_model(self, self.n_features_in_)

    def _settings(self, X: Csr, weights: Array | None, seed: int) -> Settings:
        scale, hinge = measure_rows(X, weights), self.loss == "squared_hinge"
        intercept = scale.typical_square**0.5 * (1.0 if hinge else INTERCEPT_SHARE)
        threshold = _unless_auto(self.weight_threshold, 0.1 if hinge else 0.3)
        return Settings(
            C=_unless_auto(self.C, automatic_C(scale, hinge)),
            by_imbalance=self.C == "auto" and not hinge,
            intercept=_unless_auto(self.intercept_scaling, intercept),
            hinge=hinge,
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            weight_threshold=threshold / scale.mean_square**0.5,
            seed=seed,
        )


def _unless_auto(value: float | str, automatic: float) -> float:
    return automatic if value == "auto" else float(value)


def _list_examples(
    X: Csr, indicator: Csr, weights: Array | None, pick_one: bool
) -> tuple[Examples, Csr]:
    """Drop rows of weight zero. To pick one label, share a row's weight among its labels."""
    rows = np.arange(X.shape[0], dtype=INDEX)
    if weights is None:
        weights = np.ones(len(rows))
    else:
        rows = rows[weights > 1e-12 * weights.max()]
        weights, indicator = weights[rows], indicator[rows]
    if pick_one:
        n_labels = np.diff(indicator.indptr)
        copies = np.maximum(n_labels, 1)
        indptr = np.concatenate(([0], np.cumsum(np.repeat(n_labels > 0, copies))))
        indicator = make_csr(indicator.data, indicator.indices, indptr, indicator.shape[1])
        rows, weights = np.repeat(rows, copies), np.repeat(weights / copies, copies)
    return Examples(X, rows, weights), indicator
