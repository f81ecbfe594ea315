"""Match texts to names by meaning, through a user's encoder."""

import threading
from typing import Any

import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import check_array

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.saving import Versioned
from skxmlc._core.sparse import as_csr
from skxmlc.adapter import Proposals, relative_to_best, shallow_copy
from skxmlc.labels import LabelVocabulary
from skxmlc.neighbors import make_index

_ONE_AT_A_TIME = threading.Lock()  # Encoders have their own threads, and may not be thread-safe.
_N_PROPOSALS = 20
_MOST_FEATURES = 256  # Of a name's vector, if it is sparse.


class Meanings(Versioned):
    def __init__(self, encoder: Any, vocabulary: LabelVocabulary, texts: list[str]) -> None:
        """A scikit-learn transformer is fitted on the names and the texts, unless it is frozen."""
        names = vocabulary.names
        pretrained = hasattr(encoder, "encode")
        self.encoder = encoder if pretrained else clone(encoder).fit([*names, *texts], None)
        self.index = make_index(self._encode(names), _MOST_FEATURES)

    def of_labels(self, vocabulary: LabelVocabulary) -> "Meanings":
        """Return a copy for other labels, with the same fitted encoder."""
        copy = shallow_copy(self)
        copy.index = make_index(self._encode(vocabulary.names), _MOST_FEATURES)
        return copy

    def _encode(self, texts: list[str]) -> Any:
        encode = self.encoder.encode if hasattr(self.encoder, "encode") else self.encoder.transform
        name = "The output of the encoder"
        vectors = check_array(encode(texts), accept_sparse=True, dtype=VALUE, input_name=name)
        if vectors.shape[0] != len(texts):
            raise ValueError(f"The encoder gave {vectors.shape[0]} vectors for {len(texts)} texts.")
        return as_csr(vectors, name) if sp.issparse(vectors) else vectors

    def propose(self, texts: list[str], n_proposals: int | None) -> Proposals:
        with _ONE_AT_A_TIME:
            queries = self.index.prepare(self._encode(texts))

        def describe(pairs: Csr) -> dict[str, Array]:
            cosines = self.index.cosines(queries, pairs.indptr, pairs.indices)
            return {"meaning": cosines, "meaning_rel": relative_to_best(cosines.clip(0), pairs)}

        return self.index.search(queries, n_proposals or _N_PROPOSALS)[0], describe
