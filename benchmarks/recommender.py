"""Recommender beside implicit's ALS and BM25 neighbours and a plain RP3beta, on Gowalla."""

import argparse
import json
import resource
import subprocess
import sys
import time
from functools import cache

import numpy as np
import scipy.sparse as sp
from corpora import find, print_table
from recommender_peers import PEERS, K
from sklearn.frozen import FrozenEstimator

from skxmlc import BCAPredictor, Recommender, metrics
from skxmlc.datasets import load_interactions, split_interactions
from skxmlc.inference import block_coordinate_ascent, reweighted_top_k
from skxmlc.labels import column_numbers, make_ranking

MEASURES = {
    "Recall": metrics.recall_at_k, "nDCG": metrics.ndcg_at_k, "Macro-F1": metrics.macro_f1_at_k,
    "Items shown": metrics.catalog_coverage_at_k, "Gini": metrics.gini_at_k,
}  # fmt: skip
MACRO_WEIGHTS = (0.1, 0.25, 0.4, 0.5, 0.75, 1.0)
THREADS = 2


@cache
def gowalla():
    train = load_interactions(find("gowalla") / "train.tsv.xz")
    test = load_interactions(find("gowalla") / "test.tsv.xz", train.vocabulary, users=train.users)
    return [part.to_indicator().astype(np.float32) for part in (train, test)]


