import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve

from skxmlc import PrecisionThreshold
from skxmlc.inference import reweighted_top_k
from skxmlc.metrics import precision_at_k, report_at_k
from skxmlc.plotting import (
    AcceptanceDisplay,
    LabelFrequencyDisplay,
    MetricByFrequencyDisplay,
    ReliabilityDisplay,
    TradeoffDisplay,
)
from tests.helpers import random_probabilities, sample_labels

PROBA = random_probabilities(0, 3000, 30)
TRUE = sample_labels(PROBA, 1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_label_frequencies():
    _, ax = plt.subplots()
    assert LabelFrequencyDisplay.from_labels(TRUE, ax=ax).ax_ is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), np.sort(TRUE.sum(axis=0))[::-1])


def test_bars_are_the_reports_bands():
    display = MetricByFrequencyDisplay.from_predictions(TRUE, {"a": PROBA, "b": -PROBA})
    wanted = [
        100 * band["macro_f1"]
        for scores in (PROBA, -PROBA)
        for band in report_at_k(TRUE, scores, k=5).by_frequency
    ]
    np.testing.assert_allclose([bar.get_height() for bar in display.ax_.patches], wanted)


def test_bars_take_the_budget_of_the_decisions():
    rules = {"a": reweighted_top_k(PROBA, k=8), "scores": PROBA}
    display = MetricByFrequencyDisplay.from_predictions(TRUE, rules)
    wanted = [band["macro_f1"] for band in report_at_k(TRUE, PROBA, k=8).by_frequency]
    assert display.metric_name == "macro_f1@8"
    np.testing.assert_allclose(list(display.values.values()), [wanted, wanted])


def test_tradeoff_starts_at_top_k():
    line = TradeoffDisplay.from_predictions(TRUE, PROBA, macro_weights=[0.5, 1]).ax_.lines[0]
    assert len(line.get_xdata()) == 3 and line.get_xdata()[0] == pytest.approx(
        100 * precision_at_k(TRUE, PROBA)
    )


def test_a_second_curve_can_go_without_its_weights():
    display = TradeoffDisplay.from_predictions(TRUE, PROBA, macro_weights=[1])
    display.plot(display.ax_, annotate=False)
    assert len(display.ax_.lines) == 2
    assert [text.get_text() for text in display.ax_.texts] == ["0 (top-5)", "1"]


def test_reliability_shows_a_tail_that_is_held_too_low():
    halved = PROBA * np.where(np.arange(30) < 10, 1, 0.5)
    display = ReliabilityDisplay.from_predictions(
        TRUE, halved, label_counts=np.arange(30) < 10, head_count=1
    )
    ratios = [np.median(line.get_ydata() / line.get_xdata()) for line in display.ax_.lines]
    np.testing.assert_allclose(ratios, [1, 1, 2], rtol=0.2)


def test_acceptance_is_scikit_learns_precision_curve():
    rule = PrecisionThreshold("precomputed", precision=0.6, n_review=30).fit(PROBA, TRUE)
    display = AcceptanceDisplay.from_ranking(TRUE, rule.predict_ranking(PROBA), target=0.6)
    precisions, _, thresholds = precision_recall_curve(TRUE.ravel(), PROBA.astype("f4").ravel())
    curve, point, target = display.ax_.lines
    np.testing.assert_allclose(curve.get_ydata(), 100 * precisions[-2::-1])
    np.testing.assert_array_equal(display.thresholds, thresholds[::-1])
    wanted = rule.promise_.n_accepted / PROBA.size, rule.promise_.observed_precision
    np.testing.assert_allclose(point.get_xydata()[0] / 100, wanted)
    assert point.get_xydata().tolist()[0] in curve.get_xydata().tolist()
    assert target.get_ydata()[0] == 60
    with pytest.raises(ValueError, match="must be a Ranking"):
        AcceptanceDisplay.from_ranking(TRUE, PROBA)


def test_reliability_of_suggestions_is_scikit_learns():
    ranking = reweighted_top_k(np.sqrt(PROBA), k=3)
    hits = np.take_along_axis(TRUE, ranking.indices, axis=1)
    ax = ReliabilityDisplay.from_ranking(TRUE, ranking, n_bins=3).ax_
    wanted = calibration_curve(hits.ravel(), ranking.probabilities.ravel(), n_bins=3)
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, wanted[::-1])
    assert ax.get_xscale() == "linear"


def test_names_of_rules_are_shown_as_they_are(tmp_path):
    names = ["$5_$10", "_base", "top-1"]
    display = MetricByFrequencyDisplay(["$_$"], {name: [0.5] for name in names}, "$^$").plot()
    display.figure_.savefig(tmp_path / "bars.png", dpi=30)
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == names
    display = ReliabilityDisplay({name: ([0.1], [0.2]) for name in names}).plot()
    display.figure_.savefig(tmp_path / "curves.png", dpi=30)
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == ["perfect", *names]


def test_a_pickle_keeps_its_scale_and_an_old_one_is_logarithmic():
    display = ReliabilityDisplay({"a": ([0.1], [0.2])}, scale="linear")
    assert pickle.loads(pickle.dumps(display)).scale == "linear"
    del display.scale
    assert pickle.loads(pickle.dumps(display)).plot().ax_.get_xscale() == "log"
