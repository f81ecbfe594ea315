"""One function for each command."""

import io
import warnings
from argparse import Namespace
from typing import Any

import joblib
import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skxmlc._core.extras import require
from skxmlc._core.files import check_writable, whole_file
from skxmlc._core.sparse import column_sums
from skxmlc._core.tables import format_table
from skxmlc.adapter import final_estimator, final_inputs, own_k
from skxmlc.cli._inputs import (
    fit_to_model,
    read_classes,
    read_data,
    read_model,
    read_vocabulary,
    with_names,
)
from skxmlc.cli._models import check_rule_flags, make_base, make_rule, make_vectorizer, set_verbose
from skxmlc.cli._outputs import show, tell, write_labels
from skxmlc.cli._parser import RULES
from skxmlc.cli._rerank import rerank_scores
from skxmlc.datasets import make_extreme_classification, suffix_of
from skxmlc.labels import LabelVocabulary, Ranking, preview_names
from skxmlc.metrics import label_confusion_at_k, label_propensities, predict_ranking, report_at_k
from skxmlc.plotting import TradeoffDisplay

_COLUMNS = {
    "precision": "P", "recall": "R", "psp": "PSP", "macro_precision": "macro-P",
    "macro_recall": "macro-R", "macro_f1": "macro-F1", "coverage": "coverage",
}  # fmt: skip


def train(args: Namespace) -> None:
    check_writable(args.model, inputs=[args.data, args.classes, args.vocabulary])
    check_rule_flags(args)
    X, y = read_data(args, args.data, classes=read_classes(args))
    tell(args, f"Training on {len(y):,} rows with {len(y.classes):,} labels.")
    rule = make_rule(args, args.rule, make_base(args, not args.quiet))
    model = make_pipeline(make_vectorizer(len(X)), rule) if isinstance(X, list) else rule
    model.fit(X, y)
    set_verbose(rule, False)
    if args.input_format == "libsvm":  # Nothing in such a file shows that it counts from 1.
        model._input_format = "libsvm"
    with whole_file(args.model) as file:
        joblib.dump(model, file)
    figures = {"model": args.model, "rule": args.rule, "n_rows": len(y), "n_labels": len(y.classes)}
    show(args, figures, _most_frequent(y) + f"Saved {args.model}.")


def _most_frequent(y: Any) -> str:
    if not y.vocabulary.has_names:
        return ""
    columns = np.argsort(-column_sums(y.to_indicator()), kind="stable")[:5]
    return f"The most frequent labels are {preview_names(y.vocabulary.names_at(columns))}.\n"


def predict(args: Namespace) -> None:
    if args.output not in (None, "-"):
        check_writable(args.output, inputs=[args.data, args.model, args.vocabulary])
    model = read_model(args.model)
    X = final_inputs(model, read_data(args, args.data, labelled=False, model=model)[0])
    estimator = final_estimator(model)
    set_verbose(estimator, not args.quiet and X.shape[0] > 10_000)
    write_labels(args, with_names(args, estimator.predict_ranking(X, args.k or "auto")))


def _report(estimator: Any, ranking: Ranking, y: Any, k: int | None) -> Any:
    propensities = label_propensities(estimator.label_counts_, estimator.n_samples_fit_)
    counts = estimator.label_counts_
    return report_at_k(
        y, ranking, k=k or own_k(estimator), label_counts=counts, propensities=propensities
    )


def evaluate(args: Namespace) -> None:
    model = read_model(args.model)
    X, y = read_data(args, args.data, model=model)
    estimator = final_estimator(model)
    if (estimator.label_vocabulary_.columns_of(y.classes) < 0).all():
        warnings.warn(f"The model knows none of the labels of {args.data}.", stacklevel=1)
    ranking = with_names(args, predict_ranking(model, X, args.k or "auto"))
    report, missed = _report(estimator, ranking, y, args.k), _most_missed(y, ranking)
    rows = [[label["name"], label["missed"], label["rows"]] for label in missed]
    table = format_table(["Labels missed most often", "missed", "of rows"], rows)
    text = f"{report}\n\n{table}" if ranking.vocabulary.has_names else str(report)
    show(args, report.to_dict() | {"most_missed": missed}, text)


def _most_missed(y: Any, ranking: Ranking) -> list[dict[str, Any]]:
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


def _compare_rules(args: Namespace, rules: dict[str, Any], X: Any, y: Any) -> None:
    figures = {}
    for name, rule in rules.items():
        metrics = _report(rule, rule.predict_ranking(X, args.k), y, args.k).metrics
        figures[name] = {metric: values[args.k] for metric, values in metrics.items()}
    header = [f"% at k={args.k}", *_COLUMNS.values()]
    rows = [
        [name, *(100 * values[metric] for metric in _COLUMNS)] for name, values in figures.items()
    ]
    show(args, {"k": args.k, "rules": figures}, format_table(header, rows))


