"""The manual's code and the examples run, and print what the manual shows."""

import re
import runpy
import shutil
import sys
from contextlib import chdir
from importlib.util import find_spec

import matplotlib.pyplot as plt
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from skxmlc import LabelTree, PLTClassifier
from skxmlc.datasets import load_table, load_vocabulary
from tests.manual import PAGES, ROOT, run_page, write_sample_files

NEEDS = {"neural": "torch", "clusters": "distributed"}
DECIMAL = re.compile(r"\d+\.\d+")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    with chdir(folder):
        write_sample_files()
    return folder


@pytest.fixture
def sample_files(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "sample"))
    yield
    plt.close("all")


def assert_same_output(printed, shown):
    """Words and whole numbers must be equal. Decimals differ a little between processors."""
    assert DECIMAL.sub("#", printed).split() == DECIMAL.sub("#", shown).split(), printed
    for found, expected in zip(DECIMAL.findall(printed), DECIMAL.findall(shown), strict=True):
        last_digit = 10.0 ** -len(expected.partition(".")[2])
        assert float(found) == pytest.approx(float(expected), rel=0.05, abs=2 * last_digit), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_prints_what_it_shows(page, sample_files):
    """If a change is meant to alter an output, run `python -m tests.manual`."""
    if page.stem in NEEDS and not find_spec(NEEDS[page.stem]):
        pytest.skip(f"{NEEDS[page.stem]} is not installed.")
    text = page.read_text("utf-8")
    for output in run_page(text):
        assert output.printed
        if not output.varies:
            assert_same_output(output.printed, text[output.start : output.stop])


def run_example(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(ROOT / "examples" / name)
    return {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}


def test_recommender(monkeypatch, capsys):
    rows = run_example("recommender.py", [], monkeypatch, capsys)
    top, tail, capped = ([float(x) for x in rows[n][1:]] for n in ("likeliest", "tail", "capped"))
    assert top[3] == tail[3] == capped[3] == 0 and min(top[0], tail[0], capped[0]) > 15
    assert tail[1] > top[1] and capped[4] <= 6 < top[4]


def test_subject_indexer(sample_files, monkeypatch, capsys):
    rows = run_example("subject_indexer.py", [], monkeypatch, capsys)
    assert rows["retired"][1] == "0" and float(rows["precision"][1]) > 0.3
    assert {"Chosen", "Not", "For", "Against", "Path", "Nearest", "Words"} <= rows.keys()


@pytest.mark.slow
def test_rules_on_eurlex(corpora, monkeypatch, capsys):
    rows = run_example("compare_rules.py", [corpora / "eurlex"], monkeypatch, capsys)
    assert "4,271" in rows["%"] and float(rows["top-5"][1]) >= 68.2
    assert float(rows["BCAPredictor"][5]) >= 27.5
    assert float(rows["FrankWolfeClassifier"][5]) > float(rows["top-5"][5])


@pytest.mark.slow
def test_sentence_encoder_on_tate(corpora, monkeypatch, capsys):
    pytest.importorskip("sentence_transformers")
    rows = run_example("sentence_encoder.py", [corpora / "tate", 2000], monkeypatch, capsys)
    assert float(rows["top-5"][2]) > 20 and float(rows["BCA"][4]) > float(rows["top-5"][4])


@pytest.mark.slow
def test_real_hierarchies(corpora):
    with pytest.warns(UserWarning, match="213 names"):
        tree = LabelTree.from_hierarchy(load_vocabulary(corpora / "eurlex" / "labels.tsv.xz"))
    assert tree.n_labels == 4271
    vocabulary = load_vocabulary(corpora / "tate" / "labels.tsv.xz").leaves()
    texts, y = load_table(corpora / "tate" / "train.tsv.xz", vocabulary)
    X, tree = TfidfVectorizer().fit_transform(texts), LabelTree.from_hierarchy(vocabulary)
    model = PLTClassifier(tree=tree, n_jobs=2, random_state=0).fit(X[:30_000], y[:30_000])
    assert tree.n_labels == 16_455 and model.score(X[30_000:], y[30_000:]) > 0.45
