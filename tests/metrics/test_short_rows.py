"""Reports on rows that get fewer than k labels, and on each label."""

import copyreg
import pickle

import numpy as np
import pytest
from sklearn.metrics import multilabel_confusion_matrix, precision_recall_fscore_support

from skxmlc import LabelVocabulary, Ranking
from skxmlc.metrics import Report, compare_at_k, label_report, report_at_k
from tests.helpers import random_probabilities, sample_labels

TRUE = [["a", "b"], ["c"], ["a"], ["new"]]
LABELS = LabelVocabulary(list("abcd"), names=["ants", "bees", "crabs", "deer"])
SHORT = Ranking([[0, 1, 2], [2, -1, -1], [-1] * 3, [-1] * 3], np.zeros((4, 3)), LABELS)


def lines_of(report):
    return dict(line.rsplit(maxsplit=1) for line in str(report).split("\n\n")[0].splitlines())


@pytest.mark.parametrize("k", [3, None, [[3, 2, 0, 1]]])
def test_a_report_on_short_rows_counts_what_was_given(k):
    report = report_at_k(TRUE, SHORT, k=k)
    used = pytest.approx(0 if k is None else 4 / 12 if k == 3 else 4 / 6)
    assert list(report.given.values()) == [
        {"n_labels": 4, "share_of_rows": 0.5, "full": False, "share_of_places": used}
    ]
    lines = lines_of(report)
    assert (lines["micro_precision"], lines["micro_recall"]) == ("75.00", "60.00")
    assert (lines["rows with a label"], lines["labels given (count)"]) == ("50.00", "4")
    assert "precision" not in lines and "precision" in report.metrics


def test_a_report_on_full_rows_is_as_it_was():
    report = report_at_k(TRUE, SHORT, k=1, sample_weight=[1, 2, 0, 0])
    assert report.given == {
        1: {"n_labels": 2, "share_of_rows": 1.0, "full": True, "share_of_places": 1.0}
    }
    assert list(lines_of(report))[:3] == ["%", "precision", "recall"]
    assert str(Report(report.metrics, report.by_frequency)) == str(report)


@pytest.mark.parametrize("k", [1, 3])
def test_a_report_that_an_earlier_release_pickled_still_prints(k):
    report = report_at_k(TRUE[:2], SHORT[:2], k=k)
    state = {"metrics": report.metrics, "by_frequency": report.by_frequency}
    if k == 3:  # Reports got `given` in format 3, but not yet the share of places.
        state["given"] = {3: {"n_labels": 4, "share_of_rows": 1.0, "full": False}}

    class Old:
        def __reduce__(self):
            return copyreg._reconstructor, (Report, object, None), state

    assert str(pickle.loads(pickle.dumps(Old()))) == str(report)
    assert pickle.loads(pickle.dumps(report)) == report


def test_micro_precision_can_be_compared():
    result = compare_at_k(TRUE, SHORT, [["a"], [], ["b"], []], metric="micro_precision")
    assert (result.score_a, result.score_b) == (0.75, 0.5)


@pytest.mark.parametrize("weights", [None, np.random.default_rng(2).random(80)])
def test_label_report_equals_scikit_learn(weights):
    proba = random_probabilities(0, 80, 25, skew=1)
    true, picked = sample_labels(proba, 1), proba > 0.5
    options = {"sample_weight": weights}
    report = label_report(true, proba, k=None, **options)
    wanted = precision_recall_fscore_support(true, picked, zero_division=0, **options)
    np.testing.assert_allclose([report.precision, report.recall, report.f1], wanted[:3])
    _, wrong, missed, right = multilabel_confusion_matrix(true, picked, **options).reshape(-1, 4).T
    found = report.given, report.right, report.missed
    np.testing.assert_allclose(found, [right + wrong, right, missed], atol=1e-12)


def test_label_report_names_every_label():
    report = label_report(TRUE, SHORT, k=3, label_counts=[9, 8, 7, 6])
    frame = report.to_frame().set_index("label")
    assert frame.loc["c"].tolist() == ["crabs", 7, 2, 1, 0, 0.5, 1, pytest.approx(2 / 3)]
    assert frame.loc["new"].tolist() == ["new", 0, 0, 0, 1, 0, 0, 0]
    assert [line.split()[0] for line in str(report).splitlines()[1:]] == [
        "ants", "crabs", "bees", "new",
    ]  # fmt: skip
    bare = label_report(TRUE, SHORT, k=3, labels=["d", "b"])
    assert bare.to_dict()["training_rows"] == [None] * 2 and "training" not in str(bare)
