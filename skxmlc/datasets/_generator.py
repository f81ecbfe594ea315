"""Text-like data with a long tail of labels."""

import math
from dataclasses import dataclass
from typing import Any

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


def _count(rows: Array, columns: Array, shape: tuple[int, int]) -> Csr:
    entries = np.ones(len(rows), VALUE), (rows.astype(INDEX), columns.astype(INDEX))
    return sp.coo_array(entries, shape).tocsr()  # Sums repeats, in every SciPy.


@dataclass
class _FlatTopics:
    """Draws rows. A label's topic is its number modulo the number of topics."""

    n_features: int
    n_labels: int
    labels_per_row: float
    words_per_row: float
    exponent: float
    key: int

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.key)

    def draw(self, n_rows: int) -> tuple[Csr, Csr]:
        """Return the features and the indicator of some more rows."""
        sizes = 1 + self.rng.poisson(self.labels_per_row - 1, n_rows)
        label_rows, firsts = np.repeat(np.arange(n_rows), sizes), np.cumsum(sizes) - sizes
        labels, rows, words = self._fill(sizes, label_rows, firsts)
        X = _count(rows, words, (n_rows, self.n_features))
        X.data = ((1 + np.log(X.data)) * np.log(X.indices + 2.0)).astype(VALUE)
        Y = _count(label_rows, labels, (n_rows, self.n_labels))
        return normalize(X), Y.sign().astype(np.int32)

    def _fill(self, sizes: Array, label_rows: Array, firsts: Array) -> tuple[Array, Array, Array]:
        """Return the labels of rows with so many each, each word's row, and the words."""
        n_labels, exponent, rng = self.n_labels, self.exponent, self.rng
        n_topics, n_rows = max(1, n_labels // _LABELS_PER_TOPIC), len(sizes)
        labels = _zipf(rng.random(len(label_rows)), n_labels, exponent)
        topics = labels[firsts][label_rows] % n_topics
        in_topic = _zipf(rng.random(len(labels)), (n_labels - 1 - topics) // n_topics + 1, exponent)
        follows = rng.random(len(labels)) < _ON_TOPIC
        follows[firsts] = False
        labels = np.where(follows, topics + n_topics * in_topic, labels)

        rows = np.repeat(np.arange(n_rows), 1 + rng.poisson(self.words_per_row - 1, n_rows))
        about = labels[firsts[rows] + rng.integers(sizes[rows])]
        source = rng.random(len(rows))
        words = _zipf(rng.random(len(rows)), self.n_features, 1.0)
        for chosen, owners, n_words in (
            (source < _LABEL_SHARE, about, _LABEL_WORDS),
            (source > 1 - _TOPIC_SHARE, n_labels + about % n_topics, _TOPIC_WORDS),
        ):
            words[chosen] = self._own_words(owners[chosen], n_words)
        return labels, rows, words

    def _own_words(self, owners: Array, n_words: Any) -> Array:
        """Draw a word of each owner's vocabulary, which a hash defines so that none is stored."""
        ranks = _zipf(self.rng.random(len(owners)), n_words, 0.5)
        picks = (owners * n_words + ranks + (self.key << 31)).astype(np.uint64)
        return _zipf((mix(picks) >> np.uint64(11)) / 2.0**53, self.n_features, 0.7)


class _NestedTopics(_FlatTopics):
    """The labels stand in a line, in random order, and each topic is a run of places in it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.labels = self.rng.permutation(self.n_labels)  # By place.
        # The floor keeps the rarest labels from being lost in the rounding of the running sum.
        weights = np.maximum((self.labels + 1.0) ** -self.exponent, 1e-12)
        self.weight_before = np.concatenate(([0], np.cumsum(weights)))
        self.top = math.ceil(math.log(self.n_labels + 1, _BRANCHING))
        self.widths = _BRANCHING ** np.arange(self.top + 1, dtype=np.int64)

    def _draw_near(self, places: Array, levels: Array) -> Array:
        """Draw a label's place, by weight, from each given place's topic of the given level."""
        widths = self.widths[np.minimum(levels, self.top)]
        starts = places - places % widths
        stops = np.minimum(starts + widths, self.n_labels)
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
        return self._own_words(topics, (_NARROWEST_WORDS * _WORD_GROWTH**levels).astype(np.int64))

    def _fill(self, sizes: Array, label_rows: Array, firsts: Array) -> tuple[Array, Array, Array]:
        rng, n_rows, places = self.rng, len(sizes), self._draw_places(label_rows, firsts)
        lengths = 1 + rng.poisson((self.words_per_row - 1) * rng.gamma(3, 1 / 3, n_rows))
        rows = np.repeat(np.arange(n_rows), lengths)
        words = _zipf(rng.random(len(rows)), self.n_features, 1.0)
        on_topic = rng.random(len(rows)) < rng.beta(*_ON_TOPIC_WORDS, n_rows)[rows]
        about = firsts[rows[on_topic]] + rng.integers(sizes[rows[on_topic]])
        words[on_topic] = self._draw_words(places[about])
        return self.labels[places], rows, words


_TOPICS = {"flat": _FlatTopics, "nested": _NestedTopics}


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
    shape = n_features, n_labels, labels_per_row, words_per_row, zipf_exponent
    source = _TOPICS[topics](*shape, draw_seed(random_state))
    parts = blocks(n_samples, int(_WORDS_PER_BLOCK / max(words_per_row, labels_per_row)))
    features, indicators = zip(*(source.draw(b.stop - b.start) for b in parts), strict=True)
    return stack_rows(list(features)), stack_rows(list(indicators))
