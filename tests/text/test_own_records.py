"""A tagger that meets texts of another kind: it says so, and learns from them."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from skxmlc import (
    BCAPredictor,
    FrankWolfeClassifier,
    LabelNeighbors,
    LabelSets,
    LabelVocabulary,
    PLTClassifier,
    PrecisionThreshold,
    TextTagger,
    explain,
)
from skxmlc.metrics import precision_at_k


@pytest.fixture(scope="module")
def chatty(corpus):
    """Texts that also name six labels which they do not have, as a chatty writer's would."""
    rng, names = np.random.default_rng(0), corpus[1].vocabulary.names
    return [f"{' '.join(rng.choice(names[:200], 6))} {text}" for text in corpus[2]], corpus[3]


def promised_and_true(model, texts, y):
    ranking = model.predict_ranking(texts, 3)
    return ranking.probabilities.mean(), precision_at_k(y, ranking, k=3)


def test_an_update_of_a_new_kind_corrects_the_learner_in_one_step_or_many(tagger, chatty):
    (texts, y), at_once, stepwise = chatty, copy.deepcopy(tagger), copy.deepcopy(tagger)
    promised, before = promised_and_true(tagger, texts[360:], y[360:])
    assert promised > 1.5 * before
    at_once.partial_fit(texts[:360], y[:360])
    for start in range(0, 360, 40):
        stepwise.partial_fit(texts[start : start + 40], y[start : start + 40])
    for model in pickle.loads(pickle.dumps(at_once)), stepwise:
        promised, true = promised_and_true(model, texts[360:], y[360:])
        assert true > before + 0.5 and promised == pytest.approx(true, rel=0.1)
    assert at_once.predict_ranking(texts[-1:], 3)[0] == at_once.predict_ranking(texts, 3)[-1]


def test_rows_of_the_old_kind_or_of_one_label_leave_the_learner_alone(corpus, tagger):
    model = copy.deepcopy(tagger).partial_fit(corpus[2][:100], corpus[3][:100])
    assert model._correction["trust"] == 0
    model.partial_fit(corpus[2][100:200], [["new"]] * 100)
    assert model._correction["trust"] == 0


def test_an_update_learns_new_words(corpus, tagger):
    model = copy.deepcopy(tagger)
    for word, label in ("zyxwv", "id50"), ("aaqqa", "id60"):
        model.partial_fit([f"{word} {text}" for text in corpus[2][:8]], [[label]] * 8)
    with warnings.catch_warnings(action="error"):
        assert model.predict_ranking(["zyxwv", "aaqqa"], 1).labels == [["id50"], ["id60"]]
    (told,) = model.explain_pairs(["aaqqa"], [0], [60])
    assert told["sources"]["tree"]["features_for"][0][0].startswith("aaqqa")


@pytest.mark.parametrize("model", [PLTClassifier(max_leaves=16), LabelNeighbors()], ids=repr)
def test_more_features_change_no_score(data, model):
    wanted, wider = model.fit(*data[:2]).predict_proba(data[2]), data[2].copy()
    wider.resize(wider.shape[0], wider.shape[1] + 70)
    model = pickle.loads(pickle.dumps(model.add_features(70)))
    assert (model.predict_proba(wider) != wanted).nnz == 0


def test_frank_wolfe_over_a_tagger_is_updated(corpus):
    model = FrankWolfeClassifier(TextTagger(cv=2), k=3, random_state=0).fit(*corpus[:2])
    slopes, rare = model.mixture_.slopes[-1], int(np.flatnonzero(model.label_counts_ == 1)[0])
    model.partial_fit(corpus[2][:80], LabelSets([[model.classes_[rare], "new"]] * 80))
    assert model.n_samples_fit_ == 780 and model.predict(corpus[2]).shape == (600, 241)
    assert model.mixture_.slopes[-1, rare] < slopes[rare] / 3  # It is no longer rare.
    assert model.mixture_.slopes[-1, 0] == slopes[0]


