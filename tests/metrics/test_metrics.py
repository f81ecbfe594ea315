import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import metrics as sk

from skxmlc import LabelSets, Ranking
from skxmlc import metrics as ours
from tests.helpers import best_k, random_probabilities, sample_labels

SCORES = random_probabilities(0, 80, 25, skew=1)
TRUE = sample_labels(SCORES / 2, 1) * (np.arange(25) != 20)
PICKED = np.eye(25, dtype=int)[best_k(SCORES, 3)].sum(axis=1)
WEIGHTS = np.random.default_rng(2).random(80)


def averaged(metric, average, **options):
    return partial(metric, average=average, zero_division=0, **options)


ORACLES = {
    ours.precision_at_k: averaged(sk.precision_score, "samples"),
    ours.recall_at_k: averaged(sk.recall_score, "samples"),
    ours.macro_precision_at_k: averaged(sk.precision_score, "macro"),
    ours.macro_recall_at_k: averaged(sk.recall_score, "macro"),
    ours.macro_f1_at_k: averaged(sk.f1_score, "macro"),
    partial(ours.macro_fbeta_at_k, beta=2): averaged(sk.fbeta_score, "macro", beta=2),
    ours.macro_jaccard_at_k: averaged(sk.jaccard_score, "macro"),
    ours.micro_precision_at_k: averaged(sk.precision_score, "micro"),
    ours.micro_recall_at_k: averaged(sk.recall_score, "micro"),
    ours.micro_f1_at_k: averaged(sk.f1_score, "micro"),
    ours.micro_jaccard_at_k: averaged(sk.jaccard_score, "micro"),
    ours.hamming_score_at_k: lambda *a, **k: 1 - sk.hamming_loss(*a, **k),
}


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("metric", ORACLES)
def test_equal_scikit_learn(metric, weights):
    for k, picked in (3, PICKED), (None, SCORES > 0.5):
        wanted = ORACLES[metric](TRUE, picked, sample_weight=weights)
        assert metric(TRUE, SCORES, k=k, sample_weight=weights) == pytest.approx(wanted, abs=1e-10)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_dcg_and_balanced_accuracy_equal_scikit_learn(weights):
    for metric, oracle in (ours.dcg_at_k, sk.dcg_score), (ours.ndcg_at_k, sk.ndcg_score):
        wanted = oracle(TRUE, SCORES, k=3, sample_weight=weights)
        assert metric(TRUE, SCORES, k=3, sample_weight=weights) == pytest.approx(wanted)
    present = np.flatnonzero(TRUE.any(axis=0))
    wanted = np.mean(
        [
            sk.balanced_accuracy_score(TRUE[:, j], PICKED[:, j], sample_weight=weights)
            for j in present
        ]
    )
    for labels in "present", present:
        value = ours.macro_balanced_accuracy_at_k(
            TRUE, PICKED, k=3, labels=labels, sample_weight=weights
        )
        assert value == pytest.approx(wanted)


def test_known_answers():
    y, ranked = LabelSets([[0, 2], [1], []], classes=range(6)), [[0, 1], [0, 1], [0, 3]]
    propensities = {"propensities": 1 / np.arange(1, 7)}
    for metric, options, wanted in [
        (ours.ndcg_at_k, {}, 0.4147),
        (ours.psp_at_k, propensities, 0.5),
        (ours.psndcg_at_k, propensities, 0.4437),
        (ours.recall_at_k, {}, 0.5),
        (ours.macro_recall_at_k, {}, 0.3333),
        (ours.macro_f1_at_k, {}, 0.1944),
        (ours.coverage_at_k, {}, 2 / 6),
        (ours.psp_at_k, {**propensities, "normalize": False}, 3 / 6),
        (ours.ndcg_at_k, {"ideal": "k"}, 1 / 3),
        (ours.precision_at_k, {"label_weights": np.arange(6)}, 1 / 6),
    ]:
        assert metric(y, ranked, k=2, **options) == pytest.approx(wanted, abs=1e-4)


def test_every_form_of_prediction_gives_the_same():
    names = np.array([f"l{99 - j}" for j in range(25)])
    ranking = Ranking(best_k(SCORES, 6), np.zeros((80, 6)), names)
    sets, y = LabelSets(sp.csr_array(PICKED), names), LabelSets(sp.csr_array(TRUE), names)
    wanted = ours.macro_f1_at_k(TRUE, PICKED, k=3)
    for y_pred in (
        SCORES,
        sp.csr_array(SCORES),
        SCORES.tolist(),
        sp.csr_matrix(PICKED),
        ranking,
        sets,
    ):
        assert ours.macro_f1_at_k(y, y_pred, k=3) == pytest.approx(wanted)
        assert ours.macro_f1_at_k(TRUE, y_pred, k=3) == pytest.approx(wanted)
    assert ours.macro_f1_at_k(TRUE, ranking.indices, k=3) == pytest.approx(wanted)
    for y_pred in ranking, ranking.labels, sets, np.asarray(sets):
        assert ours.macro_f1_at_k(LabelSets(y, sorted(names)), y_pred, k=3) == pytest.approx(wanted)


