"""How close `partial_fit` comes to a full refit, and how fast a model file loads.

Times are CPU seconds on one thread. Only the labels that a chunk uses are given with it.
"""

import argparse
import copy
import pickle
import tempfile
import time
import tracemalloc
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import corpora
import joblib
import numpy as np
import scipy.sparse as sp

from skxmlc import LabelSets, PLTClassifier, load_model, save_model
from skxmlc._core.saving import Versioned
from skxmlc.metrics import macro_f1_at_k, precision_at_k

N_CHUNKS = 10
N_FEW_LABELS = 5
NAPKINXC = {"tree_type": "onlineBestScore", "optimizer": "adagrad", "seed": 0}


def timed(function, *args, **options):
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


class Corpus:
    """The training rows in a random order, and the scores on the test rows."""

    def __init__(self, name, n_rows=None, seed=0):
        X, Y, self.X_test, self.Y_test = corpora.features(name)
        order = np.random.default_rng(seed).permutation(X.shape[0])[:n_rows]
        self.name, self.X, self.Y, self.n_rows = name, X[order], Y[order], len(order)

    def chunk(self, rows):
        Y = self.Y[rows]
        used = np.unique(Y.indices)
        return self.X[rows], LabelSets(Y[:, used], used)

    def chunks(self):
        ends = np.linspace(0, self.n_rows, N_CHUNKS + 1).astype(int)
        return [slice(*pair) for pair in pairwise(ends)]

    def scores(self, model, rows=slice(None)):
        ranking = model.predict_ranking(self.X_test[rows])
        return self.judge(ranking.classes[ranking.indices].tolist(), rows)

    def judge(self, picks, rows=slice(None)):
        classes = np.arange(self.Y.shape[1])
        truth, picks = LabelSets(self.Y_test[rows], classes), LabelSets(picks, classes)
        return [100 * metric(truth, picks, k=5) for metric in (precision_at_k, macro_f1_at_k)]


def fit(X, y):
    return PLTClassifier(random_state=0).fit(X, y)


def update_and_refit(corpus):
    """Return the first model, the refitted one, and the figures of those and the updated one."""
    cut = corpus.n_rows * 4 // 5
    first, rest = fit(*corpus.chunk(slice(cut))), corpus.chunk(slice(cut, None))
    everything = corpus.chunk(slice(None))
    copy.copy(first).partial_fit(*corpus.chunk(slice(cut, cut + 300)))  # Compiles.
    refit, refit_time = timed(fit, *everything)
    updated, update_time = timed(copy.copy(first).partial_fit, *rest)
    timings = (first, 0.0), (updated, update_time), (refit, refit_time)
    return first, refit, [[*corpus.scores(model), seconds] for model, seconds in timings]


def compare_with_refit(corpus, args):
    """A refit gains under a point, so the share of one order of the rows is mostly noise."""
    first, refit, figures = update_and_refit(corpus)
    others = (Corpus(corpus.name, args.rows, seed) for seed in range(1, args.seeds))
    before, after, best = np.mean([figures, *(update_and_refit(one)[2] for one in others)], axis=0)
    rows = [
        ["Fit on 80%", *before[:2], ""],
        ["Update with the rest", *after],
        ["Refit on all", *best],
        ["Update / refit, %", *100 * (after - before) / (best - before)],
    ]
    title = f"{corpus.name}, mean of {args.seeds}"
    corpora.print_table(title, ["", "P@5", "Macro-F1@5", "Time, s"], rows)
    return first, refit


