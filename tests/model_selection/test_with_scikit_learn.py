import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    KFold,
    RandomizedSearchCV,
    cross_val_predict,
    cross_validate,
    learning_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils.fixes import parse_version

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
    Utility,
    predict_ranking,
)
from skxmlc.metrics import (
    label_propensities,
    macro_f1_at_k,
    make_scorer_at_k,
    precision_at_k,
    psp_at_k,
)
from tests.helpers import run_python

RULES = [TopKReweighter, BCAPredictor, FrankWolfeClassifier, TailCalibrator]
SCORERS = {name: make_scorer_at_k(name) for name in ("precision", "macro_f1", "psp", "ndcg")}
WEIGHTS = 1.0 + np.arange(600) % 3


@pytest.fixture(scope="module")
def corpus(data):
    texts = [" ".join(f"w{word}" for word in row) for row in LabelSets(data[0][:600].sign())]
    return texts, LabelSets([[f"tag{label}" for label in row] for row in LabelSets(data[1][:600])])


def test_the_designs_program_survives_a_new_process(corpus, tmp_path):
    texts, y = corpus
    model = make_pipeline(
        TfidfVectorizer(sublinear_tf=True),
        BCAPredictor(TailCalibrator(PLTClassifier()), k=5, utility="macro_f1"),
    )
    search = GridSearchCV(
        model,
        {"bcapredictor__macro_weight": [0.0, 1.0]},
        scoring=make_scorer_at_k("macro_f1", k=5),
        cv=2,
    )
    predicted = search.fit(texts, y).predict(texts)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert LabelSets(predict_ranking(FrozenEstimator(search), texts).labels) == predicted
    joblib.dump(search, tmp_path / "joblib")
    (tmp_path / "pickle").write_bytes(pickle.dumps((search, texts)))
    code = """
import joblib, pickle
search, texts = pickle.load(open("pickle", "rb"))
print(search.predict(texts).tolist(), joblib.load("joblib").predict(texts).tolist())
"""
    assert run_python(code, cwd=tmp_path).strip() == f"{predicted.tolist()} {predicted.tolist()}"


@pytest.mark.parametrize("rule", RULES)
def test_a_pipeline_inside_or_outside(corpus, rule):
    texts, y = pd.Series(corpus[0], index=range(600, 0, -1)), pd.Series(corpus[1].tolist())
    inside = rule(make_pipeline(TfidfVectorizer(), PLTClassifier()), random_state=0).fit(
        texts, y, WEIGHTS
    )
    outside = make_pipeline(TfidfVectorizer(), rule(random_state=0))
    outside.fit(texts, y, **{f"{outside.steps[-1][0]}__sample_weight": WEIGHTS})
    np.testing.assert_array_equal(
        inside.estimator_[-1].label_counts_, WEIGHTS @ corpus[1].to_indicator()
    )
    wanted = outside[-1].estimator_.predict_proba(outside[0].transform(texts))
    assert (inside.estimator_.predict_proba(texts) != wanted).nnz == 0
    for model in inside, outside:
        assert precision_at_k(y, model.predict(texts)) > 0.3
    assert not hasattr(clone(inside), "classes_")


@pytest.mark.parametrize(
    "kind", [GridSearchCV, lambda *a, **k: RandomizedSearchCV(*a, n_iter=2, **k)]
)
def test_parallel_weighted_searches_with_several_scorers(data, kind):
    X, y = data[0][:600], LabelSets(data[1][:600])
    grid = {
        "utility": ["macro_f1", Utility(lambda tp, pp, cp, n: tp / (pp + 1))],
        "estimator__C": [20],
    }
    search = kind(
        BCAPredictor(k=3, random_state=0),
        grid,
        scoring=SCORERS,
        refit="macro_f1",
        cv=KFold(2),
        n_jobs=2,
        error_score="raise",
    )
    results = search.fit(X, y, sample_weight=WEIGHTS).cv_results_
    model = (
        BCAPredictor(k=3, random_state=0)
        .set_params(**results["params"][1])
        .fit(X[300:], y[300:], WEIGHTS[300:])
    )
    propensities = label_propensities(model.label_counts_, model.n_samples_fit_)
    weights = (
        WEIGHTS[:300] if parse_version(sklearn.__version__) >= parse_version("1.7") else None
    )  # Older ones weigh only the fit.
    wanted = psp_at_k(
        y[:300], model.predict(X[:300]), k=3, propensities=propensities, sample_weight=weights
    )
    assert results["split0_test_psp"][1] == pytest.approx(wanted)


