"""The commands that label rows: `predict` with its stream, `explain` and `rerank`."""

import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skxmlc import explanations
from skxmlc._core.messages import warn
from skxmlc._core.sklearn_private import num_samples
from skxmlc.cli import _models as models
from skxmlc.cli._inputs import named_by_flag, read_excluded, read_scores
from skxmlc.cli._outputs import as_json, output_format, records_of, tell, write_labels
from skxmlc.datasets import Data, Scores, Served, read_records, row_of_record
from skxmlc.inference import block_coordinate_ascent, label_weighting, reweighted_top_k
from skxmlc.labels import LabelVocabulary, Ranking, is_collection, preview_names
from skxmlc.meta import BCAPredictor, FrankWolfeClassifier, PrecisionThreshold, TailCalibrator
from skxmlc.stacking import CandidateStacker


def _decision(args: Namespace, served: Served, data: Data, labels: Any) -> dict[str, Any]:
    """Return the budget and the limits that the flags ask for, on these rows."""
    exclude = read_excluded(args, num_samples(data.X), labels, served.width).for_rule
    exclude = served.with_disliked(data, exclude)
    return {"k": args.k or "auto", "exclude": exclude, "min_proba": args.min_proba}


def predict(args: Namespace) -> None:
    form, served = output_format(args, args.output, args.model), models.serve(args)
    estimator = served.estimator
    if args.n_review is not None:
        if not isinstance(estimator, PrecisionThreshold):
            needs = "--review needs a model that was trained or tuned with --precision"
            raise ValueError(f"{needs}, but {args.model} holds a {type(estimator).__name__}.")
        estimator.set_params(n_review=args.n_review)
    tell(args, models.promise_of(estimator)[1])
    if args.stream:
        return _answer_lines(args, served)
    data, labels = served.read(args.data, "rows"), named_by_flag(args, served.labels)
    models.set_verbose(estimator, not args.quiet and num_samples(data.X) > 10_000)
    X, decision = served.inputs(data), _decision(args, served, data, labels)
    ranking = estimator.predict_ranking(X, **decision)
    write_labels(args.output, form, ranking, labels, data.ids, served.width)


def _decider(args: Namespace, estimator: Any) -> Callable[..., Ranking]:
    """Return what decides for one row. BCA needs a whole batch, so its greedy stream stands in."""
    if not isinstance(estimator, BCAPredictor):
        return estimator.predict_ranking
    tell(args, "The rule bca runs as a stream: each answer allows for the earlier ones.")
    stream = estimator.make_stream()
    return lambda X, k, **limits: stream.predict(estimator.predict_candidates(X), k, **limits)


def _answer_lines(args: Namespace, served: Served) -> None:
    """Write one JSON answer for each line of the input, and an error for a bad one."""
    if args.output not in (None, "-") or args.format not in (None, "jsonl"):
        raise ValueError("--stream writes JSON Lines to standard output, so drop -o and --format.")
    source, id_key, decide = served.source, args.id_column or "id", _decider(args, served.estimator)
    n_features = None if source.transformers else served.reader.n_features
    keys = ["text", *(args.text_column or served.options.get("text_column") or [])]
    keys = ["items"] if served.kind == "log" else ["features"] if n_features else keys
    labels = named_by_flag(args, served.labels)
    barred = read_excluded(args, 0, labels, None).for_rule

    def answer(record: dict[str, Any]) -> dict[str, Any]:
        X = source.inputs(row_of_record(record, keys, n_features))
        if unused := sorted(record.keys() - {"k", "exclude", "min_proba", id_key, *keys}):
            warn(f"These keys mean nothing here, and are ignored: {preview_names(unused)}.")
        if not is_collection(own := record.get("exclude", [])):
            raise ValueError("'exclude' must be a list of labels.")
        exclude = [*(() if barred is None else barred), *own] or None
        k, min_proba = record.get("k", args.k or "auto"), record.get("min_proba", args.min_proba)
        return next(records_of(decide(X, k, exclude=exclude, min_proba=min_proba), labels, None))

    for row, read in enumerate(read_records(args.data, args.encoding, keys), 1):
        told: dict[str, Any] = {"row": row}
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                record = read()
                told |= {"id": record[id_key]} if id_key in record else {}
                told |= answer(record) | {"row": row}
            except (ValueError, TypeError, OverflowError, MemoryError) as error:
                told["error"] = str(error) or "Out of memory."
        told |= {"warnings": [str(one.message) for one in caught]} if caught else {}
        print(as_json(told), flush=True)


def _id_of(label: str, vocabulary: LabelVocabulary) -> Any:
    """--label is an id, or else a name that only one label has."""
    if label in vocabulary:
        return vocabulary.ids.item(vocabulary.columns_of([label])[0])
    ids = [own for own, name in zip(vocabulary, vocabulary.names, strict=True) if name == label]
    if len(ids) > 1:
        found = f"{len(ids)} labels are called {label!r}."
        raise ValueError(f"{found} Give --label one of their ids: {preview_names(ids)}.")
    if not ids:
        lacks = f"The model has no label with the id or name {label!r}."
        raise ValueError(f"{lacks} Its ids are {preview_names(vocabulary)}.")
    return ids[0]


