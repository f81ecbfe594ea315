"""`update` gives the library's model, or else leaves the old file."""

import json
import os
import shutil
from pathlib import Path

import pytest

from skxmlc import LabelSets, load_model, predict_ranking
from skxmlc.adapter import Source
from skxmlc.cli import _train
from skxmlc.datasets import load_scores, load_table, load_vocabulary, load_xmlc


def assert_same(path, wanted, X):
    found, ranking = predict_ranking(load_model(path), X), predict_ranking(wanted, X)
    assert found.vocabulary == ranking.vocabulary and found.labels == ranking.labels
    assert (found.probabilities == ranking.probabilities).all()
    assert load_model(path).read_options_ == wanted.read_options_


@pytest.mark.parametrize("name", ["tagger", "plain", "features"])
def test_rows(skxmlc, name):
    path = "test.txt" if name == "features" else "test.csv"
    X, y = load_xmlc(path) if name == "features" else load_table(path)
    wanted = load_model(f"{name}.skxmlc")
    Source(wanted).estimator.partial_fit(Source(wanted).inputs(X), y)
    figures = json.loads(skxmlc(f"update {path} --model {name}.skxmlc --json").out)
    assert (figures["n_rows"], figures["n_labels"], figures["new_labels"]) == (60, 30, [])
    assert_same(f"{name}.skxmlc", wanted, X)


def test_labels_alone_and_with_rows(skxmlc):
    Path("new.tsv").write_text("id\tname\nbees\tbeekeeping\n")
    Path("new.csv").write_text('text,labels\nw1 w2,"bees,tag01"\nw3,"tag02,art"\nw4,tag03\n')
    texts = [*load_table("test.csv")[0], "w1 beekeeping"]
    wanted = load_model("tagger.skxmlc").add_labels(load_vocabulary("new.tsv"))
    printed = skxmlc("update --model tagger.skxmlc --vocabulary new.tsv -o other.skxmlc")
    assert "New labels: 1 ('beekeeping')" in printed.out
    assert_same("other.skxmlc", wanted, texts)
    printed = skxmlc("update new.csv --model tagger.skxmlc --vocabulary new.tsv --json")
    assert json.loads(printed.out)["new_labels"] == ["bees", "art"]
    assert_same("tagger.skxmlc", wanted.partial_fit(*load_table("new.csv")), texts)


def test_rows_are_read_like_the_training_file(skxmlc):
    Path("a.csv").write_text("text;tags\n" + "cod eel;fish, salted|law\nrye oat;bread\n" * 5)
    Path("b.csv").write_text("text;tags\ncod eel;fish, salted\nrye;oats, rolled\n")
    skxmlc("train a.csv --model m.skxmlc --no-calibration --label-separator | -k 1")
    assert "split at '|', but these" in skxmlc("update b.csv --model m.skxmlc", 1).err
    Path("b.csv").write_text("text;tags\ncod eel;fish, salted|law\nrye;oats, rolled\n")
    skxmlc("update b.csv --model m.skxmlc")
    assert load_model("m.skxmlc").classes_.tolist()[3:] == ["oats, rolled"]
    Path("b.csv").write_text("text;tags\ncod eel;law,sea\nrye;bread\n")
    skxmlc("update b.csv --model m.skxmlc --read-as label_separator=,")
    assert load_model("m.skxmlc").classes_.tolist()[4:] == ["sea"]


def test_label_numbers_keep_their_meaning(skxmlc):
    Path("a.txt").write_text("5 1:1\n9999999 2:1 3:0.1\n" * 5)
    Path("b.txt").write_text("1 3:1\n" * 9 + "5 1:1\n")
    skxmlc("train a.txt --model m.skxmlc -k 1 --rule top-k --no-calibration")
    skxmlc("update b.txt --model m.skxmlc")
    assert load_model("m.skxmlc").classes_.tolist() == [5, 9999999, 1]
    skxmlc("predict b.txt --model m.skxmlc -o out.npz")
    assert load_scores("out.npz").indices.tolist() == [1] * 9 + [5]


def test_a_feature_file_needs_names_for_a_model_that_has_names(skxmlc):
    Path("a.txt").write_text("0 1:1\n1 2:1 3:0.1\n" * 5)
    Path("b.txt").write_text("2 3:1\n0 1:1\n" * 5)
    Path("names").write_text("cod\ntax\n")
    skxmlc("train a.txt --classes names --model m.skxmlc -k 1 --rule top-k --no-calibration")
    assert "with --classes" in skxmlc("update b.txt --model m.skxmlc", 1).err
    Path("names").write_text("cod\ntax\nart\n")
    X, Y = load_xmlc("b.txt")
    wanted = load_model("m.skxmlc").partial_fit(X, LabelSets(Y, ["cod", "tax", "art"]))
    skxmlc("update b.txt --model m.skxmlc --classes names")
    assert_same("m.skxmlc", wanted, X)


def test_a_renamed_model_file_does_not_become_a_pickle(skxmlc):
    shutil.copy("features.skxmlc", "renamed")
    skxmlc("update test.txt --model renamed")
    assert load_model("renamed").n_samples_fit_ == 360


