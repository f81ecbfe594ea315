"""Each meta-estimator over each kind of base."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
    predict_ranking,
)
from skxmlc.adapter import _wrapped
from skxmlc.datasets import make_extreme_classification
from skxmlc.metrics import precision_at_k
from tests.helpers import best_k, dense

pytestmark = pytest.mark.filterwarnings(
    "ignore:Label not", "ignore:Label \\d", "ignore:Stochastic", "ignore:Too little"
)

X, Y = make_extreme_classification(
    700, n_features=200, n_labels=12, labels_per_row=2, words_per_row=40, random_state=0
)
Y = sp.hstack([Y, sp.csr_array((700, 1), dtype=int)], format="csr")  # A label that never varies.
RULES = [TopKReweighter, BCAPredictor, FrankWolfeClassifier, TailCalibrator]
BASES = [
    PLTClassifier(random_state=0),
    OneVsRestClassifier(LogisticRegression(C=30)),
    RandomForestClassifier(10, random_state=0),
    KNeighborsClassifier(15),
    MLPClassifier((30,), max_iter=40, learning_rate_init=0.02, random_state=0),
    MultiOutputClassifier(BernoulliNB()),
]


def as_matrix(proba):
    if isinstance(proba, list):
        return np.column_stack([p[:, 1] if p.shape[1] == 2 else 0 * p[:, 0] for p in proba])
    return dense(proba)


@pytest.mark.parametrize("base", [*BASES, "precomputed"], ids=lambda base: type(base).__name__)
@pytest.mark.parametrize("rule", RULES)
def test_any_base(rule, base):
    features = BASES[0].fit(X, Y).predict_proba(X) if base == "precomputed" else X
    options = {"cv": 2} if hasattr(rule(), "cv") and base != "precomputed" else {}
    model = rule(base, k=2, random_state=0, **options).fit(features[:400], Y[:400])
    predicted, proba = model.predict(features[400:]), model.predict_proba(features[400:])
    assert predicted.format == proba.format == "csr" and (predicted.sum(axis=1) == 2).all()
    by_frequency = precision_at_k(Y[400:], [[0, 1]] * 300, k=2)
    assert precision_at_k(Y[400:], predicted, k=2) > 1.1 * by_frequency
    if rule is not TailCalibrator:
        own = features[400:] if base == "precomputed" else model.estimator_.predict_proba(X[400:])
        np.testing.assert_allclose(proba.toarray(), as_matrix(own), atol=1e-6)


@pytest.mark.parametrize(
    "base", [*BASES[1:4], OneVsRestClassifier(LinearSVC())], ids=lambda base: type(base).__name__
)
def test_predict_ranking_takes_the_top_of_any_model(base):
    base.fit(X, Y.toarray())
    scores = (
        as_matrix(base.predict_proba(X))
        if hasattr(base, "predict_proba")
        else base.decision_function(X)
    )
    np.testing.assert_array_equal(predict_ranking(base, X).indices, best_k(scores, 5))
    floor = 0.5 if hasattr(base, "predict_proba") else 0
    np.testing.assert_array_equal(
        predict_ranking(base, X, None).to_indicator().toarray(), scores > floor
    )


@pytest.mark.parametrize("rule", RULES)
def test_one_class_a_row_with_a_class_that_a_fold_lacks(rule):
    y = np.array([f"c{row[0]}" for row in LabelSets(Y)])
    y[0] = "a-lone-one"
    model = rule(LogisticRegression(C=30), random_state=0).fit(X, y)
    assert model.score(X, y) == np.mean(model.predict(X) == y) > 0.6
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("rule", RULES)
def test_a_frozen_base_is_not_refitted_and_keeps_its_labels(rule):
    names = LabelSets(Y, [f"l{20 - j}" for j in range(13)])
    base = PLTClassifier(k=2).fit(X[:400], names[:400])
    weights = base._weights
    model = rule(FrozenEstimator(base), k=2).fit(X[400:], [row + ["new"] for row in names[400:]])
    assert base._weights is weights and model.classes_.tolist() == names.classes.tolist()
    np.testing.assert_array_equal(model.label_counts_, base.label_counts_)
    assert precision_at_k(names, model.predict(X), k=2) > 0.5


@pytest.mark.parametrize("rule", [FrankWolfeClassifier, TailCalibrator])
def test_tuning_over_a_fixed_base(rule, recwarn):
    frozen = FrozenEstimator(PLTClassifier().fit(X[:400], Y[:400]))
    rule(frozen).fit(X[400:], Y[400:])
    assert not [warning for warning in recwarn if "trained on" in str(warning.message)]
    with pytest.warns(UserWarning, match="rows that its frozen base was trained on"):
        rule(frozen).fit(X[:300], Y[:300])
    for base, features in (frozen, X), ("precomputed", Y / 2):
        with pytest.raises(ValueError, match="cv=3 cannot be used"):
            rule(base, cv=3).fit(features, Y)


class Overconfident(BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.arange(y.shape[1])
        return self

    def predict_proba(self, X):
        return np.full((X.shape[0], len(self.classes_)), 2.0)


def test_errors(monkeypatch):
    for call, message in [
        (lambda: BCAPredictor(OneVsRestClassifier(LinearSVC())).fit(X, Y), "TailCalibrator"),
        (lambda: BCAPredictor(Overconfident()).fit(X, Y).predict(X), "TailCalibrator"),
        (lambda: BCAPredictor("precomputed").fit(Y * 3.0, Y), "TailCalibrator"),
        (lambda: BCAPredictor("precomputed").fit(Y[:, :5] / 2, Y), "13 labels.*5 columns"),
        (lambda: BCAPredictor(utility="macro_f").fit(X, Y), "Valid names"),
        (lambda: BCAPredictor(k=0).fit(X, Y), "'k' parameter"),
        (lambda: FrankWolfeClassifier(utility="coverage").fit(X, Y), "cannot maximise coverage"),
        (lambda: TopKReweighter(BASES[3], search="tree").fit(X, Y), "needs a label tree"),
        (lambda: TopKReweighter(k=None, weighting="macro_recall").fit(X, Y), "Set k"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    monkeypatch.setattr(_wrapped, "_memory_bytes", lambda: 1000)
    with pytest.raises(ValueError, match="a dense one of shape"):
        BCAPredictor(BASES[2]).fit(X, Y)
