import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel, SelectKBest, chi2
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelSets,
    LabelTree,
    LabelVocabulary,
    PLTClassifier,
    TailCalibrator,
    TopKReweighter,
    predict_ranking,
)
from skxmlc.datasets import load_vocabulary

FISH = LabelVocabulary(
    [30, 20, 10],
    names={30: "cod", "20": "eel"},
    synonyms=[["Gadus", "codfish"], None, "fishes"],
    parents={30: 10, "20": ["10"], 10: "animals", "animals": "life"},
)
NAMED = LabelVocabulary([f"l{j}" for j in range(150)], names=[f"name {j}" for j in range(150)])


def test_what_a_vocabulary_knows():
    assert FISH.names == ["cod", "eel", "10"] and FISH.has_names
    assert FISH.synonyms == [["Gadus", "codfish"], [], ["fishes"]]
    assert FISH.parents == [[10], [10], ["animals"]] and FISH.hierarchy["life"] == []
    assert FISH.columns_of(["10", 20, "020", 5]).tolist() == [2, 1, -1, -1]
    assert list(FISH.leaves()) == [30, 20] and FISH.leaves().hierarchy == FISH.hierarchy
    assert FISH.select(["20", 30]).names == ["eel", "cod"]
    joined = FISH.union(LabelVocabulary(["5", "10"], names=["ray", "fish"]))
    assert list(joined) == [30, 20, 10, "5"] and joined.names == ["cod", "eel", "fish", "ray"]
    assert pickle.loads(pickle.dumps(FISH)) == FISH != FISH.leaves()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["one"]}, "each of the 2 ids"),
        ({"names": {"c": "see"}}, "entries for 'c'"),
        ({"names": [["x", "y"], "z"]}, "one name"),
        ({"synonyms": [[1], []]}, "must hold strings"),
        ({"parents": "ab"}, "each of the 2 ids"),
    ],
)
def test_bad_vocabularies(options, message):
    with pytest.raises(ValueError, match=message):
        LabelVocabulary(["a", "b"], **options)


def test_a_tree_follows_a_vocabulary():
    assert LabelTree.from_hierarchy(FISH) == LabelTree.from_hierarchy(FISH.hierarchy, FISH.ids)
    assert LabelTree.from_hierarchy(FISH, [20]).n_labels == 1
    with pytest.raises(ValueError, match="no parents"):
        LabelTree.from_hierarchy(NAMED)


class Recording(PLTClassifier):
    seen = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        self.seen.append(self.label_vocabulary_)
        return self


@pytest.mark.parametrize(
    "base",
    [
        Recording(),
        make_pipeline(SelectKBest(chi2, k=500), Recording()),
        make_pipeline(SelectFromModel(Ridge()), Recording()),  # Ridge needs a dense y.
        GridSearchCV(make_pipeline(SelectKBest(chi2, k=500), Recording()), {}, cv=2),
    ],
    ids=["alone", "sparse pipeline", "dense pipeline", "search"],
)
def test_the_vocabulary_reaches_every_fold_of_every_base(data, base):
    X, y = data[0][:300], LabelSets(data[1][:300], NAMED)
    Recording.seen.clear()
    rule = FrankWolfeClassifier(clone(base), cv=2, smoothing=1, counts="observed")
    results = cross_validate(rule, X, y, cv=2, return_estimator=True, error_score="raise")
    assert len(Recording.seen) >= 6 and all(seen == NAMED for seen in Recording.seen)
    assert all(model.label_vocabulary_ == NAMED for model in results["estimator"])


def test_a_named_tree_in_a_wrapped_pipeline_is_matched_by_name(data):
    tree = LabelTree.random(NAMED.ids[::-1], max_leaves=8, random_state=0)
    y, base = LabelSets(data[1], NAMED), PLTClassifier(tree=tree, random_state=0)
    wrapped = TopKReweighter(make_pipeline(base)).fit(data[0], y)
    assert wrapped.estimator_[-1].trees_ == base.fit(data[0], y).trees_


