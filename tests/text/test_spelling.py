"""Names however they are spelt, for a tagger whose training texts are all plain."""
# ruff: noqa: RUF001

import pickle

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skxmlc import LabelSets, LabelVocabulary, NameMatcher, TextTagger, explain
from skxmlc.text._forms import forms_of
from skxmlc.text._markup import plain_texts
from skxmlc.text._tokens import tokenize
from tests.fixtures import make_spelling

FOUND = [
    ("crème brûlée", "creme brulee"), ("crème brûlée", "CRÈME BRULEE"), ("Pokemon", "Pokémon"),
    ("œuvres", "oeuvres"), ("coeur", "CŒUR"), ("Łódź", "Lodz"), ("Tromsø", "Tromso"),
    ("Αθήνα", "ΑΘΗΝΑ"), ("ışık", "IŞIK"), ("İzmir", "izmir"), ("ёлка", "елка"), ("كتب", "كُتُب"),
    ("Wii", "Wii™"), ("tea", "tea¹²"), ("tea", "³tea"), ("tea", "tea<sup>1</sup>"), ("UK", "UK²"),
    ("UK", "U.K."), ("UK", "U. K."), ("UK", "U.K"), ("U.S.A.", "USA"), ("NATO", "N.A.T.O."),
    ("NATO", "the Nato summit"), ("UNESCO", "unesco"), ("IPv6", "ipv6"),
    ("DNA sequencing", "dna sequencing"), ("World Health Organization (WHO)", "WHO"),
    ("ECG (electrocardiogram)", "electrocardiogram"),
    ("photosynthesis", "pho-\ntosynthesis"), ("photosynthesis", "PHO- \r\n  TOSYNTHESIS"),
    ("photosynthesis", "pho\xad\nto\u2010\nsynthesis"), ("photosynthesis", "pho- tosynthesis"),
    ("photosynthesis", "pho-<br>tosynthesis"), ("fire fighting", "fire-\nfighting"),
    ("UK", "UK-\nbased"),
    ("inflation", "anti-\ninflation"), ("éléphants", "&eacute;l&#233;phants"),
    ("tables", "<b>t</b>ables"), ("int", "List<int>"), ("tea", "a < tea and b > c"),
]  # fmt: skip
NOT_FOUND = [
    ("SAD", "a sad day"), ("SAD", "A Sad Day"), ("SAD", "it. Sad news"),
    ("World Health Organization (WHO)", "those who came"), ("Georgia (USA)", "USA"),
    ("pets", "car-\npets"), ("tables", "<table><tr><td>it"), ("images", "<img src='images/a.png'>"),
    ("tea", "<script>tea()</script>"), ("tea", "<!-- tea -->"), ("tea", '<a id="x > tea">it</a>'),
    ("copy", "&copy; 1990"),
]  # fmt: skip
NAMES = [*dict.fromkeys(name for name, _ in FOUND + NOT_FOUND), "carpets", "sade", "säde"]


@pytest.fixture(scope="module", params=["names without rows", "names with rows"])
def chance(request, corpus):
    """Return the probability of a name for a text that is about some words."""
    vocabulary = corpus[1].vocabulary
    texts, rows = [f"Notes on {text}" for text in corpus[0]], corpus[1].tolist()
    if request.param == "names with rows":
        texts += [
            f"Notes on {name} {text[-13:]}"
            for name, text in zip(NAMES * 3, corpus[2], strict=False)
        ]
        rows += [[name] for name in NAMES * 3]
    classes = LabelVocabulary([*vocabulary, *NAMES], names=vocabulary.names + NAMES)
    tagger = TextTagger(random_state=0).fit(texts, LabelSets(rows, classes))
    return lambda name, words: tagger.predict_pairs(
        [f"Notes on {words}"], [0], classes.columns_of([name])
    )[0]


def test_another_spelling_keeps_half_of_the_probability(chance):
    assert min(chance(name, name) for name, _ in FOUND) > 0.2
    assert [case for case in FOUND if chance(*case) < chance(case[0], case[0]) / 2] == []


def test_what_only_looks_like_a_name_loses_half(chance):
    assert [case for case in NOT_FOUND if chance(*case) > chance(case[0], case[0]) / 2] == []


