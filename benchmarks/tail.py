"""The dissertation's Tables 1.1, 9.2 and 9.3 and Figures 9.1 and 9.2, with our additions."""

import argparse
from importlib.util import find_spec
from itertools import chain, product
from pathlib import Path

import numpy as np
from corpora import features, print_table
from tail_models import PUBLISHED_TREES, Probabilities, draw_labels, read_feature_files
from tail_rules import MACRO, Published, our_rules_for_real_labels, our_rules_for_synthetic_labels

from skxmlc import PLTClassifier, Utility, metrics

HEADER = ["Method", "P", "PSP", "R", "nDCG", *(f"macro-{short}" for short in MACRO)]
TABLES, FIGURES = ("1.1", "9.2", "9.3"), ("9.1", "9.2")
PANELS = ("macro_recall", "macro_f1", "coverage")


def scores(Y, ranking, k, propensities):
    counts = metrics.label_confusion_at_k(Y, ranking, k=k)
    confusion = counts.true_positives, counts.predicted_positives, counts.real_positives
    return 100 * np.array(
        [
            metrics.precision_at_k(Y, ranking, k=k),
            metrics.psp_at_k(Y, ranking, k=k, propensities=propensities, normalize=False),
            metrics.recall_at_k(Y, ranking, k=k),
            metrics.ndcg_at_k(Y, ranking, k=k),
            *(Utility(name)(*confusion, counts.n_rows) for name in MACRO.values()),
        ]
    )


def print_rules(title, published, rules, truths, seeds):
    """Print each rule's mean and deviation over the seeds and the sets of true labels."""
    split, rows = published.split, []
    propensities = metrics.label_propensities(
        split.label_counts, split.n_tuning_rows, constants=published.constants
    )
    for name, rule in rules:
        runs = [
            scores(truth, ranking, published.k, propensities)
            for ranking, truth in product(map(rule, seeds), truths)
        ]
        rows.append([name, *map("{:.2f} ±{:.2f}".format, np.mean(runs, 0), np.std(runs, 0))])
    print_table(f"{title}, k={published.k}, in %; + marks our additions", HEADER, rows)


def print_head_table(probabilities, k, constants):
    split = probabilities.published
    propensities = metrics.label_propensities(
        split.label_counts, split.n_tuning_rows, constants=constants
    )
    models = {"All labels": split.test, "Top 20% of labels": probabilities.head_only}
    rows = [[name, *scores(split.Y_test, proba, k, propensities)] for name, proba in models.items()]
    print_table(f"Table 1.1, k={k}, in %", HEADER, rows)


def draw(number, published, calibrated, args):
    from tail_figures import save_figure

    path = args.output / f"{Path(args.data).name}-figure-{number}-k{published.k}.png"
    save_figure(path, published, calibrated, args.panels)


def report_real_labels(probabilities, k, args):
    """The dissertation fits its trees once, and repeats the inference."""
    published = Published(probabilities.published, probabilities.validation, k, args.constants)
    if "9.3" in args.tables:
        rules = chain(published.rules(), our_rules_for_real_labels(probabilities, k))
        print_rules("Table 9.3", published, rules, [probabilities.Y_test], range(args.repeats))
        chosen = [[*method, f"{rate:g}"] for method, rate in published.chosen_rates.items()]
        print_table("The smoothing that validation chose", ["Method", "Utility", "Rate"], chosen)
    if "9.2" in args.figures:
        draw("9.2", published, published.split._replace(test=probabilities.calibrated_test), args)


def report_synthetic_labels(probabilities, k, args):
    """The dissertation runs each rule once, and repeats the draw of the test labels."""
    split, rng = probabilities.synthetic, np.random.default_rng(1)
    published = Published(split, None, k, args.constants)
    if "9.2" in args.tables:
        rules = chain(published.rules(), our_rules_for_synthetic_labels(split, k))
        truths = [draw_labels(split.test, rng) for _ in range(args.repeats)]
        print_rules("Table 9.2", published, rules, truths, [0])
    if "9.1" in args.figures:
        draw("9.1", published, None, args)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", help="a corpus, or a training file of the Extreme Classification Repository")
    add("test_file", nargs="?", help="the repository's test file")
    add("--published-trees", action="store_true", help="three trees with the published settings")
    add("--C", type=float, help="the dissertation has 32 for its three largest data sets")
    add("--constants", default="default", choices=("default", "wikipedia", "amazon"),
        help="those of the propensity model")  # fmt: skip
    add("--k", type=int, nargs="+", default=(1, 3, 5), choices=range(1, 11))
    add("--repeats", type=int, default=5, help="how many runs a mean is taken over")
    add("--folds", type=int, default=5, choices=range(2, 11), help="for our Frank-Wolfe")
    add("--tables", nargs="*", default=TABLES, choices=TABLES)
    add("--figures", nargs="+", default=(), choices=FIGURES, help="these need matplotlib")
    add("--panels", nargs="+", default=PANELS, choices=PANELS, help="the utilities of a figure")
    add("--output", type=Path, default=Path(), help="the folder for the figures")
    add("--cache", help="a folder that keeps the probabilities; empty it when skxmlc changes")
    add("--n-jobs", type=int, default=2)
    args = parser.parse_args()
    if args.figures and not find_spec("matplotlib"):
        parser.error("--figures needs matplotlib. In skxmlc's folder, run: pip install '.[plot]'")
    if not args.output.is_dir():
        parser.error(f"--output must be a folder that exists, and {args.output} is not.")
    if Path(args.data).is_file() and not args.test_file:
        parser.error(f"{args.data} is a file of features, so give its test file after it.")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1.")
    return args


def main():
    args = parse_arguments()
    data = read_feature_files(args.data, args.test_file) if args.test_file else features(args.data)
    settings = PUBLISHED_TREES if args.published_trees else {}
    settings = settings if args.C is None else settings | {"C": args.C}
    tree = PLTClassifier(n_jobs=args.n_jobs, random_state=0, **settings)
    probabilities = Probabilities(tree, data, args.folds, args.cache)
    for k in args.k:
        if "9.3" in args.tables or "9.2" in args.figures:
            report_real_labels(probabilities, k, args)
        if "9.2" in args.tables or "9.1" in args.figures:
            report_synthetic_labels(probabilities, k, args)
        if "1.1" in args.tables:
            print_head_table(probabilities, k, args.constants)


if __name__ == "__main__":
    main()
