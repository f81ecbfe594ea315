"""Compare texts and names by their vectors: in a tagger's space, or as an encoder gives them."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.pairs import Pairs, pairs_of, write_logits, write_share_of_best
from skxmlc._core.saving import Versioned, shallow_copy
from skxmlc._core.sparse import stack_rows
from skxmlc.labels import LabelVocabulary, Target
from skxmlc.stacking import Scorer, exact_index, make_index, unit_rows
from skxmlc.text._encoder import ONE_AT_A_TIME, TextEncoder, fit_encoder

_SAMPLE_ROWS = 20_000
_PRIOR_ROWS = 20  # A mean is taken as if there were this many more vectors of zeros.
_N_PROPOSALS = 20
_MOST_FEATURES = 256  # Of a name's vector, if it is sparse.


def _shrunken_mean(vectors: Array) -> Array:
    return (vectors.sum(axis=0, dtype=np.float64) / (len(vectors) + _PRIOR_ROWS)).astype(VALUE)


class Space(Versioned):
    """Centre dense vectors, and shrink the directions in which the training texts vary most.

    This does for vectors what IDF does for words, and gives all encoders one range of cosines.
    """

    def __init__(self, encoder: TextEncoder, vectors: Any) -> None:
        self.encoder, self.width = encoder, vectors.shape[1]
        self.centre: Any = None
        if not sp.issparse(vectors):
            sample = unit_rows(vectors[:: -(-len(vectors) // _SAMPLE_ROWS)])
            self.centre = _shrunken_mean(sample)
            sample = (sample - self.centre).astype(np.float64)
            variances, axes = np.linalg.eigh(sample.T @ sample)
            scales = (1 + variances.clip(0) / (variances.mean() + 1e-30)) ** -0.5
            self.whitening = ((axes * scales) @ axes.T).astype(VALUE)

    def place(self, vectors: Any, centre: Array | None = None) -> Any:
        """Return rows of length 1. Names have a `centre` of their own, being unlike texts."""
        if vectors.shape[1] != self.width or sp.issparse(vectors) != (self.centre is None):
            raise ValueError("The encoder's vectors are not of the length or kind that fit saw.")
        if self.centre is None:
            return unit_rows(vectors)
        centred = unit_rows(vectors) - (self.centre if centre is None else centre)
        return unit_rows(centred @ self.whitening)


class NameVectors(Scorer, Versioned):
    """Score labels by the cosine of a text's vector, placed in a `space`, with that of their names.

    For dense vectors it also learns a linear map from a text to the names of its labels. All
    labels share the map, so those without rows gain from it too.
    """

    def __init__(self, space: Space, verbose: int = 0) -> None:
        self.space = space
        self.verbose = verbose

    def _encode(self, names: Any, verbose: int = 0) -> Any:
        return self.space.encoder.vectors_of([name.replace("_", " ") for name in names], verbose)

    def _learn(self, X: Any, target: Target, weights: Array | None) -> None:
        self._remember_labels(target, weights)
        names = self._encode(target.vocabulary.names, self.verbose)
        self._centre = None if sp.issparse(names) else _shrunken_mean(unit_rows(names))
        self._index = exact_index(self.space.place(names, self._centre), _MOST_FEATURES)
        self._map = None if sp.issparse(names) else np.zeros((X.shape[1],) * 2, VALUE)
        self._add_to_map(X, target.indicator, weights)

    def _add_to_map(self, X: Any, labels: Csr, weights: Array | None) -> None:
        """Add the product of each text with its labels' names. Frequent labels count for less."""
        if self._map is not None:
            shares = sp.diags_array((self.label_counts_.clip(1) ** -0.5).astype(VALUE))
            names = (labels.astype(VALUE) @ shares @ self._index.vectors)[:, : X.shape[1]]
            names = names if weights is None else names * weights[:, None].astype(VALUE)
            self._map = self._map + X.T @ names

    def _learn_more(self, X: Any, target: Target, weights: Array | None) -> None:
        self._count_more(target, weights)
        self._add_to_map(X, target.indicator, weights)

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        """Encode the names that are new, and keep the vectors of the others."""
        rows = {name: row for row, name in enumerate(self.label_vocabulary_.names)}
        vectors = self._index.matrix(self.space.width)
        if new := list(dict.fromkeys(name for name in vocabulary.names if name not in rows)):
            rows |= {name: row for row, name in enumerate(new, vectors.shape[0])}
            more = self.space.place(self._encode(new), self._centre)
            vectors = (stack_rows if sp.issparse(more) else np.vstack)([vectors, more])
        if vocabulary != self.label_vocabulary_:
            self._index = exact_index(vectors[[rows[n] for n in vocabulary.names]], _MOST_FEATURES)
        super()._grow_labels(vocabulary)

    @property
    def _signals(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("logit", "meaning", "meaning_rel") + ("mapped", "mapped_rel") * (
            self._map is not None
        )

    def _propose(self, X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        queries = [self._index.prepare(X)]
        if self._map is not None:
            queries.append(self._index.prepare(X @ self._map))
        both = queries[0] + queries[1] if len(queries) > 1 else queries[0]
        return self._index.search(both, n_proposals or _N_PROPOSALS)[0], queries

    def _describe(self, queries: list[Any], pairs: Pairs, out: Array) -> Array:
        for vectors, cosines, shares in zip(queries, out[1::2], out[2::2], strict=True):
            cosines[:] = self._index.cosines(vectors, pairs)
            write_share_of_best(cosines.clip(0), pairs, shares)
        chances = expit(10 * out[1] - 7)
        write_logits(chances, out[0])
        return chances

    def _explain(self, X: Any, rows: Array, columns: Array, *names: Any) -> list[dict[str, Any]]:
        cosines = self._index.cosines(self._index.prepare(X[rows]), pairs_of(columns[:, None]))
        return [{"reasons": [f"the text and the name have a cosine of {c:.2f}"]} for c in cosines]

    def _check_loaded(self) -> None:
        fits = self._index.takes(self.space.width)
        if not fits or self._index.vectors.shape[0] != len(self.classes_):
            raise ValueError("its parts differ in size")


class Meanings(Versioned):
    """The names' vectors as an encoder gives them, for a `NameMatcher` that has one."""

    def __init__(self, encoder: Any, vocabulary: LabelVocabulary, texts: list[str]) -> None:
        """A scikit-learn transformer is fitted on the names and the texts, unless it is frozen."""
        names = vocabulary.names
        self.encoder: Any = fit_encoder(encoder, texts, names)
        self.index = make_index(self._encode(names), _MOST_FEATURES)

    def of_labels(self, vocabulary: LabelVocabulary) -> "Meanings":
        """Return a copy for other labels, with the same fitted encoder."""
        copy = shallow_copy(self)
        copy.index = make_index(self._encode(vocabulary.names), _MOST_FEATURES)
        return copy

    def _encode(self, texts: list[str]) -> Any:
        return self.encoder.vectors_of(texts)

    def propose(self, texts: list[str], n_proposals: int | None) -> tuple[Array, Any]:
        with ONE_AT_A_TIME:
            vectors = self._encode(texts)
        if not self.index.takes(vectors.shape[1]):
            raise ValueError("The vectors do not have the length that they had in fit.")
        queries = self.index.prepare(vectors)
        return self.index.search(queries, n_proposals or _N_PROPOSALS)[0], queries

    def describe(self, queries: Any, pairs: Pairs, out: Array) -> None:
        out[0] = self.index.cosines(queries, pairs)
        write_share_of_best(out[0].clip(0), pairs, out[1])