def test_an_exact_spelling_counts_for_more(chance):
    assert chance("sade", "sade") > chance("säde", "sade")
    assert chance("säde", "säde") > chance("sade", "säde")


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["NATO", "floods"], "notes on nato"),
        (["NATO", "floods"], "NOTES ON NATO"),
        (["ART", "GARDENING"], "Notes on art"),
        (["ısı", "bulut"], "ISI"),
    ],
)
def test_case_says_nothing_where_all_is_in_one_case(names, text):
    matcher = NameMatcher().fit(["nothing"], LabelSets([[]], names))
    exact, found = matcher.predict_pairs([f"Notes on {names[0]}", text], [0, 1], [0, 0])
    assert found > 0.7 * exact


def test_an_ordinary_word_does_not_wear_out_the_trust_in_an_acronym():
    texts, y = ["A sad day"] * 50 + ["On SAD"] * 5, [["moods"]] * 50 + [["SAD"]] * 5
    assert NameMatcher().fit(texts, y).predict_pairs(["On SAD"], [0], [0])[0] > 0.7


def test_brackets_that_many_names_share_hold_no_abbreviation():
    names = ["urban studies (US)", "rivers (US)", "lakes (US)"]
    assert forms_of(LabelVocabulary(names)).qualifiers[0] == "US"
    assert forms_of(LabelVocabulary(names[:1]))[1:] == (["urban studies", "US"], {})


@pytest.mark.parametrize(
    "text",
    [
        "a < b and c > d", "x<b and c>d", "List<int>, Map<K, V> and Box<B>", "Mercury <metal>",
        "the <table> and <script> elements", "<ann@example.org>", "R&D, ?a=1&copy=2 and &notes;",
        "pre- and post-war", "Anglo-\nSaxon", "1914-\n1918", "a list -\nof things", "x[a[0]]>1",
    ],
)  # fmt: skip
def test_what_is_no_markup_stays(text):
    assert plain_texts([text]) == [text]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<p>Use List<int> if a &lt; b</p>", "Use List<int> if a < b"),
        ("<!DOCTYPE html><HTML><style>p {x: y}</style><TD nowrap>a<TD>b</TD>", "a b"),
        ("<jats:p>CO<sub>2</sub></jats:p><a href=x>one</a><a href=y>two</a>", "CO2 one two"),
        ("caf&amp;eacute;&nbsp;&#x41; &lt;p&gt;", "café A <p>"),
    ],
)
def test_html_leaves_its_text(text, words):
    assert plain_texts([text])[0].split() == words.split()


def test_powers_and_formulas_are_no_footnotes():
    tokens = tokenize(["km² x² CO₂"])
    assert [tokens.word(0, at) for at in range(tokens.indptr[1])] == ["km2", "x2", "co2"]


@given(st.lists(st.text("aB.-\n <>/&;#ßœé\u0301™²\xad\0蜜", max_size=20), min_size=1, max_size=4))
def test_a_text_is_cut_alike_in_any_batch(texts):
    together = tokenize(texts)
    for row, alone in enumerate(tokenize([text]) for text in texts):
        places = range(alone.indptr[1])
        assert np.diff(together.indptr)[row] == len(places)
        assert [together.word(row, at) for at in places] == [alone.word(0, at) for at in places]


def test_explanations_tell_a_word_from_its_exact_spelling():
    tagger = TextTagger(k=1, sources=["tree"], random_state=0)
    tagger.fit(["säde", "sade"] * 60, [["ray"], ["rain"]] * 60)
    (reason,) = explain(tagger, ["säde"], labels=["ray"])
    assert '"säde"' in str(reason)


@pytest.mark.filterwarnings("ignore")
def test_a_model_of_format_2_keeps_its_tokens_also_in_updates():
    saved = joblib.load(make_spelling.PATH)
    old, texts = pickle.loads(pickle.dumps(saved["model"])), make_spelling.WORDS
    for model, proba in zip((old, make_spelling.updated(old, texts)), saved["probas"], strict=True):
        np.testing.assert_allclose(model.predict_proba(texts).toarray(), proba, 1e-3, 1e-7)
    features = old.partial_fit(["<img src=x>", "img"], [["SAD"]] * 2)._features
    assert "src" in features.names_in(features.tokens_of(["<img src=x>"]))
