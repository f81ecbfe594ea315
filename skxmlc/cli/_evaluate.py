"""The commands that measure: `evaluate`, and `compare` and `demo`, which measure every rule."""

import io
import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from skxmlc import datasets, metrics
from skxmlc._core.files import whole_file
from skxmlc._core.messages import format_table, quietly, require
from skxmlc._core.parallel import progress
from skxmlc.cli import _models as models
from skxmlc.cli._inputs import (
    describe_reading,
    named_by_flag,
    read_classes,
    read_excluded,
    read_scores,
    reader_of,
)
from skxmlc.cli._main import RULES, make_parser
from skxmlc.cli._outputs import check_output, output_format, show, tell, write_records
from skxmlc.datasets import Exclusions, Served
from skxmlc.labels import Constraints, LabelSets, Ranking, make_constraints, read_exclusions
from skxmlc.metrics import LabelReport, Report
from skxmlc.plotting import TradeoffDisplay

_N_WORST = 5
_EXPOSURE = {"catalog_coverage": metrics.catalog_coverage_at_k, "gini": metrics.gini_at_k}
_COLUMNS = {
    "precision": "P", "recall": "R", "micro_precision": "micro-P", "micro_recall": "micro-R",
    "psp": "PSP", "macro_precision": "macro-P", "macro_recall": "macro-R", "macro_f1": "macro-F1",
    "coverage": "coverage",
}  # fmt: skip


def _worst_labels(report: LabelReport, retired: list[Any]) -> tuple[dict[str, Any], str]:
    """Return the labels that are most often missed and most often wrong, as data and as tables."""
    in_use, worst, tables = ~np.isin(report.label, retired), {}, []  # The others are never given.
    for fault, counts, whole, totals in (
        ("missed", report.missed * in_use, "rows", report.right + report.missed),
        ("wrong", report.given - report.right, "given", report.given),
    ):
        most = [at for at in np.argsort(-counts, kind="stable")[:_N_WORST] if counts[at]]
        rows = [(report.name[at], int(counts[at]), int(totals[at])) for at in most]
        worst[f"most_{fault}"] = [
            {"label": report.label.item(at), "name": name, fault: count, whole: total}
            for at, (name, count, total) in zip(most, rows, strict=True)
        ]
        header = [f"Labels {fault} most often", fault, f"of {whole}"]
        tables.append(format_table(header, rows))
    return worst, "\n\n".join(tables)


class Trial(NamedTuple):
    """What a report is made from."""

    y: LabelSets
    rankings: dict[Any, Ranking]  # By k.
    counts: Any  # Each label's number of training rows, or None.
    n_train_rows: float
    exclude: Any

    def report(self, constants: Any) -> Report:
        """Measure each k's own ranking. Without training counts, there are no propensities."""
        y, rankings, counts, n_rows, exclude = self
        known = {"label_counts": counts, "exclude": exclude}
        if counts is not None:
            known["propensities"] = metrics.label_propensities(counts, n_rows, constants=constants)
        whole, *others = (metrics.report_at_k(y, one, k=k, **known) for k, one in rankings.items())
        for report in others:
            whole.by_frequency.extend(report.by_frequency)
            whole.given.update(report.given)
            for name, values in report.metrics.items():
                whole.metrics.setdefault(name, {}).update(values)
        return whole


def _from_model(args: Namespace) -> tuple[Trial, bool]:
    """Return the trial, and whether the model is a recommender."""
    if args.train or args.classes:
        raise ValueError("--train and --classes go with --scores; a model has its own labels.")
    served = models.serve(args)
    tell(args, models.promise_of(estimator := served.estimator)[1])
    data = served.read_held_out(args.data, args.history)
    served.warn_of_training_rows(data, X := served.inputs(data))
    labels, rankings = named_by_flag(args, served.labels), {}
    excluded = read_excluded(args, len(data.y), labels, served.width, data.y)
    limits = {"exclude": served.with_disliked(data, excluded.for_rule), "min_proba": args.min_proba}
    for k in sorted(set(args.k or ())) or [None]:
        ranking = estimator.predict_ranking(X, k or "auto", **limits)
        ranking.classes = labels
        rankings[k or served.source.k] = ranking
    counts, n_rows = estimator.label_counts_, estimator.n_samples_fit_
    return Trial(data.y, rankings, counts, n_rows, excluded.for_metrics), served.kind == "log"


