"""The commands that save a model: `train`, `tune` and `update`."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skxmlc._core.files import version_of
from skxmlc._core.messages import count_of, warn
from skxmlc._core.parallel import progress
from skxmlc._core.sparse import column_sums
from skxmlc.cli import _models as models
from skxmlc.cli._inputs import (
    describe_reading,
    read_classes,
    read_vocabulary,
    reader_of,
    what_was_read,
)
from skxmlc.cli._outputs import check_output, show, tell
from skxmlc.datasets import Served, check_trainable, fault, layers_of, naming
from skxmlc.labels import (
    LabelVocabulary,
    as_number,
    only_additions,
    preview_names,
    without_retirements,
)
from skxmlc.meta import PrecisionThreshold


def train(args: Namespace) -> None:
    check_output(args, args.model)
    asked = args.rule, args.utility, args.macro_weight, args.at_most
    models.settle_rule(args, "frank-wolfe")
    classes = read_classes(args)
    data = reader_of(args).read(args.data, classes=classes)
    X, y = data.X, data.y
    check_trainable(data)
    tell(args, describe_reading(data))
    has_times = data.kind == "log" and X.times is not None
    if has_times and args.rule == "frank-wolfe" and asked == (None, "macro_f1", 0.9, False):
        args.rule = "top-k"  # Frank-Wolfe would learn weights for items that have since faded.
    rule = models.make_rule(args, args.rule, models.make_base(args, data.kind, classes), data.kind)
    needs_features = data.kind == "texts" and (args.plain_tree or args.no_calibration)
    model = make_pipeline(models.make_vectorizer(X), rule) if needs_features else rule
    with progress("Fitting the model", 0, not args.quiet):
        model.fit(X, y)
    models.set_verbose(rule, False)
    models.write_model(model, data.reading, args.model, made_from=[args.base])
    figures = {"model": args.model, "rule": args.rule, "n_rows": len(y), "n_labels": len(y.classes)}
    promise, text = models.promise_of(rule)
    if y.vocabulary.has_names:
        most = y.vocabulary.names_at(np.argsort(-column_sums(y.to_indicator()), kind="stable")[:5])
        text = f"The most frequent labels are {preview_names(most)}.\n{text}"
    show(args, figures | what_was_read(data) | promise, f"{text}Saved {args.model}.")


def _open_to_change(args: Namespace) -> tuple[Served, str, Any]:
    """Return --model, its output's path, and what saves it there unless another process did."""
    output = args.output or args.model
    check_output(args, output, args.output and args.model)
    save = partial(models.write_model, made_from=[args.model], version=version_of(output))
    return models.serve(args, to_replace=args.output is None), output, save


def tune(args: Namespace) -> None:
    served, output, save = _open_to_change(args)
    old, steps = served.estimator, served.source.transformers
    if isinstance(old, PrecisionThreshold):  # It keeps the settings that no flag changes.
        kept = old.get_params(deep=False) | {"cv": None}
    elif args.precision is None or args.output is None:
        raise ValueError(
            f"{args.model} promises no precision yet. Give --precision, and -o for the new model, "
            "whose threshold takes the place of this one's rule."
        )
    else:
        kept = {"k": served.source.k}
    base = models.without_rule(old)
    kept["estimator"] = base if isinstance(base, str) else FrozenEstimator(base)
    rule = models.with_flags(args, models.RULE_CLASSES["precision"](**kept))
    check_trainable(data := served.read_held_out(args.data, args.history))
    rule.fit(served.source.inputs(data.X), data.y)
    rule.estimator, rule.estimator_ = clone(base, safe=False), base  # So it can still be updated.
    save(make_pipeline(*steps, rule) if steps else rule, served.options, output)
    figures, text = models.promise_of(rule)
    show(args, {"model": output} | figures, f"{text}Saved {output}.")


def _named(ids: Any, labels: LabelVocabulary) -> str:
    return preview_names(labels.names_at(labels.columns_of(ids)))


def _move_to_edition(path: str, estimator: Any, edition: LabelVocabulary) -> tuple[dict, str]:
    """Return the figures of the move, and a line for each kind of change other than additions."""
    old = estimator.label_vocabulary_
    with naming(path):
        changes = estimator.set_vocabulary(edition).vocabulary_changes_
    new, lines = estimator.label_vocabulary_, ""
    for kind in "renamed", "replaced", "retired", "missing", "restored":
        shown = _named(changed := changes[kind], old)
        if isinstance(changed, dict) and changed:
            label, now = next(iter(changed.items()))
            now = _named([now], new) if kind == "replaced" and now in new else repr(now)
            shown = f"such as {_named([label], old)}, which is now {now}"
        title = "Missing, and so retired" if kind == "missing" else kind.capitalize()
        lines += f"{title}: {len(changed):,}{f' ({shown})' if changed else ''}.\n"
    return {"changes": changes}, lines


