import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from skxmlc import Utility
from skxmlc.inference import (
    Mixture,
    block_coordinate_ascent,
    frank_wolfe,
    label_weighting,
    madow_sample,
    reweighted_top_k,
)
from skxmlc.metrics import label_propensities, utility_at_k
from tests.helpers import best_k, random_probabilities, sample_labels

PROBA = random_probabilities(0, 3000, 20)
TRUE = sample_labels(PROBA, 1)


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 8))
def test_reweighting_equals_numpy_with_ties(seed, n_labels, k):
    rng, k = np.random.default_rng(seed), min(k, n_labels)
    proba, (slopes, offsets) = (
        rng.integers(1, 5, (4, n_labels)) / 4,
        rng.integers(-1, 3, (2, n_labels)),
    )
    gains, rule = slopes * proba + offsets, {"slopes": slopes, "offsets": offsets}
    np.testing.assert_array_equal(reweighted_top_k(proba, k=k, **rule).indices, best_k(gains, k))
    np.testing.assert_array_equal(
        reweighted_top_k(proba, k=None, **rule).to_indicator().toarray(), gains > 0
    )
    sizes = [len(row) for row in reweighted_top_k(proba, k=k, at_most=True, **rule)]
    assert sizes == np.minimum((gains > 0).sum(axis=1), k).tolist()


def test_short_rows_are_filled_with_the_best_other_labels():
    proba = sp.csr_array([[0, 0, 0, 0.5], [0, 0, 0, 0]])
    assert reweighted_top_k(proba, k=3, offsets=[-3, -2, -1, 0]).labels == [[3, 2, 1]] * 2
    with pytest.warns(UserWarning, match="k=9 exceeds"):
        assert reweighted_top_k(proba, k=9).labels == [[3, 0, 1, 2], [0, 1, 2, 3]]


def test_weightings_follow_their_formulas_and_treat_an_unseen_label_as_the_rarest():
    prior = np.array([0.5, 0.1, 0.1])
    wanted = {
        "none": (1, 0),
        "propensity": (1 / label_propensities(100 * prior, 100), 0),
        "power": (prior**-0.25, 0),
        "log": (-np.log(prior), 0),
        "macro_recall": (1 / prior, 0),
        "macro_balanced_accuracy": (0.5 / prior + 0.5 / (1 - prior), -0.5 / (1 - prior)),
    }
    for name, rule in wanted.items():
        for found, part in zip(
            label_weighting(name, [50, 10, 0], 100, beta=0.25), rule, strict=True
        ):
            np.testing.assert_allclose(found, part)
    with pytest.raises(ValueError, match="Valid names: none"):
        label_weighting("propensty", [1], 1)


@pytest.mark.parametrize("name", ["macro_recall", "macro_balanced_accuracy"])
def test_frank_wolfe_recovers_closed_forms(name):
    result = frank_wolfe(PROBA, TRUE, k=3, utility=name, smoothing=0)
    slopes, offsets = label_weighting(name, TRUE.sum(axis=0), len(TRUE))
    assert result.converged and result.mixture.weights.tolist() == [1]
    np.testing.assert_array_equal(
        result.mixture.predict(PROBA).indices, best_k(slopes * PROBA + offsets, 3)
    )


@pytest.mark.parametrize("step", ["line_search", "fixed"])
@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize(
    "utility", ["macro_f1", "macro_hmean", "micro_f1", lambda tp, pp, cp, n: tp / (pp + 2 * cp)]
)
def test_history_is_the_utility_of_the_marginals(utility, k, step):
    result = frank_wolfe(PROBA, TRUE, k=k, utility=utility, smoothing=0, step=step, max_iter=15)
    marginals = result.mixture.marginals(PROBA).toarray()
    counts = (marginals * TRUE).sum(0), marginals.sum(0), TRUE.sum(0), len(TRUE)
    assert Utility(utility)(*counts) == pytest.approx(result.history[-1])
    assert step == "fixed" or (np.diff(result.history) >= 0).all()
    assert result.history[-1] > result.history[0] or (utility, k) == ("micro_f1", 3)


