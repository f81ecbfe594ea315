"""The LIBSVM reader beside scikit-learn's, and the table reader beside the bare csv module."""

import csv
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from corpora import print_table
from sklearn.datasets import load_svmlight_file
from systems import timed

from skxmlc.datasets import dump_libsvm, load_libsvm, load_table, make_extreme_classification


def write_table(path, n_rows):
    rng = np.random.default_rng(0)
    words, labels = rng.integers(50_000, size=(n_rows, 8)), rng.zipf(1.3, (n_rows, 3)) % 10_000
    with open(path, "w") as file:
        file.write("text,labels\n")
        for text, tags in zip(words.tolist(), labels.tolist(), strict=True):
            file.write(f"{' '.join(f'w{n}' for n in text)},{'|'.join(f't{n}' for n in tags)}\n")


def split_only(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def compare(path, ours, theirs, name):
    (our_time, _), (their_time, _) = (timed(read, str(path), repeats=3) for read in (ours, theirs))
    print_table(
        f"{path.name}, {path.stat().st_size / 1e6:.0f} MB",
        ["Ours, s", f"{name}, s", "Ratio"],
        [[our_time, their_time, their_time / our_time]],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sparse, table = Path(folder) / "data.txt", Path(folder) / "million_rows.csv"
        dump_libsvm(*make_extreme_classification(100_000, random_state=0), sparse)
        compare(sparse, load_libsvm, partial(load_svmlight_file, multilabel=True), "scikit-learn")
        write_table(table, 1_000_000)
        compare(table, load_table, split_only, "csv.reader alone")
