"""The small cases beside an earlier version: one text, a small fit, and the first run.

Usage: mkdir old && git archive 52372d5 skxmlc | tar -x -C old && python small.py old
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from corpora import print_table

ROOT = Path(__file__).resolve().parents[1]
WARM = """
import json
from systems import timed
from skxmlc import TextTagger
from skxmlc.datasets import load_table, load_vocabulary
from skxmlc.metrics import precision_at_k
labels = load_vocabulary("labels.tsv")
(texts, y), (new, truth) = (load_table(f"{part}.csv", classes=labels) for part in ("train", "test"))
TextTagger().fit(texts, y).predict_ranking(new[:1])
fit, tagger = timed(TextTagger(random_state=0).fit, texts, y, repeats=5)
each, alone = timed(lambda: [tagger.predict_ranking([text])[0] for text in new], repeats=5)
ranking = tagger.predict_ranking(new)
assert alone == ranking.labels
print(json.dumps([1000 * each / len(new), fit, 100 * precision_at_k(truth, ranking)]))
"""
WARM_CASES = "One text, ms", "A tagger's fit, s", "Its P@5"


def run(package, folder, *command, cache=None):
    """Return a Python command's seconds and output. Without a `cache` it starts with none."""
    with tempfile.TemporaryDirectory() as empty:
        path = os.pathsep.join(map(str, (package, ROOT / "benchmarks")))
        env = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": cache or empty}
        start = time.perf_counter()
        out = subprocess.check_output([sys.executable, *command], cwd=folder, env=env)
        return time.perf_counter() - start, out


def warm(package, folder):
    out = run(package, folder, "-c", WARM, cache=str(Path(folder, "cache")))[1]
    return dict(zip(WARM_CASES, json.loads(out), strict=True))


def cold(package, folder):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    return {
        "The README's example, s": run(package, folder, "-c", example)[0],
        "skxmlc demo, s": run(package, folder, "-m", "skxmlc", "demo", "--quiet")[0],
    }


def main():
    studies = {study.__name__: study for study in (warm, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a folder that holds the earlier package")
    parser.add_argument("--studies", nargs="+", choices=studies, default=[*studies])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        run(ROOT, folder, ROOT / "examples" / "make_sample_files.py")
        for study in map(studies.get, args.studies):
            runs = [
                [study(package, folder) for package in (args.earlier.resolve(), ROOT)]
                for _ in range(args.runs)
            ]
            for case in runs[0][0]:
                then, now = np.array([[found[case] for found in pair] for pair in runs]).T
                rows.append([case, *map(np.median, (then, now, then / now))])
    print_table("Medians", ["", "Earlier", "Now", "Earlier / now"], rows)


if __name__ == "__main__":
    main()
