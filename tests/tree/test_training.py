import os
import signal
import threading

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from skxmlc import PLTClassifier
from skxmlc.metrics import precision_at_k
from skxmlc.tree.solving import _training
from tests.tree.test_search import node_weights

TIGHT = {
    "tol": 1e-4,
    "max_iter": 1000,
    "weight_threshold": 0,
    "sparse_output": False,
    "random_state": 0,
}


def by_scikit_learn(tree, X, Y, X_test, node_model, weights=None):
    """One scikit-learn model a node, on the rows of its parent."""
    below = np.zeros((tree.n_nodes, len(Y)), bool)
    for node in range(tree.n_nodes - 1, -1, -1):
        if tree.columns[node] >= 0:
            below[node] = Y[:, tree.columns[node]] > 0
        if node:
            below[tree.parents[node]] |= below[node]
    paths, proba = {-1: 1.0}, np.zeros((X_test.shape[0], Y.shape[1]))
    for node, parent in enumerate(tree.parents):
        rows = np.flatnonzero(below[parent] if node else np.ones(len(Y)))
        z = below[node, rows]
        own = float(z.any())
        if z.any() and not z.all():
            own = node_model(X[rows], z, None if weights is None else weights[rows], X_test)
        paths[node] = paths[parent] * own
        if tree.columns[node] >= 0:
            proba[:, tree.columns[node]] = paths[node]
    return proba


def with_ones(X):
    return np.column_stack([X.toarray() if sp.issparse(X) else X, np.ones(X.shape[0])]).astype(
        float
    )


def logistic(X, z, weights, X_test):
    model = LogisticRegression(C=10, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    return model.fit(with_ones(X), z, weights).predict_proba(with_ones(X_test))[:, 1]


def hinge(X, z, weights, X_test):
    model = LinearSVC(
        C=10, fit_intercept=False, dual=True, tol=1e-7, max_iter=10**8, random_state=0
    )
    margins = model.fit(with_ones(X), z, weights).decision_function(with_ones(X_test))
    return np.exp(-(np.maximum(1 - margins, 0) ** 2))


@pytest.fixture(scope="module")
def small(data):
    X = sp.csr_array(data[0][:, 100:250])
    return X[:150], data[1][:150, :40].toarray(), X[150:200]


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("scale", [1, 10, 100])
@pytest.mark.parametrize(("loss", "oracle"), [("log", logistic), ("squared_hinge", hinge)])
def test_probabilities_agree_with_scikit_learn(small, loss, oracle, scale, weighted):
    X, Y, X_test = small[0] * scale, small[1], small[2] * scale
    weights = 0.5 + np.arange(150) % 3 if weighted else None
    model = PLTClassifier(C=10, intercept_scaling=1, loss=loss, max_leaves=20, **TIGHT).fit(
        X, Y, weights
    )
    wanted = by_scikit_learn(model.trees_[0], X, Y, X_test, oracle, weights)
    assert not Y.any(axis=1).all()  # So the root is trained too.
    np.testing.assert_allclose(model.predict_proba(X_test), wanted, atol=2e-3)


@pytest.mark.parametrize("loss", ["log", "squared_hinge"])
def test_the_dual_solver_needs_no_help_on_unit_rows(data, loss, monkeypatch):
    monkeypatch.setattr(_training, "solve_primal", None)
    assert PLTClassifier(loss=loss, tol=0.01, random_state=0).fit(*data[:2]).n_iter_ < 100


def test_unscaled_tabular_features_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 6))
    Y = (Z @ rng.normal(size=(6, 5)) + rng.normal(size=(400, 5)) > 1).astype(int)
    X = (Z * [0.1, 1, 10, 100, 1000, 5] + [0, 5, 0, 300, 0, 2000]).astype(np.float32)
    model = PLTClassifier(C=10, intercept_scaling=1, **TIGHT).fit(X, Y)
    np.testing.assert_allclose(
        model.predict_proba(X), by_scikit_learn(model.trees_[0], X, Y, X, logistic), atol=2e-3
    )


