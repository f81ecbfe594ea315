"""Long texts: a label that rests on one phrase, and front matter before the title."""

import numpy as np
import pytest

from skxmlc import NameMatcher, TextTagger, explain
from skxmlc.metrics import precision_at_k

rng = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in rng.choice(list("abcdefghiklmnoprstu"), (3000, 7))]
PHRASES = [f"{WORDS[j % 6]} {WORDS[6 + j // 6]}" for j in range(36)]  # No one word is telling.


def filler(n_words, first=0, last=2000):
    return " ".join(WORDS[j] for j in rng.integers(first, last, n_words))


def cases(n_rows):
    labels = rng.integers(36, size=n_rows)
    texts = [f"{filler(150, 12)} {PHRASES[j]} {filler(50, 12)}" for j in labels]
    return texts, [[f"L{j}"] for j in labels]


@pytest.mark.filterwarnings("ignore")
def test_a_phrase_deep_in_a_text_is_found_shown_and_learnt_in_an_update():
    tagger, (texts, tags) = TextTagger(k=1, random_state=0).fit(*cases(300)), cases(100)
    assert tagger.score(texts, tags) > 0.95
    assert f'"{PHRASES[int(tags[0][0][1:])]}"' in str(explain(tagger, texts[:1])[0])
    late = [f"{filler(200, 12)} rare disease {filler(9, 12)}" for _ in range(7)]
    assert tagger.partial_fit(late[:6], [["new"]] * 6).predict(late[6:]).tolist() == [["new"]]


def reports(n_rows):
    """The title names the subject. The body mentions others as often, and repeats itself."""
    texts, labels = [], rng.integers(30, size=(n_rows, 4))
    for own in labels:
        subjects, repeated = [WORDS[j] for j in own], filler(25, 100).split()
        body = " ".join(rng.permutation(3 * repeated + subjects[1:]))
        texts.append(f"Report on {subjects[0]}. {body}")
    return texts, [[f"L{j}"] for j in labels[:, 0]]


@pytest.mark.parametrize("n_words", [0, 200, 2000])
def test_front_matter_does_not_pass_for_the_title(n_words):
    tagger, (texts, tags) = TextTagger(k=1, random_state=0).fit(*reports(600)), reports(9)
    front = f"Licence {filler(n_words, 2000, 3000)}\n" * bool(n_words)
    assert precision_at_k(tags, tagger.predict_ranking([front + text for text in texts])) == 1


def test_a_title_that_a_text_cites_is_not_taken_for_its_own():
    texts, tags = reports(618)
    texts = [f"Council of the Union, annual {text}" for text in texts]
    tagger = TextTagger(k=1, random_state=0).fit(texts[18:], tags[18:])
    citing = [f"{text}\n{cited}" for text, cited in zip(texts[:9], texts[9:18], strict=True)]
    assert precision_at_k(tags[:9], tagger.predict_ranking(citing)) == 1


def test_a_compound_is_found_past_the_opening():
    matcher = NameMatcher(k=1).fit(["Katalysator", "Motor"], [["Katalysator"], ["Motor"]])
    late, absent = matcher.predict_pairs(
        ["und " * 300 + "Abgaskatalysatoren", "und " * 300], [0, 1], [0, 0]
    )
    assert late > 10 * absent


@pytest.mark.filterwarnings("ignore:These texts are unlike")
@pytest.mark.parametrize("step", [1, 10])
def test_training_texts_may_have_front_matter_too(step):
    (texts, tags), (new, truth), front = (
        reports(600),
        reports(20),
        f"Licence {filler(200, 2000, 3000)}\n",
    )
    texts[::step] = [front + text for text in texts[::step]]
    tagger = TextTagger(k=1, random_state=0).fit(texts, tags)
    assert min(tagger.score(rows, truth) for rows in (new, [front + t for t in new])) > 0.9
