"""Slow, plain answers to compare with."""

import subprocess
import sys

import numpy as np
import scipy.sparse as sp


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def best_k(scores, k):
    return np.argsort(-dense(scores), axis=1, kind="stable")[:, :k]


def random_probabilities(seed, n_rows, n_labels, skew=3):
    """With a long tail, and exact in float32."""
    rng = np.random.default_rng(seed)
    values = rng.random((n_rows, n_labels)) ** skew / np.arange(1, n_labels + 1) ** 0.7
    return np.maximum(values, 1e-6).astype(np.float32).astype(np.float64)


def sample_labels(proba, seed):
    return (np.random.default_rng(seed).random(proba.shape) < proba).astype(int)


def expected_counts(proba, picked):
    return (proba * picked).sum(0), picked.sum(0), proba.sum(0), len(proba)


def run_python(code, *args, **options):
    command = [sys.executable, "-c", code, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
