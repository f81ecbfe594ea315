"""The dissertation's Tables 1.1, 9.2 and 9.3 and Figure 9.2, with our additions, on any corpus."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from corpora import features, print_table
from sklearn.base import clone

from skxmlc import FrankWolfeClassifier, PLTClassifier, TailCalibrator, Utility, metrics
from skxmlc.inference import block_coordinate_ascent, frank_wolfe, label_weighting, reweighted_top_k
from skxmlc.model_selection import MultilabelStratifiedKFold, choose_macro_weight, tradeoff_curve
from skxmlc.plotting import TradeoffDisplay

MACRO = {
    "P": "macro_precision", "R": "macro_recall", "BA": "macro_balanced_accuracy", "F1": "macro_f1",
    "JS": "macro_jaccard", "Cov": "coverage",
}  # fmt: skip
SMOOTH = {short: name for short, name in MACRO.items() if name != "coverage"}
HEADER = ["P", "PSP", "R", "nDCG", *(f"macro-{short}" for short in MACRO)]
WEIGHTINGS = {
    "Top-k": ("none", 0), "PS-k": ("propensity", 0), "Pow-k 0.25": ("power", 0.25),
    "Pow-k 0.5": ("power", 0.5), "Log-k": ("log", 0), "Macro-R prior": ("macro_recall", 0),
    "Macro-BA prior": ("macro_balanced_accuracy", 0),
}  # fmt: skip
PUBLISHED_TREES = {
    "n_trees": 3,
    "max_leaves": 400,
    "arity": 2,
    "C": 16,
    "intercept_scaling": 1,
    "weight_threshold": 0.01,
}
BCA_RATES = (1e-8, 1e-7, 1e-6, 1e-5)  # The published grid of smoothing, as a share of the rows.
MAX_PRECISION_LOSS = 0.01


def scores(Y, ranking, k, propensities):
    counts = metrics.label_confusion_at_k(Y, ranking, k=k)
    psp = metrics.psp_at_k(Y, ranking, k=k, propensities=propensities, normalize=False)
    confusion = (
        counts.true_positives,
        counts.predicted_positives,
        counts.real_positives,
        counts.n_rows,
    )
    macro = [Utility(name)(*confusion) for name in MACRO.values()]
    precision, recall, ndcg = (
        metric(Y, ranking, k=k)
        for metric in (metrics.precision_at_k, metrics.recall_at_k, metrics.ndcg_at_k)
    )
    return 100 * np.array([precision, psp, recall, ndcg, *macro])


def weighted_rules(proba, k, counts, n_rows):
    for name, (weighting, beta) in WEIGHTINGS.items():
        slopes, offsets = label_weighting(weighting, counts, n_rows, beta=beta)
        yield name, reweighted_top_k(proba, k=k, slopes=slopes, offsets=offsets)


def published_bca(proba, k, utility, rate, seed):
    options = {"expectation": "semi-empirical", "init": "random", "tol": 1e-7, "random_state": seed}
    return block_coordinate_ascent(
        proba, k=k, utility=utility, smoothing=rate * proba.shape[0], **options
    ).ranking


def out_of_fold(calibrator, X, Y, seed):
    """What FrankWolfeClassifier tunes on, raw and calibrated, for all utilities and budgets."""
    raw, calibrated, rows = [], [], []
    for train, test in MultilabelStratifiedKFold(5, random_state=seed).split(X, Y):
        fitted = clone(calibrator).fit(X[train], Y[train])
        raw.append(fitted.estimator_.predict_proba(X[test]))
        calibrated.append(fitted.predict_proba(X[test]))
        rows.append(test)
    order = np.argsort(np.concatenate(rows))
    return (sp.vstack(parts, format="csr")[order] for parts in (raw, calibrated))


class Run:
    """One seed's models and probabilities. Every choice is made on training rows."""

    def __init__(self, tree, data, seed):
        X, self.Y, X_test, self.Y_test = data
        self.seed, tree = seed, clone(tree).set_params(random_state=seed)
        calibrator = TailCalibrator(tree, random_state=seed).fit(X, self.Y)
        self.counts, self.n_rows = calibrator.label_counts_, X.shape[0]
        self.propensities = metrics.label_propensities(self.counts, self.n_rows)
        self.raw, self.own = (calibrator.estimator_.predict_proba(rows) for rows in (X_test, X))
        self.calibrated = calibrator.predict_proba(X_test)
        self.raw_folds, self.calibrated_folds = out_of_fold(calibrator, X, self.Y, seed)
        self.sample = np.random.default_rng(seed).permutation(self.n_rows)[: X_test.shape[0]]
        head = np.argsort(-self.counts, kind="stable")[: len(self.counts) // 5]
        self.head = head[tree.fit(X, self.Y[:, head]).predict_ranking(X_test, 5).indices]

    def tuned(self, folds, proba, k, utility, **options):
        rule = FrankWolfeClassifier(
            "precomputed", k=k, utility=utility, random_state=self.seed, **options
        )
        return rule.fit(folds, self.Y).predict_ranking(proba)

    def real_labels(self, k):
        """Table 9.3."""
        yield from weighted_rules(self.raw, k, self.counts, self.n_rows)
        held_out, truth = self.raw_folds[self.sample], self.Y[self.sample]
        for short, name in MACRO.items():
            rate = max(
                BCA_RATES,
                key=lambda rate, name=name: metrics.utility_at_k(
                    truth, published_bca(held_out, k, name, rate, self.seed), utility=name, k=k
                ),
            )
            yield f"BCA({short})", published_bca(self.raw, k, name, rate, self.seed)
        for short, name in SMOOTH.items():
            yield f"FW({short})", self.tuned(self.own, self.raw, k, name, counts="observed")
        yield "+ calibrated top-k", reweighted_top_k(self.calibrated, k=k)
        options = {"k": k, "priors": self.counts / self.n_rows, "random_state": self.seed}
        for kind, proba in ("default", self.raw), ("calibrated", self.calibrated):
            for short, name in MACRO.items():
                yield (
                    f"+ {kind} BCA({short})",
                    block_coordinate_ascent(proba, utility=name, **options).ranking,
                )
        curve = tradeoff_curve(
            self.calibrated_folds[self.sample],
            truth,
            macro_weights=np.linspace(0, 1, 21),
            **options,
        )
        weight = choose_macro_weight(curve, max_precision_loss=MAX_PRECISION_LOSS)
        yield (
            "+ calibrated BCA(F1), 1% of P",
            block_coordinate_ascent(self.calibrated, macro_weight=weight, **options).ranking,
        )
        yield "+ default FW(F1)", self.tuned(self.raw_folds, self.raw, k, "macro_f1")
        for short, name in SMOOTH.items():
            yield (
                f"+ calibrated FW({short})",
                self.tuned(self.calibrated_folds, self.calibrated, k, name),
            )

    def synthetic_labels(self, k, rng):
        """Table 9.2: the probabilities are the truth, on five copies of all rows; half tune."""
        pool = sp.vstack([self.own, self.raw] * 5, format="csr")
        tuning, proba = (pool[rows] for rows in np.array_split(rng.permutation(pool.shape[0]), 2))
        Y_tuning, Y = (matrix.copy() for matrix in (tuning, proba))
        for labels in Y_tuning, Y:
            labels.data = (rng.random(labels.nnz) < labels.data).astype(np.int8)
            labels.eliminate_zeros()
        rules = dict(weighted_rules(proba, k, Y_tuning.sum(axis=0), tuning.shape[0]))
        for short, name in MACRO.items():
            rules[f"BCA({short})"] = published_bca(proba, k, name, 1e-8, self.seed)
            rules[f"+ default BCA({short})"] = block_coordinate_ascent(
                proba, k=k, utility=name, random_state=self.seed
            ).ranking
        for short, name in SMOOTH.items():
            result = frank_wolfe(
                tuning, Y_tuning, k=k, utility=name, smoothing=1e-8 * tuning.shape[0]
            )
            rules[f"FW({short})"] = result.mixture.predict(proba)
        return {
            name: scores(Y, rules[name], k, self.propensities)
            for name in sorted(rules, key=lambda n: n[0] == "+")
        }

    def tables(self, wanted, budgets):
        for k in budgets:
            measure = partial(scores, self.Y_test, k=k, propensities=self.propensities)
            if "1.1" in wanted:
                yield (
                    f"Table 1.1, k={k}",
                    {"All labels": measure(self.raw), "Top 20% of labels": measure(self.head)},
                )
            if "9.2" in wanted:
                yield (
                    f"Table 9.2, k={k}",
                    self.synthetic_labels(k, np.random.default_rng(self.seed)),
                )
            if "9.3" in wanted:
                yield (
                    f"Table 9.3, k={k}",
                    {name: measure(ranking) for name, ranking in self.real_labels(k)},
                )

    def figure(self, path):
        """Figure 9.2."""
        from matplotlib.figure import Figure

        figure = Figure((14, 4.2), layout="constrained")
        for ax, utility in zip(
            figure.subplots(1, 3), ("macro_recall", "macro_f1", "coverage"), strict=True
        ):
            for name, proba, options in (
                ("published BCA", self.raw, {"expectation": "semi-empirical"}),
                ("calibrated BCA", self.calibrated, {"priors": self.counts / self.n_rows}),
            ):
                TradeoffDisplay(
                    tradeoff_curve(proba, self.Y_test, utility=utility, **options)
                ).plot(ax, label=name)
        figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument(
        "--published-trees",
        action="store_true",
        help="three trees with the dissertation's settings",
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--k", type=int, nargs="+", default=(1, 3, 5), choices=range(1, 6))
    parser.add_argument(
        "--tables", nargs="+", default=("1.1", "9.2", "9.3"), choices=("1.1", "9.2", "9.3")
    )
    parser.add_argument("--figure", help="default: CORPUS-tradeoff.png")
    args = parser.parse_args()
    tree, data = (
        PLTClassifier(n_jobs=2, **(PUBLISHED_TREES if args.published_trees else {})),
        features(args.corpus),
    )
    results = {}
    for seed in range(args.seeds):
        run = Run(tree, data, seed)
        for title, rows in run.tables(args.tables, args.k):
            for name, values in rows.items():
                results.setdefault(title, {}).setdefault(name, []).append(values)
    run.figure(args.figure or f"{Path(args.corpus).name}-tradeoff.png")
    for title, rows in results.items():
        cells = [
            [name, *map("{:.2f} ±{:.2f}".format, np.mean(v, axis=0), np.std(v, axis=0))]
            for name, v in rows.items()
        ]
        print_table(
            f"{title}: mean and deviation over {args.seeds} seeds, in %; + marks our additions",
            ["Method", *HEADER],
            cells,
        )


if __name__ == "__main__":
    main()