def _from_scores(args: Namespace) -> Trial:
    if args.history:
        raise ValueError("--history is what a recommender is shown, so it needs --model.")
    if args.max_per_label:
        raise ValueError("--max-per-label needs BCA: use --model, or rerank the scores first.")
    if args.propensity != "default" and not args.train:
        raise ValueError("--propensity needs the training rows' label counts: give --train DATA.")
    budgets = sorted(set(args.k or (1, 3, 5)))
    found = read_scores(args, budgets[-1], [args.scores], args.data)
    [scores], labels, counts, n_rows, width, y = found
    datasets.warn_of_unknown_labels(args.data, y, labels)
    if args.min_proba is not None:
        models.require_probabilities(args, scores, "--min-proba needs probabilities.")
    excluded, k = read_excluded(args, len(y), labels, width, y), min(budgets[-1], len(labels))
    limits = make_constraints(labels, len(y), k, excluded.for_rule, args.min_proba)
    rankings = dict.fromkeys(budgets, limits.rank(scores, labels, fill=False, probable=False))
    return Trial(y, rankings, counts, n_rows, excluded.for_metrics)


def evaluate(args: Namespace) -> None:
    form = output_format(args, args.by_label, args.model)
    if args.by_label == "-":
        raise ValueError("--by-label takes a file, since the report goes to standard output.")
    trial, is_log = (_from_scores(args), False) if args.scores else _from_model(args)
    with warnings.catch_warnings():  # The command has said so, and named its flags.
        warnings.filterwarnings("ignore", "Most labels in y_true are unknown")
        report = trial.report(args.propensity)
    y, rankings, counts, _, exclude = trial
    k, widest = list(rankings.items())[-1]
    with quietly():  # The report has given the same warnings.
        by_label = metrics.label_report(y, widest, k=k, label_counts=counts, exclude=exclude)
        for name, metric in _EXPOSURE.items() if is_log else ():
            report.metrics[name] = {k: metric(y, one, k=k) for k, one in rankings.items()}
    if args.by_label:
        columns = by_label.to_dict()
        for share in "precision", "recall", "f1":
            columns[share] = [round(value, 6) for value in columns[share]]
        lines = zip(*columns.values(), strict=True)
        records = (dict(zip(columns, line, strict=True)) for line in lines)
        write_records(args.by_label, form, records, list(columns), dict.values)
    worst, tables = _worst_labels(by_label, list(widest.vocabulary.retired))
    text = f"{report}\n\n{tables}" if widest.vocabulary.has_ids else str(report)
    show(args, report.to_dict() | worst, text)


def _as_table(k: int, figures: dict[str, Any], given: dict[str, Any]) -> str:
    """Where rows got fewer than k labels, the table also tells how many, and micro averages."""
    full = all(one["full"] for one in given.values())
    hidden = metrics.uninformative_metrics([*given.values()])
    hidden += ("recall",) * ("precision" in hidden)
    columns = {metric: title for metric, title in _COLUMNS.items() if metric not in hidden}
    rows = [[name, *(100 * own[metric] for metric in columns)] for name, own in figures.items()]
    if not full:
        for row, one in zip(rows, given.values(), strict=True):
            row += [100 * one["share_of_rows"], f"{one['n_labels']:,}"]
    counts = [] if full else ["rows", "given (count)"]
    return format_table([f"% at k={k}", *columns.values(), *counts], rows)


def _compare_rules(
    args: Namespace, rules: dict[str, Any], X: Any, y: Any, excluded: Exclusions
) -> None:
    figures, given, k = {}, {}, args.k
    for name, rule in rules.items():
        ranking = rule.predict_ranking(X, k, exclude=excluded.for_rule, min_proba=args.min_proba)
        known = rule.label_counts_, rule.n_samples_fit_, excluded.for_metrics
        report = Trial(y, {k: ranking}, *known).report(args.propensity).to_dict()
        figures[name] = {metric: values[k] for metric, values in report["metrics"].items()}
        given[name] = report["given"][k]
    show(args, {"k": k, "rules": figures, "given": given}, _as_table(k, figures, given))