def test_an_interrupted_update_leaves_the_old_file(skxmlc, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    before = Path("features.skxmlc").read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    skxmlc("update test.txt --model features.skxmlc", 130)
    assert Path("features.skxmlc").read_bytes() == before and not list(Path().glob(".*"))


@pytest.mark.parametrize("flags", ["", "--plain-tree", "--no-calibration"])
def test_the_default_rule_takes_rows_with_a_new_label(skxmlc, flags):
    skxmlc(f"train train.csv --model m.skxmlc -k 1 --jobs 1 {flags}")
    Path("more.csv").write_text("text,labels\n" + "w3 w50 w51 w52,bees\n" * 20)
    skxmlc("update more.csv --model m.skxmlc")
    assert load_model("m.skxmlc").predict(["w3 w50 w51 w52"]).tolist() == [["bees"]]


def test_a_promise_over_a_tree_takes_no_rows(skxmlc):
    skxmlc("train test.txt --model m.skxmlc --precision 0.3 --no-calibration --jobs 1")
    assert "has no partial_fit" in skxmlc("update test.txt --model m.skxmlc", 1).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model tagger.skxmlc", "nothing to add"),
        ("--model plain.skxmlc --vocabulary labels.tsv", "has no add_labels"),
        ("test.txt --model tagger.skxmlc --vocabulary labels.tsv", "trained on texts"),
        ("typo.csv --model tagger.skxmlc --vocabulary labels.tsv", "typo.csv, line 2"),
        ("test.csv --model tagger.skxmlc -o test.csv", "also an input"),
        ("test.csv --model tagger.skxmlc -o tagger.skxmlc", "also an input"),
        ("test.txt --model features.skxmlc --classes ids", "labels are numbers"),
    ],
)
def test_mistakes_change_no_file(skxmlc, flags, message):
    Path("typo.csv").write_text("text,labels\nw1,tag1\n")
    Path("ids").write_text("cod\ntax\n")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert message in skxmlc(f"update {flags}", 1).err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


EDITION = (
    "id,name,obsolete,replaced_by\nbees,beekeeping,,\ntag00,,true,bees\ntag01,,true,\n"
    + "".join(f"tag{n:02},{'renamed' if n == 3 else f'The-tag{n:02}'},,\n" for n in range(3, 30))
)


def test_a_plain_update_tells_what_the_file_lacks_and_retires_nothing(skxmlc):
    Path("new.csv").write_text(EDITION)
    told = skxmlc("update --model tagger.skxmlc --vocabulary new.csv").err
    assert "lacks 1 label of the model ('The-tag02') and retires 2 labels" in told
    labels = load_model("tagger.skxmlc").label_vocabulary_
    assert "--new-edition" in told and "bees" in labels and not labels.retired


@pytest.mark.parametrize("name", ["tagger", "plain"])
def test_a_new_edition_and_then_rows_of_the_old(skxmlc, name):
    Path("new.csv").write_text(EDITION)
    texts, y = load_table("test.csv")
    wanted = load_model(f"{name}.skxmlc")
    Source(wanted).estimator.set_vocabulary(load_vocabulary("new.csv"))
    command = f"update --model {name}.skxmlc --vocabulary new.csv --new-edition"
    printed = skxmlc(f"{command} -o moved.skxmlc").out
    assert "which is now 'beekeeping').\nRetired: 1" in printed and "so retired: 1" in printed
    assert_same("moved.skxmlc", wanted, texts)
    assert json.loads(skxmlc(f"{command} test.csv --json").out)["changes"]["missing"] == ["tag02"]
    Source(wanted).estimator.partial_fit(Source(wanted).inputs(texts), y)
    assert_same(f"{name}.skxmlc", wanted, texts)
    given = skxmlc(f"predict test.csv --model {name}.skxmlc").out
    assert "bees" in given and not any(f"tag0{n}" in given for n in range(3))


def test_rows_may_give_names_and_unknown_labels_can_be_dropped(skxmlc):
    Path("new.csv").write_text('text,labels\nw1,"The-tag01,zz"\nw2,tag02\n')
    command = "update new.csv --model tagger.skxmlc --vocabulary labels.tsv --json"
    assert "1 unknown label, add drop_unknown=True (--drop-unknown)" in skxmlc(command, 1).err
    before = load_model("tagger.skxmlc").label_counts_
    assert "Dropped 1 label" in skxmlc(f"{command} --drop-unknown").err
    assert (load_model("tagger.skxmlc").label_counts_ - before).nonzero()[0].tolist() == [1, 2]


def test_of_two_overlapping_updates_the_later_one_fails(skxmlc, monkeypatch):
    Path("a.csv").write_text("text,labels\nw1,first\nw2,tag01\nw3,tag02\n")
    Path("b.csv").write_text("text,labels\nw1,second\nw2,tag01\nw3,tag02\n")
    learn, files = _train._learn, set(Path().iterdir())

    def learn_while_another_runs(*arguments):
        monkeypatch.setattr(_train, "_learn", learn)
        skxmlc("update b.csv --model plain.skxmlc")
        return learn(*arguments)

    monkeypatch.setattr(_train, "_learn", learn_while_another_runs)
    assert "changed by another process" in skxmlc("update a.csv --model plain.skxmlc", 1).err
    skxmlc("update a.csv --model plain.skxmlc")
    assert load_model("plain.skxmlc").classes_.tolist()[30:] == ["second", "first"]
    assert set(Path().iterdir()) == files
