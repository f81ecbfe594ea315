from itertools import product

import numpy as np
import pytest
from scipy.stats import ttest_rel

from skxmlc import Ranking
from skxmlc.metrics import compare_at_k, macro_f1_at_k
from skxmlc.metrics._scorer import METRICS
from tests.helpers import best_k, random_probabilities, sample_labels

CHANCES = 1.5 / np.arange(2, 202)  # A long tail: most labels have few or no rows in a test set.


def draw(seed, n_rows, skills):
    """Return the truth and, for each skill, the top 3 of a system that sees it through noise."""
    rng = np.random.default_rng(seed)
    y = rng.random((n_rows, len(CHANCES))) < CHANCES / 2
    tops = (best_k(skill * y + rng.normal(size=y.shape) + CHANCES, 3) for skill in skills)
    return y.astype(int), *(Ranking(top, top, range(len(CHANCES))) for top in tops)


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_against_its_plain_function(name):
    a, b = random_probabilities(0, 6, 5, skew=1), random_probabilities(1, 6, 5, skew=1)
    y, weights = sample_labels(np.sqrt(b), 0), np.arange(1, 7) / 7
    options = {
        "utility": {"utility": "macro_gmean"},
        "macro_fbeta": {"beta": 2},
        "unbiased_gain": {"gains": [1, -2, -3, 4]},
    }.get(name, {})
    options |= {"propensities": np.linspace(1, 0.2, 5)} if name.startswith(("ps", "unb")) else {}
    options |= {"k": 2, "labels": [0, 1, 2, 4], "exclude": [1]}

    def difference(a, b, weights=weights):
        low, high = (METRICS[name](y, side, sample_weight=weights, **options) for side in (a, b))
        return high - low

    result = compare_at_k(y, a, b, metric=name, sample_weight=weights, n_resamples=500, **options)
    assert result.difference == pytest.approx(difference(a, b), abs=1e-12)
    swaps = np.array(list(product([False, True], repeat=6)))[:32, :, None]  # The rest mirror these.
    swapped = np.array([difference(np.where(s, b, a), np.where(s, a, b)) for s in swaps])
    exact = np.mean(np.abs(swapped) >= abs(result.difference) - 1e-10)
    assert result.pvalue == pytest.approx(exact, abs=0.07)
    left_out = [difference(a, b, weights * (np.arange(6) != row)) for row in range(6)]
    margin = 2.570582 * np.sqrt(5 * np.var(left_out))
    assert result.interval[1] - result.difference == pytest.approx(margin, rel=1e-5, abs=1e-9)


def test_a_mean_over_rows_gets_the_paired_t_interval():
    y, a, b = draw(0, 150, (2, 3))
    hits = [np.take_along_axis(y, side.indices, 1).mean(axis=1) for side in (b, a)]
    result = compare_at_k(y, a, b, metric="precision", k=3, confidence=0.9, n_resamples=99)
    np.testing.assert_allclose(result.interval, ttest_rel(*hits).confidence_interval(0.9))
    assert result.pvalue == 0.01 and "90% interval [+" in str(result)


def test_equal_systems_are_called_different_about_one_time_in_twenty():
    pvalues = [
        compare_at_k(*draw(seed, 20, (3, 3)), k=3, n_resamples=39, random_state=seed).pvalue
        for seed in range(200)
    ]
    assert 0.02 <= np.mean(np.array(pvalues) <= 0.05) <= 0.09


@pytest.mark.slow
def test_the_interval_covers_the_mean_difference():
    results = [compare_at_k(*draw(seed, 30, (2, 4)), k=3, n_resamples=1) for seed in range(100)]
    mean = np.mean([result.difference for result in results])
    low, high = np.array([result.interval for result in results]).T
    assert np.mean((low <= mean) & (mean <= high)) >= 0.92 and np.mean(low > 0) > 0.9


def test_a_prediction_does_not_differ_from_itself():
    y, a = draw(0, 50, (3,))
    result = compare_at_k(y, a, a, metric=macro_f1_at_k, n_resamples=20)
    assert (result.difference, result.pvalue, result.interval) == (0, 1, (0, 0))


def test_predictions_with_different_labels_are_scored_over_both():
    y, a, b = [["x"], ["y"], ["y"]], [["x"], ["p"], ["y"]], [["q"], ["y"], ["y"]]
    result = compare_at_k(y, a, b, k=1, n_resamples=1)
    wanted = [macro_f1_at_k(y, side, k=1, labels=list("pqxy")) for side in (a, b)]
    assert [result.score_a, result.score_b] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "f2"}, "Unknown metric"),
        ({"beta": 2}, "Bad options"),
        ({"average": None}, "one number"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"n_resamples": 0}, "at least 1"),
        ({"sample_weight": [1, 0]}, "two rows"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        compare_at_k([["x"], ["y"]], [["x"], ["y"]], [["x"], ["x"]], **options)