def test_stopping_rules_and_weights():
    options = {"k": 3, "step": "fixed", "tol": 0, "max_iter": 30}
    assert not frank_wolfe(PROBA, TRUE, **options).converged
    assert len(frank_wolfe(PROBA, TRUE, min_step=0.25, **options).history) == 8
    assert len(frank_wolfe(PROBA, TRUE, **options | {"tol": 1}).history) == 2
    repeats = np.arange(len(TRUE)) % 3
    weighted = frank_wolfe(PROBA, TRUE, sample_weight=repeats, **options)
    repeated = frank_wolfe(PROBA.repeat(repeats, 0), TRUE.repeat(repeats, 0), **options)
    np.testing.assert_allclose(weighted.history, repeated.history)


def test_coverage_and_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match=r"cannot maximise coverage.*BCAPredictor"):
        frank_wolfe(PROBA, TRUE, utility="coverage", macro_weight=0.5)
    with pytest.raises(ValueError, match="3000 rows, but y_true has 5"):
        frank_wolfe(PROBA, TRUE[:5])


@pytest.mark.parametrize("n_labels", [2, 20])
def test_single_rows_follow_the_weights_and_ignore_last_bits(n_labels):
    proba = np.random.default_rng(0).random((1500, n_labels))
    mixture = Mixture(np.zeros((2, n_labels)), np.eye(2, n_labels), [0.3, 0.7], k=1)
    together = mixture.predict(proba).indices.ravel()
    alone = [mixture.predict(row[None] * (1 - 2e-7)).indices[0, 0] for row in proba]
    np.testing.assert_array_equal(alone, together)
    assert together.mean() == pytest.approx(0.7, abs=0.08)
    assert (mixture.predict(proba, random_state=1).indices.ravel() != together).any()


def test_madow_sampling_keeps_the_size_and_the_marginals():
    chances = np.array([1 / 3, 1, 0, 2 / 3, 0.9, 0.1])
    sample = madow_sample(np.tile(chances, (40_000, 1)), random_state=0).toarray()
    assert (sample.sum(axis=1) == 3).all() and sample[:, 1].all()
    np.testing.assert_allclose(sample.mean(axis=0), chances, atol=0.01)


def test_each_rule_is_best_on_its_own_metric_when_probabilities_are_true():
    proba = random_probabilities(4, 4000, 60, skew=6) ** 1.3
    names = [
        "precision",
        "macro_precision",
        "macro_recall",
        "macro_balanced_accuracy",
        "macro_f1",
        "macro_jaccard",
    ]
    worlds = [sp.csr_array(sample_labels(proba, seed)) for seed in range(8)]
    rules = {
        (name, "bca"): block_coordinate_ascent(proba, k=3, utility=name, random_state=0).ranking
        for name in names
    }
    tuning = np.tile(proba, (20, 1))
    for name in names[2:]:
        rules[name, "fw"] = frank_wolfe(
            tuning, sample_labels(tuning, 99), k=3, utility=name
        ).mixture.predict(proba)
    for name in names:
        values = {
            rule: np.mean([utility_at_k(y, ranking, utility=name, k=3) for y in worlds])
            for rule, ranking in rules.items()
        }
        assert values[name, "bca"] > 0.99 * max(values.values())
        assert values.get((name, "fw"), 1) > 0.97 * max(values.values())
        assert values[name, "bca"] > 1.05 * values["precision", "bca"] or name == "precision"


def test_a_mixture_follows_its_labels_into_another_order():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(PROBA, columns=[f"tag{j}" for j in range(20)])
    tuned = frank_wolfe(frame, TRUE, k=2).mixture
    mixture, backwards = pickle.loads(pickle.dumps(tuned)), frame.iloc[:, ::-1]
    chances = mixture.marginals(frame).toarray()
    np.testing.assert_allclose(mixture.marginals(backwards).toarray()[:, ::-1], chances)
    picks = 19 - mixture.predict(backwards).indices
    assert (np.take_along_axis(chances, picks, axis=1) > 0).all()
    assert (mixture.marginals(backwards.to_numpy()).toarray()[:, ::-1] != chances).any()
