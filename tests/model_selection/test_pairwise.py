"""A base that takes precomputed distances must act as it does on the features, in every fold."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from skxmlc import (
    BCAPredictor,
    CandidateStacker,
    FrankWolfeClassifier,
    LabelSets,
    TailCalibrator,
    TopKReweighter,
)
from skxmlc.model_selection import cross_val_predict_proba

X = np.random.default_rng(0).normal(size=(240, 6))
Y = LabelSets((X > 0.5).astype(int))
ON_DISTANCES = KNeighborsClassifier(metric="precomputed")


def stack(base, **options):
    return CandidateStacker([("neighbors", base)], **options)


@pytest.mark.parametrize(
    "wrap", [TopKReweighter, BCAPredictor, FrankWolfeClassifier, TailCalibrator, stack]
)
def test_outer_and_inner_folds_cut_the_columns_too(wrap):
    options = {"cv": 2} if wrap in (FrankWolfeClassifier, TailCalibrator, stack) else {}
    found, wanted = (
        cross_val_score(wrap(base, k=2, random_state=0, **options), x, Y, cv=2, error_score="raise")
        for base, x in [(ON_DISTANCES, cdist(X, X)), (KNeighborsClassifier(), X)]
    )
    np.testing.assert_array_equal(found, wanted)


def test_distances_that_are_not_square_are_refused():
    with pytest.raises(ValueError, match="must be square"):
        cross_val_predict_proba(ON_DISTANCES, cdist(X, X[:100]), Y)
