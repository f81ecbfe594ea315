"""An argument that takes ids tells the id of a name that it is given."""

import re

import numpy as np
import pytest

from skxmlc import LabelSets, LabelVocabulary, PLTClassifier, explain, metrics

VOCABULARY = LabelVocabulary(
    ["p1", "p2", "p3"], names=["man", "bank", "bank"], synonyms=[["human"], [], []]
)
X, Y = np.tile(np.eye(3), (3, 1)), LabelSets([["p1"], ["p2"], ["p3"]] * 3, VOCABULARY)
USES = {
    "explain": lambda model, name: explain(model, X, labels=[name]),
    "exclude": lambda model, name: model.predict_ranking(X, exclude=[name]),
    "exclude by row": lambda model, name: model.predict_ranking(X, exclude=[[name]] * 9),
    "select": lambda model, name: VOCABULARY.select([name]),
    "LabelSets": lambda model, name: LabelSets([[name]], VOCABULARY),
    "labels": lambda model, name: metrics.macro_f1_at_k(Y, model.predict_ranking(X), labels=[name]),
}


@pytest.fixture(scope="module")
def model():
    return PLTClassifier(k=1).fit(X, Y)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("name", "ids"), [("man", "'p1'"), ("Human", "'p1'"), ("bank", "'p2' or 'p3'")]
)
def test_the_error_gives_the_id(model, use, name, ids):
    with pytest.raises(ValueError, match=re.escape(f"so write {ids} for '{name}'.")):
        USES[use](model, name)


def test_a_word_that_is_no_name_gets_examples_of_ids(model):
    with pytest.raises(ValueError, match="Labels go by their ids, which are 'p1'"):
        model.predict_ranking(X, exclude=["fish"])
