import numpy as np
import pytest

from skxmlc.datasets import make_extreme_classification

SMALL = {"n_labels": 30, "n_features": 500, "zipf_exponent": 0.5, "labels_per_row": 2}


@pytest.mark.parametrize(
    ("n_samples", "arguments", "counts", "total"),
    [
        (200, {}, [13595, 43685567, 879, 409741], 1520.562280),
        (30, SMALL, [1510, 192926, 60, 588], 199.596215),
        (120, {"words_per_row": 10_000}, [335423, 1685363089, 533, 235587], 5704.826975),
    ],
)
def test_flat_topics_give_the_data_of_the_first_release(n_samples, arguments, counts, total):
    X, Y = make_extreme_classification(n_samples, **arguments, random_state=0)
    assert [X.nnz, X.indices.sum(), Y.nnz, Y.indices.sum()] == counts
    assert X.data.sum(dtype=float) == pytest.approx(total, rel=1e-6)


def nested(n_samples, random_state=0, **arguments):
    return make_extreme_classification(
        n_samples, topics="nested", random_state=random_state, **arguments
    )


def test_nested_topics_are_seeded_and_long_tailed():
    (X, Y), again, other = (nested(2000, seed, n_labels=5000) for seed in (0, 0, 1))
    assert (again[0] != X).nnz == (again[1] != Y).nnz == 0 < (other[1] != Y).nnz
    np.testing.assert_allclose(X.power(2).sum(axis=1), 1, rtol=1e-5)
    assert Y.max() == 1 and Y.sum() / 2000 == pytest.approx(5, rel=0.05)
    counts = Y.sum(axis=0)
    assert counts[0] > 50 * np.median(counts[counts > 0])


def test_the_most_similar_row_has_many_of_a_rows_labels():
    X, Y = nested(3000, n_labels=4000, zipf_exponent=0.5)
    nearest = (X[:300] @ X[300:].T).toarray().argmax(axis=1)
    shared, by_chance = (Y[:300].multiply(Y[300:][rows]).sum() for rows in (nearest, range(300)))
    assert shared > 0.25 * Y[:300].sum() > 20 * by_chance


@pytest.mark.parametrize("n_labels", [1, 2, 7, 8, 49])
@pytest.mark.parametrize("zipf_exponent", [0, 1, 500])
def test_nested_topics_of_any_size(n_labels, zipf_exponent):
    X, Y = nested(50, n_labels=n_labels, n_features=3, zipf_exponent=zipf_exponent)
    assert X.shape == (50, 3) and Y.shape == (50, n_labels) and Y.sum(axis=1).min() >= 1


def test_unknown_topics_are_refused():
    with pytest.raises(ValueError, match="topics must be one of"):
        make_extreme_classification(topics=3)
