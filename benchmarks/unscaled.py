"""What unscaled columns and odd sample weights cost a tree, against plain TF-IDF."""

import sys
import warnings

import numpy as np
import scipy.sparse as sp
from corpora import NAMES, features, print_table, read
from sklearn.feature_extraction.text import CountVectorizer
from systems import THREADS, timed

from skxmlc import PLTClassifier
from skxmlc.metrics import macro_f1_at_k, precision_at_k


def with_years(X):
    years = np.random.default_rng(0).integers(1800, 2000, (X.shape[0], 1))
    return sp.hstack([X, years], format="csr", dtype=np.float32)


def cases(corpus, X, X_test):
    """Yield each case's name, training rows, test rows and sample weights."""
    yield "TF-IDF", X, X_test, None
    texts, _, test_texts, _ = read(corpus)
    counter = CountVectorizer(min_df=2, max_features=200_000, dtype=np.float32)
    counts = counter.fit_transform(texts).sorted_indices()
    yield "Raw counts", counts, counter.transform(test_texts), None
    yield "A column of years", with_years(X), with_years(X_test), None
    spoilt = X.copy()
    spoilt.data[0] = 1e9
    yield "One cell of 1e9", spoilt, X_test, None
    yield "Weights of 1/n", X, X_test, np.full(X.shape[0], 1 / X.shape[0])


def main():
    warnings.filterwarnings("ignore", "Row 0 of X")
    for corpus in sys.argv[1:] or NAMES:
        X, Y, X_test, Y_test = features(corpus)
        model, table = PLTClassifier(n_jobs=THREADS, random_state=0), []
        model.fit(X[:2000], Y[:2000])
        for name, rows, test_rows, weights in cases(corpus, X, X_test):
            seconds, _ = timed(model.fit, rows, Y, weights)
            predicted = model.predict(test_rows)
            quality = (100 * f(Y_test, predicted, k=5) for f in (precision_at_k, macro_f1_at_k))
            table.append([name, seconds, seconds / (table[0][1] if table else seconds), *quality])
        print_table(corpus, ["Input", "Fit, s", "Over TF-IDF's", "P@5", "Macro-F1@5"], table)


if __name__ == "__main__":
    main()
