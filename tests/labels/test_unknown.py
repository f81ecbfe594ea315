"""A file may give labels by name, and those that the vocabulary lacks can be dropped."""

import io

import pytest

from skxmlc import LabelSets, LabelVocabulary
from skxmlc.datasets import load_table

LABELS = LabelVocabulary(
    [1, 2, 3, 4, 5, 6, 7, 8],
    names=["café", "bank", "bank", "1984", "cod", "cod", "ling", "fish"],
    synonyms={1: ["bistro", "fish"]},
    retired=[5],
    replaced_by={7: 8, 99: 1},
)


def read(*cells, **options):
    table = "text,labels\n" + "".join(f"a text,{cell}\n" for cell in cells)
    return load_table(io.StringIO(table), LABELS, label_separator="|", **options)[1].tolist()


def test_a_name_that_one_label_has_stands_for_its_id(tmp_path):
    assert read("cafe\u0301|2", "bistro", "fish", "cod", "ling", "99") == [
        [1, 2], [1], [8], [6], [8], [1],
    ]  # fmt: skip
    (tmp_path / "a.txt").write_text("A text")
    (tmp_path / "a.key").write_text("cod\nfish\n")
    assert load_table(tmp_path, LABELS)[1].tolist() == [[6, 8]]


@pytest.mark.parametrize(
    ("label", "hint"), [("bank", "2 or 3 for 'bank'"), ("1984", ""), ("zz", "")]
)
def test_any_other_is_refused_with_the_option_that_drops_it(label, hint):
    with pytest.raises(ValueError, match=f"line 3: .*'{label}'.*{hint}.*drop_unknown=True"):
        read("1", label)


def test_dropping_is_counted():
    counted = r"2 labels .*\('zz', 'bank'\), with 3 of the 5 uses .* leaves 1 row without"
    with pytest.warns(UserWarning, match=counted):
        assert read("1|zz", "zz|bank", "fish", drop_unknown=True) == [[1], [], [8]]
    with pytest.warns(UserWarning, match="Dropped 1 label"):
        assert LabelSets([{99, 50}, (2,)], LABELS, drop_unknown=True).tolist() == [[1], [2]]
    with pytest.raises(ValueError, match="has none of these labels"):
        read("zz", drop_unknown=True)
