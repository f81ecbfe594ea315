import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from skxmlc._core.records import Records

rng = np.random.default_rng(0)


def texts_of(n_words, n_rows=300):
    return [" ".join(f"w{w}" for w in row) for row in rng.integers(5000, size=(n_rows, n_words))]


SHORT, LONG = texts_of(8), texts_of(300)
DENSE, NARROW = rng.normal(100, 1, (300, 40)), rng.random((300, 3))
SPARSE = sp.csr_array(rng.random((300, 500)) * (rng.random((300, 500)) < 0.05))
FRAME = pd.DataFrame({"title": SHORT, "year": rng.integers(1900, 2000, 300)})
CHINESE = ["".join(map(chr, row)) for row in rng.integers(0x4E00, 0x5E00, (300, 15))]
COPIES = {
    "full stop": (SHORT, [text.upper() + "." for text in SHORT]),
    "edition": (SHORT, [text + " (2nd ed.)" for text in SHORT]),
    "shortened": (LONG, [text[: len(text) * 19 // 20] for text in LONG]),
    "unspaced": (CHINESE, [text + "版" for text in CHINESE]),
    "noise": (DENSE, DENSE + rng.normal(0, 0.005, DENSE.shape)),
    "narrow": (NARROW, NARROW.astype("f4")),
    "rescaled": (SPARSE, SPARSE * 1.02),
    "table": (FRAME, FRAME.assign(year=FRAME.year + 1)),
}


def joined(first, second):
    if isinstance(first, list):
        return first + second
    stack = sp.vstack if sp.issparse(first) else np.vstack if first is not FRAME else pd.concat
    return stack([first, second])


@pytest.mark.parametrize("name", COPIES)
def test_near_copies_are_one_record_and_other_rows_are_not(name):
    rows, copies = COPIES[name]
    firsts = Records(joined(rows, copies)).first_copies()
    assert firsts[:300].tolist() == list(range(300))
    assert (firsts[300:] == np.arange(300)).mean() > 0.97


@pytest.mark.parametrize("name", COPIES)
def test_a_model_knows_its_rows_again(name):
    rows, copies = COPIES[name]
    seen = Records(rows[:100]).with_more(rows[100:200]).repeats_in(copies)
    assert seen[:200].mean() > 0.97 and not seen[200:].any()


def test_empty_rows_templates_and_a_few_kinds_are_no_copies():
    template = [f"Study of a landscape in graphite on blue paper, number {n}" for n in range(300)]
    for rows in (
        [""] * 50 + SHORT,
        ["cod", "tax"] * 50,
        [f"a{n % 9} b{n % 7}" for n in range(999)],
        template + SHORT,
    ):
        assert np.bincount(Records(rows).first_copies()).max() <= 12


def test_signatures_never_change():
    assert Records(["Cod quotas"]).signatures[0, :4].tolist() == [161, 185, 136, 5]


def test_within_a_template_the_labels_tell_copies_apart():
    template = [f"Study of a landscape in graphite on blue paper, number {n}" for n in range(300)]
    labels = sp.vstack([sp.eye_array(300, format="csr")] * 2)
    firsts = Records(template + [f"{text}, 2nd" for text in template]).first_copies(labels)
    assert firsts.tolist() == 2 * list(range(300))


@pytest.mark.parametrize("kind", ["sentinels", "skewed", "footer"])
def test_new_rows_that_look_alike_are_not_taken_for_seen(kind):
    rows = {
        "sentinels": np.where(rng.random((900, 12)) < 0.02, -999, rng.normal(size=(900, 12))),
        "skewed": rng.lognormal(0, 2.5, (900, 10)),
        "footer": [f"{text} {LONG[0]}" for text in texts_of(20, 900)],
    }[kind]
    assert Records(rows[:600]).share_of(rows[600:]) < 0.01
    assert len(set(Records(rows).first_copies())) > 850


def test_a_few_long_texts_are_copies_however_few():
    assert Records(LONG[:5] * 20).first_copies().tolist() == [0, 1, 2, 3, 4] * 20


@pytest.mark.parametrize("X", [SHORT * 4, sp.vstack([SPARSE] * 60), np.tile(DENSE, (30, 1))])
def test_threads_give_the_same_signatures(X):
    alone = Records(X).signatures
    np.testing.assert_array_equal(Records(X, n_jobs=3).signatures, alone)
    np.testing.assert_array_equal(alone[-300:], alone[:300])
