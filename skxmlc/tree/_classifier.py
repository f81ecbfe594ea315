"""The estimator."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skxmlc._base import with_parameters
from skxmlc._core.checks import draw_seed
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.features import (
    check_features,
    count_more_features,
    counts_as_dense,
    in_fastest_form,
)
from skxmlc._core.messages import warn
from skxmlc._core.saving import check_saved_array
from skxmlc._core.sklearn_private import Interval, StrOptions, fit_context
from skxmlc._core.sparse import Rows, as_csr
from skxmlc.labels import Target, on_joined_labels, read_classes
from skxmlc.tree._base import POSITIVE_INTEGER, TreeClassifier
from skxmlc.tree._integrity import check_tree_model
from skxmlc.tree.search._scoring import Link
from skxmlc.tree.shape._label_tree import MAX_LEAVES
from skxmlc.tree.solving._regularisation import (
    RowScale,
    automatic_C,
    automatic_intercept,
    automatic_threshold,
    blend_scales,
    check_costs,
    even_out_columns,
    measure_rows,
    scale_columns,
)
from skxmlc.tree.solving._training import Settings, list_examples, train_forest
from skxmlc.tree.solving._unbiased import plan_correction, read_propensities
from skxmlc.tree.solving._weights import with_more_features
from skxmlc.tree.updates._updating import Growth, update_forest

_AUTO = StrOptions({"auto"})
_POSITIVE = Interval(Real, 0, None, closed="neither")


@with_parameters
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
    arity : int, default=32
        The most children of a node above the leaf groups.
    max_leaves : int, default=128
        The most labels in a leaf group. Multiples of 16 train fastest.
    loss : {"log", "squared_hinge"}, default="log"
        The hinge gives smaller models. Its margin z becomes ``exp(-max(0, 1 - z)**2)``, which
        ranks well but is no calibrated probability.
    reduction : {"none", "pick_one_label"}, default="none"
        "pick_one_label" estimates the chance of being one label drawn from the row's set, which
        is the best order for recall at k.
    propensities : float, array-like of shape (n_labels,) or dict, default=None
        The chance that each label was recorded in ``y`` when it was true. Each node is then
        corrected by the unbiased log loss, so that the tree estimates the probability of being
        true and not that of being recorded. ``partial_fit`` refuses it.
    C : float or "auto", default="auto"
        The inverse strength of the penalty. A number holds in every node. "auto" is
        ``1.25 * sqrt(non-zeros per row) * cbrt(node's rows / its positives) / squared row length``
        for the log loss, and ``1 / squared row length`` for the hinge. For dense rows, 6 replaces
        the first two factors, and length is measured from the mean row. "auto" also scales down
        columns that dwarf the others, and scales up sample weights whose mean is below 1.
    intercept_scaling : float or "auto", default="auto"
        The value of the constant feature, whose weight is penalised like any other. "auto" is
        0.2 of a row's length for the log loss, or 0.3 of a dense row's. For the hinge it is the
        whole length.
    tol : float, default=0.6
        A node is done when its dual variables differ from those that its margins imply by less
        than this share of their sum. Lower values rarely change the predictions.
    max_iter : int, default=100
        The most passes of the dual solver, and the most Newton steps of the primal one. From 100
        up, the primal solver finishes what the dual one has not. Less gives a quicker, rougher fit.
    weight_threshold : float or "auto", default="auto"
        Weights are dropped unless their size, times a row's length, exceeds this. "auto" is 0.5
        for the log loss, or less below 10,000 rows, and 0.1 for the hinge. It keeps the weights of
        dense rows. The kept weights are stored in 16 bits, unless this is 0.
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

    References
    ----------
    M. Wydmuch, "Addressing the long-tail problem in extreme multi-label classification", PhD
    thesis, Poznan University of Technology, 2025: Section 8.2 for the tree, and equation 4.15 for
    the unbiased loss.

    K. Jasinska, K. Dembczyński, R. Busa-Fekete, K. Pfannschmidt, T. Klerx and E. Hüllermeier,
    "Extreme F-measure maximization using sparse probability estimates", ICML 2016.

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
        "propensities": [Interval(Real, 0, 1, closed="right"), "array-like", None],
        "C": [_AUTO, _POSITIVE],
        "intercept_scaling": [_AUTO, _POSITIVE],
        "tol": [_POSITIVE],
        "max_iter": [POSITIVE_INTEGER],
        "weight_threshold": [_AUTO, Interval(Real, 0, None, closed="left")],
    }

    _: KW_ONLY
    k: int | None = 5
    threshold: Any = None
    n_candidates: int = 100
    n_trees: int = 1
    tree: Any = "kmeans"
    arity: int = 32
    max_leaves: int = MAX_LEAVES
    loss: str = "log"
    reduction: str = "none"
    propensities: Any = None
    C: float | str = "auto"
    intercept_scaling: float | str = "auto"
    tol: float = 0.6
    max_iter: int = 100
    weight_threshold: float | str = "auto"
    search: str = "exact"
    beam_width: int = 10
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the trees and train their nodes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The features.
        y : LabelSets, rows of names, indicator matrix or one class per row
            The labels. Predictions come back in the same form.
        sample_weight : array-like of shape (n_rows,), default=None
            A weight of 2 counts a row twice.
        """
        with self._all_or_nothing():
            self._fit(X, y, sample_weight, None)
        return self

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, without the earlier ones. The first call is a ``fit``.

        Old labels keep their columns, and new ones follow. The trees grow where the new labels fit
        best. An update that fails or is interrupted leaves the model as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The new rows, with the same features as the earlier ones.
        y : LabelSets, rows of names, indicator matrix or one class per row
            Their labels, which are matched to the model's by id. A matrix without ids must have
            all the model's columns, and may have more. Predictions keep the first ``y``'s form.
        classes : LabelVocabulary or sequence, default=None
            Labels to give a column now, even if they have no rows yet. It is never required.
        sample_weight : array-like of shape (n_rows,), default=None
            A weight of 2 counts a row twice.

        References
        ----------
        K. Jasinska-Kobus, M. Wydmuch, D. Thiruvenkatachari and K. Dembczyński, "Online
        probabilistic label trees", AISTATS 2021, for a tree that grows with its labels.

        Examples
        --------
        >>> from skxmlc import PLTClassifier
        >>> model = PLTClassifier(k=1).fit([[1, 0, 0], [0, 1, 0]] * 5, [["cod"], ["tax"]] * 5)
        >>> model = model.partial_fit([[0, 0, 1]] * 5, [["art"]] * 5)
        >>> model.classes_.tolist(), model.predict([[0, 0, 1], [1, 0, 0]]).tolist()
        (['cod', 'tax', 'art'], [['art'], ['cod']])
        """
        if self.propensities is not None:
            raise ValueError(
                "partial_fit cannot use propensities, since the unbiased loss needs all the rows "
                "at once. Call fit on the old and the new rows together."
            )
        with self._all_or_nothing():
            if not self.__sklearn_is_fitted__():
                self._fit(X, y, sample_weight, classes)
                return self
            X = self._check_X(X)
            if self._model().link != self._wanted_link():
                raise ValueError(
                    "loss and reduction must stay as they were when the model was first fitted. "
                    "Set them back, or call fit to start again."
                )
            self._learn_more(X, *self._read_chunk(X, y, classes, sample_weight))
            self._records = self._records and self._records.with_more(X)
        return self

    def add_features(self, n_features: int) -> Self:
        """Take rows with so many more columns from now on. They have no weight until an update."""
        self.n_features_in_ = count_more_features(self, n_features)
        widths = self._link["n_features"], self.n_features_in_
        self._weights = with_more_features(self._model().weights, *widths)._asdict()
        self._link = self._link | {"n_features": self.n_features_in_}
        self._column_factors: Array | None
        if self._column_factors is not None:
            self._column_factors = np.append(self._column_factors, np.ones(n_features, VALUE))
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> None:
        X = check_features(X, self, reset=True)
        target, weights = self._read_target(X, y, sample_weight)
        if classes is not None:
            target = on_joined_labels(target, read_classes(classes, target))
        self._learn(X, target, weights)
        self._keep_records(X)

    def _learn(self, X: Csr | Array, target: Target, weights: Array | None) -> None:
        """Fit checked rows."""
        self._start_from(target, weights)
        X, self.n_features_in_ = in_fastest_form(X), X.shape[1]
        link = self._wanted_link()
        propensities = read_propensities(self.propensities, target.vocabulary, link)
        inputs, self._column_factors, scale = (
            even_out_columns(X, target.indicator, weights)
            if self.C == "auto"
            else (X, None, measure_rows(X, weights))
        )
        settings = self._settings(scale, weights)
        forest, seed = self._build_forest(inputs, target, weights)
        examples, indicator = list_examples(inputs, target.indicator, weights, self.reduction)
        settings, correction = settings._replace(seed=seed), None
        if propensities is not None:
            stiffness = settings.C * scale.typical_square * scale.unit_weight
            correction = plan_correction(
                forest, indicator, examples.weights, propensities, stiffness
            )
        fitted, *outcome = train_forest(
            forest, examples, indicator, settings, correction, self.n_jobs, self.verbose
        )
        self._keep_model(forest, fitted, link)
        self._records = None
        self._keep_training(scale, *outcome)

    def _learn_more(self, X: Csr | Array, target: Target, weights: Array | None) -> None:
        """Update with checked rows. It replaces attributes, and changes none in place."""
        X, model = as_csr(X, "X"), self._model()
        X = scale_columns(X, self._column_factors)
        self._grow_labels(target.vocabulary)
        counts, n_earlier = self._leaf_counts(), self.n_samples_fit_
        self._count_more(target, weights)
        self._thresholds()  # Those given per label must cover the new labels too.
        scale = measure_rows(X, weights, self._column_factors)
        if self._row_scale is not None:
            share = 1 - n_earlier / self.n_samples_fit_
            scale = blend_scales(RowScale(**self._row_scale), scale, share)
        settings = self._settings(scale, weights)._replace(seed=draw_seed(self.random_state))
        growth = Growth(
            keeps_shape=self._keeps_shape(),
            arity=self.arity,
            max_leaves=self.max_leaves,
            seed=settings.seed,
            row_length=scale.mean_square**0.5,
            signed=bool(X.data.min(initial=0) < 0),
        )
        chunk = list_examples(X, target.indicator, weights, self.reduction)
        model, *outcome = update_forest(
            model, counts, n_earlier, *chunk, settings, growth, self.n_jobs, self.verbose
        )
        self._keep_model(*model)
        self._keep_training(scale, *outcome)

    def _inputs(self, X: Any) -> Csr | Array:
        return self._scaled(self._check_X(X))

    def _scaled(self, X: Csr | Array | Rows) -> Csr | Array | Rows:
        return scale_columns(X, self._column_factors)

    def _wanted_link(self) -> Link:
        exclusive = self.reduction == "pick_one_label" or self._one_class_a_row
        return Link(self.loss == "squared_hinge", exclusive, self.n_features_in_)

    def _check_loaded(self) -> None:
        if hasattr(self, "_forest") or hasattr(self, "_weights"):
            check_tree_model(self, self.n_features_in_)
            if self._column_factors is not None:
                shape = (self.n_features_in_,)
                check_saved_array(self._column_factors, "its columns' factors", VALUE, shape)

    def _settings(self, scale: RowScale, weights: Array | None) -> Settings:
        hinge = self.loss == "squared_hinge"
        dense = counts_as_dense(scale.n_nonzeros, self.n_features_in_)
        C = automatic_C(scale, hinge, dense) if self.C == "auto" else float(self.C)
        check_costs(C, self.C == "auto", weights, scale)
        intercept = automatic_intercept(scale, hinge, dense)
        threshold = automatic_threshold(scale, hinge, dense, self.n_samples_fit_)
        threshold = threshold if self.weight_threshold == "auto" else float(self.weight_threshold)
        return Settings(
            C=C,
            by_imbalance=self.C == "auto" and not hinge,
            intercept=intercept
            if self.intercept_scaling == "auto"
            else float(self.intercept_scaling),
            hinge=hinge,
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            weight_threshold=threshold / scale.mean_square**0.5,
        )

    def _keep_training(self, scale: RowScale, n_iter: int, n_failed: int) -> None:
        self._row_scale: dict[str, float] | None = scale._asdict()
        self.n_iter_ = n_iter
        if n_failed:
            warn(
                f"Up to {n_failed} nodes did not converge in max_iter={self.max_iter} iterations. "
                "Raise max_iter, lower C, or scale the rows with sklearn.preprocessing.Normalizer.",
                ConvergenceWarning,
            )
