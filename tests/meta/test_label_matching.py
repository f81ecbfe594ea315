"""What labels are called, and the form that they come in, changes no result."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
)
from skxmlc.inference import GreedyStream, frank_wolfe, reweighted_top_k
from skxmlc.metrics import macro_f1_at_k, make_scorer_at_k, precision_at_k

NAMES = [f"l{j}" for j in range(150)]


@pytest.mark.parametrize("classes", [range(1, 151), range(1001, 1151), range(149, -1, -1), NAMES])
def test_declared_labels_are_the_columns_of_a_model_without_names(data, tree, classes):
    X, Y, X_test, Y_test = data
    y, y_test = LabelSets(Y, classes), LabelSets(Y_test, classes)
    proba, wanted = tree.predict_proba(X_test), tree.score(X_test, Y_test)
    for base in make_pipeline(tree), FrozenEstimator(tree):
        model = TopKReweighter(base, weighting="none").fit(X, y)
        assert model.classes_.tolist() == list(classes) and model.score(
            X_test, y_test
        ) == pytest.approx(wanted)
    model = TopKReweighter("precomputed", weighting="none").fit(proba, y_test)
    assert model.predict(proba) == LabelSets(tree.predict(X_test), classes)
    for ranking in reweighted_top_k(proba)[:], tree.predict_ranking(X_test):
        assert precision_at_k(y_test, ranking) == wanted
    assert frank_wolfe(proba, y_test).history == frank_wolfe(proba, Y_test).history
    scorer = make_scorer_at_k("precision")
    for other in KNeighborsClassifier(), RidgeClassifier():
        other.fit(X, Y.toarray())
        assert scorer(other, X_test, y_test) == scorer(other, X_test, Y_test)


def test_a_model_that_learnt_ids_matches_them_by_name():
    model = PLTClassifier(k=1).fit(np.tile(np.eye(3), (5, 1)), [[0], [1], [2]] * 5)
    assert model.score(np.eye(3), [[3], [1], [2]]) == pytest.approx(2 / 3)


def test_ids_past_the_last_column_are_refused():
    with pytest.raises(ValueError, match="holds 3, but the columns count from 0 to 2"):
        BCAPredictor("precomputed", k=1).fit(np.eye(3), [[2], [3], [3]])


def test_data_frames_are_matched_by_name(data, tree):
    X, Y, X_test, Y_test = data
    y, y_test, scores = (
        pd.DataFrame(m.toarray(), columns=NAMES) for m in (Y, Y_test, tree.predict_proba(X_test))
    )
    lists, wanted = LabelSets(y_test).tolist(), pytest.approx(tree.score(X_test, Y_test))
    model = PLTClassifier(**tree.get_params()).fit(X, y)
    assert (
        model.score(X_test, y_test[sorted(NAMES)]) == wanted
        and model.score(X_test, lists) == wanted
    )
    assert precision_at_k(lists, scores) == wanted and precision_at_k(Y_test, scores) == wanted
    assert precision_at_k(pd.DataFrame({"tags": lists}), scores) == wanted
    assert (
        TopKReweighter("precomputed", weighting="none").fit(scores, lists).score(scores, lists)
        == wanted
    )
    weights = pd.Series(np.arange(150.0), NAMES)
    assert TopKReweighter(weighting=weights[::-1]).fit(X, y).slopes_.tolist() == weights.tolist()
    with pytest.raises(ValueError, match="keyed by name"):
        TopKReweighter(weighting=weights).fit(X, Y)


def test_label_sets_take_a_dense_indicator(data):
    assert LabelSets(data[1].toarray()) == LabelSets(data[1])
    assert LabelSets([[0, 1], [1, 1]]).tolist() == [[0, 1], [1]]


@pytest.mark.parametrize("k", [None, 2])
def test_the_calibrator_keeps_its_trees_threshold(data, k):
    model = TailCalibrator(PLTClassifier(k=k, threshold=0.3), random_state=0).fit(*data[:2])
    above = (model.predict_proba(data[2]) > 0.3).sum(axis=1)
    np.testing.assert_array_equal(model.predict(data[2]).sum(axis=1), np.minimum(above, k or 150))


def test_training_rows_are_noticed_through_a_pipeline(data, tree):
    with pytest.warns(UserWarning, match="frozen base was trained on"):
        FrankWolfeClassifier(make_pipeline(FrozenEstimator(tree))).fit(*data[:2])


def test_a_stream_warns_of_a_row_of_new_names():
    stream, proba = GreedyStream(k=1, classes=["a", "b"]), [[0.9, 0.2]]
    with pytest.warns(UserWarning, match="left out: 'new'"):
        stream.observe(proba, stream.predict(proba), [["new"]])
    assert stream.confusion.real_positives.tolist() == [0, 0]


def test_a_full_argsort_is_not_taken_for_scores(data, tree):
    order = np.argsort(-tree.predict_proba(data[2]).toarray(), axis=1, kind="stable")
    with pytest.raises(ValueError, match="ranking or scores"):
        precision_at_k(data[3], order)
    assert precision_at_k(data[3], order[:, :5]) == tree.score(*data[2:])


def test_a_perfect_prediction_scores_exactly_one():
    assert macro_f1_at_k([["a"], ["b"]], [["a"], ["b"]], k=1) == 1
