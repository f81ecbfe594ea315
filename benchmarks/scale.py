"""Fit, search and BCA on large generated data, and how their cost grows with its size."""

import argparse
import hashlib
import inspect
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import CACHE, print_table, save

from skxmlc.datasets import make_extreme_classification


class Shape(NamedTuple):
    n_train: int
    n_test: int
    n_labels: int
    n_features: int
    labels_per_row: float
    words_per_row: float
    zipf_exponent: float
    keeps_unused_labels: bool = True


SHAPES = {
    # Users' tags: the labels are those of the training rows, and half of them have one row.
    "long_tail": Shape(21_000, 5_000, 98_000, 30_000, 11, 20.5, 1.07, keeps_unused_labels=False),
    "amazon_67k": Shape(49_000, 15_300, 67_000, 135_000, 5.4, 94, 0.55),
    "amazon_670k": Shape(490_000, 153_000, 670_000, 135_000, 5.4, 94, 0.55),
    "three_million": Shape(1_700_000, 100_000, 3_000_000, 337_000, 10, 57, 0.55),
}
FIGURES = {
    "fit_s": "Fit, s", "p_at_5": "P@5", "exact_us": "Exact, µs per row",
    "beam_us": "Beam, µs per row", "bca_s": "BCA, s", "model_mb": "Model, MB",
    "peak_mb": "Peak during the fit, MB", "over_model": "Fit adds / model",
}  # fmt: skip


def generate(shape):
    n_train = shape.n_train
    X, Y = make_extreme_classification(
        n_train + shape.n_test,
        n_features=shape.n_features,
        n_labels=shape.n_labels,
        labels_per_row=shape.labels_per_row,
        words_per_row=shape.words_per_row,
        zipf_exponent=shape.zipf_exponent,
        topics="nested",
        random_state=0,
    )
    if not shape.keeps_unused_labels:
        Y = Y[:, np.unique(Y[:n_train].indices)]
    return X[:n_train], Y[:n_train], X[n_train:], Y[n_train:]


def generated_folder(name):
    """Return a folder of the four matrices of a shape, generating them once."""
    recipe = Path(inspect.getfile(make_extreme_classification)).read_text() + repr(SHAPES[name])
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    if not (folder / "Y_test.npz").exists():
        save(folder, generate(SHAPES[name]))
    return folder


def main():
    from trees import measure  # That script imports this one.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--three-million",
        action="store_true",
        help="three million labels, in place of the shape of Amazon-670K and its tenth",
    )
    parser.add_argument("--pecos-python", help="of an environment with libpecos, to run PECOS too")
    args = parser.parse_args()
    names = ["three_million"] if args.three_million else ["amazon_67k", "amazon_670k"]
    for system in ["skxmlc", "pecos"] if args.pecos_python else ["skxmlc"]:
        runs = [measure(system, generated_folder(name), args.pecos_python, "bca") for name in names]
        for run in runs:
            run["over_model"] = run["added_mb"] / run["model_mb"]  # The input was there before.
        rows = [
            [f"{SHAPES[name].n_labels:,}", *(run.get(key, "-") for key in FIGURES)]
            for name, run in zip(names, runs, strict=True)
        ]
        if not args.three_million:
            tenth, whole = runs
            ratios = (whole[key] / tenth[key] if key in whole else "-" for key in FIGURES)
            rows.append(["Ratio", *ratios])
        print_table(system, ["Labels", *FIGURES.values()], rows)


if __name__ == "__main__":
    main()