def peak_memory(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def fit_chunks(corpus):
    """Return the model, the one before the last chunk, and the time of all ten."""
    model, seconds = PLTClassifier(random_state=0), 0.0
    for rows in corpus.chunks():
        previous = copy.copy(model)
        seconds += timed(model.partial_fit, *corpus.chunk(rows))[1]
    return model, previous, seconds


def learn_in_chunks(corpus, refit):
    model, previous, seconds = fit_chunks(corpus)
    peak = peak_memory(previous.partial_fit, *corpus.chunk(corpus.chunks()[-1]))
    sizes = [len(pickle.dumps(one)) / 1e6 for one in (model, refit)]
    rows = [
        ["Ten chunks", *corpus.scores(model), seconds, sizes[0], peak],
        ["One fit", *corpus.scores(refit), "", sizes[1], ""],
    ]
    header = ["", "P@5", "Macro-F1@5", "Time, s", "Model, MB", "Allocated by the last update, MB"]
    corpora.print_table(corpus.name, header, rows)


def update_few_labels(corpus, first):
    """Update with only the rows of a few labels, and score the test rows with and without them."""
    cut, rows = corpus.n_rows * 4 // 5, []
    by_frequency = np.argsort(-corpus.Y.sum(axis=0), kind="stable")
    for name, start in ("The most frequent", 0), ("From the 100th", 100):
        labels = by_frequency[start : start + N_FEW_LABELS]
        chosen = cut + np.flatnonzero(corpus.Y[cut:][:, labels].sum(axis=1))
        updated = copy.copy(first).partial_fit(*corpus.chunk(chosen))
        theirs = corpus.Y_test[:, labels].sum(axis=1) > 0
        scores = [
            corpus.scores(model, np.flatnonzero(part))[0]
            for part in (~theirs, theirs)
            for model in (first, updated)
        ]
        rows.append([name, len(chosen), *scores])
    header = ["Five labels", "Rows", "P@5 of other rows", "After", "P@5 of their rows", "After"]
    corpora.print_table(corpus.name, header, rows)


def time_loading(corpus, model):
    """The baseline is joblib with skxmlc's checks switched off. Each time is the best of five."""

    def best(load, path, **options):
        return 1000 * min(timed(load, path, **options)[1] for _ in range(5))

    with tempfile.TemporaryDirectory() as folder:
        ours, pickled = Path(folder, "model.skxmlc"), Path(folder, "model.joblib")
        save_model(model, ours)
        joblib.dump(model, pickled)
        times = [best(load_model, ours), best(load_model, ours, mmap=True)]
        times.append(best(joblib.load, pickled))
        checked, Versioned.__setstate__ = (
            Versioned.__setstate__,
            lambda self, s: vars(self).update(s),
        )
        times.append(best(joblib.load, pickled))
        Versioned.__setstate__ = checked
    header = ["load_model, ms", "Mapped", "joblib.load", "joblib.load without checks"]
    corpora.print_table(corpus.name, header, [times])


def compare_with_napkinxc(corpus):
    """Its online tree sees the same rows in the same order, once and three times."""
    from napkinxc.models import Model

    X, Y, X_test = map(sp.csr_matrix, (corpus.X, corpus.Y.astype(np.float32), corpus.X_test))
    ours, _, seconds = fit_chunks(corpus)
    rows = [["skxmlc, ten chunks", *corpus.scores(ours), seconds]]
    for epochs in 1, 3:
        with tempfile.TemporaryDirectory() as folder:
            model = Model(output=folder, model="oplt", threads=1, epochs=epochs, **NAPKINXC)
            seconds = timed(model.fit, X, Y)[1]
            scores = corpus.judge(model.predict(X_test, 5))
        rows.append([f"napkinXC's online tree, epochs={epochs}", *scores, seconds])
    title = f"{corpus.name}, {corpus.n_rows:,} rows"
    corpora.print_table(title, ["", "P@5", "Macro-F1@5", "Time, s"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", default=["eurlex", "tib"])
    parser.add_argument("--napkinxc", action="store_true", help="compare with its online tree")
    parser.add_argument("--rows", type=int, help="train on only so many rows")
    parser.add_argument("--seeds", type=int, default=3, help="how many orders of the rows")
    args = parser.parse_args()
    if args.napkinxc and not find_spec("napkinxc"):
        parser.error("napkinxc is not installed.")
    for corpus in (Corpus(name, args.rows) for name in args.corpora):
        if args.napkinxc:
            compare_with_napkinxc(corpus)
            continue
        first, refit = compare_with_refit(corpus, args)
        learn_in_chunks(corpus, refit)
        update_few_labels(corpus, first)
        time_loading(corpus, refit)


if __name__ == "__main__":
    main()