def explain(args: Namespace) -> None:
    served = models.serve(args)
    model, data = served.model, served.read(args.data, "rows")
    labels = served.estimator.label_vocabulary_ = named_by_flag(args, served.labels)
    n_rows, last = num_samples(data.X), max((span[-1] for span in args.row or ()), default=0)
    if last > n_rows:
        raise ValueError(f"--row asks for row {last:,}, but {args.data} has {n_rows:,} rows.")
    is_named = model is not served.estimator or hasattr(model, "feature_names_in_")
    if data.reading["format"] == "libsvm" and not is_named:  # Its features count from 1.
        names = [f"x{column + 1}" for column in range(data.X.shape[1])]
        model = make_pipeline(FunctionTransformer(feature_names_out=lambda *_: names), model)
    asked = args.label and list(dict.fromkeys(_id_of(label, labels) for label in args.label))
    rows = args.row and [row - 1 for span in args.row for row in span]
    options = _decision(args, served, data, labels) | {"rows": rows}
    found = explanations.explain(model, data.X, asked, n_features=args.features, **options)
    for at, one in enumerate(found):  # A command counts all rows from 1.
        for part in one.evidence:
            part.nearest_rows[:] = [(row + 1, similarity) for row, similarity in part.nearest_rows]
        key = {"row": one.row + 1} | ({"id": data.ids[one.row]} if data.ids else {})
        if args.json:
            print(as_json(key | one.to_dict() | key))
        text = f"[{key['id']}] {one.text or ''}".rstrip() if data.ids else one.text
        found[at] = replace(one, row=key["row"], text=text)
    if not args.json:
        print(found)


def _choose(args: Namespace, scores: Scores) -> Ranking:
    matrices, classes, counts, n_rows, width, y = scores
    proba, new_rows, held_out = matrices[0], matrices[::2], matrices[1::2]
    exclude = read_excluded(args, proba.shape[0], classes, width).for_rule
    limits = {"exclude": exclude, "min_proba": args.min_proba}
    if args.rule == "precision":  # On the scores themselves: a calibrator would have seen the rows.
        rule = models.make_rule(args, args.rule, "precomputed").fit(held_out[0], y)
        tell(args, str(rule.promise_))
        return rule.predict_ranking(proba, **limits)
    if held_out:
        kind = CandidateStacker if args.blend else TailCalibrator
        X, X_held_out = (new_rows, held_out) if args.blend else (proba, held_out[0])
        calibrator = kind("precomputed", label_counts=counts, random_state=args.random_state)
        proba, classes = calibrator.fit(X_held_out, y).predict_proba(X), y.vocabulary
        if counts is None:
            counts, n_rows = calibrator.label_counts_, len(y)
    advice = "Give --held-out SCORES DATA to make probabilities of them."
    models.require_probabilities(args, proba, advice)
    if args.rule == "frank-wolfe":
        rule = FrankWolfeClassifier(FrozenEstimator(calibrator))
        models.with_flags(args, rule, min_proba=None).fit(X_held_out, y)
        return rule.predict_ranking(X, **limits)
    limits |= {"k": args.k, "at_most": args.at_most, "classes": classes}
    if args.rule == "bca":
        own = "utility", "macro_weight", "max_per_label", "random_state"
        limits |= {name: vars(args)[name] for name in own}
        priors = None if counts is None else counts / n_rows
        return block_coordinate_ascent(proba, priors=priors, **limits).ranking
    is_plain = args.rule == "top-k"
    slopes, offsets = (1, 0) if is_plain else label_weighting(args.weighting, counts, n_rows)
    return reweighted_top_k(proba, slopes=slopes, offsets=offsets, **limits)


def rerank(args: Namespace) -> None:
    form = output_format(args, args.output)
    models.settle_rule(args, "bca")
    learners = {"frank-wolfe": "--rule frank-wolfe", "precision": "--precision"}
    if not args.held_out and (flag := learners.get(args.rule, "--blend" * bool(args.blend))):
        raise ValueError(f"{flag} needs --held-out SCORES DATA to learn from.")
    if args.rule == "precision" and args.blend:
        raise ValueError("--precision cannot go with --blend, which learns from the same rows.")
    if args.rule == "reweight" and not (args.train or args.held_out):
        raise ValueError("--rule reweight needs label counts: give --train DATA.")
    *held_out, truth = args.held_out or [None]
    paths = [args.scores, *held_out, *(path for pair in args.blend for path in pair)]
    ranking = _choose(args, scores := read_scores(args, args.k, paths, truth))
    write_labels(args.output, form, ranking, ranking.vocabulary, None, scores.width)
