"""The estimators that the flags describe."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from skxmlc.inference import label_weighting
from skxmlc.meta import BCAPredictor, FrankWolfeClassifier, TailCalibrator, TopKReweighter
from skxmlc.plt import PLTClassifier
from skxmlc.utilities import as_utility

_MANY_TEXTS = 1000  # From here on, a word of one text alone is not worth a feature.


def check_rule_flags(args: Namespace) -> None:
    as_utility(args.utility, args.macro_weight)
    label_weighting(args.weighting, [1], 1)


def make_vectorizer(n_texts: int) -> TfidfVectorizer:
    min_df = 2 if n_texts >= _MANY_TEXTS else 1
    return TfidfVectorizer(sublinear_tf=True, min_df=min_df, max_features=200_000, dtype=np.float32)


def make_base(args: Namespace, verbose: bool) -> Any:
    tree = PLTClassifier(
        k=args.k, n_trees=args.trees, n_jobs=args.jobs, random_state=args.seed, verbose=verbose
    )
    return tree if args.no_calibration else TailCalibrator(tree, random_state=args.seed)


def make_rule(args: Namespace, rule: str, base: Any) -> Any:
    common = {"k": args.k, "random_state": args.seed}
    if rule in ("top-k", "reweight"):
        return TopKReweighter(
            base, weighting="none" if rule == "top-k" else args.weighting, **common
        )
    kind = BCAPredictor if rule == "bca" else FrankWolfeClassifier
    return kind(base, utility=args.utility, macro_weight=args.macro_weight, **common)


def set_verbose(model: Any, verbose: bool) -> None:
    """Switch the progress bars of a fitted model, and of the bases inside it."""
    if hasattr(model, "verbose"):
        model.verbose = verbose
    if hasattr(model, "estimator_"):
        set_verbose(model.estimator_, verbose)
