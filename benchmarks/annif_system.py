"""Train and time Annif. This runs in Annif's own environment; against_annif.py starts it."""

import json
import multiprocessing
import sys
import time
from pathlib import Path

import scipy.sparse as sp
from annif.corpus import Document, DocumentFileTSV
from annif.registry import AnnifRegistry
from annif.vocab import VocabFileTSV

PROJECTS = """
[bonsai]
name=Bonsai
backend=omikuji
language=en
analyzer=snowball(english)
vocab=labels
cluster_balanced=False
cluster_k=100
max_depth=3
min_df=2
ngram=2

[mllm]
name=MLLM
backend=mllm
language=en
analyzer=snowball(english)
vocab=labels
"""
N_JOBS, BATCH = 2, 32

folder = Path(sys.argv[1])
(folder / "projects.cfg").write_text(PROJECTS)
registry = AnnifRegistry(str(folder / "projects.cfg"), str(folder / "data"), init_projects=False)
registry.get_vocab("labels").load_vocabulary(VocabFileTSV(str(folder / "labels.tsv"), "en"))
documents = [Document(text) for text in json.loads((folder / "test.json").read_text())]


def suggest(task):
    name, start = task
    return registry.get_project(name).suggest(documents[start : start + BATCH]).array


figures = {}
for name in "mllm", "bonsai":  # MLLM forks, which is not safe once Omikuji has started its threads.
    project = registry.get_project(name)
    start = time.perf_counter()
    project.train(DocumentFileTSV(str(folder / "train.tsv"), project.subjects), jobs=N_JOBS)
    figures[name] = {"train_s": time.perf_counter() - start}
for name, found in figures.items():
    project = registry.get_project(name)
    project.suggest(documents[:1])
    with multiprocessing.get_context("fork").Pool(N_JOBS) as pool:  # As `annif eval` does.
        start = time.perf_counter()
        parts = pool.map(suggest, [(name, row) for row in range(0, len(documents), BATCH)])
        found["text_ms"] = 1000 * (time.perf_counter() - start) / len(documents)
    sp.save_npz(folder / f"{name}.npz", sp.vstack(parts, format="csr"))
    start = time.perf_counter()
    for document in documents[:50]:
        project.suggest([document])
    found["alone_ms"] = 1000 * (time.perf_counter() - start) / 50
print(json.dumps(figures))
