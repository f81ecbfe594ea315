"""Named encoders, through the real libraries, with tiny models of random weights."""

import os
import pickle
import shutil

import numpy as np
import pytest
from sklearn.preprocessing import normalize

import skxmlc as sk
from skxmlc import NameMatcher, TextEncoder, TextTagger
from skxmlc.text._pretrained import PROBES, Pretrained, shared_notice
from tests.helpers import run_python

library = pytest.importorskip("sentence_transformers")
torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

WORDS = ["cod", "eel", "tax", "pay", "the", "old", "new", "fee", "query", ":"]
NOTICE = "the old fee " * 100


def texts_of(n_words, n_texts=12):
    return list(map(" ".join, np.random.default_rng(0).choice(WORDS[:4], (n_texts, n_words))))


def save_tiny(folder, dtype=torch.float32, prompt=""):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={t: n for n, t in enumerate(tokens)}).save_pretrained(folder)
    parts = [modules.Transformer(str(folder)), modules.Pooling(64)]
    model = library.SentenceTransformer(modules=parts, device="cpu", prompts={"query": prompt})
    model.to(dtype).save(str(folder), create_model_card=False)
    return folder


def by_the_library(folder, texts, n_tokens=512, prompt=""):
    model = library.SentenceTransformer(str(folder), device="cpu")
    model.max_seq_length = n_tokens
    return model.encode(texts, prompt=prompt, normalize_embeddings=True)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.mark.parametrize(("n_words", "reading"), [(9, (2, 32)), (90, (2, 64)), (900, (4, 64))])
def test_the_texts_and_not_the_names_choose_how_much_is_read(tiny, n_words, reading):
    texts, encoder = texts_of(n_words), TextEncoder(tiny, quantize=False)
    y = sk.LabelSets([["a"], ["b"]] * 6, classes=["a", "b", *map(str, range(99))])
    for fitted in (
        TextTagger(encoder=encoder, sources=["names"], cv=2).fit(texts, y).encoder_,
        encoder.fit(texts),
    ):
        assert (fitted.passages_.n_passages, fitted.passages_.n_tokens) == reading


def test_a_long_text_is_the_mean_of_passages_from_its_opening_to_its_end(tiny):
    encoder = TextEncoder(tiny, quantize=False).fit(texts_of(900))
    parts = by_the_library(tiny, [f"{word} " * 62 for word in WORDS[:4]])
    text = "".join(f"{word} " * 250 for word in WORDS[:4])
    expected = normalize([[2.5, 1, 1, 1] @ parts])
    np.testing.assert_allclose(encoder.transform([text]), expected, atol=2e-3)
    short = ["cod tax", "", "eel " * 62]
    np.testing.assert_allclose(encoder.transform(short), by_the_library(tiny, short), atol=1e-5)


@pytest.mark.parametrize("n_words", [9, 900])
def test_front_matter_that_fit_never_saw_hides_no_text(tiny, n_words):
    encoder = TextEncoder(tiny, quantize=False).fit(texts_of(n_words))
    vectors = encoder.transform([NOTICE * 9 + text for text in texts_of(9)])
    assert len(np.unique(vectors.round(4), axis=0)) == 12


def test_reading_starts_where_a_text_is_like_the_training_texts(tiny, tmp_path):
    texts = texts_of(300, 70)
    sk.save_model(TextEncoder(tiny, quantize=False).fit(texts[:60]), tmp_path / "saved")
    encoder, new = sk.load_model(tmp_path / "saved"), texts[60:]
    (notice,), clean = encoder.transform([NOTICE]), encoder.transform(new)
    covered = encoder.transform([NOTICE * 7 + text for text in new])
    assert (
        np.linalg.norm(covered - clean, axis=1) < np.linalg.norm(clean - notice, axis=1) / 4
    ).all()


def test_folds_encode_no_passage_again(tiny, monkeypatch):
    texts, seen, encode = texts_of(301, 90), [], Pretrained.encode
    TextEncoder(tiny, quantize=False).fit_transform(texts)
    monkeypatch.setattr(
        Pretrained, "encode", lambda _, new, **rest: encode(_, seen.extend(new) or new, **rest)
    )
    TextEncoder(tiny, quantize=False).fit(texts[:60]).transform(texts)
    assert len(seen) < 30  # Only a text that now counts as unusual is searched.


