"""Remove training labels at known rates, and judge each tree on the complete test labels."""

import argparse

import numpy as np
from corpora import features, print_table

from skxmlc import PLTClassifier, metrics

HEADER = ["Removal", "Method", "P@1", "P@5", "Macro-F1@5", "Brier score", "Log loss"]
LEAST_PROBABILITY = 1e-4  # What a label outside the top 100 counts as in the log loss.


def removals(Y, rng):
    """Each label's chance of being kept."""
    return {
        "half": np.full(Y.shape[1], 0.5),
        "random": rng.uniform(0.2, 0.9, Y.shape[1]),
        "frequency": metrics.label_propensities(Y.sum(axis=0), Y.shape[0]),
    }


def thinned(Y, propensities, rng):
    Y = Y.copy()
    Y.data[rng.random(Y.nnz) >= propensities[Y.indices]] = 0
    Y.eliminate_zeros()
    return Y


def scores(Y, proba):
    """The Brier score and the log loss are summed over the labels, and averaged over the rows."""
    at_k = [metrics.precision_at_k(Y, proba, k=k) for k in (1, 5)]
    at_k.append(metrics.macro_f1_at_k(Y, proba, k=5))
    proba = proba.minimum(1)
    complete = np.ones(Y.shape[1])
    log_loss = metrics.unbiased_log_loss(Y, proba, propensities=complete, eps=LEAST_PROBABILITY)
    return [*100 * np.array(at_k), float((proba - Y).power(2).sum() / Y.shape[0]), log_loss]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--n-jobs", type=int, default=2)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    X, Y, X_test, Y_test = features(args.corpus)
    tree = PLTClassifier(n_jobs=args.n_jobs, random_state=0)
    rows = [["none", "Ordinary loss", *scores(Y_test, tree.fit(X, Y).predict_proba(X_test))]]
    for name, propensities in removals(Y, rng).items():
        recorded = thinned(Y, propensities, rng)
        plain, unbiased = (
            tree.set_params(propensities=given).fit(X, recorded).predict_proba(X_test)
            for given in (None, propensities)
        )
        methods = {
            "Ordinary loss": plain,
            "Ordinary loss, divided by the propensities": (plain / propensities).tocsr(),
            "Unbiased loss": unbiased,
        }
        rows += [[name, method, *scores(Y_test, proba)] for method, proba in methods.items()]
    print_table(f"{args.corpus}, judged on the complete test labels", HEADER, rows)


if __name__ == "__main__":
    main()
