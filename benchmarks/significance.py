"""How often `compare_at_k` errs on simulated systems, and what it costs."""

import sys
import time
from functools import partial

import numpy as np
import scipy.sparse as sp
from corpora import print_table

from skxmlc import Ranking
from skxmlc.metrics import compare_at_k, macro_f1_at_k

N_TRIALS = int(sys.argv[1]) if sys.argv[1:] else 500


def simulate(seed, n_rows, n_labels, skills, n_options=12):
    """Each row has a few plausible labels from a long tail, of which about a third are true.

    A system ranks them by the truth times its skill, plus noise of its own.
    """
    rng = np.random.default_rng(seed)
    draws = np.sort(n_labels ** rng.random((n_rows, n_options)), axis=1) - 1
    options = (draws * (1 - n_options / n_labels)).astype(int) + np.arange(n_options)
    true = rng.random(options.shape) < 0.3
    entries = np.ones(true.sum()), (np.nonzero(true)[0], options[true])
    rankings = []
    for skill in skills:
        order = np.argsort(-skill * true - rng.normal(size=true.shape), axis=1)[:, :5]
        top = np.take_along_axis(options, order, axis=1)
        rankings.append(Ranking(top, np.zeros(top.shape), range(n_labels)))
    return sp.csr_array(entries, (n_rows, n_labels)), *rankings


def error_rates(metric, n_rows=300, n_labels=600):
    def trials(skills, n_resamples):
        options = {"metric": metric, "n_resamples": n_resamples}
        return [
            compare_at_k(*simulate(seed, n_rows, n_labels, skills), random_state=seed, **options)
            for seed in range(N_TRIALS)
        ]

    alarms = np.mean([result.pvalue <= 0.05 for result in trials((1, 1), 99)])
    unequal = trials((1, 1.5), 1)
    mean = np.mean([result.difference for result in unequal])
    covered = np.mean([result.interval[0] <= mean <= result.interval[1] for result in unequal])
    return [metric, 100 * alarms, 100 * covered]


def cpu_seconds(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


y, a, b = simulate(0, 20_000, 40_000, (1, 1.5))
once = cpu_seconds(partial(macro_f1_at_k, y, a), 20)
whole = cpu_seconds(partial(compare_at_k, y, a, b), 3)
print_table(
    "20,000 rows, 40,000 labels, 1,000 resamples",
    ["Macro-F1, ms", "Comparison, ms", "Ratio"],
    [[1e3 * once, 1e3 * whole, whole / once]],
)
print_table(
    f"{N_TRIALS} test sets of 300 rows and 600 labels",
    ["Metric", "Equal systems with p ≤ 0.05, %", "95% intervals that hold the mean, %"],
    [error_rates(metric) for metric in ("precision", "macro_f1", "macro_recall", "coverage")],
)