def _fit_rules(args: Namespace, X: Any, y: Any, kind: Any) -> dict[str, Any]:
    """Frank-Wolfe fits the base on all rows, and the other rules share that fit."""
    refits = ", and five more to tune Frank-Wolfe" if args.plain_tree or args.no_calibration else ""
    tuned = models.make_rule(args, "frank-wolfe", models.make_base(args, kind), kind)
    with progress(f"Fitting the model{refits}", 0, not args.quiet):
        tuned.set_params(verbose=not args.quiet).fit(X, y)
    models.set_verbose(tuned, False)
    base = FrozenEstimator(tuned.estimator_)
    return {
        name: tuned if name == "frank-wolfe" else models.make_rule(args, name, base).fit(X, y)
        for name in RULES
    }


def compare(args: Namespace) -> None:
    models.check_goal(args)
    if args.plot:
        check_output(args, args.plot)
        figure = require("matplotlib.figure", "plot").Figure(layout="constrained")
        ending = datasets.suffix_of(args.plot)[1:] or "png"
        figure.savefig(io.BytesIO(), format=ending)  # Refuses an unknown ending now.
    classes, reader = read_classes(args), reader_of(args)
    train = reader.read(args.train, classes=classes)
    reader = replace(reader, labels=args.test_labels, like=train.reading, kind=train.kind)
    reader = replace(reader, n_features=train.X.shape[1]) if train.kind == "features" else reader
    test = reader.read(args.test, classes=classes)
    X, y, X_test, y_test = train.X, train.y, test.X, test.y
    datasets.check_trainable(train)
    width = train.reading.get("n_label_numbers")
    excluded = read_excluded(args, len(y_test), y.vocabulary, width, y_test)
    tell(args, describe_reading(train))
    if train.kind == "log":
        train = datasets.earlier_items(train, y_test)
        X_test = train.X
    elif train.kind == "texts" and (args.plain_tree or args.no_calibration):
        tell(args, f"Turning {len(X) + len(X_test):,} texts into TF-IDF features.")
        vectorizer = models.make_vectorizer(X)
        X, X_test = vectorizer.fit_transform(X), vectorizer.transform(X_test)
    rules = _fit_rules(args, X, y, train.kind)
    served = Served(rules["bca"], reader)
    excluded = excluded._replace(for_rule=served.with_disliked(train, excluded.for_rule))
    served.warn_of_training_rows(test, X_test)
    _compare_rules(args, rules, X_test, y_test, excluded)
    if args.plot:
        bca, known = rules["bca"], y_test.vocabulary
        barred, pairs = read_exclusions(excluded.for_metrics, known, len(y_test), strict=False)
        Y = Constraints(None, barred=barred, excluded=pairs).without_excluded(y_test.to_indicator())
        TradeoffDisplay.from_predictions(
            LabelSets(Y, known), bca.predict_proba(X_test), ax=figure.subplots(),
            k=args.k, utility=args.utility, classes=bca.classes_,
            priors=bca.prior_scale_ * bca.label_counts_ / bca.n_samples_fit_,
            exclude=excluded.for_rule, min_proba=args.min_proba, max_per_label=args.max_per_label,
        )  # fmt: skip
        with whole_file(args.plot) as file:
            figure.savefig(file, format=ending, dpi=150)


def demo(args: Namespace) -> None:
    args = Namespace(**vars(make_parser().parse_args(["compare", "", ""])) | vars(args))
    n_train, n_test, n_labels = 12_000, 4_000, 3_000
    sizes = f"{n_train:,} training rows, {n_test:,} test rows, {n_labels:,} labels"
    if not (args.json and args.quiet):
        stream = sys.stderr if args.json else sys.stdout
        print(f"Generated data, not a real corpus: {sizes}.", file=stream, flush=True)
    tell(args, "The first run also compiles the kernels, which later runs reuse.")
    X, Y = datasets.make_extreme_classification(n_train + n_test, n_labels=n_labels, random_state=0)
    rules = _fit_rules(args, X[:n_train], Y[:n_train], "features")
    _compare_rules(args, rules, X[n_train:], Y[n_train:], Exclusions())
