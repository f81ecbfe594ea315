"""A label is matched by what it is, in whatever container it arrives."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator

from skxmlc import (
    BCAPredictor,
    LabelSets,
    LabelTree,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
    Utility,
    inference,
    metrics,
)
from skxmlc.cli._main import main
from skxmlc.datasets import dump_scores, load_scores, load_table
from skxmlc.metrics import precision_at_k

INPUTS = Path(__file__).parents[1] / "inputs"
SCORES = pd.DataFrame([[0.9, 0.1], [0.1, 0.9]], columns=[30, 20])
TRUE = [[30], [20]]
X = np.tile(np.eye(2), (5, 1))

pytestmark = pytest.mark.filterwarnings("error", "ignore:BCAPredictor bal", "ignore:Too little")


@pytest.mark.parametrize(
    "y_pred",
    [
        SCORES,
        SCORES.rename(columns=str),
        SCORES.astype("Float64"),
        SCORES.astype(pd.SparseDtype(float, 0)),
        pa.table({"30": [0.9, 0.1], "20": [0.1, 0.9]}),
        pd.DataFrame([[0.1, 0.9], [0.9, 0.1]]).astype("Float64"),
        [[(20, 0.1), (30, 0.9)], [(20, 0.9)]],
        [{20: 0.1, 30: 0.9}, {"20": 0.9}],
        [["30"], ["20"]],
        pd.DataFrame({"tags": TRUE}),
        pa.array(TRUE),
    ],
    ids=lambda y_pred: type(y_pred).__name__,
)
def test_predictions_are_matched_by_id(y_pred):
    assert precision_at_k(TRUE, y_pred, k=1) == 1 and precision_at_k(TRUE[::-1], y_pred, k=1) == 0


def test_integer_columns_are_ids_everywhere():
    y = pd.DataFrame(X.astype(int), columns=[30, 20])
    model = PLTClassifier(k=1).fit(X, y)
    assert model.classes_.tolist() == [30, 20] and model.score(X, y[[20, 30]]) == 1
    assert LabelSets(y, classes=[10, 20, 30])[0] == [30]
    assert inference.block_coordinate_ascent(SCORES, k=1).ranking.labels == TRUE
    assert inference.reweighted_top_k(SCORES, k=1, classes=[20, 30]).labels == TRUE
    assert inference.frank_wolfe(SCORES, TRUE, k=1, smoothing=0).history[0] == 1
    loss = metrics.unbiased_log_loss(TRUE, SCORES, propensities={20: 1, 30: 1})
    assert loss == pytest.approx(-2 * np.log(0.9))
    rule = TopKReweighter("precomputed", k=1).fit(SCORES, TRUE)
    assert rule.predict(SCORES[[20, 30]]).tolist() == TRUE
    with pytest.raises(ValueError, match="unknown labels: 5"):
        rule.predict(SCORES.rename(columns={30: 5}))


def test_headings_that_are_no_labels_keep_the_meaning_that_they_had_in_fit():
    scores = SCORES.set_axis(["first", "second"], axis=1)
    with pytest.warns(UserWarning, match=r"matched by position.*'first', 'second'"):
        rule = TopKReweighter("precomputed", k=1).fit(scores, [["a"], ["b"]])
        assert rule.predict(scores).tolist() == [["a"], ["b"]]
    assert rule.predict(scores[["second", "first"]]).tolist() == [["a"], ["b"]]
    with pytest.raises(ValueError, match=r"'x', 'y', but in fit it had 'first'"):
        rule.predict(scores.set_axis(["x", "y"], axis=1))


def test_numbers_for_each_label_are_matched_by_their_keys():
    rows = [[30], [30], [30], [20]]
    counts, picks = pd.Series(rows).explode().value_counts(), [[30]] * 4  # 30 comes first.
    assert precision_at_k(rows, picks, k=1, label_weights=counts) == 9 / 4
    weighted = Utility("macro_recall", label_weights=counts)
    assert metrics.utility_at_k(rows, picks, k=1, utility=weighted) == 3 / 4
    for keyed in counts, counts.to_dict():
        given, wanted = (metrics.label_propensities(c, 40) for c in (keyed, [1, 3]))
        assert metrics.psp_at_k(rows, picks, k=1, propensities=given) == metrics.psp_at_k(
            rows, picks, k=1, propensities=wanted
        )
        slopes, _ = inference.label_weighting("macro_recall", keyed, 4)
        ranking = inference.reweighted_top_k([[0.4, 0.6]], k=1, slopes=slopes, classes=[20, 30])
        assert ranking.labels == [[20]]
        assert TopKReweighter(k=1, weighting=keyed).fit(X[:4], rows).slopes_.tolist() == [1, 3]
        assert LabelTree.huffman(keyed).classes.tolist() == [30, 20]
    rule = BCAPredictor("precomputed", k=1, utility=Utility("precision", label_weights=counts))
    assert rule.fit(X[:4], rows).predict([[0.6, 0.4]]).tolist() == [[30]]
    with pytest.raises(ValueError, match="no entry for 1 of the 2 labels: 20"):
        PLTClassifier(threshold={30: 0.5}).fit(X[:4], rows)


def test_ranked_ids_as_wide_as_the_labels():
    true, ids = [[10, 20, 30], [40, 50]], np.array([[10, 20, 30, 60, 70], [40, 50, 1, 2, 3]])
    assert precision_at_k(true, ids, k=2) == precision_at_k(true, ids.tolist(), k=2) == 1
    votes = np.array([[9, 8, 0, 0, 0], [0, 0, 0, 10, 20]])
    assert precision_at_k(true, votes, k=2) == 1
    with pytest.warns(UserWarning, match="read as ids"):
        assert precision_at_k(LabelSets([[0], [1]]), np.array([[0, 7], [1, 5]]), k=1) == 1


def test_ids_as_numbers_and_as_text(capsys, tmp_path):
    paths = [str(INPUTS / f"integer_ids.{ending}") for ending in ("jsonl", "csv")]
    classes = INPUTS / "integer_ids_classes.txt"
    numbers, texts = (load_table(path)[1] for path in paths)
    assert precision_at_k(numbers, texts, k=2) == precision_at_k(texts, numbers, k=2) == 1
    assert precision_at_k(texts, numbers.to_indicator(), k=2) == 1
    assert load_table(paths[0], classes.read_text().split())[1] == texts
    dump_scores(numbers.to_indicator() * 0.9, tmp_path / "scores.txt")
    command = ["rerank", str(tmp_path / "scores.txt"), "--train", paths[1], "-k", "2", "--json"]
    assert main(command) == 0
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert sorted(first["labels"]) == [2, 10]
    with pytest.warns(UserWarning, match="numbers sorted as text"):
        precision_at_k(texts.tolist(), numbers.to_indicator(), k=2)


@pytest.mark.parametrize("endings", [("jsonl", "csv"), ("csv", "jsonl")])
def test_comparing_files_that_write_ids_differently(endings, capsys):
    paths = [str(INPUTS / f"integer_ids.{ending}") for ending in endings]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*trained on 60 of these 60 rows")
        assert main(["compare", *paths, "-k", "2", "--json", "-q"]) == 0
    assert json.loads(capsys.readouterr().out)["rules"]["top-k"]["precision"] == 1


@pytest.mark.parametrize("wrap", [list, np.array, lambda row: np.array(row, float)])
def test_a_column_of_multi_hot_lists_is_an_indicator(wrap):
    rows = pd.Series([wrap([1, 0, 1]), wrap([0, 1, 0])] * 5)
    for y in rows, rows.to_frame(), pa.array(rows):
        model = PLTClassifier(k=1).fit(X, y)
        assert model.label_counts_.tolist() == [5, 5, 5] and model.predict(X)[1, 1] == 1


def test_what_looks_like_a_mistake_is_warned_of():
    with pytest.warns(UserWarning, match="multi-hot"):
        LabelSets([[1, 0, 1], [0, 1, 0]])
    joined = pd.read_csv(INPUTS / "joined_strings.csv")["labels"]
    for y in joined, joined.str.replace(",", " "):
        with pytest.warns(UserWarning) as caught:
            PLTClassifier().fit(np.eye(len(y)), y)
        assert any("joined labels" in str(warning.message) for warning in caught)
    PLTClassifier().fit(np.tile(X, (3, 1)), ["New York", "New Delhi"] * 15)
    frozen = FrozenEstimator(PLTClassifier(k=1).fit(X, TRUE * 5))
    with pytest.warns(UserWarning, match="no column for 2 of the labels in y.*: 5, 7"):
        BCAPredictor(frozen, k=1).fit(X, [[30, 5], [20, 7]] * 5)
    with pytest.warns(UserWarning, match="Most labels in y_true are unknown"):
        frozen.score(X, [[30, 5, 6], [7]] * 5)


@pytest.mark.parametrize(
    "y", [pa.array(TRUE), pa.table({"tags": TRUE})["tags"], pa.table({"tags": TRUE}),
          pd.DataFrame({"tags": TRUE}), pd.Series(TRUE, dtype=pd.ArrowDtype(pa.list_(pa.int64())))],
    ids=lambda y: type(y).__name__,
)  # fmt: skip
def test_label_sets_take_a_column_of_lists(y):
    assert LabelSets(y).tolist() == TRUE


def test_the_sums_of_a_scipy_matrix_are_vectors(data, tree):
    Y, proba = sp.csr_matrix(data[1]), tree.predict_proba(data[2])
    counts = Y.sum(axis=0)
    model = TailCalibrator("precomputed", label_counts=counts).fit(proba, data[3])
    np.testing.assert_array_equal(model.label_counts_, tree.label_counts_)
    first, second = (
        inference.block_coordinate_ascent(proba, priors=c / 1500, random_state=0).history
        for c in (counts, tree.label_counts_)
    )
    assert first == second
    assert metrics.label_propensities(counts, 1500).shape == (150,)
    assert metrics.report_at_k(data[3], proba, label_counts=counts) == metrics.report_at_k(
        data[3], proba, label_counts=tree.label_counts_
    )
    rule = TopKReweighter("precomputed", weighting=counts).fit(Y, Y, sample_weight=Y.sum(axis=1))
    np.testing.assert_array_equal(rule.slopes_, tree.label_counts_)


def test_a_ranking_can_be_written_as_scores(data, tree, tmp_path):
    proba = tree.predict_proba(data[2])
    ranking = inference.block_coordinate_ascent(proba).ranking
    dump_scores(ranking, tmp_path / "scores.txt")
    wanted = proba.multiply(ranking.to_indicator()).toarray()
    np.testing.assert_array_equal(load_scores(tmp_path / "scores.txt").toarray(), wanted)


def test_floats_reordered_column_numbers_and_names_for_ids():
    assert precision_at_k(pd.Series([7.0, 8.0]), [["7"], ["8"]], k=1) == 1
    assert precision_at_k(pd.DataFrame(X), pd.DataFrame(X / 2)[[1, 0]], k=1) == 1
    with pytest.warns(UserWarning, match="None of the predicted labels"):
        precision_at_k([["p1"], ["p2"]], [["cod"], ["eel"]], k=1)
