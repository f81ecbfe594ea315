import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from skxmlc import BCAPredictor, PLTClassifier, TextTagger, predict_ranking
from skxmlc._core.messages import count_of


def test_counts():
    assert [count_of(n, "row") for n in (0, 1, 2000)] == ["0 rows", "1 row", "2,000 rows"]


@pytest.mark.filterwarnings("ignore:Too little data")
def test_the_warning_of_an_empty_text_points_at_the_caller():
    tagger = TextTagger(k=1).fit(["cod fish", "income tax"] * 5, [["fish"], ["tax"]] * 5)
    for predict in tagger.predict_ranking, tagger.predict, tagger.predict_proba:
        with pytest.warns(UserWarning, match="texts are empty.*: 1 of 1") as caught:
            predict([""])
        assert {warning.filename for warning in caught} == {__file__}


def test_a_warning_points_at_the_caller_of_a_pipeline():
    X, y = np.tile(np.eye(2), (5, 1)), [["fish"], ["tax"]] * 5
    pipeline = make_pipeline(BCAPredictor(PLTClassifier(), k=1)).fit(X, y)
    with pytest.warns(UserWarning, match=r"only 1 row\.") as caught:
        pipeline.predict(X[:1])
        predict_ranking(pipeline, X[:1])
    assert [warning.filename for warning in caught] == [__file__] * 2
