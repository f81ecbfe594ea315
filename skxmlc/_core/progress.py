"""Show the stages of long work on standard error: one bar at a terminal, and lines elsewhere."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm.auto import tqdm

_LAYOUT = "{percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left  {desc}"


@dataclass(eq=False)
class _Stage:
    title: str
    total: float
    done: float = 0


class _Display:
    """The open stages, outermost first. They share one bar, whichever thread opens them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stages: list[_Stage] = []
        self.passes: Counter[str] = Counter()
        self.bar: Any = None
        self.measured: _Stage | None = None

    def _titles(self) -> list[str]:
        return list(dict.fromkeys(stage.title for stage in self.stages))

    def _path(self) -> str:
        return ": ".join(self._titles())

    def open(self, stage: _Stage) -> None:
        with self.lock:
            if not self.stages and _shows_bars():
                self.bar = tqdm(total=1, bar_format=_LAYOUT, smoothing=0, miniters=0, leave=False)
            self.stages.append(stage)
            self.passes[self._path()] += 1
            if self.bar is not None:
                self._describe()
            elif self.passes[self._path()] == 1:
                *outer, title = self._titles()
                print(f"{'  ' * len(outer)}{title}...", file=sys.stderr, flush=True)

    def _describe(self) -> None:
        """The bar measures the outermost stage that knows its size, and names them all."""
        n_passes = self.passes[self._path()]
        suffix = f", pass {n_passes}" if n_passes > 1 else ""
        self.bar.set_description_str(self._path() + suffix, refresh=False)
        measured = next((stage for stage in self.stages if stage.total), self.measured)
        if measured is not self.measured:
            self.measured = measured
            self.bar.reset()
        self.bar.refresh()

    def advance(self, stage: _Stage, amount: float) -> None:
        with self.lock:
            stage.done = min(stage.done + amount, stage.total)
            if self.bar is not None and stage is self.measured:
                self.bar.update(stage.done / stage.total - self.bar.n)

    def close(self, stage: _Stage) -> None:
        with self.lock:
            self.stages.remove(stage)
            if not self.stages:
                if self.bar is not None:
                    self.bar.close()
                self.bar = self.measured = None
                self.passes.clear()
            elif self.bar is not None:
                self._describe()


def _shows_bars() -> bool:
    in_notebook = any(base.__name__ == "tqdm_notebook" for base in tqdm.__mro__)
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


_display = _Display()


@contextmanager
def progress(title: str, total: float, verbose: int) -> Iterator[Callable[[float], Any]]:
    """Open a stage, and give a function that reports how much more of `total` is done.

    A stage that is opened inside another joins its bar. A `total` of 0 only groups such stages.
    """
    if not verbose:
        yield lambda amount: None
        return
    stage = _Stage(title, total)
    _display.open(stage)
    try:
        yield lambda amount: _display.advance(stage, amount)
    finally:
        _display.close(stage)
