"""BF* search against the top 100 and then reweighting (the dissertation's Table 9.4).

It also times the exact search of an ensemble, and one that excludes the likeliest labels.
"""

import sys
from functools import partial

import numpy as np
from corpora import NAMES, features, print_table
from systems import timed

from skxmlc import PLTClassifier
from skxmlc.inference import label_weighting, reweighted_top_k

WEIGHTINGS = ("none", "propensity", "power", "log", "macro_recall")


def two_steps(model, slopes, k, X):
    return reweighted_top_k(model.predict_proba(X), k=k, slopes=slopes)


def time_harder_searches(model, X, Y, X_test):
    ensemble = PLTClassifier(n_trees=3, n_jobs=2, random_state=0).fit(X, Y)
    ensemble.predict_proba(X_test[:2])  # Compiles the search.
    plain, top = timed(model.predict_proba, X_test, repeats=3)
    without_top = partial(model.predict_ranking, k=5, exclude=top.astype(bool))
    return [timed(f, X_test, repeats=3)[0] / plain for f in (ensemble.predict_proba, without_top)]


rows, harder = [], []
for corpus in sys.argv[1:] or NAMES:
    X, Y, X_test, _ = features(corpus)
    model, X_test = PLTClassifier(n_jobs=2, random_state=0).fit(X, Y), X_test[:6000]
    harder.append([corpus, *time_harder_searches(model, X, Y, X_test)])
    for weighting in WEIGHTINGS:
        slopes, _ = label_weighting(weighting, model.label_counts_, model.n_samples_fit_)
        cells = []
        for k in 1, 3, 5:
            slow, short = timed(two_steps, model, slopes, k, X_test, repeats=2)
            fast, exact = timed(
                partial(model.predict_top_gains, slopes=slopes, k=k), X_test, repeats=2
            )
            cells.append(slow / fast)
        rows.append([corpus, weighting, *cells, 100 * np.mean(short.indices == exact.indices)])
print_table(
    "Two-step time / BF* time",
    ["Corpus", "Weighting", "k=1", "k=3", "k=5", "Same picks at 5, %"],
    rows,
)
print_table(
    "Time over that of one tree's exact top 100",
    ["Corpus", "Three trees", "Without each row's top 100"],
    harder,
)
