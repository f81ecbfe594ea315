"""`explain` gives the library's explanations, numbered as the files are."""

import json
import re
from pathlib import Path

import pytest

from skxmlc import explain, load_model
from skxmlc.datasets import load_table, load_xmlc


def records(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


@pytest.mark.parametrize("name", ["tagger", "plain", "features"])
def test_it_equals_the_library(skxmlc, name):
    path = "test.txt" if name == "features" else "test.csv"
    X = (load_xmlc if name == "features" else load_table)(path)[0]
    wanted = explain(load_model(f"{name}.skxmlc"), X, rows=[0, 3, 4], n_features=2).to_list()
    for one in wanted:
        one["row"] += 1
        for source in one["evidence"]:
            source["nearest_rows"] = [[row + 1, near] for row, near in source["nearest_rows"]]
    flags = f"{path} --model {name}.skxmlc"
    assert records(skxmlc(f"explain {flags} --row 4-5 --row 1 --features 2 --json")) == wanted
    predicted = records(skxmlc(f"predict {flags} --json"))[3]
    assert [one["label"] for one in wanted if one["row"] == 4] == predicted["labels"]
    text = skxmlc(f"explain {flags} --row 4").out
    assert text.startswith("Row 4") and text.count("Chosen in place") == 3 and "Path" in text


def test_why_not_that_one(skxmlc):
    command = "explain test.csv --model plain.skxmlc --vocabulary labels.tsv --row 2 --json"
    first, second, third = (one["label"] for one in records(skxmlc(command)))
    Path("x").write_text(first)
    found = records(skxmlc(f"{command} -k 1 --exclude x --label The-{first} --label {third}"))
    assert {one["name"]: one["status"] for one in found} == {
        f"The-{first}": "excluded", f"The-{third}": "outranked",
    }  # fmt: skip
    (one,) = records(skxmlc(f"{command} --label {second} --min-proba 1"))
    assert one["status"] == "below_min_proba"


def test_ids_and_libsvm_numbers(skxmlc):
    Path("a.csv").write_text("id,text\nfirst,w1 w2\nsecond,w3\n")
    command = "explain a.csv --model plain.skxmlc --id-column id --row 2"
    assert skxmlc(command).out.startswith("Row 2: [second] w3")
    assert records(skxmlc(f"{command} --json"))[0]["id"] == "second"
    Path("a.svm").write_text("0 1:1\n1 7:1\n" * 5)
    skxmlc("train a.svm --input-format libsvm --model m.skxmlc -k 1 --no-calibration --rule top-k")
    (one,) = records(skxmlc("explain a.svm --model m.skxmlc --row 2 --json"))
    assert [name for name, _ in one["evidence"][0]["features_for"]] == ["x7"]


def test_every_source_counts_libsvms_features_from_one(skxmlc):
    skxmlc("train train.svm --input-format libsvm --model svm.skxmlc --rule top-k --jobs 1")
    skxmlc("train train.txt --model txt.skxmlc --rule top-k --jobs 1")
    svm, txt = (skxmlc(f"explain test.{e} --model {e}.skxmlc --row 1").out for e in ("svm", "txt"))
    assert "had it" in svm and svm == re.sub(r"\bx(\d+)", lambda x: f"x{int(x[1]) + 1}", txt)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--row 59-61", "row 61, but test.csv has 60 rows"),
        ("--label cod", "no label with the id or name 'cod'"),
        ("--vocabulary twins --label cod", "2 labels are called 'cod'"),
    ],
)
def test_mistakes(skxmlc, flags, message):
    Path("twins").write_text("id,name\ntag01,cod\ntag02,cod\n")
    assert message in skxmlc(f"explain test.csv --model plain.skxmlc {flags}", 1).err