def test_a_halving_search_works_once_min_resources_is_a_number(data):
    X, y, grid = data[0], LabelSets(data[1]), {"C": [1e-4, 1e-3, 10]}
    search = HalvingGridSearchCV(PLTClassifier(), grid, cv=2, error_score="raise", random_state=0)
    with pytest.raises(ValueError, match="Unknown label type"):  # Its default counts the classes.
        search.fit(X, y)
    search.set_params(min_resources=len(y) // 3).fit(X, y)
    assert search.n_resources_ == [500, 1500] and search.best_params_ == {"C": 10}
    assert search.predict(X).shape == y.shape


def test_metadata_routing(data):
    X, y, groups = data[0][:600], LabelSets(data[1][:600]), np.arange(600) % 7
    plain = FrankWolfeClassifier(PLTClassifier(), cv=GroupKFold(2), random_state=0)
    plain.fit(X[300:], y[300:], WEIGHTS[300:], groups=groups[300:])
    with sklearn.config_context(enable_metadata_routing=True):
        base = PLTClassifier().set_fit_request(sample_weight=True)
        model = FrankWolfeClassifier(base, cv=GroupKFold(2), random_state=0).set_fit_request(
            sample_weight=True
        )
        scorer = make_scorer_at_k("macro_f1").set_score_request(sample_weight=True)
        params = {"sample_weight": WEIGHTS, "groups": groups}
        scores = cross_validate(
            model, X, y, cv=KFold(2), scoring={"f1": scorer}, params=params, error_score="raise"
        )
        default = BCAPredictor().fit(X, y, sample_weight=WEIGHTS)
        with pytest.raises(ValueError, match="sample_weight"):
            BCAPredictor(PLTClassifier()).fit(X, y, sample_weight=WEIGHTS)
    wanted = macro_f1_at_k(y[:300], plain.predict(X[:300]), sample_weight=WEIGHTS[:300])
    assert scores["test_f1"][0] == pytest.approx(wanted)
    assert default.estimator_.n_samples_fit_ == WEIGHTS.sum()


def test_cross_validation_tools_and_data_frames(data):
    X = pd.DataFrame(data[0][:600].toarray()).add_prefix("w")
    y, model = LabelSets(data[1][:600]), TopKReweighter(random_state=0)
    scores = cross_validate(model, X, y, cv=3, scoring=SCORERS, error_score="raise")
    assert precision_at_k(y, cross_val_predict(model, X, y, cv=3)) == pytest.approx(
        scores["test_precision"].mean()
    )
    curve = learning_curve(model, X, y, cv=2, train_sizes=[0.2, 1.0], scoring=SCORERS["precision"])[
        2
    ]
    assert (curve[1] > curve[0]).all()
    assert model.fit(X, y).feature_names_in_[0] == "w0"


def test_a_scorers_k_overrides_the_models(data, tree):
    X, Y = data[2:]
    assert make_scorer_at_k("precision", k=2)(tree, X, Y) == precision_at_k(
        Y, tree.predict_proba(X), k=2
    )
    assert make_scorer_at_k("macro_f1", k=None)(tree, X, Y) == macro_f1_at_k(
        Y, tree.predict_proba(X), k=None
    )
    with pytest.raises(ValueError, match="Valid names: catalog_coverage, coverage"):
        make_scorer_at_k("f1")
    with pytest.raises(ValueError, match="beta"):
        make_scorer_at_k("recall", beta=2)
