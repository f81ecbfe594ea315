import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from skxmlc import Ranking
from skxmlc.labels import count_rows, is_search_result, read_scores, take_rows

IDS = ["a", "b", "c"]
SCORES = np.array([[0.2, 0, 0.9], [0, 0.5, 0], [0.7, 0.1, 0]])
COLUMNS = np.array([[2, 0], [1, -1], [0, 1]])
VALUES = np.array([[0.9, 0.2], [0.5, 0], [0.7, 0.1]])
FORMS = {
    "array": SCORES,
    "rows": tuple(map(tuple, SCORES)),
    "coo": sp.coo_array(SCORES),
    "frame": pd.DataFrame(SCORES, columns=IDS)[["c", "a", "b"]],
    "ranking": Ranking(COLUMNS, VALUES, IDS),
    "reordered ranking": Ranking(
        np.where(COLUMNS < 0, -1, 2 - COLUMNS), -VALUES, [*IDS[::-1], "z"], probabilities=VALUES
    ),
    "search": (COLUMNS, np.where(COLUMNS < 0, -np.inf, VALUES)),
    "search lists": (COLUMNS.tolist(), VALUES.tolist()),
}


def dense(X):
    matrix, vocabulary = read_scores(X, IDS, "X")
    assert list(vocabulary) == IDS
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_scores_and_rows(form):
    X = FORMS[form]
    np.testing.assert_array_equal(dense(X), SCORES)
    assert count_rows(X) == count_rows({"one": X, "two": SCORES}) == 3
    assert is_search_result(X) == form.startswith("search")
    for rows in np.array([2, 0]), slice(1, 3):
        np.testing.assert_array_equal(dense(take_rows({"one": X}, rows)["one"]), SCORES[rows])


def test_a_tuple_of_two_rows_is_a_matrix():
    np.testing.assert_array_equal(dense(([1, 0, 1], [0.5, 0.1, 0])), [[1, 0, 1], [0.5, 0.1, 0]])


@pytest.mark.parametrize(
    ("X", "classes", "message"),
    [
        ((COLUMNS, VALUES), None, "how many labels"),
        ((VALUES, COLUMNS), IDS, "in that order"),
        ((COLUMNS, VALUES[:2]), IDS, "shapes"),
        ((COLUMNS + 1, VALUES), IDS, "columns 3, but"),
        ((COLUMNS - 1, VALUES), IDS, "columns -2, but"),
        ((COLUMNS.clip(1), VALUES), IDS, "Row 1 of X holds the column 1 twice"),
        (Ranking(COLUMNS, VALUES, ["a", "B", "c"]), IDS, "'B'"),
        (pd.DataFrame(SCORES, columns=["c", "B", "a"]), IDS, "'B'"),
    ],
)
def test_bad_scores_are_refused(X, classes, message):
    with pytest.raises(ValueError, match=message):
        read_scores(X, classes, "X")


def test_systems_need_equally_many_rows():
    with pytest.raises(ValueError, match="'one': 3, 'two': 2"):
        count_rows({"one": SCORES, "two": SCORES[:2]})
