"""The estimators that the flags describe, and the files that hold them."""

import re
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from typing import Any

import joblib
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator

import skxmlc as sk
from skxmlc._core.checks import check_probabilities
from skxmlc._core.files import whole_file
from skxmlc.adapter import Source, with_estimator
from skxmlc.cli._inputs import reader_of
from skxmlc.cli._main import RULES
from skxmlc.datasets import Served, fault, layers_of, naming
from skxmlc.inference import label_weighting
from skxmlc.meta import MetaClassifier
from skxmlc.metrics import as_utility
from skxmlc.saving import write_model_file

# The parameters that flags set, each in every estimator that has it.
_PARAMETERS = {
    "k", "n_trees", "encoder", "n_jobs", "random_state", "at_most", "min_proba", "utility",
    "macro_weight", "weighting", "max_per_label", "precision", "confidence", "n_review",
}  # fmt: skip
RULE_CLASSES: dict[str, Any] = {
    "top-k": sk.TopKReweighter,
    "reweight": sk.TopKReweighter,
    "bca": sk.BCAPredictor,
    "frank-wolfe": sk.FrankWolfeClassifier,
    "precision": partial(sk.PrecisionThreshold, n_review=3),
}
_LEAST_PROBABILITY = 0.02
_MANY_TEXTS = 1000  # With this many texts, a word that only one of them has is left out.
# Thai, Lao, Burmese, Khmer, Japanese kana and Chinese characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORDS_AND_CHARACTERS = rf"[^\W{_UNSPACED}]{{2,}}|[{_UNSPACED}]"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]{{4}}")


def write_model(model: Any, read_options: dict[str, Any], path: str, **guards: Any) -> None:
    """Save a model with its `read_options_`. The `guards` are those of `whole_file`."""
    model.read_options_ = read_options
    # A pickle from Python may hold the user's own code, which gives a TypeError.
    with whole_file(path, **guards) as file, naming(path, errors=TypeError):
        write_model_file(model, file, needs_no_trust=True)


def is_pickle(path: str) -> bool:
    """Tell whether a file is not of the kind that `save_model` writes, which starts as a zip."""
    with open(path, "rb") as file:
        return file.read(2) != b"PK"


def _read_model(args: Namespace, path: str, to_replace: bool = False) -> Any:
    """Return the model in a file. Of a search it is the best one."""
    if not is_pickle(path):
        content = sk.load_model(path)
    elif not args.trust_pickle:
        cause = "this is no model file of skxmlc. If it is a pickle, opening it runs code."
        advice = "Add --trust-pickle if you trust it, or convert it once with: skxmlc update"
        raise fault(path, None, f"{cause} {advice} --model OLD --trust-pickle -o NEW")
    else:
        with naming(path, "cannot be loaded as a model ({0.__class__.__name__}: {0})", Exception):
            content = joblib.load(path)  # A damaged pickle can raise anything.
    if not hasattr(Source(content).estimator, "label_counts_"):
        raise fault(path, None, f"holds a {type(content).__name__}, not a fitted skxmlc model.")
    if to_replace and hasattr(content, "best_estimator_"):
        cause = "this is a fitted search, of which only the best model would be saved."
        raise fault(path, None, f"{cause} Name a new file with -o.")
    return getattr(content, "best_estimator_", content)


def serve(args: Namespace, to_replace: bool = False) -> Served:
    """Open --model. Only BCA has caps, so under --max-per-label it replaces Frank-Wolfe."""
    model = _read_model(args, args.model, to_replace)
    if cap := getattr(args, "max_per_label", None):
        rule = Source(model).estimator
        rule = rule._for_batches() if isinstance(rule, sk.FrankWolfeClassifier) else rule
        if not isinstance(rule, sk.BCAPredictor):
            needs = "--max-per-label needs a model with the rule bca or frank-wolfe"
            raise ValueError(f"{needs}, but {args.model} holds a {type(rule).__name__}.")
        model = with_estimator(model, rule.set_params(max_per_label=cap))
    return Served(model, reader_of(args))


def promise_of(estimator: Any) -> tuple[dict[str, Any], str]:
    """Return a model's promise for JSON, and as lines of text."""
    if not isinstance(estimator, sk.PrecisionThreshold):
        return {}, ""
    return {"promise": asdict(estimator.promise_)}, f"{estimator.promise_}\n"


