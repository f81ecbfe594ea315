import gzip
import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from skxmlc import BCAPredictor
from skxmlc import datasets as d
from skxmlc.datasets import _sparse_text

CLEAN = "3 4 5\n0,2 1:0.5 3:-2e-3\n 0:1\n4 \n"
X_CLEAN = np.array([[0, 0.5, 0, -2e-3], [1, 0, 0, 0], [0, 0, 0, 0]], np.float32)
Y_CLEAN = [[1, 0, 1, 0, 0], [0] * 5, [0, 0, 0, 0, 1]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.mark.parametrize("chunk", [16, 18, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN[6:].encode(),  # Its first row has three tokens, and is data.
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "\n\n").encode(),
        ("# a\n" + CLEAN.replace("0,2 1:0.5 3:-2e-3", "2, 0,0\t3:-.002 1:+5E-1 # note")).encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_awkward_files_read_like_the_clean_one(content, chunk, monkeypatch):
    monkeypatch.setattr(_sparse_text, "_CHUNK_BYTES", chunk)
    X, Y = d.load_xmlc(io.BytesIO(content))
    np.testing.assert_array_equal(X.toarray(), X_CLEAN)
    assert Y.toarray().tolist() == Y_CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("1 99999999999999 3\n", "line 1: the header claims a size above"),
        ("2 4 5\n0 1:1\n", "promises 2 rows, but the file has 1"),
        ("1 4 5\n0 1:1\n0 1:1\n", "promises 1 rows"),
        ("2 4 5\n0 1:1\n0 4:1\n", "line 3: feature 4 is outside"),
        ("1 4 5\n5 1:1\n", "line 2: label 5 is outside"),
        ("0 1:1\n0 1:1 1:2\n", "line 2: feature 1 has two values"),
        *[
            (f"0 1:1\n\n0 2:1 {token}\n", f"line 3: found '{token}'")
            for token in ["3:nan", "3:1e99", "3:", "3:0,5", "-3:1", "7", "3:1e", "999999999999:1"]
        ],
    ],
)
def test_broken_files_name_the_file_line_and_cause(folder, content, message):
    (folder / "bad.txt").write_text(content)
    with pytest.raises(ValueError, match=f"bad.txt.*{message}"):
        d.load_xmlc(folder / "bad.txt")


@given(
    st.integers(0, 9999),
    st.integers(1, 6),
    st.integers(1, 6),
    st.sampled_from(["", ".gz", ".bz2", ".xz"]),
)
def test_what_is_written_reads_back(folder, seed, n_rows, n_columns, ending):
    rng = np.random.default_rng(seed)
    shape = n_rows, n_columns
    X = (
        rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape) * (rng.random(shape) < 0.4)
    ).astype(np.float32)
    Y, path = sp.csr_array(rng.random((n_rows, 3)) < 0.3), folder / f"data{ending}"
    for dump, load in (d.dump_xmlc, d.load_xmlc), (d.dump_libsvm, d.load_libsvm):
        dump(X, Y, path)
        X_read, Y_read = load(path, n_features=n_columns, n_labels=3)
        np.testing.assert_array_equal(X_read.toarray(), X)
        np.testing.assert_array_equal(Y_read.toarray(), Y.toarray())
    for name in "scores.txt", "scores.npz", "scores.npy":
        d.dump_scores(X, folder / (name + ending))
        np.testing.assert_array_equal(d.load_scores(folder / (name + ending)).toarray(), X)


def test_libsvm_equals_scikit_learn_and_counts_from_one(data, folder):
    d.dump_libsvm(*data[:2], folder / "svm")
    X, Y = d.load_libsvm(folder / "svm")
    wanted, labels = load_svmlight_file(
        str(folder / "svm"), multilabel=True, zero_based=False, dtype=np.float32
    )
    assert (wanted != X).nnz == 0 and Y.indices.tolist() == [
        label for row in labels for label in row
    ]
    with pytest.raises(ValueError, match="line 1: feature 0 is outside"):
        d.load_libsvm(io.StringIO("1 0:1\n"))


@given(
    st.data(),
    st.sampled_from(
        [
            "a.txt",
            "a.txt.gz",
            "a.txt.xz",
            "s.txt.bz2",
            "s.npz",
            "s.npy",
            "t.csv",
            "t.tsv",
            "t.jsonl",
            "t.txt",
        ]
    ),
)
def test_damage_gives_a_result_or_a_clear_error(folder, draw, name):
    path = folder / name
    dump, load = {
        "a": (lambda: d.dump_xmlc(X_CLEAN, Y_CLEAN, path), d.load_xmlc),
        "s": (lambda: d.dump_scores(X_CLEAN, path), d.load_scores),
        "t": (lambda: d.dump_table(['a, "b"', "é"], [["x", "y"], []], path), d.load_table),
    }[name[0]]
    dump()
    content = path.read_bytes()
    for _ in range(10):
        start = draw.draw(st.integers(0, len(content)))
        noise = draw.draw(
            st.binary(max_size=2) | st.text('\n\t ,:"[{9e', max_size=3).map(str.encode)
        )
        path.write_bytes(
            content[:start] + noise + content[start + draw.draw(st.sampled_from([0, 1, 2, 999])) :]
        )
        try:
            load(path)
        except ValueError as error:
            assert name in str(error)


def test_generated_data_is_seeded_long_tailed_and_learnable(data, tree):
    first, again, other = (
        d.make_extreme_classification(50, random_state=seed)[0] for seed in (0, 0, 1)
    )
    assert (first != again).nnz == 0 < (first != other).nnz
    np.testing.assert_allclose(first.power(2).sum(axis=1), 1, rtol=1e-5)
    counts = np.sort(data[1].sum(axis=0))
    assert counts[-1] > 20 * np.median(counts)
    assert tree.score(*data[2:]) > 1.5 * data[3][:, :5].mean()


def test_a_million_labels_need_no_memory():
    tracemalloc.start()
    X, Y = d.make_extreme_classification(1000, n_labels=10**6, n_features=10**6, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert X.shape == Y.shape == (1000, 10**6) and peak < 20e6


def test_candidates_on_disk(data, tree, tmp_path):
    X, wanted = data[2], tree.predict_proba(data[2])
    mapped = d.dump_candidates(tree, X, tmp_path / "a", block_size=64)
    streamed = d.dump_candidates(
        tree, (X[start : start + 99] for start in range(0, 500, 99)), tmp_path / "b"
    )
    assert (mapped != wanted).nnz == (streamed != wanted).nnz == 0
    rule = BCAPredictor("precomputed", random_state=0).fit(mapped, data[3])
    assert not mapped.data.flags.writeable and np.shares_memory(
        rule.predict_proba(mapped).data, mapped.data
    )
    assert np.shares_memory(rule.predict_proba(mapped).indices, mapped.indices)
    assert (rule.predict(mapped) != rule.predict(wanted)).nnz == 0
    with pytest.raises(FileExistsError):
        d.dump_candidates(tree, X, tmp_path / "a")
    with pytest.raises(ValueError, match="features"):
        d.dump_candidates(tree, iter([X, X[:, :3]]), tmp_path / "c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