def _fit_rules(args: Namespace, X: Any, y: Any) -> dict[str, Any]:
    """Frank-Wolfe fits the base on all rows, and the other rules share that fit."""
    tell(args, "Fitting the model, then five more for Frank-Wolfe's out-of-fold probabilities.")
    tuned = make_rule(args, "frank-wolfe", make_base(args, not args.quiet))
    tuned.set_params(verbose=not args.quiet).fit(X, y)
    set_verbose(tuned, False)
    base = FrozenEstimator(tuned.estimator_)
    return {
        name: tuned if name == "frank-wolfe" else make_rule(args, name, base).fit(X, y)
        for name in RULES
    }


def compare(args: Namespace) -> None:
    check_rule_flags(args)
    if args.plot:
        check_writable(args.plot, inputs=[args.train, args.test])
        figure, ending = (
            require("matplotlib.figure", "plot").Figure(layout="constrained"),
            suffix_of(args.plot)[1:],
        )
        figure.savefig(io.BytesIO(), format=ending or "png")  # Refuses an unknown ending now.
    classes = read_classes(args)
    (X, y), (X_test, y_test) = (
        read_data(args, path, classes=classes) for path in (args.train, args.test)
    )
    if isinstance(X, list) != isinstance(X_test, list):
        raise ValueError(
            f"One of {args.train} and {args.test} holds texts, and the other features."
        )
    if isinstance(X, list):
        tell(args, f"Turning {len(X) + len(X_test):,} texts into TF-IDF features.")
        vectorizer = make_vectorizer(len(X))
        X, X_test = vectorizer.fit_transform(X), vectorizer.transform(X_test)
    else:
        fit_to_model(args.test, X_test, X.shape[1])
    rules = _fit_rules(args, X, y)
    _compare_rules(args, rules, X_test, y_test)
    if args.plot:
        bca = rules["bca"]
        TradeoffDisplay.from_predictions(
            y_test, bca.predict_proba(X_test), ax=figure.subplots(), k=args.k, utility=args.utility,
            classes=bca.classes_, priors=bca.label_counts_ / bca.n_samples_fit_,
        )  # fmt: skip
        with whole_file(args.plot) as file:
            figure.savefig(file, format=ending or "png", dpi=150)


def demo(args: Namespace) -> None:
    n_train, n_test, n_labels = 12_000, 4_000, 3_000
    notice = (
        f"Generated data, not a real corpus: {n_train:,} training rows, {n_test:,} test rows, "
        f"{n_labels:,} labels."
    )
    if args.json:
        tell(args, notice)
    else:
        print(notice, flush=True)
    tell(args, "The first run also compiles the kernels, which later runs reuse.")
    X, Y = make_extreme_classification(n_train + n_test, n_labels=n_labels, random_state=args.seed)
    _compare_rules(args, _fit_rules(args, X[:n_train], Y[:n_train]), X[n_train:], Y[n_train:])


def rerank(args: Namespace) -> None:
    if args.output not in (None, "-"):
        check_writable(
            args.output,
            inputs=[args.scores, args.train, args.classes, args.vocabulary, *(args.held_out or ())],
        )
    check_rule_flags(args)
    write_labels(args, rerank_scores(args))


def stats(args: Namespace) -> None:
    _, y = read_data(args, args.data, classes=read_vocabulary(args))
    indicator = y.to_indicator()
    counts = np.sort(column_sums(indicator))[::-1]
    if not counts.any():
        raise ValueError(f"{args.data} holds no labels.")
    described = {
        "n_rows": ("Rows", len(y)),
        "n_rows_without_labels": (
            "Rows without labels",
            int((np.diff(indicator.indptr) == 0).sum()),
        ),
        "n_labels": ("Labels", len(counts)),
        "labels_per_row": ("Labels a row, mean", float(counts.sum() / len(y))),
        "median_count": ("Rows a label, median", float(np.median(counts))),
        "max_count": ("Rows a label, most", int(counts[0])),
        "n_labels_under_2": ("Labels on fewer than 2 rows", int((counts < 2).sum())),
        "n_labels_under_5": ("Labels on fewer than 5 rows", int((counts < 5).sum())),
        "n_labels_under_20": ("Labels on fewer than 20 rows", int((counts < 20).sum())),
        "head_percent": (
            "% of positives in the top fifth of labels",
            float(100 * counts[: -(-len(counts) // 5)].sum() / counts.sum()),
        ),
    }
    figures = {key: value for key, (_, value) in described.items()}
    show(args, figures, format_table([args.data, ""], list(described.values())))
