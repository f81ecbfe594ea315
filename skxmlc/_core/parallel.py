"""Run tasks through joblib, on threads unless the user chose a backend, with progress."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from typing import Any

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

_current = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # The first restores what the process had.
_DASK_SIZE_WARNING = "distributed.admin.large-graph-warning-threshold"
_BAR = "{percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left  {desc}"
_open_stages: list[str] = []
_logged_stages: set[str] = set()


@contextmanager
def progress(title: str, total: float, verbose: int) -> Iterator[Callable[[float], Any]]:
    """Open a stage, and give a function that reports how much more of `total` is done.

    A terminal or notebook gets a bar for each open stage, and a log gets each title once. A `total`
    of 0 only groups the stages inside.
    """
    if not verbose or sys.stderr is None:
        yield lambda amount: None
        return
    layout = _BAR if total else "{desc}..."
    with tqdm(desc=title, total=total, bar_format=layout, leave=False, disable=None) as bar:
        if bar.disable and title not in _logged_stages:
            _logged_stages.add(title)
            print(f"{'  ' * len(set(_open_stages))}{title}...", file=sys.stderr, flush=True)
        _open_stages.append(title)
        try:
            yield lambda amount: bar.update(min(amount, total - bar.n))
        finally:
            _open_stages.remove(title)
            if not _open_stages:
                _logged_stages.clear()


class CancelledError(Exception):
    """Ends a worker thread's task after the caller has gone, by Ctrl-C or by an error."""


def check_cancelled() -> None:
    """Call this between the kernel calls of a long task."""
    stop = getattr(_current, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run matrix products on one thread, so that their last bits do not depend on the machine.

    The limit holds for the whole process, so it is lifted only when the last thread leaves.
    """
    with _blas_lock:
        _blas_limits.append(threadpool_limits(1))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


def _requested(n_jobs: int | None) -> int:
    """Replace None by the number that `joblib.parallel_config` or the backend gives."""
    backend, configured = get_active_backend()  # With `prefer`, joblib would forget the number.
    default = backend.default_n_jobs if configured is None else configured
    return default if n_jobs is None else n_jobs


def count_workers(n_jobs: int | None) -> int:
    """Return how many tasks run at once. Under Dask, any number but 1 means the whole cluster."""
    backend, n_jobs = get_active_backend(prefer="threads")[0], _requested(n_jobs)
    return 1 if n_jobs == 1 else max(1, backend.effective_n_jobs(n_jobs))


def shares_memory(n_jobs: int | None) -> bool:
    """Tell whether tasks run in this process, so that their arguments cost nothing to send."""
    backend, _ = get_active_backend(prefer="threads")
    return getattr(backend, "supports_sharedmem", False) or count_workers(n_jobs) == 1


class _Parcel:
    """Hides its content from Dask, so that it travels inside the task.

    joblib would scatter a bare array, and scattered data is lost with the worker that holds it.
    """

    def __init__(self, content: tuple) -> None:
        self.content = content


def _identity(parcel: _Parcel) -> _Parcel:
    return parcel


def _open_and_call(function: Callable[..., Any], common: _Parcel, task: _Parcel) -> Any:
    return function(*common.content, *task.content)


def run_tasks(
    function: Callable[..., Any], tasks: Iterable[tuple], n_jobs: int | None, common: tuple = ()
) -> Iterator:
    """Yield `function(*common, *task)` for each task, in order, on the active joblib backend.

    `common` reaches each worker once: Dask copies it as one task's result, and loky maps it.
    """
    if shares_memory(n_jobs):
        yield from run_on_threads(function, (common + task for task in tasks), n_jobs)
        return
    backend, parcel = get_active_backend()[0], _Parcel(common)
    with ExitStack() as stack:
        if hasattr(backend, "client"):
            import dask

            stack.enter_context(dask.config.set({_DASK_SIZE_WARNING: "1 PB"}))
            parcel = backend.client.submit(_identity, parcel, pure=False) if common else parcel
        output = "generator" if backend.supports_return_generator else "list"
        parallel = joblib.Parallel(count_workers(n_jobs), batch_size=1, return_as=output)
        call = joblib.delayed(_open_and_call)
        yield from parallel(call(function, parcel, _Parcel(task)) for task in tasks)


def _own_cores() -> int:
    """Return the threads of the Dask worker that runs this code, or else the machine's cores."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker().state.nthreads
    return joblib.cpu_count()


def count_threads(n_jobs: int | None) -> int:
    """Return how many threads to use for work that stays in this process."""
    if getattr(
        _current, "has_siblings", False
    ):  # This is one of our threads, and its siblings use the others.
        return 1
    n_workers, n_jobs = count_workers(n_jobs), _requested(n_jobs)
    if shares_memory(n_jobs):
        return n_workers
    return min(n_workers, _own_cores(), n_jobs if n_jobs > 0 else n_workers)


def run_on_threads(
    function: Callable[..., Any], tasks: Iterable[tuple], n_jobs: int | None
) -> Iterator:
    """Like `run_tasks`, but always in this process.

    joblib's own threads poll for results every 10 ms, which is longer than many tasks take.
    """
    tasks = list(tasks)
    n_threads = min(count_threads(n_jobs), len(tasks)) if len(tasks) > 1 else 1
    if n_threads <= 1:
        yield from (function(*task) for task in tasks)
        return
    stop = threading.Event()
    pool = ThreadPoolExecutor(n_threads, initializer=_start_thread, initargs=(stop, True))
    try:
        yield from pool.map(lambda task: function(*task), tasks)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _start_thread(stop: threading.Event, has_siblings: bool) -> None:
    _current.stop, _current.has_siblings = stop, has_siblings


def run_beside(
    main: Callable[[], Any], others: list[Callable[[], Any]], n_jobs: int | None
) -> tuple[Any, list[Any]]:
    """Return the result of `main`, which runs on this thread, and of the `others`, which may not.

    Each may start threads of its own. `main` should be the one that can fill them all: it starts
    once a thread is free, so that the others' serial steps do not end up running alone.
    """
    n_threads = min(count_threads(n_jobs), len(others) + 1)
    if n_threads == 1:
        results = [other() for other in others]
        return main(), results
    stop = threading.Event()
    pool = ThreadPoolExecutor(n_threads, initializer=_start_thread, initargs=(stop, False))
    try:
        futures = [pool.submit(copy_context().run, other) for other in others]
        pool.submit(int).result()
        return main(), [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