def _add_labels(path: str, estimator: Any, listed: LabelVocabulary) -> tuple[dict, str]:
    """Add labels and retire none. Tell of those that the file lacks or retires."""
    own = estimator.label_vocabulary_
    gone = set(own.retired)
    in_use = [label for label in own if label not in gone]
    ended = LabelVocabulary([*{*listed.retired, *listed.replaced_by}])
    retired = [label for label in in_use if label in ended]
    lacking = [label for label in in_use if label not in listed and label not in ended]
    estimator.add_labels(only_additions(listed, own))
    told = [
        f"{verb} {count_of(len(ids), 'label')} of the model ({_named(ids, own)})"
        for verb, ids in (("lacks", lacking), ("retires", retired))
        if ids
    ]
    figures = {"lacking_labels": lacking, "labels_retired_in_file": retired}
    message = f"{path} {' and '.join(told)}, which will still be suggested."
    if len(lacking) == len(in_use):  # A file of nothing but new labels is no edition.
        return figures, f"{message}\n"
    if told:
        warn(f"{message} If it is a whole new edition, add --new-edition.")
    return figures, ""


def _check_can(args: Namespace, estimator: Any, method: str, purpose: str, remedy: str) -> None:
    if not hasattr(estimator, method):
        kind = " over ".join(type(layer).__name__ for layer in layers_of(estimator))
        cause = f"this model ({kind}) has no {method}, so it cannot {purpose}. {remedy}"
        raise fault(args.model, None, cause)


def _learn(args: Namespace, served: Served, vocabulary: Any) -> dict[str, Any]:
    """Learn from DATA. --classes, or a vocabulary of all labels, fixes them as for `train`."""
    classes = served.classes_under(vocabulary)
    if args.classes and (listed := read_classes(args)):
        served.check_numbers(args.classes, classes := without_retirements(listed))
    data = served.read_more(args.data, classes)
    tell(args, describe_reading(data))
    X = served.inputs(data, "they teach only how frequent their labels are")
    with progress("Updating the model", 0, not args.quiet):
        served.estimator.partial_fit(X, data.y)
    return {"n_rows": len(data.y)} | what_was_read(data)


def update(args: Namespace) -> None:
    if args.data is None and args.vocabulary is None and not models.is_pickle(args.model):
        raise ValueError("There is nothing to add: give DATA, --vocabulary FILE or both.")
    if args.data is None and args.classes:
        raise ValueError("--classes goes with DATA. To add labels alone, use --vocabulary.")
    if args.new_edition and args.vocabulary is None:
        raise ValueError("--new-edition needs the edition: give --vocabulary FILE.")
    served, output, save = _open_to_change(args)
    estimator, n_before, changes = served.estimator, len(served.labels), ""
    figures: dict[str, Any] = {"model": output, "n_rows": 0}
    if args.data is not None:
        remedy = "Train a new one on all the rows."
        _check_can(args, estimator, "partial_fit", "learn from more rows", remedy)
    if args.vocabulary is not None and not args.new_edition:
        remedy = "Give it rows with the new labels and no --vocabulary, or add --new-edition."
        _check_can(args, estimator, "add_labels", "find labels by name", remedy)
    if (vocabulary := read_vocabulary(args)) is not None:
        served.check_numbers(args.vocabulary, vocabulary)
        take = _move_to_edition if args.new_edition else _add_labels
        told, changes = take(args.vocabulary, estimator, vocabulary)
        figures |= told
    figures |= {} if args.data is None else _learn(args, served, vocabulary)
    labels = served.labels
    if served.width:
        served.options["n_label_numbers"] = max(served.width, max(map(as_number, labels)) + 1)
    save(served.model, served.options, output)
    tell(args, models.promise_of(estimator)[1])
    added = np.setdiff1d(np.arange(n_before, len(labels)), labels.columns_of(labels.retired))
    figures |= {"n_labels": len(labels), "new_labels": labels.ids[added].tolist()}
    new = labels.names_at(added)
    summary = f"New rows: {figures['n_rows']:,}. New labels: {len(new):,}"
    summary += f" ({preview_names(new)})" if new else ""
    show(args, figures, f"{summary}.\n{changes}Saved {output}.")
