"""Text-like data with a long tail of labels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from skxmlc._core.checks import check_count, draw_seed
from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr
from skxmlc._core.hashing import mix
from skxmlc._core.sparse import blocks, stack_rows

_LABELS_PER_TOPIC = 50
_ON_TOPIC = 0.8  # The chance that a row's further label shares the topic of its first.
_LABEL_WORDS, _TOPIC_WORDS = 10, 100  # How many words of its own each has.
_LABEL_SHARE, _TOPIC_SHARE = 0.15, 0.15  # Of a row's words; the rest are noise.
_WORDS_PER_BLOCK = 1 << 20

# Nested topics have levels. A topic of level 0 is one label, and the last level is one topic.
_BRANCHING = 7  # Topics in a topic of the next level.
_WIDER_LABEL = 0.07  # The chance that a further label comes from a topic one more level up.
_WIDER_WORD = 0.82  # The same for a word.
_NARROWEST_WORDS, _WORD_GROWTH = 6, 1.5  # A label's own words, and their growth with each level.
_ON_TOPIC_WORDS = 2.2, 2.0  # A beta distribution of the share of a row's words that is not noise.


def _zipf(uniform: Array, n_items: Any, exponent: float) -> Array:
    """Turn uniform numbers into ranks from 0, of chance about (rank + 1)**-exponent."""
    if abs(exponent - 1) < 1e-6:
        ranks = (n_items + 1.0) ** uniform
    else:
        ranks = (1 + uniform * ((n_items + 1.0) ** (1 - exponent) - 1)) ** (1 / (1 - exponent))
    return np.minimum(ranks.astype(np.int64) - 1, n_items - 1)


def _own_words(owners: Array, n_words: Any, key: int, rng: np.random.Generator) -> Array:
    """Draw a word of each owner's vocabulary, which a hash defines so that none is stored."""
    picks = owners * n_words + _zipf(rng.random(len(owners)), n_words, 0.5) + (key << 31)
    return (mix(picks.astype(np.uint64)) >> np.uint64(11)) / 2.0**53


def _count(rows: Array, columns: Array, shape: tuple[int, int]) -> Csr:
    entries = np.ones(len(rows), VALUE), (rows.astype(INDEX), columns.astype(INDEX))
    return sp.coo_array(entries, shape).tocsr()  # Sums repeats, in every SciPy.


class _Shape(NamedTuple):
    n_samples: int
    n_features: int
    n_labels: int
    labels_per_row: float
    words_per_row: float
    zipf_exponent: float

    def block_sizes(self) -> Iterator[int]:
        size = int(_WORDS_PER_BLOCK / max(self.words_per_row, self.labels_per_row))
        return (block.stop - block.start for block in blocks(self.n_samples, size))


def _to_matrices(
    labelled: tuple[Array, Array], worded: tuple[Array, Array], n_rows: int, shape: _Shape
) -> tuple[Csr, Csr]:
    """Turn rows with their labels, and rows with their words, into features and an indicator."""
    counts = _count(*worded, (n_rows, shape.n_features))
    counts.data = ((1 + np.log(counts.data)) * np.log(counts.indices + 2.0)).astype(VALUE)
    return normalize(counts), _count(*labelled, (n_rows, shape.n_labels)).sign().astype(np.int32)


