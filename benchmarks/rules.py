"""The decision rules beside xCOLUMNs, and their memory on a million rows."""

import sys
import time
from functools import partial

import numpy as np
import scipy.sparse as sp
from corpora import features, print_table
from systems import memory_mb, reset_peak_memory, timed
from xcolumns.block_coordinate import predict_optimizing_macro_f1_score_using_bc as their_bca
from xcolumns.frank_wolfe import find_classifier_using_fw
from xcolumns.metrics import macro_f1_score_on_conf_matrix

from skxmlc import PLTClassifier, Utility
from skxmlc.inference import block_coordinate_ascent, frank_wolfe, greedy, reweighted_top_k


def expected_f1(proba, picked):
    counts = (
        np.asarray(m.sum(axis=0, dtype=float)).ravel()
        for m in (proba.multiply(picked), picked, proba)
    )
    return f"{100 * Utility('macro_f1')(*counts, proba.shape[0]):.4f}"


def compare(corpus):
    X, Y, X_test, Y_test = features(corpus)
    proba = sp.csr_matrix(PLTClassifier(n_jobs=2, random_state=0).fit(X, Y).predict_proba(X_test))
    truth = sp.csr_matrix(Y_test, dtype=np.float32)
    ours = partial(block_coordinate_ascent, expectation="semi-empirical", random_state=0)
    their_bca(proba[:50], 5)  # Both sides compile first.
    our_s, decision = timed(ours, proba, repeats=3)
    their_s, picked = timed(partial(their_bca, seed=0), proba, 5)
    utilities = expected_f1(proba, decision.ranking.to_indicator()), expected_f1(proba, picked)
    yield [corpus, "BCA", 1e3 * our_s, 1e3 * their_s, their_s / our_s, *utilities]

    theirs = partial(
        find_classifier_using_fw,
        metric_func=macro_f1_score_on_conf_matrix,
        k=5,
        init_classifier="top",
        return_meta=True,
    )
    theirs(truth[:50], proba[:50], max_iters=1)
    our_s, result = timed(partial(frank_wolfe, smoothing=0), proba, truth, repeats=3)
    their_s, (_, meta) = timed(theirs, truth, proba)
    our_s, their_s = our_s / (len(result.history) - 1), their_s / len(meta["utilities"])
    utilities = (f"{100 * value:.4f}" for value in (result.history[-1], max(meta["utilities"])))
    yield [corpus, "Frank-Wolfe iteration", 1e3 * our_s, 1e3 * their_s, their_s / our_s, *utilities]


def a_million_rows(n_rows=1_000_000, n_labels=670_000, width=100):
    rng, span = np.random.default_rng(0), n_labels // width
    columns = rng.integers(span, size=(n_rows, width), dtype=np.int32) + span * np.arange(
        width, dtype=np.int32
    )
    values = (rng.random(n_rows * width, np.float32) + np.float32(0.01)) ** 15 / np.float32(1.2)
    proba = sp.csr_array(
        (values, columns.ravel(), np.arange(n_rows + 1, dtype=np.int32) * width), (n_rows, n_labels)
    )
    truth = proba.copy()
    truth.data = (rng.random(proba.nnz, np.float32) < values).astype(np.int8)
    truth.eliminate_zeros()
    truth = truth.copy()
    size = (proba.data.nbytes + proba.indices.nbytes) / 1e6
    rules = {
        "Reweighting": partial(reweighted_top_k, slopes=rng.random(n_labels)),
        "BCA": block_coordinate_ascent,
        "Greedy": greedy,
        "Frank-Wolfe, tune and predict": lambda proba: frank_wolfe(proba, truth).mixture.predict(
            proba
        ),
    }
    for name, rule in rules.items():
        reset_peak_memory()
        before, start = memory_mb("VmRSS"), time.perf_counter()
        rule(proba)
        yield [name, time.perf_counter() - start, 1 + (memory_mb("VmHWM") - before) / size]


header = [
    "Corpus",
    "Macro-F1@5 by",
    "Ours, ms",
    "xCOLUMNs, ms",
    "Ratio",
    "Our utility",
    "Its utility",
]
print_table(
    "Test probabilities",
    header,
    [row for name in sys.argv[1:] or ("eurlex", "tib") for row in compare(name)],
)
print_table(
    "1,000,000 x 100 of 670,000",
    ["Rule", "Time, s", "Peak with input / input"],
    list(a_million_rows()),
)
