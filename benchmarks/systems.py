"""Train and time one label tree system, in a process of its own, and print the figures as JSON.

Usage: python systems.py SYSTEM FEATURE_FOLDER [bca | fit]

It imports only the system under test, so that it also runs in a peer's own environment.
"""

import json
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

THREADS = 2
TOP = 100
BEAM = 10
SLOW_ROWS = 2000  # A system that takes milliseconds a row is timed on so many.
SHORT_FIT = 60  # A fit of fewer seconds is the median of three.


class Skxmlc:
    def __init__(self, folder, X, Y):
        from skxmlc import PLTClassifier

        self.folder = folder
        self.model = PLTClassifier(n_jobs=THREADS, random_state=0, beam_width=BEAM)
        # Loads the compiled kernels; start-up is measured apart.
        frequent = np.argsort(-Y[:300].getnnz(axis=0))[:300]
        PLTClassifier(max_leaves=16).fit(X[:300], Y[:300][:, frequent]).predict_proba(X[:2])
        self.searches = {"exact": self.exact, "beam": self.beam}

    def fit(self, X, Y):
        self.model.fit(X, Y)

    def save(self):
        with open(self.folder / "model", "wb") as file:
            pickle.dump(self.model, file, protocol=5)

    def exact(self, X):
        self.model.search = "exact"
        return self.model.predict_proba(X)

    def beam(self, X):
        self.model.search = "beam"
        return self.model.predict_proba(X)


class NapkinXC:
    def __init__(self, folder, X, Y):
        from napkinxc.models import PLT

        self.model = PLT(str(folder), threads=THREADS, seed=0)
        self.searches = {"exact": lambda X: self.model.predict_proba(X, top_k=TOP)}
        self.top_5 = lambda X: self.model.predict_proba(X, top_k=5)

    def fit(self, X, Y):
        self.model.fit(X, Y)

    def save(self):
        self.model.load()  # It writes its files during fit, and reads them back to predict.


class Omikuji:
    def __init__(self, folder, X, Y):
        from sklearn.datasets import dump_svmlight_file

        self.folder, self.file = folder, folder / "train.txt"
        with open(self.file, "wb") as file:
            file.write(f"{X.shape[0]} {X.shape[1]} {Y.shape[1]}\n".encode())
            dump_svmlight_file(X, Y, file, multilabel=True)
        # It refuses the space that ends a row without features.
        self.file.write_bytes(self.file.read_bytes().replace(b" \n", b"\n"))
        self.searches, self.top_5 = {"beam": self.beam}, lambda X: self.beam(X, 5)

    def fit(self, X, Y):
        import omikuji

        settings = omikuji.Model.default_hyper_param()
        settings.n_trees = 1
        self.model = omikuji.Model.train_on_data(str(self.file), settings, n_threads=THREADS)

    def save(self):
        self.file.unlink()
        self.model.save(str(self.folder / "model"))

    def beam(self, X, top=TOP):
        rows = (zip(row.indices.tolist(), row.data.tolist(), strict=True) for row in X)
        return [self.model.predict(list(row), beam_size=BEAM, top_k=top) for row in rows]


class Pecos:
    def __init__(self, folder, X, Y):
        from pecos import xmc
        from pecos.xmc.xlinear.model import XLinearModel

        self.folder, self.xmc, self.linear = folder, xmc, XLinearModel
        self.searches = {"beam": self.beam}

    def fit(self, X, Y):
        vectors = self.xmc.LabelEmbeddingFactory.create(Y, X, method="pifa", threads=THREADS)
        clusters = self.xmc.Indexer.gen(vectors, threads=THREADS)
        del vectors
        self.model = self.linear.train(X, Y, C=clusters, threads=THREADS)

    def save(self):
        self.model.save(str(self.folder))
        self.model = self.linear.load(str(self.folder), is_predict_only=True)  # Its fast path.

    def beam(self, X):
        threads = THREADS if X.shape[0] > 1 else 1
        return self.model.predict(X, beam_size=BEAM, only_topk=TOP, threads=threads)


SYSTEMS = {"skxmlc": Skxmlc, "napkinxc": NapkinXC, "omikuji": Omikuji, "pecos": Pecos}


def timed(function, *args, repeats=1):
    """Return the median time in seconds and the result. Slow calls are not repeated."""
    times = []
    while len(times) < repeats and sum(times) < 10:
        start = time.perf_counter()
        result = function(*args)
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def memory_mb(field):
    """Read VmRSS (now) or VmHWM (the peak) of this process. Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def reset_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")


def precision_at_5(Y, predictions):
    if sp.issparse(predictions):
        rows = sp.csr_matrix(predictions)
        top = [row.indices[np.argsort(-row.data, kind="stable")[:5]] for row in rows]
    else:
        top = [[label for label, _ in row[:5]] for row in predictions]
    return 20 * np.mean(
        [np.isin(best, row.indices).sum() for best, row in zip(top, Y, strict=True)]
    )


def load(folder, name):
    if (dense := Path(folder) / f"{name}.npy").exists():
        return np.load(dense)
    return sp.csr_matrix(sp.load_npz(Path(folder) / f"{name}.npz"), dtype=np.float32)


def measure(name, features, then=None):
    X, Y = load(features, "X_train"), load(features, "Y_train")
    with tempfile.TemporaryDirectory() as scratch:
        system = SYSTEMS[name](Path(scratch), X, Y)
        reset_peak_memory()
        before = memory_mb("VmRSS")
        figures = {"fit_s": timed(system.fit, X, Y)[0], "peak_mb": memory_mb("VmHWM")}
        if figures["fit_s"] < SHORT_FIT:
            again = [timed(system.fit, X, Y)[0] for _ in range(2)]
            figures["fit_s"] = float(np.median([figures["fit_s"], *again]))
        figures["added_mb"] = figures["peak_mb"] - before
        if then == "fit":
            return figures
        system.save()
        files = [path for path in Path(scratch).rglob("*") if path.is_file()]
        figures["model_mb"] = sum(path.stat().st_size for path in files) / 1e6
        X, Y = load(features, "X_test"), load(features, "Y_test")
        rows = [X[i : i + 1] for i in range(300)]
        slow = hasattr(system, "top_5")
        batch = X[:SLOW_ROWS] if slow else X
        for kind, search in system.searches.items():
            seconds, predictions = timed(search, batch, repeats=5)
            figures[f"{kind}_us"] = 1e6 * seconds / batch.shape[0]
            if kind == "beam" and "p_at_5" in figures:
                figures["beam_p_at_5"] = precision_at_5(Y, predictions)
            if "p_at_5" not in figures:
                figures["p_at_5"] = precision_at_5(Y, system.top_5(X) if slow else predictions)
                if then == "bca" and name == "skxmlc":
                    figures |= run_bca(predictions)
            seconds, _ = timed(list_of, search, rows, repeats=3)
            figures.setdefault("one_row_us", 1e6 * seconds / len(rows))
    return figures | {"whole_run_mb": memory_mb("VmHWM")}


def run_bca(proba):
    from skxmlc.inference import block_coordinate_ascent

    block_coordinate_ascent(proba[:20])
    return {"bca_s": timed(block_coordinate_ascent, proba, repeats=3)[0]}


def list_of(search, rows):
    return [search(row) for row in rows]


if __name__ == "__main__":
    print("\n" + json.dumps(measure(*sys.argv[1:])))
