"""scikit-learn's own checks, on every public estimator."""

from importlib.util import find_spec

import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks

import skxmlc

NAMES = skxmlc.__all__ + (["NeuralPLTClassifier"] if find_spec("torch") else [])
CLASSES = [getattr(skxmlc, name) for name in NAMES]
ESTIMATORS = [cls() for cls in CLASSES if isinstance(cls, type) and issubclass(cls, BaseEstimator)]

SHUFFLED = "A shuffled solver stops short of 1e-7; a looser test is in plt/test_training.py."
BATCH = "BCA's answer depends on the whole batch."
NOT_ARGMAX = "It wants the likeliest class; the rule exists to depart from that. See below."
EXPECTED_FAILURES = {
    "*": {
        "check_sample_weight_equivalence_on_dense_data": SHUFFLED,
        "check_sample_weight_equivalence_on_sparse_data": SHUFFLED,
    },
    "FrankWolfeClassifier": {"check_classifiers_train": NOT_ARGMAX},
    "BCAPredictor": {
        "check_classifiers_train": NOT_ARGMAX,
        "check_methods_subset_invariance": BATCH,
        "check_non_transformer_estimators_n_iter": "BCA iterates in predict, so it has no n_iter_.",
    },
}


def expected_failures(estimator):
    return EXPECTED_FAILURES["*"] | EXPECTED_FAILURES.get(type(estimator).__name__, {})


def test_every_estimator_is_found():
    assert len(ESTIMATORS) == 5 + bool(find_spec("torch"))


@pytest.mark.filterwarnings(
    "ignore:Too little data", "ignore:BCAPredictor bal", "ignore:k=5 exceeds"
)
@pytest.mark.parametrize("routing", [False, True], ids=["plain", "routed"])
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_check(estimator, check, routing):
    with config_context(enable_metadata_routing=routing):
        check(estimator)


@pytest.mark.parametrize("rule", [skxmlc.BCAPredictor, skxmlc.FrankWolfeClassifier])
def test_training_check_passes_when_the_rule_maximises_precision(rule):
    check_classifiers_train(rule.__name__, rule(macro_weight=0.0))
