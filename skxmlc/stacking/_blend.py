"""Gather what the sources say of each pair in one table, with a row for each signal."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, borrow_zeros, readonly
from skxmlc._core.jit import helper, routine
from skxmlc._core.lanes import LANES, bits_less, load, prefetch, splat, store
from skxmlc._core.pairs import Pairs
from skxmlc._core.sparse import Rows, make_csr, stored_rows
from skxmlc.adapter import Bound, Source, bind
from skxmlc.labels import LabelVocabulary, parents_of
from skxmlc.stacking._sources import OwnSource

# Each relation is a matrix of labels by traits, and labels that share traits tell of each other.
# A source's verdicts count for the relatives only above this, so that thousands of improbable
# labels add up to nothing; and sums below the second number are rounding errors.
_LEAST = {"siblings": (0.0, 0.0), "kin": (0.005, 1e-5)}


_COUNTS = ("log_count", "log_matches")  # Signals of our own sources.


def siblings_in(vocabulary: LabelVocabulary) -> Csr:
    """Return the relation of labels that have the same first parent."""
    first: dict[Any, int] = {}
    families = [
        first.setdefault(parents[0], column) if parents else column
        for column, parents in enumerate(parents_of(vocabulary))
    ]
    n_labels = len(vocabulary)
    return make_csr(np.ones(n_labels, VALUE), np.array(families), np.arange(n_labels + 1), n_labels)


@helper
def _spread_row(traits: Rows, labels: Array, masses: Array, place_of: Array, sums: Array) -> None:
    """Replace each pair's masses with those of the other pairs, times the products of their traits.

    `place_of` is zero, and tells where in `sums` each trait's sixteen numbers are.
    """
    size = 0
    store(sums, 0, splat(0))
    for pair, label in enumerate(labels):
        own = load(masses, LANES * pair)
        if bits_less(splat(0), own):
            for at in range(np.uint64(traits.indptr[label]), np.uint64(traits.indptr[label + 1])):
                trait = np.uint32(traits.indices[at])
                old = np.int64(place_of[trait])
                size += old == 0
                place = place_of[trait] = old if old else size
                store(sums, LANES * place, load(sums, LANES * old) + own * splat(traits.data[at]))
    for pair, label in enumerate(labels):
        own, total = load(masses, LANES * pair), splat(0)
        for at in range(np.uint64(traits.indptr[label]), np.uint64(traits.indptr[label + 1])):
            place, weight = (
                np.int64(place_of[np.uint32(traits.indices[at])]),
                splat(traits.data[at]),
            )
            total += (load(sums, LANES * place) - own * weight) * weight
        store(masses, LANES * pair, total)
    for label in labels:
        for at in range(np.uint64(traits.indptr[label]), np.uint64(traits.indptr[label + 1])):
            place_of[np.uint32(traits.indices[at])] = 0


@routine
def _spread(
    traits: Rows, least: tuple, verdicts: Array, first_row: int, pairs: Pairs, zeros: Array,
    table: Array,
) -> None:  # fmt: skip
    """Write the root of each source's verdicts on a pair's relatives in its row.

    `verdicts` has each source's row of logits, and its row that tells what it listed, or 0.
    """
    for row in range(len(pairs.indptr) - 1):
        start, labels = pairs.indptr[row], pairs.labels[pairs.indptr[row] : pairs.indptr[row + 1]]
        room = 1
        for label in labels:
            room += traits.indptr[label + 1] - traits.indptr[label]
            prefetch(traits.indices, traits.indptr[label])
            prefetch(traits.data, traits.indptr[label])
        masses, sums = np.zeros((len(labels), LANES), VALUE), np.empty(LANES * room, VALUE)
        for first in range(0, len(verdicts), LANES):
            lanes = range(min(LANES, len(verdicts) - first))
            for lane in lanes:
                logits, listed = verdicts[first + lane, 0], verdicts[first + lane, 1]
                for at in range(len(labels)):
                    chance = np.float32(1) / (np.float32(1) + np.exp(-table[logits, start + at]))
                    chance *= table[listed, start + at] if listed else np.float32(1)
                    masses[at, lane] = max(chance - least[0], 0)
            _spread_row(traits, labels, masses, zeros, sums)
            for lane in lanes:
                for at in range(len(labels)):
                    mass = max(masses[at, lane] - np.float32(least[1]), np.float32(0))
                    table[first_row + first + lane, start + at] = np.sqrt(mass)


class Blend:
    """Fitted sources, each bound to its view of the rows and to its rows of the table.

    The table starts with two signals of each label's training count, and ends with what each
    source says of a label's relatives.
    """

    def __init__(
        self, sources: list[Source], counts: Array, relations: dict[str, Csr], growth: float = 1
    ) -> None:
        """`growth` brings the counts of a fold to the scale of all the training rows.

        The learner would else take every label for a more frequent one, and promise too much.
        """
        counts, self.growth = _grown(counts, growth), growth
        self.counts, self.names, self.members = counts, ["log_count", "unseen"], []
        for source in sources:
            bound = source.bind(counts) if isinstance(source, OwnSource) else bind(source, counts)
            rows = self._add_rows([f"{source.name}.{signal}" for signal in bound.signals])
            self.members.append((source.view, bound, rows))
        verdicts = np.array([_rows_of_verdict(bound, rows) for _, bound, rows in self.members])
        self.relations = []
        for name, traits in relations.items():
            rows = self._add_rows([f"{source.name}.{name}" for source in sources])
            given = _with_rows(traits, len(counts)), _LEAST[name], verdicts, rows.start
            self.relations.append((given, traits.shape[1]))
        self.of_counts = np.array([np.log1p(counts), counts == 0], VALUE)
        self.height = len(self.names)
        own = [f"{s.name}.{name}" for s in sources if isinstance(s, OwnSource) for name in _COUNTS]
        self.own_counts = [
            row for row, name in enumerate(self.names) if growth != 1 and name in own
        ]

    def _add_rows(self, names: list[str]) -> slice:
        self.names += names
        return slice(len(self.names) - len(names), len(self.names))

    def propose(self, views: dict[str, Any], n_proposals: int | None) -> tuple[Array, list[Any]]:
        """Return all the sources' proposals, and what each has found out about the rows."""
        answers = []
        for view, bound, _ in self.members:
            answers.append(bound.propose(views[view], n_proposals))
        proposals, found = zip(*answers, strict=True)
        return np.concatenate(proposals, axis=1, dtype=INDEX, casting="unsafe"), found

    def describe(self, found: list[Any], pairs: Pairs) -> Array:
        """Return the table of these pairs, given what the sources found when they proposed."""
        table = np.empty((self.height, pairs.labels.size), VALUE)
        self.of_counts.take(pairs.labels, 1, table[:2], "clip")
        for (_, bound, rows), own in zip(self.members, found, strict=True):
            bound.describe(own, pairs, table[rows])
        for row in self.own_counts:
            table[row] = np.log1p(_grown(np.expm1(table[row]), self.growth))
        for given, n_traits in self.relations:
            _spread(*given, pairs, borrow_zeros(n_traits), table)
        return table


def _rows_of_verdict(bound: Bound, rows: slice) -> tuple[int, int]:
    listed = rows.start + bound.signals.index("listed") if "listed" in bound.signals else 0
    return rows.start, listed


def _grown(counts: Array, growth: float) -> Array:
    """A label with one row stays so, since what matters of it is how little is known."""
    return counts + (growth - 1) * np.maximum(counts - 1, 0)


def _with_rows(traits: Csr, n_labels: int) -> Rows:
    """Give no traits to the labels of an update, which are asked about before they are taken."""
    rows = stored_rows(traits)
    indptr = np.pad(rows.indptr, (0, max(n_labels - traits.shape[0], 0)), "edge")
    return rows._replace(indptr=readonly(indptr))
