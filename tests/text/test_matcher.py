import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import FunctionTransformer

from skxmlc import LabelSets, LabelVocabulary, NameMatcher

NAMES = {
    "inflected": "kissat", "compound": "Katalysator", "split": "Bauschaden",
    "order": "history of art", "planet": "Mercury (planet)", "metal": "Mercury <metal>",
    "unspaced": "蜜蜂", "thai": "แมว", "hindi": "हिन्दी", "synonym": "Gadus morhua",
    "camel": "MachineLearning", "c": "C", "cpp": "C++",
}  # fmt: skip
VOCABULARY = LabelVocabulary(list(NAMES), names=NAMES, synonyms={"synonym": "codfish"})


def untrained(vocabulary, **params):
    return NameMatcher(k=1, **params).fit(["nothing"], LabelSets([[]], vocabulary))


@pytest.mark.parametrize(
    ("text", "label", "words"),
    [
        ("Kirja kissoista", "inflected", ["kissoista"]),
        ("Neue Abgaskatalysatoren", "compound", ["abgaskatalysatoren"]),
        ("Ein Schaden am Bau", "split", ["schaden"]),
        ("Art: its history", "order", ["art", "history"]),
        ("Mercury is a liquid metal", "metal", ["mercury", "metal"]),
        ("The planets Mars and Mercury", "planet", ["planets", "mercury"]),
        ("我们养蜜蜂。", "unspaced", ["蜜", "蜜蜂", "蜂"]),
        ("ฉันรักแมวมาก", "thai", ["แ", "แม", "ม", "มว", "ว"]),
        ("मुझे हिन्दी पसंद है", "hindi", ["हिन्दी"]),
        ("Salted codfish", "synonym", ["codfish"]),
        ("Learning machines", "camel", ["learning", "machines"]),
        ("Templates in C++", "cpp", ["c++"]),
    ],
)
def test_names_are_found_without_any_training_row(text, label, words):
    matcher = untrained(VOCABULARY)
    assert matcher.predict([text]).tolist() == [[label]]
    assert matcher.matched_words([text], [0], VOCABULARY.columns_of([label])) == [words]


def test_numbers_and_the_start_of_a_uri_are_no_names():
    matcher = untrained([1984, "2001", "http://example.org/bees"])
    with pytest.warns(UserWarning, match=r"texts are empty.*: 2 of 3\."):
        found = matcher.predict_proba(["1984 or 2001", "an example", "bees"])
    assert found.indptr.tolist() == [0, 0, 0, 1]


def test_it_learns_how_far_to_trust_each_name():
    texts = [f"the bank and the salmon, part {row}" for row in range(60)] + ["other"] * 60
    y = [["salmon"]] * 60 + [["bank"]] * 60
    salmon, bank = NameMatcher().fit(texts, y).predict_pairs(["bank salmon"], [0, 0], [1, 0])
    assert salmon > 0.8 and bank < 0.1


def test_its_probabilities_are_about_right(corpus):
    matcher = NameMatcher().fit(*corpus[:2])
    proba = matcher.predict_proba(corpus[2])
    hits = proba.sign().multiply(corpus[3].to_indicator()).sum()
    assert proba.sum() == pytest.approx(hits, rel=0.15)


def test_counting_rows_in_two_goes_equals_one(corpus, tagger):
    whole, in_two = NameMatcher().fit(*corpus[:2]), tagger.named_estimators_["names"]
    np.testing.assert_array_equal(in_two.label_counts_, whole.label_counts_)
    np.testing.assert_array_equal(in_two._matches, whole._matches)
    found = [[name[:5] in [word[:5] for word in text.split()] for text in corpus[0]]
             for name in corpus[1].vocabulary.names]  # fmt: skip
    np.testing.assert_array_equal(whole._matches[0], np.sum(found, axis=1))


def by_topic(texts):
    return np.array([["cat" in t or "Katze" in t, "dog" in t or "Hund" in t, 0.1] for t in texts])


def test_an_encoder_matches_by_meaning():
    matcher = untrained(["Hund", "Katze"], encoder=FunctionTransformer(by_topic))
    assert matcher.predict(["my cat", "a dog"]).tolist() == [["Katze"], ["Hund"]]
    encoder = TfidfVectorizer(analyzer="char")
    assert untrained(["abc", "xyz"], encoder=encoder).predict(["zyx"]).tolist() == [["xyz"]]
    assert not hasattr(encoder, "vocabulary_")


@pytest.mark.slow
def test_a_real_sentence_encoder():
    models = pytest.importorskip("sentence_transformers")
    encoder = models.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    matcher = untrained(["astronomy", "cooking", "medicine"], encoder=encoder)
    texts = ["A recipe for onion soup", "The doctor cured my fever", "Stars and distant galaxies"]
    assert matcher.predict(texts).tolist() == [["cooking"], ["medicine"], ["astronomy"]]