def generate(n_users, n_items, seed=0):
    """Draw about 27 items a user, from three communities of 200 items and from global hits."""
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(n_users), (8 + rng.lognormal(2.6, 1, n_users)).astype(int))
    homes = rng.integers(n_items // 200, size=(n_users, 3))[users, rng.choice(3, len(users))]
    local = 200 * homes + (200 * rng.random(len(users)) ** 2).astype(int)
    hits = rng.permutation(n_items)[(n_items ** rng.random(len(users))).astype(int) - 1]
    items = np.where(rng.random(len(users)) < 0.85, local, hits)
    return sp.csr_array((np.ones(len(users), "f4"), (users, items)), (n_users, n_items)).sign()


def as_ranking(items, n_items):
    order = np.tile(np.arange(K, 0.0, -1), (len(items), 1))
    items = np.take_along_axis(items, np.argsort(items < 0, axis=1, kind="stable"), 1)
    return make_ranking(items, order, None, column_numbers(n_items), K)


def measure(truth, ranking):
    return [100 * metric(truth, ranking, k=K) for metric in MEASURES.values()]


def tune(args):
    """Choose each peer's settings on a fifth of the training items, for every fifth user."""
    shown, hidden = split_interactions(gowalla()[0], random_state=0)
    users = np.arange(0, shown.shape[0], 5)
    for name, (peer, settings, choices) in PEERS.items():

        @cache
        def recall(peer=peer, name=name, **settings):
            ranking = as_ranking(peer(shown, users, args.threads, **settings), shown.shape[1])
            found = metrics.recall_at_k(hidden[users], ranking, k=K)
            print(f"{name}, {settings}: {100 * found:.2f}", flush=True)
            return found

        for key, values in choices.items():
            settings = max((settings | {key: v} for v in values), key=lambda one: recall(**one))
        print(f"Best: {name}, {settings}", flush=True)


def draw(path, curve, peers):
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    for ax, at in zip(figure.subplots(1, 2, sharey=True), (2, 3), strict=True):
        points = np.array([*curve.values()])
        ax.plot(points[:, at], points[:, 0], "o-", label="Recommender, by BCA's macro_weight")
        for weight in curve:
            place = curve[weight][at], curve[weight][0]
            ax.annotate(f"{weight:g}", place, (4, 4), textcoords="offset points")
        for (name, point), marker in zip(peers.items(), "sD^", strict=True):
            ax.plot(point[at], point[0], marker, label=name)
        ax.axhline(18.24, color="grey", linestyle=":", label="LightGCN's published recall")
        ax.margins(0.08)
        ax.set_xlabel(f"{[*MEASURES][at]} at 20, %")
    figure.axes[0].set_ylabel("Recall at 20, %")
    figure.axes[0].legend(fontsize="small", loc="lower center")
    figure.savefig(path, dpi=100)


def quality(args):
    train, test = gowalla()
    model = Recommender(n_jobs=args.threads, random_state=0).fit(train)
    proba, priors = model.predict_proba(train), model.prior_scale_ * train.mean(axis=0)
    curve = {0.0: measure(test, reweighted_top_k(proba, k=K))}
    for weight in MACRO_WEIGHTS:  # As BCAPredictor does, without scoring the users each time.
        found = block_coordinate_ascent(
            proba, k=K, macro_weight=weight, priors=priors, random_state=0
        )
        curve[weight] = measure(test, found.ranking)
    rows = [[f"Recommender, macro_weight={w}", *point] for w, point in curve.items()]
    print_table("Gowalla, k = 20", ["", *MEASURES], rows)
    users, peers = np.arange(train.shape[0]), {}
    for name, (peer, settings, _) in PEERS.items():
        items = peer(train, users, args.threads, **settings)
        peers[name] = measure(test, as_ranking(items, train.shape[1]))
    print_table("The peers", ["", *MEASURES], [[name, *point] for name, point in peers.items()])
    if args.figure:
        draw(args.figure, curve, peers)


def promise(args):
    """Compare the mean probability of the 20 best items with how many of them were hidden."""
    rows = []
    for name, log in ("Gowalla", gowalla()[0]), ("Generated", generate(10_000, 8_000)):
        shown, hidden = split_interactions(log, random_state=0)
        ranking = Recommender(n_jobs=args.threads, random_state=0).fit(shown).predict_ranking(shown)
        precision = metrics.precision_at_k(hidden, ranking, k=K)
        rows.append([name, 100 * ranking.probabilities.mean(), 100 * precision])
    print_table("Precision at 20", ["Training items", "Promised", "True"], rows)


def time_one(name, log_name, threads):
    """Fit and recommend for all users, in a process of its own, after a small run to warm up."""
    log = gowalla()[0] if log_name == "gowalla" else generate(*json.loads(log_name)[:2])
    if log_name.endswith("true]"):
        log = sp.vstack([log, sp.csr_array([np.arange(log.shape[1]) < 100_000])], format="csr")

    def run(log):
        if name == "Recommender":
            return Recommender(n_jobs=threads, random_state=0).fit(log).predict_ranking(log)
        if name == "Recommender under BCA":
            model = FrozenEstimator(Recommender(n_jobs=threads, random_state=0).fit(log))
            return BCAPredictor(model, k=K, macro_weight=0.5).fit(log, log).predict_ranking(log)
        peer, settings, _ = PEERS["ALS" if name.startswith("ALS") else name]
        fewer = {"factors": int(name.split()[1])} if name.startswith("ALS,") else {}
        return peer(log, np.arange(log.shape[0]), threads, **settings | fewer)

    if name.startswith("Recommender"):  # The first run of all compiles the kernels.
        run(generate(600, 400))
    start, cpu = time.perf_counter(), time.process_time()
    run(log)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps([time.perf_counter() - start, time.process_time() - cpu, peak]))


def timed(args, name, log):
    command = [sys.executable, __file__, "--one", name, log, "--threads", str(args.threads)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def speed(args):
    names = ["Recommender", "Recommender under BCA", *PEERS, "ALS, 128 factors"]
    rows = [[name, *timed(args, name, "gowalla")] for name in names]
    print_table("Fitting, and recommending for all users", ["", "s", "CPU s", "Peak GB"], rows)


def scale(args):
    sizes = (12_000, 16_000, False), (120_000, 160_000, False), (120_000, 160_000, True)
    rows = [[*size, *timed(args, "Recommender", json.dumps(size))] for size in sizes]
    header = ["Users", "Items", "A user with 100,000", "s", "CPU s", "Peak GB"]
    print_table("Generated logs", header, rows)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (quality, promise, speed, scale, tune)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=studies, default="quality")
    parser.add_argument("--figure", help="where the study 'quality' draws its picture")
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    time_one(*args.one, args.threads) if args.one else studies[args.study](args)
