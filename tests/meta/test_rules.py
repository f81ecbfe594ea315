import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, logit, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    LabelTree,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
)
from skxmlc import metrics as m
from tests.helpers import random_probabilities, sample_labels


@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("rule", [BCAPredictor, FrankWolfeClassifier])
def test_rules_beat_the_plain_tree_and_score_their_objective(data, rule, k):
    X, Y, X_test, Y_test = data
    model = rule(k=k, random_state=0).fit(X, Y)
    value = m.macro_f1_at_k(Y_test, model.predict(X_test), k=k)
    assert model.score(X_test, Y_test) == pytest.approx(value)
    assert value > m.macro_f1_at_k(Y_test, model.predict_proba(X_test), k=k) + 0.01
    assert (model.predict(X_test) != rule(k=k, random_state=0).fit(X, Y).predict(X_test)).nnz == 0


def test_scores_are_each_rules_own_objective(data, tree):
    X, Y, X_test, Y_test = data
    options = {"propensities": m.label_propensities(tree.label_counts_, 1500), "normalize": False}
    for rule, objective in [
        (TopKReweighter(), lambda y, r: m.psp_at_k(y, r, **options)),
        (BCAPredictor(utility="psp"), lambda y, r: m.psp_at_k(y, r, **options)),
        (TopKReweighter(weighting="macro_recall"), m.macro_recall_at_k),
        (
            TopKReweighter(k=None, weighting=[[1, 0, 0, 1]]),
            lambda y, r: 150 * m.hamming_score_at_k(y, r, k=None),
        ),
        (BCAPredictor(macro_weight=0.25, solver="greedy"), m.macro_f1_at_k),
    ]:
        rule.set_params(estimator=FrozenEstimator(tree)).fit(X, Y)
        assert rule.score(X_test, Y_test) == pytest.approx(objective(Y_test, rule.predict(X_test)))


@pytest.mark.parametrize("options", [{}, {"k": None}, {"at_most": True}])
@pytest.mark.parametrize(
    ("rule", "own"),
    [(TopKReweighter, {"weighting": "macro_balanced_accuracy"}), (FrankWolfeClassifier, {"cv": 2})],
)
def test_direct_search_equals_the_two_step_route_over_all_labels(data, rule, own, options):
    X, Y, X_test, _ = data
    seen = np.flatnonzero(Y.sum(axis=0) > 1)
    model = rule(
        PLTClassifier(max_leaves=16, n_candidates=150), random_state=0, **own, **options
    ).fit(X, Y[:, seen])
    two_step = model.predict_ranking(X_test)
    np.testing.assert_array_equal(
        model.set_params(search="tree").predict_ranking(X_test).indices, two_step.indices
    )


def test_frank_wolfe_answers_rows_alone_and_warns_about_another_k(data):
    X, Y, X_test, _ = data
    model = FrankWolfeClassifier(cv=2, counts="expected", smoothing=1, random_state=0).fit(X, Y)
    assert len(model.mixture_.weights) > 2 and (model.smoothing_, model.counts_) == (1, "expected")
    alone = [model.predict_ranking(X_test[[row]]).indices[0] for row in range(50)]
    np.testing.assert_array_equal(alone, model.predict_ranking(X_test).indices[:50])
    np.testing.assert_allclose(model.predict_marginals(X_test).sum(axis=1), 5)
    with pytest.warns(UserWarning, match="tuned for k=5"):
        assert model.predict_ranking(X_test, 2).shape == (500, 2)


def test_tuning_on_the_training_rows_overfits(data):
    X, Y, X_test, Y_test = data
    own, out_of_fold = (
        FrankWolfeClassifier(k=3, cv=cv, smoothing=1, random_state=0).fit(X, Y)
        for cv in ("train", None)
    )
    assert own.history_[-1] > out_of_fold.history_[-1] and own.counts_ == "observed"
    assert own.score(X_test, Y_test) < out_of_fold.score(X_test, Y_test)


def test_bca_warns_about_tiny_batches_and_offers_a_stream(data, tree):
    model = BCAPredictor(FrozenEstimator(tree), solver="greedy").fit(*data[:2])
    with pytest.warns(UserWarning, match=r"only 1 row\."):
        model.predict(data[2][:1])
    stream = model.make_stream()
    parts = [
        stream.predict(model.predict_proba(batch)).indices for batch in (data[2][:7], data[2][7:])
    ]
    np.testing.assert_array_equal(np.vstack(parts), model.predict_ranking(data[2]).indices)


