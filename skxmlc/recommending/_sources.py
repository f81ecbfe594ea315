"""What the sources of a log share: how they are fitted and asked, and how voters are counted."""

from abc import abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES, exp, load, maximum, splat, store
from skxmlc._core.pairs import Pairs
from skxmlc._core.parallel import run_beside
from skxmlc._core.saving import Versioned
from skxmlc._core.select import top_k
from skxmlc._core.sparse import Rows, is_canonical, make_csr, row_ids, rows_of, stored_rows
from skxmlc.adapter import Source
from skxmlc.labels import NAMES, LabelVocabulary, Log, Target, ones_like, with_values
from skxmlc.stacking import Scorer, top_products

Told = list[dict[str, Any]]  # Fields of `Evidence` for each pair.
_N_USUAL = 40  # A pair's votes are compared with the mean of so many best items of its row.
_FLOOR = 0.02  # Of that mean. It stands for no vote.


def sizes_of(log: Csr) -> tuple[Array, Array]:
    """Return each user's number of items and each item's number of users, 1 at least."""
    counts = np.diff(log.indptr), np.bincount(log.indices, minlength=log.shape[1])
    return counts[0].clip(1).astype(VALUE), counts[1].clip(1).astype(VALUE)


def damped(log: Csr) -> Csr:
    """Put weights on a scale where a user's usual one is 1, and a far larger one is only a few."""
    if (log.data == 1).all():
        return log
    rows, logs = row_ids(log), np.log(log.data)
    usual = np.bincount(rows, logs, log.shape[0]) / np.diff(log.indptr).clip(1)
    return with_values(log, np.logaddexp2(0, (logs - usual[rows]).clip(-5) / np.log(2)))


def for_sources(log: Log, items: LabelVocabulary) -> tuple[Log, Target]:
    """Return a whole log as the sources learn it."""
    target = Target(ones_like(log.weights, np.int8), items, NAMES)
    return log._replace(weights=damped(log.weights)), target


def fit_sources(sources: list[Source], log: Log, items: LabelVocabulary, n_jobs: Any) -> list:
    """Fit all the sources at once, so that the serial steps of one overlap the others' work."""
    given = for_sources(log, items)
    return run_beside(list, [partial(source.fit, *given) for source in sources], n_jobs)[1]


class History(NamedTuple):
    """A block of users, as the sources are asked about them."""

    log: Csr  # Of damped weights.
    ages: Array  # For each entry, how many of the user's items came strictly later.
    times: Any = None  # Of each entry.
    presents: Any = None  # Of each user.

    @classmethod
    def of(cls, views: dict[str, Any]) -> "History":
        log = damped(views["weights"])
        if "times" not in views:
            return cls(log, np.zeros(log.nnz, VALUE))
        rows, times, ages = row_ids(log), views["times"].data, np.empty(log.nnz, VALUE)
        order, places = np.lexsort((-times, rows)), np.arange(log.nnz)
        is_first = (np.diff(times[order], prepend=np.inf) != 0) | (places == log.indptr[rows])
        ages[order] = np.maximum.accumulate(places * is_first) - log.indptr[rows]
        return cls(log, ages, times, views["presents"])

    def faded(self, half_life: float) -> Csr:
        """Return the log in which a weight is halved after so many later items, and then fades."""
        return with_values(self.log, self.log.data / (1 + self.ages / VALUE(half_life)))


def with_history(block: dict[str, Any]) -> dict[str, Any]:
    return block | {"log": History.of(block)}


class LogSource(Scorer, Versioned):
    """Score the items that a user lacks, from their `History`.

    It learns from a whole log of damped weights, and keeps only its index of that. Its "logit" is
    a rough guess, which a stack calibrates.
    """

    @abstractmethod
    def _index(self, log: Log) -> None:
        """Replace whatever the source keeps of the log."""

    @abstractmethod
    def _measure(self, found: Any, pairs: Pairs, out: Array) -> None:
        """Fill a row of `out` for each signal."""

    @abstractmethod
    def _check_index(self, n_items: int) -> None:
        """Raise ValueError if a loaded index has arrays that a kernel could not trust."""

    def _describe(self, found: Any, pairs: Pairs, out: Array) -> Array:
        self._measure(found, pairs, out)
        return expit(out[0])

    def _learn(self, X: Log, target: Target, weights: Array | None) -> None:
        self._remember_labels(target, None)
        self._index(X)

    _learn_more = _learn  # The recommender keeps the log, and hands over all of it each time.

    def _explain(self, X: History, rows: Array, columns: Array, *names: Any) -> Told:
        return [{} for _ in rows]

    def _check_loaded(self) -> None:
        if hasattr(self, "classes_"):
            self._check_index(len(self.classes_))


def check_shapes(**parts: tuple[Any, tuple[int, ...]]) -> None:
    """Refuse saved arrays that are corrupt, or do not have the shapes that go with them."""
    for name, (part, shape) in parts.items():
        if sp.issparse(part):
            is_canonical(part, f"The saved {name}")
        if part.shape != shape:
            raise ValueError("its parts differ in size")


class Tally(NamedTuple):
    """One way to count. A vote is `(voter's weight * list's value) ** power * size ** by_size`."""

    power: int  # 0, 1, 2 or 4.
    by_size: float = 0.0
    adds: bool = True  # Otherwise only the largest vote counts.
    half_life: float = np.inf  # So many later items halve a vote.


