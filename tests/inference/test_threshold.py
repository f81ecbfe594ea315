import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

from skxmlc.inference import precision_threshold
from skxmlc.inference._threshold import last_certain, make_steps, p_values

pytestmark = pytest.mark.filterwarnings("ignore:No label is accepted")


def steps_of(scores, hits):
    listed, weights = np.ones(hits.shape, bool), np.ones(len(hits))
    return make_steps(scores, hits.astype(int), listed, weights, hits.shape[1])


def population(kind, n_rows=40_000):
    """Return scores that are no probabilities, best first in each row, and which are right."""
    rng = np.random.default_rng(0)
    scores = -np.sort(-rng.normal(-0.5, 2, (n_rows, 4)))
    luck = rng.random(scores.shape)
    if kind == "together":  # A row's labels have nearly one score, and one fate.
        scores, luck = scores[:, :1] - 2 - np.arange(4) / 99, luck[:, :1]
    chances = {
        "correlated": expit(scores + 1.5 * rng.normal(size=(n_rows, 1))),
        "together": expit(2 * scores[:, :1]),
        "bad top": np.where(scores > 5, 0.4, expit(scores)),
        "never": np.full(scores.shape, 0.795),
    }[kind]
    return scores, np.broadcast_to(luck < chances, scores.shape)


def simulate(kind, n_rows, n_runs):
    """Return the share of broken promises, and the mean share of the labels of hindsight."""
    (scores, hits), rng = population(kind), np.random.default_rng(1)
    order = np.argsort(-scores, axis=None)
    descending = scores.ravel()[order]
    precisions = hits.ravel()[order].cumsum() / np.arange(1, len(order) + 1)
    kept = np.zeros(n_runs, int)
    for run in range(n_runs):
        rows = rng.integers(len(scores), size=n_rows)
        steps = steps_of(scores[rows], hits[rows])
        if (last := last_certain(steps, 0.8, 0.1)) is not None:
            kept[run] = np.searchsorted(-descending, -steps.scores[last], "right")
    broken = np.mean((kept > 0) & (precisions[kept - 1] < 0.8))
    return broken, kept.mean() / (1 + np.flatnonzero(precisions >= 0.8).max(initial=0))


@pytest.mark.parametrize("kind", ["correlated", "together", "never"])
def test_the_promise_holds(kind):
    assert simulate(kind, 400, 300)[0] <= 0.1


@pytest.mark.parametrize("kind", ["correlated", "together", "bad top"])
def test_little_is_lost_to_hindsight(kind):
    assert 0.8 < simulate(kind, 3000, 15)[1] < 1


@pytest.mark.parametrize(
    ("k", "n_rows", "n_long", "share"), [(None, 200, 20, 0.0125), (5, 25, 5, 0.05)]
)
def test_rare_rows_of_many_wrong_labels_do_not_break_the_promise(k, n_rows, n_long, share):
    """The other rows have one right label. Many samples hold no long row at all."""
    rng, n_broken = np.random.default_rng(0), 0
    assert (1 - share) / (1 - share + share * n_long) < 0.8
    for _ in range(60):
        is_long, scores = rng.random(n_rows) < share, np.zeros((n_rows, 60))
        scores[:, 0] = scores[is_long] = 1
        n_broken += precision_threshold(scores, scores * ~is_long[:, None], k=k).n_accepted > 0
    assert n_broken <= 6


def test_the_limit_on_a_row_is_told_where_it_matters():
    scores = np.tile(np.arange(30.0, 0, -1), (100, 1))
    with pytest.warns(UserWarning, match="20 best labels, which leaves out 1,000 labels"):
        assert precision_threshold(scores > 0, scores > 0).k == 20
    assert precision_threshold(scores, scores > 0, k=30).n_accepted == 3000
    with pytest.warns(UserWarning, match="With at most k=5 labels a row, these rows would do"):
        assert not precision_threshold(scores == 30, scores == 30).n_accepted
    assert precision_threshold(scores == 30, scores == 30, k=5).n_accepted == 100