def test_a_budget_above_the_candidates_asks_the_tree_for_more(data, tree):
    rule = TopKReweighter(FrozenEstimator(tree), k=120, weighting="none").fit(*data[:2])
    np.testing.assert_array_equal(
        rule.predict_ranking(data[2]).indices, tree.predict_ranking(data[2], 120).indices
    )


def test_the_default_base_takes_parameters_and_a_named_tree():
    model = BCAPredictor().set_params(estimator__tree=LabelTree.flat(["c", "b", "a"]))
    assert model.fit(np.eye(2), LabelSets([["a"], ["b"]])).estimator_.trees_[0].n_labels == 2
    assert (
        BCAPredictor(TailCalibrator()).set_params(estimator__estimator__C=3).estimator.estimator.C
        == 3
    )


@pytest.mark.parametrize("link", [expit, lambda z: 3 * z + 40])
def test_calibrator_undoes_a_distortion_that_depends_on_frequency(link):
    true = random_probabilities(0, 12_000, 40)
    y, counts = sample_labels(true, 1), 20_000 * true.mean(axis=0)
    scores = link(1.5 * logit(true) + np.log1p(counts) - 8)
    model = TailCalibrator("precomputed", label_counts=counts).fit(scores[:10_000], y[:10_000])
    assert (
        model.calibrated_
        and np.abs(model.predict_proba(scores[10_000:]) - true[10_000:]).mean() < 0.003
    )


def test_counting_labels_in_the_held_out_rows_does_not_leak():
    """Labels that occur once in pure noise must not look likelier than those that never occur."""
    rng = np.random.default_rng(0)
    y = sp.csr_array(rng.random((300, 3000)) < 0.002)
    scores = rng.random(y.shape)
    model = TailCalibrator("precomputed", n_candidates=3000).fit(scores, y)
    means = model.predict_proba(scores).mean(axis=0)
    assert means[model.label_counts_ == 0].mean() == pytest.approx(0.002, rel=0.25)


@pytest.mark.parametrize("n_rows", [400, 2000])
def test_equally_frequent_labels_are_not_given_away_by_their_counts(n_rows):
    rng, n_labels = np.random.default_rng(0), n_rows // 10
    y = np.tile(np.eye(n_labels, dtype=int), (20, 1))
    true = softmax(2 * (rng.normal(size=y.shape) + 2 * y), axis=1)  # By Bayes's rule.
    model = TailCalibrator("precomputed", random_state=0).fit(true[:n_rows], y[:n_rows])
    assert model.predict_proba(true[n_rows:]).sum() == pytest.approx(n_rows, rel=0.15)


def test_calibrator_takes_margins_and_refits_on_all_rows(data):
    X, Y, X_test, Y_test = data
    model = TailCalibrator(OneVsRestClassifier(LinearSVC(random_state=0)), random_state=0).fit(
        X, Y[:, :20]
    )
    assert model.predict_proba(X_test).sum() == pytest.approx(Y_test[:, :20].sum(), rel=0.15)
    refit = OneVsRestClassifier(LinearSVC(random_state=0)).fit(X, Y[:, :20])
    np.testing.assert_array_equal(
        model.estimator_.decision_function(X_test), refit.decision_function(X_test)
    )


def test_calibrator_passes_through_on_little_data(data):
    with pytest.warns(UserWarning, match="Too little data"):
        model = TailCalibrator(PLTClassifier(k=2)).fit(data[0][:40], data[1][:40])
    assert not model.calibrated_ and (model.predict(data[2]).sum(axis=1) == 2).all()
    assert (model.predict_proba(data[2]) != model.estimator_.predict_proba(data[2])).nnz == 0


def test_dask_tells_fitted_rules_apart():
    tokenize = pytest.importorskip("dask.base").tokenize
    first, second = (
        TopKReweighter("precomputed", k=1).fit([[0.9, 0.1]] * 4, [common] * 3 + [common[::-1]])
        for common in ([1, 0], [0, 1])
    )
    assert tokenize(first) != tokenize(second)
