import pickle
from pathlib import Path

import joblib
import pandas as pd
import pytest

from skxmlc import LabelVocabulary

EDITION = LabelVocabulary([1, 2, 3, 4, 5], retired=["5"], replaced_by={"1": 2, 2: "3", 9: 4})


def test_a_replaced_label_is_retired():
    assert EDITION.retired == [1, 2, 5] and EDITION.replaced_by == {1: 2, 2: 3, 9: 4}
    assert pickle.loads(pickle.dumps(EDITION)) == EDITION != LabelVocabulary(EDITION.ids)


def test_the_columns_of_a_table_serve():
    table = pd.DataFrame({"gone": [False, True, False], "use": ["c", None, ""]})
    vocabulary = LabelVocabulary(list("abc"), retired=table["gone"], replaced_by=table["use"])
    assert vocabulary.retired == ["a", "b"] and vocabulary.replaced_by == {"a": "c"}


def test_retirement_outlasts_selecting_and_joining():
    assert EDITION.select([5, 4, 1]).retired == [5, 1]
    assert EDITION.union([6]).retired == [1, 2, 5]
    assert EDITION.described_by(LabelVocabulary([1], names=["cod"])).replaced_by[1] == 2
    joined = LabelVocabulary(["9", "1"]).union(EDITION)
    assert joined.retired == ["9", "1", 2, 5] and joined.replaced_by == {"1": 2, 2: 3, "9": 4}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replaced_by": {"a": "b", "b": "c", "c": "b"}}, "circle through 'b', 'c'"),
        ({"replaced_by": {"a": "a"}}, "circle through 'a'"),
        ({"retired": ["z"]}, "retired holds unknown labels: 'z'"),
        ({"retired": [True]}, "1 flags, but there are 3 ids"),
        ({"retired": {"a": "b"}}, "as replaced_by"),
    ],
)
def test_bad_retirements_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        LabelVocabulary(list("abc"), **arguments)


@pytest.mark.parametrize(("successor", "message"), [("z", "ids lack"), (["b", "c"], "several")])
def test_a_label_without_one_known_successor_is_only_retired(successor, message):
    with pytest.warns(UserWarning, match=message):
        assert LabelVocabulary(list("abc"), replaced_by={"a": successor}).retired == ["a"]


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_an_older_model_has_no_retired_labels():
    model = joblib.load(Path(__file__).parents[1] / "fixtures" / "format_2" / "tree.joblib")
    assert model.label_vocabulary_.retired == [] and model.label_vocabulary_.replaced_by == {}
