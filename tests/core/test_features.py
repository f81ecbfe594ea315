"""Every estimator that takes features reads them through one function."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import skxmlc
from skxmlc import LabelNeighbors, LabelTree, PLTClassifier
from skxmlc._core.features import check_features

VALUES = np.random.default_rng(0).poisson(0.4, (120, 8)).astype(np.float32)
Y = sp.csr_array(VALUES[:, :4] > 0)
RULES = "TopKReweighter", "BCAPredictor", "FrankWolfeClassifier", "TailCalibrator"
MODELS = [
    PLTClassifier(k=1, random_state=0),
    LabelNeighbors(k=1),
    skxmlc.CandidateStacker([("a", PLTClassifier()), ("b", LabelNeighbors())], k=1, random_state=0),
    *(getattr(skxmlc, name)(k=1, random_state=0) for name in RULES),
]
if find_spec("torch"):
    MODELS.append(skxmlc.NeuralPLTClassifier(k=1, max_iter=1, random_state=0))


def sparse_frame(values, dtype=float):
    frame = pd.DataFrame(values.astype(dtype)).add_prefix("w")
    return frame.astype(pd.SparseDtype(dtype, dtype(0)))


@pytest.mark.parametrize("dtype", [float, int, bool])
@pytest.mark.parametrize("last", [None, float, "Int64", pd.SparseDtype(float, 1.0)])
def test_a_frame_with_sparse_columns_becomes_csr(dtype, last):
    frame, wanted = sparse_frame(VALUES, dtype), VALUES.astype(dtype)
    if last is not None:
        frame["last"] = pd.Series(VALUES[:, 0]).astype(last)
        wanted = np.column_stack([wanted, VALUES[:, 0]])
    found = check_features(frame)
    assert found.format == "csr" and found.dtype == np.float32
    np.testing.assert_array_equal(found.toarray(), wanted)


@pytest.mark.filterwarnings("ignore:Too little data")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_no_estimator_makes_such_a_frame_dense(model, monkeypatch):
    matrix, frame = sp.csr_array(VALUES), sparse_frame(VALUES).assign(w7=VALUES[:, 7])
    wanted = model.fit(matrix, Y).predict_proba(matrix)
    monkeypatch.setattr(pd.DataFrame, "__array__", lambda *_, **__: pytest.fail("Made dense."))
    assert (model.fit(frame, Y).predict_proba(frame) != wanted).nnz == 0
    assert model.predict(frame).shape == Y.shape
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[frame.columns[::-1]])


@pytest.mark.parametrize("column", [[np.nan, 1], pd.array([None, 1], "Int64")])
def test_a_missing_value_beside_sparse_columns_is_refused(column):
    with pytest.raises(ValueError, match="X contains NaN"):
        check_features(sparse_frame(np.eye(2)).assign(last=column))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_corrupt_coo_matrix_is_refused(model, dtype):
    broken = sp.coo_array(VALUES.astype(dtype))
    broken.row[0] = 10**8
    for fit in model.fit, LabelTree.kmeans:
        with pytest.raises(ValueError, match="corrupt"):
            fit(broken, Y)
