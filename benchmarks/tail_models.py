"""The fitted trees and their probabilities, which all the tables and figures of tail.py share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from joblib import Memory
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from skxmlc import TailCalibrator
from skxmlc.datasets import load_xmlc
from skxmlc.model_selection import MultilabelStratifiedKFold

PUBLISHED_TREES = {
    "n_trees": 3, "max_leaves": 400, "arity": 2, "C": 16, "intercept_scaling": 1,
    "weight_threshold": 0.01, "tol": 0.1,
}  # fmt: skip
VALIDATION_SHARE = 0.3


class Split(NamedTuple):
    """The probabilities and labels of the rows that tune a rule, and of those that judge it."""

    tuning: sp.csr_array
    Y_tuning: sp.csr_array
    test: sp.csr_array
    Y_test: sp.csr_array

    @property
    def label_counts(self):
        return self.Y_tuning.sum(axis=0)

    @property
    def n_tuning_rows(self):
        return self.tuning.shape[0]


def read_feature_files(train_path, test_path):
    """Read a data set of the Extreme Classification Repository, and give its rows unit length."""
    (X, Y), (X_test, Y_test) = load_xmlc(train_path), load_xmlc(test_path)
    for pair in (X, X_test), (Y, Y_test):  # Files without a header may differ in width.
        width = max(matrix.shape[1] for matrix in pair)
        for matrix in pair:
            matrix.resize(matrix.shape[0], width)
    return sp.csr_array(normalize(X)), Y, sp.csr_array(normalize(X_test)), Y_test


def draw_labels(proba, rng):
    labels = proba.copy()
    labels.data = (rng.random(labels.nnz) < labels.data).astype(np.int8)
    labels.eliminate_zeros()
    return labels


def _fit_and_predict(tree, X, Y, *inputs):
    tree = clone(tree).fit(X, Y)
    return [tree.predict_proba(rows) for rows in inputs]


def _fit_calibrated(tree, X, Y, X_test):
    """Return the tree's probabilities for both sets of rows, and the calibrated test ones."""
    calibrator = TailCalibrator(tree, random_state=0).fit(X, Y)
    own, test = (calibrator.estimator_.predict_proba(rows) for rows in (X, X_test))
    return own, test, calibrator.predict_proba(X_test)


class Probabilities:
    """Each fit is made when it is first needed, and is kept in the folder `cache` if given."""

    def __init__(self, tree, data, n_folds=5, cache=None):
        self.tree, (self.X, self.Y, self.X_test, self.Y_test) = tree, data
        self.folds = MultilabelStratifiedKFold(n_folds, random_state=0)
        memory = Memory(cache, verbose=0)
        self._fit_and_predict = memory.cache(_fit_and_predict)
        self._fit_calibrated = memory.cache(_fit_calibrated)

    @cached_property
    def _of_all_rows(self):
        return self._fit_calibrated(self.tree, self.X, self.Y, self.X_test)

    @cached_property
    def _of_folds(self):
        """Return out-of-fold probabilities, raw and calibrated.

        The calibrator has so few coefficients that it can be fitted on the fold that it maps,
        which saves a second tree for each fold.
        """
        raw, calibrated, rows = [], [], []
        for train, test in self.folds.split(self.X, self.Y):
            (proba,) = self._fit_and_predict(self.tree, self.X[train], self.Y[train], self.X[test])
            counts = self.Y[train].sum(axis=0)
            calibrator = TailCalibrator("precomputed", label_counts=counts, random_state=0)
            calibrated.append(calibrator.fit(proba, self.Y[test]).predict_proba(proba))
            raw.append(proba)
            rows.append(test)
        order = np.argsort(np.concatenate(rows))
        return [sp.vstack(parts, format="csr")[order] for parts in (raw, calibrated)]

    @property
    def published(self):
        """The dissertation tunes on the probabilities of the rows that the trees were fitted on."""
        return Split(self._of_all_rows[0], self.Y, self._of_all_rows[1], self.Y_test)

    @cached_property
    def validation(self):
        """The same within the training rows, of which 30% stand in for the test rows."""
        X, X_aside, Y, Y_aside = train_test_split(
            self.X, self.Y, test_size=VALIDATION_SHARE, random_state=0
        )
        own, aside = self._fit_and_predict(self.tree, X, Y, X, X_aside)
        return Split(own, Y, aside, Y_aside)

    @property
    def out_of_fold(self):
        return self.published._replace(tuning=self._of_folds[0])

    @property
    def calibrated_test(self):
        return self._of_all_rows[2]

    @property
    def calibrated(self):
        return Split(self._of_folds[1], self.Y, self.calibrated_test, self.Y_test)

    @cached_property
    def synthetic(self):
        """Five copies of all rows, cut in half, with labels drawn from the probabilities."""
        rng = np.random.default_rng(0)
        pool = sp.vstack([self.published.tuning, self.published.test] * 5, format="csr")
        tuning, test = (pool[rows] for rows in np.array_split(rng.permutation(pool.shape[0]), 2))
        return Split(tuning, draw_labels(tuning, rng), test, draw_labels(test, rng))

    @cached_property
    def head_only(self):
        """The test rows' probabilities from trees that know only the top fifth of the labels."""
        n_labels = self.Y.shape[1]
        head = np.sort(np.argsort(-self.Y.sum(axis=0), kind="stable")[: n_labels // 5])
        (proba,) = self._fit_and_predict(self.tree, self.X, self.Y[:, head], self.X_test)
        parts = proba.data, head[proba.indices], proba.indptr
        return sp.csr_array(parts, shape=(proba.shape[0], n_labels))
