import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

from skxmlc import LabelNeighbors
from skxmlc.stacking import keep_largest, make_index, packed, pair_products, top_products
from tests.helpers import best_k, dense


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 60), st.integers(1, 7))
def test_products_equal_numpy(seed, n_features, n_items, width):
    rng = np.random.default_rng(seed)
    A, B = (
        rng.normal(size=(n, n_features)) * (rng.random((n, n_features)) < 0.5) for n in (4, n_items)
    )
    queries, vectors, products = sp.csr_array(A), sp.csr_array(B), A @ B.T
    items, scores = top_products(queries, vectors.T.tocsr(), width)
    wanted = np.sort(np.pad(products.clip(0), ((0, 0), (width, 0))))[:, -width:]
    np.testing.assert_allclose(np.sort(scores), wanted, atol=1e-5)
    found = pair_products(queries, vectors, np.arange(5) * width, items.ravel())
    np.testing.assert_allclose(found, scores.ravel(), atol=1e-5)
    largest = np.sort(abs(keep_largest(vectors, width).toarray()))
    np.testing.assert_allclose(largest[:, -width:], np.sort(abs(B))[:, -width:], rtol=1e-6)
    assert not largest[:, :-width].any()


@pytest.mark.parametrize("width", [1, 2, 1000, 2**21 - 1, 2**21])
def test_packing_keeps_the_columns_and_three_digits_of_the_largest_value(width):
    rng = np.random.default_rng(0)
    columns = np.append(rng.integers(width, size=199), width - 1)
    matrix = sp.csr_array((rng.normal(size=200), columns, np.arange(201)), (200, width), "f4")
    found = packed(matrix).tocsr()
    assert found.indices.tolist() == columns.tolist()
    np.testing.assert_allclose(found.data, matrix.data, atol=abs(matrix.data).max() / 1000)


@pytest.mark.parametrize("sparse", [True, False])
def test_an_index_finds_most_of_the_nearest_rows(data, sparse):
    X, queries = data[0], data[2][:100]
    if not sparse:
        rng = np.random.default_rng(0)
        points = rng.normal(size=(60, 20))[rng.integers(60, size=4100)] + rng.normal(
            0, 0.6, (4100, 20)
        )
        X, queries = points[100:], points[:100]
    index, cosines = make_index(X, 1000), dense(normalize(queries) @ normalize(X).T)
    items, found = index.search(index.prepare(queries), 10)
    np.testing.assert_allclose(found, np.take_along_axis(cosines, items, axis=1), atol=1e-5)
    assert np.mean([np.isin(a, b) for a, b in zip(best_k(cosines, 10), items, strict=True)]) > 0.9
    assert sparse or len(index.centres) > 50  # A query visits eight of them.


@pytest.mark.parametrize("form", [sp.csr_array, np.asarray])
def test_probabilities_equal_their_formula(form):
    rng = np.random.default_rng(0)
    X, Q, Y = (
        normalize(rng.random((30, 6)) ** 4),
        normalize(rng.random((5, 6))),
        rng.random((30, 7)) < 0.3,
    )
    weights, cosines = rng.integers(0, 3, 30), Q @ X.T
    cosines[:, weights == 0] = 0
    cosines *= cosines >= np.sort(cosines)[:, [-4]]
    votes = sum(normalize(weights * cosines**power, "l1") @ Y for power in (2, 8)) / 2
    centroid = Q @ normalize((Y.T * weights) @ X).T
    wanted = 0.7 * votes + 0.3 * centroid * (centroid / centroid.max(axis=1, keepdims=True)) ** 4
    model = LabelNeighbors(n_neighbors=4).fit(form(X), Y, sample_weight=weights)
    for queries in Q, sp.csr_array(Q):
        np.testing.assert_allclose(model.predict_proba(queries), wanted, atol=1e-5)
    voters = [[row for row in np.argsort(-cosines[0])[:4] if Y[row, label]] for label in range(7)]
    found = model.nearest_rows(Q, [0] * 7, range(7))
    assert any(voters) and [[row for row, _ in one] for one in found] == voters


def test_without_neighbors_no_row_is_stored(data):
    X, Y = data[0], data[1][:, :10]
    sizes = [
        len(pickle.dumps(LabelNeighbors(n_neighbors=0).fit(X[:n], Y[:n]))) for n in (500, 1500)
    ]
    assert sizes[1] < 1.05 * sizes[0] < len(pickle.dumps(LabelNeighbors().fit(X, Y))) / 10
    assert LabelNeighbors(n_neighbors=0).fit(*data[:2]).score(*data[2:]) > 0.2
