"""Which files are pickles, and which run no code."""

import json
import shutil
from pathlib import Path

import joblib
import pytest

from skxmlc import load_model
from skxmlc.cli._main import main


@pytest.mark.parametrize(
    "flags",
    [
        "train.csv --rule frank-wolfe",
        "train.csv --plain-tree --rule bca --max-per-label 40 --trees 2",
        "train.csv --no-calibration --rule top-k",
        "train.svm --input-format libsvm --rule reweight",
    ],
)
def test_both_formats_hold_the_same_model(skxmlc, flags):
    read = json.loads(skxmlc(f"train {flags} --model m.joblib --jobs 1 --json").out)["read"]
    skxmlc(f"train {flags} --model m.skxmlc --jobs 1")
    assert load_model("m.skxmlc").read_options_ == joblib.load("m.joblib").read_options_ == read
    command = f"predict test{Path(flags.split()[0]).suffix} --model"
    assert skxmlc(f"{command} m.skxmlc") == skxmlc(f"{command} m.joblib")


def test_a_model_file_is_never_unpickled(skxmlc, monkeypatch):
    joblib.dump(load_model("features.skxmlc"), "pickle.skxmlc")
    shutil.copy("pickle.skxmlc", "PICKLE2.SKXMLC")
    Path("link").symlink_to("pickle.skxmlc")
    shutil.copy("features.skxmlc", "renamed")
    monkeypatch.setattr(joblib, "load", lambda *_: pytest.fail("It was unpickled."))
    for name in "pickle.skxmlc", "PICKLE2.SKXMLC", "link":
        for command in "predict", "evaluate", "explain", "update":
            assert (
                "not written by save_model" in skxmlc(f"{command} test.txt --model {name}", 1).err
            )
    command = "predict test.txt --model"
    assert skxmlc(f"{command} renamed") == skxmlc(f"{command} features.skxmlc")
    Path("cut.skxmlc").write_bytes(Path("renamed").read_bytes()[:-100])
    assert "damaged" in skxmlc(f"{command} cut.skxmlc", 1).err


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "explain", "update"])
def test_help_says_which_files_run_code(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "a pickle, which runs code" in " ".join(capsys.readouterr().out.split())
