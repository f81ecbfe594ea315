from pathlib import Path

from skxmlc import explain, load_model
from skxmlc.datasets import load_texts


def test_a_model_that_is_built_on_another_saves_updates_and_explains(skxmlc):
    Path("own.csv").write_text(Path("test.csv").read_text().replace("tag01", "own01"))
    skxmlc("train own.csv --base tagger.skxmlc --model both.skxmlc -k 3 --jobs 1 -q")
    skxmlc("update own.csv --model both.skxmlc -q")
    model = load_model("both.skxmlc")
    assert {"own01", "tag01", "tag29"} <= set(model.classes_) and model.n_samples_fit_ == 120
    assert "base" in [
        one.source for one in explain(model, load_texts("own.csv"), ["tag00"])[0].evidence
    ]
    for flags, message in [
        ("--base features.skxmlc --model x.skxmlc", "takes features"),
        ("--base tagger.skxmlc --plain-tree --model x.skxmlc", "builds a tagger"),
        ("--base tagger.skxmlc --model tagger.skxmlc", "tagger.skxmlc"),
    ]:
        assert message in skxmlc(f"train own.csv {flags} -q", 1).err


def test_training_rows_are_counted(skxmlc):
    train, test = (Path(f"{part}.csv").read_text().splitlines(True) for part in ("train", "test"))
    Path("leaky.csv").write_text("".join(test + train[1:8]))
    assert "trained on 7 of these 67" in skxmlc("evaluate leaky.csv --model tagger.skxmlc").err
    assert "trained on 7 of these 67" in skxmlc("compare train.csv leaky.csv -q --jobs 1").err
    assert "about 300 of these 300" in skxmlc("evaluate train.txt --model features.skxmlc").err
    assert "trained on" not in skxmlc("evaluate test.csv --model tagger.skxmlc").err


def test_a_base_gives_only_the_labels_of_the_vocabulary(skxmlc):
    Path("own.csv").write_text(Path("test.csv").read_text().replace("tag01", "own01"))
    Path("own.tsv").write_text(Path("labels.tsv").read_text().replace("tag01", "own01"))
    skxmlc("train own.csv --base tagger.skxmlc --vocabulary own.tsv --model m.skxmlc --jobs 1 -q")
    model, texts = load_model("m.skxmlc"), load_texts("train.csv")
    assert "tag01" not in {label for row in model.predict_ranking(texts, 20) for label in row}
    assert "base/tree" in [one.source for one in explain(model, texts[:1])[0].evidence]
    assert "tag01" not in skxmlc("evaluate test.csv --model m.skxmlc").out