def test_a_notice_that_most_texts_open_with_is_skipped_after_saving_too(tiny, tmp_path):
    texts = texts_of(9)
    encoder = TextEncoder(tiny, quantize=False).fit([NOTICE + t for t in texts] + texts[:3])
    sk.save_model(encoder, tmp_path / "saved")
    vectors = sk.load_model(tmp_path / "saved").transform([NOTICE + text for text in texts])
    np.testing.assert_allclose(vectors, by_the_library(tiny, texts), atol=1e-5)
    assert encoder.passages_.n_tokens == 32
    assert not shared_notice([NOTICE + text for text in texts[:5]] * 9 + texts)


@pytest.mark.parametrize("text", ["漁" * 5000, "cod" * 5000, " \ud800" * 999, "." * 40 + " ."])
def test_texts_without_ordinary_words(tiny, text):
    vectors = TextEncoder(tiny, quantize=False).fit_transform([text])
    assert np.linalg.norm(vectors) == pytest.approx(1)


def test_the_prompt_counts_only_for_an_encoder_of_format_3(tmp_path):
    folder, texts = save_tiny(tmp_path, prompt=(prompt := "new " * 18)), texts_of(90)
    encoder = TextEncoder(folder, max_tokens=32, quantize=False).fit(texts)
    expected = by_the_library(folder, texts, 50, prompt)
    np.testing.assert_allclose(encoder.transform(texts), expected, atol=1e-5)
    state = encoder.get_params() | {"model_": str(folder), "revision_": None, "_skxmlc_format": 3}
    (old := TextEncoder.__new__(TextEncoder)).__setstate__(state | {"_probes": encoder._probes})
    found = pickle.loads(pickle.dumps(old)).transform(texts)
    np.testing.assert_allclose(found, by_the_library(folder, texts, 32, prompt), atol=1e-5)


def test_a_moved_e5_keeps_its_prompt(tiny, tmp_path):
    encoder = TextEncoder(shutil.copytree(tiny, tmp_path / "e5-small"), quantize=False).fit()
    encoder.model_ = shutil.move(encoder.model_, tmp_path / "encoder")
    expected = by_the_library(tiny, ["cod"], prompt="query: ")
    np.testing.assert_allclose(encoder.transform(["cod"]), expected, atol=1e-5)


def test_a_model_is_the_same_in_bfloat16(tmp_path):
    loaded = Pretrained(str(save_tiny(tmp_path, torch.bfloat16)), None, None, "", False, "cpu")
    loaded.model.bfloat16()  # As a GPU runs it.
    coarse = loaded.encode(PROBES)
    np.testing.assert_allclose(np.linalg.norm(coarse, axis=1), 1, atol=1e-6)
    assert loaded.has_probes(coarse) and not loaded.has_probes(coarse[::-1])


def test_a_model_of_words_may_know_no_word_of_a_text(tmp_path):
    weights = np.random.default_rng(0).normal(size=(len(WORDS) + 1, 8)).astype(np.float32)
    cutter = modules.tokenizer.WhitespaceTokenizer(["PADDING_TOKEN", *WORDS], stop_words=[])
    parts = [modules.WordEmbeddings(cutter, weights), modules.Pooling(8)]
    library.SentenceTransformer(modules=parts).save(str(tmp_path), create_model_card=False)
    encoder = TextEncoder(tmp_path).fit()
    np.testing.assert_allclose(encoder.transform(["cod"]), normalize(weights[1:2]), atol=1e-6)
    assert not encoder.transform(["unknown"]).any()
    assert NameMatcher(tmp_path, k=1).fit(["cod", "x"], [["cod"], ["eel"]]).predict(["eel"])[0] == [
        "eel"
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork.")
def test_a_model_in_the_librarys_home_gives_the_same_vectors_after_a_fork(tiny, tmp_path):
    repository = tmp_path / "models--invented--tiny"
    shutil.copytree(tiny, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    program = f"""
import os, signal
os.environ.update(SENTENCE_TRANSFORMERS_HOME={str(tmp_path)!r}, HF_HUB_OFFLINE="1")
import numpy, torch
from skxmlc import TextEncoder
torch.set_num_threads(2)
encoder = TextEncoder("invented/tiny").fit()
before = encoder.transform(texts := {texts_of(20, 300)})
if not (child := os.fork()):
    signal.alarm(60)
    after = encoder.transform([text.upper() for text in texts])
    raise SystemExit(not numpy.allclose(after, before, atol=1e-5))
print(os.waitpid(child, 0)[1], encoder._same_model().is_int8)
"""
    assert run_python(program).split() == ["0", "True"]