def test_default_settings_do_not_depend_on_the_scale_of_x(data):
    X, Y, X_test, _ = data
    first, second = (
        PLTClassifier(random_state=0).fit(X * s, Y).predict_proba(X_test * s) for s in (1, 64)
    )
    np.testing.assert_allclose(first.toarray(), second.toarray(), atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_raw_counts_converge_and_learn(data, tree):
    X, Y, X_test, Y_test = data
    lengths = np.random.default_rng(0).lognormal(3, 1, (1500, 1))
    model = PLTClassifier(random_state=0).fit(sp.csr_array(X.multiply(lengths)).ceil(), Y)
    assert precision_at_k(Y_test, model.predict((X_test * 20).ceil())) > 0.8 * tree.score(
        X_test, Y_test
    )


def test_one_warning_names_the_remedy(data):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        PLTClassifier(max_iter=1, tol=1e-6, max_leaves=16, n_jobs=2).fit(*data[:2])
    assert len(caught) == 1


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_low_max_iter_keeps_the_rough_dual_solution(data, is_dense, monkeypatch):
    X, Y, X_test, Y_test = data
    X = X.toarray() if is_dense else X
    usual = PLTClassifier(random_state=0).fit(X, Y).score(X_test, Y_test)
    monkeypatch.setattr(_training, "solve_primal", None)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = PLTClassifier(max_iter=2, random_state=0).fit(X, Y)
    assert model.n_iter_ == 2
    assert model.score(X_test, Y_test) > 0.8 * usual


@pytest.mark.filterwarnings("error")
def test_the_primal_solver_finishes_for_the_dual_one_at_the_default_max_iter(small, monkeypatch):
    X, Y, X_test = small
    model = PLTClassifier(tol=1e-3, weight_threshold=0, sparse_output=False, random_state=0)
    wanted = model.fit(X, Y).predict_proba(X_test)
    monkeypatch.setattr(_training, "solve_dual", lambda *args: None)
    np.testing.assert_allclose(model.fit(X, Y).predict_proba(X_test), wanted, atol=1e-2)


@pytest.mark.parametrize("reduction", ["none", "pick_one_label"])
def test_weights_equal_repeated_rows(small, reduction):
    X, Y, X_test = small
    repeats = np.arange(150) % 4
    rows = np.repeat(np.arange(150), repeats)
    model = PLTClassifier(tree="random", max_leaves=8, reduction=reduction, **TIGHT)
    weighted = model.fit(X, Y, repeats).predict_proba(X_test)
    np.testing.assert_allclose(
        weighted, model.fit(X[rows], Y[rows]).predict_proba(X_test), atol=1e-3
    )


def test_pick_one_label_estimates_the_chance_of_being_drawn():
    y = [["a", "b", "c"]] * 300 + [["d"]] * 200
    plain, picked = (
        PLTClassifier(reduction=name, max_leaves=2, **TIGHT)
        .fit(np.ones((500, 1)), y)
        .predict_proba([[1]])[0]
        for name in ("none", "pick_one_label")
    )
    np.testing.assert_allclose(plain, [0.6, 0.6, 0.6, 0.4], atol=0.02)
    np.testing.assert_allclose(picked, [0.2, 0.2, 0.2, 0.4], atol=0.02)


def test_very_many_classes_one_a_row():
    X, y = sp.vstack([sp.eye(3000, format="csr")] * 3), np.tile(np.arange(3000), 3)
    model = PLTClassifier(sparse_output=True, n_candidates=3000, random_state=0).fit(X, y)
    assert model.score(X[:500], y[:500]) > 0.99
    np.testing.assert_allclose(model.predict_proba(X[:5]).sum(axis=1), 1, rtol=1e-5)


def test_pruning_drops_exactly_the_small_weights(small):
    X, Y, _ = small
    options = TIGHT | {"tree": "flat", "C": 10}
    full, pruned = (
        node_weights(PLTClassifier(**options | {"weight_threshold": cut}).fit(X, Y))
        for cut in (0, 0.5)
    )
    length = np.sqrt(X.power(2).sum() / X.shape[0])
    np.testing.assert_allclose(pruned, full * (np.abs(full) * length > 0.5), rtol=2**-8)
    assert (pruned.astype(np.float32).view(np.uint32) % 2**16 == 0).all()
    assert (full.astype(np.float32).view(np.uint32) % 2**16).any()


def test_one_seed_gives_one_model_on_any_backend_and_input(data):
    X, Y = data[:2]

    def state(X, **params):
        model = PLTClassifier(n_trees=2, max_leaves=16, random_state=0, **params).fit(X, Y)
        proba = model.predict_proba(X)
        return joblib.hash([model._weights, model._forest, proba.data, proba.indices])

    untidy = sp.hstack([X[:, ::-1]], format="csr")[:, ::-1].astype(np.float64)
    before = untidy.indices.copy()
    wanted = state(X)
    assert state(X, n_jobs=3) == state(X.toarray()) == state(untidy) == state(X.tocoo()) == wanted
    np.testing.assert_array_equal(untidy.indices, before)
    with joblib.parallel_config(backend="loky"):
        assert state(X, n_jobs=2) == wanted


def test_progress_has_a_time_estimate(data, capsys):
    PLTClassifier(verbose=1).fit(*data[:2])
    printed = capsys.readouterr()
    assert "Training" in printed.err and not printed.out


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_every_thread_and_keeps_the_old_model(data, n_jobs, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    X, Y = data[:2]
    model = PLTClassifier(n_jobs=n_jobs, random_state=0).fit(X, Y[:, :20])
    before, solve, once = model.predict_proba(X).toarray(), _training.solve_dual, threading.Lock()

    def endless(problem, blocks, chosen, *_):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return solve(problem, blocks, chosen, 0.0, 10**9)

    monkeypatch.setattr(_training, "solve_dual", endless)
    threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    for thread in set(threading.enumerate()) - threads:
        if thread.is_alive():  # The signal may have come while it was starting.
            thread.join(60)
        assert not thread.is_alive()
    np.testing.assert_array_equal(model.predict_proba(X).toarray(), before)


@pytest.mark.parametrize("dense", [False, True])
def test_blocks_that_share_a_call_are_solved_as_if_alone(data, dense, monkeypatch):
    X, Y = data[0].toarray() + 0.01 if dense else data[0], data[1]
    model, solve, sizes = PLTClassifier(tree="flat", random_state=0), _training.solve_dual, []
    monkeypatch.setattr(_training, "ENTRIES_PER_CALL", 10**15)
    together = model.fit(X, Y).predict_proba(X)

    def one_by_one(problem, blocks, chosen, *limits):
        sizes.append(len(chosen))
        for at in reversed(range(len(chosen))):
            solve(problem, blocks, chosen[at : at + 1], *limits)

    monkeypatch.setattr(_training, "solve_dual", one_by_one)
    assert (model.fit(X, Y).predict_proba(X) != together).nnz == 0
    assert max(sizes) > 1