def test_one_label_a_row_gives_the_binomial_test():
    hits = np.random.default_rng(0).random((200, 1)) < 0.9
    found = p_values(steps_of(-np.arange(200.0)[:, None], hits), 0.8)
    wanted = binom.sf(hits.cumsum() - 1, np.arange(1, 201), 0.8)
    np.testing.assert_allclose(found[wanted < 0.3], wanted[wanted < 0.3], rtol=1e-6)
    copied = steps_of(-np.arange(200.0)[:, None].repeat(7, 1), hits.repeat(7, 1))
    np.testing.assert_allclose(p_values(copied, 0.8), found, rtol=1e-6)


def test_the_gamma_sums_are_close_to_the_exponential_weights():
    scores, hits = (part[:300] for part in population("correlated"))
    steps, rng = steps_of(scores, hits), np.random.default_rng(2)
    found = p_values(steps, 0.7)
    for wanted in 0.1, 0.02:
        at = np.abs(found - wanted).argmin()
        given = scores >= steps.scores[steps.ends[at]]
        margins = np.append(((hits - 0.7) * given).sum(axis=1), -0.7 * 4)
        exact = np.mean(rng.exponential(size=(20_000, 301)) @ margins < 0)
        assert found[at] == pytest.approx(exact, rel=0.2)


def test_the_threshold_gives_what_the_promise_counts():
    scores, hits = (part[:2000] for part in population("correlated"))
    scores = scores.round(1) + 0.05  # Ties, of numbers that float32 cannot hold.
    for k in None, 1:
        promise = precision_threshold(scores, hits, k=k, precision=0.75)
        for dtype in np.float64, np.float32:
            given = (scores.astype(dtype) >= promise.threshold)[:, :k]
            assert given.sum() == promise.n_accepted > 500
        assert hits[:, :k][given].mean() == pytest.approx(promise.observed_precision)
        assert 0.76 < promise.observed_precision < 0.8


def test_weights_count_in_the_precision_but_are_no_evidence():
    scores, hits = (part[:2000] for part in population("correlated"))
    plain = precision_threshold(scores, hits)
    assert precision_threshold(scores, hits, sample_weight=np.full(2000, 50)) == plain
    weights = np.arange(2000) < 700
    fewer = precision_threshold(scores[:700], hits[:700])
    assert precision_threshold(scores, hits, sample_weight=weights) == fewer != plain
    harsh = precision_threshold(scores, hits, sample_weight=np.where(hits[:, 0], 1, 1.5))
    assert plain.threshold < harsh.threshold < np.inf


def test_out_of_reach_says_what_would_do():
    scores, hits = np.full((50, 2), [0.9, 0]), np.array([[1, 0]] * 42 + [[0, 1]] * 8)
    with pytest.warns(UserWarning, match=r"precision of 0.7\d can be promised. About \d+ rows"):
        promise = precision_threshold(scores, hits)
    assert promise.threshold == np.inf and promise.n_accepted == 0
    lower, copies = promise.reachable_precision, -(-promise.n_rows_needed // 50)
    assert precision_threshold(scores, hits, precision=lower).n_accepted == 50
    assert precision_threshold(scores, hits, precision=lower + 0.01).n_accepted == 0
    assert precision_threshold(scores.repeat(copies, 0), hits.repeat(copies, 0)).n_accepted
    assert not precision_threshold(*(a.repeat(copies - 2, 0) for a in (scores, hits))).n_accepted
    with pytest.warns(UserWarning, match="to tell how many rows would do"):
        assert precision_threshold(scores, hits, precision=0.9).n_rows_needed is None
    assert precision_threshold(0 * scores, hits).reachable_precision == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": 80}, "precision must"),
        ({"confidence": 1}, "confidence must"),
        ({"k": 0}, "k"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        precision_threshold([[0.5, 0.1]], [[1, 0]], **options)
