"""Every entry point that takes something for each label gives one answer for every container.

The answer for bare numbers in column order is the reference. Each entry is also shown to depend on
the order of those numbers, so that reading a container by position cannot pass.
"""

import unicodedata
import warnings
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skxmlc import (
    BCAPredictor,
    CandidateStacker,
    FrankWolfeClassifier,
    LabelSets,
    LabelTree,
    LabelVocabulary,
    PLTClassifier,
    PrecisionThreshold,
    Ranking,
    TailCalibrator,
    TextTagger,
    TopKReweighter,
    Utility,
    explain,
    inference,
    metrics,
    predict_ranking,
)
from skxmlc.inference import GreedyStream
from skxmlc.model_selection import tradeoff_curve

IDS = ["art", "cod", "eel", "law", "tax"]
ORDER = [3, 0, 4, 1, 2]
RNG = np.random.RandomState(0)
P = RNG.uniform(0.02, 0.98, (120, 5)) ** np.array([1, 3, 0.5, 2, 4])
Y = (RNG.uniform(size=P.shape) < P).astype(int)
y, TABLE = LabelSets(Y, classes=IDS), pd.DataFrame(P, columns=IDS)
SHARES, COUNTS = np.array([0.9, 0.1, 0.6, 0.3, 0.2]), np.array([90, 2, 60, 35, 28])
FLAGS = np.array([False, False, True, True, False])
SEEDED = {"k": 2, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def tree():
    return PLTClassifier(**SEEDED).fit(P, y)


@cache
def mixture():
    return inference.frank_wolfe(TABLE, y, k=2, max_iter=3).mixture


def rule(kind, **options):
    seeded = {"random_state": 0} | options
    return kind("precomputed", k=2, **seeded)


def ranked(model, X=TABLE, **options):
    ranking = model.predict_ranking(X, **options)
    return ranking.labels, ranking.scores


def decided(function, proba=TABLE, **options):
    return function(proba, k=2, **options).ranking.labels


def observed(proba=P, truth=y):
    stream = GreedyStream(k=2, classes=IDS)
    stream.observe(proba, stream.predict(proba), truth)
    return stream.predict(proba).scores


def plotting():
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot as plt

    from skxmlc import plotting

    plt.close("all")
    return plotting


def reliability(truth=y, proba=P, counts=COUNTS):
    display = plotting().ReliabilityDisplay
    return display.from_predictions(truth, proba, label_counts=counts, classes=IDS).curves


def by_frequency(counts):
    display = plotting().MetricByFrequencyDisplay
    return display.from_predictions(y, {"a": TABLE}, k=2, label_counts=counts).values


def updated(truth):
    return ranked(clone(tree()).fit(P, y).partial_fit(P[::-1], truth), P)


def weighted(slopes):
    return inference.reweighted_top_k(TABLE, k=2, slopes=slopes).labels


def metric(name, **fixed):
    return lambda argument: (
        lambda v: getattr(metrics, name)(y, TABLE, k=2, **fixed, **{argument: v})
    )


def huffman(counts):
    built = LabelTree.huffman(counts, classes=IDS, arity=2)
    return built.parents, built.columns


GAINS = np.column_stack([0 * SHARES, -SHARES / 9, 0 * SHARES, SHARES])
NUMBERS = {
    "threshold": (
        SHARES,
        lambda v: ranked(PLTClassifier(k=None, threshold=v, random_state=0).fit(P, y), P),
    ),
    "tree propensities": (
        SHARES,
        lambda v: ranked(PLTClassifier(propensities=v, **SEEDED).fit(P, y), P),
    ),
    "tree slopes": (SHARES, lambda v: tree().predict_top_gains(P, slopes=v).labels),
    "tree offsets": (SHARES, lambda v: tree().predict_top_gains(P, slopes=1, offsets=v).labels),
    "slopes": (SHARES, weighted),
    "offsets": (SHARES, lambda v: inference.reweighted_top_k(TABLE, k=2, offsets=v).labels),
    "weighting": (SHARES, lambda v: ranked(rule(TopKReweighter, weighting=v).fit(TABLE, y))),
    "label_weighting": (COUNTS, lambda v: weighted(inference.label_weighting("log", v, 120)[0])),
    "label_propensities": (COUNTS, lambda v: weighted(metrics.label_propensities(v, 120))),
    "power_law": (COUNTS, lambda v: weighted(metrics.power_law_propensities(v, 120))),
    "greedy priors": (SHARES, lambda v: decided(inference.greedy, priors=v)),
    "ascent priors": (
        SHARES,
        lambda v: decided(inference.block_coordinate_ascent, priors=v, random_state=0),
    ),
    "stream priors": (SHARES, lambda v: GreedyStream(k=2, priors=v).predict(TABLE).scores),
    "frank_wolfe priors": (
        SHARES,
        lambda v: (
            inference.frank_wolfe(TABLE, y, k=2, priors=v, counts="pooled", max_iter=2).history
        ),
    ),
    "tree floors": (SHARES, lambda v: ranked(tree(), P, min_proba=v)),
    "search floors": (SHARES, lambda v: tree().predict_top_gains(P, 1, min_proba=v).labels),
    "rule floors": (SHARES, lambda v: ranked(rule(BCAPredictor).fit(TABLE, y), min_proba=v)),
    "greedy floors": (SHARES, lambda v: decided(inference.greedy, min_proba=v)),
    "mixture floors": (
        SHARES,
        lambda v: mixture().predict(TABLE, min_proba=v, random_state=0).labels,
    ),
    "stream floors": (SHARES, lambda v: GreedyStream(k=2).predict(TABLE, min_proba=v).labels),
    "explain floors": (
        SHARES,
        lambda v: [e.status for e in explain(tree(), P[:3], labels=IDS, min_proba=v)],
    ),
    "caps": (COUNTS + 10, lambda v: decided(inference.greedy, max_per_label=v, at_most=True)),
    "stream caps": (
        COUNTS + 10,
        lambda v: GreedyStream(k=2, max_per_label=v, at_most=True).predict(TABLE).labels,
    ),
    "rule caps": (
        COUNTS + 10,
        lambda v: ranked(rule(BCAPredictor, max_per_label=v, at_most=True).fit(TABLE, y)),
    ),
    "utility weights": (
        SHARES,
        lambda v: decided(inference.greedy, utility=Utility("precision", label_weights=v)),
    ),
    "utility propensities": (
        SHARES,
        lambda v: metrics.utility_at_k(y, TABLE, k=2, utility=Utility("psp", propensities=v)),
    ),
    "calibrator counts": (
        COUNTS,
        lambda v: ranked(rule(TailCalibrator, label_counts=v).fit(TABLE, y)),
    ),
    "blend counts": (
        COUNTS,
        lambda v: rule(CandidateStacker, label_counts=v).fit([P, P**2], y).label_counts_,
    ),
    "precision weights": (SHARES, metric("precision_at_k")("label_weights")),
    "ndcg weights": (SHARES, metric("ndcg_at_k")("label_weights")),
    "psp": (SHARES, metric("psp_at_k")("propensities")),
    "psndcg": (SHARES, metric("psndcg_at_k")("propensities")),
    "unbiased gain": (SHARES, metric("unbiased_gain_at_k", gains=GAINS)("propensities")),
    "unbiased loss": (SHARES, lambda v: metrics.unbiased_log_loss(y, P, propensities=v)),
    "report counts": (COUNTS, metric("report_at_k")("label_counts")),
    "label_report counts": (
        COUNTS,
        lambda v: metrics.label_report(y, TABLE, k=2, label_counts=v).to_dict(),
    ),
    "reliability counts": (COUNTS, lambda v: reliability(counts=v)),
    "frequency counts": (COUNTS, by_frequency),
    "huffman": (COUNTS, huffman),
}
MASKS = {
    "tree exclude": (FLAGS, lambda v: ranked(tree(), P, exclude=v)),
    "function exclude": (FLAGS, lambda v: predict_ranking(tree(), P, exclude=v).labels),
    "rule exclude": (FLAGS, lambda v: ranked(rule(TopKReweighter).fit(TABLE, y), exclude=v)),
    "greedy exclude": (FLAGS, lambda v: decided(inference.greedy, exclude=v)),
    "stream exclude": (FLAGS, lambda v: GreedyStream(k=2).predict(TABLE, exclude=v).labels),
    "metric exclude": (FLAGS, metric("recall_at_k")("exclude")),
    "explain": (FLAGS, lambda v: [e.label for e in explain(tree(), P[:1], labels=v)]),
}
INDICATORS = {
    "LabelSets": (Y, lambda v: LabelSets(v, classes=IDS).tolist()),
    "row exclude": (Y, lambda v: ranked(tree(), P, exclude=v)),
    "score": (Y, lambda v: tree().score(P, v)),
    "y_true": (Y, lambda v: metrics.macro_f1_at_k(v, TABLE, k=2)),
    "compare_at_k": (Y, lambda v: metrics.compare_at_k(v, TABLE, 1 - TABLE, **SEEDED).difference),
    "y_pred": (Y, lambda v: metrics.macro_f1_at_k(y, v, k=None)),
    "partial_fit": (Y, updated),
    "observed truth": (Y, lambda v: observed(truth=v)),
    "reliability truth": (Y, lambda v: reliability(truth=v)),
    "frank_wolfe truth": (Y, lambda v: inference.frank_wolfe(TABLE, v, k=2, max_iter=2).history),
    "rule truth": (Y, lambda v: ranked(rule(TopKReweighter).fit(TABLE, v))),
    "frozen truth": (Y, lambda v: ranked(TailCalibrator(FrozenEstimator(tree())).fit(P, v), P)),
}
SCORES = {
    "top k": (P, lambda v: inference.reweighted_top_k(v, k=2, classes=IDS).labels),
    "greedy": (P, lambda v: decided(inference.greedy, v, classes=IDS)),
    "ascent": (
        P,
        lambda v: decided(inference.block_coordinate_ascent, v, classes=IDS, random_state=0),
    ),
    "stream": (P, observed),
    "mixture": (P, lambda v: mixture().predict(v, random_state=0).scores),
    "frank_wolfe": (P, lambda v: inference.frank_wolfe(v, y, k=2, max_iter=2).history),
    "promise": (P, lambda v: inference.precision_threshold(v, y, precision=0.6).threshold),
    "tradeoff": (P, lambda v: tradeoff_curve(v, y, macro_weights=[0.5], **SEEDED).utility),
    "loss": (P, lambda v: metrics.unbiased_log_loss(y, v, propensities=0.5)),
    "reliability": (P, lambda v: reliability(proba=v)),
    "scores as y_pred": (P, lambda v: metrics.ndcg_at_k(y, v, k=2)),
    "reweighter": (P, lambda v: ranked(rule(TopKReweighter).fit(P, y), v)),
    "balancer": (P, lambda v: ranked(rule(BCAPredictor).fit(P, y), v)),
    "calibrator": (P, lambda v: ranked(rule(TailCalibrator).fit(P, y), v)),
    "threshold rule": (P, lambda v: ranked(rule(PrecisionThreshold, precision=0.6).fit(P, y), v)),
    "tuned rule": (P, lambda v: ranked(rule(FrankWolfeClassifier, max_iter=2).fit(P, y), v)),
    "blend": (P, lambda v: ranked(rule(CandidateStacker).fit([P, P**2], y), [v, P**2])),
    "named blend": (
        P,
        lambda v: ranked(rule(CandidateStacker).fit({"a": P, "b": P**2}, y), {"b": P**2, "a": v}),
    ),
}
MATRICES = {"row propensities": (P, metric("psp_at_k")("propensities"))}
# A label that the other side lacks is ordinary here, and only a respelling is pointed out.
OPEN = {"score", "y_true", "compare_at_k", "y_pred", "partial_fit", "scores as y_pred", "tradeoff"}


def frame(values, ids):
    return pd.DataFrame(values, columns=ids)


def ranking(values, ids):
    best = np.argsort(-values, axis=1)
    return Ranking(best, np.take_along_axis(values, best, axis=1), ids)


def search_result(values):
    found = ranking(values, IDS)
    return found.indices, found.scores


# For each table, the containers without keys and those with them.
CONTAINERS = [
    (
        NUMBERS,
        {"list": list, "series": pd.Series},
        {
            "dict": lambda values, ids: dict(zip(ids, values, strict=True)),
            "series": pd.Series,
            "column": lambda values, ids: pd.DataFrame({"value": values}, index=ids),
            "row": lambda values, ids: frame([values], ids),
        },
    ),
    (
        MASKS,
        {"list": list, "series": pd.Series},
        {"series": pd.Series, "ids": lambda flags, ids: list(np.array(ids)[flags])},
    ),
    (
        INDICATORS,
        {"sparse": sp.csr_array, "frame": pd.DataFrame},
        {"frame": frame, "sets": LabelSets},
    ),
    (
        SCORES,
        {"sparse": sp.csr_array, "frame": pd.DataFrame, "search": search_result},
        {"frame": frame, "ranking": ranking},
    ),
    (MATRICES, {"sparse": sp.csr_array}, {"frame": frame}),
]
ENTRIES = {name: (*table[name], *forms) for table, *forms in CONTAINERS for name in table}


def same(first, second):
    if isinstance(first, dict):
        return list(first) == list(second) and same([*first.values()], [*second.values()])
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, float | np.ndarray):
        return np.shape(first) == np.shape(second) and np.allclose(first, second, equal_nan=True)
    return first == second


