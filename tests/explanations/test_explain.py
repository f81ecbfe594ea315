import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skxmlc
from skxmlc import (
    BCAPredictor,
    LabelSets,
    LabelVocabulary,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
    explain,
)
from skxmlc.adapter import Source
from skxmlc.datasets import make_extreme_classification

TEXTS = ["cod quota sea", "eel quota sea", "tax law quota"] * 6
VOCABULARY = LabelVocabulary(["c", "e", "t"], names=["cod", "<i>eel</i>", "tax"])
TAGS = LabelSets([["c"], ["e"], ["t"]] * 6, classes=VOCABULARY)


def assert_paths_give_the_score(model, X, labels):
    found = explain(model, X, labels)
    assert len(found) == X.shape[0] * len(labels)
    for one in found:
        (evidence,) = one.evidence
        products = [np.prod([step.probability for step in path]) for path in evidence.paths]
        wanted = model.predict_pairs(X, [one.row], [one.label])[0]
        assert np.mean(products) == pytest.approx(wanted, rel=2e-4, abs=1e-20)
        assert one.probability == evidence.score == pytest.approx(wanted)
    return [step for one in found for path in one.evidence[0].paths for step in path]


@pytest.mark.parametrize(
    "options",
    [
        {"arity": 3, "max_leaves": 8},
        {"n_trees": 2, "max_leaves": 32, "weight_threshold": 0},
        {"tree": "flat"},
        {"tree": "huffman", "weight_threshold": 3},
        {"loss": "squared_hinge", "max_leaves": 16},
        {"reduction": "pick_one_label", "max_leaves": 16},
    ],
    ids=str,
)
def test_contributions_add_up_to_margins_and_paths_to_probabilities(data, options):
    model = PLTClassifier(random_state=0, **options).fit(data[0][:300], data[1][:300])
    for step in assert_paths_give_the_score(model, data[2][:3], [0, 1, 17, 90, 127, 128, 149]):
        margin = step.bias + sum(amount for _, amount in step.contributions)
        assert margin == pytest.approx(step.margin)
        if not options.keys() & {"loss", "reduction"}:
            assert step.probability == pytest.approx(expit(margin), abs=1e-6)


def test_nodes_that_use_few_of_many_features():
    X, Y = make_extreme_classification(200, n_features=200_000, n_labels=40, random_state=0)
    model = PLTClassifier(max_leaves=4, arity=2, weight_threshold=1, random_state=0).fit(X, Y)
    assert any(step.contributions for step in assert_paths_give_the_score(model, X[:3], [0, 5, 30]))


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed.")
@pytest.mark.slow
def test_a_neural_tree(data):
    model = skxmlc.NeuralPLTClassifier(max_iter=1, hidden_size=8).fit(*data[:2])
    steps = assert_paths_give_the_score(model, data[2][:2], [0, 40])
    assert steps[-1].contributions[0][0].startswith("encoder output")


def test_a_contribution_is_what_the_margin_loses_without_the_feature(data, tree):
    row = data[2][[0]].toarray()
    one = explain(tree, row, n_features=2)[0]
    (path,), (name, total) = one.evidence[0].paths, one.evidence[0].features_for[0]
    row[0, int(name[1:])] = 0
    (without,) = explain(tree, row, [one.label])[0].evidence[0].paths
    losses = [
        a.margin - b.margin if np.isfinite(a.margin) else 0
        for a, b in zip(path, without, strict=True)
    ]
    assert losses == pytest.approx([dict(step.contributions).get(name, 0) for step in path])
    assert sum(losses) == pytest.approx(total) and len(one.evidence[0].features_for) == 2
    assert [path[0].n_labels, path[-1].n_labels, path[-1].examples] == [150, 1, [str(one.label)]]


@pytest.mark.filterwarnings("ignore:Too little data")
def test_features_are_named_through_pipelines_and_searches():
    inner = make_pipeline(VarianceThreshold(1e-3), PLTClassifier(k=1))
    model = make_pipeline(TfidfVectorizer(), TopKReweighter(TailCalibrator(inner), k=1))
    search = GridSearchCV(model, {"topkreweighter__beta": [0.5]}, cv=2).fit(TEXTS, TAGS)
    (evidence,) = explain(search, ["tax or cod"], ["c"])[0].evidence
    assert evidence.features_for[0][0] == "cod" and evidence.features_against[0][0] == "tax"
    frame = pd.DataFrame(np.eye(3)[[0, 1, 2] * 6], columns=["cod", "eel", "tax"])
    assert (
        explain(PLTClassifier(k=1).fit(frame, TAGS), frame[1:2])[0].evidence[0].features_for[0][0]
        == "eel"
    )
    hashed = make_pipeline(HashingVectorizer(n_features=64), PLTClassifier(k=1)).fit(TEXTS, TAGS)
    assert explain(hashed, ["cod"])[0].evidence[0].features_for[0][0][1:].isdigit()


def test_what_the_rule_did_to_each_label():
    proba = np.array([[0.9, 0.8, 0.7, 0.6, 0.05, 0.01]])
    y = LabelSets([list("abcdef")])
    rule = TopKReweighter("precomputed", k=2, weighting=[1, 1, 1, 2, 1, 1], n_candidates=5).fit(
        proba, y
    )
    found = explain(rule, proba, list("abcdef"), exclude=["a"])
    assert [
        (e.label, e.status, e.rank, e.rank_by_probability, e.moved, e.overtaken_by) for e in found
    ] == [
        ("d", "chosen", 1, 3, 2, []),
        ("b", "chosen", 2, 1, -1, ["d"]),
        ("a", "excluded", None, None, None, []),
        ("c", "outranked", None, 2, None, ["d"]),
        ("e", "outranked", None, 4, None, []),
        ("f", "not_a_candidate", None, 5, None, []),
    ]
    assert [e.probability for e in found] == pytest.approx([0.6, 0.8, 0.9, 0.7, 0.05, 0.01])
    assert [e.evidence[0].score for e in found] == [e.probability for e in found]
    assert "moved it up 2 places, from place 3" in str(found[0])
    assert explain(rule, proba, "e", min_proba=0.1)[0].status == "below_min_proba"
    assert explain(rule, proba, "e", k=None)[0].status == "declined"