def test_new_labels_are_misses_and_join_the_average():
    ranking = Ranking([[0]], [[1]], ["a", "b"])
    assert ours.macro_recall_at_k([["a", "new"]], ranking, k=1) == pytest.approx(1 / 3)
    assert ours.macro_recall_at_k([["a", "new"]], ranking, k=1, labels=["a", "x"]) == pytest.approx(
        1 / 2
    )
    assert ours.psp_at_k([["a", "new"]], ranking, k=1, propensities=[1, 0.25]) == 0.25


@pytest.mark.parametrize(
    ("metric", "y_pred", "options", "message"),
    [
        (ours.precision_at_k, PICKED, {"k": 2}, "3 labels in no order"),
        (ours.ndcg_at_k, PICKED, {"k": 3}, "depends on order"),
        (ours.recall_at_k, SCORES, {"k": 0}, "k must be a positive"),
        (ours.recall_at_k, SCORES[:5], {}, "80 rows and y_pred has 5"),
        (ours.recall_at_k, SCORES[:, :5], {}, "5 columns"),
        (ours.recall_at_k, SCORES * np.nan, {}, "NaN"),
        (ours.recall_at_k, [["a"]] * 80, {}, "do not match"),
        (ours.recall_at_k, [[2, 2]] * 80, {}, "twice"),
        (ours.recall_at_k, SCORES, {"labels": [99]}, "99"),
        (ours.psp_at_k, SCORES, {}, "needs propensities"),
    ],
)
def test_errors(metric, y_pred, options, message):
    with pytest.raises(ValueError, match=message):
        metric(TRUE, y_pred, **options)


@pytest.mark.parametrize(
    ("name", "a", "b"), [("default", 0.55, 1.5), ("wikipedia", 0.5, 0.4), ("amazon", 0.6, 2.6)]
)
def test_propensity_model(name, a, b):
    counts = np.array([0, 3, 900])
    wanted = 1 / (1 + (np.log(5000) - 1) * (b + 1) ** a * np.exp(-a * np.log(counts + b)))
    np.testing.assert_allclose(ours.label_propensities(counts, 5000, constants=name), wanted)


def test_unbiased_estimates_recover_the_value_on_complete_labels():
    scores, true = np.tile(SCORES, (300, 1)), np.tile(TRUE, (300, 1))
    propensities, gains = np.linspace(0.3, 0.9, 25), [0.1, -1, -2, 3]
    recorded = sample_labels(true * propensities, 0)
    for estimate in ours.unbiased_log_loss, partial(ours.unbiased_gain_at_k, gains=gains):
        complete = estimate(true, scores, propensities=1)
        bias = abs(estimate(recorded, scores, propensities=1) - complete)
        assert abs(estimate(recorded, scores, propensities=propensities) - complete) < bias / 10
    wanted = 25 * sk.log_loss(TRUE.ravel(), SCORES.ravel())
    assert ours.unbiased_log_loss(TRUE, sp.csr_array(SCORES), propensities=1) == pytest.approx(
        wanted
    )


def test_report_bands_add_up_to_the_macro_average():
    report = ours.report_at_k(TRUE, SCORES, k=(1, 3), propensities=np.full(25, 0.5))
    bands = [band for band in report.by_frequency if band["k"] == 3]
    assert [band["band"] for band in bands[:3]] == ["0", "1-4", "5-19"]
    total = sum(band["n_labels"] * band["macro_f1"] for band in bands) / 25
    assert (
        total
        == pytest.approx(report.metrics["macro_f1"][3])
        == ours.macro_f1_at_k(TRUE, PICKED, k=3)
    )
    assert "psndcg" in str(report) and "ndcg" not in ours.report_at_k(TRUE, PICKED, k=3).metrics


def test_memory_follows_the_non_zeros():
    y = sp.eye(20_000, 100_000, format="csr")
    ours.report_at_k(y[:2], y[:2] * 0.9, k=2)
    tracemalloc.start()
    assert ours.report_at_k(y, y * 0.9, k=2).metrics["recall"][2] == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
