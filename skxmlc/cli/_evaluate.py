"""The `evaluate` command: measure a saved model, or another system's scores."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from skxmlc._core.select import fill_rows, top_k
from skxmlc._core.tables import format_table
from skxmlc.adapter import final_estimator, final_inputs, own_k
from skxmlc.cli._data import read_data
from skxmlc.cli._labels import with_names
from skxmlc.cli._model_files import read_model
from skxmlc.cli._outputs import show
from skxmlc.cli._predict import warn_of_blank_rows
from skxmlc.cli._scores import read_scores
from skxmlc.labels import LabelSets, LabelVocabulary, Ranking, make_ranking, preview_names
from skxmlc.metrics import Report, label_confusion_at_k, label_propensities, report_at_k


def make_report(
    y: LabelSets, rankings: dict[Any, Ranking], counts: Any, n_rows: float, constants: Any
) -> Report:
    """Measure each k's own ranking. Without training `counts`, there are no propensities."""
    known = counts is not None
    propensities = label_propensities(counts, n_rows, constants=constants) if known else None
    metrics: dict[str, Any] = {}
    bands = []
    for k, ranking in rankings.items():
        report = report_at_k(y, ranking, k=k, label_counts=counts, propensities=propensities)
        bands += report.by_frequency
        for name, values in report.metrics.items():
            metrics.setdefault(name, {}).update(values)
    return Report(metrics, bands)


def _warn_of_unknown_labels(path: str, y: LabelSets, known: LabelVocabulary) -> None:
    unknown = known.columns_of(y.classes) < 0
    positives = unknown[y.to_indicator().indices]
    if 2 * positives.sum() > len(positives):
        share = "none" if positives.all() else f"only {100 - 100 * positives.mean():.0f}%"
        warnings.warn(
            f"The model knows {share} of the labels of {path}. It lacks "
            f"{preview_names(y.classes[unknown][:3])}, and has {preview_names(known.ids[:3])}. "
            "Check --label-column and --label-separator.",
            stacklevel=2,
        )


def _from_model(args: Namespace) -> tuple[LabelSets, dict[Any, Ranking], Any, float]:
    if args.train or args.classes:
        raise ValueError("--train and --classes go with --scores; a model has its own labels.")
    model = read_model(args.model)
    data = read_data(args, args.data, model=model, labels=args.labels)
    X, estimator = final_inputs(model, data.X), final_estimator(model)
    _warn_of_unknown_labels(args.data, data.y, estimator.label_vocabulary_)
    warn_of_blank_rows(args.data, X)
    rankings = {
        k or own_k(estimator): with_names(args, estimator.predict_ranking(X, k or "auto"))
        for k in sorted(set(args.k or ())) or [None]
    }
    return data.y, rankings, estimator.label_counts_, estimator.n_samples_fit_


def _from_scores(args: Namespace) -> tuple[LabelSets, dict[Any, Ranking], Any, float]:
    if args.propensity != "default" and not args.train:
        raise ValueError("--propensity needs the training rows' label counts: give --train DATA.")
    budgets = sorted(set(args.k or (1, 3, 5)))
    scores = read_scores(args, budgets[-1], truth=args.data)
    _warn_of_unknown_labels(args.data, scores.truth, scores.labels)
    k = min(budgets[-1], len(scores.labels))
    columns, values = top_k(scores.matrix, k)
    fill_rows(columns, np.arange(k))
    ranking = make_ranking(columns, values, None, scores.labels)
    return scores.truth, dict.fromkeys(budgets, ranking), scores.counts, scores.n_train_rows


def _most_missed(y: LabelSets, ranking: Ranking) -> list[dict[str, Any]]:
    with warnings.catch_warnings(action="ignore"):  # The report has given the same warnings.
        counts = label_confusion_at_k(y, ranking, k=None)
    misses = counts.real_positives - counts.true_positives
    labels = LabelVocabulary(counts.classes).described_by(ranking.vocabulary)
    worst = [column for column in np.argsort(-misses, kind="stable")[:5] if misses[column]]
    return [
        {
            "label": labels.ids.item(column),
            "name": name,
            "missed": int(misses[column]),
            "rows": int(counts.real_positives[column]),
        }
        for column, name in zip(worst, labels.names_at(worst), strict=True)
    ]


def evaluate(args: Namespace) -> None:
    y, rankings, counts, n_rows = _from_scores(args) if args.scores else _from_model(args)
    with warnings.catch_warnings():  # The command has said so, and named its flags.
        warnings.filterwarnings("ignore", "Most labels in y_true are unknown")
        report = make_report(y, rankings, counts, n_rows, args.propensity)
    widest = list(rankings.values())[-1]
    missed = _most_missed(y, widest)
    rows = [[label["name"], label["missed"], label["rows"]] for label in missed]
    table = format_table(["Labels missed most often", "missed", "of rows"], rows)
    text = f"{report}\n\n{table}" if widest.vocabulary.has_names else str(report)
    show(args, report.to_dict() | {"most_missed": missed}, text)
