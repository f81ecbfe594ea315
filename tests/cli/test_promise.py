import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

from skxmlc import PrecisionThreshold, load_model, predict_ranking
from skxmlc.adapter import Source
from skxmlc.datasets import dump_scores, load_scores, load_table, load_xmlc
from skxmlc.inference import precision_threshold


def records_of(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_one_call_feeds_both_queues(skxmlc):
    train = "train train.csv --model sure.skxmlc --precision 0.35 --review 2 -k 3 --jobs 1"
    assert "are accepted, for 35% precision with 90% confidence" in skxmlc(train).out
    ranking = load_model("sure.skxmlc").predict_ranking(load_table("test.csv")[0])
    assert 0 < sum(map(len, ranking)) < 3 * len(ranking) and ranking.review.shape[1] == 2
    predict = "predict test.csv --model sure.skxmlc --vocabulary labels.tsv"
    records = records_of(skxmlc(f"{predict} --json"))
    assert [record["labels"] for record in records] == ranking.labels
    wanted = [[f"The-{label}" for label in row] for row in ranking.review]
    assert [record["review"]["names"] for record in records] == wanted
    Path("line.txt").write_text(load_table("test.csv")[0][0])
    assert records_of(skxmlc(f"{predict.replace('test.csv', 'line.txt')} --stream")) == records[:1]
    assert "35% precision" in skxmlc(f"{predict} -o queues.csv").err
    table = pd.read_csv("queues.csv")
    for pattern, wanted in ("^label_", ranking), ("^review_label_", ranking.review):
        found = [row.dropna().tolist() for _, row in table.filter(regex=pattern).iterrows()]
        assert found == wanted.labels
    assert "review" not in skxmlc(f"{predict} --review 0").out
    skxmlc("predict test.csv --model sure.skxmlc -o accepted.npz")
    report = json.loads(skxmlc("evaluate test.csv --model sure.skxmlc --json").out)
    assert report["given"]["3"]["n_labels"] == load_scores("accepted.npz").nnz
    assert report["given"]["3"]["n_labels"] == sum(map(len, ranking))
    assert "360 tuning rows" in skxmlc("update test.csv --model sure.skxmlc").err


@pytest.mark.parametrize("name", ["tagger", "plain", "features"])
def test_a_saved_model_is_tuned_on_held_out_rows(skxmlc, name):
    path = "test.txt" if name == "features" else "test.csv"
    X, y = load_xmlc(path) if name == "features" else load_table(path)
    flags = f"{path} --model {name}.skxmlc --precision 0.2"
    assert "Give --precision, and -o" in skxmlc(f"tune {flags}", 1).err
    promise = json.loads(skxmlc(f"tune {flags} -o sure.skxmlc --review 1 --json").out)["promise"]
    old, new = Source(load_model(f"{name}.skxmlc")), load_model("sure.skxmlc")
    wanted = PrecisionThreshold(FrozenEstimator(old.estimator.estimator_), precision=0.2, k=3)
    assert promise["threshold"] == wanted.fit(old.inputs(X), y).threshold_ < 1
    assert predict_ranking(new, X).labels == wanted.predict_ranking(old.inputs(X)).labels
    printed = skxmlc(f"tune {path} --model sure.skxmlc --precision 0.99 --json")
    assert json.loads(printed.out)["promise"]["threshold"] is None
    assert "warning: No label is accepted" in printed.err
    records = records_of(skxmlc(f"predict {path} --model sure.skxmlc --json"))
    assert {(len(r["labels"]), len(r["review"]["labels"])) for r in records} == {(0, 1)}


def test_training_rows_make_no_silent_promise(skxmlc):
    lines = [Path(f"{part}.csv").read_text().splitlines() for part in ("test", "train")]
    Path("mixed.csv").write_text("\n".join(lines[0] + lines[1][1:21]))
    flags = "--model tagger.skxmlc --precision 0.2 -o sure.skxmlc"
    assert "On 60 tuning rows" in skxmlc(f"tune mixed.csv {flags}").out
    assert "Tune on held-out rows" in skxmlc(f"tune train.csv {flags}", 1).err


def test_another_systems_scores(skxmlc):
    X, Y = load_xmlc("test.txt")
    dump_scores(scores := 9 * load_model("features.skxmlc").predict_proba(X), "scores.npz")
    command = "rerank scores.npz --precision 0.2 -k 2"
    assert "needs --held-out" in skxmlc(command, 1).err
    records = records_of(skxmlc(f"{command} --held-out scores.npz test.txt --json"))
    promise = precision_threshold(scores, Y, precision=0.2, k=2)
    given = [score for record in records for score in record["scores"]]
    assert len(given) == promise.n_accepted and min(given) == pytest.approx(promise.threshold, 1e-5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train train.csv --model m.skxmlc --precision 0.8 --rule bca", "a rule of its own"),
        ("train train.csv --model m.skxmlc --review 2", "go with --precision"),
        ("predict test.csv --model tagger.skxmlc --review 2", "tuned with --precision"),
    ],
)
def test_flags_that_do_not_fit(skxmlc, command, message):
    assert message in skxmlc(command, 1).err
