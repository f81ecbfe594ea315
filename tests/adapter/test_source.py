import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    LabelVocabulary,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
    predict_ranking,
)
from skxmlc.adapter import CandidateSource

X, Y = np.tile(np.eye(3), (10, 1)), sp.csr_array(np.tile(np.eye(3, dtype=int), (10, 1)))


class LongestName(BaseEstimator):
    def fit(self, X, y):
        self.lengths_ = np.array([len(name) for name in LabelSets(y).vocabulary.names])
        return self

    def predict_candidates(self, X, n_candidates=None):
        return sp.csr_array(np.tile(self.lengths_ / 10, (len(X), 1)))


@pytest.mark.parametrize("base", [LongestName(), make_pipeline(Normalizer(), LongestName())])
def test_a_users_estimator_offers_candidates_and_sees_the_names(base):
    y = LabelSets(Y, LabelVocabulary([7, 8, 9], names=["cod", "herring", "ling"]))
    rule = TopKReweighter(base, k=2).fit(X, y)
    assert rule.predict_ranking(X[:1]).names == [["herring", "ling"]]
    assert predict_ranking(rule.estimator_, X[:1], 1).probabilities.tolist() == [[0.7]]
    assert isinstance(LongestName(), CandidateSource) and isinstance(rule, CandidateSource)


def test_an_error_that_is_not_about_sparse_labels_causes_no_second_fit():
    given = []

    class Refusing(BaseEstimator):
        def fit(self, X, y):
            given.append(y)
            raise ValueError("alpha is too large")

        def predict_proba(self, X):
            raise AssertionError

    with pytest.raises(ValueError, match=r"^alpha is too large$"):
        BCAPredictor(Refusing(), k=1).fit(X, Y)
    assert len(given) == 1 and sp.issparse(given[0])


def test_an_estimator_that_trips_over_sparse_labels_gets_dense_ones():
    rule = TopKReweighter(ClassifierChain(LogisticRegression()), k=1).fit(X, Y)
    assert (rule.predict(X) != Y).nnz == 0


@pytest.mark.filterwarnings("ignore:Too little")
@pytest.mark.parametrize(
    "rule", [BCAPredictor, FrankWolfeClassifier, TailCalibrator, TopKReweighter]
)
def test_a_plain_fit_with_routing_on(rule):
    with config_context(enable_metadata_routing=True):
        for base in None, PLTClassifier(), "precomputed":
            assert (rule(base, k=1).fit(X, Y).predict(X) != Y).nnz == 0


@pytest.mark.parametrize("model", [PLTClassifier(k=1), BCAPredictor("precomputed", k=1)])
def test_a_corrupt_coo_matrix_is_refused(model):
    broken = sp.coo_array(X.astype(np.float32))
    broken.row[0] = 10**8
    with pytest.raises(ValueError, match="corrupt"):
        model.fit(broken, Y)
    with pytest.raises(ValueError, match="corrupt"):
        model.fit(X, Y).predict(broken)
