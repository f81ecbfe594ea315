"""The `rerank` command: put another system's scores through a rule."""

from argparse import Namespace

from sklearn.frozen import FrozenEstimator

from skxmlc.cli._exclusions import read_excluded
from skxmlc.cli._models import check_rule_flags, make_rule, unknown_rule
from skxmlc.cli._outputs import check_labels_output, write_labels
from skxmlc.cli._scores import Scores, are_probabilities, read_scores
from skxmlc.cli._tune import tell_promise
from skxmlc.inference import block_coordinate_ascent, label_weighting, reweighted_top_k
from skxmlc.labels import Ranking
from skxmlc.meta import FrankWolfeClassifier, TailCalibrator
from skxmlc.stacking import CandidateStacker


def _choose(args: Namespace, scores: Scores) -> Ranking:
    proba, classes, counts, n_rows, _, held_out, y, others = scores
    excluded = read_excluded(args, proba.shape[0], classes, width=scores.n_label_numbers)
    limits = {"exclude": excluded.for_rule, "min_proba": args.min_proba}
    if args.rule == "precision":  # On the scores themselves: a calibrator would have seen the rows.
        rule = make_rule(args, args.rule, "precomputed").fit(held_out, y)
        tell_promise(args, rule)
        return rule.predict_ranking(proba, **limits)
    new_rows, kind = proba, CandidateStacker if others else TailCalibrator
    if others:
        new_rows, held_out = map(list, zip((proba, held_out), *others, strict=True))
    if held_out is not None:
        calibrator = kind("precomputed", label_counts=counts, random_state=args.seed)
        proba, classes = calibrator.fit(held_out, y).predict_proba(new_rows), y.vocabulary
        if counts is None:
            counts, n_rows = calibrator.label_counts_, len(y)
    if not are_probabilities(proba):
        raise ValueError(
            f"{args.scores} holds scores outside [0, 1]. Give --held-out SCORES DATA to turn them "
            "into probabilities."
        )
    goal = {
        "k": args.k,
        "utility": args.utility,
        "macro_weight": args.macro_weight,
        "random_state": args.seed,
    }
    if args.rule == "frank-wolfe":
        rule = FrankWolfeClassifier(FrozenEstimator(calibrator), **goal)
        return rule.fit(held_out, y).predict_ranking(new_rows, **limits)
    if args.rule == "bca":
        priors = None if counts is None else counts / n_rows
        return block_coordinate_ascent(
            proba,
            priors=priors,
            classes=classes,
            max_per_label=args.max_per_label,
            **goal,
            **limits,
        ).ranking
    if args.rule not in ("top-k", "reweight"):
        raise unknown_rule(args.rule)
    slopes, offsets = (
        label_weighting(args.weighting, counts, n_rows) if args.rule == "reweight" else (1, 0)
    )
    return reweighted_top_k(
        proba, k=args.k, slopes=slopes, offsets=offsets, classes=classes, **limits
    )


def rerank(args: Namespace) -> None:
    check_labels_output(args)
    check_rule_flags(args)
    if args.rule == "frank-wolfe" and not args.held_out:
        raise ValueError("--rule frank-wolfe needs --held-out SCORES DATA to tune on.")
    if args.rule == "precision" and (args.blend or not args.held_out):
        raise ValueError(
            "--precision needs --held-out SCORES DATA to tune on, and cannot go with --blend, "
            "which learns from the same rows."
        )
    if args.blend and not args.held_out:
        raise ValueError("--blend needs --held-out SCORES DATA to learn the blend from.")
    if args.rule == "reweight" and not (args.train or args.held_out):
        raise ValueError("--rule reweight needs label counts: give --train DATA.")
    held_out, truth = args.held_out or (None, None)
    scores = read_scores(args, args.k, truth=truth, held_out=held_out)
    write_labels(args, _choose(args, scores), width=scores.width)