def complaint(call, values):
    """Return all that a call said, in warnings or in a refusal."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            call(values)
        except ValueError as error:
            return str(error)
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_container_gives_one_answer(entry):
    values, call, bare, keyed = ENTRIES[entry]
    wanted, shuffled, ids = call(values), values[..., ORDER], [IDS[at] for at in ORDER]
    assert not same(call(shuffled), wanted)
    assert complaint(call, values[..., :4]) != complaint(call, values)
    for name, wrap in bare.items():
        assert same(call(wrap(values)), wanted), f"bare {name}"
    stranger = "Eel" if entry in OPEN else "elk"
    for name, wrap in keyed.items():
        assert same(call(wrap(values, IDS)), wanted), name
        assert same(call(wrap(shuffled, ids)), wanted), f"reordered {name}"
        said = complaint(call, wrap(shuffled, [stranger if key == "eel" else key for key in ids]))
        assert "'eel'" in said or repr(stranger) in said, f"{name} with an unknown key"


def test_a_tree_is_matched_to_the_labels_of_y():
    def fitted(ids):
        counts = dict(zip(ids, COUNTS[ORDER], strict=True))
        return PLTClassifier(tree=LabelTree.huffman(counts, arity=2), **SEEDED)

    ids = [IDS[at] for at in ORDER]
    straight = PLTClassifier(tree=LabelTree.huffman(COUNTS, arity=2), **SEEDED).fit(P, y)
    found, wanted = (model.predict_proba(P) for model in (fitted(ids).fit(P, y), straight))
    assert abs(found - wanted).max() < 1e-6
    with pytest.raises(ValueError, match="lacks these labels of y: 'eel'"):
        fitted(["elk" if key == "eel" else key for key in ids]).fit(P, y)


@pytest.mark.parametrize("headings", [list("vwxyz"), [*IDS[:4], "duty"]])
def test_classes_still_rename_a_frame_but_say_so(headings):
    with pytest.warns(UserWarning, match="by position"):
        assert LabelSets(frame(Y, headings), classes=IDS) == y
    with pytest.warns(UserWarning, match="by position"):
        assert decided(inference.greedy, frame(P, headings), classes=IDS) == decided(
            inference.greedy
        )


def test_headings_that_count_the_columns_are_renamed_by_numeric_classes():
    with pytest.warns(UserWarning, match="by position"):
        renamed = LabelSets(frame(Y, list("01234")), classes=[1, 2, 3, 4, 5])
    np.testing.assert_array_equal(renamed.to_indicator().toarray(), Y)


def test_keys_that_can_only_go_by_position_say_so():
    with pytest.warns(UserWarning, match="by position"):
        assert weighted(pd.Series(SHARES, index=[3, 8, 9, 12, 20])) == weighted(SHARES)
    with pytest.warns(UserWarning, match="by position.*only column numbers"):
        barred = inference.reweighted_top_k(P, k=3, exclude=pd.Series(FLAGS, index=IDS))
    assert set(barred.indices.ravel()) == {0, 1, 4}


def test_a_row_of_gains_is_not_keyed_by_label():
    gains = frame([[0, -1, 0, 2]], ["tn", "fp", "fn", "tp"])
    given, wanted = (Utility("gain", gains=v) for v in (gains, gains.to_numpy()))
    assert decided(inference.greedy, utility=given) == decided(inference.greedy, utility=wanted)


@cache
def tagger():
    rows = [["café"], ["salt tax"]] * 20
    return TextTagger(k=1, random_state=0).fit(["cod quota", "salt duty"] * 20, rows)


@pytest.mark.parametrize(
    "call",
    [
        LabelVocabulary,
        lambda table: LabelSets([["p7"]], classes=table),
        lambda table: inference.greedy(P[:, :2], k=1, classes=table),
        lambda table: PLTClassifier().partial_fit(P, y, classes=table),
        lambda table: tagger().add_labels(table),
    ],
)
def test_a_table_is_not_taken_for_its_header(call):
    with pytest.raises(ValueError, match=r"is a table.*load_vocabulary"):
        call(pd.DataFrame({"id": ["p7"], "name": ["beekeeping"]}))


def test_an_indicator_as_classes_gives_its_headings():
    with pytest.warns(UserWarning, match="headings are taken as the labels"):
        assert LabelSets([["cod"]], classes=frame(Y, IDS)).classes.tolist() == IDS


@pytest.mark.parametrize("twin", [unicodedata.normalize("NFD", "café"), "Café", " salt  tax"])
def test_an_update_names_a_respelt_label(twin):
    model = PLTClassifier(k=1).fit(P[:4], [["café"], ["salt tax"]] * 2)
    for update in (
        lambda: deepcopy(model).partial_fit(P[:1], [[twin]]),
        lambda: deepcopy(model).partial_fit(P[:1], [["café"]], classes=[twin]),
        lambda: deepcopy(tagger()).partial_fit(["cod quota"], [[twin]]),
        lambda: deepcopy(tagger()).add_labels([twin]),
    ):
        with pytest.warns(UserWarning, match="1 of the new labels only respell another"):
            assert update().classes_[-1] == twin
    assert "respell" not in complaint(lambda rows: model.partial_fit(P[:1], rows), [["tea"]])


def test_a_stream_refuses_a_ranking_of_other_columns():
    stream = GreedyStream(k=2, classes=IDS)
    stream.predict(P)
    with pytest.raises(ValueError, match="what this stream's predict returned"):
        stream.observe(P, ranking(P, IDS[::-1]), y)
