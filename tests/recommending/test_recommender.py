import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline

from skxmlc import (
    BCAPredictor,
    CandidateStacker,
    FrankWolfeClassifier,
    LabelSets,
    LabelVocabulary,
    Recommender,
    TailCalibrator,
    TopKReweighter,
    explain,
    load_model,
    predict_ranking,
    save_model,
)
from skxmlc.adapter import check_source
from skxmlc.datasets import Interactions, split_interactions
from skxmlc.inference import GreedyStream, block_coordinate_ascent, reweighted_top_k
from skxmlc.labels import Log, choose_hidden, parts_of
from skxmlc.metrics import make_scorer_at_k, precision_at_k, recall_at_k
from tests.recommending.conftest import make_log

pytestmark = pytest.mark.filterwarnings("ignore:BCAPredictor bal", "ignore:This Frank-Wolfe rule")


def quick(**params):
    return Recommender(**{"k": 5, "n_neighbors": 30, "random_state": 0} | params)


def split(log):
    return parts_of(log, choose_hidden(Log(log), 0.2, np.random.default_rng(1)))


def named(log):
    return LabelSets(log, classes=[f"i{at}" for at in range(log.shape[1])])


def same(one, other):
    return one.shape == other.shape and not (one != other).nnz


def test_it_finds_hidden_items_as_often_as_it_promises():
    shown, hidden = split(make_log(1000))
    ranking = quick().fit(shown).predict_ranking(shown)
    popular = np.tile(shown.sum(axis=0), (1000, 1)) * (shown.toarray() == 0)
    assert recall_at_k(hidden, ranking, k=5) > 3 * recall_at_k(hidden, popular, k=5)
    assert ranking.probabilities.mean() == pytest.approx(precision_at_k(hidden, ranking), rel=0.1)


def test_it_is_a_source_itself(log):
    check_source(quick(), named(log[:200]), named(log[:200]))


def test_equal_logs_give_equal_models(model, log):
    wanted, entries = model.predict_proba(log), log.tocoo()
    places = np.tile([entries.row, entries.col], 2)
    twice = sp.coo_array((np.tile(entries.data, 2), places), log.shape)
    repeated = [row + row[:2] for row in LabelSets(log)]
    assert same(clone(model).set_params(n_jobs=2).fit(twice, log).predict_proba(repeated), wanted)
    assert same(model.predict_proba(log[7:9]), wanted[7:9])


def test_items_are_matched_by_id(log):
    model, rows = quick().fit(named(log)), named(log)[:3].tolist()
    wanted = model.predict(named(log)[:3])
    assert model.predict(rows) == model.predict(log[:3]) == wanted
    with pytest.warns(UserWarning, match="1 item that the model does not know.*'new'"):
        assert model.predict([[*row, "new"] for row in rows]) == wanted
    with pytest.raises(ValueError, match="has 149 labels"):
        model.predict(log[:3, 1:])


def test_weights_count_relative_to_the_users_others(model):
    def taste(*weights):
        row = sp.csr_array((weights, [11, 21, 12, 22], [0, 4]), (1, 150))
        return np.bincount(model.predict_ranking(row).indices[0] % 10).argmax()

    assert (taste(9, 9, 1, 1), taste(1, 1, 9, 9), taste(0.01, 0.01, 0.09, 0.09)) == (1, 2, 2)


def test_a_user_without_items_gets_the_popular_ones(model, log):
    counts = log.sum(axis=0)
    assert counts[model.predict_ranking([[]]).indices[0]].tolist() == sorted(counts)[::-1][:5]


@pytest.fixture(scope="module")
def greedy_users(log):
    """Some ordinary users, and some who lack only the last three items."""
    return sp.csr_array(np.vstack([log[:40].toarray(), np.tile(np.arange(150) < 147, (3, 1))]))


def assert_unseen(ranking, users, k):
    given = ranking.to_indicator()
    assert not given.multiply(users).nnz
    assert np.array_equal(given.sum(axis=1), np.minimum(k, 150 - users.sum(axis=1)))


RULES = [
    lambda base: base,
    BCAPredictor,
    lambda base: FrankWolfeClassifier(base, max_iter=3, tol=1),
    TopKReweighter,
    TailCalibrator,
    lambda base: BCAPredictor(TailCalibrator(base)),
    lambda base: make_pipeline(TfidfTransformer(), BCAPredictor(base)),
    lambda base: BCAPredictor(make_pipeline(TfidfTransformer(), base)),
    lambda base: CandidateStacker([("ours", base)]),
]


