"""The `compile` command: use every ordinary feature once, so that its kernels are in the cache."""

import tempfile
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import skxmlc as sk
from skxmlc._core.jit import cache_folder
from skxmlc._core.parallel import progress
from skxmlc.cli._outputs import show
from skxmlc.datasets import Interactions, dump_xmlc, load_xmlc, make_extreme_classification


def _use(model: Any, X: Any, y: Any, folder: Path) -> None:
    """Fit, save and load a model, and then predict, explain and update."""
    sk.save_model(model.fit(X, y), folder / "model.skxmlc")
    model = sk.load_model(folder / "model.skxmlc")
    model.score(X, y)
    model.predict_ranking(X[:20], np.arange(20), exclude=y[:20])
    sk.explain(model, X[:1])
    if hasattr(model, "partial_fit"):
        model.partial_fit(X[:50], [[*row, "new"] for row in y[:50]]).predict(X[:1])


def compile_kernels(args: Namespace) -> None:
    where = cache_folder()
    X, Y = make_extreme_classification(400, n_features=300, n_labels=200, random_state=0)
    y = sk.LabelSets(Y, [f"label{j}" for j in range(200)])
    texts = [" ".join(f"label{j} é" for j in row[:8]) for row in sk.LabelSets(X.sign())]
    texts[::4] = [f"{row} {text} " * 40 for row, text in enumerate(texts[::4])]  # Some are long.
    tree, dense = sk.PLTClassifier(max_leaves=16), X[:, :40].toarray() + 0.1
    rule = sk.TailCalibrator(tree)
    uses = [
        (sk.BCAPredictor(sk.TextTagger(cv=2), max_per_label=11), texts),
        (sk.TextTagger(sources=["word_vectors"], cv=2), texts),
        (sk.FrankWolfeClassifier(rule, cv=2, max_iter=2), X),
        (sk.TopKReweighter(sk.PLTClassifier(n_trees=2, weight_threshold=0), search="tree"), X),
        (sk.CandidateStacker([("tree", tree), ("near", sk.LabelNeighbors())], cv=2), dense),
        (sk.CandidateStacker([("stack", sk.CandidateStacker(cv=2)), ("rule", rule)], cv=2), X),
        (sk.NameMatcher(TfidfVectorizer()), texts),
        (sk.Recommender(), y),
        (sk.Recommender(), Interactions(y, np.arange(400), times=np.arange(Y.nnz) % 97)),
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        progress("Compiling", len(uses), not args.quiet) as advance,
    ):
        dump_xmlc(X, Y, Path(folder, "rows.txt"))
        load_xmlc(Path(folder, "rows.txt"))
        for model, rows in uses:
            _use(model, rows, y, Path(folder))
            advance(1)
    show(args, {"cache": where}, f"The compiled kernels are in {where}.")
