"""Descriptions on the command line, and output to any stream."""

import contextlib
import io
import json
from pathlib import Path

from skxmlc.cli._main import main


def test_a_description_is_printed_passed_back_and_overridden(skxmlc):
    Path("a.csv").write_text("title;plot;tags\nCod;a tale of the sea;a, b\n")
    printed = skxmlc("describe a.csv")
    assert "'plot' is left out" in printed.err
    Path("a.json").write_text(printed.out)
    again = skxmlc("stats a.csv --read-as a.json --json")
    assert json.loads(again.out)["first_row"] == {"text": "Cod", "labels": ["a", "b"]}
    assert not again.err
    flags = "--read-as a.json --read-as label_separator=false --text-column plot --json"
    first = json.loads(skxmlc(f"stats a.csv {flags}").out)["first_row"]
    assert first == {"text": "a tale of the sea", "labels": ["a, b"]}
    assert "'txt' is no setting" in skxmlc("stats a.csv --read-as txt=1", 1).err
    assert "also an input" in skxmlc("train a.csv --read-as a.json --model a.json", 1).err
    assert "holds features" in skxmlc("describe train.txt", 1).err


def test_a_vocabulary_is_described(skxmlc):
    Path("v.csv").write_text("id,short name,long name\ntag00,a fish,the cod\n")
    Path("v.json").write_text(skxmlc("describe --vocabulary v.csv").out)
    command = "explain test.csv --model plain.skxmlc --row 1 --label tag00 --vocabulary v.csv"
    printed = skxmlc(f"{command} --vocabulary-as v.json --vocabulary-as name_column=3")
    assert "the cod" in printed.out and "left out" not in printed.err
    Path("v.xml").write_text("<a>\n<b>tag00</b>\n</a>\n")
    assert "no table or plain list" in skxmlc("train train.csv --classes v.xml --model m", 1).err


def test_a_json_file_is_json(skxmlc):
    command = "predict test.csv --model plain.skxmlc"
    records = [json.loads(line) for line in skxmlc(f"{command} --json").out.splitlines()]
    for flags in "-o out.json", "-o out.json --json":
        skxmlc(f"{command} {flags}")
        assert json.loads(Path("out.json").read_text()) == records and len(records) == 60


def test_streams_need_no_bytes_and_no_unicode_locale(skxmlc, monkeypatch):
    Path("a.csv").write_text("text,labels\nżółw,żółw\n", encoding="utf-8")
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as out:
        assert main(["stats", "a.csv"]) == 0
    assert "żółw" in out.buffer.getvalue().decode()
    wanted = skxmlc("predict test.csv --model plain.skxmlc").out
    monkeypatch.setattr("sys.stdin", io.StringIO(Path("test.csv").read_text()))
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(["predict", "--model", "plain.skxmlc"]) == 0
    assert out.getvalue() == wanted
