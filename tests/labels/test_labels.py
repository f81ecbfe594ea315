import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.model_selection import train_test_split

from skxmlc import LabelSets, PLTClassifier, Ranking

ROWS = [["b", "a"], [], ["c"], ["a", "a"]]
X = np.eye(4)
Y = np.array([[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]])


def test_label_sets_keep_every_column_when_sliced():
    y = LabelSets(ROWS, classes=["c", "z", "b", "a"])
    for key in slice(2, None), [2, 3], np.array([False, False, True, True]), ([2, 3], Ellipsis):
        assert y[key].shape == (2, 4) and y[key].tolist() == [["c"], ["a"]]
    assert y[-4] == ["b", "a"]
    assert np.asarray(y).tolist() == [{"a", "b"}, set(), {"c"}, {"a"}]
    assert all(part.shape == (2, 4) for part in train_test_split(y, test_size=2))
    assert y == LabelSets(ROWS) != LabelSets(ROWS[::-1])
    assert "['b', 'a'], []" in repr(y)


def test_lists_in_label_sets_are_always_names():
    assert LabelSets([[0, 1], [1, 1]]).tolist() == [[0, 1], [1]]
    assert LabelSets([["007", 7]]).classes.tolist() == [7, "007"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"],), "Row 0 of y is 'a'"),
        (([["a"], float("nan")],), "Row 1 of y is nan"),
        (([[1.5]],), "strings or integers"),
        ((ROWS, ["a", "b"]), "not in classes: 'c'"),
        ((ROWS, ["a", "b", "c", "a"]), "more than once: 'a'"),
        ((sp.csr_array(Y), ["a"]), "3 columns"),
        ((sp.csr_array(2 * Y),), "0 and 1, but holds 2"),
    ],
)
def test_bad_label_sets(arguments, message):
    with pytest.raises(ValueError, match=message):
        LabelSets(*arguments)


@pytest.mark.parametrize(
    ("indices", "message"),
    [([[0, 3]], "from -1"), ([[-1, 0]], "end of a row"), ([[1, 1]], "twice")],
)
def test_bad_rankings(indices, message):
    with pytest.raises(ValueError, match=message):
        Ranking(indices, [[1, 0]], ["a", "b", "c"])


def fit(y, **params):
    model = PLTClassifier(k=2, n_candidates=2, random_state=0, **params).fit(X, y)
    return model.predict(X), model.predict_proba(X), model


@pytest.mark.parametrize(
    "kind", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.lil_matrix]
)
def test_sparse_y_gives_csr(kind):
    predicted, proba, _ = fit(kind(Y))
    for answer in predicted, proba:
        assert answer.format == "csr"
        assert isinstance(answer, sp.spmatrix) == issubclass(kind, sp.spmatrix)
        assert np.diff(answer.indptr).tolist() == [2] * 4
    np.testing.assert_array_equal(predicted.toarray(), fit(Y)[0])


@pytest.mark.parametrize("y", [ROWS, [set(row) for row in ROWS], pd.Series(ROWS), LabelSets(ROWS)])
def test_names_give_label_sets(y):
    predicted, proba, model = fit(y)
    assert model.classes_.tolist() == ["a", "b", "c"] and sp.issparse(proba)
    np.testing.assert_array_equal(predicted.to_indicator().toarray(), fit(Y)[0])
    assert predicted[0] == ["a", "b"]


@pytest.mark.parametrize("y", [Y.astype(bool), Y.astype(np.float32), Y.tolist(), pd.DataFrame(Y)])
def test_dense_y_gives_arrays(y):
    predicted, proba, _ = fit(y)
    assert predicted.dtype == np.asarray(y).dtype and predicted.sum(axis=1).tolist() == [2] * 4
    assert isinstance(proba, np.ndarray) and (proba > 0).all()


def test_rectangular_ids_are_names():
    assert fit([[3, 9], [3, 4], [4, 9], [3, 9]])[2].classes_.tolist() == [3, 4, 9]


@pytest.mark.parametrize("y", [["x", "y", "z", "x"], pd.Series(["x", "y", "z", "x"])])
def test_one_class_a_row(y):
    predicted, proba, _ = fit(y, C=100)
    assert predicted.tolist() == list(y)
    np.testing.assert_allclose(proba.sum(axis=1), 1)


def test_sparse_output_overrides_the_form():
    assert sp.issparse(fit(Y, sparse_output=True)[1])
    np.testing.assert_array_equal(fit(ROWS, sparse_output=False)[1], fit(Y)[1])