@pytest.mark.parametrize("rule", RULES)
def test_no_rule_gives_a_seen_item(rule, model, greedy_users):
    others = make_log(100, seed=1)
    fitted = rule(FrozenEstimator(model)).fit(others, others)
    for k in 5, 120:
        assert_unseen(predict_ranking(fitted, greedy_users, k), greedy_users, k)
    ranking = predict_ranking(fitted, greedy_users, 5, exclude=[0, 149])
    assert not ranking.to_indicator()[:, [0, 149]].nnz and ranking[-1:].to_indicator().nnz == 2


@pytest.mark.parametrize("sparse_output", [True, False])
def test_no_stream_fills_a_row_with_a_seen_item(model, log, greedy_users, sparse_output):
    rule = BCAPredictor(FrozenEstimator(model), sparse_output=sparse_output).fit(log, log)
    proba = pickle.loads(pickle.dumps(rule.predict_proba(greedy_users)))
    for stream in rule.make_stream(), GreedyStream(k=5):
        assert_unseen(stream.predict(proba[:30]), greedy_users[:30], 5)
        assert_unseen(ranking := stream.predict(proba[30:]), greedy_users[30:], 5)
        stream.observe(proba[30:], ranking, ranking)
    assert_unseen(block_coordinate_ascent(proba, k=5).ranking, greedy_users, 5)
    assert_unseen(reweighted_top_k(proba, k=5, slopes=1), greedy_users, 5)
    precomputed = BCAPredictor("precomputed").fit(proba, greedy_users)
    assert_unseen(precomputed.predict_ranking(proba), greedy_users, 5)


def test_caps_and_budgets_hold(model, log):
    budgets = np.arange(600) % 6
    rule = BCAPredictor(FrozenEstimator(model), utility="precision", max_per_label=11)
    ranking = rule.fit(log, log).predict_ranking(log, budgets)
    assert_unseen(ranking, log, budgets)
    assert ranking.to_indicator().sum(axis=0).max() == 11


def test_seen_items_can_be_given_and_repeats_learnt(log):
    assert quick(exclude_seen=False).fit(log).predict(log).multiply(log).sum() > 1000
    _, again = split(log)
    found = quick(exclude_seen=False).fit(log, again).predict(log)
    assert found.multiply(log).sum() > 0.95 * found.sum()
    with pytest.raises(ValueError, match="Every item in y is also in its row of X"):
        quick().fit(log, again)


def test_it_learns_what_later_items_are_like(log):
    shown, hidden = split(log)
    rare = hidden.multiply(np.arange(150) >= 60).tocsr()
    models = quick().fit(shown, rare), quick().fit(shown)
    shares = [model.predict(make_log(seed=1))[:, 60:].sum() / 3000 for model in models]
    assert shares[0] > shares[1] + 0.25
    assert models[0].label_counts_.sum() == shown.sum() + rare.sum()


@pytest.mark.parametrize("cv", [None, ShuffleSplit(1, test_size=0.2, random_state=0)])
def test_rules_are_tuned_on_hidden_items(log, cv):
    shown, hidden = split(make_log(seed=1))
    ranking = TailCalibrator(quick(), cv=cv, random_state=0).fit(log, log).predict_ranking(shown)
    precision = precision_at_k(hidden, ranking)
    assert ranking.probabilities.mean() == pytest.approx(precision, rel=0.2)
    rule = FrankWolfeClassifier(quick(), cv=cv, macro_weight=0.0, random_state=0).fit(log, log)
    assert rule.history_[-1] == pytest.approx(precision, rel=0.2)


def test_cross_validation_scores_hidden_items(model, log):
    log = log[:300]
    noise = sp.csr_array(np.random.default_rng(0).random(log.shape) < 0.07)
    assert cross_val_score(quick(exclude_seen=False), noise, cv=2).max() < 0.1
    recall = make_scorer_at_k("recall")
    search = GridSearchCV(quick(), {"n_neighbors": [1, 30]}, cv=2, scoring=recall, refit=False)
    assert search.fit(named(log)).best_params_ == {"n_neighbors": 30}
    assert 0.3 < search.best_score_ < 0.8
    rule = BCAPredictor(quick(), utility="precision")
    scores = cross_val_score(rule, log, LabelSets(log), cv=2, scoring=recall)
    assert scores.mean() == pytest.approx(search.best_score_, abs=0.03)
    with pytest.warns(UserWarning, match="hidden from its training rows"):
        model.score(log)


