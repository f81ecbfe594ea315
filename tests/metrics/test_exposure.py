import numpy as np
import pytest

from skxmlc import LabelSets, PLTClassifier
from skxmlc.labels import Interactions
from skxmlc.metrics import catalog_coverage_at_k, compare_at_k, gini_at_k, make_scorer_at_k


def test_both_follow_their_definitions():
    rng = np.random.default_rng(0)
    y, scores = rng.random((30, 50)) < 0.1, rng.random((30, 50)) + np.linspace(0, 1, 50)
    shown = np.bincount(np.argsort(-scores)[:, :3].ravel(), minlength=50)
    gaps = np.abs(shown[:, None] - shown).mean()
    assert catalog_coverage_at_k(y, scores, k=3) == np.mean(shown > 0)
    assert gini_at_k(y, scores, k=3) == pytest.approx(gaps / (2 * shown.mean()))
    assert catalog_coverage_at_k(y, scores, k=3, labels=[0, 49]) == 0.5


def test_the_scorer_of_gini_prefers_the_more_even():
    X, y = [[1, 0], [0, 1]] * 5, [["fish"], ["tax"]] * 5
    model, gini = PLTClassifier(k=1).fit(X, y), make_scorer_at_k("gini")
    assert (gini(model, X, y), gini(model, X[::2], y[::2])) == (0, -0.5)


@pytest.mark.parametrize("metric", [catalog_coverage_at_k, gini_at_k])
def test_a_paired_test_also_counts_what_users_without_later_items_are_shown(metric):
    later = Interactions(LabelSets([["a"], ["b"], []], classes=list("abc")), ["u", "v", "w"])
    a, b = [["a"], ["a"], ["c"]], [["a"], ["b"], ["c"]]
    result = compare_at_k(later, a, b, metric=metric)
    assert (result.score_a, result.score_b) == (metric(later, a), metric(later, b))
    assert result.score_b == (metric is catalog_coverage_at_k)
