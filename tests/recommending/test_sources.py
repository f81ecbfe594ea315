"""The sources, against dense NumPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from skxmlc._core.pairs import pairs_in, pairs_of
from skxmlc.labels import LabelSets, LabelVocabulary, Log, choose_hidden
from skxmlc.recommending._items import LowRank, PopularItems, SimilarNames, Trends, leading_vectors
from skxmlc.recommending._log import as_views
from skxmlc.recommending._neighbors import (
    NextItems,
    RecentItems,
    SimilarItems,
    SimilarStretches,
    SimilarUsers,
)
from skxmlc.recommending._sources import History, Tally, count_votes
from skxmlc.stacking import top_products
from tests.helpers import best_k, learnt


def random_rows(n_rows, n_columns, seed):
    rng, shape = np.random.default_rng(seed), (n_rows, n_columns)
    return sp.csr_array(rng.random(shape, "f4") * (rng.random(shape) < 0.3))


def signals_of(source, log, presents=None):
    """Each signal, for every item of every user."""
    proposals, found = source._propose(History.of(as_views(log, presents)), None)
    n_users, n_items = log.weights.shape
    assert proposals.min() >= -1 and proposals.max() < n_items
    told = source._named_signals(found, pairs_of(np.tile(np.arange(n_items), (n_users, 1))))
    return {name: values.reshape(-1, n_items) for name, values in told.items()}


def with_days(log):
    return Log(log.astype("f4"), np.random.default_rng(0).integers(30, size=log.nnz).astype(float))


def some_users(log, start, stop):
    return Log(log.weights[start:stop], log.times[slice(*log.weights.indptr[[start, stop]])])


@pytest.mark.parametrize(
    "kind",
    [
        SimilarUsers,
        SimilarItems,
        RecentItems,
        SimilarStretches,
        NextItems,
        PopularItems,
        Trends,
        SimilarNames,
        LowRank,
    ],
)
def test_a_user_has_the_same_signals_alone_in_a_batch_and_after_pickling(kind, log):
    items = LabelVocabulary(range(150), names=[f"kind{at % 10} book" for at in range(150)])
    source = learnt(kind(), timed := with_days(log), LabelSets(log, items))
    batch = signals_of(source, some_users(timed, 0, 20), np.full(20, 29.0))
    alone = signals_of(pickle.loads(pickle.dumps(source)), some_users(timed, 7, 8), np.r_[29.0])
    for name, values in batch.items():
        assert np.isfinite(values).all()
        np.testing.assert_allclose(alone[name][0], values[7], rtol=1e-4, atol=1e-5)


def test_an_items_age_is_the_number_of_later_ones(log):
    timed, rows = with_days(log), log.nonzero()[0]
    wanted = [
        (timed.times[rows == row] > time).sum() for row, time in zip(rows, timed.times, strict=True)
    ]
    assert History.of(as_views(timed, np.zeros(600))).ages.tolist() == wanted


def test_a_trend_counts_whole_days_and_nothing_after_the_present(log):
    timed, presents = with_days(log), np.array([3.0, 17.5, 29.0])
    found = signals_of(learnt(Trends(), timed, log), some_users(timed, 0, 3), presents)
    for row, present in enumerate(presents):
        past = np.sort(timed.times[timed.times <= present])
        is_in = (timed.times <= present) & (timed.times >= past[-(log.nnz // 8) - 1 :][0])
        counts = np.bincount(log.indices, is_in, 150)
        np.testing.assert_allclose(
            np.exp(found["season"][row]), (counts + 0.3) / (is_in.sum() + 1), 1e-5
        )
        so_far = np.bincount(log.indices, timed.times <= present, 150)
        np.testing.assert_allclose(np.expm1(found["so_far"][row]), so_far, 1e-5)


def test_items_vote_forwards_and_equal_times_both_ways():
    log = sp.csr_array(np.ones((9, 3), "f4"))
    for times, more in ([1.0, 2, 3], 2), ([3.0, 2, 1], 0.5), ([1.0, 1, 1], 1):
        lists = learnt(NextItems(), Log(log, np.tile(times, 9)), log)._lists.toarray()
        assert lists[0, 2] / lists[2, 0] == pytest.approx(more)


def test_tallies_are_sums_of_powers():
    voters, lists, pairs = random_rows(9, 20, 0), random_rows(20, 30, 1), random_rows(9, 30, 2)
    sizes, best = np.arange(1, 21, dtype="f4"), np.tile([3, 7, 11, -1], (9, 1))
    tallies = [Tally(0), Tally(1, -0.5), Tally(2, 0.3), Tally(4), Tally(1, adds=False)]
    tallies.append(Tally(1, half_life=3))
    ages = np.arange(20, dtype="f4")
    found, usual = count_votes(
        voters, ages[voters.indices], lists, sizes, tallies, best, pairs_in(pairs)
    )
    votes = voters.toarray()[:, :, None] * lists.toarray()
    for tally, values, level in zip(tallies, found, usual, strict=True):
        each = (votes > 0) * votes**tally.power * sizes[:, None] ** tally.by_size
        each = each * 0.5 ** (ages[:, None] / tally.half_life)
        wanted = each.sum(axis=1) if tally.adds else each.max(axis=1)
        np.testing.assert_allclose(values, wanted[pairs.nonzero()], rtol=1e-4)
        np.testing.assert_allclose(level, wanted[:, [3, 7, 11]].sum(axis=1) / 4, rtol=1e-4)


def test_a_product_leaves_out_the_barred_entries():
    queries, lists, barred = random_rows(9, 20, 0), random_rows(20, 30, 1), random_rows(9, 30, 2)
    wanted = np.sort((queries @ lists).toarray() * (barred.toarray() == 0))[:, -4:]
    np.testing.assert_allclose(np.sort(top_products(queries, lists, 4, barred)[1]), wanted, 1e-5)


def dense_scores(source, R):
    n_items, n_users = R.sum(axis=1, keepdims=True), R.sum(axis=0).clip(1)
    if source is SimilarUsers:
        users = normalize(R * n_users**-0.25)
        return (users @ users.T) ** 2 @ R
    return R @ ((R * n_items**-0.6).T @ R * np.outer(n_users**-0.6, n_users**-0.35))


@pytest.mark.parametrize("source", [SimilarUsers, SimilarItems])
def test_with_all_neighbours_the_order_is_that_of_the_dense_formula(source, log):
    R = log.toarray().astype(float)
    wanted = dense_scores(source, R) * (R == 0)
    log = log.astype("f4")
    logits = signals_of(learnt(source(n_neighbors=1000), Log(log), log), Log(log[:50]))["logit"]
    found = best_k(np.where(R[:50], -np.inf, logits), 10)
    best = -np.sort(-wanted[:50])[:, :10]
    np.testing.assert_allclose(np.take_along_axis(wanted[:50], found, 1), best, rtol=1e-3)


def test_the_leading_vectors_span_those_of_the_svd(log):
    R = log.toarray() / np.sqrt(np.outer(log.sum(axis=1), log.sum(axis=0).clip(1)))
    found = leading_vectors(sp.csr_array(R, dtype="f4"), 32, 0, None)
    assert np.linalg.norm(np.linalg.svd(R)[2][:10] @ found, axis=1).min() > 0.99
    np.testing.assert_allclose(found.T @ found, np.eye(32), atol=0.01)


def test_a_share_is_hidden_on_average_and_every_user_keeps_an_item():
    lengths = np.tile([0, 1, 2, 3, 10], 2000)
    log = sp.csr_array(np.arange(10) < lengths[:, None])
    hidden = choose_hidden(Log(log), 0.2, np.random.default_rng(0))
    counts = np.bincount(log.nonzero()[0], hidden).reshape(-1, 5)
    np.testing.assert_allclose(counts.mean(axis=0), [0, 0, 0.4, 0.6, 2], atol=0.03)
    assert counts.max(axis=0).tolist() == [0, 0, 1, 1, 2]
