"""Gather what the sources say of each pair in one table, with a row for each signal."""

from typing import Any

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, borrow_zeros, readonly
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import LANES, load, splat, store
from skxmlc._core.pairs import Pairs
from skxmlc._core.sparse import Rows, make_csr, stored_rows
from skxmlc.adapter import Source, bind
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
def _spread_row(traits: Rows, labels: Array, masses: Array, sums: Array) -> None:
    """Replace each pair's masses with those of the other pairs, times the products of their traits.

    `sums` is zero, with sixteen numbers for each trait.
    """
    for pair, label in enumerate(labels):
        own = load(masses[pair], 0)
        for at in range(traits.indptr[label], traits.indptr[label + 1]):
            trait = LANES * traits.indices[at]
            store(sums, trait, load(sums, trait) + own * splat(traits.data[at]))
    for pair, label in enumerate(labels):
        own, total = load(masses[pair], 0), splat(0)
        for at in range(traits.indptr[label], traits.indptr[label + 1]):
            weight = splat(traits.data[at])
            total += (load(sums, LANES * traits.indices[at]) - own * weight) * weight
        store(masses[pair], 0, total)
    for label in labels:
        for at in range(traits.indptr[label], traits.indptr[label + 1]):
            store(sums, LANES * traits.indices[at], splat(0))


@kernel
def _spread(
    traits: Rows,
    least: tuple,
    pairs: Pairs,
    verdicts: Array,
    masses: Array,
    sums: Array,
    out: Array,
) -> None:
    """Write the root of each source's verdicts on a pair's relatives in its row."""
    for row in range(len(pairs.indptr) - 1):
        start, stop = pairs.indptr[row], pairs.indptr[row + 1]
        for first in range(0, len(out), LANES):
            n_sources = min(LANES, len(out) - first)
            for at in range(stop - start):
                store(masses[at], 0, splat(0))
                for lane in range(n_sources):
                    masses[at, lane] = max(verdicts[first + lane, start + at] - least[0], 0)
            _spread_row(traits, pairs.labels[start:stop], masses, sums)
            for at in range(stop - start):
                for lane in range(n_sources):
                    out[first + lane, start + at] = np.sqrt(max(masses[at, lane] - least[1], 0))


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
        self.logits = np.array([rows.start for _, _, rows in self.members])
        self.listed = [
            (place, rows.start + bound.signals.index("listed"))
            for place, (_, bound, rows) in enumerate(self.members)
            if "listed" in bound.signals
        ]
        self.relations = [
            (
                _with_rows(traits, len(counts)), _LEAST[name], traits.shape[1],
                self._add_rows([f"{source.name}.{name}" for source in sources]),
            )
            for name, traits in relations.items()
        ]  # fmt: skip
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
        n_pairs = pairs.labels.size
        table = np.empty((self.height, n_pairs), VALUE)
        counts = self.counts[pairs.labels]
        table[0], table[1] = np.log1p(counts), counts == 0
        for (_, bound, rows), own in zip(self.members, found, strict=True):
            bound.describe(own, pairs, table[rows])
        for row in self.own_counts:
            table[row] = np.log1p(_grown(np.expm1(table[row]), self.growth))
        if self.relations:
            verdicts, masses = expit(table[self.logits]), np.empty((n_pairs, LANES), VALUE)
            for place, row in self.listed:
                verdicts[place] *= table[row]
            for traits, least, n_traits, rows in self.relations:
                _spread(
                    traits,
                    least,
                    pairs,
                    verdicts,
                    masses,
                    borrow_zeros(LANES * n_traits),
                    table[rows],
                )
        return table


def _grown(counts: Array, growth: float) -> Array:
    """A label with one row stays so, since what matters of it is how little is known."""
    return counts + (growth - 1) * np.maximum(counts - 1, 0)


def _with_rows(traits: Csr, n_labels: int) -> Rows:
    """Give no traits to the labels of an update, which are asked about before they are taken."""
    rows = stored_rows(traits)
    indptr = np.pad(rows.indptr, (0, max(n_labels - traits.shape[0], 0)), "edge")
    return rows._replace(indptr=readonly(indptr))
