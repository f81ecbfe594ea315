import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import KFold, ShuffleSplit

from skxmlc import PLTClassifier
from skxmlc.metrics import precision_at_k
from skxmlc.model_selection import (
    MultilabelStratifiedKFold,
    choose_macro_weight,
    cross_val_predict_proba,
    tradeoff_curve,
)


def test_folds_are_equal_seeded_and_more_even_than_random_ones(data):
    X, Y = data[:2]

    def spread(cv):
        return np.ptp([Y[test].sum(axis=0) for _, test in cv.split(X, Y)], axis=0).mean()

    assert spread(MultilabelStratifiedKFold()) < spread(KFold(shuffle=True, random_state=0)) / 2
    first, again, other = (
        [t.tolist() for _, t in MultilabelStratifiedKFold(7, random_state=s).split(X, Y)]
        for s in (0, 0, 1)
    )
    assert first == again != other and {len(test) for test in first} == {214, 215}
    assert sorted(np.concatenate(first)) == list(range(1500))


def test_the_splitter_takes_what_could_never_be_dense():
    y = sp.eye(200_000, 2_000_000, k=-1000, format="csr")
    assert [len(test) for _, test in MultilabelStratifiedKFold(2).split(y, y)] == [100_000] * 2


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_out_of_fold_probabilities_equal_a_loop(data, n_jobs):
    (X, Y), model, cv = (
        data[:2],
        PLTClassifier(random_state=0),
        KFold(3, shuffle=True, random_state=0),
    )
    proba = cross_val_predict_proba(model, X, Y, cv=cv, n_jobs=n_jobs)
    for train, test in cv.split(X):
        assert (proba[test] != model.fit(X[train], Y[train]).predict_proba(X[test])).nnz == 0
    with pytest.raises(ValueError, match="exactly one test fold"):
        cross_val_predict_proba(model, X, Y, cv=ShuffleSplit(2))


def test_tradeoff(data, tree):
    proba, Y = tree.predict_proba(data[2]), data[3]
    curve = tradeoff_curve(proba, Y, k=3)
    assert curve.precision[0] == precision_at_k(Y, proba, k=3) > curve.precision[-1]
    chosen = curve.macro_weights == choose_macro_weight(curve, max_precision_loss=0.02)
    allowed = curve.precision >= 0.98 * curve.precision[0]
    assert (
        allowed[chosen] and curve.utility[chosen] == curve.utility[allowed].max() > curve.utility[0]
    )


def test_the_trade_off_does_not_count_excluded_labels_as_missed():
    proba, y = [[0.9, 0.5], [0.9, 0.5]], [[1, 1], [0, 1]]
    curve = tradeoff_curve(proba, y, k=1, utility="micro_f1", macro_weights=[1], exclude=[0])
    assert curve.utility.tolist() == [1, 1]