@pytest.mark.parametrize("wrap", [lambda base: base, BCAPredictor])
def test_partial_fit_takes_new_users_and_items(wrap, log):
    model, more = wrap(quick()).partial_fit(named(log), named(log)), [["x", "y", "i3"]] * 20
    model.partial_fit(more, more)
    assert model.classes_[-3:].tolist() == ["i149", "x", "y"] and model.n_samples_fit_ == 620
    assert "y" in model.predict([["x"]])[0]
    model.add_labels(["z"]).set_vocabulary(LabelVocabulary(model.classes_, replaced_by={"y": "z"}))
    after, has_it = model.predict([["x"], ["x", "y"]])
    assert "z" in after and "y" not in after and "z" not in has_it


def test_a_matrix_may_grow_wider(model, log):
    more = sp.csr_array(np.tile(np.arange(152) >= 150, (20, 1)))
    grown = pickle.loads(pickle.dumps(model)).partial_fit(more)
    assert 151 in grown.predict_ranking(sp.csr_array([np.arange(152) == 150])).indices[0]


def test_it_is_saved_and_explained(log, tmp_path):
    model, rows = quick().fit(named(log)), [["i11", "i21", "i2"]]
    save_model(model, tmp_path / "model.skxmlc")
    loaded = load_model(tmp_path / "model.skxmlc")
    assert same(loaded.predict_proba(rows), model.predict_proba(rows))
    first, seen = explain(loaded, rows, ["i1", "i11"])
    assert first.evidence[0].reasons[0].startswith("because you had i")
    assert "i21" in str(first) and seen.status == "excluded"


@pytest.mark.parametrize(
    ("X", "y", "words"),
    [
        (["tea", "jam"], None, "a row of items for each user"),
        ([[], []], None, "No user in X has an item"),
        (sp.csr_array([[1, -1]]), None, "holds -1"),
        (np.array([[1, np.nan]]), None, "holds nan"),
        (pd.DataFrame({"user": [1, 2, 2], "item": [7, 7, 9]}), None, "load_interactions"),
        (pd.DataFrame({"user": ["a", "b"], "item": ["c", "d"]}), None, "load_interactions"),
        ([["a"], ["b"]], [["b"]], "X has 2 rows, but y has 1"),
    ],
)
def test_bad_input_is_refused(X, y, words):
    with pytest.raises(ValueError, match=words):
        Recommender().fit(X, y)


@pytest.mark.parametrize("rows", [[["a"]], [["a", "b"], ["a"]], [["a", "b"], [], ["b", "c"]]])
def test_a_tiny_log_is_averaged(rows):
    with pytest.warns(UserWarning, match="Too little data"):
        model = Recommender(k=1).fit(rows)
    assert model.predict([["a"]]).tolist() == [["b"] if len(rows) > 1 else []]


def test_integer_ids_need_not_count_the_columns(log, model):
    rows = [[10 * item + 7 for item in row] for row in LabelSets(log)]
    found = clone(model).fit(rows)
    wanted = [[10 * item + 7 for item in row] for row in model.predict_ranking(log[:9])]
    assert found.predict_ranking(rows[:9]).labels == wanted
    assert found.partial_fit([[7, 17, 5]]).classes_[-1] == 5
    for row in [1], [0, 1]:
        wanted = model.predict_ranking(LabelSets([row], range(150))).labels
        assert model.predict_ranking([row]).labels == wanted


def test_later_items_must_be_new_ones_of_the_same_users(log, model):
    shown, hidden = split_interactions(Interactions(log, np.arange(600)), random_state=0)
    with pytest.raises(ValueError, match="y has none of the users"):
        model.score(shown, Interactions(hidden, 600 + np.arange(600)))
    assert model.score(shown, hidden[::-1]) == model.score(shown, hidden)
    with pytest.warns(UserWarning, match="already had"):
        model.score(shown, LabelSets(log))
    with pytest.warns(UserWarning, match="count twice"):
        copy.deepcopy(model).partial_fit(log)


def test_a_new_fit_forgets_the_changes_of_an_edition():
    baskets = [["tea", "milk", "sugar"], ["bread", "butter", "jam"]] * 100
    model = Recommender(k=1, random_state=0).fit(baskets).set_vocabulary(["tea", "milk", "jam"])
    assert not hasattr(model.fit(baskets), "vocabulary_changes_")