def test_building_on_a_rule_uses_the_signals_of_its_tagger(corpus, tagger, chatty):
    base = FrozenEstimator(BCAPredictor(FrozenEstimator(tagger)).fit(*corpus[:2]))
    (texts, y), alone = chatty, TextTagger(k=3, random_state=0)
    both = TextTagger(k=3, sources=[*alone.sources, ("base", base)], random_state=0)
    scores = [m.fit(texts[:100], y[:100]).score(texts[100:], y[100:]) for m in (alone, both)]
    assert scores[1] > max(scores[0], tagger.score(texts[100:], y[100:]))
    assert "base.names.logit" in both._learner.signals
    assert both.share_seen([*corpus[0][:3], "other"]) == 3 / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: " ".join([text] * 10), "typically have"),
        (lambda text: text[:14] + text[14:].replace("a", "y").replace("o", "w")[::-1], "are known"),
    ],
)
def test_a_batch_of_another_kind_causes_one_warning_until_it_is_learnt(
    corpus, tagger, change, message
):
    texts = list(map(change, corpus[2][:60]))
    with pytest.warns(UserWarning, match=f"unlike.*{message}.*partial_fit.*--base") as caught:
        tagger.predict_ranking(texts, [3, 60] * 30)
    assert sum("unlike" in str(one.message) for one in caught) == 1
    with warnings.catch_warnings(action="error"):
        model = copy.deepcopy(tagger).partial_fit(texts[:40], corpus[3][:40])
        for batch in texts[20:], corpus[2], corpus[2][:10]:
            model.predict(batch)


def test_a_language_whose_words_are_known_but_rare_is_noticed():
    rng = np.random.default_rng(0)
    ours, theirs = ([f"{start}{n}" for n in range(60)] for start in ("sana", "word"))
    texts = [" ".join(rng.choice(theirs if row < 30 else ours, 8)) for row in range(600)]
    model = TextTagger(sources=["tree"], cv=2).fit(texts, [[t[:5]] for t in texts])
    with pytest.warns(UserWarning, match="another language"):
        model.predict(texts[:30])


def test_training_texts_neither_tune_a_promise_nor_correct_the_learner(corpus, tagger):
    texts, y, new_texts, new_y = corpus
    rule = PrecisionThreshold(FrozenEstimator(tagger), precision=0.7)
    clean = rule.fit(new_texts, new_y).threshold_
    mixed = texts[:300] + new_texts, LabelSets([*y[:300], *new_y], y.vocabulary)
    with pytest.warns(UserWarning, match="300 of these 900 rows"):
        assert rule.fit(*mixed).threshold_ == clean
    with pytest.raises(ValueError, match="trained on these rows"):
        rule.fit(texts, y)
    with pytest.raises(AttributeError) as raised:
        rule.partial_fit(texts, y)
    assert "frozen" in str(raised.value.__cause__)

    rule = PrecisionThreshold(tagger, precision=0.7, random_state=0).fit(texts, y)
    promise = rule.promise_
    with pytest.warns(UserWarning, match="700 of these 700 rows"):
        rule.partial_fit(texts, y)
    assert rule.promise_ == promise and rule.estimator_._correction is None


def test_a_blank_text_is_never_accepted(corpus, tagger):
    rule = PrecisionThreshold(FrozenEstimator(tagger), precision=0.5, n_review=1).fit(*corpus[2:])
    assert rule.threshold_ < tagger.label_counts_.max() / tagger.n_samples_fit_
    with pytest.warns(UserWarning, match="empty"):
        ranking, (reason,) = rule.predict_ranking([""]), explain(rule, [""])
    assert ranking.labels == [[]] and ranking.review.labels == [["id0"]]
    assert (reason.label, reason.status) == ("id0", "review")


def test_a_label_that_a_frozen_base_lacks_is_found_by_name(corpus, tagger):
    sources = ["tree", "names", ("base", FrozenEstimator(tagger))]
    model = TextTagger(sources=sources, random_state=0).fit(*corpus[2:])
    known = model.predict_pairs([corpus[1].vocabulary.names[199]], [0], [199])[0]
    model.add_labels(LabelVocabulary(["new"], names=["beekeeping"]))
    model = pickle.loads(pickle.dumps(model))
    assert model.predict_pairs(["beekeeping"], [0], [240])[0] > known / 2 > 0.1
    assert "new" not in tagger.label_vocabulary_


def test_excluding_a_replaced_label_excludes_its_successor(corpus, tagger):
    ids, text = corpus[1].classes.tolist(), [corpus[1].vocabulary.names[0]]
    edition = LabelVocabulary([*ids[1:], "heir"], replaced_by={"id0": "heir"})
    model = copy.deepcopy(tagger).set_vocabulary(edition)
    assert model.predict_ranking(text, 1).labels == [["heir"]]
    for exclude in ["id0"], [["id0"]]:
        assert "heir" not in model.predict_ranking(text, 3, exclude=exclude)[0]
