"""Other recommenders. Each takes a log and some of its users, and returns their best 20 items."""

import warnings

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

K = 20


def als(log, users, threads, factors, alpha, regularization, iterations):
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # As implicit asks, since it runs its own threads.
        model = AlternatingLeastSquares(
            factors, regularization, alpha, iterations=iterations, num_threads=threads,
            random_state=0,
        )  # fmt: skip
        model.fit(sp.csr_matrix(log), show_progress=False)
        return model.recommend(users, sp.csr_matrix(log[users]), K)[0]


def bm25(log, users, threads, n_neighbors, K1, B):
    from implicit.nearest_neighbours import BM25Recommender

    model, log = BM25Recommender(n_neighbors, K1, B, threads), sp.csr_matrix(log, dtype=float)
    with warnings.catch_warnings(action="ignore"):
        model.fit(log, show_progress=False)
    items, scores = model.recommend(users, log[users], K)
    return np.where(scores > 0, items, -1)


def best_of_rows(matrix, k):
    """Yield each row's k highest positive columns and values, in no order."""
    for start, stop in zip(matrix.indptr, matrix.indptr[1:], strict=False):
        values = matrix.data[start:stop]
        best = np.argpartition(-values, k)[:k] if len(values) > k else np.arange(len(values))
        best = best[values[best] > 0]
        yield matrix.indices[start:stop][best], values[best]


def rp3beta(log, users, threads, n_neighbors, alpha, beta):
    """Paudel et al. (2016), in plain SciPy, which runs on one thread."""
    n_items, n_users = (np.maximum(log.sum(axis), 1).astype("f4") for axis in (1, 0))
    back = log.multiply(n_items[:, None] ** -alpha).multiply(n_users**-alpha).T.tocsr()
    onward, rows = log.multiply(n_users**-beta).tocsr(), []
    for start in range(0, log.shape[1], 4000):
        walks = back[start : start + 4000] @ onward
        walks.data[
            walks.indices == np.repeat(start + np.arange(walks.shape[0]), np.diff(walks.indptr))
        ] = 0
        rows += best_of_rows(walks, n_neighbors)
    columns, values = zip(*rows, strict=True)
    indptr = np.cumsum([0, *map(len, columns)])
    walks = sp.csr_array(
        (np.concatenate(values), np.concatenate(columns), indptr), (len(rows),) * 2
    )
    found = np.full((len(users), K), -1)
    for start in range(0, len(users), 4000):
        own = log[users[start : start + 4000]]
        for row, (items, scores) in enumerate(best_of_rows(own @ walks - 1e9 * own, K), start):
            found[row, : len(items)] = items[np.argsort(-scores)]
    return found


# Each one's settings, and the values that the study "tune" tries for one setting after another.
PEERS = {
    "ALS": (
        als,
        {"factors": 512, "alpha": 50, "regularization": 100, "iterations": 8},
        {"alpha": [50, 100, 200], "regularization": [10, 100, 300], "iterations": [8, 15],
         "factors": [256, 512]},
    ),
    "BM25 neighbours": (
        bm25,
        {"n_neighbors": 1000, "K1": 3, "B": 0.1},
        {"B": [0, 0.1, 0.3, 0.5], "K1": [0.4, 1.2, 3, 10, 100], "n_neighbors": [200, 1000, 4000]},
    ),
    "RP3beta": (
        rp3beta,
        {"n_neighbors": 200, "alpha": 0.6, "beta": 0.2},
        {"beta": [0, 0.1, 0.2, 0.35], "alpha": [0.5, 0.6, 0.7], "n_neighbors": [100, 200, 500]},
    ),
}  # fmt: skip
