"""Put another system's scores, and what is known of its labels, through a rule."""

from argparse import Namespace
from typing import Any

from sklearn.frozen import FrozenEstimator

from skxmlc._core.checks import check_probabilities
from skxmlc._core.sparse import column_sums
from skxmlc.cli._inputs import read_classes, read_data
from skxmlc.datasets import load_scores
from skxmlc.inference import block_coordinate_ascent, label_weighting, reweighted_top_k
from skxmlc.labels import LabelSets, LabelVocabulary, Ranking, column_numbers, read_target
from skxmlc.meta import FrankWolfeClassifier, TailCalibrator


def _labels(args: Namespace, path: str, classes: Any, n_labels: int) -> LabelSets:
    """Columns follow `classes`; or else the numbers, or the sorted names, of this file."""
    _, y = read_data(args, path, classes=read_classes(args))
    if classes is None:
        numbers = column_numbers(n_labels)
        fitting = (numbers.columns_of(y.classes) >= 0).all()
        if not fitting and y.classes.dtype.kind == "i":
            raise ValueError(
                f"{path} has labels up to {y.classes.max()}, but the columns of {args.scores} "
                f"count from 0 to {n_labels - 1}."
            )
        classes = LabelVocabulary(numbers.ids) if fitting else y.vocabulary
    if len(classes) != n_labels:
        raise ValueError(
            f"There are {len(classes)} label names, but {args.scores} has {n_labels} columns. List "
            "every column's name, in order, with --classes."
        )
    return read_target(y).on_labels(classes).as_label_sets()


def rerank_scores(args: Namespace) -> Ranking:
    if args.rule == "frank-wolfe" and not args.held_out:
        raise ValueError("--rule frank-wolfe needs --held-out SCORES DATA to tune on.")
    if args.rule == "reweight" and not (args.train or args.held_out):
        raise ValueError("--rule reweight needs label counts: give --train DATA.")
    classes: Any = read_classes(args)
    proba = scores = load_scores(args.scores, n_labels=classes and len(classes))
    n_labels, counts, n_rows = proba.shape[1], None, 0
    if args.train:
        y = _labels(args, args.train, classes, n_labels)
        classes, counts, n_rows = y.vocabulary, column_sums(y.to_indicator()), len(y)
    if args.held_out:
        held_out, y = (
            load_scores(args.held_out[0], n_labels=n_labels),
            _labels(args, args.held_out[1], classes, n_labels),
        )
        if held_out.shape[0] != len(y):
            raise ValueError(
                f"{args.held_out[0]} has {held_out.shape[0]} rows, but "
                f"{args.held_out[1]} has {len(y)}."
            )
        calibrator = TailCalibrator("precomputed", label_counts=counts, random_state=args.seed).fit(
            held_out, y
        )
        proba, classes = calibrator.predict_proba(proba), y.vocabulary
        if counts is None:
            counts, n_rows = calibrator.label_counts_, len(y)
    try:
        check_probabilities(proba.data, args.scores)
    except ValueError:
        raise ValueError(
            f"{args.scores} holds scores outside [0, 1]. Give --held-out SCORES DATA to turn them "
            "into probabilities."
        ) from None
    goal = {
        "k": args.k,
        "utility": args.utility,
        "macro_weight": args.macro_weight,
        "random_state": args.seed,
    }
    if args.rule == "frank-wolfe":
        ranking = (
            FrankWolfeClassifier(FrozenEstimator(calibrator), **goal)
            .fit(held_out, y)
            .predict_ranking(scores)
        )
    elif args.rule == "bca":
        priors = None if counts is None else counts / n_rows
        ranking = block_coordinate_ascent(proba, priors=priors, classes=classes, **goal).ranking
    else:
        slopes, offsets = (
            label_weighting(args.weighting, counts, n_rows) if args.rule == "reweight" else (1, 0)
        )
        ranking = reweighted_top_k(proba, k=args.k, slopes=slopes, offsets=offsets, classes=classes)
    return ranking
