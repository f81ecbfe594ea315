"""Text-like data with a long tail of labels."""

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


def _zipf(uniform: Array, n_items: Any, exponent: float) -> Array:
    """Turn uniform numbers into ranks from 0, of chance about (rank + 1)**-exponent."""
    if abs(exponent - 1) < 1e-6:
        ranks = (n_items + 1.0) ** uniform
    else:
        ranks = (1 + uniform * ((n_items + 1.0) ** (1 - exponent) - 1)) ** (1 / (1 - exponent))
    return np.minimum(ranks.astype(np.int64) - 1, n_items - 1)


def _own_words(owners: Array, n_words: int, key: int, rng: np.random.Generator) -> Array:
    """Draw a word of each owner's vocabulary, which a hash defines so that none is stored."""
    picks = owners * n_words + _zipf(rng.random(len(owners)), n_words, 0.5) + (key << 31)
    return (mix(picks.astype(np.uint64)) >> np.uint64(11)) / 2.0**53


def _count(rows: Array, columns: Array, shape: tuple[int, int]) -> Csr:
    entries = np.ones(len(rows), VALUE), (rows.astype(INDEX), columns.astype(INDEX))
    return sp.coo_array(entries, shape).tocsr()  # Sums repeats, in every SciPy.


def make_extreme_classification(
    n_samples: int = 10_000,
    *,
    n_features: int = 20_000,
    n_labels: int = 2_000,
    labels_per_row: float = 5,
    words_per_row: float = 80,
    zipf_exponent: float = 1.0,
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
    key = draw_seed(random_state)
    rng, n_topics = np.random.default_rng(key), max(1, n_labels // _LABELS_PER_TOPIC)
    features, indicators = [], []
    for block in blocks(n_samples, int(_WORDS_PER_BLOCK / max(words_per_row, labels_per_row))):
        n_rows = block.stop - block.start
        sizes = 1 + rng.poisson(labels_per_row - 1, n_rows)
        rows, firsts = np.repeat(np.arange(n_rows), sizes), np.cumsum(sizes) - sizes
        labels = _zipf(rng.random(len(rows)), n_labels, zipf_exponent)
        topics = labels[firsts][rows] % n_topics
        in_topic = _zipf(
            rng.random(len(rows)), (n_labels - 1 - topics) // n_topics + 1, zipf_exponent
        )
        follows = rng.random(len(rows)) < _ON_TOPIC
        follows[firsts] = False
        labels = np.where(follows, topics + n_topics * in_topic, labels)
        indicators.append(_count(rows, labels, (n_rows, n_labels)).sign().astype(np.int32))

        rows = np.repeat(np.arange(n_rows), 1 + rng.poisson(words_per_row - 1, n_rows))
        about = labels[firsts[rows] + rng.integers(sizes[rows])]
        source = rng.random(len(rows))
        words = _zipf(rng.random(len(rows)), n_features, 1.0)
        for chosen, owners, n_words in (
            (source < _LABEL_SHARE, about, _LABEL_WORDS),
            (source > 1 - _TOPIC_SHARE, n_labels + about % n_topics, _TOPIC_WORDS),
        ):
            words[chosen] = _zipf(_own_words(owners[chosen], n_words, key, rng), n_features, 0.7)
        counts = _count(rows, words, (n_rows, n_features))
        counts.data = ((1 + np.log(counts.data)) * np.log(counts.indices + 2.0)).astype(VALUE)
        features.append(normalize(counts))
    return stack_rows(features), stack_rows(indicators)