@pytest.mark.parametrize(
    "rule",
    [
        BCAPredictor(),
        TopKReweighter(),
        TopKReweighter(search="tree", at_most=True, weighting="macro_balanced_accuracy"),
        FrankWolfeClassifier(),
        FrankWolfeClassifier(search="tree"),
        TailCalibrator(),
    ],
    ids=repr,
)
def test_a_ranking_has_names_and_probabilities(data, tree, rule):
    rule.set_params(estimator=FrozenEstimator(tree), n_candidates=150)
    rule.fit(data[2], LabelSets(data[3], NAMED))
    ranking = predict_ranking(rule, data[0][:50])
    proba = rule.predict_candidates(data[0][:50], 150).toarray()
    wanted = np.take_along_axis(proba, ranking.indices, axis=1) * (ranking.indices >= 0)
    np.testing.assert_allclose(ranking.probabilities, wanted, rtol=1e-5)
    assert ranking[3:].names[0] == [f"name {label[1:]}" for label in ranking[3]]
    first = ranking[3:].to_frame().iloc[0].tolist()
    assert first[:4] == [0, 1, ranking[3][0], ranking.names[3][0]]
    assert first[4:] == [ranking.probabilities[3, 0], ranking.scores[3, 0]]


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.tsv", "label\tname\tparents\na\tAnts\t\nb\tBees, wild\ta\n", ["Ants", "Bees, wild"]),
        ("a.csv", "Our subjects\n\nID;Label\na;Ants\nb;\n", ["Ants", "b"]),
        ("a.csv", "uri,notation,label_en,label_fi\n<a>,1,Ants,Muurahaiset\nb,,,M\n", ["Ants", "M"]),
        ("a.tsv", "<a>\tAnts\t1.2\n<b>\tBees\n", ["Ants", "Bees"]),
        ("a.txt", "a\n\nb\n", ["a", "b"]),
        ("a.csv", "label\na\nb\n", ["a", "b"]),
    ],
)
def test_vocabulary_files(tmp_path, name, text, names):
    (tmp_path / name).write_text(text)
    vocabulary = load_vocabulary(tmp_path / name)
    assert list(vocabulary) == ["a", "b"] and vocabulary.names == names


def test_details_of_vocabulary_files():
    annif = load_vocabulary(Path(__file__).parents[1] / "inputs" / "uri_vocabulary.tsv")
    assert len(annif) == 9 and annif.names[0] == "beekeeping"
    assert annif.ids[0] == "http://example.org/subject/bees"
    text = "uri,label_en,label_fi,broader\na,ants,muurahaiset,x|y\n"
    finnish = load_vocabulary(io.StringIO(text), language="fi")
    assert (finnish.names, finnish.synonyms) == (["muurahaiset"], [["ants"]])
    assert finnish.parents == [["x", "y"]]
    assert list(load_vocabulary(io.StringIO("code\nid\nname\n"))) == ["code", "id", "name"]
    for text, message in ("id,name\na,x\na,y\n", "line 3.*second time"), ("id,name\n", "no rows"):
        with pytest.raises(ValueError, match=message):
            load_vocabulary(io.StringIO(text))


def test_a_data_frame_makes_a_vocabulary():
    table = pd.DataFrame({"id": [7, 5], "name": ["cod", None]})
    assert LabelVocabulary(table["id"], names=table["name"]).names == ["cod", "5"]
    assert LabelVocabulary([5, 7], names=table.set_index("id")["name"]).names == ["5", "cod"]


def test_a_union_spells_old_nodes_as_the_new_labels_do():
    old = LabelVocabulary([1, 2], names=["a", "b"], parents={1: "7"}, replaced_by={"8": 2})
    grown = old.union([7, 8])
    assert grown == LabelVocabulary(
        [1, 2, 7, 8], names={1: "a", 2: "b"}, parents={1: 7}, replaced_by={8: 2}
    )
    assert grown.columns_of(["8", 7, "1"]).tolist() == [3, 2, 0] and 7 not in old