def test_some_rows_of_a_batch(data, tree):
    model = BCAPredictor(FrozenEstimator(tree), random_state=0).fit(*data[2:])
    found, ranking = explain(model, data[2], rows=[7, 3]), model.predict_ranking(data[2])
    assert [(e.row, e.label) for e in found] == [(row, j) for row in (3, 7) for j in ranking[row]]
    assert [e.probability for e in found] == ranking.probabilities[[3, 7]].ravel().tolist()
    assert explain(tree, data[2][:2], k=[0, 0]) == []
    assert [(e.row, e.label) for e in explain(tree, data[2][:2], [[], [9]])] == [(1, 9)]


def test_other_libraries_models():
    X, y = np.eye(3)[[0, 1, 2] * 6], ["c", "e", "t"] * 6
    model = LogisticRegression().fit(X, y)
    found = explain(model, X[:1], ["t", "c"], k=1)
    assert [e.probability for e in found] == pytest.approx(model.predict_proba(X[:1])[0, [0, 2]])
    (one,) = explain(RidgeClassifier().fit(X, y), X[:1], ["t"], k=1)
    assert one.probability is None and one.evidence[0].score < 0 and "Not chosen" in str(one)


class Words:
    def predict_pairs(self, X, rows, columns):
        return np.array([len(words) for words in self.matched_words(X, rows, columns)])

    def matched_words(self, texts, rows, columns):
        return [
            [w for w in texts[r].split() if w == VOCABULARY.names[c]]
            for r, c in zip(rows, columns, strict=True)
        ]

    def nearest_rows(self, X, rows, columns):
        return [[(np.int64(column), np.float32(0.5))] for column in columns]


class Stack:
    label_vocabulary_ = VOCABULARY

    def __init__(self, first, *others):
        self.parts, self.predict_candidates = (
            [first, *others],
            lambda X, n=None: first[-1].predict_candidates(first[0].transform(X), n),
        )

    def explain_pairs(self, X, rows, columns):
        told = [Source(part, labels=VOCABULARY).explain(X, rows, columns) for part in self.parts]
        names = ["tree", "names", "inner"]
        return [{"sources": dict(zip(names, one, strict=False))} for one in zip(*told, strict=True)]


def test_the_sources_of_a_stack_and_every_form_of_output():
    tree = make_pipeline(TfidfVectorizer(token_pattern=r"\S+"), PLTClassifier(k=1))
    tree.fit([text.replace("eel", "<b>eel") for text in TEXTS], TAGS)
    stack = Stack(tree, Words(), Stack(tree))
    found = explain(stack, ["<script>\x1b[2J <i>eel</i> <b>eel"], k=1)
    by_source = {evidence.source: evidence for evidence in found[0].evidence}
    assert list(by_source) == ["tree", "names", "inner", "inner/tree"]
    assert by_source["tree"].score == by_source["inner"].score == found[0].probability
    assert by_source["names"].matched_words == ["<i>eel</i>"]
    (plain,) = json.loads(json.dumps(found.to_list(), allow_nan=False))
    assert plain == found[0].to_dict() and plain["evidence"][1]["nearest_rows"] == [[1, 0.5]]
    assert "For      <b>eel +" in str(found) and "\x1b" not in str(found)
    html = found[:1]._repr_html_()
    assert html == found[0]._repr_html_() and "&lt;script&gt;" in html and "&lt;b&gt;eel" in html
    assert "<script>" not in html and "<i>" not in html and "<b>eel" not in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [999]}, "labels holds unknown labels: 999"),
        ({"labels": [[1]]}, "1 rows, but there are 2"),
        ({"rows": [2]}, "from 0 to 1"),
        ({"n_features": -1}, "at least 0"),
    ],
)
def test_bad_requests(data, tree, options, message):
    with pytest.raises(ValueError, match=message):
        explain(tree, data[2][:2], **options)


@pytest.mark.parametrize("kind", ["tagger", "recommender"])
def test_some_rows_are_explained_as_they_are_among_all(kind, monkeypatch):
    rng = np.random.default_rng(0)
    if kind == "tagger":
        model, X = skxmlc.TextTagger(k=1, random_state=0).fit(TEXTS * 5, TAGS.tolist() * 5), TEXTS
    else:
        users = LabelSets([[f"i{n}" for n in rng.choice(30, 6, replace=False)] for _ in range(150)])
        model, X = skxmlc.Recommender(k=2, random_state=0).fit(users), users[:18]
    options = {"k": [1, 2] * 9, "exclude": [[label] for label in rng.choice(model.classes_, 18)]}
    every = [one.to_dict() for one in explain(model, X, **options) if one.row in (4, 11)]
    told, sizes = type(model).explain_pairs, []

    def spy(self, X, *pairs):
        sizes.append(len(X))
        return told(self, X, *pairs)

    monkeypatch.setattr(type(model), "explain_pairs", spy)
    assert [one.to_dict() for one in explain(model, X, rows=[11, 4], **options)] == every
    assert (len(every), sizes) == (3, [2])
