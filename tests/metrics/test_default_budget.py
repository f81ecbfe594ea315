"""A prediction of fewer than five labels is not scored at the default k=5 in silence."""

import numpy as np
import pytest

from skxmlc import metrics
from skxmlc.inference import reweighted_top_k

pytestmark = pytest.mark.filterwarnings("error")

TRUE = np.tile([1, 1, 1, 1, 0, 0], (2, 1))
PROBA = np.tile([0.9, 0.8, 0.7, 0.6, 0.5, 0.4], (2, 1))
THREE = reweighted_top_k(PROBA, k=3)
WARNING = "has 3 labels per row, but is scored at the default k=5.*Pass k=3"


@pytest.mark.parametrize("y_pred", [THREE, THREE.labels, (PROBA > 0.65).astype(int)])
def test_only_the_default_warns_and_the_value_is_that_of_k_5(y_pred):
    with pytest.warns(UserWarning, match=WARNING) as caught:
        assert metrics.precision_at_k(TRUE, y_pred) == pytest.approx(3 / 5)
    assert [warning.filename for warning in caught] == [__file__]
    assert metrics.precision_at_k(TRUE, y_pred, k=5) == pytest.approx(3 / 5)
    assert metrics.precision_at_k(TRUE, y_pred, k=3) == 1


def test_a_report_warns_once():
    with pytest.warns(UserWarning, match=WARNING) as caught:
        precision = metrics.report_at_k(TRUE, THREE).metrics["precision"]
    assert len(caught) == 1 and precision == pytest.approx({1: 1, 3: 1, 5: 3 / 5})
    assert {type(k) for k in precision} == {int}
    assert metrics.report_at_k(TRUE, THREE, k=(1, 3, 5)).metrics["precision"] == precision


@pytest.mark.parametrize("name", ["ndcg", "psp", "psdcg", "psndcg"])
def test_other_metrics_that_depend_on_the_budget(name):
    options = {"propensities": np.ones(6)} if name.startswith("ps") else {}
    with pytest.warns(UserWarning, match=WARNING):
        getattr(metrics, f"{name}_at_k")(TRUE, THREE, **options)


def test_no_warning_without_a_sign_of_a_smaller_budget():
    for y_pred in PROBA, reweighted_top_k(PROBA, k=5, min_proba=0.65), [[0, 1, 2], [0]]:
        metrics.precision_at_k(TRUE, y_pred)
    metrics.precision_at_k(TRUE[:, :3], PROBA[:, :3])
    assert metrics.recall_at_k(TRUE, THREE) == 3 / 4
