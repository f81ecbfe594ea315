import os
from pathlib import Path

import pytest

from skxmlc import PLTClassifier
from skxmlc.datasets import make_extreme_classification


@pytest.fixture(scope="session")
def data():
    """Training X and Y, then test X and Y."""
    X, Y = make_extreme_classification(
        2000, n_features=1500, n_labels=150, labels_per_row=3, words_per_row=30, random_state=0
    )
    return X[:1500], Y[:1500], X[1500:], Y[1500:]


@pytest.fixture(scope="session")
def tree(data):
    return PLTClassifier(arity=4, max_leaves=16, random_state=0).fit(*data[:2])


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("SKXMLC_DATA"):
        pytest.skip("SKXMLC_DATA does not name a folder of real corpora.")
    return Path(os.environ["SKXMLC_DATA"])
