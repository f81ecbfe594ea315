import threading

import joblib
import pytest

from skxmlc._core.parallel import count_threads, count_workers, run_tasks


@pytest.mark.parametrize(
    "config, n_jobs, wanted",
    [
        ({}, None, 1),
        ({}, -1, joblib.cpu_count()),
        ({"n_jobs": 3}, None, 3),
        ({"n_jobs": 3}, 1, 1),
        ({"n_jobs": 3}, 2, 2),
        ({"n_jobs": 3, "backend": "threading"}, None, 3),
        ({"n_jobs": 3, "backend": "sequential"}, None, 1),
    ],
)
def test_n_jobs_comes_before_joblibs_configuration(config, n_jobs, wanted):
    with joblib.parallel_config(**config):
        assert count_workers(n_jobs) == count_threads(n_jobs) == wanted


def test_a_configured_number_without_a_backend_means_threads():
    barrier = threading.Barrier(2, timeout=60)  # It cannot be pickled, or passed by one thread.
    with joblib.parallel_config(n_jobs=2):
        assert sorted(run_tasks(barrier.wait, [(), ()], None)) == [0, 1]