@kernel
def _tally(
    voters: Rows, ages: Array, lists: Rows, log_sizes: Array, ways: Array, best: Array,
    indptr: Array, columns: Array, slot_of: Array, slots: Array, votes: Array, sums: Array,
    usual: Array, out: Array,
) -> None:  # fmt: skip
    """Write each tally of each pair, and its sum over the row's `best` items.

    Each lane counts in one way. An item that is asked about has a slot, and all others have 0.
    """
    constant, linear, square = load(ways[0], 0), load(ways[1], 0), load(ways[2], 0)
    fourth, by_size, adds = load(ways[3], 0), load(ways[4], 0), load(ways[5], 0)
    by_age = load(ways[6], 0)
    for row in range(len(best)):
        n_slots = 1
        for pair in range(indptr[row], indptr[row + 1]):
            slot_of[columns[pair]] = n_slots
            n_slots += 1
        for item in best[row]:
            if item >= 0 and not slot_of[item]:
                slot_of[item] = n_slots
                n_slots += 1
        for slot in range(n_slots):
            store(sums, LANES * slot, splat(0))
        for entry in range(voters.indptr[row], voters.indptr[row + 1]):
            voter, weight, n_votes = voters.indices[entry], voters.data[entry], np.uint64(0)
            for at in range(np.uint64(lists.indptr[voter]), np.uint64(lists.indptr[voter + 1])):
                place = slot_of[np.uint32(lists.indices[at])]
                slots[n_votes], votes[n_votes] = place, lists.data[at]
                n_votes += np.uint64(place != 0)
            faded = maximum(by_age * splat(ages[entry]), splat(-20))
            factor = exp(by_size * splat(log_sizes[voter]) + faded)
            for at in range(n_votes):
                x, start = splat(weight * votes[at]), LANES * np.int64(slots[at])
                vote = factor * (constant + x * (linear + x * (square + x * x * fourth)))
                store(sums, start, maximum(load(sums, start) * adds + vote, load(sums, start)))
        total = splat(0)
        for item in best[row]:
            if item >= 0:
                total += load(sums, LANES * np.int64(slot_of[item]))
                slot_of[item] = 0
        store(usual[row], 0, total)
        for pair in range(indptr[row], indptr[row + 1]):
            slot_of[columns[pair]], start = 0, LANES * (pair - indptr[row] + 1)
            for lane in range(len(out)):
                out[lane, pair] = sums[start + lane]


def count_votes(
    voters: Csr, ages: Array, lists: Csr, sizes: Array, tallies: Any, best: Array, pairs: Pairs
) -> tuple[Array, Array]:
    """Return a row of each tally's values for the pairs, and one of its means over `best`."""
    ways = np.zeros((7, LANES), VALUE)
    for lane, tally in enumerate(tallies):
        ways[[(0, 1, 2, 4).index(tally.power), 4, 5], lane] = 1, tally.by_size, tally.adds
        ways[6, lane] = -np.log(2) / tally.half_life
    n_items, longest = lists.shape[1], int(np.diff(pairs.indptr).max(initial=0))
    work = np.zeros(n_items, INDEX), np.empty(n_items + 1, INDEX), np.empty(n_items + 1, VALUE)
    sums = np.empty(LANES * (1 + longest + best.shape[1]), VALUE)
    usual = np.empty((len(best), LANES), VALUE)
    out = np.empty((len(tallies), len(pairs.labels)), VALUE)
    given = rows_of(voters), readonly(ages, VALUE), stored_rows(lists)
    asked = readonly(best, INDEX), pairs.indptr, pairs.labels
    _tally(*given, readonly(np.log(sizes), VALUE), ways, *asked, *work, sums, usual, out)
    return out, usual.T[: len(tallies)] / VALUE(best.shape[1])


class VotingSource(LogSource):
    """Lets each row's voters vote for the items on their lists. The first tally proposes."""

    _TALLIES: dict[str, Tally]
    _N_PROPOSALS: int
    _sizes: Array  # Of each voter.
    _lists: Csr  # Each voter's values for the items.

    def __init__(self, n_neighbors: int = 200, *, n_jobs: int | None = None) -> None:
        self.n_neighbors = n_neighbors
        self.n_jobs = n_jobs

    @property
    def _signals(self) -> tuple[str, ...]:  # type: ignore[override]
        names = list(self._TALLIES)
        return "logit", *names[1:], *(f"{name}_level" for name in names[:3])

    @abstractmethod
    def _voters(self, X: History) -> tuple[Csr, Array]:
        """Return the weight of each row's voters, and the age of each."""

    def _propose(self, X: History, n_proposals: int | None) -> tuple[Array, Any]:
        (voters, ages), main = self._voters(X), self._TALLIES["votes"]
        weights = with_values(voters, voters.data**main.power * np.exp2(-ages / main.half_life))
        width = max(n_proposals or self._N_PROPOSALS, _N_USUAL)
        proposed, scores = top_products(weights, self._lists, width, barred=X.log)
        indptr = np.arange(len(proposed) + 1) * proposed.shape[1]
        scored = make_csr(scores.ravel(), proposed.ravel(), indptr, self._lists.shape[1])
        return proposed, (voters, ages, top_k(scored, _N_USUAL)[0])

    def _measure(self, found: Any, pairs: Pairs, out: Array) -> None:
        """Write the logarithm of each tally, relative to the row's best items.

        The first is the verdict, by which those items have about a tenth each. The first three
        tallies also give their level, which tells how much is known of the row.
        """
        (voters, ages, best), tallies = found, self._TALLIES.values()
        counted, usual = count_votes(voters, ages, self._lists, self._sizes, tallies, best, pairs)
        usual, lengths = usual + VALUE(1e-12), np.diff(pairs.indptr)
        for signal, votes, level in zip(out, counted, usual, strict=False):
            np.log(votes / level.repeat(lengths) + VALUE(_FLOOR), out=signal)
        out[-3:] = np.log(usual[:3] + VALUE(1e-5)).repeat(lengths, axis=1)
        out[0] -= VALUE(2.5)
