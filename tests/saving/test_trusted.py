import enum
import multiprocessing
import re
import sys
import threading
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from skxmlc import PLTClassifier, TopKReweighter, load_model, save_model
from skxmlc.cli._main import main
from tests.saving.test_model_files import TAGS, TEXTS, rewrite


class Words(TransformerMixin, BaseEstimator):
    def fit(self, texts, y=None):
        self.counts_ = Counter(" ".join(texts).split())
        self.weights_ = 1 / np.sqrt(list(self.counts_.values()))
        return self

    def transform(self, texts):
        return self.weights_ * [[word in text for word in self.counts_] for text in texts]


class Subclass(PLTClassifier):
    pass


@dataclass
class Plain:
    value: object

    @dataclass(slots=True)
    class Slotted:
        value: object


@dataclass(frozen=True, slots=True)
class Frozen:
    value: object


@dataclass
class Locked:
    value: object

    def __post_init__(self):
        self.lock = threading.Lock()

    def __getstate__(self):
        return self.value

    def __setstate__(self, state):
        self.__init__(state)


class Empty:
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skxmlc"


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    ("base", "cls"),
    [(Subclass(), Subclass), (OneVsRestClassifier(MultinomialNB()), MultinomialNB)],
)
def test_a_model_with_other_classes_predicts_the_same(base, cls, mapped, path):
    model = make_pipeline(Words(), TopKReweighter(base, k=2)).fit(TEXTS, TAGS)
    save_model(model, path)
    loaded = load_model(path, mmap=mapped, trusted=[Words, cls])
    assert (loaded.predict_proba(TEXTS) != model.predict_proba(TEXTS)).nnz == 0
    assert repr(loaded) == repr(model) and loaded[0].counts_.most_common(1) == [("cod", 12)]


def test_each_way_to_keep_state_is_restored(path):
    @dataclass
    class Local:
        value: object

    shared = Plain(Plain.Slotted({Frozen(1): Local(Locked)}))
    values = [shared, Locked(0), Locked((1, 2)), Locked({3: 4}), shared]
    save_model([*values, Empty()], path)
    *loaded, empty = load_model(path, trusted=[Plain, Plain.Slotted, Frozen, Local, Locked, Empty])
    assert loaded == values and loaded[0] is loaded[-1] and not loaded[1].lock.locked()
    assert type(empty) is Empty


def test_nothing_is_imported_or_made_until_every_class_is_trusted(path, monkeypatch):
    source = "class Outer:\n    class Inner:\n        pass\n"
    (path.parent / "their_module.py").write_text(source)
    monkeypatch.syspath_prepend(path.parent)
    from their_module import Outer

    save_model([PLTClassifier(), Locked(1), Outer.Inner(), Outer, Ridge()], path)
    del sys.modules["their_module"]
    made = []
    for cls in PLTClassifier, Locked:
        monkeypatch.setattr(cls, "__setstate__", lambda self, state: made.append(type(self)))
    names = "sklearn.linear_model.Ridge, their_module.Outer, their_module.Outer.Inner"
    with pytest.raises(ValueError, match=f"code: {names}\\. ") as error:
        load_model(path, trusted=[Locked])
    assert made == [] and "their_module" not in sys.modules

    advised = re.findall("'(.*?)'", str(error.value))
    loaded = load_model(path, trusted=[Locked, *(name for name in advised if "Locked" not in name)])
    assert made == [PLTClassifier, Locked] and len(advised) == 4
    assert type(loaded[2]) is loaded[3].Inner is sys.modules.pop("their_module").Outer.Inner


def test_a_name_that_the_first_search_misses_is_still_refused(path):
    save_model(Locked(1), path)
    rewrite(path, "model.json", lambda content: content.replace(b'{"object"', b'{ "object"'))
    with pytest.raises(ValueError, match=r"content is wrong.*Locked"):
        load_model(path)


def test_only_a_scripts_class_is_matched_across_modules(path):
    def named(module):
        return type("Mine", (), {"__module__": module})

    save_model(named("__main__")(), path)
    assert type(load_model(path, trusted=[cls := named("mine")])) is cls
    with pytest.raises(ValueError, match=r"code: __main__\.Mine"):
        load_model(path, trusted=[named("mine"), named("yours")])
    with pytest.raises(ValueError, match="two different classes"):
        load_model(path, trusted=[named("mine"), named("mine")])
    save_model(named("theirs")(), path)
    with pytest.raises(ValueError, match=r"code: theirs\.Mine"):
        load_model(path, trusted=[named("mine")])
    with pytest.raises(TypeError, match=r"model\[1\]: the model has two classes named mine\.Mine"):
        save_model([named("mine")(), named("mine")()], path)


@pytest.mark.parametrize("trusted", [True, Plain, "a.B", [Plain(1)], ["os.system"], ["no.Such"]])
def test_a_wrong_list_of_classes_is_refused(trusted, path):
    save_model(1, path)
    with pytest.raises((TypeError, ValueError), match=r"^trusted (must|has)"):
        load_model(path, trusted=trusted)


class Table(dict, BaseEstimator):
    pass


class Remade:
    def __reduce__(self):
        return Remade, ()


class Unsettable:
    def __getstate__(self):
        return [1]


@pytest.mark.parametrize(
    "part",
    [
        Table(a=1), Remade(), Unsettable(), threading.Lock(), len, iter([]), Words().fit, sys,
        namedtuple("Pair", "a b")(1, 2), enum.Enum("Colour", "red").red, np.ma.array([1]),
        sp.coo_array([[1]]), defaultdict(lambda: 0), pd.Series([1]), multiprocessing.Lock(),
    ],
    ids=lambda part: type(part).__name__,
)  # fmt: skip
def test_what_is_more_than_plain_state_is_refused_with_the_way_to_it(part, path):
    with pytest.raises(TypeError, match=r"Cannot save model\.estimator\.value\['a'\]"):
        save_model(TopKReweighter(Plain({"a": part})), path)
    assert not path.exists()


def test_a_request_for_metadata_is_refused(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=True)
    with pytest.raises(TypeError, match=r"model\._metadata_request"):
        save_model(model, path)


def test_the_command_line_names_the_class_and_the_way_to_open_it(path, capsys):
    save_model(make_pipeline(Words(), TopKReweighter(k=2)), path)
    (texts := path.with_name("texts.csv")).write_text("text\ncod\n")
    assert main(["predict", str(texts), "--model", str(path)]) == 1
    message = capsys.readouterr().err
    assert re.fullmatch(r"skxmlc: error: .*\.Words\. .* in Python with load_model.*\n", message)
