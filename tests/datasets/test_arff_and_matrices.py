import io
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.io import arff

from skxmlc.datasets import load_arff, load_libsvm, load_matrices, load_scores, load_xmlc

INPUTS = Path(__file__).parents[1] / "inputs"
HEAD = (
    "% A note\n@RELATION 'r: -C 2'\n@attribute 'it\\'s' {0,1}\n@attribute b {1,0}\n"
    "@attribute x numeric\n@attribute colour {red,blue}\n@data\n"
)


def test_mulans_format_equals_scipys_reading():
    X, y = load_arff(INPUTS / "labels_last.arff")
    rows, meta = arff.loadarff(INPUTS / "labels_last.arff")
    wanted = np.array([[float(value) for value in row] for row in rows])
    np.testing.assert_array_equal(X.toarray(), wanted[:, :32])
    np.testing.assert_array_equal(y.to_indicator().toarray(), wanted[:, 32:])
    assert y.classes.tolist() == meta.names()[32:] and y[0] == ["bees", "maps"]
    assert load_arff(io.BytesIO((INPUTS / "labels_last.arff").read_bytes()), labels=-8)[1] == y


@pytest.mark.parametrize("rows", ["1,0,0.5,blue\n0,1,0,red\n", "{0 1,1 0,2 0.5,3 blue}\n{}\n"])
def test_mekas_format_dense_and_sparse(rows):
    X, y = load_arff(io.StringIO(HEAD + rows))
    assert X.toarray().tolist() == [[0.5, 0, 1], [0, 1, 0]] and y.tolist() == [["it's"], ["b"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD, "no rows"),
        (HEAD + "1,0,?,red\n", "row 1 has no finite value for 'x'"),
        (HEAD + "1,0\n", "not a readable ARFF file"),
        (HEAD.replace("-C 2", "-C 3") + "1,0,2,red\n", "'x' has values other than 0 and 1"),
        (HEAD.replace("-C 2", "") + "1,0,2,red\n", "nothing says which attributes are labels"),
    ],
)
def test_broken_arff(content, message):
    with pytest.raises(ValueError, match=message):
        load_arff(io.StringIO(content))


def test_a_matrix_is_not_taken_for_rows_with_labels():
    for load in load_xmlc, load_libsvm:
        with pytest.raises(ValueError, match="load_scores"):
            load(INPUTS / "matrix_header.txt")
    assert load_xmlc(io.StringIO("3 4\n1 0:1\n"))[1].shape == (2, 5)


def test_pairs_of_matrices(tmp_path):
    sp.save_npz(tmp_path / "Y.npz", sp.csr_array([[0.5, 0], [0, 0], [1, 1]]))
    X, Y = load_matrices(INPUTS / "matrix_header.txt", tmp_path / "Y.npz")
    assert X.toarray()[0].tolist() == [1, 0, 0.5, 0]
    assert Y.toarray().tolist() == [[1, 0], [0, 0], [1, 1]]
    with pytest.raises(ValueError, match=r"it has 1 rows, but .* has 3"):
        load_matrices(INPUTS / "matrix_header.txt", io.StringIO("1 2\n0:1\n"))
    sp.save_npz(tmp_path / "tall.npz", sp.coo_array((199_000_000, 2)))
    with pytest.raises(ValueError, match="rows may be empty"):
        load_scores(tmp_path / "tall.npz")
