"""Generated data in the shape of Amazon-670K, and a tenth of it, beside PECOS."""

import argparse
import sys
import tempfile
from pathlib import Path

from corpora import print_table, save
from trees import measure

from skxmlc.datasets import make_extreme_classification

FIGURES = {
    "fit_s": "Fit, s", "p_at_5": "P@5", "exact_us": "Exact, µs a row", "beam_us": "Beam, µs a row",
    "bca_s": "BCA, s", "model_mb": "Model, MB", "whole_run_mb": "Peak of the whole run, MB",
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pecos-python", default=sys.executable, help="of an environment with libpecos"
    )
    args = parser.parse_args()
    rows = []
    for share in 10, 1:
        n_train, n_test = 490_000 // share, 153_000 // share
        shape = {"n_features": 135_000, "n_labels": 670_000 // share, "words_per_row": 85}
        X, Y = make_extreme_classification(
            n_train + n_test, zipf_exponent=0.5, random_state=0, **shape
        )
        print(f"A row has {X.nnz / X.shape[0]:.0f} non-zeros and {Y.nnz / Y.shape[0]:.1f} labels.")
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder), (X[:n_train], Y[:n_train], X[n_train:], Y[n_train:]))
            for system in "skxmlc", "pecos":
                found = measure(system, folder, args.pecos_python, "bca")
                rows.append([f"{Y.shape[1]:,}", system, *(found.get(key, "-") for key in FIGURES)])
    print_table("Scale", ["Labels", "System", *FIGURES.values()], rows)


if __name__ == "__main__":
    main()