def settle_rule(args: Namespace, default: str) -> None:
    """Settle `args.rule`, and refuse flags that do not go with it."""
    if args.precision is None and (args.confidence is not None or args.n_review is not None):
        raise ValueError("--confidence and --review go with --precision.")
    if args.precision and (args.rule or args.max_per_label):
        raise ValueError("--precision is a rule of its own: leave out --rule and --max-per-label.")
    default = "bca" if args.max_per_label or args.utility == "coverage" else default
    args.rule = "precision" if args.precision else args.rule or default
    if args.rule not in RULE_CLASSES:
        raise ValueError(f"There is no rule {args.rule!r}. The rules are {', '.join(RULES)}.")
    check_goal(args)
    if args.max_per_label and args.rule != "bca":
        raise ValueError(f"--max-per-label needs --rule bca, and not {args.rule}.")


def check_goal(args: Namespace) -> None:
    """Refuse an unknown utility or weighting before any work is done."""
    as_utility(args.utility, args.macro_weight)
    label_weighting(args.weighting, [1], 1)


def require_probabilities(args: Namespace, scores: Any, advice: str) -> None:
    try:
        check_probabilities(scores.data, "scores")
    except ValueError:
        raise ValueError(f"{args.scores} holds scores outside [0, 1]. {advice}") from None


def make_vectorizer(texts: list[str]) -> TfidfVectorizer:
    """Scripts that have no spaces between words are cut into characters, and pairs of them."""
    vectorizer = TfidfVectorizer(
        sublinear_tf=True,
        min_df=2 if len(texts) >= _MANY_TEXTS else 1,
        max_features=200_000,
        dtype=np.float32,
    )
    n_unspaced = sum(not text.isascii() and bool(_UNSPACED_RUN.search(text)) for text in texts)
    if n_unspaced:
        vectorizer.set_params(token_pattern=_WORDS_AND_CHARACTERS)
    if 10 * n_unspaced >= len(texts):  # Pairs cost too much for the sake of a few texts.
        vectorizer.set_params(ngram_range=(1, 2))
    return vectorizer


def with_flags(args: Namespace, estimator: Any, **fixed: Any) -> Any:
    """Set an estimator's parameters that flags have given, and then the `fixed` ones."""
    names = _PARAMETERS & estimator.get_params(deep=False).keys() & vars(args).keys()
    given = {name: vars(args)[name] for name in names if vars(args)[name] is not None}
    return estimator.set_params(**given | fixed)


def make_base(args: Namespace, kind: Any, classes: Any = None) -> Any:
    """Return the estimator for this kind of data, whose probabilities a rule then takes."""
    is_tree, verbose = args.plain_tree or args.no_calibration, not args.quiet
    if (args.base or args.encoder) and (is_tree or kind != "texts"):
        advice = "builds a tagger: give it texts, and no --plain-tree or --no-calibration."
        raise ValueError(f"{'--base' if args.base else '--encoder'} {advice}")
    if kind == "log" and (is_tree or args.n_trees > 1):
        raise ValueError("A log trains a recommender, so leave out the flags for trees.")
    recipe = {"log": sk.Recommender, "texts": sk.TextTagger, "features": sk.CandidateStacker}[kind]
    base = with_flags(args, (sk.PLTClassifier if is_tree else recipe)(verbose=verbose))
    if is_tree and not args.no_calibration:
        return sk.TailCalibrator(base, random_state=args.random_state)
    return _building_on(args, base, classes) if args.base else base


def without_rule(estimator: Any) -> Any:
    """Return what gives the probabilities from which a fitted rule decides."""
    is_rule = isinstance(estimator, MetaClassifier) and not isinstance(estimator, sk.TailCalibrator)
    return estimator.estimator_ if is_rule else estimator


def _building_on(args: Namespace, tagger: Any, classes: Any) -> Any:
    """Add a saved model to a tagger's sources. It may give only the `classes`, if there are any."""
    model = without_rule(_read_model(args, args.base))
    if not Source(model).transformers and hasattr(model, "n_features_in_"):
        raise fault(args.base, None, "this model takes features, but --base needs one of texts.")
    if classes is not None:
        Source(model).estimator.set_vocabulary(classes)
    return tagger.set_params(sources=[*tagger.sources, ("base", FrozenEstimator(model))])


def make_rule(args: Namespace, name: str, base: Any, kind: Any = None) -> Any:
    """Return the named rule over a base. The default rule of texts gives no hopeless labels."""
    floor = _LEAST_PROBABILITY if kind == "texts" and name == "frank-wolfe" else None
    floor = floor if args.min_proba is None else args.min_proba or None
    rule = with_flags(args, RULE_CLASSES[name](base), min_proba=floor)
    return rule.set_params(weighting="none") if name == "top-k" else rule


def set_verbose(model: Any, verbose: bool) -> None:
    """Switch the progress bars of a fitted model, and of the bases inside it."""
    for layer in layers_of(model):
        if hasattr(layer, "verbose"):
            layer.verbose = verbose
