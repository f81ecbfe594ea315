import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

from skxmlc import LabelVocabulary
from skxmlc._core.sparse import is_canonical
from skxmlc.text import _features
from skxmlc.text._counting import count_terms, without_words
from skxmlc.text._features import TextFeatures
from skxmlc.text._terms import EVERY_TERM, EVERYWHERE, GRAMS, PAIRS, WORDS, lexicon_of, reach
from skxmlc.text._tokens import tokenize
from tests.helpers import features_of


def words_of(text):
    tokens = tokenize(["before", text, "after"])
    return [tokens.word(1, at) for at in range(tokens.indptr[2] - tokens.indptr[1])]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Neural_networks, machine-learning!", ["neural", "networks", "machine", "learning"]),
        ("C++ and C# a+b", ["c++", "and", "c#", "a", "b"]),
        ("STRAßE cafe\u0301 Ver\xadlag \uff21", ["strasse", "caf\xe9", "verlag", "a"]),
        ("c++17 \u0130stanbul 한국은", ["c++", "17", "istanbul", "한", "한국", "국", "국은", "은"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("蜜蜂花。DNA图", ["蜜", "蜜蜂", "蜂", "蜂花", "花", "dna", "图"]),
        ("กินดี", ["กิ", "กิน", "น", "นดี", "ดี"]),
        ("\ud800 \0 \U0010ffff", []),
    ],
)
def test_words_in_every_script(text, words):
    assert words_of(text) == words


@given(st.lists(st.text("abc d,", max_size=30), min_size=1, max_size=5))
def test_terms_equal_plain_counting(texts):
    def grams(word):
        return [f" {word} "[at : at + 4] for at in range(max(1, len(word) - 1))]

    for view, terms_of in (WORDS, lambda word: [word]), (GRAMS, grams):
        found = count_terms(tokenize(texts), reach({view: EVERYWHERE}), EVERY_TERM)
        wanted = [
            Counter(t for w in re.findall(r"\w+", text) for t in terms_of(w)) for text in texts
        ]
        assert len(found.keys) == len(set().union(*wanted))
        assert found.counts.tolist() == [count for row in wanted for count in row.values()]
        assert np.diff(found.indptr).tolist() == list(map(len, wanted))


@given(st.lists(st.text(max_size=20), min_size=1, max_size=4))
def test_any_text_has_features_of_length_one_or_none(texts):
    features = TextFeatures()
    features.fit(parts := [features.terms_in(features.tokens_of(texts))], LabelVocabulary(["-"]))
    X = features.matrix_of(parts, None)
    assert (features_of(features, texts) != X).nnz == 0 and is_canonical(X, "X")
    lengths = np.sqrt((X * X).sum(axis=1))
    np.testing.assert_allclose(lengths, [bool(words_of(text)) for text in texts], rtol=1e-5)


TEXTS = st.lists(st.text("abc d,", max_size=30), min_size=1, max_size=5)
VIEWS = reach(dict.fromkeys([WORDS, PAIRS, GRAMS], EVERYWHERE))


def counters(terms):
    keys, counts = terms.keys[terms.columns].tolist(), terms.counts.tolist()
    return [dict(zip(keys[a:b], counts[a:b], strict=True)) for a, b in pairwise(terms.indptr)]


@given(TEXTS)
def test_known_terms_are_counted_as_they_are_among_all(texts):
    every = count_terms(tokenize(texts), VIEWS, EVERY_TERM)
    known = np.sort(every.keys)[::2].copy()
    wanted = [
        {key: n for key, n in row.items() if key in known.tolist()} for row in counters(every)
    ]
    assert counters(count_terms(tokenize(texts), VIEWS, lexicon_of(known))) == wanted


@given(TEXTS)
def test_skipped_words_are_as_if_they_were_not_written(texts):
    skipped = count_terms(tokenize(["a b"]), reach({WORDS: EVERYWHERE}), EVERY_TERM).keys
    tokens = without_words(tokenize(texts), lexicon_of(np.sort(skipped)))
    plain = tokenize([re.sub(r"\b[ab]\b", "", text) for text in texts])
    found, wanted = (counters(count_terms(one, VIEWS, EVERY_TERM)) for one in (tokens, plain))
    assert found == wanted


def test_a_text_of_a_large_corpus_keeps_its_weightiest_terms(monkeypatch):
    words = np.random.default_rng(0).zipf(1.3, (30, 400))
    texts = [" ".join(f"w{word}" for word in row) for row in words]

    def matrix():
        features = TextFeatures()
        features.fit([features.terms_in(features.tokens_of(texts))], LabelVocabulary(["-"]))
        return features_of(features, texts).toarray()

    whole = matrix()
    monkeypatch.setattr(_features, "_LEAST_TERMS", 20)
    monkeypatch.setattr(_features, "_ALL_TERMS", 1)
    wanted = normalize(np.sort(whole)[:, -21:] * (np.arange(21) > 0))
    assert np.count_nonzero(whole, axis=1).min() > 100
    np.testing.assert_allclose(np.sort(matrix())[:, -21:], wanted, rtol=1e-5)


def test_keys_never_change():
    """Saved models hold them."""
    assert (
        count_terms(
            tokenize(["Cod fishes"]), reach(dict.fromkeys(range(6), 9)), EVERY_TERM
        ).keys.sum()
        == 7497373809182087986
    )