def _flat_blocks(shape: _Shape, key: int) -> Iterator[tuple[Csr, Csr]]:
    n_labels, n_features, exponent = shape.n_labels, shape.n_features, shape.zipf_exponent
    rng, n_topics = np.random.default_rng(key), max(1, n_labels // _LABELS_PER_TOPIC)
    for n_rows in shape.block_sizes():
        sizes = 1 + rng.poisson(shape.labels_per_row - 1, n_rows)
        label_rows, firsts = np.repeat(np.arange(n_rows), sizes), np.cumsum(sizes) - sizes
        labels = _zipf(rng.random(len(label_rows)), n_labels, exponent)
        topics = labels[firsts][label_rows] % n_topics
        in_topic = _zipf(rng.random(len(labels)), (n_labels - 1 - topics) // n_topics + 1, exponent)
        follows = rng.random(len(labels)) < _ON_TOPIC
        follows[firsts] = False
        labels = np.where(follows, topics + n_topics * in_topic, labels)

        rows = np.repeat(np.arange(n_rows), 1 + rng.poisson(shape.words_per_row - 1, n_rows))
        about = labels[firsts[rows] + rng.integers(sizes[rows])]
        source = rng.random(len(rows))
        words = _zipf(rng.random(len(rows)), n_features, 1.0)
        for chosen, owners, n_words in (
            (source < _LABEL_SHARE, about, _LABEL_WORDS),
            (source > 1 - _TOPIC_SHARE, n_labels + about % n_topics, _TOPIC_WORDS),
        ):
            words[chosen] = _zipf(_own_words(owners[chosen], n_words, key, rng), n_features, 0.7)
        yield _to_matrices((label_rows, labels), (rows, words), n_rows, shape)


class _NestedTopics:
    """The labels stand in a line, in random order, and each topic is a run of places in it."""

    def __init__(self, shape: _Shape, key: int) -> None:
        self.shape, self.key, self.rng = shape, key, np.random.default_rng(key)
        self.labels = self.rng.permutation(shape.n_labels)  # By place.
        # The floor keeps the rarest labels from being lost in the rounding of the running sum.
        weights = np.maximum((self.labels + 1.0) ** -shape.zipf_exponent, 1e-12)
        self.weight_before = np.concatenate(([0], np.cumsum(weights)))
        self.top = math.ceil(math.log(shape.n_labels + 1, _BRANCHING))
        self.widths = _BRANCHING ** np.arange(self.top + 1, dtype=np.int64)

    def _draw_near(self, places: Array, levels: Array) -> Array:
        """Draw a label's place, by weight, from each given place's topic of the given level."""
        widths = self.widths[np.minimum(levels, self.top)]
        starts = places - places % widths
        stops = np.minimum(starts + widths, self.shape.n_labels)
        weights = self.rng.uniform(self.weight_before[starts], self.weight_before[stops])
        return np.minimum(np.searchsorted(self.weight_before, weights, "right"), stops) - 1

    def _draw_places(self, rows: Array, firsts: Array) -> Array:
        """Draw each row's first label from all, and its others from the topics of the first."""
        centres = self._draw_near(np.zeros_like(firsts), np.full(len(firsts), self.top))[rows]
        levels = self.rng.geometric(1 - _WIDER_LABEL, len(rows))
        levels[firsts] = 0
        places = self._draw_near(centres, levels)
        for _ in range(self.top):  # A label that its row already has is drawn again, more widely.
            repeated = np.ones(len(rows), bool)
            repeated[np.unique(rows * len(self.labels) + places, return_index=True)[1]] = False
            levels += repeated
            places[repeated] = self._draw_near(centres[repeated], levels[repeated])
        return places

    def _draw_words(self, places: Array) -> Array:
        """Draw a word of each label, or of one of its topics below the last level."""
        levels = (self.rng.geometric(1 - _WIDER_WORD, len(places)) - 1) % self.top
        topics = places // self.widths[levels] * self.top + levels
        n_words = (_NARROWEST_WORDS * _WORD_GROWTH**levels).astype(np.int64)
        picks = _own_words(topics, n_words, self.key, self.rng)
        return _zipf(picks, self.shape.n_features, 0.7)

    def draw(self, n_rows: int) -> tuple[Csr, Csr]:
        shape, rng = self.shape, self.rng
        sizes = 1 + rng.poisson(shape.labels_per_row - 1, n_rows)
        label_rows, firsts = np.repeat(np.arange(n_rows), sizes), np.cumsum(sizes) - sizes
        places = self._draw_places(label_rows, firsts)
        lengths = 1 + rng.poisson((shape.words_per_row - 1) * rng.gamma(3, 1 / 3, n_rows))
        rows = np.repeat(np.arange(n_rows), lengths)
        words = _zipf(rng.random(len(rows)), shape.n_features, 1.0)
        on_topic = rng.random(len(rows)) < rng.beta(*_ON_TOPIC_WORDS, n_rows)[rows]
        about = firsts[rows[on_topic]] + rng.integers(sizes[rows[on_topic]])
        words[on_topic] = self._draw_words(places[about])
        return _to_matrices((label_rows, self.labels[places]), (rows, words), n_rows, shape)


def _nested_blocks(shape: _Shape, key: int) -> Iterator[tuple[Csr, Csr]]:
    return map(_NestedTopics(shape, key).draw, shape.block_sizes())


_TOPICS = {"flat": _flat_blocks, "nested": _nested_blocks}


def make_extreme_classification(
    n_samples: int = 10_000,
    *,
    n_features: int = 20_000,
    n_labels: int = 2_000,
    labels_per_row: float = 5,
    words_per_row: float = 80,
    zipf_exponent: float = 1.0,
    topics: str = "flat",
    random_state: Any = None,
) -> tuple[Csr, Csr]:
    """Generate sparse TF-IDF-like rows whose labels have a long tail.

    Labels belong to topics and mostly occur with others of their topic. A row mixes words of its
    labels, words of their topics and noise. Rows are independent, so slice them for a test set.
    Memory is about twice that of the result.

    Parameters
    ----------
    n_samples, n_features, n_labels : int
        The sizes. Labels are numbered from the most frequent to the rarest.
    labels_per_row, words_per_row : float
        The mean number of draws, at least 1; repeats make the non-zeros somewhat fewer.
    zipf_exponent : float, default=1.0
        How fast a label's frequency falls with its rank.
    topics : {"flat", "nested"}, default="flat"
        "flat" has topics of 50 labels, which a label tree can no longer tell apart once there are
        thousands of them. "nested" has topics within topics, each with words of its own, and rows
        that vary in length and in noise. It behaves like real corpora, so use it for large data.
    random_state : int, RandomState or None, default=None
        Seeds the data.

    Returns
    -------
    X : CSR array of shape (n_samples, n_features)
        Rows of unit length.
    Y : CSR array of shape (n_samples, n_labels)
        The indicator.

    Examples
    --------
    >>> from skxmlc.datasets import make_extreme_classification
    >>> X, Y = make_extreme_classification(100, n_labels=50, random_state=0)
    >>> X.shape, Y.shape
    ((100, 20000), (100, 50))
    """
    for name, size in ("n_samples", n_samples), ("n_features", n_features), ("n_labels", n_labels):
        check_count(size, name)
    if not (labels_per_row >= 1 and words_per_row >= 1 and zipf_exponent >= 0):
        raise ValueError(
            "labels_per_row and words_per_row must be at least 1, and zipf_exponent at least 0."
        )
    if not isinstance(topics, str) or topics not in _TOPICS:
        raise ValueError(f"topics must be one of {tuple(_TOPICS)}, not {topics!r}.")
    shape = _Shape(n_samples, n_features, n_labels, labels_per_row, words_per_row, zipf_exponent)
    features, indicators = zip(*_TOPICS[topics](shape, draw_seed(random_state)), strict=True)
    return stack_rows(list(features)), stack_rows(list(indicators))
