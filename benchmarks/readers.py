"""The LIBSVM reader beside scikit-learn's."""

import tempfile
from functools import partial
from pathlib import Path

from corpora import print_table
from sklearn.datasets import load_svmlight_file
from systems import timed

from skxmlc.datasets import dump_libsvm, load_libsvm, make_extreme_classification

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "data.txt"
    dump_libsvm(*make_extreme_classification(100_000, random_state=0), path)
    ours, _ = timed(load_libsvm, path, repeats=3)
    theirs, _ = timed(partial(load_svmlight_file, multilabel=True), str(path), repeats=3)
    print_table(
        f"{path.stat().st_size / 1e6:.0f} MB",
        ["Ours, s", "scikit-learn, s", "Ratio"],
        [[ours, theirs, theirs / ours]],
    )
