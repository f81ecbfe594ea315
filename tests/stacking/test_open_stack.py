"""A user's own sources and scores in a stack."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

from skxmlc import (
    BCAPredictor,
    CandidateStacker,
    LabelNeighbors,
    LabelSets,
    LabelVocabulary,
    PLTClassifier,
    Ranking,
    SystemScores,
    TailCalibrator,
    explain,
)
from tests.helpers import sample_labels

IDS = [f"l{j}" for j in range(20)]
RNG = np.random.default_rng(0)
MARGINS = RNG.normal(-3, 2.5, (500, 20))
Y = LabelSets(sp.csr_array(sample_labels(expit(MARGINS), 1)), IDS)
A, B = 9 * (MARGINS + RNG.normal(0, 1, MARGINS.shape)), expit(RNG.normal(MARGINS, 3))


def blend(**params):
    return CandidateStacker("precomputed", k=2, random_state=0, **params)


class Hinting(BaseEstimator):
    """Its scores are useless, but its signal is the true margin."""

    def fit(self, X, y):
        self.sizes_ = [len(X)]
        return self

    def partial_fit(self, X, y):
        self.sizes_.append(len(X))
        return self

    def predict_candidates(self, X, n_candidates=None):
        return sp.csr_array(np.full(X.shape, 0.1))

    def propose(self, X, n_candidates=None):
        return np.argsort(-X)[:, :8], lambda pairs: {"hint": X[pairs.nonzero()]}


def test_a_stack_learns_from_a_users_signal():
    stack = CandidateStacker([("mine", Hinting())], random_state=0).fit(MARGINS, Y)
    found = stack.predict_proba(MARGINS).tocoo()
    assert np.abs(found.data - expit(MARGINS[found.row, found.col])).mean() < 0.03


def test_no_source_is_special_for_being_first(data):
    parents = [f"group{j % 9}" for j in range(150)]
    y = LabelSets(data[1][:300], LabelVocabulary(range(150), parents=parents))
    sources = [("tree", PLTClassifier()), ("near", LabelNeighbors())]
    first, second = (
        CandidateStacker(order, cv=2, random_state=0).fit(data[0][:300], y).predict_proba(data[2])
        for order in (sources, sources[::-1])
    )
    assert (first != second).nnz == 0


def test_an_update_reaches_each_source_that_is_not_frozen(data):
    X, y = data[0], LabelSets(data[1], [f"l{j}" for j in range(150)])
    frozen = FrozenEstimator(LabelNeighbors().fit(X[:200], y[:200]))
    sources = [("tree", PLTClassifier()), ("near", LabelNeighbors()), ("old", frozen)]
    stack = CandidateStacker(sources, cv=2, random_state=0).fit(X[200:500], y[200:500])
    stack.partial_fit(X[500:520], [["new"]] * 20)
    assert [source.n_samples_fit_ for source in stack.estimators_] == [320, 320, 200]
    assert sum("new" in row for row in stack.predict(X[500:520])) >= 15
    assert [e.source for e in explain(stack, X[:1], ["new"])[0].evidence] == ["tree", "near"]
    with pytest.raises(ValueError, match=r"None of the sources .*'old'. has add_labels"):
        stack.add_labels(["other"])


def test_a_source_that_cannot_learn_is_named_and_nothing_changes():
    stack = CandidateStacker([("mine", Hinting()), ("ridge", RidgeClassifier())], cv=2)
    with pytest.raises(ValueError, match=r"'ridge' \(RidgeClassifier\) has no partial_fit"):
        stack.fit(MARGINS, Y).partial_fit(MARGINS, Y)
    stack = CandidateStacker([("mine", Hinting()), ("near", LabelNeighbors())], cv=2)
    with pytest.raises(ValueError, match="features"):
        stack.fit(MARGINS, Y).partial_fit(MARGINS[:, :5], Y)
    assert stack.estimators_[0].sizes_ == [500] and stack.n_samples_fit_ == 500


def test_systems_go_by_name_and_a_swapped_list_is_noticed():
    named, listed = blend().fit({"a": A, "b": B}, Y), blend().fit([A, B], Y)
    with warnings.catch_warnings(action="error"):
        wanted = listed.predict_ranking([A, B]).labels
        assert named.predict({"b": B, "a": A}) == named.predict([A, B])
        assert [listed.predict_ranking([A[[i]], B[[i]]])[0] for i in range(40)] == wanted[:40]
    for model, rows in (named, 500), (listed, 500), (listed, 1):
        with pytest.warns(UserWarning, match="index [01] of X look unlike"):
            model.predict([B[:rows], A[:rows]])
    with pytest.raises(ValueError, match=r"\['a', 'c'\], but fit was given \['a', 'b'\]"):
        named.predict({"a": A, "c": B})


@pytest.mark.parametrize("model", [blend(), TailCalibrator("precomputed", random_state=0)])
def test_search_results_and_rankings_are_scores(model):
    columns = np.argsort(-B)[:, :6]
    scores, sparse = np.take_along_axis(B, columns, 1), B * (np.sort(B)[:, [-6]] <= B)
    wrap = (lambda one: {"b": one}) if isinstance(model, CandidateStacker) else (lambda one: one)
    wanted = copy.copy(model).fit(wrap(sparse), Y).predict_proba(wrap(sparse)).toarray()
    for given in (columns, scores), Ranking(columns, scores, IDS):
        found = model.fit(wrap(given), Y).predict_proba(wrap(given))
        np.testing.assert_allclose(found.toarray(), wanted)
        ranking = model.predict_ranking(wrap(given), 2, exclude=[[IDS[j]] for j in columns[:, 0]])
        assert (ranking.indices != columns[:, :1]).all()


@pytest.mark.filterwarnings("ignore:.*matched by position")
@pytest.mark.parametrize("headings", [IDS, [f"column {j}" for j in range(20)]])
def test_a_blend_reads_frames_by_their_headings(headings):
    a, b = (pd.DataFrame(scores, columns=headings) for scores in (A, B))
    model, wanted = blend().fit([a, b], Y), blend().fit([A, B], Y).predict_ranking([A, B]).labels
    assert model.predict_ranking([a.iloc[:, ::-1], b]).labels == wanted
    with pytest.raises(ValueError, match="'other'"):
        model.predict([a.rename(columns={headings[0]: "other"}), b])


def test_a_blend_works_in_a_search():
    X = SystemScores({"a": A, "b": sp.csr_array(B)})
    search = GridSearchCV(BCAPredictor(blend(), k=2), {"macro_weight": [0, 1]}, cv=2)
    by_hand = BCAPredictor(blend(), k=2, macro_weight=0).fit({"a": A[250:], "b": B[250:]}, Y[250:])
    wanted = by_hand.score({"a": A[:250], "b": B[:250]}, Y[:250])
    assert search.fit(X, Y).cv_results_["split0_test_score"][0] == pytest.approx(wanted)
    assert [e.source for e in explain(search, X, rows=[0])[0].evidence] == ["a", "b"]


def test_fits_on_threads_leave_the_blas_threads_alone():
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = [one["num_threads"] for one in threadpool_info()]
        list(pool.map(lambda _: blend().fit([A, B], Y), range(8)))
        assert [one["num_threads"] for one in threadpool_info()] == before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["blend", "encoder", "frozen", "mixed", "names_only", "words"])
def test_stacks_of_format_2_predict_as_before(name):
    saved = joblib.load(Path(__file__).parents[1] / "fixtures/format_2_stacks" / f"{name}.joblib")
    for model in saved["model"], copy.deepcopy(saved["model"]):
        found = model.predict_proba(saved["X"]).toarray()
        np.testing.assert_allclose(found, saved["proba"], rtol=1e-3, atol=1e-7)
